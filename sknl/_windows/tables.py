"""Access to the columns of many data frames as if they were one table."""

import re
from collections.abc import Hashable, Mapping, Sequence
from itertools import groupby

import narwhals as nw
import numpy as np
from narwhals.typing import IntoDataFrame

from sknl._core.labels import is_missing, to_label_array
from sknl._core.missing import SWITCH_STATES, parse_reading
from sknl._windows.log import concatenate_columns

#: The column that holds the times of an unnamed pandas index.
INDEX_TIME_COLUMN = "<index>"

# The names that pandas and polars give to a column without a header.
_NO_HEADER = re.compile(r"(Unnamed: \d+|_duplicated_\d+|\s*)")
_DATE_TEXT = re.compile(r"\d+([-/.:]\d+){2}")


class Table:
    """The concatenated rows of `frames`, without their empty rows.

    Consecutive frames with the same columns are concatenated by their library, which is
    much faster than reading them one by one.

    Attributes
    ----------
    frame_names : list
        The name of each frame.
    columns : list
        The columns of the first frame, without row numbers and unnamed empty columns.
    input_rows : ndarray
        The index of each row among all rows of `frames`.
    frame_index : ndarray
        The index of each row's frame.
    """

    def __init__(
        self,
        frames: Mapping[Hashable, IntoDataFrame],
        role_columns: Sequence[Hashable],
        sensors: Sequence[Hashable],
    ) -> None:
        self.frame_names = list(frames)
        self._offsets = np.cumsum([0, *map(len, frames.values())])
        self._blocks: list[tuple[Hashable, nw.DataFrame]] = []
        for _, group in groupby(frames.items(), lambda item: _get_layout(item[1])):
            names, members = zip(*group, strict=True)
            block = _concatenate_frames(members, role_columns)
            block = _strip_header(block, {*role_columns, *sensors})
            self._blocks.append((names[0], block))
        self.columns = _get_data_columns(self._blocks[0][1])
        is_empty = np.concatenate([_find_empty_rows(b) for _, b in self._blocks])
        schema = self._blocks[0][1].schema
        if not role_columns and all(dtype.is_numeric() for dtype in schema.values()):
            # If every column is a sensor, a non-trailing empty row is a missing sample.
            is_empty = self._find_trailing_rows(is_empty)
        self.input_rows = np.flatnonzero(~is_empty)
        self.frame_index = np.searchsorted(self._offsets, self.input_rows, "right") - 1

    def __len__(self) -> int:
        return len(self.input_rows)

    def describe_row(self, row: int) -> str:
        """Return the position of a row in its frame, and the frame's name if needed."""
        frame_index = self.frame_index[row]
        position = f"row {self.input_rows[row] - self._offsets[frame_index]}"
        name = self.frame_names[frame_index]
        is_unnamed = len(self.frame_names) == 1 and name == 0
        return position if is_unnamed else f"{position} of {name!r}"

    def get_shared_columns(self) -> list[Hashable]:
        """Return the columns that every frame has."""
        shared = set.intersection(*(set(block.columns) for _, block in self._blocks))
        return [column for column in self.columns if column in shared]

    def validate_no_extra_columns(self) -> None:
        """Raise ValueError if a later frame has a column that the first lacks."""
        for name, block in self._blocks[1:]:
            if extra := [c for c in _get_data_columns(block) if c not in self.columns]:
                raise ValueError(
                    f"Run {name!r} has columns that the first run lacks: {extra}. "
                    "Select the columns with `sensors`."
                )

    def read_column(self, column: Hashable, *, as_labels: bool = False) -> np.ndarray:
        """Return a column. `as_labels` preserves integers among missing values."""
        parts = []
        for name, block in self._blocks:
            if column not in block.columns:
                raise ValueError(
                    f"The table of run {name!r} has no column {column!r}. Its columns "
                    f"are {block.columns}."
                )
            series = block.get_column(column)
            if as_labels:
                parts.append(to_label_array(series.to_native()))
            else:
                parts.append(series.to_numpy())  # Zoned datetimes become UTC.
        values = concatenate_columns(parts)
        return values if len(values) == len(self) else values[self.input_rows]

    def read_complete_column(
        self, column: Hashable, *, as_labels: bool = False
    ) -> np.ndarray:
        """Return a column, or raise ValueError if a value is missing."""
        values = self.read_column(column, as_labels=as_labels)
        is_absent = np.isinf(values) if values.dtype.kind == "f" else False
        if (is_absent := is_absent | is_blank(values)).any():
            raise ValueError(
                f"The column {column!r} has no value in "
                f"{self.describe_row(int(is_absent.argmax()))}."
            )
        return values

    def parse_readings(
        self, cells: np.ndarray, rows: np.ndarray, column: Hashable, policy: str
    ) -> np.ndarray:
        """Return `cells`, from `rows` of `column`, as numbers. Status text is NaN.

        `policy` says which status text raises ValueError: "any", "only" for a column
        without a reading, or "none".
        """
        if cells.dtype.kind in "biuf":
            return cells
        if cells.dtype.kind not in "OU":
            content = "times" if cells.dtype.kind in "Mm" else cells.dtype
            raise ValueError(
                f"The column {column!r} holds {content}, not sensor values. Pass it as "
                "`time`, or select the other columns with `sensors`."
            )
        is_absent = is_blank(cells)
        values = np.empty(len(cells))
        for index, cell in enumerate(
            np.where(is_absent, np.array(None), cells).tolist()
        ):
            try:
                values[index] = parse_reading(cell)
            except ValueError as error:
                raise ValueError(
                    f"The column {column!r} holds text in "
                    f"{self.describe_row(rows[index])}: {error} Read the file with its "
                    "decimal and thousands separators."
                ) from None
        is_binary = (values == 0) | (values == 1)
        if (np.isfinite(values) & ~is_binary).any():
            # In an analog signal, "OFF" is a status and not the value 0.
            for index in np.flatnonzero(is_binary).tolist():
                if str(cells[index]).strip().lower() in SWITCH_STATES:
                    values[index] = np.nan
        is_status = np.isnan(values) & ~is_absent
        has_readings = not np.isnan(values).all()
        if is_status.any() and policy in ("any", None if has_readings else "only"):
            index = int(is_status.argmax())
            remedy = (
                "Pass missing='hold', 'drop' or 'impute' to treat it as missing."
                if has_readings
                else "Select the numeric columns with `sensors`."
            )
            raise ValueError(
                f"The column {column!r} holds text, first {str(cells[index])!r} in "
                f"{self.describe_row(rows[index])}. {remedy}"
            )
        return values

    def _find_trailing_rows(self, mask: np.ndarray) -> np.ndarray:
        """Return the rows from which `mask` is True up to the end of their frame."""
        false_count = np.cumsum(~mask)
        last_rows = np.repeat(self._offsets[1:] - 1, np.diff(self._offsets))
        return mask & (false_count == false_count[last_rows])


def is_blank(values: np.ndarray) -> np.ndarray:
    """Return where an array holds a missing value, or text with only whitespace."""
    if values.dtype.kind not in "OU":
        return is_missing(values)
    is_empty = [isinstance(cell, str) and not cell.strip() for cell in values.tolist()]
    return is_missing(values) | np.array(is_empty, bool)


def _get_layout(frame: IntoDataFrame) -> tuple[object, ...]:
    """Return a key that is equal for frames that their library can concatenate."""
    if nw.dependencies.is_pandas_dataframe(frame):
        return frame.columns.tolist(), frame.index.dtype, frame.index.names
    if nw.dependencies.is_polars_dataframe(frame):
        return type(frame), frame.columns, frame.dtypes
    return (id(frame),)


def _concatenate_frames(
    frames: Sequence[IntoDataFrame], role_columns: Sequence[Hashable]
) -> nw.DataFrame:
    """Concatenate frames, and add index levels with a role or with times as columns."""
    first = nw.from_native(frames[0], eager_only=True)
    if not first.implementation.is_pandas() and not first.implementation.is_polars():
        return nw.concat([first] * len(frames))
    frame = nw.get_native_namespace(first).concat(frames)
    if first.implementation.is_polars():
        return nw.from_native(frame, eager_only=True)
    for name in frame.index.names if len(frame) else ():
        if name in role_columns and name not in frame.columns:
            frame[name] = frame.index.get_level_values(name)
    for depth in range(frame.index.nlevels if len(frame) else 0):
        level = frame.index.get_level_values(depth)
        if level.inferred_type == "period":
            level = level.to_timestamp()
        if level.dtype.kind in "Mm" or _DATE_TEXT.match(str(level[0])):
            frame[INDEX_TIME_COLUMN] = level
    return nw.from_native(frame.reset_index(drop=True), eager_only=True)


def _strip_header(frame: nw.DataFrame, requested: set[Hashable]) -> nw.DataFrame:
    """Remove the whitespace around column names if a `requested` name needs that."""
    renames = {
        name: name.strip()
        for name in frame.columns
        if isinstance(name, str) and name not in requested and name != name.strip()
    }
    absent = requested - set(frame.columns)
    return frame.rename(renames) if absent & set(renames.values()) else frame


def _get_data_columns(frame: nw.DataFrame) -> list[str]:
    """Return the columns, except saved row numbers and those of trailing commas."""
    columns = []
    for index, name in enumerate(frame.columns):
        if isinstance(name, str) and _NO_HEADER.fullmatch(name):
            values = frame.get_column(name).to_numpy()
            is_row_number = (
                index == 0 and values.dtype.kind in "iuf" and not (values % 1 > 0).any()
            )
            if is_row_number or is_blank(values).all():
                continue
        columns.append(name)
    return columns


def _find_empty_rows(frame: nw.DataFrame) -> np.ndarray:
    is_empty = np.ones(len(frame), bool)
    for name in _get_data_columns(frame):
        if is_empty.any():
            is_empty[is_empty] = is_blank(frame.get_column(name).to_numpy()[is_empty])
    return is_empty
