"""The novelty of every sensor in a window, relative to healthy operation."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sknl._models.novelty_score import compute_novelty_terms
from sknl._models.residuals import ResidualModel
from sknl._models.window_statistics import WindowStatistic, compute_statistics


@dataclass(frozen=True)
class WindowScorerConfig:
    """The shape and the constants of :class:`WindowScorer`.

    Attributes
    ----------
    sensor_count, mode_count, lag_count, group_count : int
        As in :class:`ResidualModel`.
    statistics : tuple of WindowStatistic
    variance_floor : float
        Added to a variance before its logarithm is taken.
    saturation : float
        As in :func:`compute_novelty_terms`.
    """

    sensor_count: int
    mode_count: int
    lag_count: int
    group_count: int
    statistics: tuple[WindowStatistic, ...]
    variance_floor: float = 1e-3
    saturation: float = 4.0


class WindowScorer(nn.Module):
    """Maps scaled windows to novelty terms, by standardizing residual statistics.

    A statistic has a standard score of 0 from `lower_center` to `upper_center`, which
    are its means on the training rows and on held-out rows.
    """

    lower_center: Tensor
    upper_center: Tensor
    scale: Tensor
    threshold: Tensor

    def __init__(self, config: WindowScorerConfig) -> None:
        super().__init__()
        self.config = config
        self.residual_model = ResidualModel(
            config.sensor_count, config.mode_count, config.lag_count, config.group_count
        )
        shape = (len(config.statistics), config.sensor_count)
        for name in ("lower_center", "upper_center", "scale"):
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float32))
        self.register_buffer("threshold", torch.zeros((), dtype=torch.float32))

    def compute_statistics(self, z: Tensor) -> Tensor:
        """Map (rows, sensors, time) to (rows, statistics, sensors)."""
        return compute_statistics(
            self.residual_model(z), self.config.statistics, self.config.variance_floor
        )

    def compute_terms(self, values: Tensor) -> Tensor:
        """Map the result of :meth:`compute_statistics` to terms (rows, sensors)."""
        lower, upper = self.lower_center.to(values), self.upper_center.to(values)
        distance = (lower - values).maximum(values - upper).clamp(min=0)
        standard_scores = distance / self.scale.to(values)
        return compute_novelty_terms(standard_scores, self.config.saturation).sum(1)

    def forward(self, z: Tensor) -> Tensor:
        """Map (rows, sensors, time) to novelty terms (rows, sensors)."""
        return self.compute_terms(self.compute_statistics(z))
