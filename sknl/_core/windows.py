"""An array of windows that copies only the selected rows."""

import copy
import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike

from sknl._core.window_settings import WindowSettings

#: Maps gathered windows and their row_ids to new values.
WindowTransform = Callable[[np.ndarray, np.ndarray], np.ndarray]

#: The fingerprint of a source reads about this many samples of every run.
FINGERPRINT_SAMPLE_COUNT = 16
#: Below this mean number of windows per run, slicing is faster than an index array.
MIN_GATHER_ROW_COUNT = 32


@dataclass(frozen=True, eq=False)
class WindowSource:
    """All windows of one make_windows call, which every selection of them shares."""

    runs: Sequence[np.ndarray]
    run: np.ndarray
    start: np.ndarray
    length: int
    time: np.ndarray | None

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the window positions and of a subsample of every run."""
        digest = hashlib.sha256(str(self.length).encode())
        digest.update(np.stack([self.run, self.start]).astype("<i8").tobytes())
        for values in self.runs:
            stride = max(len(values) // FINGERPRINT_SAMPLE_COUNT, 1)
            digest.update(values[::stride].tobytes())
        return digest.hexdigest()


class Windows:
    """A lazy (windows, sensors, time) array, as returned by :func:`make_windows`.

    Selecting rows returns another ``Windows``, and ``np.asarray`` returns the values.
    Runs passed as arrays are not copied, so modifying them modifies the windows.

    Attributes
    ----------
    shape : tuple of int
        (windows, sensors, time).
    run : ndarray of shape (windows,)
        The index of each window's run.
    start : ndarray of shape (windows,)
        The index of each window's first sample in its run.
    row_ids : ndarray of shape (windows,)
        The index of each window in the arrays that :func:`make_windows` returned.
    time : ndarray of shape (windows,) or None
        The timestamp of each window's last sample. Times with a zone are in UTC.
    sampling_period : float or None
        The time between samples, in seconds for datetimes. None without times.
    sensor_names : tuple of str or None
        The names along the second axis.
    target_names : tuple of str or None
        The names of the label or target columns.
    lost : dict
        The number of windows that :func:`make_windows` dropped because of ``"gaps"``
        in time and ``"missing"`` values, and the number of ``"short_runs"``.

    See Also
    --------
    make_windows : Create windows from logs.
    split_windows : Split windows into a training and a test set.

    Examples
    --------
    >>> import numpy as np
    >>> from sknl import make_windows
    >>> X, _, _ = make_windows(np.arange(5), length=3)
    >>> np.asarray(X[1:])
    array([[[1, 2, 3]],
    <BLANKLINE>
           [[2, 3, 4]]])
    """

    ndim = 3

    def __init__(
        self,
        runs: Sequence[np.ndarray],
        run: np.ndarray,
        start: np.ndarray,
        length: int,
        sensor_names: tuple[str, ...] | None,
        lost: dict[str, int],
        *,
        time: np.ndarray | None = None,
        sampling_period: float | None = None,
        target_names: tuple[str, ...] | None = None,
        settings: WindowSettings | None = None,
    ) -> None:
        self.source = WindowSource(runs, run, start, length, time)
        self.run, self.start = run, start
        #: The index of each window in `source`.
        self.row_ids = np.arange(len(run))
        self.sensor_names, self.target_names = sensor_names, target_names
        self.lost, self.sampling_period = lost, sampling_period
        self.settings = settings or WindowSettings()
        self.dtype: np.dtype = np.result_type(*{values.dtype for values in runs})
        self._source_dtype = self.dtype
        self._transforms: tuple[WindowTransform, ...] = ()

    @property
    def shape(self) -> tuple[int, int, int]:
        """(windows, sensors, time)."""
        return len(self.run), self.runs[0].shape[1], self.source.length

    @property
    def runs(self) -> Sequence[np.ndarray]:
        """The (time, sensors) arrays that `run` indexes, before any transform."""
        return self.source.runs

    @property
    def time(self) -> np.ndarray | None:
        """The timestamp of each window's last sample, or None without times."""
        return None if self.source.time is None else self.source.time[self.row_ids]

    @property
    def has_transforms(self) -> bool:
        """Whether a transform, such as an augmenter, changes the slices of `runs`."""
        return bool(self._transforms)

    @property
    def allows_nan(self) -> bool:
        """Whether NaN marks missing readings, as after ``missing="impute"``."""
        return self.settings.missing == "impute"

    def with_transform(self, transform: WindowTransform, dtype: DTypeLike) -> "Windows":
        """Return a view that applies ``transform(values, row_ids)`` when it is read."""
        view = copy.copy(self)
        view._transforms, view.dtype = (*self._transforms, transform), np.dtype(dtype)
        return view

    def __len__(self) -> int:
        return len(self.run)

    def __repr__(self) -> str:
        lost = "".join(f", {key}={count}" for key, count in self.lost.items() if count)
        return f"Windows(shape={self.shape}, dtype={self.dtype}{lost})"

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        rows, *inner_keys = key if isinstance(key, tuple) else (key,)
        if isinstance(rows, int | np.integer):
            return np.asarray(self[[rows]])[(0, *inner_keys)]
        selects_only_rows = all(
            inner is ... or (isinstance(inner, slice) and inner == slice(None))
            for inner in inner_keys
        )
        if rows is None or np.ndim(rows) > 1 or not selects_only_rows:
            if isinstance(rows, slice):
                return np.asarray(self[rows])[(slice(None), *inner_keys)]
            return np.asarray(self)[key]
        view = copy.copy(self)
        view.run, view.start = self.run[rows], self.start[rows]
        view.row_ids = self.row_ids[rows]
        return view

    def __array__(
        self, dtype: DTypeLike | None = None, copy: bool | None = None
    ) -> np.ndarray:
        if copy is False:
            raise ValueError("Windows cannot be converted to an array with copy=False.")
        values = self._gather_values()
        for transform in self._transforms:
            values = transform(values, self.row_ids)
        return values.astype(dtype or self.dtype, copy=False)

    def _gather_values(self) -> np.ndarray:
        """Copy the windows from the runs, with one indexing operation per run."""
        values = np.empty(self.shape, self._source_dtype)
        runs, length = self.runs, self.source.length
        order = np.argsort(self.run, kind="stable")
        edges = np.flatnonzero(np.diff(self.run[order], prepend=-1, append=-1))
        if len(self) < MIN_GATHER_ROW_COUNT * (len(edges) - 1):
            positions = zip(self.run.tolist(), self.start.tolist(), strict=True)
            for window, (run, start) in zip(values, positions, strict=True):
                window[:] = runs[run][start : start + length].T
            return values
        for first, stop in pairwise(edges.tolist()):
            rows = order[first:stop]
            all_windows = sliding_window_view(runs[self.run[rows[0]]], length, axis=0)
            values[rows] = all_windows[self.start[rows]]
        return values
