"""The shapes and initial values of a layer's exponents, for every structure."""

import math
from collections.abc import Sequence
from typing import Literal, cast

import torch
from numpy.typing import ArrayLike
from torch import Tensor

Structure = Literal["elementwise", "position", "channel", "bilinear", "full"]
ExponentValues = ArrayLike | Tensor | Sequence[ArrayLike | Tensor]

#: Structures whose exponents are matrices, which couple the values of a field.
MATRIX_STRUCTURES = ("bilinear", "full")
#: Maximum number of exponents in one layer. Training this many takes about 10 GB.
MAX_EXPONENTS = 200_000_000


def compute_initial_offsets(
    exponents: ExponentValues,
    structure: Structure,
    per_filter: bool,
    weight_shape: Sequence[int],
) -> list[Tensor]:
    """Return `exponents` minus the identity, broadcast to the structure's shapes."""
    shapes = _get_exponent_shapes(structure, per_filter, weight_shape)
    factors = _split_factors(exponents) if structure == "bilinear" else [exponents]
    is_matrix = structure in MATRIX_STRUCTURES
    offsets = []
    for factor, shape in zip(factors, shapes, strict=True):
        values = torch.as_tensor(factor, dtype=torch.float64, device="cpu").detach()
        identity = torch.eye(shape[-1], device="cpu") if is_matrix else 1
        if values.ndim == 0:
            values = values * identity
        is_broadcastable = values.ndim <= len(shape) and all(
            size in (1, target_size)
            for size, target_size in zip(values.shape[::-1], shape[::-1], strict=False)
        )
        if not is_broadcastable or not values.isfinite().all():
            raise ValueError(
                f"exponents must be finite and broadcast to {shape} for structure="
                f"{structure!r} with per_filter={per_filter}; got shape "
                f"{tuple(values.shape)}."
            )
        offsets.append((values - identity).expand(shape))
    return offsets


def _get_exponent_shapes(
    structure: Structure, per_filter: bool, weight_shape: Sequence[int]
) -> list[tuple[int, ...]]:
    filters, channels, *kernel_size = weight_shape
    filters, taps = filters if per_filter else 1, math.prod(kernel_size)
    shapes_by_structure: dict[str, list[tuple[int, ...]]] = {
        "elementwise": [(filters, channels, *kernel_size)],
        "position": [(filters, 1, *kernel_size)],
        "channel": [(filters, channels, *[1] * len(kernel_size))],
        "bilinear": [(filters, taps, taps), (filters, channels, channels)],
        "full": [(filters, channels * taps, channels * taps)],
    }
    exponent_count = sum(map(math.prod, shapes_by_structure[structure]))
    if exponent_count > MAX_EXPONENTS:
        raise ValueError(
            f"structure={structure!r} with per_filter={per_filter} needs "
            f"{exponent_count:,} exponent parameters; the limit is {MAX_EXPONENTS:,}. "
            'Use per_filter=False, or one of the structures "bilinear", '
            '"elementwise", "channel" and "position", in descending order of size.'
        )
    return shapes_by_structure[structure]


def _split_factors(exponents: ExponentValues) -> list[ExponentValues]:
    """Return the two factors of the bilinear structure, from a pair or a scalar."""
    if isinstance(exponents, tuple | list) and len(exponents) == 2:
        return list(exponents)
    if torch.as_tensor(exponents, device="cpu").ndim:
        raise ValueError(
            'For structure="bilinear", exponents must be a number or a pair of '
            "matrices, (positions x positions, channels x channels)."
        )
    exponent = cast(float, exponents)
    root = math.sqrt(abs(exponent))
    return [math.copysign(root, exponent), root]
