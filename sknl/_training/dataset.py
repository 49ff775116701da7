"""Rows with targets and weights, gathered one batch at a time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from sknl._core.containers import Ragged, Rows
from sknl._models.batch import Batch

Positions = np.ndarray | slice

# Statistics are estimated from at most this many rows and values.
_MAX_SAMPLE_ROWS, _MAX_SAMPLE_ELEMENTS, _MIN_SAMPLE_ROWS = 2048, 2**22, 16


class RowSource(Protocol):
    """Rows that are computed on demand."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, index: np.ndarray) -> np.ndarray: ...


def to_tensor(values: ArrayLike, device: str = "cpu") -> Tensor:
    """Return a tensor of type float32 or uint8 if `values` is, and else float64."""
    array = np.asarray(values)
    dtype = None if array.dtype in (np.float32, np.uint8) else np.float64
    return torch.from_numpy(np.require(array, dtype, ["C", "W"])).to(device)


def to_batch(rows: Rows, device: str = "cpu") -> Batch:
    """Return all `rows` as one batch without targets."""
    values = to_tensor(rows, device)
    if not isinstance(rows, Ragged):
        return Batch(values)
    return Batch(values.nan_to_num(), torch.as_tensor(rows.lengths, device=device))


def stack_rows(rows: Sequence[np.ndarray], targets: np.ndarray, device: str) -> Batch:
    """Return separate `rows`, which may differ in length, as one batch."""
    has_one_shape = len({row.shape for row in rows}) == 1
    container = np.stack(rows) if has_one_shape else Ragged(list(rows), rows[0].dtype)
    batch = to_batch(container, device)
    return batch._replace(targets=torch.as_tensor(targets, device=device))


def draw_sample_indices(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Return a bounded number of distinct random row indices."""
    limit = max(_MAX_SAMPLE_ELEMENTS // math.prod(shape[1:]), _MIN_SAMPLE_ROWS)
    return rng.choice(shape[0], min(shape[0], _MAX_SAMPLE_ROWS, limit), replace=False)


@dataclass(frozen=True)
class WeightedDataset:
    """The rows ``rows[index]``, with one entry per row in each other array.

    Attributes
    ----------
    targets : ndarray of shape (n, target columns)
        Class indices, or float64 regression targets in raw units.
    weights : ndarray of shape (n,)
    strata : ndarray of shape (n,) or None
        The index of each combination of labels; None for regression.
    imputer : callable or None
        Replaces NaN in each batch.
    """

    rows: Rows | RowSource
    index: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    strata: np.ndarray | None
    imputer: Callable[[Batch], Batch] | None = None

    def __len__(self) -> int:
        return len(self.index)

    def get_rows(self) -> Rows:
        """Return `rows`, which must be input and not computed on demand."""
        if not isinstance(self.rows, Rows):
            raise TypeError(f"Expected stored rows; got {type(self.rows).__name__}.")
        return self.rows

    def get_batch(self, positions: Positions, device: str) -> Batch:
        """Return the rows at `positions` as tensors on `device`."""
        batch = to_batch(self.rows[self.index[positions]], device)._replace(
            targets=torch.as_tensor(self.targets[positions], device=device),
            weights=to_tensor(self.weights[positions].astype(np.float32), device),
        )
        return batch if self.imputer is None else self.imputer(batch)

    def get_unpadded_rows(self, device: str) -> list[np.ndarray]:
        """Return the values of each row. `device` is that of `imputer`."""
        batch = self.get_batch(slice(None), device)
        pairs = zip(
            batch.values.cpu().numpy(), batch.get_lengths().tolist(), strict=True
        )
        return [row[..., :length] for row, length in pairs]

    def select(self, positions: Positions) -> Self:
        """Return the subset at `positions`, which may be a mask, without a copy."""
        return replace(
            self,
            index=self.index[positions],
            targets=self.targets[positions],
            weights=self.weights[positions],
            strata=None if self.strata is None else self.strata[positions],
        )

    def draw_sample(self, rng: np.random.Generator, min_stratum_size: int = 1) -> Self:
        """Return a bounded random subset with `min_stratum_size` rows per stratum."""
        positions = draw_sample_indices((len(self), *self.rows.shape[1:]), rng)
        if self.strata is None or len(positions) == len(self):
            return self.select(positions)
        totals = np.bincount(self.strata)
        counts = np.bincount(self.strata[positions], minlength=len(totals))
        remaining_strata = self.strata.copy()
        remaining_strata[positions] = -1
        parts = [positions]
        for stratum in np.flatnonzero(counts < np.minimum(totals, min_stratum_size)):
            candidates = rng.permutation(np.flatnonzero(remaining_strata == stratum))
            parts.append(candidates[: min_stratum_size - counts[stratum]])
        return self.select(np.concatenate(parts))

    def draw_batch(
        self, rng: np.random.Generator, device: str, min_stratum_size: int = 1
    ) -> Batch:
        """Return :meth:`draw_sample` as one batch."""
        return self.draw_sample(rng, min_stratum_size).get_batch(slice(None), device)

    def normalize_weights(self) -> Self:
        """Return the dataset with weights of mean 1."""
        return replace(self, weights=self.weights / self.weights.mean())
