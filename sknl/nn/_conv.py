"""Convolutions with exponents, after Chadha and Schwung."""

import copy
import math
from inspect import signature
from typing import Any, get_args

import torch
from torch import Tensor, nn

from sknl.nn import _algorithms
from sknl.nn._exponents import (
    Constraint,
    ExponentOffsets,
    compute_factor_bounds,
    is_tracing,
    validate_constraint,
)
from sknl.nn._interpolation import TOLERANCE, Interpolation, plan_interpolation
from sknl.nn._structures import (
    MATRIX_STRUCTURES,
    ExponentValues,
    Structure,
    compute_initial_offsets,
)

# Below this number of terms, direct evaluation is as fast as interpolation.
_MIN_INTERPOLATED_TERM_COUNT = 2**16


class NLConv(nn.modules.conv._ConvNd):
    """Base class of the one- and two-dimensional nonlinear convolutions."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        names = signature(self.initialize_exponents).parameters
        options = {name: kwargs.pop(name) for name in names if name in kwargs}
        super().__init__(*args, **kwargs)
        self.initialize_exponents(**options)

    def initialize_exponents(
        self,
        structure: Structure = "channel",
        per_filter: bool = True,
        exponents: ExponentValues = 1.0,
        learn_exponents: bool = True,
        constraint: Constraint = "clip",
        bounds: tuple[float, float] = (-2.0, 4.0),
        eps: float = 0.1,
    ) -> None:
        """Create the exponents from the class's keyword parameters."""
        if structure not in get_args(Structure):
            raise ValueError(
                f"structure must be one of {get_args(Structure)}, got {structure!r}."
            )
        if not 0 < eps < math.inf:
            raise ValueError(f"eps must be a positive number, got {eps!r}.")
        bounds = validate_constraint(constraint, bounds, learn_exponents)
        if structure == "bilinear":
            bounds = compute_factor_bounds(bounds)
        self.structure, self.per_filter, self.eps = structure, per_filter, eps
        self.offsets = nn.ModuleList(
            ExponentOffsets(
                initial_offsets,
                is_matrix=structure in MATRIX_STRUCTURES,
                is_trainable=learn_exponents,
                constraint=constraint,
                bounds=bounds,
                dtype=self.weight.dtype,
                device=self.weight.device,
            )
            for initial_offsets in compute_initial_offsets(
                exponents, structure, per_filter, self.weight.shape
            )
        )

    @property
    def exponents(self) -> Any:
        """The constrained exponents: a tensor, or for ``"bilinear"`` a pair."""
        values = tuple(module.get_exponents() for module in _get_offset_modules(self))
        return values if self.structure == "bilinear" else values[0]

    def reset_parameters(self) -> None:
        """Reinitialize the weights, and reset the exponents to their initial values."""
        super().reset_parameters()
        for module in _get_offset_modules(self):
            module.reset_parameters()

    def extra_repr(self) -> str:
        options = f"structure={self.structure!r}, per_filter={self.per_filter}"
        return f"{super().extra_repr()}, {options}"

    def forward(self, input: Tensor) -> Tensor:
        """Convolve (batch, channels, *space), or one input without the batch axis."""
        rank, device = self.weight.ndim, input.device.type
        if input.ndim not in (rank - 1, rank) or (
            input.shape[1 - rank] != self.in_channels
        ):
            raise RuntimeError(
                f"{type(self).__name__} expects {rank} axes, with {self.in_channels} "
                f"channels in the second, but got shape {tuple(input.shape)}."
            )
        if input.ndim < rank:
            return self.forward(input[None])[0]
        if device == "meta":
            return super().forward(input)
        dtype = self.weight.dtype
        if torch.is_autocast_enabled(device) and dtype != torch.float64:
            with torch.autocast(device, enabled=False):
                return self._evaluate(input).to(torch.get_autocast_dtype(device))
        if input.dtype != dtype:
            raise RuntimeError(f"The input is {input.dtype} but the layer is {dtype}.")
        return self._evaluate(input).to(dtype)

    def _evaluate(self, x: Tensor) -> Tensor:
        # Powers of half-precision numbers overflow and cancel, so work in float32.
        dtype = torch.promote_types(self.weight.dtype, torch.float32)
        x, geometry = self.pad_input(x.to(dtype))
        weight = self.weight.to(dtype)
        bias = None if self.bias is None else self.bias.to(dtype)
        offsets = [module().to(dtype) for module in self.offsets]
        operands = _algorithms.Operands(x, weight, bias, geometry, self.eps)
        if self.structure in MATRIX_STRUCTURES:
            return _algorithms.convolve_matrix(operands, offsets)
        if not self.per_filter:
            return _algorithms.convolve_shared(operands, offsets[0])
        plan = self._plan_interpolation(x, offsets[0], geometry)
        if plan is None:
            return _algorithms.convolve_direct(operands, offsets[0])
        weight = _algorithms.expand_weight(weight, offsets[0], plan)
        return _algorithms.convolve_interpolated(
            operands._replace(weight=weight), plan.nodes
        )

    def _plan_interpolation(
        self, x: Tensor, offsets: Tensor, geometry: _algorithms.Geometry
    ) -> Interpolation | None:
        if is_tracing() or x.dtype == torch.float64:
            return None
        position_count = len(x) * math.prod(geometry.get_output_size(x))
        if position_count * self.weight.numel() < _MIN_INTERPOLATED_TERM_COUNT:
            return None
        # This is the layer's only device-to-host synchronization.
        extremes = [*offsets.detach().aminmax(), *x.detach().aminmax()]
        min_offset, max_offset, min_input, max_input = torch.stack(extremes).tolist()
        ranges = min_offset, max_offset, max(max_input, -min_input), self.eps
        # With under 3 offsets per filter, all of a filter's offset gradients can be
        # small by cancellation, which increases their relative error.
        strict_plan = offsets[0].numel() < 3 and plan_interpolation(
            *ranges, TOLERANCE / 4
        )
        return strict_plan or plan_interpolation(*ranges, TOLERANCE)

    def pad_input(self, x: Tensor) -> tuple[Tensor, _algorithms.Geometry]:
        """Apply all padding except symmetric zeros, which the geometry describes."""
        pad_widths = self._reversed_padding_repeated_twice
        padding = tuple(pad_widths[::-2])
        if self.padding_mode != "zeros" or pad_widths[::2] != pad_widths[1::2]:
            mode = "constant" if self.padding_mode == "zeros" else self.padding_mode
            x, padding = nn.functional.pad(x, pad_widths, mode), (0,) * len(padding)
        geometry = _algorithms.Geometry(
            self.kernel_size, self.stride, padding, self.dilation, self.groups
        )
        if min(geometry.get_output_size(x)) < 1:
            raise RuntimeError(
                f"The kernel {self.kernel_size} does not fit in an input of size "
                f"{tuple(x.shape[2:])}."
            )
        return x, geometry


def _get_offset_modules(layer: NLConv) -> list[ExponentOffsets]:
    # torch calls reset_parameters before `layer.offsets` exists.
    return [module for module in layer.modules() if isinstance(module, ExponentOffsets)]


class NLConv1d(NLConv, nn.Conv1d):
    """A 1-D convolution that raises the values of its receptive field to powers.

    For a field ``x`` of n values and an n × n exponent matrix ``W``::

        phi(x) = x * exp((W - I) @ log(|x| + eps))
        y = sum(weight * phi(x)) + bias

    It preserves signs and zeros. At the initial value ``W = I`` it equals
    :class:`torch.nn.Conv1d`, whose arguments it takes.

    Parameters
    ----------
    *args
        Those of :class:`torch.nn.Conv1d`.
    structure : str, default="channel"
        The form of ``W``. With F filters (1 if shared), C channels per group and
        k taps, `exponents` has these shapes:

        - ``"channel"``: one exponent per input channel, (F, C, 1).
        - ``"position"``: one per tap, (F, 1, k).
        - ``"elementwise"``: one per value, (F, C, k).
        - ``"bilinear"``: the logs, as a taps × channels matrix, are multiplied from
          both sides by the pair (F, k, k) and (F, C, C).
        - ``"full"``: any matrix, (F, C·k, C·k), ordered as ``weight.flatten(1)``.

        The last two clamp the argument of ``exp`` to ±30.
    per_filter : bool, default=True
        If True, exponents are separate per filter; if False, all filters share them.
    exponents : float or array-like, default=1.0
        Initial or fixed values, broadcast to the shape above. For a matrix
        structure, a number denotes that multiple of the identity.
    learn_exponents : bool, default=True
        Whether the exponents are trainable parameters.
    constraint : str, default="clip"
        How learned exponents stay within `bounds`:

        - ``"clip"``: the parameter is projected onto the bounds.
        - ``"gradient"``: at a bound, gradients that point outwards are zeroed.
        - ``"sigmoid"``: the parameter passes through a logistic curve.
        - ``"reflect"``: the parameter passes through a triangle wave, whose slope
          is ±1 everywhere, so its gradient never vanishes at a bound.
    bounds : (float, float), default=(-2.0, 4.0)
        The range of learned exponents, which must include 1. Off-diagonal entries
        of a learned matrix stay within ±1. Fixed exponents have no bounds.
    eps : float, default=0.1
        Magnitudes well below this pass through linearly.
    **kwargs
        Those of :class:`torch.nn.Conv1d`.

    See Also
    --------
    NLConv2d : The same layer with two spatial axes.
    convert_convolutions : Add exponents to the convolutions of an existing model.
    freeze : Prepare a trained layer for inference and export.

    Examples
    --------
    >>> import torch
    >>> from sknl.nn import NLConv1d
    >>> layer = NLConv1d(3, 8, 5, padding="same", structure="elementwise")
    >>> layer(torch.randn(4, 3, 20)).shape
    torch.Size([4, 8, 20])
    >>> layer.exponents.shape
    torch.Size([8, 3, 5])
    """


class NLConv2d(NLConv, nn.Conv2d):
    """A 2-D convolution that raises the values of its receptive field to powers.

    It takes the arguments of :class:`torch.nn.Conv2d` and the keywords of
    :class:`NLConv1d`. Diagonal exponents have two kernel axes, as `weight` does,
    and the matrix structures count the kernel's pixels row by row.

    See Also
    --------
    NLConv1d : The formula and the parameters.

    Examples
    --------
    >>> from sknl.nn import NLConv2d
    >>> NLConv2d(3, 8, 3, structure="position", per_filter=False).exponents.shape
    torch.Size([1, 1, 3, 3])
    """


class _FrozenConvolution(nn.Module):
    """A per-filter layer with a precomputed interpolation, for inference."""

    weight: Tensor

    def __init__(self, layer: NLConv, plan: Interpolation) -> None:
        super().__init__()
        self.layer, self.nodes = layer, plan.nodes
        offsets = layer.offsets[0]().detach()
        weight = _algorithms.expand_weight(layer.weight.detach(), offsets, plan)
        self.register_buffer("weight", weight)

    def forward(self, x: Tensor) -> Tensor:
        x, geometry = self.layer.pad_input(x)
        operands = _algorithms.Operands(
            x, self.weight, self.layer.bias, geometry, self.layer.eps
        )
        return _algorithms.convolve_interpolated(operands, self.nodes)


def freeze(layer: NLConv, max_input: float) -> nn.Module:
    """Return a copy of a float32 layer for fast inference and export.

    A per-filter layer selects its algorithm from the range of every batch. An exported
    graph cannot do that, so the layer exports the slow direct formula. The copy
    selects the algorithm once, from `max_input`.

    Parameters
    ----------
    layer : NLConv1d or NLConv2d
        A trained layer.
    max_input : float
        An upper bound on the input's magnitude. Above it the copy is inaccurate.

    Returns
    -------
    torch.nn.Module
        A module without gradients that computes the same function.

    See Also
    --------
    NLConv1d : The trainable layer.

    Examples
    --------
    >>> import torch
    >>> from sknl.nn import NLConv1d, freeze
    >>> freeze(NLConv1d(3, 8, 5), max_input=10)(torch.ones(4, 3, 20)).shape
    torch.Size([4, 8, 16])
    """
    layer = copy.deepcopy(layer).requires_grad_(False)
    for module in _get_offset_modules(layer):
        module.raw.copy_(module())
        module.is_trainable = False
    if not layer.per_filter or layer.structure in MATRIX_STRUCTURES:
        return layer
    min_offset, max_offset = map(float, layer.offsets[0]().aminmax())
    plan = plan_interpolation(
        min_offset, max_offset, max_input, layer.eps, TOLERANCE, check_gradients=False
    )
    return layer if plan is None else _FrozenConvolution(layer, plan)
