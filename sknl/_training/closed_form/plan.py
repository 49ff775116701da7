"""The default sizes of the closed-form features, for data of a given shape."""

import math

import numpy as np

from sknl._core.input_spec import InputSpec
from sknl._models.closed_form.ensemble import EnsembleConfig
from sknl._models.closed_form.multiscale import MultiscaleConfig
from sknl._models.closed_form.quantiles import VIEW_COUNT, QuantileConfig
from sknl._models.closed_form.spectra import SpectralConfig
from sknl._models.tasks import ClassificationTask, Task

_TAP_COUNT, _SCALE_COUNT, _FINE_SCALE_COUNT = 9, 8, 3
# This bound keeps the cost of smoothing linear in the length.
_MAX_DILATION = 512
# Longer series are evaluated at every second position at the finest scales.
_MAX_DENSE_LENGTH = 256
# The number of filters, and of hyper basis units, over all scales.
_UNIT_COUNT, _MIN_UNIT_COUNT = 2048, 128
# Above this number of outputs, the unit count falls, to bound the size of the head.
_FULL_SIZE_OUTPUT_COUNT = 40
_MAX_GROUP_SIZE, _MAX_GROUPS_PER_VIEW = 3, 16
_MAX_QUANTILE_LENGTH, _MAX_QUANTILE_LEVELS, _QUANTILE_BUDGET = 256, 6, 3072
_MAX_FRAME_LENGTH, _MAX_ENVELOPE_FRAME_LENGTH, _MAX_ENVELOPE_BINS = 256, 1024, 128
_MIN_ENVELOPE_FRAME_LENGTH, _MAX_FRAME_COUNT = 32, 64
_BAND_COUNTS = (16, 64)
_ENVELOPE_BANDS = tuple(index / 16 for index in range(1, 8))
_MAX_PROTOTYPE_COUNT, _MAX_SHIFT_FEATURES = 512, 128


def plan_ensemble(
    spec: InputSpec, length: int, row_count: int, task: Task, has_unit_exponents: bool
) -> EnsembleConfig:
    """Return a configuration without heads, for series of a typical `length`."""
    channel_count = spec.channel_count
    is_classification = isinstance(task, ClassificationTask)
    spectral = _plan_spectral(length, has_unit_exponents)
    fine_scales, *coarse_scales = _plan_multiscale(
        length, channel_count, task.output_count, has_unit_exponents
    )
    return EnsembleConfig(
        layout=spec.layout,
        channel_count=channel_count,
        output_count=task.output_count,
        class_counts=task.output_sizes if is_classification else (),
        spectral=spectral,
        quantiles=_plan_quantiles(length, channel_count),
        fine_scales=fine_scales,
        coarse_scales=coarse_scales[0] if coarse_scales else None,
        prototype_count=min(row_count, _MAX_PROTOTYPE_COUNT),
        shift_feature_count=min(
            spectral.get_level_count(channel_count), _MAX_SHIFT_FEATURES
        ),
    )


def _plan_multiscale(
    length: int, channel_count: int, output_count: int, has_unit_exponents: bool
) -> tuple[MultiscaleConfig, ...]:
    largest = np.clip((length - 1) // (_TAP_COUNT - 1), 1, _MAX_DILATION)
    dilations = np.unique(np.geomspace(1, largest, _SCALE_COUNT).round().astype(int))
    # The finest scales have one stride, and the rest have a multiple of another.
    fine, coarse = np.split(dilations, [_FINE_SCALE_COUNT])
    scales = {1 if length <= _MAX_DENSE_LENGTH else 2: fine}
    if len(coarse):
        stride = max(int(coarse[0]) // 2, 3)
        scales[stride] = np.unique((coarse / stride).round().astype(int)) * stride
    group_size = min(channel_count, _MAX_GROUP_SIZE)
    groups_per_scale = 2 * min(
        math.ceil(channel_count / group_size), _MAX_GROUPS_PER_VIEW
    )
    group_count = groups_per_scale * sum(map(len, scales.values()))
    total = _UNIT_COUNT * min(_FULL_SIZE_OUTPUT_COUNT / output_count, length / 16, 1)
    return tuple(
        MultiscaleConfig(
            stride=stride,
            dilations=tuple(dilations.repeat(groups_per_scale).tolist()),
            tap_count=_TAP_COUNT,
            group_size=group_size,
            unit_count=math.ceil(max(total, _MIN_UNIT_COUNT) / group_count),
            moment_count=min(length, 4),
            response_exponent=1.0 if has_unit_exponents else 0.5,
            ramp_limit=None if has_unit_exponents else 1.5,
            distance_exponent=1.0 if has_unit_exponents else 0.0,
        )
        for stride, dilations in scales.items()
    )


def _plan_quantiles(length: int, channel_count: int) -> QuantileConfig:
    length = min(length, _MAX_QUANTILE_LENGTH)
    budget = max(_QUANTILE_BUDGET // (VIEW_COUNT * channel_count), 4)
    level_count = min(
        _MAX_QUANTILE_LEVELS, length.bit_length(), budget.bit_length() - 2
    )
    counts = [
        min(
            1 + (length // 2**level - 1) // 4, budget // level_count // 2 ** (level + 1)
        )
        for level in range(level_count)
    ]
    return QuantileConfig(length, tuple(max(count, 1) for count in counts))


def _plan_spectral(length: int, has_unit_exponents: bool) -> SpectralConfig:
    frame_length = min(length, _MAX_FRAME_LENGTH)
    envelope_length = math.ceil(length / SpectralConfig.envelope_stride)
    envelope_frame_length = min(envelope_length, _MAX_ENVELOPE_FRAME_LENGTH)
    exponents = (1.0, 1.0) if has_unit_exponents else (0.0, 0.5)
    has_envelope = envelope_length >= _MIN_ENVELOPE_FRAME_LENGTH
    bin_count = max(frame_length // 2, 1)
    return SpectralConfig(
        frame_length=frame_length,
        frame_count=_count_frames(length, frame_length),
        band_counts=tuple(sorted({min(count, bin_count) for count in _BAND_COUNTS})),
        energy_exponent=1.0 if has_unit_exponents else 0.0,
        envelope_bands=_ENVELOPE_BANDS,
        envelope_frame_length=envelope_frame_length,
        envelope_frame_count=_count_frames(envelope_length, envelope_frame_length),
        envelope_bin_count=min(envelope_frame_length // 4, _MAX_ENVELOPE_BINS),
        envelope_exponents=exponents if has_envelope else (),
        envelope_pool_sizes=(3, 1) if has_envelope else (),
    )


def _count_frames(length: int, frame_length: int) -> int:
    """Return the number of frames that overlap by at least half."""
    return min(math.ceil(2 * length / frame_length) - 1, _MAX_FRAME_COUNT)
