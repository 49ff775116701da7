"""Interpolation of arbitrary powers from a few nodes, with a verified error bound.

With ``L = log(|x| + eps)``, the gain ``exp(d * L)`` of any offset ``d`` in a range is
close to ``sum_j a_j(d) * exp(d_j * L)`` for a few evenly spaced nodes ``d_j``. The
weights ``a_j`` make the two equal at one Chebyshev point in ``L`` per node. Since that
also uses the range of the input, it takes fewer nodes than Lagrange weights in ``d``.

Over a wide range of offsets, the gains of distant nodes are so large that float32
cannot cancel them. An offset then uses only a stencil of the nodes nearest to it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from numpy.polynomial.chebyshev import chebpts1
from torch import Tensor

#: Maximum relative error of a single term or its derivatives.
TOLERANCE = 1e-4
_NODE_COUNTS = (*range(3, 20), *range(20, 42, 2))
_MAX_GLOBAL_NODE_COUNT = 12
_STENCIL_SIZES = (6, 8, 10)
# The distance from the range of offsets to the outermost nodes, in node spacings.
_GLOBAL_MARGINS, _STENCIL_MARGINS = (-0.1, 0.1), (0.5, 1.5)
# The offset gradient is a difference between nodes, so their range has a lower bound.
_MIN_OFFSET_RANGE = 1 / 16
_MAX_LOG_GAIN = 60
_FLOAT32_EPSILON = 2.0**-23


@dataclass(frozen=True)
class Nodes:
    """The offsets ``first + spacing * j`` for ``j`` in ``range(count)``."""

    first: float
    spacing: float
    count: int

    def to_array(self) -> np.ndarray:
        """Return the offsets."""
        return self.first + self.spacing * np.arange(self.count)


@dataclass(frozen=True)
class Interpolation:
    """Nodes, and the map from an offset to the weights of its stencil, in float64."""

    nodes: Nodes
    points: np.ndarray
    inverse: np.ndarray

    def compute_weights(self, offsets: Tensor) -> Tensor:
        """Map offsets (filters, taps, channels) to (filters, taps, nodes, channels)."""
        offsets64 = offsets.double()
        start = self._get_stencil_start(offsets64.detach())
        distances = offsets64 - (self.nodes.first + self.nodes.spacing * start)
        gains = (offsets64.new_tensor(self.points)[:, None] * distances.flatten()).exp()
        weights = (offsets64.new_tensor(self.inverse).T @ gains).to(offsets.dtype)
        if isinstance(start, Tensor):
            stencil = torch.arange(len(self.points), device=offsets.device)
            index = start.flatten().long() + stencil[:, None]
            zeros = weights.new_zeros(self.nodes.count, offsets.numel())
            weights = zeros.scatter(0, index, weights)
        return weights.view(-1, *offsets.shape).movedim(0, 2)

    def _get_stencil_start(self, offsets: Tensor) -> Tensor | int:
        """Return the index of the first node of the stencil of every offset."""
        size, nodes = len(self.points), self.nodes
        if size == nodes.count:
            return 0
        centered = (offsets - nodes.first) / nodes.spacing - (size - 1) / 2
        return centered.round().clamp(0, nodes.count - size)

    def compute_error(
        self, offsets: np.ndarray, logs: np.ndarray, eps: float, check_gradients: bool
    ) -> float:
        """Return the maximum relative error on a grid, float32 rounding included."""
        start = np.asarray(self._get_stencil_start(torch.from_numpy(offsets)))
        # The gain of the first node of a stencil is a common factor, and is left out.
        distances = offsets - (self.nodes.first + self.nodes.spacing * start)
        stencil = self.nodes.spacing * np.arange(len(self.points))
        gains = np.exp(np.outer(distances, self.points))
        weights = gains @ self.inverse
        basis, exact = (
            np.exp(np.outer(stencil, logs)),
            np.exp(np.outer(distances, logs)),
        )

        def compute_sum(left: np.ndarray, right: np.ndarray) -> np.ndarray:
            """Return the product and its rounding error, relative to the exact gain."""
            rounding = _FLOAT32_EPSILON * np.abs(left) @ np.abs(right)
            return np.stack([left @ right, rounding]) / exact

        def compute_max_error(result: np.ndarray, expected: np.ndarray) -> float:
            error = np.abs(result[0] - expected) + np.abs(result[1])
            return (error / np.maximum(np.abs(expected), 1)).max()

        value = compute_sum(weights, basis)
        value_error = compute_max_error(value, np.ones(1))
        if not check_gradients or value_error > TOLERANCE:
            return value_error
        offset_derivative = compute_sum((gains * self.points) @ self.inverse, basis)
        magnitude_ratio = 1 - eps * np.exp(-logs)  # |x| / (|x| + eps)
        stencil_nodes = (offsets - distances)[:, None] + stencil
        input_derivative = value + magnitude_ratio * compute_sum(
            weights * stencil_nodes, basis
        )
        return max(
            value_error,
            compute_max_error(offset_derivative, logs),
            compute_max_error(input_derivative, 1 + np.outer(offsets, magnitude_ratio)),
        )


def plan_interpolation(
    low: float,
    high: float,
    max_input: float,
    eps: float,
    tolerance: float,
    check_gradients: bool = True,
) -> Interpolation | None:
    """Find the fewest nodes for offsets in [low, high] and ``|x| <= max_input``.

    Returns None where float32 cannot meet the tolerance.
    """
    max_log = math.log(max(max_input, 1) + eps)
    if not (high - low) * (max_log - math.log(eps)) < _MAX_LOG_GAIN:  # Or NaN.
        return None
    # Rounding outwards lets consecutive training steps reuse cached plans.
    resolution = 64 if high - low < 2 else 8
    return _search_plan(
        math.floor(low * resolution) / resolution,
        math.ceil(high * resolution) / resolution,
        math.ceil(max_log * 16) / 16,
        eps,
        tolerance,
        check_gradients,
    )


@lru_cache(maxsize=1024)
def _search_plan(
    low: float,
    high: float,
    max_log: float,
    eps: float,
    tolerance: float,
    check_gradients: bool,
) -> Interpolation | None:
    min_log = math.log(eps)
    logs = np.linspace(min_log, max_log, 41)
    for nodes, stencil_size in _iterate_candidates(low, high):
        extent = max(abs(nodes.to_array()).max(), nodes.spacing * nodes.count)
        if extent * max(max_log, -min_log) > _MAX_LOG_GAIN:
            continue
        points = min_log + (max_log - min_log) * (1 + chebpts1(stencil_size)) / 2
        stencil = nodes.spacing * np.arange(stencil_size)
        try:
            inverse = np.linalg.inv(np.exp(np.outer(stencil, points)))
        except np.linalg.LinAlgError:
            continue
        plan = Interpolation(nodes, points, inverse)
        offsets = np.linspace(low, high, max(41, 8 * nodes.count + 1))
        if plan.compute_error(offsets, logs, eps, check_gradients) <= tolerance:
            return plan
    return None


def _iterate_candidates(low: float, high: float) -> Iterator[tuple[Nodes, int]]:
    """Yield nodes and stencil sizes for offsets in [low, high], fewest nodes first."""
    offset_range = max(high - low, _MIN_OFFSET_RANGE)
    for count in _NODE_COUNTS:
        layouts = [(count, margin) for margin in _GLOBAL_MARGINS]
        if count > _MAX_GLOBAL_NODE_COUNT:
            layouts = [
                (n, margin) for n in _STENCIL_SIZES for margin in _STENCIL_MARGINS
            ]
        for stencil_size, margin in layouts:
            # Multiples of 2 ** -12 make every node exact in float32.
            spacing = round(4096 * offset_range / (count - 1 - 2 * margin)) / 4096
            first = round(2048 * (low + high - spacing * (count - 1))) / 4096
            yield Nodes(first, spacing, count), stencil_size
