"""The linear convolution, in IEEE float32 on CUDA and with two spatial axes in ONNX.

cuDNN rounds operands to TF32 (relative error about 1e-3) by default, and the optimized
convolution kernels of onnxruntime are two-dimensional.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sknl.nn._power import AutogradContext


class ConvolutionArguments(NamedTuple):
    """The arguments of :func:`torch.conv1d` that follow `bias`."""

    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int


def convolve_ieee(
    x: Tensor, weight: Tensor, bias: Tensor | None, arguments: ConvolutionArguments
) -> Tensor:
    """Apply a linear convolution without TF32 rounding."""
    is_exporting = torch.compiler.is_exporting()
    # conv1d would copy a channels-last input.
    if x.ndim == 3 and (is_exporting or (x.is_cpu and not x.is_contiguous())):
        stride, padding, dilation, groups = arguments
        planar = ConvolutionArguments(
            (1, *stride), (0, *padding), (1, *dilation), groups
        )
        return _convolve(_add_height(x), _add_height(weight), bias, planar).squeeze(2)
    if x.is_cuda and not is_exporting:
        return IEEEConvolution.apply(x, weight, bias, arguments)
    return _convolve(x, weight, bias, arguments)


def _add_height(x: Tensor) -> Tensor:
    """Insert a spatial axis of size 1, preserving a channels-last memory format."""
    if torch.compiler.is_exporting() or x.is_contiguous():
        return x.unsqueeze(2)
    return x.mT.unsqueeze(1).permute(0, 3, 1, 2)


def _convolve(
    x: Tensor, weight: Tensor, bias: Tensor | None, arguments: ConvolutionArguments
) -> Tensor:
    return (torch.conv1d if x.ndim == 3 else torch.conv2d)(x, weight, bias, *arguments)


class _PrecisionOverride:
    """A reference-counted override of the process-wide CUDA float32 precision.

    The lock is not held while the override is active, because autograd runs CUDA
    backward passes on another thread, which would deadlock.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reference_count = 0
        self._restore_stack = ExitStack()

    def acquire(self) -> None:
        """Select IEEE precision if this is the first reference."""
        with self._lock:
            self._reference_count += 1
            if self._reference_count > 1:
                return
            # Operator flags inherit from cudnn.fp32_precision until they are assigned,
            # and their initial state cannot be assigned back. So override the parent,
            # and then only the operator flags that the user has set explicitly.
            backends: Any = torch.backends
            previous = backends.cudnn.fp32_precision
            is_inherited = previous == backends.fp32_precision
            self._override(backends.cudnn, "none" if is_inherited else previous)
            for flags in (backends.cudnn.conv, backends.cuda.matmul):
                if flags.fp32_precision != "ieee":
                    self._override(flags, flags.fp32_precision)

    def release(self) -> None:
        """Restore the flags if this is the last reference."""
        with self._lock:
            self._reference_count -= 1
            if self._reference_count == 0:
                self._restore_stack.close()

    def _override(self, flags: object, restored_value: str) -> None:
        name = "fp32_precision"
        setattr(flags, name, "ieee")
        self._restore_stack.callback(setattr, flags, name, restored_value)


_PRECISION_OVERRIDE = _PrecisionOverride()


@contextmanager
def disable_tf32() -> Iterator[None]:
    """Run CUDA convolutions and matrix products in IEEE float32 within the block.

    The context is reentrant and thread-safe. It does nothing during an export, or in a
    process that has not initialized CUDA. A backward pass reads the flags when it
    runs, so it needs to be inside a block too.
    """
    if torch.compiler.is_exporting() or not torch.cuda.is_initialized():
        yield
        return
    _PRECISION_OVERRIDE.acquire()
    try:
        yield
    finally:
        _PRECISION_OVERRIDE.release()


class IEEEConvolution(torch.autograd.Function):
    """A convolution that disables TF32 in both the forward and the backward pass."""

    @staticmethod
    def forward(
        ctx: AutogradContext,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        arguments: ConvolutionArguments,
    ) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.arguments = arguments
        with disable_tf32():
            return _convolve(x, weight, bias, arguments)

    @staticmethod
    def backward(ctx: AutogradContext, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        stride, padding, dilation, groups = ctx.arguments
        with disable_tf32():
            grads = torch.ops.aten.convolution_backward(
                grad, x, weight, [len(weight)], stride, padding, dilation,
                False, [0] * len(stride), groups, ctx.needs_input_grad[:3],
            )  # fmt: skip
        return *grads, None
