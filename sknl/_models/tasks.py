"""What a network predicts: the loss and the outputs of each type of target."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from sknl._models.batch import Batch

Loss = Literal["cross_entropy", "squared_error"]


class Task(nn.Module, ABC):
    """Maps the scores of a head, of shape (rows, output_count), to losses and outputs.

    Attributes
    ----------
    output_sizes : tuple of int
        The number of scores for each target column.
    output_name : str
        The name of the prediction among the outputs of a network.
    """

    output_sizes: tuple[int, ...]
    output_name: str

    @property
    def output_count(self) -> int:
        """The number of scores per row."""
        return sum(self.output_sizes)

    def initialize_from_sample(self, targets: Tensor) -> None:
        """Estimate any statistics of the targets."""

    def combine_outputs(
        self, outputs: Tensor, ensemble: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """Pass the activated `outputs` of the head through the `ensemble`."""
        return ensemble(outputs)

    @abstractmethod
    def to_target_matrix(self, targets: Tensor) -> Tensor:
        """Return the float32 values that :meth:`activate` should produce."""

    @abstractmethod
    def compute_loss(self, scores: Tensor, targets: Tensor) -> Tensor:
        """Return the loss of each row."""

    @abstractmethod
    def activate(self, scores: Tensor) -> Tensor:
        """Map scores to probabilities or standardized predictions."""

    @abstractmethod
    def to_logits(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Map activated outputs to an additive scale, for attribution."""

    @abstractmethod
    def to_raw_units(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Map activated outputs to the prediction for `batch`."""


@dataclass(frozen=True)
class ClassificationConfig:
    """The number of classes in each label column, and the loss.

    `inserted_classes` are the indices of the classes that `partial_fit` added.
    """

    class_counts: tuple[int, ...]
    loss: Loss
    label_smoothing: float
    inserted_classes: tuple[int, ...] = ()


class ClassificationTask(Task):
    """One class per row in each label column."""

    output_name = "probabilities"

    def __init__(self, config: ClassificationConfig) -> None:
        super().__init__()
        self.config, self.output_sizes = config, tuple(config.class_counts)

    def insert_class(self, index: int) -> "ClassificationTask":
        """Return the task with a new class at `index` of its only label column."""
        inserted = [i + (i >= index) for i in self.config.inserted_classes]
        config = replace(
            self.config,
            class_counts=(self.output_count + 1,),
            inserted_classes=tuple(sorted([*inserted, index])),
        )
        return ClassificationTask(config)

    def combine_outputs(
        self, outputs: Tensor, ensemble: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """The ensemble divides the probability that the inserted classes leave."""
        if not (inserted := list(self.config.inserted_classes)):
            return ensemble(outputs)
        original = [i for i in range(self.output_count) if i not in inserted]
        probabilities = outputs[:, original] + 1e-12
        total = probabilities.sum(1, keepdim=True)
        blocks = [total * ensemble(probabilities / total), outputs[:, inserted]]
        order = sorted(range(self.output_count), key=(original + inserted).__getitem__)
        return torch.cat(blocks, 1)[:, order]

    def to_target_matrix(self, targets: Tensor) -> Tensor:
        blocks = [
            targets[:, column, None] == torch.arange(size, device=targets.device)
            for column, size in enumerate(self.output_sizes)
        ]
        return torch.cat(blocks, 1).float()

    def compute_loss(self, scores: Tensor, targets: Tensor) -> Tensor:
        if self.config.loss == "squared_error":
            return (scores - self.to_target_matrix(targets)).square().sum(1) / 2
        losses = [
            functional.cross_entropy(
                block,
                targets[:, column],
                reduction="none",
                label_smoothing=self.config.label_smoothing,
            )
            for column, block in enumerate(scores.split(list(self.output_sizes), 1))
        ]
        return torch.stack(losses).mean(0)

    def activate(self, scores: Tensor) -> Tensor:
        if len(self.output_sizes) == 1:
            return self._normalize(scores)
        blocks = scores.split(list(self.output_sizes), 1)
        return torch.cat([self._normalize(block) for block in blocks], 1)

    def to_logits(self, outputs: Tensor, batch: Batch) -> Tensor:
        return outputs.clamp(min=torch.finfo(outputs.dtype).tiny).log()

    def to_raw_units(self, outputs: Tensor, batch: Batch) -> Tensor:
        return outputs

    def _normalize(self, scores: Tensor) -> Tensor:
        if self.config.loss == "cross_entropy":
            return scores.softmax(1)
        # Least squares estimates probabilities directly, but they can be negative.
        maximum = scores.max(1, keepdim=True).values
        positive = (scores - maximum + maximum.clamp(min=1 / scores.shape[1])).relu()
        return positive / positive.sum(1, keepdim=True)
