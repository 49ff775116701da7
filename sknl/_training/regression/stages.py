"""The stages that wrap the training of the network of a regressor."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sknl._models.batch import Batch
from sknl._models.regression_task import RegressionTask
from sknl._training.dataset import WeightedDataset
from sknl._training.regression.lag_fit import (
    LagFit,
    count_independent_rows,
    evaluate_dataset,
    fit_lag_model,
    update_lag_model,
)
from sknl._training.regression.settings import SETTINGS
from sknl._training.stages import Stage, TrainingRun
from sknl._windows.folds import get_held_out_folds

# The intervals use all folds of the lag model, unless the network reduces its squared
# error below this fraction.
_MIN_ERROR_RATIO = 0.8
_MAX_EVALUATION_ROW_COUNT = 2048
# A saturated value is at least this many times as frequent as the mean of the others.
_MIN_SATURATION_RATIO, _MIN_DISTINCT_COUNT = 5, 10


def get_regression_task(run: TrainingRun) -> RegressionTask:
    """Return the task of the network of `run`."""
    task = run.network.task
    assert isinstance(task, RegressionTask)
    return task


def fit_regressor(
    run: TrainingRun, network_stages: Sequence[Stage], perceptron_step_count: int
) -> None:
    """Fit the lag model and the network, then combine and calibrate them.

    The network first trains without the last fold, which determines its weight.
    """
    task, dataset = get_regression_task(run), run.dataset
    if task.lag_model is None:
        folds = get_held_out_folds(
            dataset.get_rows(), dataset.index, None, SETTINGS.fold_count
        )
        no_predictions = np.full_like(dataset.targets, np.nan)
        fit = LagFit(dataset, folds, no_predictions, dataset.targets)
    else:
        fit = fit_lag_model(task.lag_model, run, perceptron_step_count)
    _set_ranges(task, dataset.targets, fit.linear, run.is_initial_fit)
    if not fit.folds or not run.is_initial_fit:
        # After a warm start, no row is known to be new to the network.
        _run_stages(run, network_stages)
        if run.is_initial_fit:
            task.network_weight.fill_(SETTINGS.prior_weight)
        elif fit.folds and task.network_weight.max() < 0.5:
            _calibrate(task, fit.sample, fit.held_out)
        return
    test = fit.folds[-1][1]
    refit_epoch_count = int(SETTINGS.refit_epoch_fraction * run.config.epoch_count)
    _run_stages(
        replace(
            run,
            dataset=_select_training_rows(dataset, fit),
            config=replace(
                run.config, epoch_count=run.config.epoch_count - refit_epoch_count
            ),
        ),
        network_stages,
    )
    _calibrate(task, fit.sample, _combine_members(run, fit, test))
    # Refitting an ensemble on many rows is too slow relative to its benefit.
    if task.network_weight.max() >= SETTINGS.min_refit_weight and (
        run.network.ensemble is None or len(dataset) <= SETTINGS.max_refit_row_count
    ):
        config = replace(run.config, epoch_count=max(refit_epoch_count, 1))
        _run_stages(replace(run, config=config, is_initial_fit=False), network_stages)


def update_regressor(run: TrainingRun, network_stages: Sequence[Stage]) -> None:
    """Weight the members by their errors on the new rows, then train both on them."""
    task, dataset = get_regression_task(run), run.dataset
    linear = dataset.targets
    if task.lag_model is not None:
        if not run.is_initial_fit:
            _update_network_weight(run)
        linear = update_lag_model(task.lag_model, run)
    _set_ranges(task, dataset.targets, linear, run.is_initial_fit)
    _run_stages(run, network_stages)


def _run_stages(run: TrainingRun, stages: Sequence[Stage]) -> None:
    for stage in stages:
        stage(run)


def _select_training_rows(dataset: WeightedDataset, fit: LagFit) -> WeightedDataset:
    """Return the rows of `dataset` among the training rows of the last fold."""
    is_training = np.zeros(len(fit.sample) + 1, bool)
    is_training[fit.folds[-1][0]] = True
    before = np.searchsorted(fit.sample.index, dataset.index, "right") - 1
    after = np.searchsorted(fit.sample.index, dataset.index)
    return dataset.select(is_training[before] & is_training[after]).normalize_weights()


def _predict_members(run: TrainingRun, dataset: WeightedDataset) -> list[np.ndarray]:
    """Return the predictions of the lag model and of the network."""
    network, task = run.network, get_regression_task(run)

    def predict_batch(batch: Batch) -> tuple[Tensor, Tensor]:
        outputs = None if network.head is None else network(batch).scores
        if network.ensemble is not None:
            outputs = network.ensemble(batch, outputs)
        assert outputs is not None
        return task.predict_members(outputs, batch)

    max_elements = network.max_batch_elements
    return evaluate_dataset(predict_batch, dataset, run.device, max_elements)


def _combine_members(run: TrainingRun, fit: LagFit, test: np.ndarray) -> np.ndarray:
    """Set the weight of the network, and return the held-out predictions, or NaN."""
    task = get_regression_task(run)
    test = test[:: -(-len(test) // _MAX_EVALUATION_ROW_COUNT)]
    rows, held_out = fit.sample.select(test), fit.held_out.copy()
    predictions = _predict_members(run, rows)[1]
    if task.lag_model is None:
        held_out[test] = predictions
        return held_out
    differences, errors = predictions - held_out[test], rows.targets - held_out[test]
    disagreement, covariance, lag_error = (
        np.average(product, 0, rows.weights)
        for product in (differences**2, differences * errors, errors**2)
    )
    # The posterior mean of the least-squares weight under a normal prior.
    tiny = np.finfo(float).tiny
    noise = (lag_error - covariance**2 / (disagreement + tiny)).clip(min=0)
    penalty = noise / count_independent_rows(rows) / SETTINGS.prior_deviation**2
    weight = covariance + penalty * SETTINGS.prior_weight
    weight = (weight / (disagreement + penalty + tiny)).clip(0, 1)
    task.network_weight.copy_(torch.from_numpy(weight))
    task.disagreement.copy_(torch.from_numpy(disagreement))
    combined = held_out[test] + weight * differences
    error = np.average((rows.targets - combined) ** 2, 0, rows.weights)
    if (error < _MIN_ERROR_RATIO * lag_error).any():
        held_out[:] = np.nan
    held_out[test] = combined
    return held_out


def _update_network_weight(run: TrainingRun) -> None:
    """Update the least-squares weight by exponentially weighted moments."""
    task, rows = get_regression_task(run), run.dataset
    rows = rows.select(slice(-_MAX_EVALUATION_ROW_COUNT, None))
    lag_predictions, predictions = _predict_members(run, rows)
    differences = predictions - lag_predictions
    disagreement, covariance = (
        task.scale.new_tensor(np.average(differences * factor, 0, rows.weights))
        for factor in (differences, rows.targets - lag_predictions)
    )
    rate = float(-np.expm1(-len(rows) / SETTINGS.stream_memory))
    covariance = (task.network_weight * task.disagreement).lerp(covariance, rate)
    task.disagreement.lerp_(disagreement, rate)
    task.network_weight.copy_((covariance / task.disagreement).nan_to_num().clamp(0, 1))


def _calibrate(
    task: RegressionTask, rows: WeightedDataset, held_out: np.ndarray
) -> None:
    is_tested = ~np.isnan(held_out[:, 0])
    rows = rows.select(is_tested)
    predictions = held_out[is_tested].clip(*task.bounds.cpu().numpy())
    task.calibration.fit_errors(
        predictions, rows.targets, rows.weights, count_independent_rows(rows)
    )


def _set_ranges(
    task: RegressionTask, targets: np.ndarray, linear: np.ndarray, is_initial: bool
) -> None:
    """Set or extend the ranges of `task`, and remove bounds that `targets` exceed."""
    for buffer, values in ((task.target_range, targets), (task.linear_range, linear)):
        values = values if is_initial else np.vstack([values, buffer.cpu().numpy()])
        buffer.copy_(torch.from_numpy(np.stack([values.min(0), values.max(0)])))
    signs = task.bounds.new_tensor([[-1], [1]])
    if is_initial:
        is_bound = np.stack([_detect_saturation(column) for column in targets.T], 1)
        is_bound &= _detect_overshoot(targets, linear)
        mask = torch.from_numpy(is_bound).to(signs.device)
    else:
        mask = task.bounds == task.target_range
    task.bounds.copy_(task.target_range.where(mask, signs * torch.inf))


def _detect_saturation(target: np.ndarray) -> np.ndarray:
    """Return whether the minimum and the maximum of `target` are point masses."""
    counts = np.unique(target, return_counts=True)[1]
    if len(counts) < _MIN_DISTINCT_COUNT:
        return np.zeros(2, bool)
    return counts[[0, -1]] >= max(
        SETTINGS.min_saturated_fraction * len(target),
        _MIN_SATURATION_RATIO * counts[1:-1].mean(),
    )


def _detect_overshoot(targets: np.ndarray, linear: np.ndarray) -> np.ndarray:
    """Return where the linear term exceeds the range of the targets.

    It does not if a point mass is only a steady state of a linear relation.
    """
    excess = np.stack([targets.min(0) - linear.min(0), linear.max(0) - targets.max(0)])
    return excess > 0.05 * targets.std(0)
