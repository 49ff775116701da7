"""Detection of failed sensors, and imputation of their readings from the others."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Generator, Tensor, nn

from sknl._core.input_spec import Layout
from sknl._models.batch import Batch
from sknl._models.linalg import solve_ridge
from sknl._models.scaling import (
    Scaler,
    from_channels_first,
    get_float_dtype,
    to_channels_first,
)

# Imputation takes time cubic in the number of sensors.
_MAX_REGRESSION_SENSOR_COUNT = 256
_REGRESSION_PENALTY = 1e-3
# A training reading with a sentinel value is a failure beyond this robust z-score.
_MAX_TRAINED_SENTINEL_DEVIATION = 30


@dataclass(frozen=True)
class SensorGuardConfig:
    """The rules of :class:`SensorGuard`.

    A distance is measured from the training range of a sensor, in multiples of that
    range. The repeat fraction of a window is the fraction of consecutive readings that
    are equal.

    Attributes
    ----------
    missing_magnitude : float
        Readings of at least this magnitude are missing, as NaN is.
    max_distance : float
        Readings beyond this distance are implausible.
    max_spike_distance : float
        The same, if the window also has readings within the training range.
    max_sentinel_distance : float
        The same, for the `sentinels` and for a constant window. A constant
        sentinel is implausible anywhere outside the range.
    sentinels : tuple of float
        The magnitudes that loggers write for a failed reading.
    max_repeat_fraction : float
        A sensor that exceeds this in training is never considered frozen.
    min_window_length, min_row_count : int
        No sensor is frozen in a shorter window, and none is implausible or frozen
        after training on fewer rows.
    failure_probability : float
        The fraction of training rows in which one random sensor is imputed.
    """

    layout: Layout
    sensor_count: int
    missing_magnitude: float = 1e30
    max_distance: float = 100.0
    max_spike_distance: float = 10.0
    max_sentinel_distance: float = 0.5
    sentinels: tuple[float, ...] = (0, 999, 9999, 99999, 32767, 32768, 65535)
    max_repeat_fraction: float = 0.9
    min_window_length: int = 8
    min_row_count: int = 32
    failure_probability: float = 0.0


class GuardOutput(NamedTuple):
    """The imputed batch, the failed sensors, and the rows with enough readings."""

    batch: Batch
    failed_sensors: Tensor
    is_supported: Tensor


class SensorGuard(nn.Module):
    """Replaces missing, implausible and frozen readings, in raw units.

    A reading is replaced by its linear regression on the other sensors at that time.
    Call :meth:`initialize_from_sample` once, then :meth:`update_limits` on all rows.
    """

    minimum: Tensor
    maximum: Tensor
    repeat_fraction: Tensor
    is_continuous: Tensor
    row_count: Tensor
    coefficients: Tensor
    intercepts: Tensor
    sentinels: Tensor

    def __init__(self, config: SensorGuardConfig) -> None:
        super().__init__()
        self.config, count = config, config.sensor_count
        self.scaler = Scaler(config.layout, count)
        self.has_regression = 1 < count <= _MAX_REGRESSION_SENSOR_COUNT
        # The limits are in scaled units. The center, 0, is a training value.
        for name in ("minimum", "maximum", "repeat_fraction", "intercepts"):
            self.register_buffer(name, torch.zeros(count, 1))
        self.register_buffer("is_continuous", torch.zeros(count, 1, dtype=torch.bool))
        self.register_buffer("row_count", torch.zeros((), dtype=torch.int64))
        sentinels = torch.tensor(config.sentinels, dtype=torch.float32)
        self.register_buffer("sentinels", sentinels, persistent=False)
        size = count * self.has_regression
        self.register_buffer("coefficients", torch.zeros(size, size))

    def forward(self, batch: Batch) -> GuardOutput:
        """Detect and impute failures in a batch without padding."""
        x = self._get_readings(batch)
        is_missing = ~(x.abs() < self.config.missing_magnitude)
        z = self.scaler(batch.values).float().masked_fill(is_missing, 0)
        is_invalid = is_missing | self._detect_invalid_readings(x, z, is_missing)
        invalid_fraction = is_invalid.float().mean(2)
        is_observed = invalid_fraction <= 0.5
        is_supported = is_observed.float().mean(1) >= 0.5
        if x.is_cuda or torch.compiler.is_exporting() or is_invalid.any():
            batch = self._impute(batch, x, z, is_invalid)
        batch = batch._replace(observed_mask=is_observed)
        return GuardOutput(batch, invalid_fraction > 0, is_supported)

    def detect_extrapolation(self, batch: Batch) -> Tensor:
        """Return the rows in which all readings of a sensor have a distance over 1."""
        z = self.scaler(batch.values).float()
        margin = (self.maximum - self.minimum).clamp(min=1)
        is_outside = (z < self.minimum - margin) | (z > self.maximum + margin)
        return (is_outside & self.is_continuous).all(2).any(1)

    def impute_missing(self, batch: Batch) -> Batch:
        """Replace NaN alone, as training requires: its readings define the limits."""
        x = self._get_readings(batch)
        z = self.scaler(batch.values).float().nan_to_num()
        return self._impute(batch, x, z, x.isnan())

    def simulate_failures(self, batch: Batch, generator: Generator) -> Batch:
        """Impute one random sensor in the first rows of a shuffled training batch."""
        row_count = int(self.config.failure_probability * len(batch.values))
        if not row_count or not self.has_regression:
            return batch
        rows = batch.select(slice(row_count))
        x, sensor_count = self._get_readings(rows), self.config.sensor_count
        failed_sensor = torch.randint(
            sensor_count, (row_count, 1, 1), generator=generator, device=x.device
        )
        sensors = torch.arange(sensor_count, device=x.device)[:, None]
        is_invalid = (sensors == failed_sensor).expand_as(x)
        rows = self._impute(rows, x, self.scaler(rows.values).float(), is_invalid)
        values = torch.cat([rows.values, batch.values[row_count:]])
        return batch._replace(values=values)

    @torch.no_grad()
    def initialize_from_sample(self, batch: Batch) -> None:
        """Estimate the scaling and the regression, and reset the limits."""
        values = batch.get_nan_padded_values()
        self.scaler.initialize_from_sample(values)
        z = self.scaler(values).double()
        is_varying = (z.nan_to_num() != 0).sum((0, 2))
        self.is_continuous = (2 * is_varying > (~z.isnan()).sum((0, 2)))[:, None]
        for limit in (self.minimum, self.maximum, self.repeat_fraction, self.row_count):
            limit.zero_()
        if self.has_regression:
            samples = z.mT.flatten(0, 1)
            self._fit_regression(samples[~samples.isnan().all(1)].nan_to_num())

    @torch.no_grad()
    def update_limits(self, batch: Batch) -> None:
        """Extend the range and the repeat fraction of each sensor to cover `batch`."""
        values = batch.get_nan_padded_values()
        z = self.scaler(values).float().nan_to_num()
        x = to_channels_first(values, self.config.layout).to(get_float_dtype(values))
        # A failure in the training data must not make later ones plausible.
        magnitude = x.abs()
        is_sentinel = torch.isin(magnitude, self.sentinels.to(x.dtype)) & (x != 0)
        is_failure = is_sentinel & (z.abs() > _MAX_TRAINED_SENTINEL_DEVIATION)
        z = z.masked_fill(is_failure | (magnitude >= self.config.missing_magnitude), 0)
        self.minimum.copy_(self.minimum.minimum(z.amin((0, 2))[:, None]))
        self.maximum.copy_(self.maximum.maximum(z.amax((0, 2))[:, None]))
        self.row_count += len(x)
        if not self.config.layout.is_series:
            return
        pair_counts = ((~x.isnan()).sum(2) - 1).clamp(min=1)
        fractions = (x[..., 1:] == x[..., :-1]).sum(2) / pair_counts
        self.repeat_fraction.copy_(
            self.repeat_fraction.maximum(fractions.amax(0)[:, None])
        )

    def _get_readings(self, batch: Batch) -> Tensor:
        readings = to_channels_first(batch.values, self.config.layout)
        return readings.to(get_float_dtype(readings))

    def _detect_invalid_readings(
        self, x: Tensor, z: Tensor, is_missing: Tensor
    ) -> Tensor:
        """Return which readings `x`, scaled as `z`, are implausible or frozen."""
        config = self.config
        # The rules read the extremes of a window, and set a limit for either side.
        filled = torch.where(is_missing, self.scaler.center.to(x.dtype), x)
        extremes = torch.cat(
            [filled.amin(2, keepdim=True), filled.amax(2, keepdim=True)], 2
        )
        low, high = z.amin(2, keepdim=True), z.amax(2, keepdim=True)
        sentinels = self.sentinels.to(x.dtype)
        is_sentinel = (extremes.abs()[..., None] == sentinels).any(3)
        is_sentinel = is_sentinel & (self.is_continuous | (extremes != 0))
        distance = torch.full_like(low, config.max_distance)
        is_frozen = is_constant = torch.zeros_like(low, dtype=torch.bool)
        if config.layout.is_series:
            is_partly_in_range = (low <= self.maximum) & (high >= self.minimum)
            distance = distance.masked_fill(
                is_partly_in_range, config.max_spike_distance
            )
            repeat_fraction = self._compute_repeat_fraction(x, is_missing)
            can_freeze = self.repeat_fraction <= config.max_repeat_fraction
            # A quantized sensor repeats at random, so its limit approaches 1 quickly.
            limit = 1 - (1 - self.repeat_fraction) ** 2 / 3
            is_frozen = can_freeze & (repeat_fraction > limit)
            is_constant = (repeat_fraction == 1) & self.is_continuous
        # The range of a mostly constant sensor does not bound its plausible values.
        distance = distance * torch.where(self.is_continuous, 1.0, config.max_distance)
        distance = torch.where(
            is_sentinel | is_constant, config.max_sentinel_distance, distance
        )
        distance = distance.masked_fill(is_sentinel & is_constant, 0.01)
        # The range counts as at least one robust standard deviation.
        margin = distance * (self.maximum - self.minimum).clamp(min=1)
        is_invalid = (z < self.minimum - margin[..., :1]) | (
            z > self.maximum + margin[..., 1:]
        )
        return (is_invalid | is_frozen) & (self.row_count >= config.min_row_count)

    def _compute_repeat_fraction(self, x: Tensor, is_missing: Tensor) -> Tensor:
        """Return the repeat fraction of each sensor, or 0 for a short window."""
        is_repeat = (x == torch.cat([x[..., :1], x], 2)[..., :-1]) & ~is_missing
        length = torch.ones_like(x[:1, :1], dtype=torch.float32).sum(2, keepdim=True)
        repeat_count = is_repeat.float().sum(2, keepdim=True) - 1
        fraction = repeat_count / (length - 1).clamp(min=1)
        return fraction * (length >= self.config.min_window_length)

    def _impute(self, batch: Batch, x: Tensor, z: Tensor, is_invalid: Tensor) -> Batch:
        """Replace the readings `x`, scaled as `z`, where `is_invalid` is True."""
        is_valid = (~is_invalid).float()
        time_mask = batch.get_time_mask()
        weights = is_valid if time_mask is None else is_valid * time_mask
        counts = weights.sum(2, keepdim=True).clamp(min=1)
        # The window mean is the initial estimate; without valid readings it is 0.
        mean = (z * weights).sum(2, keepdim=True) / counts
        estimate = mean
        if self.has_regression:
            filled = torch.where(is_invalid, mean, z)
            estimate = self.coefficients @ filled + self.intercepts
            # The valid readings of a sensor correct the bias of its regression.
            bias = ((z - estimate) * weights).sum(2, keepdim=True) / counts
            estimate = (estimate + bias).clamp(self.minimum, self.maximum)
        scale, center = self.scaler.scale.to(x.dtype), self.scaler.center.to(x.dtype)
        imputed = torch.where(is_invalid, estimate.to(x.dtype) * scale + center, x)
        return batch._replace(values=from_channels_first(imputed, self.config.layout))

    def _fit_regression(self, samples: Tensor) -> None:
        """Regress each column of (samples, sensors) on all other columns."""
        # Large faults are downweighted, so that they do not determine the covariance.
        weights = 1 / samples.square().mean(1).clamp(min=1)
        weights /= weights.sum()
        mean = weights @ samples
        centered = samples - mean
        covariance = centered.T * weights @ centered
        small_sample_penalty = (samples.shape[1] / len(samples)) ** 2
        penalty = (_REGRESSION_PENALTY + small_sample_penalty) * covariance.diagonal()
        identity = torch.eye(len(mean), dtype=mean.dtype, device=mean.device)
        precision = solve_ridge(covariance, identity, penalty + 1e-9)
        coefficients = identity - precision / precision.diagonal()[:, None]
        self.coefficients = coefficients.float()
        self.intercepts = (mean - coefficients @ mean)[:, None].float()
