"""Conversion of wide and long tables to runs."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import pairwise

import numpy as np

from sknl._core.labels import factorize, is_missing
from sknl._core.time import parse_times
from sknl._windows.log import Log, Run, concatenate_columns
from sknl._windows.ordering import sort_rows
from sknl._windows.tables import INDEX_TIME_COLUMN, Table, is_blank
from sknl._windows.targets import is_continuous, read_targets

#: An unnamed datetime column is the time if it changes in this fraction of the rows.
MIN_TIME_CHANGE_FRACTION = 0.75

_ISO_DATE = re.compile(r"\s*\d{4}[-/]\d\d[-/]\d\d")


@dataclass(frozen=True)
class TableOptions:
    """The arguments of make_windows that say how to read a table."""

    labels: tuple[Hashable, ...]
    run: Hashable | None
    time: Hashable | None
    tag: Hashable | None
    value: Hashable | None
    sensors: Sequence[Hashable] | None
    time_format: str | None
    allows_missing: bool
    is_resampled: bool

    @property
    def role_columns(self) -> list[Hashable]:
        """The named columns that are not sensors."""
        columns = [*self.labels, self.run, self.time, self.tag, self.value]
        return [column for column in columns if column is not None]

    @property
    def text_policy(self) -> str:
        """The policy for :meth:`Table.parse_readings`."""
        if not self.allows_missing:
            return "any"
        return "only" if self.sensors is None else "none"


def read_table(
    table: Table,
    options: TableOptions,
    row_targets: list[np.ndarray],
    targets_by_run: Mapping[Hashable, object] | None,
) -> Log:
    """Return the runs of `table`.

    The targets are the columns ``options.labels``, or `row_targets` with one value per
    row, or `targets_by_run`.
    """
    if conflicts := [c for c in options.sensors or () if c in options.role_columns]:
        raise ValueError(
            f"The column {conflicts[0]!r} is the label, run or time, so it cannot be a "
            "sensor too."
        )
    run_names, run_index = table.frame_names, table.frame_index
    if options.run is not None:
        run_names, run_index = factorize(
            table.read_complete_column(options.run, as_labels=True)
        )
    if options.time is None:
        options = replace(options, time=_detect_time_column(table, options))
    if options.time is None and options.time_format is not None:
        raise ValueError("time_format needs the name of the `time` column.")
    times = None if options.time is None else _read_times(table, options.time, options)
    tags, series = None, run_index
    if options.tag is None:
        sensors, columns = _read_wide_columns(table, options)
        targets = [table.read_column(name, as_labels=True) for name in options.labels]
        rows = np.arange(len(table))
    elif times is None:
        raise ValueError("A long table needs `time` in addition to `tag` and `value`.")
    else:
        sensors, tags, columns, targets = _read_long_columns(table, options)
        rows = np.flatnonzero(tags < len(sensors) + len(options.labels))
        series = run_index * (len(sensors) + len(options.labels)) + tags
    targets = targets or row_targets
    if times is None:
        order = np.argsort(run_index, kind="stable")
    else:
        order = rows[
            sort_rows(
                series[rows],
                times[rows],
                [
                    column[rows] if tags is not None else column
                    for column in columns + targets
                ],
                lambda row: run_names[run_index[rows[row]]],
                lambda row: table.describe_row(rows[row]),
                options.is_resampled,
            )
        ]
        if tags is not None:
            order = order[np.lexsort([times[order], run_index[order]])]
    is_narrow = all(column.dtype in (np.float16, np.float32) for column in columns)
    values = np.empty((len(order), len(columns)), np.float32 if is_narrow else float)
    for index, column in enumerate(columns):
        values[:, index] = column[order]
    edges = np.searchsorted(run_index[order], np.arange(len(run_names) + 1)).tolist()
    runs = []
    for name, (first, stop) in zip(run_names, pairwise(edges), strict=True):
        run_rows = order[first:stop]
        run_times, run_tags = (
            None if a is None else a[run_rows] for a in (times, tags)
        )
        run_targets = [column[run_rows] for column in targets]
        runs.append(
            Run(name, values[first:stop], run_targets, run_times, run_rows, run_tags)
        )
    is_named = tags is not None or list(sensors) != list(range(len(sensors)))
    has_time_name = isinstance(options.time, str) and options.time != INDEX_TIME_COLUMN
    log = Log(
        runs,
        tuple(map(str, sensors)) if is_named else None,
        tuple(map(str, options.labels)) or None,
        time_column=str(options.time) if has_time_name else None,
        describe_row=table.describe_row,
    )
    if targets_by_run is not None:
        _assign_run_targets(log, targets_by_run)
    for index, name in enumerate(options.labels):
        if (
            tags is not None
            and name not in table.columns
            and not is_continuous(targets[index])
        ):
            _hold_states(runs, index)
    return log


def _read_times(table: Table, column: Hashable, options: TableOptions) -> np.ndarray:
    return parse_times(
        table.read_complete_column(column),
        f"The time column {column!r}",
        options.time_format,
        table.describe_row,
    )


def _detect_time_column(table: Table, options: TableOptions) -> Hashable | None:
    """Return the pandas index if it holds times, or else a column of datetimes."""
    if INDEX_TIME_COLUMN in table.columns:
        return INDEX_TIME_COLUMN
    candidates, descending = {}, []
    for column in table.get_shared_columns():
        if column in options.role_columns or column in (options.sensors or ()):
            continue
        cells = table.read_column(column)
        if cells.dtype.kind not in "MOU" or not len(cells := cells[~is_blank(cells)]):
            continue
        is_date = isinstance(cells[0], datetime | np.datetime64)
        if not is_date and not _ISO_DATE.match(str(cells[0])):
            continue
        change_count = np.count_nonzero(cells[1:] != cells[:-1])
        if options.tag is not None or change_count > MIN_TIME_CHANGE_FRACTION * len(
            table
        ):
            candidates[column] = _read_times(table, column, options)
        elif (
            options.run is None and len(table.frame_names) == 1 and cells[-1] < cells[0]
        ):
            descending.append(column)
    orders = {
        np.argsort(times, kind="stable").tobytes() for times in candidates.values()
    }
    if len(orders) > 1 or (descending and not candidates):
        raise ValueError(
            f"The order of the rows is ambiguous, given the datetime columns "
            f"{[*candidates, *descending]}. Pass one as `time`, or drop them."
        )
    return next(iter(candidates), None)


def _read_wide_columns(
    table: Table, options: TableOptions
) -> tuple[Sequence[Hashable], list[np.ndarray]]:
    """Return the names and the values of the sensor columns."""
    sensors = options.sensors
    if sensors is None:
        table.validate_no_extra_columns()
        excluded = [*options.role_columns, INDEX_TIME_COLUMN]
        sensors = [column for column in table.columns if column not in excluded]
    rows = np.arange(len(table))
    return sensors, [
        table.parse_readings(table.read_column(name), rows, name, options.text_policy)
        for name in sensors
    ]


def _read_long_columns(
    table: Table, options: TableOptions
) -> tuple[Sequence[Hashable], np.ndarray, list[np.ndarray], list[np.ndarray]]:
    """Return the sensor names, each row's tag index, its value and its targets.

    The tag index counts the sensors, then the labels, then all other tags.
    """
    names, codes = factorize(table.read_complete_column(options.tag, as_labels=True))
    names = [name.strip() if isinstance(name, str) else name for name in names]
    label_tags = [name for name in options.labels if name not in table.columns]
    sensors = options.sensors or sorted(set(names) - set(label_tags), key=str)
    required = [*label_tags, *([] if options.allows_missing else sensors)]
    if absent := [name for name in required if name not in names]:
        raise ValueError(
            f"The table has no column or tag {absent[0]!r}. Its tags include "
            f"{names[:20]}."
        )
    index_by_name = {
        name: index for index, name in enumerate([*sensors, *options.labels])
    }
    tags = np.array(
        [index_by_name.get(name, len(index_by_name)) for name in names], int
    )[codes]
    cells = table.read_column(options.value)
    values = np.full(len(cells), np.nan, np.float32 if cells.dtype == "f4" else float)
    order = np.argsort(tags, kind="stable")
    edges = np.searchsorted(tags[order], np.arange(1, len(sensors) + 1))
    for name, rows in zip(sensors, np.split(order, edges), strict=False):
        values[rows] = table.parse_readings(
            cells[rows], rows, name, options.text_policy
        )
    targets = [
        _read_tag_targets(cells, tags == index_by_name[name])
        if name in label_tags
        else table.read_column(name, as_labels=True)
        for name in options.labels
    ]
    return sensors, tags, [values], targets


def _read_tag_targets(cells: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return `cells` where `mask` is True, as numbers if possible, and else missing."""
    targets = np.where(
        mask, cells, np.nan if cells.dtype.kind in "iuf" else np.array(None)
    )
    try:
        return targets.astype(float)
    except (TypeError, ValueError):
        return targets


def _hold_states(runs: list[Run], column: int) -> None:
    """Forward-fill a label tag, which is logged when the state changes."""
    for run in runs:
        labels = run.targets[column]
        is_present = ~is_missing(labels)
        sources = np.maximum.accumulate(np.where(is_present, np.arange(len(labels)), 0))
        if is_present.any() and run.times is not None:
            first = int(is_present.argmax())
            sources[:first][run.times[:first] == run.times[first]] = first
        run.targets[column] = labels[sources]


def _assign_run_targets(log: Log, targets_by_run: Mapping[Hashable, object]) -> None:
    for run in log.runs:
        entry = targets_by_run.get(run.name)
        if entry is None or np.ndim(entry):  # type: ignore[arg-type]
            raise ValueError(f"`labels` needs a single label for run {run.name!r}.")
    entries = [targets_by_run[run.name] for run in log.runs]
    sample_counts = {run.name: len(run.values) for run in log.runs}
    for run, columns in zip(
        log.runs, read_targets(entries, sample_counts)[0], strict=True
    ):
        run.targets = [np.repeat(columns[0], len(run.values))]


def expand_targets(
    table: Table, columns_by_frame: list[list[np.ndarray]], row_counts: list[int]
) -> list[np.ndarray]:
    """Return target columns with one value per row of `table`."""
    columns = []
    for parts in zip(*columns_by_frame, strict=True):
        sizes = np.array([len(part) for part in parts])
        repeats = np.repeat(np.where(sizes == row_counts, 1, row_counts), sizes)
        columns.append(
            np.repeat(concatenate_columns(list(parts)), repeats)[table.input_rows]
        )
    return columns
