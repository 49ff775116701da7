"""The fit of a lag model, and its update from a stream."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sknl._core.windows import Windows
from sknl._models.batch import Batch
from sknl._models.lag_model import FoldPerceptrons, LagModel
from sknl._models.linalg import solve_ridge
from sknl._training.dataset import WeightedDataset
from sknl._training.inference import evaluate_rows
from sknl._training.regression.linear import Fold, LinearProblem, fit_linear
from sknl._training.regression.perceptrons import fit_view_weights, train_perceptrons
from sknl._training.regression.settings import SETTINGS
from sknl._training.stages import TrainingRun
from sknl._windows.folds import estimate_independent_row_count, get_held_out_folds

# A large dataset is sampled in segments of consecutive rows, for the prewhitening.
_SEGMENT_SIZE = 8
_MAX_BATCH_ELEMENTS = 2**18


@dataclass(frozen=True)
class LagFit:
    """The predictions of a lag model for the rows of `sample`, in raw units.

    Attributes
    ----------
    folds : list of Fold
        Positions in `sample`.
    held_out : ndarray of shape (rows, targets)
        The prediction of the fold that tests the row, or NaN.
    linear : ndarray of shape (rows, targets)
        The linear term of the final model.
    """

    sample: WeightedDataset
    folds: list[Fold]
    held_out: np.ndarray
    linear: np.ndarray


def evaluate_dataset(
    function: Callable[[Batch], tuple[Tensor, ...]],
    dataset: WeightedDataset,
    device: str,
    max_elements: int = _MAX_BATCH_ELEMENTS,
) -> list[np.ndarray]:
    """Return the float64 outputs of `function` for unpadded, imputed batches."""

    def evaluate_batch(x: Tensor) -> dict[str, Tensor]:
        batch = Batch(x) if dataset.imputer is None else dataset.imputer(Batch(x))
        return {str(index): output for index, output in enumerate(function(batch))}

    outputs = evaluate_rows(
        evaluate_batch, dataset.get_rows(), max_elements, device, dataset.index
    )
    return [output.astype(float) for output in outputs.values()]


def count_independent_rows(dataset: WeightedDataset) -> float:
    """Return the number of disjoint windows with as many samples as `dataset`."""
    return estimate_independent_row_count(dataset.get_rows(), dataset.index)


def fit_lag_model(model: LagModel, run: TrainingRun, step_count: int) -> LagFit:
    """Cross-validate and fit `model`, with `step_count` steps for its perceptrons."""
    config = model.config
    sample = _select_sample(run.dataset, config.linear_size)
    folds = get_held_out_folds(sample.get_rows(), sample.index, None, config.fold_count)
    model.features.initialize_from_sample(sample.draw_batch(run.rng, run.device))
    features, extremes = evaluate_dataset(
        lambda batch: model.features(batch.values), sample, run.device
    )
    targets, weights = sample.targets, sample.weights
    predecessors = _find_predecessors(sample)
    fits = [
        fit_linear(
            LinearProblem(features, y, weights, predecessors, config.component_count),
            folds,
            SETTINGS.linear,
        )
        for y in targets.T
    ]
    coefficients, intercepts = (np.stack(x, -1) for x in zip(*fits, strict=True))
    predictions = features @ coefficients + intercepts[:, None]
    held_out = np.full_like(targets, np.nan)
    for index, (_, test) in enumerate(folds):
        held_out[test] = predictions[index, test]
    model.coefficients.copy_(torch.from_numpy(coefficients[-1]))
    model.intercept.copy_(torch.from_numpy(intercepts[-1]))
    model.residual_scale.zero_()
    fit = LagFit(sample, folds, held_out, predictions[-1])
    if model.perceptrons is not None and folds:
        head = FoldPerceptrons(config, targets.shape[1])
        # With fewer folds than perceptrons, the folds repeat.
        fold_index = np.arange(config.fold_count) % len(folds)
        index_weight = np.hstack(list(coefficients[fold_index]))
        index_weight /= np.abs(index_weight).max(0).clip(min=np.finfo(float).tiny)
        head.index_weight.copy_(torch.from_numpy(index_weight))
        inputs = head.gather_inputs(
            torch.from_numpy(features), torch.from_numpy(extremes).float()
        )
        residuals = targets - predictions[fold_index]
        scale = _fit_perceptrons(head, fit, inputs, residuals, step_count, run.rng)
        model.perceptrons.load_state_dict(head.state_dict())
        model.residual_scale.copy_(torch.from_numpy(scale))
    _reset_moments(model, features, weights * len(run.dataset) / weights.sum())
    return fit


def update_lag_model(model: LagModel, run: TrainingRun) -> np.ndarray:
    """Add the rows of `run` by recursive least squares; return their linear term."""
    dataset, size = run.dataset, model.config.linear_size
    if run.is_initial_fit:
        model.features.initialize_from_sample(dataset.draw_batch(run.rng, run.device))
    features, linear, predictions = evaluate_dataset(
        lambda batch: (model.features(batch.values)[0], *model(batch.values)),
        dataset,
        run.device,
    )
    # The perceptrons are fixed, so the linear term accounts for the remainder.
    _add_moments(
        model, features, dataset.targets - (predictions - linear), dataset.weights
    )
    scatter, cross_moments = model.moments[:, :size], model.moments[:, size:]
    coefficients = solve_ridge(scatter, cross_moments, _get_stream_penalty(model))
    model.coefficients.copy_(coefficients)
    model.intercept.copy_(model.mean[size:] - model.mean[:size] @ coefficients)
    return features @ coefficients.cpu().numpy() + model.intercept.cpu().numpy()


def _select_sample(dataset: WeightedDataset, feature_count: int) -> WeightedDataset:
    """Return equally spaced segments of rows, whose features fit in memory."""
    fraction = SETTINGS.max_sample_elements / (feature_count * len(dataset))
    # The golden ratio prevents aliasing with a period of the rows.
    phase = np.arange(len(dataset)) // _SEGMENT_SIZE * (math.sqrt(5) - 1) / 2 % 1
    return dataset.select(phase < fraction).normalize_weights()


def _find_predecessors(sample: WeightedDataset) -> np.ndarray:
    """Return the position of the previous row of the same run, or -1."""
    rows, is_consecutive = sample.get_rows(), np.diff(sample.index) == 1
    if isinstance(rows, Windows):
        is_consecutive &= np.diff(rows.run[sample.index]) == 0
        is_consecutive &= np.diff(rows.start[sample.index]) > 0
    return np.append(-1, np.where(is_consecutive, np.arange(len(sample) - 1), -1))


def _fit_perceptrons(
    head: FoldPerceptrons,
    fit: LagFit,
    inputs: Tensor,
    residuals: np.ndarray,
    step_count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Fit `residuals` (folds, rows, targets), and return their scale.

    The held-out predictions of `head` are added to ``fit.held_out``.
    """
    sample = fit.sample
    weights = np.zeros((len(sample), len(residuals)))
    test_fold = np.full(len(sample), -1)
    for index, (train, test) in enumerate(fit.folds):
        weights[train, index :: len(fit.folds)] = sample.weights[train, None]
        test_fold[test] = index
    tested = np.flatnonzero(test_fold >= 0)
    scale = np.sqrt(np.average(residuals**2, 1, sample.weights).mean(0))
    standardized = residuals.swapaxes(0, 1) / scale.clip(min=np.finfo(float).tiny)
    scores = train_perceptrons(
        head, inputs, standardized, weights, step_count, SETTINGS.perceptron, rng
    )[tested, :, test_fold[tested]]
    view_weights = fit_view_weights(
        scores,
        standardized[tested, test_fold[tested]],
        sample.weights[tested],
        test_fold[tested],
    )
    head.view_weights.copy_(torch.from_numpy(view_weights))
    fit.held_out[tested] += scale * (scores * view_weights).sum(1)
    return scale


def _reset_moments(model: LagModel, features: np.ndarray, weights: np.ndarray) -> None:
    """Set the moments so that their ridge solution is the current linear term."""
    for buffer in (model.moments, model.mean, model.total_weight):
        buffer.zero_()
    linear = features @ model.coefficients.cpu().numpy() + model.intercept.cpu().numpy()
    _add_moments(model, features, linear, weights)
    penalty_term = _get_stream_penalty(model)[:, None] * model.coefficients
    model.moments[:, model.config.linear_size :] += penalty_term


def _add_moments(
    model: LagModel, features: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> None:
    """Merge the mean and the scatter matrix of new rows into those of `model`."""
    size = model.config.linear_size
    rows = model.mean.new_tensor(np.hstack([features, targets]))
    row_weights = model.mean.new_tensor(weights)
    new_weight = row_weights.sum()
    mean = row_weights @ rows / new_weight
    rows -= mean
    shift, fraction = mean - model.mean, new_weight / (model.total_weight + new_weight)
    model.moments += rows[:, :size].T * row_weights @ rows
    model.moments += model.total_weight * fraction * shift[:size, None] * shift
    model.mean += fraction * shift
    model.total_weight += new_weight


def _get_stream_penalty(model: LagModel) -> Tensor:
    """Return a penalty per feature that vanishes as the rows outnumber the features."""
    scatter = model.moments.diagonal().view(-1, model.config.component_count)
    relative_penalty = (model.config.linear_size / model.total_weight) ** 2 + 1e-9
    penalty = relative_penalty * scatter.mean(0) + 1e-12 * model.total_weight
    return penalty.expand_as(scatter).flatten()
