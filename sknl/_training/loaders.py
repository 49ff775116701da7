"""The gathering of batches, from host memory or from a copy on the device."""

import math
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from sknl._core.containers import Ragged
from sknl._core.windows import Windows
from sknl._models.batch import Batch
from sknl._training.dataset import WeightedDataset, to_batch, to_tensor

# The largest fraction of the free device memory that the data may occupy.
_MAX_MEMORY_FRACTION = 0.4


class BatchLoader(Protocol):
    """Gathers the rows of a dataset by position."""

    #: The device on which `get_batch` expects its argument.
    index_device: str

    def get_batch(self, positions: Tensor) -> Batch: ...


class HostLoader:
    """Gathers each batch on the host, and copies it to `device`."""

    index_device = "cpu"

    def __init__(self, dataset: WeightedDataset, device: str) -> None:
        self.dataset, self.device = dataset, device

    def get_batch(self, positions: Tensor) -> Batch:
        """Return the rows at `positions`."""
        return self.dataset.get_batch(positions.numpy(), self.device)


class DeviceLoader:
    """Copies the data to `device` once. Windows are stored as their runs."""

    def __init__(self, dataset: WeightedDataset, device: str) -> None:
        rows, self.index_device, self.imputer = (
            dataset.get_rows(),
            device,
            dataset.imputer,
        )
        self.targets = torch.as_tensor(dataset.targets, device=device)
        self.weights = to_tensor(dataset.weights.astype(np.float32), device)
        if isinstance(rows, Windows) and not rows.has_transforms:
            first_samples = np.cumsum([0, *map(len, rows.runs)])
            index = (first_samples[rows.run] + rows.start)[dataset.index]
            samples = torch.cat([to_tensor(run, device) for run in rows.runs])
            self.rows = Batch(samples.unfold(0, rows.shape[2], 1))
        else:
            index, self.rows = dataset.index, to_batch(rows, device)
        self.index = torch.as_tensor(index, device=device)

    def get_batch(self, positions: Tensor) -> Batch:
        """Return the rows at `positions`, without synchronizing with the host."""
        batch = self.rows.select(self.index[positions])._replace(
            targets=self.targets[positions], weights=self.weights[positions]
        )
        return batch if self.imputer is None else self.imputer(batch)


def create_loader(dataset: WeightedDataset, device: str) -> BatchLoader:
    """Return a :class:`DeviceLoader` if the data fits on a CUDA `device`."""
    rows = dataset.rows
    if device == "cpu" or not isinstance(rows, np.ndarray | Windows | Ragged):
        return HostLoader(dataset, device)
    element_count = math.prod(rows.shape)
    if isinstance(rows, Windows) and not rows.has_transforms:
        element_count = sum(run.size for run in rows.runs)
        if element_count > len(dataset) * math.prod(rows.shape[1:]) * 4:
            return HostLoader(dataset, device)  # The windows cover few of the samples.
    free_bytes = torch.cuda.mem_get_info(device)[0]
    if 8 * element_count > _MAX_MEMORY_FRACTION * free_bytes:
        return HostLoader(dataset, device)
    return DeviceLoader(dataset, device)


def split_epoch(
    row_count: int, batch_size: int, rng: np.random.Generator | None, device: str
) -> tuple[Tensor, ...]:
    """Return the positions in each batch of an epoch, shuffled if there is an `rng`.

    The sizes differ by at most 1, so that the last batch is not a single row.
    """
    order = np.arange(row_count) if rng is None else rng.permutation(row_count)
    batch_count = math.ceil(row_count / batch_size)
    return torch.as_tensor(order, device=device).tensor_split(batch_count)
