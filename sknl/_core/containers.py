"""Containers for validated input."""

from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from sknl._core.windows import Windows


class DataFrameLike(Protocol):
    """An eager data frame that narwhals supports, such as a pandas or polars frame."""

    @property
    def columns(self) -> Iterable[object]: ...

    def __len__(self) -> int: ...


class Ragged:
    """Series of unequal length. As an array, they are padded with NaN."""

    ndim = 3

    def __init__(self, series: list[np.ndarray], dtype: DTypeLike) -> None:
        self.series, self.dtype = series, np.dtype(dtype)
        self.lengths = np.array([values.shape[1] for values in series])
        self.shape = (len(series), len(series[0]), int(self.lengths.max()))

    def __len__(self) -> int:
        return len(self.series)

    def __getitem__(self, rows: slice | Iterable[int]) -> "Ragged":
        indices = range(len(self))[rows] if isinstance(rows, slice) else rows
        return Ragged([self.series[index] for index in indices], self.dtype)

    def __array__(
        self, dtype: DTypeLike | None = None, copy: bool | None = None
    ) -> np.ndarray:
        padded = np.full(self.shape, np.nan, dtype or self.dtype)
        for row, values in zip(padded, self.series, strict=True):
            row[:, : values.shape[1]] = values
        return padded


#: Validated input. ``np.asarray(rows[indices])`` gathers a batch from any of them.
Rows = np.ndarray | Windows | Ragged

#: What users pass as X.
InputData = ArrayLike | Windows | Ragged | DataFrameLike | Sequence[ArrayLike]
