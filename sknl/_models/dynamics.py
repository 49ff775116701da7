"""Fixed views and statistics of a series, relative to its baseline behaviour.

Many faults change the correlations between sensors more than any single sensor, so
they are largest after whitening by the covariance of the baseline.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from sknl._models.linalg import compute_whitening_matrix, solve_ridge
from sknl._models.scaling import compute_asinh, compute_robust_scale

# The baseline is this fraction of the sample with the lowest energy.
_BASELINE_FRACTION = 0.2
_MIN_BASELINE_ROW_COUNT = 20
_COVARIANCE_REFINEMENT_COUNT = 4
_WHITENING_PENALTY, _AUTOREGRESSION_PENALTY, _INNOVATION_PENALTY = 1e-4, 0.02, 1e-3


@dataclass(frozen=True)
class DynamicsConfig:
    """The constants of :class:`Dynamics`.

    Attributes
    ----------
    is_joint : bool
        Whether to compute the whitened level and the innovation.
    lag_count : int
        The order of the vector autoregression.
    energy_floor : float
        Added to each variance before the logarithm.
    """

    is_joint: bool
    lag_count: int
    energy_floor: float


class _Moments(NamedTuple):
    """The mean, variance, mean squared difference and differences along time."""

    mean: Tensor
    variance: Tensor
    roughness: Tensor
    differences: Tensor


class Dynamics(nn.Module):
    """Maps scaled series (rows, sensors, time) to views and a summary vector.

    The views are the level, its first difference and, if `is_joint`, the innovation:
    the whitened residual of a vector autoregression of the baseline. The summary
    encodes the mean, variance and roughness of the level, the whitened level and the
    innovation, each as a standard score relative to the baseline.
    """

    baseline_mean: Tensor
    baseline_deviation: Tensor
    whitening: Tensor
    innovation_filter: Tensor
    difference_scale: Tensor
    baseline_statistics: Tensor
    summary_statistics: Tensor

    def __init__(self, sensor_count: int, config: DynamicsConfig) -> None:
        super().__init__()
        self.config = config
        self.view_count = 3 if config.is_joint else 2
        statistic_count = (9 if config.is_joint else 3) * sensor_count
        self.summary_size = 4 * statistic_count
        joint_count = sensor_count if config.is_joint else 0
        for name, column_count in [
            ("baseline_mean", 1),
            ("baseline_deviation", 1),
            ("whitening", joint_count),
            ("innovation_filter", (config.lag_count + 1) * joint_count),
        ]:
            zeros = torch.zeros(joint_count, column_count, dtype=torch.float64)
            self.register_buffer(name, zeros)
        self.register_buffer("difference_scale", torch.ones(sensor_count, 1))
        # Row 0 is a center and row 1 is a scale.
        self.register_buffer("baseline_statistics", torch.ones(2, statistic_count))
        self.register_buffer("summary_statistics", torch.ones(2, self.summary_size))

    def forward(self, z: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the views and the summary. `z` is 0 where the time `mask` is 0."""
        views, statistics = self._compute_views_and_statistics(z, mask)
        views[1] = views[1] / self.difference_scale
        summary = _standardize(self._encode(statistics), self.summary_statistics)
        return torch.cat(views, 1), summary

    def get_baseline_scaling(self) -> tuple[Tensor, Tensor]:
        """Return the mean and standard deviation of each sensor, if `is_joint`."""
        return self.baseline_mean.float(), self.baseline_deviation.float()

    def initialize_from_sample(self, z: Tensor, mask: Tensor | None) -> None:
        """Select the baseline rows of a sample, and estimate all buffers."""
        z = z.double()
        valid = torch.ones_like(z[:, :1]) if mask is None else mask.double()
        baseline = self._select_baseline(z, valid)
        if self.config.is_joint:
            self._fit_innovation_filter(z[baseline], valid[baseline])
        views, statistics = self._compute_views_and_statistics(z, mask)
        differences = _get_time_steps(views[1][..., 1:], valid[..., 1:])
        if len(differences):
            scale = compute_robust_scale(differences[..., None])[1]
            self.difference_scale = scale.float().clamp(min=1e-4)
        baseline_values = statistics[baseline]
        self.baseline_statistics = torch.stack(
            [
                baseline_values.median(0).values,
                baseline_values.std(0, correction=0) + 0.01,
            ]
        )
        encoded = self._encode(statistics)
        self.summary_statistics = torch.stack(
            [encoded.mean(0), encoded.std(0, correction=0).clamp(min=0.05)]
        )

    def _compute_views_and_statistics(
        self, z: Tensor, mask: Tensor | None
    ) -> tuple[list[Tensor], Tensor]:
        # The window mean passes through the linear maps separately, in the precision
        # of z, so that float32 suffices for the rest even if the mean is large.
        level_mean = _average_over_time(z, mask)
        centered = (z - level_mean).float()
        moments = [_compute_moments(centered, level_mean, mask)]
        views = [z.float(), moments[0].differences]
        if self.config.is_joint:
            lag_count = self.config.lag_count
            offset = level_mean[..., 0] - self.baseline_mean.T.to(z.dtype)
            whitened_offset = (offset @ self.whitening.T.to(z.dtype))[..., None]
            whitened = self.whitening.float() @ centered
            moments.append(_compute_moments(whitened, whitened_offset, mask))
            gain = self.innovation_filter.unflatten(1, (lag_count + 1, -1)).sum(1)
            innovation_offset = (offset @ gain.T.to(z.dtype))[..., None].float()
            lagged = _stack_lags(centered, lag_count)
            innovation = self.innovation_filter.float() @ lagged
            time = torch.arange(z.shape[2], device=z.device)
            has_lags = (time >= lag_count).float().view(1, 1, -1)
            has_lags = has_lags if mask is None else has_lags * mask
            innovation_offset = innovation_offset * has_lags.amax(2, keepdim=True)
            moments.append(_compute_moments(innovation, innovation_offset, has_lags))
            views.append((innovation + innovation_offset) * has_lags)
        means = torch.cat([item.mean for item in moments], 1)
        energies = [item.variance for item in moments]
        energies += [item.roughness for item in moments]
        log_energies = (torch.cat(energies, 1) + self.config.energy_floor).log()
        return views, torch.cat([compute_asinh(means), log_energies], 1).flatten(1)

    def _encode(self, statistics: Tensor) -> Tensor:
        """Return four encodings: signed and unsigned, saturating and logarithmic."""
        # The unsigned encodings identify drifts of either sign. The saturating ones
        # keep small faults resolved next to large ones.
        score = _standardize(statistics, self.baseline_statistics) / 2
        square = score * score
        logarithmic = [compute_asinh(score / 2), (square / 4 + 1).log()]
        return torch.cat([score.tanh(), square / (square + 1), *logarithmic], 1)

    def _select_baseline(self, z: Tensor, valid: Tensor) -> Tensor:
        """Return the indices of the baseline rows, and fit the whitening to them."""
        row_count = max(
            int(len(z) * _BASELINE_FRACTION), min(len(z), _MIN_BASELINE_ROW_COUNT)
        )
        whitened = z
        # As in the minimum covariance determinant estimator, each iteration ranks the
        # rows by their Mahalanobis distance under the previous selection.
        for _ in range(_COVARIANCE_REFINEMENT_COUNT):
            energy = (whitened.square() * valid).sum((1, 2)) / valid.sum((1, 2))
            baseline = energy.argsort(stable=True)[:row_count]
            if not self.config.is_joint:
                break
            samples = _get_time_steps(z[baseline], valid[baseline])
            self.baseline_mean = samples.mean(0)[:, None]
            self.baseline_deviation = samples.std(0, correction=0)[:, None]
            self.whitening = compute_whitening_matrix(
                samples - self.baseline_mean.T,
                _WHITENING_PENALTY + self._compute_small_sample_penalty(samples),
            )
            whitened = self.whitening @ (z - self.baseline_mean)
        return baseline

    def _fit_innovation_filter(self, z: Tensor, valid: Tensor) -> None:
        sensor_count, lag_count = z.shape[1], self.config.lag_count
        lagged = _stack_lags(self.whitening @ (z - self.baseline_mean), lag_count)
        samples = _get_time_steps(lagged[..., lag_count:], valid[..., lag_count:])
        if not len(samples):
            self.innovation_filter = torch.zeros_like(self.innovation_filter)
            return
        current, past = samples[:, :sensor_count], samples[:, sensor_count:]
        extra_penalty = self._compute_small_sample_penalty(current)
        penalty = (_AUTOREGRESSION_PENALTY + extra_penalty) * len(past)
        coefficients = solve_ridge(past.T @ past, past.T @ current, penalty)
        identity = torch.eye(sensor_count, dtype=z.dtype, device=z.device)
        residual_filter = torch.cat([identity, -coefficients.T], 1)
        residual_whitening = compute_whitening_matrix(
            samples @ residual_filter.T, _INNOVATION_PENALTY + extra_penalty
        )
        input_whitening = torch.block_diag(*[self.whitening] * (lag_count + 1))
        self.innovation_filter = residual_whitening @ residual_filter @ input_whitening

    def _compute_small_sample_penalty(self, samples: Tensor) -> float:
        """Return a penalty that vanishes as distinct samples outnumber regressors."""
        distinct_count = len(samples.sum(1).float().unique())
        regressor_count = (self.config.lag_count + 1) * samples.shape[1]
        return min((regressor_count / distinct_count) ** 4, 10.0)


def _average_over_time(x: Tensor, mask: Tensor | None) -> Tensor:
    """Return the mean over the last axis of `x`, which is 0 where `mask` is 0."""
    if mask is None:
        return x.mean(2, keepdim=True)
    return x.sum(2, keepdim=True) / mask.sum(2, keepdim=True).clamp(min=1)


def _compute_moments(x: Tensor, offset: Tensor, mask: Tensor | None) -> _Moments:
    """Return the moments of ``x + offset``. Without a `mask`, `x` has zero mean."""
    if mask is not None:
        mean = _average_over_time(x * mask, mask)
        x, offset = (x - mean) * mask, offset + mean
    differences = x - torch.cat([x[..., :1], x], 2)[..., :-1]
    if mask is not None:
        differences = differences * (mask * functional.pad(mask, (1, 0))[..., :-1])
    variance = _average_over_time(x * x, mask)
    roughness = _average_over_time(differences * differences, mask)
    return _Moments(offset.float(), variance, roughness, differences)


def _stack_lags(x: Tensor, lag_count: int) -> Tensor:
    """Concatenate the channels of `x` at lags 0 to `lag_count`, padded with zeros."""
    padded = functional.pad(x, (lag_count, 0))
    lags = (padded[..., lag_count - lag : -lag] for lag in range(1, lag_count + 1))
    return torch.cat([x, *lags], 1)


def _standardize(x: Tensor, center_and_scale: Tensor) -> Tensor:
    return (x - center_and_scale[0]) / center_and_scale[1]


def _get_time_steps(x: Tensor, valid: Tensor) -> Tensor:
    """Return the unpadded time steps of all rows, of shape (steps, channels)."""
    return x.mT[valid[:, 0] > 0]
