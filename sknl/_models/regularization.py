"""Training noise that is drawn from an explicit generator."""

from dataclasses import dataclass

import torch
from torch import Generator, Tensor
from torch.nn import functional

_WARP_KNOT_COUNT = 4
_WARP_PROBABILITY = 0.5


def apply_dropout(
    x: Tensor,
    rate: float,
    generator: Generator | None,
    mask_shape: tuple[int, ...] | None = None,
) -> Tensor:
    """Apply dropout if there is a `generator`, broadcasting from `mask_shape`."""
    if generator is None or not rate:
        return x
    uniform = torch.rand(mask_shape or x.shape, generator=generator, device=x.device)
    return x * uniform.ge_(rate).div_(1 - rate)


@dataclass(frozen=True)
class SensorErrorConfig:
    """Simulated sensor errors in every `row_period`-th row of a training batch.

    The magnitudes are standard deviations, relative to that of the baseline. Each row
    gets a random mixture of the three types of error.
    """

    row_period: int
    noise: float
    gain_error: float
    offset: float


def get_perturbed_rows(row_period: int) -> slice:
    """Return the rows of a training batch that get sensor errors."""
    return slice(row_period - 1, None, row_period)


def add_sensor_errors(
    z: Tensor,
    center: Tensor,
    deviation: Tensor,
    config: SensorErrorConfig,
    generator: Generator,
) -> None:
    """Add noise, gain errors about `center` and offsets to (rows, sensors, time)."""
    z = z[get_perturbed_rows(config.row_period)]
    row_count, sensor_count, _ = z.shape
    device = z.device
    levels = torch.rand(3, row_count, 1, 1, generator=generator, device=device)
    # No row is nearly clean, so that a head can learn to recognize the errors.
    noise_level, gain_level, offset_level = levels / levels.amax(0)
    gain, offset = torch.randn(
        2, row_count, sensor_count, 1, generator=generator, device=device
    )
    gain *= gain_level * config.gain_error
    offset *= offset_level * config.offset * deviation
    noise = torch.randn(z.shape, generator=generator, device=device)
    z += gain * (z - center) + offset + noise * (noise_level * config.noise * deviation)


def warp_time(
    x: Tensor, mask: Tensor | None, deviation: float, generator: Generator
) -> Tensor:
    """Resample half of the rows of (rows, channels, time) at smoothly shifted times.

    The shift is piecewise linear, and its standard deviation at the knots is
    `deviation` times the length of the series.
    """
    row_count, _, length = x.shape
    device = x.device
    knots = torch.randn(
        row_count, 1, _WARP_KNOT_COUNT, generator=generator, device=device
    )
    selection = torch.rand(row_count, 1, 1, generator=generator, device=device)
    knots *= selection < _WARP_PROBABILITY
    shift = functional.interpolate(knots, length, mode="linear", align_corners=True)
    last = x.new_full((1, 1, 1), length - 1) if mask is None else mask.sum(2, True) - 1
    time = torch.arange(length, device=device) + deviation * last * shift
    time = torch.minimum(time.clamp(min=0), last)
    before = x.gather(2, time.long().expand_as(x))
    after = x.gather(2, time.ceil().long().expand_as(x))
    warped = before.lerp(after, time.frac())
    return warped if mask is None else warped * mask
