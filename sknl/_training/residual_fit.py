"""Least-squares estimation of the model of healthy operation."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from sknl._models.residuals import ResidualModel
from sknl._models.window_statistics import MIN_DYNAMIC_LENGTH
from sknl._training.operating_modes import find_operating_modes

# Joint modelling takes time cubic in the number of sensors of a group.
_MAX_GROUP_SIZE = 256
_MAX_SEGMENT_COUNT = 16384
_MAX_SEGMENT_ELEMENT_COUNT = 2**21
# Ridge penalties, relative to unit variances. They are small because near-exact
# relations, such as control loops, are the most sensitive indicators of a fault.
_WHITENING_PENALTY = 1e-4
_AUTOREGRESSION_PENALTY = 0.02
_INNOVATION_PENALTY = 1e-3
# A variance below this is treated as zero.
_MIN_VARIANCE = 1e-6
# The scale of a sensor that is constant in training, relative to its magnitude.
_CONSTANT_SENSOR_SCALE = 0.01


@dataclass(frozen=True)
class Segments:
    """Sequences of ``lag_count + 1`` consecutive samples of the training windows.

    Attributes
    ----------
    values : Tensor of shape (segments, sensors, lag_count + 1)
    row : Tensor of shape (segments,)
        The window that contains the segment.
    mode : Tensor of shape (segments,)
        The operating mode of the segment's last sample.
    distinct_fraction : float
        The number of distinct samples per segment, below 1 if the windows overlap.
    """

    values: Tensor
    row: Tensor
    mode: Tensor
    distinct_fraction: float

    def select(self, mask: Tensor) -> "Segments":
        """Return the segments where `mask` is True."""
        return replace(
            self, values=self.values[mask], row=self.row[mask], mode=self.mode[mask]
        )


def draw_segments(z: Tensor, sample_count: float, rng: np.random.Generator) -> Segments:
    """Draw segments from windows that contain `sample_count` distinct samples."""
    row_count, sensor_count, length = z.shape
    lag_count = _select_lag_count(sensor_count, length, sample_count)
    max_count = min(_MAX_SEGMENT_COUNT, _MAX_SEGMENT_ELEMENT_COUNT // sensor_count)
    position_count = length - lag_count
    count_per_row = min(max(max_count // row_count, 1), position_count)
    # A random phase per window prevents aliasing with periodic signals.
    phase = torch.from_numpy(rng.integers(position_count, size=(row_count, 1)))
    offsets = torch.arange(count_per_row) * position_count // count_per_row
    position = ((phase + offsets) % position_count).flatten()
    row = torch.arange(row_count).repeat_interleave(count_per_row)
    values = z.unfold(2, lag_count + 1, 1)[row, :, position].double()
    distinct_fraction = min(sample_count / len(row), 1.0)
    min_mode_size = max(2 * length, min(sensor_count, _MAX_GROUP_SIZE), 10)
    mode = find_operating_modes(
        values.numpy(),
        min_duration=length,
        min_sample_count=int(min_mode_size * len(row) / sample_count),
        rng=rng,
    )
    return Segments(values, row, torch.from_numpy(mode), distinct_fraction)


def _select_lag_count(sensor_count: int, length: int, sample_count: float) -> int:
    """Use more lags for few sensors, where they resolve the spectrum of a vibration."""
    if length < MIN_DYNAMIC_LENGTH:
        return 0
    max_regressor_count = min(64, int(sample_count) // 25)
    return max(min(length // 8, max_regressor_count // sensor_count, 16), 2)


def get_model_shape(segments: Segments) -> tuple[int, int, int, int]:
    """Return the sensor, mode, lag and group counts of a model of `segments`."""
    _, sensor_count, segment_length = segments.values.shape
    group_count = -(-sensor_count // _MAX_GROUP_SIZE)
    return sensor_count, int(segments.mode.max()) + 1, segment_length - 1, group_count


def initialize_scales(model: ResidualModel, segments: Segments) -> None:
    """Set the scale of every sensor in every mode, which all folds have in common."""
    samples = segments.values[..., -1]
    total_scale = samples.std(0, correction=0)
    total_scale = total_scale.where(total_scale > 1e-9, _CONSTANT_SENSOR_SCALE)
    for mode in range(model.mode_count):
        scale = samples[segments.mode == mode].std(0, correction=0)
        is_constant = scale < 1e-6 * total_scale
        model.scale[mode, :, 0] = torch.where(is_constant, total_scale, scale)


def fit_residual_model(model: ResidualModel, segments: Segments) -> None:
    """Estimate the means, the whitening and the autoregression of `model`.

    A mode without segments keeps its parameters.
    """
    for mode in segments.mode.unique().tolist():
        samples = segments.values[segments.mode == mode, :, -1:]
        mean = samples.mean(0)
        level = model.split_groups((samples - mean) / model.scale[mode])
        sample_count = len(samples) * segments.distinct_fraction
        whitening = _compute_whitening(
            _compute_second_moments(level),
            _WHITENING_PENALTY + _compute_shrinkage(model.group_size, sample_count),
        )
        model.mean[mode], model.whitening[mode] = mean, whitening
        model.log_determinant[mode] = 2 * (
            model.scale[mode].log().sum() - whitening.slogdet().logabsdet.sum()
        )
    if model.lag_count:
        _fit_innovation_filter(model, segments)


def _fit_innovation_filter(model: ResidualModel, segments: Segments) -> None:
    size = model.group_size
    moments = _compute_second_moments(
        model.stack_lags(model.whiten(segments.values)[1])
    )
    sample_count = len(segments.values) * segments.distinct_fraction
    shrinkage = _compute_shrinkage(model.lag_count * size, sample_count)
    identity = torch.eye(moments.shape[1], dtype=moments.dtype).expand_as(moments)
    penalized = moments + (_AUTOREGRESSION_PENALTY + shrinkage) * identity
    coefficients = torch.linalg.solve(
        penalized[:, size:, size:], moments[:, size:, :size]
    )
    error_filter = torch.cat([identity[:, :size, :size], -coefficients.mT], 2)
    whitening = _compute_whitening(
        error_filter @ moments @ error_filter.mT,
        _INNOVATION_PENALTY + _compute_shrinkage(size, sample_count),
    )
    model.innovation_filter.copy_(whitening @ error_filter)


def _compute_second_moments(groups: Tensor) -> Tensor:
    """Map (samples, groups, size, 1) to the (groups, size, size) mean outer product."""
    samples = groups[..., 0].transpose(0, 1)
    return samples.mT @ samples / len(groups)


def _compute_shrinkage(dimension: int, sample_count: float) -> float:
    """Return a ridge penalty that is negligible if `sample_count` >> `dimension`."""
    return min((dimension / sample_count) ** 4, 10.0)


def _compute_whitening(covariance: Tensor, penalty: float) -> Tensor:
    """Return the ZCA whitening matrix, which changes every sensor least."""
    is_constant = covariance.diagonal(dim1=1, dim2=2) < _MIN_VARIANCE
    covariance = covariance + is_constant.to(covariance.dtype).diag_embed()
    scale = covariance.diagonal(dim1=1, dim2=2).sqrt()[:, None]
    eigenvalues, eigenvectors = torch.linalg.eigh(covariance / scale / scale.mT)
    gain = (eigenvalues.clamp(min=0) + penalty).rsqrt()[:, None]
    return eigenvectors * gain @ eigenvectors.mT / scale
