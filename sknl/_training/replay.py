"""Stored rows of each class, which protect absent classes in a stream."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Generator
from torch.nn import functional

from sknl._models.batch import Batch
from sknl._training.config import BatchTransform
from sknl._training.dataset import WeightedDataset, stack_rows
from sknl._training.device import create_generator

Labels = tuple[int, ...]

#: The memory holds at most this many rows per class and this many values in total,
#: but at least one row of each class.
MAX_ROWS_PER_CLASS, MAX_ELEMENTS = 512, 2**20
# A class is replayed once it has been absent for this many rows per known class.
_MAX_ABSENCE = 4
# The rows of a class are a uniform sample of about this many of its latest rows.
_MAX_RESERVOIR_COUNT = 4096
# The maximum number of replayed rows per row of the stream.
_MAX_REPLAY_RATIO = 4
_MIN_FULL_REPLAY_ROW_COUNT = 32


@dataclass(frozen=True)
class ClassMemory:
    """A sample of `seen_count` rows, and the stream position of the latest one."""

    labels: Labels
    rows: Sequence[np.ndarray] | np.ndarray
    seen_count: int
    last_position: int


@dataclass(frozen=True)
class ReplayMemory:
    """A reservoir sample for each combination of labels."""

    classes: Mapping[Labels, ClassMemory] = field(default_factory=dict)

    def add_rows(
        self,
        dataset: WeightedDataset,
        position: int,
        rng: np.random.Generator,
        device: str,
    ) -> "ReplayMemory":
        """Return the memory after `dataset`, whose last row has stream `position`."""
        if dataset.strata is None:
            return self
        order = np.argsort(dataset.strata, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(dataset.strata[order])) + 1)
        positions = {tuple(dataset.targets[g[0]].tolist()): g for g in groups}
        class_count = len(self.classes.keys() | positions.keys())
        capacity = MAX_ELEMENTS // (class_count * int(np.prod(dataset.rows.shape[1:])))
        capacity = min(max(capacity, 1), MAX_ROWS_PER_CLASS)
        classes = {
            labels: replace(memory, rows=memory.rows[:capacity])
            if len(memory.rows) > capacity
            else memory
            for labels, memory in self.classes.items()
        }
        for labels, group in positions.items():
            memory = classes.get(labels, ClassMemory(labels, (), 0, 0))
            rows = _resample(memory, dataset.select(group), capacity, rng, device)
            seen_count = min(memory.seen_count + len(group), _MAX_RESERVOIR_COUNT)
            classes[labels] = ClassMemory(labels, rows, seen_count, position)
        return ReplayMemory(classes)

    def insert_class(self, index: int) -> "ReplayMemory":
        """Return the memory with the class indices from `index` on raised by 1."""
        memories = [
            replace(memory, labels=(label + (label >= index),))
            for (label,), memory in self.classes.items()
        ]
        return ReplayMemory({memory.labels: memory for memory in memories})

    def create_transforms(
        self, position: float, rng: np.random.Generator, device: str
    ) -> list[BatchTransform]:
        """Return the transform that appends rows of absent classes, if any are."""
        limit = position - _MAX_ABSENCE * len(self.classes)
        absent = [m for m in self.classes.values() if m.last_position < limit]
        if not absent:
            return []
        sizes = [len(memory.rows) for memory in absent]
        targets = np.repeat([memory.labels for memory in absent], sizes, axis=0)
        rows = [row for memory in absent for row in memory.rows]
        stored = stack_rows(rows, targets, device)
        # Every absent class is drawn equally often, whatever its number of rows.
        counts = torch.tensor(sizes, device=device)
        starts = counts.cumsum(0) - counts
        present_count = len(self.classes) - len(absent)
        ratio = min(len(absent) / max(present_count, 1), _MAX_REPLAY_RATIO)

        # If every class is replayed, the rows of the stream must not dominate a batch.
        min_row_count = 0 if present_count else _MIN_FULL_REPLAY_ROW_COUNT

        def append_rows(batch: Batch, generator: Generator) -> Batch:
            row_count = max(math.ceil(ratio * len(batch.values)), min_row_count)
            uniform = torch.rand(2, row_count, generator=generator, device=device)
            selected = (uniform[0] * len(absent)).long()
            index = starts[selected] + (uniform[1] * counts[selected]).long()
            return _concatenate(batch, stored.select(index))

        return [BatchTransform(append_rows, create_generator(rng, device))]


def _resample(
    memory: ClassMemory,
    dataset: WeightedDataset,
    capacity: int,
    rng: np.random.Generator,
    device: str,
) -> Sequence[np.ndarray] | np.ndarray:
    """Return a uniform sample of the rows of `memory` and of `dataset` together."""
    old_count, size = len(memory.rows), min(capacity, len(memory.rows) + len(dataset))
    new_count = int(rng.hypergeometric(len(dataset), memory.seen_count, size))
    new_count = max(new_count, size - old_count)
    if not new_count:
        return memory.rows
    kept = rng.permutation(old_count)[: size - new_count]
    selected = dataset.select(rng.choice(len(dataset), new_count, replace=False))
    rows = selected.get_unpadded_rows(device)
    shapes = {row.shape for row in rows}
    if isinstance(memory.rows, np.ndarray) and shapes == {memory.rows.shape[1:]}:
        return np.concatenate([memory.rows[kept], rows])
    rows = [memory.rows[index] for index in kept] + rows
    return np.stack(rows) if len({row.shape for row in rows}) == 1 else tuple(rows)


def _concatenate(first: Batch, second: Batch) -> Batch:
    """Return the rows of both; those of `second` get the mean weight of `first`."""
    values, lengths = [first.values, second.values.to(first.values.dtype)], None
    sizes = [x.shape[-1] for x in values]
    if sizes[0] != sizes[1] or first.lengths is not None or second.lengths is not None:
        lengths = torch.cat([first.get_lengths(), second.get_lengths()])
        values = [functional.pad(x, (0, max(sizes) - x.shape[-1])) for x in values]
    weights = first.weights
    if weights is not None:
        weights = torch.cat([weights, weights.mean().expand(len(second.values))])
    targets = torch.cat([first.get_targets(), second.get_targets()])
    return Batch(torch.cat(values), lengths, None, targets, weights)
