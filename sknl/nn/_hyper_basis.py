"""Hyper basis functions, after Bodyanskiy, Deineko, Hontsa and Zeleniy."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, get_args

import torch
from torch import Tensor, nn

Kernel = Literal["gaussian", "cauchy", "epanechnikov"]
Field = Literal["spherical", "diagonal", "low_rank", "full"]

#: The logarithm of a field's diagonal is clamped to plus or minus this.
MAX_LOG_DIAGONAL = 15.0
#: Maximum number of field parameters per layer. Training this many takes about 5 GB.
MAX_FIELD_PARAMETERS = 200_000_000

ArrayFunction = Callable[..., Any]


class KernelFunctions(NamedTuple):
    """A kernel as a function of d², and its derivative as a function of its value.

    Both use only arithmetic operators, so they accept NumPy arrays and tensors.
    """

    evaluate: ArrayFunction
    differentiate: ArrayFunction


KERNELS = {
    "gaussian": KernelFunctions(lambda d2: math.e**-d2, lambda value: -value),
    "cauchy": KernelFunctions(lambda d2: 1 / (1 + d2), lambda value: -value * value),
    "epanechnikov": KernelFunctions(lambda d2: 1 - d2, lambda value: -1.0),
}


class HyperBasis(nn.Module):
    """A layer of kernels on ellipsoidal receptive fields.

    Neuron ``l`` gives ``kernel(d2)``, where ``d2 = (x - c[l]) @ P[l] @ (x - c[l])``.
    The precision ``P[l] = diag(exp(log_diagonal[l])) + factor[l].T @ factor[l]`` is
    positive definite for all parameter values.

    Parameters
    ----------
    in_features : int
        The size of the last axis of the input.
    n_neurons : int
        The size of the last axis of the output.
    kernel : {"gaussian", "cauchy", "epanechnikov"}, default="gaussian"
        ``exp(-d2)``, ``1 / (1 + d2)`` or ``1 - d2``, which is not truncated.
    field : {"spherical", "diagonal", "low_rank", "full"}, default="low_rank"
        One width, a width per feature, those plus `rank` directions, or any
        ellipsoid. Only "full" needs batch × neurons × features of memory.
    rank : int, default=4
        The number of directions of a low-rank field.
    device, dtype : default=None
        As in torch's layers.

    Attributes
    ----------
    centres : Parameter of shape (n_neurons, in_features)
    log_diagonal : Parameter of shape (n_neurons, in_features or 1)
    factor : Parameter of shape (n_neurons, rank or in_features, in_features), or None

    See Also
    --------
    sknl.HBFNClassifier : A classifier built on this layer.

    Examples
    --------
    >>> from sknl.nn import HyperBasis
    >>> layer = HyperBasis(5, 3, kernel="cauchy")
    >>> layer(layer.centres).diagonal().round(decimals=4).tolist()
    [1.0, 1.0, 1.0]
    """

    def __init__(
        self,
        in_features: int,
        n_neurons: int,
        kernel: Kernel = "gaussian",
        field: Field = "low_rank",
        rank: int = 4,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        for name, value, options in [
            ("kernel", kernel, get_args(Kernel)),
            ("field", field, get_args(Field)),
        ]:
            if value not in options:
                raise ValueError(f"{name} must be one of {options}, got {value!r}.")
        if min(in_features, n_neurons, rank) < 1:
            raise ValueError(
                "in_features, n_neurons and rank must be at least 1; got "
                f"{in_features}, {n_neurons} and {rank}."
            )
        rank = {"low_rank": min(rank, in_features), "full": in_features}.get(field, 0)
        if (parameter_count := n_neurons * rank * in_features) > MAX_FIELD_PARAMETERS:
            raise ValueError(
                f"n_neurons={n_neurons}, field={field!r} and {in_features=} need "
                f"{parameter_count:,} parameters; the limit is "
                f"{MAX_FIELD_PARAMETERS:,}. Use fewer neurons, a low rank, or "
                "field='diagonal'."
            )
        self.in_features, self.n_neurons = in_features, n_neurons
        self.kernel, self.field = kernel, field

        def create_parameter(*shape: int) -> nn.Parameter:
            return nn.Parameter(
                torch.empty(n_neurons, *shape, device=device, dtype=dtype)
            )

        self.centres = create_parameter(in_features)
        self.log_diagonal = create_parameter(1 if field == "spherical" else in_features)
        self.factor = create_parameter(rank, in_features) if rank else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Sample the centres, and scale the fields to d² near 1 for N(0, 1) input."""
        nn.init.normal_(self.centres)
        nn.init.constant_(self.log_diagonal, -math.log(2 * self.in_features))
        if self.factor is not None:  # A zero factor has a zero gradient.
            nn.init.normal_(self.factor, std=0.1 / math.sqrt(self.factor[0].numel()))

    def extra_repr(self) -> str:
        sizes = f"{self.in_features}, {self.n_neurons}"
        return f"{sizes}, kernel={self.kernel!r}, field={self.field!r}"

    @property
    def precision(self) -> Tensor:
        """The float64 precision matrices, of shape (n_neurons, features, features)."""
        matrices = self._get_diagonal().expand_as(self.centres).double().diag_embed()
        if self.factor is None:
            return matrices
        return matrices + self.factor.double().mT @ self.factor.double()

    def _get_diagonal(self) -> Tensor:
        return self.log_diagonal.clamp(-MAX_LOG_DIAGONAL, MAX_LOG_DIAGONAL).exp()

    def squared_distances(self, x: Tensor) -> Tensor:
        """Map (..., in_features) to d² of shape (..., n_neurons)."""
        # Centering reduces the cancellation in the expanded square.
        origin = self.centres.detach().mean(0)
        x, centres = x - origin, self.centres - origin
        d2 = compute_diagonal_distances(x, centres, self._get_diagonal())
        if self.factor is not None:
            projections = (x @ self.factor.flatten(0, 1).T).unflatten(
                -1, self.factor.shape[:2]
            )
            projections = projections - (self.factor * centres[:, None]).sum(-1)
            d2 = d2 + (projections * projections).sum(-1)
        return d2

    def forward(self, x: Tensor) -> Tensor:
        """Map (..., in_features) to activations of shape (..., n_neurons)."""
        d2 = self.squared_distances(x)
        if self.kernel == "gaussian":  # Subnormal results would slow every product.
            d2 = d2.clamp(max=60)
        return KERNELS[self.kernel].evaluate(d2)


def compute_diagonal_distances(x: Tensor, centres: Tensor, diagonal: Tensor) -> Tensor:
    """Return ``sum(diagonal * (x - centre) ** 2)`` by three matrix products."""
    squares = x * x
    if diagonal.shape[1] == 1:
        squares = squares.sum(-1, keepdim=True)
    weighted_centres = diagonal * centres
    return (
        squares @ diagonal.T
        - 2 * (x @ weighted_centres.T)
        + (weighted_centres * centres).sum(1)
    ).relu()
