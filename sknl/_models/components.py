"""The interfaces of the two trainable parts of a network."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor, nn

from sknl._models.batch import Batch
from sknl._models.scaling import Scaler
from sknl._models.tasks import Task


@dataclass(frozen=True)
class ParameterGroup:
    """Parameters that share optimizer settings.

    `rate_factor` multiplies the learning rate. After each step, the parameters are
    soft-thresholded by their learning rate times `l1_penalty`.
    """

    parameters: list[nn.Parameter]
    rate_factor: float = 1.0
    weight_decay: float = 0.0
    l1_penalty: float = 0.0


class HeadOutput(NamedTuple):
    """The scores for prediction, and those of each branch that has its own loss."""

    scores: Tensor
    branch_scores: tuple[Tensor, ...]
    auxiliary_loss: Tensor | None = None


class Encoder(nn.Module, ABC):
    """Maps a batch in raw units to features of shape (rows, feature_count).

    Attributes
    ----------
    feature_count : int
    max_batch_elements : int
        The number of input values to evaluate at a time.
    is_identity : bool
        Whether the features are the input.
    is_trained_from_scratch : bool
        Whether sknl initializes and trains the weights.
    has_static_graph : bool
        Whether `forward` runs the same operators for any values.
    """

    feature_count: int
    max_batch_elements = 2**18
    is_identity = False
    is_trained_from_scratch = False
    has_static_graph = True

    @abstractmethod
    def forward(self, batch: Batch, generator: Generator | None = None) -> Tensor:
        """Return the features. Training noise is applied only with a `generator`."""

    def get_input_scaler(self) -> Scaler | None:
        """Return the module that holds the center and scale of the input, if any."""
        return None

    def initialize_from_sample(self, batch: Batch) -> None:
        """Estimate the buffers that do not train by gradient descent."""

    def prepare_for_inference(self) -> None:
        """Replace layers in place by faster equivalents that cannot train."""

    def needs_preparation(self) -> bool:
        """Return whether prediction should use :meth:`prepare_for_inference`."""
        return False


@dataclass(frozen=True)
class IdentityConfig:
    """The number of input features."""

    feature_count: int


class IdentityEncoder(Encoder):
    """Passes feature vectors through unchanged."""

    is_identity = True

    def __init__(self, config: IdentityConfig) -> None:
        super().__init__()
        self.config, self.feature_count = config, config.feature_count

    def forward(self, batch: Batch, generator: Generator | None = None) -> Tensor:
        return batch.values


class Head(nn.Module, ABC):
    """Maps features to the scores of a task."""

    @abstractmethod
    def forward(
        self, features: Tensor, generator: Generator | None = None
    ) -> HeadOutput:
        """Return the scores. Training noise is applied only with a `generator`."""

    @abstractmethod
    def initialize_from_sample(
        self, batch: Batch, encoder: Encoder, task: Task, rng: np.random.Generator
    ) -> None:
        """Initialize from a labelled sample, after the `encoder` and the `task`."""

    def discount(self, factor: float) -> None:
        """Multiply the weight of any part that does not learn from a stream."""

    def insert_output(
        self, index: int, features: Tensor | None, rng: np.random.Generator
    ) -> None:
        """Insert a class at `index`, given the `features` of its rows, if any."""
        raise NotImplementedError(f"{type(self).__name__} cannot add a class.")

    def get_input_scaler(self) -> Scaler | None:
        """Return the module that holds the center and scale of the features, if any."""
        return None

    def get_novelty_threshold(self) -> float | None:
        """Return the threshold of the "score" output, if the head has one."""
        return None

    def compute_extra_outputs(
        self, features: Tensor, failed_sensors: Tensor | None
    ) -> dict[str, Tensor]:
        """Return the named outputs other than the prediction of the task."""
        return {}


def insert_entries(tensor: Tensor, index: int, entries: Tensor) -> Tensor:
    """Return `tensor` with `entries` inserted at `index` along the first axis."""
    return torch.cat([tensor[:index], entries, tensor[index:]])


def insert_linear_output(layer: nn.Linear, index: int) -> None:
    """Insert an output that is just below the mean of the others, for any input."""
    weight, bias = layer.weight.mean(0, keepdim=True), layer.bias.mean(0, keepdim=True)
    layer.weight = nn.Parameter(insert_entries(layer.weight, index, weight))
    layer.bias = nn.Parameter(insert_entries(layer.bias, index, bias - 1))
    layer.out_features += 1
