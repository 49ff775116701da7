"""Exponent parameters and the four constraints that bound them."""

import math
from collections.abc import Iterable
from typing import Literal, get_args

import torch
from torch import Tensor, nn

from sknl.nn._power import AutogradContext

Constraint = Literal["clip", "gradient", "sigmoid", "reflect"]
Bound = float | Tensor

#: Off-diagonal entries of a learned exponent matrix stay within plus or minus this.
MAX_COUPLING = 1.0


class ExponentOffsets(nn.Module):
    """Exponents minus the identity, so that zeros give a linear convolution.

    Parameters
    ----------
    initial_offsets : Tensor
        Initial values, already broadcast to the parameter's shape.
    is_matrix : bool
        Whether the last two axes are a matrix. `bounds` then apply to its diagonal.
    is_trainable : bool
        Whether the offsets are a parameter. Otherwise they are an unbounded buffer.
    constraint, bounds, dtype, device
        As in :class:`NLConv1d`.
    """

    raw: Tensor

    def __init__(
        self,
        initial_offsets: Tensor,
        *,
        is_matrix: bool,
        is_trainable: bool,
        constraint: Constraint,
        bounds: tuple[float, float],
        dtype: torch.dtype,
        device: torch.device,
    ) -> None:
        super().__init__()
        self.is_matrix, self.is_trainable = is_matrix, is_trainable
        self.constraint, self.bounds = constraint, bounds
        raw = torch.empty(initial_offsets.shape, dtype=dtype, device=device)
        if is_trainable:
            self.raw = nn.Parameter(raw)
        else:
            self.register_buffer("raw", raw)
        if not initial_offsets.any():  # Avoid storing a large matrix of zeros.
            initial_offsets = initial_offsets.new_zeros(()).expand_as(initial_offsets)
        self._initial_offsets = initial_offsets
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Reset the offsets to their initial values."""
        offsets = self._initial_offsets
        with torch.no_grad():
            self.raw.copy_(self._to_raw(offsets) if self.is_trainable else offsets)

    def forward(self) -> Tensor:
        """Return the constrained offsets."""
        raw = self.raw
        if not self.is_trainable:
            return raw
        low, high = self._get_offset_bounds(raw)
        if self.constraint == "clip":
            # .data bypasses the version counter, so a layer can occur twice in a graph.
            if torch.is_grad_enabled() and not is_tracing():
                raw.data.copy_(_clamp(raw.data, low, high))
        elif self.constraint == "gradient":
            return _InwardGradient.apply(raw, low, high)
        elif self.constraint == "sigmoid":
            # The logistic from low to high with value 0 and slope 1 at 0, written
            # with tanh so that 0 maps to exactly 0.
            scale = -2 * low * high / (high - low)
            normalized = torch.tanh(raw / scale)
            raw = scale * normalized / (1 - (high + low) / (high - low) * normalized)
        else:
            span = high - low
            reflected = high - (torch.remainder(raw - low, 2 * span) - span).abs()
            raw = torch.where((raw < low) | (raw > high), reflected, raw)
        return _pass_gradient(_clamp(raw, low, high), raw)

    def get_exponents(self) -> Tensor:
        """Return the constrained exponents."""
        offsets = self()
        diagonal_mask = self._get_diagonal_mask(offsets)
        values = offsets + diagonal_mask
        if self.is_trainable:  # Adding 1 can round to just outside a bound.
            clamped = torch.where(diagonal_mask, values.clamp(*self.bounds), values)
            values = _pass_gradient(clamped, values)
        return values

    def _get_diagonal_mask(self, offsets: Tensor) -> Tensor:
        if self.is_matrix:
            return torch.eye(offsets.shape[-1], dtype=torch.bool, device=offsets.device)
        return offsets.new_ones((), dtype=torch.bool)

    def _get_offset_bounds(self, offsets: Tensor) -> tuple[Bound, Bound]:
        low, high = self.bounds[0] - 1, self.bounds[1] - 1
        if not self.is_matrix:
            return low, high
        coupling = offsets.new_full(offsets.shape[-2:], MAX_COUPLING)
        return (-coupling).fill_diagonal_(low), coupling.fill_diagonal_(high)

    def _to_raw(self, offsets: Tensor) -> Tensor:
        low, high = self._get_offset_bounds(offsets)
        if ((offsets < low - 1e-6) | (offsets > high + 1e-6)).any():
            raise ValueError(
                "Learned exponents must be initialized within "
                f"bounds={self.bounds}, and "
                f"off-diagonal ones within ±{MAX_COUPLING}. Widen `bounds`, or fix "
                "the exponents with learn_exponents=False."
            )
        if self.constraint != "sigmoid":
            return offsets
        scale = -2 * low * high / (high - low)
        normalized = offsets / (scale + (high + low) / (high - low) * offsets)
        return scale * normalized.clamp(-1 + 1e-7, 1 - 1e-7).atanh()


class _InwardGradient(torch.autograd.Function):
    """A clamp that zeroes outward gradients at or beyond a bound."""

    @staticmethod
    def forward(ctx: AutogradContext, raw: Tensor, low: Bound, high: Bound) -> Tensor:
        ctx.save_for_backward(raw <= low, raw >= high)
        return _clamp(raw, low, high)

    @staticmethod
    def backward(ctx: AutogradContext, grad: Tensor) -> tuple[Tensor, None, None]:
        at_low, at_high = ctx.saved_tensors
        outward = torch.where(grad > 0, at_low, at_high)
        return grad.masked_fill(outward, 0), None, None


def _clamp(values: Tensor, low: Bound, high: Bound) -> Tensor:
    # Both bounds are floats or both are tensors, which the overloads cannot express.
    return values.clamp(low, high)  # type: ignore[arg-type]


def _pass_gradient(clamped: Tensor, unclamped: Tensor) -> Tensor:
    """Return `clamped` with the gradient of `unclamped` (straight-through)."""
    return clamped.detach() + (unclamped - unclamped.detach())


def is_tracing() -> bool:
    """Return whether a graph is being traced, so branches cannot depend on data."""
    return torch.compiler.is_exporting() or torch.jit.is_tracing()


def validate_constraint(
    constraint: str, bounds: Iterable[float], is_trainable: bool
) -> tuple[float, float]:
    """Validate a constraint with its bounds, and return the bounds as floats."""
    if constraint not in get_args(Constraint):
        raise ValueError(
            f"constraint must be one of {get_args(Constraint)}, got {constraint!r}."
        )
    try:
        low, high = map(float, bounds)
    except (TypeError, ValueError):
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise ValueError(
            f"bounds must be finite (low, high), low < high; got {bounds}."
        )
    if is_trainable and not low <= 1 <= high:
        raise ValueError(
            "bounds must include 1 for learned exponents, since 1 is the linear "
            f"convolution; got {bounds}."
        )
    if is_trainable and constraint == "sigmoid" and 1 in (low, high):
        raise ValueError(
            f"A sigmoid excludes its bounds, so bounds={bounds} cannot give the "
            'exponent 1. Widen them, or use constraint="reflect".'
        )
    return low, high


def compute_factor_bounds(bounds: tuple[float, float]) -> tuple[float, float]:
    """Return bounds for two factors, such that their product is within `bounds`."""
    low, high = bounds
    factor_high = math.sqrt(abs(high))
    return (
        math.sqrt(low) if low >= 0 else max(low / max(factor_high, 1), -factor_high)
    ), factor_high
