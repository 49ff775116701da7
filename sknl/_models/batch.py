"""The input of every model."""

from typing import NamedTuple

import torch
from torch import Tensor


class Batch(NamedTuple):
    """Rows in raw units and in the layout of X.

    Attributes
    ----------
    values : Tensor
        Series of unequal length are padded with zeros.
    lengths : Tensor of shape (rows,) or None
        The length of each series before padding. None means that nothing is padded.
    observed_mask : boolean Tensor of shape (rows, channels) or None
        False for a failed sensor, whose values are imputed.
    targets : Tensor of shape (rows, target columns) or None
        Class indices, or regression targets in raw units.
    weights : Tensor of shape (rows,) or None
        The weight of each row in the loss.
    """

    values: Tensor
    lengths: Tensor | None = None
    observed_mask: Tensor | None = None
    targets: Tensor | None = None
    weights: Tensor | None = None

    def get_time_mask(self) -> Tensor | None:
        """Return a (rows, 1, time) mask that is False in the padding, if any."""
        if self.lengths is None:
            return None
        time = torch.arange(self.values.shape[-1], device=self.values.device)
        return time < self.lengths[:, None, None]

    def get_nan_padded_values(self) -> Tensor:
        """Return `values` with NaN in the padding, for statistics that skip NaN."""
        time_mask = self.get_time_mask()
        if time_mask is None:
            return self.values
        return self.values.where(time_mask, torch.nan)

    def get_lengths(self) -> Tensor:
        """Return `lengths`, or the size of the last axis for every row."""
        if self.lengths is not None:
            return self.lengths
        shape = self.values.shape
        return torch.full(shape[:1], shape[-1], device=self.values.device)

    def get_targets(self) -> Tensor:
        """Return `targets`, which a training batch must have."""
        if self.targets is None:
            raise ValueError("Training requires a batch with targets; got None.")
        return self.targets

    def select(self, rows: slice | Tensor) -> "Batch":
        """Return the batch restricted to `rows`."""
        optional = (None if field is None else field[rows] for field in self[1:])
        return Batch(self.values[rows], *optional)
