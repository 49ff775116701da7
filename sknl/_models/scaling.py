"""Conversion of raw input to one axis order and one scale."""

import torch
from torch import Tensor, nn

from sknl._core.input_spec import Layout

#: The default bound on scaled values, in robust standard deviations.
MAX_DEVIATION = 1e6
#: The default bound on the 95th percentile of scaled magnitudes.
MAX_TAIL_RATIO = 1e4
# The ratio of the standard deviation to the median deviation of a normal variable.
_NORMAL_CONSISTENCY_FACTOR = 1.4826


def to_channels_first(x: Tensor, layout: Layout) -> Tensor:
    """Return a (rows, channels, *space) view of input in any layout."""
    if layout.is_tabular:
        return x[:, :, None]
    if layout is Layout.UNIVARIATE:
        return x[:, None]
    return x.permute(0, 3, 1, 2) if layout is Layout.IMAGE_CHANNELS_LAST else x


def from_channels_first(x: Tensor, layout: Layout) -> Tensor:
    """Invert :func:`to_channels_first`."""
    if layout.is_tabular or layout is Layout.UNIVARIATE:
        return x.flatten(1)
    return x.permute(0, 2, 3, 1) if layout is Layout.IMAGE_CHANNELS_LAST else x


def get_float_dtype(x: Tensor) -> torch.dtype:
    """Return float64 for float64 input and float32 for any other."""
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def compute_robust_scale(
    x: Tensor, max_tail_ratio: float = MAX_TAIL_RATIO
) -> tuple[Tensor, Tensor]:
    """Return the center and positive scale of each channel of (rows, channels, ...).

    They are the median and the median deviation, ignoring NaN, in float64 and of shape
    (channels, 1, ...). The scale is raised until 95% of the values are within
    `max_tail_ratio` scales of the center.
    """
    values = x.transpose(0, 1).flatten(1).double()
    center = values.nanmedian(1, keepdim=True).values.nan_to_num()
    deviation = (values - center).abs()
    scale = _NORMAL_CONSISTENCY_FACTOR * deviation.nanmedian(1).values
    if not (scale > 0).all():
        # A channel that mostly equals its center uses its nonzero deviations.
        nonzero_deviation = deviation.where(deviation > 0, torch.nan)
        scale = scale.where(scale > 0, nonzero_deviation.nanmedian(1).values)
    tail_count = max(values.shape[1] // 20, 1)
    tail = deviation.nan_to_num().topk(tail_count, sorted=False).values.amin(1)
    scale = torch.maximum(scale, tail / max_tail_ratio)
    constant_scale = center[:, 0].abs().where(center[:, 0] != 0, 1)
    shape = (-1, *[1] * (x.ndim - 2))
    return center.view(shape), scale.where(scale > 0, constant_scale).view(shape)


class Scaler(nn.Module):
    """Maps raw input to robustly scaled values of shape (rows, channels, *space).

    The result is float64 for float64 input and otherwise float32, and is clamped to
    plus or minus `max_deviation`.
    """

    center: Tensor
    scale: Tensor

    def __init__(
        self, layout: Layout, channel_count: int, max_deviation: float = MAX_DEVIATION
    ) -> None:
        super().__init__()
        self.layout, self.max_deviation = layout, max_deviation
        shape = (channel_count, 1, 1) if layout.is_image else (channel_count, 1)
        self.register_buffer("center", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("scale", torch.ones(shape, dtype=torch.float64))

    def initialize_from_sample(
        self, x: Tensor, max_tail_ratio: float = MAX_TAIL_RATIO
    ) -> None:
        """Estimate the center and scale from raw input, ignoring NaN."""
        self.center, self.scale = compute_robust_scale(
            to_channels_first(x, self.layout), max_tail_ratio
        )

    def forward(self, x: Tensor) -> Tensor:
        dtype = get_float_dtype(x)
        center = self.center.to(dtype)
        centered = to_channels_first(x, self.layout).to(dtype) - center
        if dtype != torch.float64:
            # The rounding error of center matters for a small signal on a large offset.
            centered -= (self.center - center).to(dtype)
        centered /= self.scale.to(dtype)
        return centered.clamp(-self.max_deviation, self.max_deviation)

    def unscale(self, z: Tensor) -> Tensor:
        """Map scaled values, in the raw layout, to raw units."""
        raw_values = to_channels_first(z, self.layout) * self.scale + self.center
        return from_channels_first(raw_values, self.layout)


def compute_asinh(x: Tensor) -> Tensor:
    """Return asinh(x) in float32: linear near 0 and logarithmic for large values."""
    # torch.asinh is not vectorized on a CPU, and onnxruntime has no CUDA kernel for it.
    x = x.float()
    magnitude = x.abs().clamp(min=1e-12)
    return x / magnitude * (magnitude + (x * x + 1).sqrt()).log()
