"""Reading and cleaning of labels and continuous targets."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from typing import cast

import numpy as np

from sknl._core.conversion import to_frame
from sknl._core.labels import is_missing, normalize_label, to_label_array
from sknl._windows.log import Log, concatenate_columns
from sknl._windows.tables import is_blank

#: More distinct integers than this are a quantity if they change every few samples.
MAX_CLASS_COUNT = 20
#: More distinct integers than this are always a quantity.
MAX_CODE_COUNT = 100
#: This many consecutive equal labels are an episode of one state.
MIN_EPISODE_LENGTH = 5
#: If one of these occurs, blank labels are not the normal class.
NORMAL_LABELS = {
    0,
    "0",
    "normal",
    "ok",
    "healthy",
    "good",
    "nominal",
    "no fault",
    "none",
}


def is_continuous(targets: np.ndarray) -> bool:
    """Return whether a column, in order of time, holds a quantity and not classes."""
    if targets.dtype == object:
        is_absent = is_missing(targets)
        if any(isinstance(value, str) for value in targets):
            return False
        with suppress(TypeError):
            targets = np.where(is_absent, np.nan, targets).astype(float)
    if targets.dtype.kind not in "iuf":
        return False
    positions = np.flatnonzero(np.isfinite(targets))
    values = targets[positions]
    distinct_count = len(np.unique(values))
    if (values % 1).any() or distinct_count > MAX_CODE_COUNT:
        return True
    is_sparse = len(values) > 2 and np.median(np.diff(positions)) > 2
    changes_often = MIN_EPISODE_LENGTH * np.count_nonzero(np.diff(values)) > len(values)
    return bool(
        changes_often and distinct_count > (2 if is_sparse else MAX_CLASS_COUNT)
    )


def match_targets(targets: object, run_names: Sequence[Hashable]) -> list[object]:
    """Return the entry of the `labels` argument for each run."""
    if (frame := to_frame(targets)) is not None:
        targets = [frame[row : row + 1].to_native() for row in range(len(frame))]
    elif isinstance(targets, Mapping):
        targets = [targets[name] for name in run_names if name in targets]
    is_sequence = hasattr(targets, "__len__") and not isinstance(targets, str)
    entries = list(cast(Collection[object], targets)) if is_sequence else []
    if len(entries) != len(run_names):
        raise ValueError(
            f"`labels` needs one entry for each of the {len(run_names)} runs: a label, "
            "or an array with a label for every sample."
        )
    absent = [
        name for name, entry in zip(run_names, entries, strict=True) if entry is None
    ]
    if 0 < len(absent) < len(entries):
        raise ValueError(f"Run {absent[0]!r} has no label.")
    return [] if absent else entries


def read_targets(
    entries: Sequence[object], sample_counts: Mapping[Hashable, int]
) -> tuple[list[list[np.ndarray]], tuple[str, ...] | None, bool]:
    """Return each run's target columns, their names, and whether y has columns.

    A column has one value per sample, or a single value for the whole run.
    """
    if not entries:
        return [[] for _ in sample_counts], None, False
    frames = [to_frame(entry) for entry in entries]
    names = None if frames[0] is None else frames[0].columns
    arrays = [
        to_label_array(entry)
        if frame is None
        else stack_columns(
            [
                to_label_array(frame.get_column(name).to_native())
                for name in names or frame.columns
            ]
        )
        for entry, frame in zip(entries, frames, strict=True)
    ]
    shapes, min_count = {array.shape for array in arrays}, min(sample_counts.values())
    if len(arrays) > 1 and len(shapes) == 1 and arrays[0].ndim == 1:
        # A short vector per run is one row of several targets.
        is_row = 1 < 2 * (len(arrays[0]) - 1) < min(min_count, MAX_CLASS_COUNT)
        arrays = [array[None] for array in arrays] if is_row else arrays
    runs = []
    for array, (name, count) in zip(arrays, sample_counts.items(), strict=True):
        array = np.atleast_1d(array)
        if (
            len(array) not in (1, count)
            or array.shape[1:] != arrays[0].shape[1:]
            or array.ndim > 2
        ):
            raise ValueError(
                f"Run {name!r} has {count} samples, but labels of shape {array.shape}. "
                "Every run needs one value, or the shape (time,) or (time, targets)."
            )
        runs.append([array] if array.ndim == 1 else list(array.T))
    return runs, tuple(map(str, names)) if names else None, arrays[0].ndim == 2


def stack_columns(columns: list[np.ndarray]) -> np.ndarray:
    """Return a (rows, columns) array, of objects if text and numbers are mixed."""
    if not len(columns[0]):
        return np.empty((0, len(columns)))
    return concatenate_columns(columns).reshape(len(columns), -1).T


def clean_targets(log: Log, blank_label: object, missing: str) -> list[bool]:
    """Unify spellings and fill blanks in place; return if each column is continuous."""
    flags, log.is_fully_labelled = [], True
    for column in range(len(log.runs[0].targets)):
        parts = [run.targets[column] for run in log.runs]
        offsets = np.cumsum([0, *map(len, parts)])
        values = _unify_spellings(concatenate_columns(parts))
        flags.append(is_continuous(values))
        is_absent = is_missing(values)
        log.is_fully_labelled &= not is_absent.any()
        if blank_label is not None and is_absent.any() and not flags[-1]:
            if not (isinstance(blank_label, str) and blank_label == "auto"):
                values = _unify_spellings(
                    np.where(is_absent, np.array(blank_label, object), values)
                )
            elif (error := _diagnose_blanks(values, is_absent, missing)) is not None:
                index, remedy = error
                run_index = np.searchsorted(offsets, index, "right") - 1
                run = log.runs[run_index]
                raise ValueError(
                    f"Run {run.name!r} has no label at "
                    f"{log.describe_sample(run, index - offsets[run_index])}, one of "
                    f"{is_absent.sum()} blank labels. {remedy}"
                )
        for run, first, stop in zip(log.runs, offsets, offsets[1:], strict=False):
            run.targets[column] = values[first:stop]
    return flags


def to_target_array(values: np.ndarray) -> np.ndarray:
    """Return a column without missing values in the dtype of its elements."""
    if values.dtype != object:
        return values
    if len({issubclass(value_type, str) for value_type in set(map(type, values))}) > 1:
        raise ValueError("The labels mix text and numbers; use one or the other.")
    return np.array(values.tolist())


def _unify_spellings(values: np.ndarray) -> np.ndarray:
    """Replace text by the most frequent spelling of its label, and blanks by None."""
    if values.dtype.kind not in "OU":
        return values
    cells = values.tolist()
    distinct = [cell for cell, _ in Counter(cells).most_common()]
    if is_blank(np.fromiter(distinct, object)).any():
        cells = np.where(is_blank(values), np.array(None), values).tolist()
    spellings = [cell for cell in distinct if isinstance(cell, str) and cell.strip()]
    numbers = {}
    for spelling in spellings:
        with suppress(ValueError):
            numbers[spelling] = float(spelling)
    if len(numbers) > MAX_CLASS_COUNT and any(
        number % 1 for number in numbers.values()
    ):
        # Status text such as "pending" made a column of measurements textual.
        return np.array(
            [numbers.get(c) if isinstance(c, str) else c for c in cells], float
        )
    replacements, spelling_by_key = {}, dict[object, str]()
    for spelling in spellings:
        text = unicodedata.normalize("NFC", spelling.strip())
        key = normalize_label(text) if len(text) > 1 else text  # "a" is not "A".
        replacements[spelling] = spelling_by_key.setdefault(key, text)
    return np.fromiter(map(replacements.get, cells, cells), object, len(cells))


def _diagnose_blanks(
    values: np.ndarray, is_absent: np.ndarray, missing: str
) -> tuple[int, str] | None:
    """Return the index of a blank label and the remedy, or None to drop blanks."""
    remedy = (
        "If blank means normal operation, pass blank_label='normal' (0 for numeric "
        "labels); to leave out the unlabelled windows, pass blank_label=None."
    )
    if missing == "error":
        return int(is_absent.argmax()), remedy
    classes = {normalize_label(label) for label in set(values[~is_absent].tolist())}
    if classes & NORMAL_LABELS:
        return None
    positions = np.flatnonzero(is_absent)
    lag = MIN_EPISODE_LENGTH - 1
    episodes = positions[:-lag][positions[lag:] - positions[:-lag] == lag]
    if len(episodes):
        return int(episodes[0]), f"No label names the normal class. {remedy}"
    return None
