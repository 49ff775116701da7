"""The rows that the members are fitted on, and the folds that evaluate them."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sknl._training.dataset import WeightedDataset
from sknl._windows.folds import estimate_independent_row_count, get_held_out_folds

# The members are fitted on a sample, which bounds their time and memory.
MAX_ROW_COUNT, _MIN_ROW_COUNT, _MAX_ELEMENTS = 4096, 256, 2**23
# More overlapping windows than this per disjoint window add little information.
_MAX_OVERLAP_FACTOR = 8
_MAX_EVIDENCE_ROW_COUNT, _FOLD_COUNT, _MAX_STRATUM_MINIMUM = 1024, 5, 8
_MAX_EVIDENCE_STRATUM_COUNT = 256


@dataclass(frozen=True)
class Sample:
    """The targets of the sampled rows, and folds over a subset of those rows.

    Attributes
    ----------
    targets : Tensor of shape (rows, output_count)
    weights : Tensor of shape (rows,)
        Positive, with mean 1.
    evidence_rows : Tensor
        The sorted positions of the rows that the folds divide.
    folds : list of (Tensor, Tensor)
        Sorted training and test positions. Too few rows give no folds.
    """

    targets: Tensor
    weights: Tensor
    evidence_rows: Tensor
    folds: list[tuple[Tensor, Tensor]]

    @property
    def held_out_rows(self) -> Tensor:
        """The test positions of all folds, in the order of held-out estimates."""
        return torch.cat([self.evidence_rows[:0], *(test for _, test in self.folds)])

    def get_mean_target(self) -> Tensor:
        """Return the weighted mean of `targets`."""
        return self.weights @ self.targets / self.weights.sum()


def select_training_rows(dataset: WeightedDataset) -> WeightedDataset:
    """Return a subset of bounded size with weights of mean 1."""
    independent_count = estimate_independent_row_count(
        dataset.get_rows(), dataset.index
    )
    row_count = min(
        _MAX_ELEMENTS / math.prod(dataset.rows.shape[1:]),
        _MAX_OVERLAP_FACTOR * independent_count,
    )
    positions = _spread_positions(
        dataset, int(np.clip(row_count, _MIN_ROW_COUNT, MAX_ROW_COUNT))
    )
    return dataset.select(positions).normalize_weights()


def create_sample(dataset: WeightedDataset, targets: Tensor) -> Sample:
    """Return the sample for all rows of `dataset`, given their target matrix."""
    positions, strata = np.arange(len(dataset)), _get_strata(dataset)
    # A fold needs several rows per stratum, so many strata are represented by some.
    step = math.ceil((strata.max() + 1) / _MAX_EVIDENCE_STRATUM_COUNT)
    positions = positions[strata % step == 0]
    positions = positions[
        _spread_positions(dataset.select(positions), _MAX_EVIDENCE_ROW_COUNT)
    ]
    subset = dataset.select(positions)
    folds = get_held_out_folds(
        subset.get_rows(), subset.index, subset.strata, _FOLD_COUNT
    )
    rows = torch.as_tensor(positions, device=targets.device)
    return Sample(
        targets,
        targets.new_tensor(dataset.weights).clamp(min=1e-8),
        rows,
        [(rows[train], rows[test]) for train, test in folds],
    )


def _get_strata(dataset: WeightedDataset) -> np.ndarray:
    """Return consecutive stratum indices; regression has one stratum."""
    if dataset.strata is None:
        return np.zeros(len(dataset), int)
    return np.unique(dataset.strata, return_inverse=True)[1]


def _spread_positions(dataset: WeightedDataset, row_count: int) -> np.ndarray:
    """Return about `row_count` sorted positions, spread evenly over each stratum."""
    if len(dataset) <= row_count:
        return np.arange(len(dataset))
    strata = _get_strata(dataset)
    if strata.max() >= row_count:
        strata = np.zeros_like(strata)
    sizes = np.bincount(strata)
    minimum = np.clip(row_count // (2 * len(sizes)), 1, _MAX_STRATUM_MINIMUM)
    counts = np.maximum(sizes * row_count // len(dataset), np.minimum(sizes, minimum))
    stratum = np.repeat(np.arange(len(sizes)), counts)
    rank = np.arange(len(stratum)) - (counts.cumsum() - counts)[stratum]
    # The irregular offset prevents aliasing with a period of the rows.
    offset = rank * (math.sqrt(5) - 1) / 2 % 1
    index_in_stratum = ((rank + offset) * sizes[stratum] / counts[stratum]).astype(int)
    order = np.argsort(strata, kind="stable")
    return np.unique(order[(sizes.cumsum() - sizes)[stratum] + index_in_stratum])
