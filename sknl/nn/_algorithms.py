"""Algorithms for the nonlinear convolution, from the fastest to the most general.

Inputs are (batch, channels, *space) and weights (filters, channels / groups, *kernel).
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from sknl.nn._exponents import is_tracing
from sknl.nn._interpolation import Interpolation, Nodes
from sknl.nn._node_powers import compute_node_powers
from sknl.nn._power import apply_log_gain, compute_log_magnitude, signed_power
from sknl.nn._precision import ConvolutionArguments, convolve_ieee
from sknl.nn._taps import sum_over_taps

#: Number of elements in one tile of filters, chosen to fit the CPU cache.
TILE_SIZE = 2**19


@dataclass(frozen=True)
class Geometry:
    """The layout of the receptive fields. `padding` is symmetric zero padding."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int

    def convolve(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Apply the linear convolution."""
        arguments = ConvolutionArguments(
            self.stride, self.padding, self.dilation, self.groups
        )
        return convolve_ieee(x, weight, bias, arguments)

    def pad(self, x: Tensor) -> Tensor:
        """Apply the zero padding."""
        return functional.pad(x, [n for n in self.padding[::-1] for _ in range(2)])

    def get_output_size(self, x: Tensor) -> list[int]:
        """Return the number of fields per spatial axis."""
        axes = zip(
            x.shape[2:], self.kernel, self.stride, self.padding, self.dilation,
            strict=True,
        )  # fmt: skip
        return [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes]

    def get_tap_slices(self, size: list[int]) -> list[list[slice]]:
        """Return the slice of the padded input per spatial axis and tap."""
        axes = zip(size, self.kernel, self.stride, self.dilation, strict=True)
        return [
            [slice(i, i + (n - 1) * s + 1, s) for i in range(0, k * d, d)]
            for n, k, s, d in axes
        ]

    def extract_fields(self, x: Tensor) -> Tensor:
        """Return every field as a column: (groups, 1, field, batch * positions)."""
        slices = self.get_tap_slices(self.get_output_size(x))
        x = self.pad(x).transpose(0, 1)
        # Axis by axis, since slices have a much faster backward than unfold.
        for axis, taps in enumerate(slices):
            leading_axes = (slice(None),) * (2 + 2 * axis)
            x = torch.stack([x[(*leading_axes, tap)] for tap in taps], 1 + axis)
        field_size = x.shape[0] // self.groups * math.prod(self.kernel)
        return x.reshape(self.groups, 1, field_size, -1)


class Operands(NamedTuple):
    """The arguments that all algorithms have in common."""

    x: Tensor
    weight: Tensor
    bias: Tensor | None
    geometry: Geometry
    eps: float


def convolve_shared(operands: Operands, offsets: Tensor) -> Tensor:
    """Convolve with diagonal offsets that all filters share."""
    x, weight, bias, geometry, eps = operands
    groups, offsets = geometry.groups, offsets[0]
    if math.prod(offsets.shape[1:]) == 1:
        if len(offsets) > 1 and groups > 1:
            offsets = torch.cat([offsets] * groups)
        return geometry.convolve(signed_power(x, offsets, eps), weight, bias)
    size = geometry.get_output_size(x)
    unit_axes = (1,) * len(size)
    summed = sum_over_taps(
        geometry.pad(x).contiguous().unflatten(1, (groups, -1)),
        weight.flatten(2).unflatten(0, (groups, -1)).movedim(3, 0).contiguous(),
        offsets.flatten(1).T.contiguous().unflatten(1, (-1, *unit_axes)),
        [
            (..., *slices)
            for slices in itertools.product(*geometry.get_tap_slices(size))
        ],
        eps,
    )
    y = summed.flatten(1, 2).unflatten(2, size)
    return y if bias is None else y + bias.view(-1, *unit_axes)


def expand_weight(weight: Tensor, offsets: Tensor, plan: Interpolation) -> Tensor:
    """Return the channels-last weight for an input of nodes times channels."""
    node_weights = plan.compute_weights(offsets.flatten(2).mT.contiguous())
    expanded = weight.flatten(2).mT.contiguous()[:, :, None] * node_weights
    return expanded.reshape(len(weight), *weight.shape[2:], -1).movedim(-1, 1)


def convolve_interpolated(operands: Operands, nodes: Nodes) -> Tensor:
    """Convolve the powers of `x` at `nodes` with a weight from `expand_weight`."""
    x, weight, bias, geometry, eps = operands
    powers = compute_node_powers(x, nodes, geometry.groups, eps)
    return geometry.convolve(powers, weight, bias).contiguous()


def convolve_direct(operands: Operands, offsets: Tensor) -> Tensor:
    """Evaluate diagonal offsets by the direct formula."""
    x, weight, _, geometry, eps = operands
    fields = geometry.extract_fields(x)
    offsets = offsets.expand(-1, *weight.shape[1:]).flatten(1)[..., None]
    return _convolve_tiles(
        operands, [offsets], lambda tile: signed_power(fields, tile, eps)
    )


def convolve_matrix(operands: Operands, offsets: Sequence[Tensor]) -> Tensor:
    """Evaluate one full matrix of offsets, or the bilinear pair (taps, channels)."""
    x, weight, _, geometry, eps = operands
    fields, logs = (
        geometry.extract_fields(x),
        geometry.extract_fields(compute_log_magnitude(x, eps)),
    )
    channels, taps = weight.shape[1], math.prod(geometry.kernel)

    def apply_full(matrix: Tensor) -> Tensor:
        return apply_log_gain(fields, matrix @ logs)

    def apply_bilinear(tap_offsets: Tensor, channel_offsets: Tensor) -> Tensor:
        # (I + A) L (I + B) - L, without the cancellation.
        split = logs.unflatten(2, (channels, taps))
        mixed = (channel_offsets.mT @ split.flatten(3)).unflatten(3, (taps, -1))
        gain = tap_offsets[:, :, None] @ (split + mixed) + mixed
        return apply_log_gain(fields, gain.flatten(2, 3))

    compute_powers = apply_full if len(offsets) == 1 else apply_bilinear
    return _convolve_tiles(operands, offsets, compute_powers)


def _convolve_tiles(
    operands: Operands, offsets: Sequence[Tensor], compute_powers: Callable[..., Tensor]
) -> Tensor:
    """Convolve tile by tile, with gradient checkpointing of the powers."""
    x, weight, bias, geometry, _ = operands
    size, groups = geometry.get_output_size(x), geometry.groups
    weights = weight.flatten(1).unflatten(0, (groups, -1))

    def convolve_tile(tile: Tensor, *tile_offsets: Tensor) -> Tensor:
        return (tile[:, :, None] @ compute_powers(*tile_offsets))[:, :, 0]

    if len(offsets[0]) == 1:
        columns = weights @ compute_powers(*(matrix[None] for matrix in offsets))[:, 0]
    else:
        grouped = [weights, *(tensor.unflatten(0, (groups, -1)) for tensor in offsets)]
        if is_tracing():  # The batch size is unknown.
            filters_per_tile, recompute = max(weights.shape[1] // 8, 1), False
        else:
            elements_per_filter = groups * weights.shape[2] * len(x) * math.prod(size)
            filters_per_tile = max(TILE_SIZE // max(elements_per_filter, 1), 1)
            recompute = torch.is_grad_enabled() and filters_per_tile < weights.shape[1]
        tiles = zip(
            *(tensor.split(filters_per_tile, 1) for tensor in grouped), strict=True
        )
        columns = torch.cat(
            [
                checkpoint(
                    convolve_tile, *tile, use_reentrant=False, preserve_rng_state=False
                )
                if recompute
                else convolve_tile(*tile)
                for tile in tiles
            ],
            1,
        )
    columns = columns.flatten(0, 1)
    if bias is not None:
        columns = columns + bias[:, None]
    return columns.unflatten(1, (x.shape[0], *size)).transpose(0, 1).contiguous()
