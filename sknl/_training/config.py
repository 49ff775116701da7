"""The settings of one run of the trainer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from torch import Generator

from sknl._models.batch import Batch

# The constant learning rate of a stream, relative to the peak of a cycle.
_STREAM_RATE_FACTOR = 0.2


class BatchTransform(NamedTuple):
    """A random modification of training batches, and the generator that it uses."""

    apply: Callable[[Batch, Generator], Batch]
    generator: Generator


@dataclass(frozen=True)
class TrainingConfig:
    """The settings of :class:`sknl._training.trainer.Trainer`.

    Attributes
    ----------
    learning_rate : float
        The peak of one cosine cycle, or the constant rate.
    is_rate_constant : bool
        If True, batch normalization also keeps its statistics.
    n_iter_no_change : int or None
        The epoch count of early stopping, or None to train for all epochs.
    transforms : sequence of BatchTransform
        Applied in order to each training batch.
    callbacks : sequence
        skorch callbacks, or (name, callback) pairs.
    """

    epoch_count: int
    batch_size: int
    learning_rate: float
    is_rate_constant: bool = False
    shuffle: bool = True
    n_iter_no_change: int | None = None
    transforms: Sequence[BatchTransform] = ()
    callbacks: Sequence[object] = ()
    verbose: bool = False

    def to_stream_config(self) -> "TrainingConfig":
        """Return the settings with the lower rate that a constant schedule needs."""
        factor = _STREAM_RATE_FACTOR if self.is_rate_constant else 1.0
        return replace(self, learning_rate=factor * self.learning_rate)
