"""Robust ridge regression with relevance weights and autocorrelated errors."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from sknl._training.regression.settings import LinearSettings

#: Training and test positions.
Fold = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class LinearProblem:
    """The regression of one target.

    Attributes
    ----------
    features : ndarray of shape (rows, moments * components)
    predecessors : ndarray of shape (rows,)
        The position of the previous row in time, or -1.
    """

    features: np.ndarray
    target: np.ndarray
    weights: np.ndarray
    predecessors: np.ndarray
    component_count: int


class LinearFit(NamedTuple):
    """The solution for each fold, and last for all rows."""

    #: Of shape (folds + 1, features).
    coefficients: np.ndarray
    #: Of shape (folds + 1,).
    intercepts: np.ndarray


def fit_linear(
    problem: LinearProblem, folds: list[Fold], settings: LinearSettings
) -> LinearFit:
    """Return the mean of the candidates, weighted by their held-out errors."""
    features, target, weights = problem.features, problem.target, problem.weights
    solver = _PathSolver(problem, settings)
    subsets = [*(train for train, _ in folds), np.arange(len(target))]
    paths = [solver.solve_paths(subsets, 0.0, None)]
    default_index = settings.penalties.index(settings.default_penalty)
    residuals = solver.target - solver.features @ paths[0][-1, default_index]
    if folds:
        autocorrelations = [0.0]
        correlation = _compute_autocorrelation(residuals, problem.predecessors)
        if correlation >= settings.min_autocorrelation:
            autocorrelations += settings.autocorrelations
        paths += [solver.solve_paths(subsets, a, residuals) for a in autocorrelations]
    candidates = np.concatenate(paths, 1) * solver.inverse_scale
    intercepts, held_out_residuals = [], []
    for index, train in enumerate(subsets):
        candidate_residuals = target[:, None] - features @ candidates[index].T
        intercepts.append(np.average(candidate_residuals[train], 0, weights[train]))
        if index < len(folds):
            test = folds[index][1]
            held_out_residuals.append(candidate_residuals[test] - intercepts[-1])
    mixture = np.eye(candidates.shape[1])[default_index]
    if folds:
        test_weights = np.concatenate([weights[test] for _, test in folds])
        mixture = _compute_mixture(
            np.vstack(held_out_residuals), test_weights, settings
        )
    return LinearFit(mixture @ candidates, np.array(intercepts) @ mixture)


def _compute_mixture(
    residuals: np.ndarray, weights: np.ndarray, settings: LinearSettings
) -> np.ndarray:
    """Return a weight per candidate, given held-out `residuals` (rows, candidates)."""
    magnitudes = np.abs(residuals)
    # Without the limit, a few wrong targets would make all errors nearly equal.
    limit = settings.max_residual_ratio * np.median(magnitudes)
    errors = weights @ magnitudes.clip(max=limit) ** 2
    tolerance = settings.error_tolerance * errors.min() + 1e-20 * errors.max()
    excess = (errors - errors.min()) / max(tolerance, np.finfo(float).tiny)
    mixture = np.exp(-excess.clip(max=500))
    return mixture / mixture.sum()


def _compute_autocorrelation(values: np.ndarray, predecessors: np.ndarray) -> float:
    """Return the correlation of centered `values` with those of their predecessors."""
    pairs = np.flatnonzero(predecessors >= 0)
    norm = values @ values
    return float(values[pairs] @ values[predecessors[pairs]] / norm) if norm else 0.0


class _PathSolver:
    """Solves a centered problem, whose components have equal variance."""

    def __init__(self, problem: LinearProblem, settings: LinearSettings) -> None:
        self.problem, self.settings = problem, settings
        weights = problem.weights
        features = problem.features - np.average(problem.features, 0, weights)
        variance = np.average(features**2, 0, weights)
        variance = variance.reshape(-1, problem.component_count)
        scale = np.broadcast_to(variance.max(0) ** 0.5, variance.shape).ravel()
        # The input is robustly scaled, so a smaller variation is a rounding error.
        self.inverse_scale = (scale > 1e-7) / scale.clip(min=1e-7)
        self.features = features * self.inverse_scale
        self.target = problem.target - np.average(problem.target, 0, weights)

    def solve_paths(
        self,
        subsets: list[np.ndarray],
        autocorrelation: float,
        residuals: np.ndarray | None,
    ) -> np.ndarray:
        """Return coefficients of shape (subsets, penalties, features).

        Rows are prewhitened by `autocorrelation`. If there are `residuals`, they
        determine Huber weights.
        """
        weights = self.problem.weights
        table = np.column_stack([self.features, self.target])
        table = self._prewhiten(table, autocorrelation)
        if residuals is not None:
            magnitudes = np.abs(self._prewhiten(residuals, autocorrelation))
            threshold = self.settings.huber_threshold * np.median(magnitudes)
            if threshold > 0:
                weights = weights * threshold / magnitudes.clip(min=threshold)
        paths = []
        for subset in subsets:
            normalized_weights = weights[subset] / weights[subset].sum()
            rows = table[subset]
            rows -= normalized_weights @ rows
            rows *= np.sqrt(normalized_weights)[:, None]
            paths.append(self._solve_path(rows.T @ rows))
        return np.array(paths)

    def _prewhiten(self, values: np.ndarray, autocorrelation: float) -> np.ndarray:
        """Apply the Prais-Winsten transformation."""
        predecessors = self.problem.predecessors
        result = values - autocorrelation * values[predecessors]
        is_first = predecessors < 0
        result[is_first] = values[is_first] * np.sqrt(1 - autocorrelation**2)
        return result

    def _solve_path(self, covariance: np.ndarray) -> list[np.ndarray]:
        """Solve for each penalty, with the relevance that the previous one gives."""
        gram, moments = covariance[:-1, :-1], covariance[:-1, -1]
        component_count, floor = (
            self.problem.component_count,
            self.settings.min_relevance,
        )
        unit = max(gram.trace() / component_count, 1e-12)
        relevance, path = np.ones(len(gram)), []
        for penalty in self.settings.penalties:
            factor = cho_factor(
                gram + np.diag(penalty * unit / relevance), check_finite=False
            )
            path.append(cho_solve(factor, moments, check_finite=False))
            squares = path[-1].reshape(-1, component_count) ** 2
            if squares.any():
                norms = (np.sqrt(squares.sum(axis)) for axis in (1, 0))
                relevance = np.outer(*(n / n.mean() + floor for n in norms)).ravel()
        return path
