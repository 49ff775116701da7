"""The signed power on which the layers and the augmenter are built."""

from typing import Any

import torch
from torch import Tensor

#: The `ctx` of an autograd function, which takes arbitrary attributes.
AutogradContext = Any

#: The matrix structures clamp the argument of ``exp`` to plus or minus this.
MAX_LOG_GAIN = 30.0


def compute_log_magnitude(x: Tensor, eps: float) -> Tensor:
    """Return ``log(|x| + eps)``."""
    return x.abs().add_(eps).log_()


def compute_magnitude_ratio(x: Tensor, eps: float) -> Tensor:
    """Return ``x`` times the derivative of :func:`compute_log_magnitude`."""
    magnitude = x.abs()
    return magnitude / (magnitude + eps)


def signed_power(x: Tensor, offsets: Tensor, eps: float) -> Tensor:
    """Return ``x * (|x| + eps) ** offsets``, broadcast.

    An offset is an exponent minus one, so zero returns ``x`` exactly.
    """
    if torch.is_grad_enabled() and (x.requires_grad or offsets.requires_grad):
        return _SignedPower.apply(x, offsets, eps)[0]
    return _SignedPower.forward(x, offsets, eps)[0]


def apply_log_gain(x: Tensor, log_gain: Tensor) -> Tensor:
    """Return ``x * exp(log_gain)``, for a gain that couples several inputs."""
    # hardtanh is clamp with a one-pass backward.
    return x * torch.nn.functional.hardtanh(log_gain, -MAX_LOG_GAIN, MAX_LOG_GAIN).exp()


class _SignedPower(torch.autograd.Function):
    """A fused backward, with half as many passes over the result as autograd's."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, offsets: Tensor, eps: float) -> tuple[Tensor, ...]:
        log_magnitude = compute_log_magnitude(x, eps)
        gain = (log_magnitude * offsets).exp_()
        return x * gain, log_magnitude, gain

    @staticmethod
    def setup_context(
        ctx: AutogradContext,
        inputs: tuple[Tensor, Tensor, float],
        output: tuple[Tensor, ...],
    ) -> None:
        x, offsets, ctx.eps = inputs
        ctx.save_for_backward(x, offsets, *output[1:])
        ctx.mark_non_differentiable(*output[1:])
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(
        ctx: AutogradContext, grad: Tensor | None, *_: object
    ) -> tuple[Tensor | None, ...]:
        if grad is None:
            return None, None, None
        x, offsets, log_magnitude, gain = ctx.saved_tensors
        if torch.is_grad_enabled():  # Second derivatives need these in the graph.
            log_magnitude, gain = _SignedPower.forward(x, offsets, ctx.eps)[1:]
        scaled_grad = grad * gain
        grad_x = grad_offsets = None
        if ctx.needs_input_grad[1]:
            grad_offsets = (scaled_grad * (x * log_magnitude)).sum_to_size(
                offsets.shape
            )
        if ctx.needs_input_grad[0]:
            magnitude_ratio = compute_magnitude_ratio(x, ctx.eps)
            if torch.is_grad_enabled() or scaled_grad.shape == x.shape:
                grad_x = scaled_grad.addcmul(
                    scaled_grad, magnitude_ratio * offsets
                ).sum_to_size(x.shape)
            else:  # In place, which avoids two temporaries of the broadcast size.
                grad_x = scaled_grad.sum_to_size(x.shape)
                grad_x.addcmul_(
                    scaled_grad.mul_(offsets).sum_to_size(x.shape), magnitude_ratio
                )
        return grad_x, grad_offsets, None
