"""The signed powers of an input at evenly spaced offsets, with channels last."""

import torch
from torch import Tensor

from sknl.nn._exponents import is_tracing
from sknl.nn._interpolation import Nodes
from sknl.nn._power import (
    AutogradContext,
    compute_log_magnitude,
    compute_magnitude_ratio,
    signed_power,
)


def compute_node_powers(x: Tensor, nodes: Nodes, groups: int, eps: float) -> Tensor:
    """Map the channel axis of `x` to one of groups * nodes * channels per group.

    On a CPU the result has the channels-last memory format, for which oneDNN needs no
    reordering. Elsewhere one broadcast operation is faster than a loop over the nodes.
    """
    if is_tracing() or not x.is_cpu:
        offsets = x.new_tensor(nodes.to_array()).view(-1, *[1] * (x.ndim - 1))
        return signed_power(x.unflatten(1, (groups, 1, -1)), offsets, eps).flatten(1, 3)
    grouped = x.movedim(1, -1).contiguous().unflatten(-1, (groups, -1))
    return _GeometricPowers.apply(grouped, nodes, eps).flatten(-3).movedim(-1, 1)


class _GeometricPowers(torch.autograd.Function):
    """Maps (..., channels) to (..., nodes, channels), with one product per node.

    The powers are a geometric sequence, so the gradient is a polynomial in its ratio.
    """

    @staticmethod
    def forward(x: Tensor, nodes: Nodes, eps: float) -> Tensor:
        first_gain, ratio = _compute_gains(x, nodes, eps)
        powers = x.new_empty((*x.shape[:-1], nodes.count, x.shape[-1]))
        previous, factor = x, first_gain
        for power in powers.unbind(-2):
            previous, factor = torch.mul(previous, factor, out=power), ratio
        return powers

    @staticmethod
    def setup_context(
        ctx: AutogradContext, inputs: tuple[Tensor, Nodes, float], output: Tensor
    ) -> None:
        x, ctx.nodes, ctx.eps = inputs
        ctx.save_for_backward(x)

    @staticmethod
    def backward(ctx: AutogradContext, grad: Tensor) -> tuple[Tensor, None, None]:
        (x,), nodes = ctx.saved_tensors, ctx.nodes
        first_gain, ratio = _compute_gains(x, nodes, ctx.eps)
        # Horner's rule gives sum(grad[j] * ratio ** j) and its derivative in ratio.
        *coefficients, second_last, derivative = grad.unbind(-2)
        value = second_last.addcmul(derivative, ratio)
        for coefficient in reversed(coefficients):
            derivative = value.addcmul(derivative, ratio)
            value = coefficient.addcmul(value, ratio)
        weighted_sum = (nodes.first * value).addcmul(
            derivative, ratio, value=nodes.spacing
        )
        magnitude_ratio = compute_magnitude_ratio(x, ctx.eps)
        return first_gain * value.addcmul(weighted_sum, magnitude_ratio), None, None


def _compute_gains(x: Tensor, nodes: Nodes, eps: float) -> tuple[Tensor, Tensor]:
    """Return the gain of the first node, and the ratio of consecutive gains."""
    log_magnitude = compute_log_magnitude(x, eps)
    return (nodes.first * log_magnitude).exp_(), (nodes.spacing * log_magnitude).exp_()
