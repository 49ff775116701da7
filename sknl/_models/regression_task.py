"""The task of the regressors."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from sknl._models.batch import Batch
from sknl._models.intervals import IntervalCalibration
from sknl._models.lag_model import LagConfig, LagModel
from sknl._models.scaling import get_float_dtype
from sknl._models.tasks import Task

_MAX_STANDARDIZED_SPAN = 50


@dataclass(frozen=True)
class RegressionConfig:
    """The number of target columns, and the lag model; images have none."""

    target_count: int
    lag: LagConfig | None = None


class RegressionTask(Task):
    """Real-valued targets, which the network predicts in standardized units.

    The prediction is a weighted mean of the network and a :class:`LagModel`.

    Attributes
    ----------
    network_weight : Tensor of shape (targets,)
    disagreement : Tensor of shape (targets,)
        The mean squared difference of the two, from which a stream updates the weight.
    target_range, linear_range : Tensor of shape (2, targets)
        The training range of the targets and of the linear term. The network is clamped
        to the first, and the linear term continues it beyond the second.
    bounds : Tensor of shape (2, targets)
        The values at which a target saturates, or infinity.
    """

    output_name = "predictions"
    center: Tensor
    scale: Tensor
    network_weight: Tensor
    disagreement: Tensor
    target_range: Tensor
    linear_range: Tensor
    bounds: Tensor

    def __init__(self, config: RegressionConfig) -> None:
        super().__init__()
        self.config, self.output_sizes = config, (1,) * config.target_count
        self.lag_model = (
            LagModel(config.lag, config.target_count) if config.lag else None
        )
        self.calibration = IntervalCalibration(config.target_count)
        ones = torch.ones(config.target_count, dtype=torch.float64)
        for name, initial_value in {
            "center": 0 * ones,
            "scale": ones,
            "network_weight": ones,
            "disagreement": 0 * ones,
        }.items():
            self.register_buffer(name, initial_value.clone())
        for name in ("target_range", "linear_range", "bounds"):
            self.register_buffer(name, torch.stack([-ones, ones]) * torch.inf)

    def initialize_from_sample(self, targets: Tensor) -> None:
        self.center = targets.mean(0)
        deviation = targets.std(0, correction=0)
        # The sample may omit the held-out rows, on which the network trains later.
        span = self.target_range.diff(dim=0)[0].nan_to_num(posinf=0)
        deviation = deviation.maximum(span / _MAX_STANDARDIZED_SPAN)
        # A constant target gets a negligible scale, so it is predicted as a constant.
        self.scale = deviation.maximum(1e-9 * self.center.abs()).clamp(min=1e-30)

    def to_target_matrix(self, targets: Tensor) -> Tensor:
        return ((targets - self.center) / self.scale).clamp(-1e4, 1e4).float()

    def compute_loss(self, scores: Tensor, targets: Tensor) -> Tensor:
        expected = self.to_target_matrix(targets)
        return functional.huber_loss(scores, expected, reduction="none").mean(1)

    def activate(self, scores: Tensor) -> Tensor:
        return scores

    def to_logits(self, outputs: Tensor, batch: Batch) -> Tensor:
        predictions = self.to_raw_units(outputs, batch)
        center, scale = self.center.to(predictions), self.scale.to(predictions)
        return ((predictions - center) / scale).float()

    def to_raw_units(self, outputs: Tensor, batch: Batch) -> Tensor:
        lag_predictions, predictions = self.predict_members(outputs, batch)
        weight = self.network_weight.to(predictions.dtype)
        predictions = lag_predictions + weight * (predictions - lag_predictions)
        return _clamp(predictions, self.bounds)

    def predict_members(self, outputs: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the predictions of the lag model and of the network, in raw units."""
        dtype = get_float_dtype(batch.values)
        predictions = outputs.to(dtype) * self.scale.to(dtype) + self.center.to(dtype)
        if self.lag_model is None:
            return predictions, predictions
        linear, lag_predictions = self.lag_model(batch.values)
        excess = linear - _clamp(linear, self.linear_range)
        return lag_predictions, _clamp(predictions, self.target_range) + excess

    def to_float64_predictions(self, scores: Tensor) -> Tensor:
        """Map scores to raw units, on the device of `scores`."""
        return scores * self.scale.to(scores.device) + self.center.to(scores.device)


def _clamp(values: Tensor, limits: Tensor) -> Tensor:
    lower, upper = limits.to(values.dtype)
    return values.maximum(lower).minimum(upper)
