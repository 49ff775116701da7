"""The complete model, from raw input to named outputs."""

from abc import ABC, abstractmethod
from functools import partial

import numpy as np
import torch
from torch import Generator, Tensor, nn

from sknl._models.batch import Batch
from sknl._models.closed_form.ensemble import Ensemble
from sknl._models.components import (
    Encoder,
    Head,
    HeadOutput,
    IdentityConfig,
    IdentityEncoder,
)
from sknl._models.scaling import Scaler
from sknl._models.sensor_guard import SensorGuard
from sknl._models.tasks import Task


class InferenceModel(nn.Module, ABC):
    """What prediction and export require of a fitted model."""

    @property
    @abstractmethod
    def input_scaler(self) -> Scaler | None:
        """The module that holds the center and scale of the raw input, if any."""

    @property
    def max_batch_elements(self) -> int:
        """The number of input values to evaluate at a time."""
        return 2**18

    def get_novelty_threshold(self) -> float | None:
        """Return the "score" below which a row is novel, if there is that output."""
        return None

    @abstractmethod
    def compute_outputs(self, X: Tensor) -> dict[str, Tensor]:
        """Return the named outputs for raw rows of one length."""

    def prepare_for_inference(self) -> None:
        """Replace layers in place by faster equivalents that cannot train."""

    def needs_preparation(self) -> bool:
        """Return whether prediction should use :meth:`prepare_for_inference`."""
        return False


class Network(InferenceModel):
    """A sensor guard, an encoder, a head, a closed-form ensemble and a task.

    Parameters
    ----------
    encoder : Encoder
    head : Head or None
        None if the ensemble alone predicts.
    task : Task
    guard : SensorGuard or None
    ensemble : Ensemble or None
        Maps the batch and the activated scores of the head to the combined outputs.
    """

    def __init__(
        self,
        encoder: Encoder,
        head: Head | None,
        task: Task,
        guard: SensorGuard | None = None,
        ensemble: Ensemble | None = None,
    ) -> None:
        super().__init__()
        self.guard, self.encoder, self.head = guard, encoder, head
        self.ensemble, self.task = ensemble, task
        self.eval()

    @property
    def input_scaler(self) -> Scaler | None:
        if self.guard is not None:
            return self.guard.scaler
        if self.encoder.is_identity and self.head is not None:
            return self.head.get_input_scaler()
        return self.encoder.get_input_scaler()

    @property
    def max_batch_elements(self) -> int:
        limit = self.encoder.max_batch_elements
        return min(limit, getattr(self.ensemble, "max_batch_elements", limit))

    def forward(
        self, X: Batch | Tensor, generator: Generator | None = None
    ) -> HeadOutput:
        """Return the scores of the head. Training noise requires a `generator`."""
        batch = X if isinstance(X, Batch) else Batch(X)
        if generator is not None and self.guard is not None:
            batch = self.guard.simulate_failures(batch, generator)
        return self.get_head()(self.encoder(batch, generator), generator)

    def compute_loss(self, output: HeadOutput, batch: Batch) -> Tensor:
        """Return the weighted mean loss over the rows and the branches."""
        targets = batch.get_targets()
        branches = output.branch_scores
        losses = torch.stack([self.task.compute_loss(s, targets) for s in branches])
        loss = (losses if batch.weights is None else losses * batch.weights).mean()
        if output.auxiliary_loss is None:
            return loss
        # Only its gradient is added, so the value compares with the validation loss.
        return loss + (output.auxiliary_loss - output.auxiliary_loss.detach())

    def compute_outputs(self, X: Tensor) -> dict[str, Tensor]:
        batch, outputs, activations = Batch(X), {}, None
        if self.guard is not None:
            batch, failed_sensors, is_supported = self.guard(batch)
            outputs = {"failed_sensors": failed_sensors, "is_supported": is_supported}
        if self.head is not None:
            features = self.encoder(batch)
            activations = self.task.activate(self.head(features).scores)
            outputs |= self.head.compute_extra_outputs(
                features, outputs.get("failed_sensors")
            )
        if self.ensemble is not None:
            ensemble = partial(self.ensemble, batch)
            activations = (
                ensemble(None)
                if activations is None
                else self.task.combine_outputs(activations, ensemble)
            )
        if activations is None:
            raise RuntimeError("The network has neither a head nor an ensemble.")
        if not torch.compiler.is_exporting():
            outputs["logits"] = self.task.to_logits(activations, batch)
            if self.guard is not None and self.task.output_name == "predictions":
                outputs["is_extrapolated"] = self.guard.detect_extrapolation(batch)
        prediction = self.task.to_raw_units(activations, batch)
        return {self.task.output_name: prediction} | outputs

    def compute_features(self, X: Tensor) -> Tensor:
        """Return the output of the encoder, after imputing failed sensors."""
        batch = Batch(X) if self.guard is None else self.guard(Batch(X)).batch
        return self.encoder(batch)

    def get_novelty_threshold(self) -> float | None:
        return None if self.head is None else self.head.get_novelty_threshold()

    def discount(self, factor: float) -> None:
        """Multiply the weights of the parts that continued training leaves fixed."""
        for part in (self.head, self.ensemble):
            if part is not None:
                part.discount(factor)

    def without_encoder(self) -> "Network":
        """Return a network that shares this head and task, and takes features."""
        encoder = IdentityEncoder(IdentityConfig(self.encoder.feature_count))
        return Network(encoder, self.head, self.task)

    def get_head(self) -> Head:
        """Return the head, which gradient training requires."""
        if self.head is None:
            raise ValueError(
                "This model was fitted with solver='closed_form', so it has no "
                "network. Fit it with solver='auto' or solver='gradient'."
            )
        return self.head

    @torch.no_grad()
    def initialize_from_sample(self, batch: Batch, rng: np.random.Generator) -> None:
        """Initialize the task, the encoder and the head from a labelled sample."""
        self.task.initialize_from_sample(batch.get_targets())
        self.encoder.initialize_from_sample(batch)
        self.get_head().initialize_from_sample(batch, self.encoder, self.task, rng)

    def prepare_for_inference(self) -> None:
        self.encoder.prepare_for_inference()

    def needs_preparation(self) -> bool:
        return self.encoder.needs_preparation()
