"""A convolution with separate exponents per tap, accumulated tap by tap.

Every temporary then has the size of the input, and stays in cache.
"""

from functools import reduce
from types import EllipsisType

import torch
from torch import Tensor

from sknl.nn._power import (
    AutogradContext,
    compute_log_magnitude,
    compute_magnitude_ratio,
)

#: Per tap, the index expression that selects its values from the padded input.
TapIndices = list[tuple[EllipsisType | slice, ...]]


def sum_over_taps(
    x: Tensor, weight: Tensor, offsets: Tensor, tap_indices: TapIndices, eps: float
) -> Tensor:
    """Return (batch, groups, filters, positions) for x (batch, groups, channels, ...).

    `weight` is (taps, groups, filters, channels), and ``offsets[tap]``
    broadcasts against `x`.
    """
    requires_grad = any(tensor.requires_grad for tensor in (x, weight, offsets))
    evaluate = (
        _TapSum.apply if torch.is_grad_enabled() and requires_grad else _TapSum.forward
    )
    return evaluate(x, weight, offsets, tap_indices, eps)


class _TapSum(torch.autograd.Function):
    """A fused backward: autograd allocates a zero tensor per slice of the input."""

    generate_vmap_rule = True

    @staticmethod
    def forward(
        x: Tensor, weight: Tensor, offsets: Tensor, tap_indices: TapIndices, eps: float
    ) -> Tensor:
        log_magnitude = compute_log_magnitude(x, eps)
        terms = (
            weight[tap]
            @ (x[index] * (log_magnitude[index] * offsets[tap]).exp_()).flatten(3)
            for tap, index in enumerate(tap_indices)
        )
        return reduce(Tensor.add_, terms)

    @staticmethod
    def setup_context(
        ctx: AutogradContext, inputs: tuple[object, ...], output: Tensor
    ) -> None:
        *tensors, ctx.tap_indices, ctx.eps = inputs
        ctx.save_for_backward(*tensors)

    @staticmethod
    def backward(ctx: AutogradContext, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, offsets = ctx.saved_tensors
        log_magnitude = compute_log_magnitude(x, ctx.eps)
        x_log, grad = x * log_magnitude, grad.contiguous()
        direct_grad, gain_grad = grad.new_zeros(x.shape), grad.new_zeros(x.shape)
        grad_weight, grad_offsets = [], []
        for tap, index in enumerate(ctx.tap_indices):
            gain = (log_magnitude[index] * offsets[tap]).exp_()
            grad_weight.append((grad @ (x[index] * gain).flatten(3).mT).sum(0))
            scaled_grad = (weight[tap].mT @ grad).view_as(gain) * gain
            grad_offsets.append(
                (scaled_grad * x_log[index]).sum_to_size(offsets.shape[1:])
            )
            direct_grad[index].add_(scaled_grad)
            gain_grad[index].add_(scaled_grad * offsets[tap])
        grad_x = direct_grad.addcmul(gain_grad, compute_magnitude_ratio(x, ctx.eps))
        return grad_x, torch.stack(grad_weight), torch.stack(grad_offsets), None, None
