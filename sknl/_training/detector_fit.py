"""The training of NoveltyDetector: the guard, the scorer and the threshold."""

from functools import partial

import numpy as np
import torch

from sknl._core.containers import Rows
from sknl._core.input_spec import InputSpec
from sknl._models.detector import DetectorNetwork
from sknl._models.scaling import to_channels_first
from sknl._models.sensor_guard import SensorGuard, SensorGuardConfig
from sknl._training.calibration import (
    count_independent_rows,
    estimate_threshold,
    get_time_order,
)
from sknl._training.dataset import WeightedDataset
from sknl._training.scorer_fit import fit_window_scorer
from sknl._training.stages import attach_imputer, update_guard_limits
from sknl._windows.folds import estimate_independent_row_count, get_held_out_folds

_FOLD_COUNT = 10
# The scorer is fitted to evenly spaced rows, at most this many and this large.
_MAX_ROW_COUNT, _MAX_ELEMENT_COUNT, _MIN_ROW_COUNT = 16384, 2**23, 256
_MAX_BLOCK_ELEMENTS = 2**18
# Tuned on the development servers.
_REPEAT_SPREAD_FACTOR = 0.75
# A sensor has at most this many glitches, which exceed its other peaks by this factor.
_MAX_GLITCH_COUNT, _MIN_GLITCH_RATIO = 3, 3.0
_MAX_GLITCH_FRACTION, _MIN_CLEAN_FRACTION = 0.25, 0.5


@torch.no_grad()
def fit_detector(
    rows: Rows, spec: InputSpec, false_alarm_rate: float, rng: np.random.Generator
) -> DetectorNetwork:
    """Return a network that flags at most `false_alarm_rate` of rows like `rows`."""
    index = get_time_order(rows, np.arange(len(rows)))
    count_independent_rows(rows, index)
    dataset = WeightedDataset(
        rows, index, np.empty((len(rows), 0)), np.ones(len(rows)), None
    )
    guard = SensorGuard(SensorGuardConfig(spec.layout, spec.channel_count))
    guard.initialize_from_sample(dataset.draw_batch(rng, "cpu"))
    update_guard_limits(guard, dataset, "cpu")

    row_size = int(np.prod(spec.shape))
    max_count = max(min(_MAX_ROW_COUNT, _MAX_ELEMENT_COUNT // row_size), _MIN_ROW_COUNT)
    positions = np.linspace(0, len(rows) - 1, min(len(rows), max_count)).round()
    sample = attach_imputer(guard, dataset.select(positions.astype(int)))
    block_size = max(_MAX_BLOCK_ELEMENTS // row_size, 1)
    blocks, sentinel_masks = [], []
    for start in range(0, len(sample), block_size):
        values = sample.get_batch(slice(start, start + block_size), "cpu").values
        blocks.append(guard.scaler(values).float())
        sentinel_masks.append(_contains_sentinel(guard, values))
    z = torch.cat(blocks)
    is_glitch = _find_glitches(
        z, torch.cat(sentinel_masks), estimate_independent_row_count(rows, sample.index)
    )
    is_clean, is_affected = ~is_glitch.any(1), is_glitch.any(0)
    if is_affected.any() and is_clean.float().mean() >= _MIN_CLEAN_FRACTION:
        z, sample = z[is_clean], sample.select(is_clean.numpy())
        guard.minimum[is_affected, 0] = z.amin((0, 2))[is_affected]
        guard.maximum[is_affected, 0] = z.amax((0, 2))[is_affected]
    _extend_repeat_limits(guard, z)

    independent_row_count = estimate_independent_row_count(rows, sample.index)
    get_folds = partial(get_held_out_folds, rows, sample.index, fold_count=_FOLD_COUNT)
    scorer, scores = fit_window_scorer(z, independent_row_count, get_folds, rng)
    scorer.threshold.fill_(
        estimate_threshold(
            scores, scorer.config.saturation, false_alarm_rate, independent_row_count
        )
    )
    return DetectorNetwork(guard, scorer)


def _contains_sentinel(guard: SensorGuard, values: torch.Tensor) -> torch.Tensor:
    """Return which (rows, sensors) hold a sentinel other than 0, which can be real."""
    magnitudes = to_channels_first(values, guard.config.layout).double().abs()
    sentinels = magnitudes.new_tensor([*filter(None, guard.config.sentinels)])
    return torch.isin(magnitudes, sentinels).any(2)


def _find_glitches(
    z: torch.Tensor, has_sentinel: torch.Tensor, independent_row_count: float
) -> torch.Tensor:
    """Return which (rows, sensors) hold a distant sentinel or an isolated spike.

    One such reading would set the scale of its sensor, and hide every smaller fault.
    Spikes that recur are part of the process.
    """
    peaks = z.abs().amax(2)
    fraction = min(_MAX_GLITCH_COUNT / independent_row_count, _MAX_GLITCH_FRACTION)
    # The robust standard deviation, 1, bounds the peaks of a mostly constant sensor.
    high_peak, typical_peak = (
        peaks.quantile(level, dim=0).clamp(min=1) for level in (1 - fraction, 0.5)
    )
    reference = torch.where(has_sentinel, typical_peak, high_peak)
    return peaks > _MIN_GLITCH_RATIO * reference


def _extend_repeat_limits(guard: SensorGuard, z: torch.Tensor) -> None:
    """Raise the repeat fractions of `guard` by their spread in the windows `z`.

    A coarsely quantized sensor repeats readings at random, and new data exceeds the
    training maximum. Every such window would be an alarm for a frozen sensor.
    """
    if z.shape[2] > 1:
        fractions = (z[..., 1:] == z[..., :-1]).float().mean(2)
        spread = fractions.amax(0) - fractions.median(0).values
        guard.repeat_fraction += _REPEAT_SPREAD_FACTOR * spread[:, None]
