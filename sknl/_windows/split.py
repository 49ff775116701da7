"""Public splits that keep overlapping windows, and whole runs, on one side."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from numbers import Integral, Real
from typing import ClassVar, Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import _safe_indexing, check_consistent_length

from sknl._core.containers import InputData
from sknl._core.conversion import get_frame_values, is_nested, to_frame
from sknl._core.labels import factorize, to_label_array
from sknl._core.parameters import (
    BOOLEAN,
    COUNT,
    SEED,
    RandomState,
    draw_seed,
    require_number,
    require_option,
    validate_parameter,
)
from sknl._core.validation import validate_fit_input
from sknl._core.windows import Windows
from sknl._windows.overlap import estimate_overlap_rows
from sknl._windows.targets import is_continuous
from sknl._windows.timeline import (
    Timeline,
    assign_folds,
    count_rows,
    find_absent_strata,
    select_held_out_rows,
)

Stratify = bool | Literal["auto"]
XType = TypeVar("XType", bound=InputData)
YType = TypeVar("YType", bound=ArrayLike | None)


class WindowSplit(BaseCrossValidator):
    """Cross-validation in which no test window shares a sample or a run with training.

    Every run goes to one fold, so there are fewer than `n_splits` folds if there are
    fewer runs. A single run is split in time: between the episodes of its classes, or
    into blocks if it has no classes. Training windows next to a test block are dropped.

    Parameters
    ----------
    n_splits : int, default=5
        The maximum number of folds.
    gap : int, default=0
        Further samples to leave between training and test windows of one run.
    cut_runs : bool, default=False
        Whether to cut the only run or episode of a class into blocks of time, instead
        of raising an error. Such blocks share an operating point and slow drift, so
        the score is optimistic.
    stratify : bool or "auto", default="auto"
        Whether y holds classes to balance over the folds. "auto" is False for
        continuous targets, such as non-integers or a remaining life.

    See Also
    --------
    split_windows : One split into a training and a test set.

    Notes
    -----
    :class:`Windows` carry their runs and starts. The rows of a plain array must be in
    order of time within each of `groups`, and are assumed to be one sample apart. Those
    of a table with named columns get a gap if an overlap is detected.

    Examples
    --------
    >>> import numpy as np
    >>> from sknl import WindowSplit, make_windows
    >>> X, y, groups = make_windows(np.zeros((4, 5, 1)), [0, 0, 1, 1], length=3)
    >>> for train, test in WindowSplit(2).split(X, y):
    ...     print(groups[train], groups[test])
    [1 1 1 3 3 3] [0 0 0 2 2 2]
    [0 0 0 2 2 2] [1 1 1 3 3 3]
    """

    __metadata_request__split: ClassVar[dict[str, bool]] = {"groups": True}

    def __init__(
        self,
        n_splits: int = 5,
        *,
        gap: int = 0,
        cut_runs: bool = False,
        stratify: Stratify = "auto",
    ) -> None:
        validate_parameter("n_splits", n_splits, require_number(Integral, 2))
        _validate_options(gap, cut_runs, stratify)
        self.n_splits, self.gap = n_splits, gap
        self.cut_runs, self.stratify = cut_runs, stratify

    def get_n_splits(
        self,
        X: InputData | None = None,
        y: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> int:
        """Return the number of folds.

        Parameters
        ----------
        X, y, groups : array-like, default=None
            As in :meth:`split`. Without `X`, the result is `n_splits`.

        Returns
        -------
        int
        """
        return self.n_splits if X is None else len(list(self.split(X, y, groups)))

    def split(
        self, X: InputData, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the training and test rows of every fold.

        Parameters
        ----------
        X : Windows or array-like
            The windows.
        y : array-like of shape (n,) or (n, targets), default=None
            Their labels or targets.
        groups : array-like of shape (n,), default=None
            Their runs, or a coarser unit such as the machine.

        Yields
        ------
        train, test : ndarray
            Row indices.
        """
        rows = _index_rows(X, y, groups, self.gap, self.cut_runs, self.stratify)
        if rows.has_episodes:
            fold_index = _assign_episodes(rows, self.n_splits)
        else:
            fold_index = assign_folds(
                rows.timeline, rows.groups, rows.strata, self.n_splits
            )
        yield from [rows.separate(fold_index == fold) for fold in np.unique(fold_index)]


def split_windows(
    X: XType,
    y: YType,
    test_size: float | int = 0.25,
    *,
    groups: ArrayLike | None = None,
    gap: int = 0,
    cut_runs: bool = False,
    stratify: Stratify = "auto",
    random_state: RandomState = None,
) -> tuple[XType, XType, YType, YType]:
    """Split windows into a training and a test set that share no sample and no run.

    This replaces ``train_test_split``. The test set has whole runs of every class, so
    its size is approximate. A single run is split in time, as by :class:`WindowSplit`.

    Parameters
    ----------
    X : Windows or array-like
        The windows. The rows of a plain array must be in order of time.
    y : array-like of shape (n,) or (n, targets), or None
        Their labels or targets.
    test_size : float or int, default=0.25
        The fraction or the number of windows to test on.
    groups : array-like of shape (n,), default=None
        The units to keep whole, such as machines. The default is the runs of `X`.
    gap, cut_runs, stratify
        As in :class:`WindowSplit`.
    random_state : int, Generator or None, default=None
        Draws the test runs. With None, the last runs of every class are the test set.

    Returns
    -------
    X_train, X_test, y_train, y_test
        The selected rows, in their original order.

    See Also
    --------
    WindowSplit : The corresponding cross-validator.

    Examples
    --------
    >>> import numpy as np
    >>> from sknl import make_windows, split_windows
    >>> X, y, _ = make_windows(np.zeros((4, 5, 1)), [0, 0, 1, 1], length=3)
    >>> X_train, X_test, y_train, y_test = split_windows(X, y, test_size=0.5)
    >>> X_test.run, y_test
    (array([1, 1, 1, 3, 3, 3]), array([0, 0, 0, 1, 1, 1]))
    """
    _validate_options(gap, cut_runs, stratify)
    validate_parameter("random_state", random_state, SEED)
    validate_parameter(
        "test_size", test_size, require_number(Real, 0, 1, open_low=True) | COUNT
    )
    rows = _index_rows(X, y, groups, gap, cut_runs, stratify)
    row_count = len(rows.groups)
    fraction = test_size / row_count if isinstance(test_size, Integral) else test_size
    if fraction >= 1:
        raise ValueError(
            f"test_size={test_size} leaves no training window among {row_count}."
        )
    group_order = None
    if random_state is not None and not rows.has_episodes:
        rng = np.random.default_rng(draw_seed(random_state))
        group_order = rng.permutation(rows.groups.max() + 1)
    train, test = rows.separate(
        select_held_out_rows(
            rows.timeline, rows.groups, rows.strata, fraction, 2, group_order
        )
    )
    y_train, y_test = (
        y if y is None else _safe_indexing(y, part) for part in (train, test)
    )
    return _safe_indexing(X, train), _safe_indexing(X, test), y_train, y_test


@dataclass(frozen=True)
class _RowIndex:
    """The position, group and stratum of every row of a data set to split."""

    timeline: Timeline
    groups: np.ndarray
    strata: np.ndarray
    classes: list[Hashable]
    #: Whether `groups` are the episodes of a single run, numbered in order of time.
    has_episodes: bool

    def separate(self, test_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the training rows for `test_mask`, and of its rows."""
        train_mask = self.timeline.get_distant_mask(test_mask)
        if (absent := find_absent_strata(self.strata, train_mask)).size:
            subject = f"class {self.classes[absent[0]]!r}" if self.classes else "X"
            raise ValueError(
                f"There are too few windows of {subject} for a training set that stays "
                f"{self.timeline.min_distance} samples from the test set. Use more or "
                "longer runs, shorter windows or a smaller test set. If the rows are "
                "independent, use scikit-learn's splitters."
            )
        return np.flatnonzero(train_mask), np.flatnonzero(test_mask)


def _validate_options(gap: int, cut_runs: bool, stratify: Stratify) -> None:
    validate_parameter("gap", gap, require_number(Integral, 0))
    validate_parameter("cut_runs", cut_runs, BOOLEAN)
    validate_parameter("stratify", stratify, BOOLEAN | require_option("auto"))


def _index_rows(
    X: InputData,
    y: ArrayLike | None,
    groups: ArrayLike | None,
    gap: int,
    cut_runs: bool,
    stratify: Stratify,
) -> _RowIndex:
    """Locate and group the rows; raise ValueError if a class cannot be split."""
    check_consistent_length(X, y, groups)
    group_index = (
        None if groups is None else factorize(to_label_array(groups).ravel())[1]
    )
    if isinstance(X, Windows):
        timeline = Timeline.from_windows(X, gap)
    else:
        row_count, length = _measure_plain_rows(X)
        run = np.zeros(row_count, int) if group_index is None else group_index
        start = Timeline(run, np.arange(row_count), 1).rank_within(run)[0]
        timeline = Timeline.from_starts(run, start, length + gap)
    group_index = timeline.run if group_index is None else group_index
    order = np.argsort(timeline.position, kind="stable")
    classes, strata = _get_strata(y, order, group_index, stratify)
    has_episodes = len(classes) > 1 and not np.ptp(group_index) and not cut_runs
    if has_episodes:
        group_index = np.empty(len(order), int)
        group_index[order] = np.cumsum(
            np.diff(strata[order], prepend=strata[order[0]]) != 0
        )
    if len(classes) > 1 and not cut_runs:
        _validate_group_counts(group_index, strata, classes, has_episodes)
    return _RowIndex(timeline, group_index, strata, classes, has_episodes)


def _validate_group_counts(
    groups: np.ndarray, strata: np.ndarray, classes: list[Hashable], has_episodes: bool
) -> None:
    is_single = np.count_nonzero(count_rows(groups, strata), axis=0) == 1
    if is_single.any():
        unit = "episode of the only run" if has_episodes else "run"
        raise ValueError(
            f"The class {classes[is_single.argmax()]!r} occurs in only one {unit}, so "
            "it cannot be tested on an unseen run. Add a second run (a plain array "
            "needs `groups`), or pass cut_runs=True to test on blocks of the same run, "
            "which is optimistic. For a continuous target, pass stratify=False."
        )


def _get_strata(
    y: ArrayLike | None, order: np.ndarray, groups: np.ndarray, stratify: Stratify
) -> tuple[list[Hashable], np.ndarray]:
    """Return the classes and the class index of every row; none for a quantity."""
    columns = [] if y is None or not stratify else list(_to_columns(y))
    if stratify == "auto":
        columns = [column for column in columns if not is_continuous(column[order])]
    if len(columns) == 1:
        return factorize(columns[0])
    if not columns:
        return [], np.zeros(len(order), int)
    combinations = zip(*(column.tolist() for column in columns), strict=True)
    classes, strata = factorize(np.fromiter(combinations, object))
    # A combination of labels may be rare even if each label is frequent.
    is_rare = np.count_nonzero(count_rows(groups, strata), axis=0) == 1
    if is_rare.all():
        return [], np.zeros(len(order), int)
    return classes, np.where(is_rare[strata], is_rare.argmin(), strata)


def _to_columns(y: ArrayLike) -> np.ndarray:
    frame = to_frame(y)
    values = to_label_array(y) if frame is None else frame.to_numpy()
    return values.reshape(len(values), math.prod(values.shape[1:])).T


def _assign_episodes(rows: _RowIndex, fold_count: int) -> np.ndarray:
    """Return the fold index of every row: consecutive episodes per class and fold."""
    episode_strata = np.zeros(rows.groups.max() + 1, int)
    episode_strata[rows.groups] = rows.strata
    episodes = Timeline(episode_strata, np.arange(len(episode_strata)), 1)
    rank, size = episodes.rank_within(episode_strata)
    return (rank * min(fold_count, size.min()) // size)[rows.groups]


def _measure_plain_rows(X: InputData) -> tuple[int, int]:
    """Return the row count, and the window length or a table's detected overlap."""
    frame = to_frame(X)
    is_table = frame is not None and any(
        isinstance(name, str) for name in frame.columns
    )
    if frame is not None and is_table and not is_nested(frame.row(0)):
        numeric = [name for name, dtype in frame.schema.items() if dtype.is_numeric()]
        values = get_frame_values(frame, numeric)
        return len(frame), estimate_overlap_rows(values) if numeric else 1
    rows, spec = validate_fit_input(X)
    return len(rows), (spec.shape[-1] or 1) if spec.layout.is_series else 1
