"""Detection of test windows that overlap or continue the training windows."""

import inspect
import zlib
from dataclasses import dataclass

import numpy as np

from sknl._core.containers import Rows
from sknl._core.window_settings import Document
from sknl._core.windows import Windows, WindowSource
from sknl._windows.timeline import Timeline

#: A record describes the source only up to the end of this many intervals.
MAX_INTERVAL_COUNT = 1024
#: A smaller selection is an inspection, not a test set.
MIN_TEST_ROW_COUNT = 20
#: The largest accepted fraction of test windows that overlap or continue training.
MAX_LEAKED_FRACTION = 1 / 3
#: Without targets, a sequence of this many windows is an episode, not a random draw.
MIN_EPISODE_ROW_COUNT = 8
#: The checksum of a run whose training windows have several targets, or none.
MIXED_TARGETS = -1


@dataclass(frozen=True, eq=False)
class TrainingRecord:
    """Which windows of a source trained a model. It holds no readings.

    Attributes
    ----------
    fingerprint : str
        The fingerprint of the source.
    intervals : ndarray of shape (intervals, 2)
        The sorted, disjoint [first, stop) ranges of the row_ids of training windows.
    row_limit : int
        The row_id from which the record has no information.
    run_checksums : ndarray of shape (runs, 2)
        The index and target checksum of each run that holds an end of an interval.
    has_targets : bool
        Whether the training was supervised.
    """

    fingerprint: str
    intervals: np.ndarray
    row_limit: int
    run_checksums: np.ndarray
    has_targets: bool

    def to_document(self) -> dict[str, object]:
        """Return the JSON values and arrays that a saved model stores."""
        return {
            "fingerprint": self.fingerprint,
            "intervals": self.intervals,
            "row_limit": self.row_limit,
            "run_checksums": self.run_checksums,
            "has_targets": self.has_targets,
        }

    @classmethod
    def from_document(cls, document: Document) -> "TrainingRecord":
        """Invert :meth:`to_document`."""
        return cls(
            fingerprint=document["fingerprint"],
            intervals=np.asarray(document["intervals"], np.int64).reshape(-1, 2),
            row_limit=document["row_limit"],
            run_checksums=np.asarray(document["run_checksums"], np.int64).reshape(
                -1, 2
            ),
            has_targets=document["has_targets"],
        )


def record_training_rows(
    previous: TrainingRecord | None, rows: Rows, targets: np.ndarray | None
) -> TrainingRecord | None:
    """Return `previous` extended by `rows`, with one entry of `targets` per row.

    A record describes one source: the latest of which only a part was trained on.
    Call this before training, because it refuses a cross-validation fold that leaks.
    """
    if not isinstance(rows, Windows):
        return previous
    source = rows.source
    intervals = np.stack([rows.row_ids, rows.row_ids + 1], axis=1)
    row_limit, checksums = len(source.run), {}
    if previous is not None and previous.fingerprint == source.fingerprint:
        intervals = np.concatenate([previous.intervals, intervals])
        row_limit, checksums = previous.row_limit, dict(previous.run_checksums.tolist())
    elif len(rows) == row_limit and np.bincount(rows.row_ids).max() == 1:
        return previous
    intervals = _merge_intervals(intervals)
    if len(intervals) > MAX_INTERVAL_COUNT:
        row_limit = min(row_limit, int(intervals[MAX_INTERVAL_COUNT, 0]))
        intervals = intervals[:MAX_INTERVAL_COUNT]
    boundary_runs = np.unique(source.run[intervals - np.arange(2)])
    for run, checksum in _compute_checksums(rows, targets, boundary_runs).items():
        is_unchanged = checksums.get(run, checksum) == checksum
        checksums[run] = checksum if is_unchanged else MIXED_TARGETS
    run_checksums = np.array(
        [(run, checksums.get(run, MIXED_TARGETS)) for run in boundary_runs.tolist()]
    )
    record = TrainingRecord(
        source.fingerprint, intervals, row_limit, run_checksums, targets is not None
    )
    if previous is None and (test_rows := _find_cross_validation_rows()) is not None:
        check_leakage(record, test_rows)
    return record


def check_leakage(record: TrainingRecord | None, rows: Rows) -> None:
    """Raise ValueError if `rows` is a test set that leaks from the training windows.

    A selection that includes a training window is not a test set, and a selection that
    follows all training windows is a split in time. Both are accepted.
    """
    if record is None or not isinstance(rows, Windows):
        return
    if len(rows) < MIN_TEST_ROW_COUNT or rows.source.fingerprint != record.fingerprint:
        return
    test_ids = np.unique(rows.row_ids[rows.row_ids < record.row_limit])
    edges = record.intervals.ravel()
    next_edge = np.searchsorted(edges, test_ids, "right")
    if len(test_ids) < MIN_TEST_ROW_COUNT or (next_edge % 2).any():
        return
    if test_ids[0] >= edges[-1]:
        return
    overlaps, is_continuation = _find_leaked_rows(record, rows, test_ids, next_edge)
    if (overlaps | is_continuation).mean() <= MAX_LEAKED_FRACTION:
        return
    raise ValueError(
        f"Data leakage: of {len(test_ids)} held-out windows, {overlaps.sum()} overlap "
        f"training windows and {(is_continuation & ~overlaps).sum()} more continue a "
        "single-label run that the model was trained on, so a score would be inflated. "
        "Use sknl.split_windows(X, y) instead of train_test_split, and "
        "cv=sknl.WindowSplit() in cross-validation."
    )


def _find_leaked_rows(
    record: TrainingRecord, rows: Windows, test_ids: np.ndarray, next_edge: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return which test windows overlap training, and which continue a training run."""
    source: WindowSource = rows.source
    # The nearest training windows are the interval ends on either side.
    ends = (record.intervals - [0, 1]).ravel()
    neighbors = ends[np.clip([next_edge - 1, next_edge], 0, len(ends) - 1)]
    run, start = source.run[test_ids], source.start[test_ids]
    distances = np.abs(source.start[neighbors] - start)
    distance = np.where(source.run[neighbors] == run, distances, np.inf).min(axis=0)
    min_distance = Timeline.from_windows(rows).min_distance
    is_new_segment = (np.diff(run) != 0) | (np.diff(start) >= min_distance)
    segment = np.cumsum(np.append(0, is_new_segment | (np.diff(next_edge) != 0)))
    # The end of a run may be tested on a model that was trained on its beginning.
    precedes_training = (source.run[neighbors[1]] == run) & (neighbors[1] > test_ids)
    overlaps = (distance < source.length) & precedes_training
    if not record.has_targets:
        overlaps &= np.bincount(segment)[segment] < MIN_EPISODE_ROW_COUNT
    runs, checksums = record.run_checksums.T
    is_adjacent = (distance < min_distance) & np.isin(
        run, runs[checksums != MIXED_TARGETS]
    )
    is_continuation = np.bincount(segment, is_adjacent)[segment] > 0
    return overlaps | (is_continuation & (distance < source.length)), is_continuation


def _merge_intervals(intervals: np.ndarray) -> np.ndarray:
    """Return the union of [first, stop) ranges as sorted, disjoint ranges."""
    firsts, stops = np.sort(intervals, axis=0).T
    is_separate = firsts[1:] > stops[:-1]
    return np.stack(
        [firsts[np.append(True, is_separate)], stops[np.append(is_separate, True)]], 1
    )


def _compute_checksums(
    rows: Windows, targets: np.ndarray | None, runs: np.ndarray
) -> dict[int, int]:
    """Return a checksum of the target of those `runs` that occur in `rows`."""
    if targets is None:
        return {}
    selected = np.isin(rows.run, runs)
    values = np.asarray(targets).reshape(len(rows), -1)[selected]
    present_runs, firsts, inverse = np.unique(
        rows.run[selected], return_index=True, return_inverse=True
    )
    is_mixed = np.bincount(inverse, (values != values[firsts[inverse]]).any(axis=1)) > 0
    checksums = [zlib.crc32(repr(row).encode()) for row in values[firsts].tolist()]
    checksums = np.where(is_mixed, MIXED_TARGETS, checksums).tolist()
    return dict(zip(present_runs.tolist(), checksums, strict=True))


def _find_cross_validation_rows() -> Windows | None:
    """Return the test windows of the scikit-learn fold that is being fitted, if any.

    scikit-learn turns an error in scoring into a NaN score, but raises if every fit
    fails. It passes the test set to no method before scoring, so this reads the call
    stack. If the variable is not found, the leak is still refused at scoring.
    """
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_globals.get("__name__", "").startswith("sklearn.model_selection"):
            test_rows = frame.f_locals.get("X_test")
            if isinstance(test_rows, Windows):
                return test_rows
        frame = frame.f_back
    return None
