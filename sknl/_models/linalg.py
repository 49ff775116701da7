"""Small linear algebra routines that run on any device."""

import torch
from torch import Tensor
from torch.nn import functional


def solve_ridge(gram: Tensor, moments: Tensor, penalty: float | Tensor) -> Tensor:
    """Return the solution of ``(gram + penalty * I) @ coefficients = moments``."""
    regularized_gram = gram.clone()
    regularized_gram.diagonal().add_(penalty)
    return torch.linalg.solve(regularized_gram, moments)


def compute_whitening_matrix(centered: Tensor, penalty: float) -> Tensor:
    """Return the ZCA whitening matrix of (samples, channels), on their correlations.

    `penalty` is added to the eigenvalues of the correlation matrix.
    """
    covariance = centered.T @ centered / len(centered)
    deviation = covariance.diagonal().sqrt()
    is_constant = deviation < 1e-6
    deviation = deviation.where(~is_constant, 1).clamp(min=1e-3)
    correlation = covariance / deviation / deviation[:, None] + is_constant.diag()
    values, vectors = torch.linalg.eigh(correlation)
    return vectors / (values.clamp(min=0) + penalty).sqrt() @ vectors.T / deviation


def run_kmeans(points: Tensor, centers: Tensor, iteration_count: int = 10) -> Tensor:
    """Refine `centers` by Lloyd's algorithm, deterministically."""
    for _ in range(iteration_count):
        nearest = torch.cdist(points, centers).argmin(1)
        membership = functional.one_hot(nearest, len(centers)).to(points.dtype).T
        counts = membership.sum(1, keepdim=True)
        centers = torch.where(counts > 0, membership @ points / counts, centers)
    return centers
