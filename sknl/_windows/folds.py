"""The splits that estimators use internally, for early stopping and calibration."""

import numpy as np

from sknl._core.containers import Rows
from sknl._core.input_spec import InputSpec
from sknl._core.windows import Windows
from sknl._windows.overlap import estimate_overlap_rows, has_serial_dependence
from sknl._windows.timeline import Timeline, assign_folds, select_held_out_rows

#: Early stopping holds out whole runs of a stratum that has at least this many.
MIN_VALIDATION_RUN_COUNT = 4
#: The largest gap, in rows, between dependent rows of unknown window length.
MAX_DEPENDENCE_GAP = 512


def split_validation(
    rows: Rows,
    index: np.ndarray,
    strata: np.ndarray | None,
    spec: InputSpec,
    fraction: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return training and validation masks over `index` that share no sample.

    `strata` has one entry per entry of `index`. Every stratum keeps training rows; one
    that is too small to split has no validation rows.
    """
    strata = _fill_strata(strata, len(index))
    segment_size = _get_segment_size(strata)
    timeline = _build_timeline(rows, index, strata, segment_size // 3)
    if not isinstance(rows, Windows) and spec.layout.is_series:
        # Augmentation can hide the overlap, so use the worst case if it is affordable.
        length = spec.shape[-1] or 1
        if timeline.min_distance < length <= segment_size // 4:
            timeline = Timeline(timeline.run, timeline.position, length)
    validation_mask = select_held_out_rows(
        timeline, timeline.run, strata, fraction, MIN_VALIDATION_RUN_COUNT
    )
    train_mask, validation_mask = timeline.separate_rows(validation_mask, strata)
    if not validation_mask.any():
        raise ValueError(
            f"early_stopping found too few rows ({len(index)}) for a validation set "
            "without overlap. Pass X_val and y_val, or set early_stopping=False."
        )
    return train_mask, validation_mask


def get_held_out_folds(
    rows: Rows, index: np.ndarray, strata: np.ndarray | None, fold_count: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return up to `fold_count` pairs of training and test positions in `index`.

    Runs stay whole unless a stratum has only one, which is cut into blocks with a gap.
    Every training set holds every stratum, so a row may be in no test set, and the
    list may be empty. No row is in two test sets.
    """
    if len(index) < 2:
        return []
    strata = _fill_strata(strata, len(index))
    dependence_gap = _get_segment_size(strata) // (2 * fold_count)
    timeline = _build_timeline(rows, index, strata, dependence_gap)
    fold_index = assign_folds(timeline, timeline.run, strata, fold_count)
    masks = (
        timeline.separate_rows(fold_index == fold, strata) for fold in range(fold_count)
    )
    return [
        (np.flatnonzero(train_mask), np.flatnonzero(test_mask))
        for train_mask, test_mask in masks
        if test_mask.any()
    ]


def estimate_independent_row_count(rows: Rows, index: np.ndarray) -> float:
    """Return how many disjoint windows hold as many samples as ``rows[index]``."""
    if not len(index):
        return 0.0
    timeline = _build_timeline(rows, index, np.zeros(len(index), int), 1)
    length = rows.shape[2] if isinstance(rows, Windows) else timeline.min_distance
    distances = np.diff(np.sort(timeline.position))
    return 1 + float(np.minimum(distances, length).sum()) / length


def _fill_strata(strata: np.ndarray | None, row_count: int) -> np.ndarray:
    return np.zeros(row_count, int) if strata is None else np.asarray(strata, int)


def _get_segment_size(strata: np.ndarray) -> int:
    """Return the median stratum size, or the row count if the strata interleave."""
    sizes = np.bincount(strata)
    is_interleaved = np.count_nonzero(np.diff(strata)) > 2 * len(sizes)
    return len(strata) if is_interleaved else int(np.median(sizes[sizes > 0]))


def _build_timeline(
    rows: Rows, index: np.ndarray, strata: np.ndarray, dependence_gap: int
) -> Timeline:
    """Locate ``rows[index]``. The rows of an array are one run, in order of time.

    Rows that depend on their predecessors, but not by a shift of columns, as windows
    do after PCA, are separated by `dependence_gap`.
    """
    if isinstance(rows, Windows):
        return Timeline.from_windows(rows[index])
    min_distance = 1
    if isinstance(rows, np.ndarray) and rows.ndim < 4:
        min_distance = min(estimate_overlap_rows(rows), rows.shape[-1])
        if rows.ndim == 2 and has_serial_dependence(rows, index, strata):
            min_distance = max(min_distance, min(dependence_gap, MAX_DEPENDENCE_GAP))
    return Timeline(np.zeros(len(index), int), index, min_distance)
