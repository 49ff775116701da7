"""The stage that fits the closed-form ensemble."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sknl._core.input_spec import InputSpec
from sknl._models.batch import Batch
from sknl._models.closed_form.ensemble import (
    FOREST_NAMES,
    MEMBER_NAMES,
    Ensemble,
)
from sknl._models.closed_form.heads import RidgeHead
from sknl._models.closed_form.multiscale import MultiscaleStack
from sknl._models.tasks import ClassificationTask, Task
from sknl._training.closed_form.combination import (
    compute_relative_weights,
    fit_inverse_temperatures,
    fit_shift_detector,
)
from sknl._training.closed_form.evidence import (
    Sample,
    create_sample,
    select_training_rows,
)
from sknl._training.closed_form.features import compute_features, initialize_multiscale
from sknl._training.closed_form.forest import fit_forests, predict_held_out
from sknl._training.closed_form.plan import plan_ensemble
from sknl._training.closed_form.ridge import fit_ridge
from sknl._training.dataset import WeightedDataset
from sknl._training.stages import TrainingRun
from sknl._windows.folds import estimate_independent_row_count

# The weights of the members and of the network, for equal held-out errors.
_PRIOR_WEIGHTS = {"spectral": 1.0, "quantile": 1.0, "multiscale": 3.0, "network": 2.0}
_MAX_NETWORK_ADVANTAGE = 3.0
# A member is dropped below these weights, relative to the best member. The spectral
# forest has a lower limit, because its weight grows for shifted input.
_MIN_RELATIVE_WEIGHTS = {"spectral": 0.01, "quantile": 0.1, "multiscale": 0.1}
# Windows are short below this length, and slide if each sample is in this many.
_MIN_WINDOW_LENGTH, _MIN_OVERLAP_FACTOR = 64, 3
# A forest with more outputs than this would need too many leaves.
_MAX_FOREST_OUTPUT_COUNT = 100
# The scale of a channel is at least its 95th percentile deviation divided by this.
_MAX_TAIL_RATIO = 2.0
# This scale maps any later reading of a channel that was constant in training to 0.
_CONSTANT_CHANNEL_SCALE = 1e30


def is_ensemble_useful(spec: InputSpec, dataset: WeightedDataset) -> bool:
    """Return whether the members justify their fit time in addition to a network.

    They do not for short windows that slide along a log. The network trains on every
    shift of those, and they are too short for a spectrum.
    """
    if not spec.layout.is_series:
        return False
    if spec.has_variable_length or dataset.rows.shape[-1] >= _MIN_WINDOW_LENGTH:
        return True
    row_count = estimate_independent_row_count(dataset.get_rows(), dataset.index)
    return len(dataset) < _MIN_OVERLAP_FACTOR * row_count


def fit_ensemble(run: TrainingRun, spec: InputSpec, has_unit_exponents: bool) -> None:
    """Fit the closed-form members, and attach them to the network."""
    network = run.network
    if network.head is None:
        sample = run.dataset.draw_batch(run.rng, run.device)
        network.task.initialize_from_sample(sample.get_targets())
    if isinstance(task := network.task, ClassificationTask):
        # The new ensemble also covers the classes that partial_fit inserted.
        task.config = replace(task.config, inserted_classes=())
    network.ensemble = build_ensemble(
        run.dataset, network.task, spec, has_unit_exponents, run.rng, run.device
    )


@torch.no_grad()
def build_ensemble(
    dataset: WeightedDataset,
    task: Task,
    spec: InputSpec,
    has_unit_exponents: bool,
    rng: np.random.Generator,
    device: str,
) -> Ensemble:
    """Return the ensemble for `dataset`, given an initialized `task`."""
    subset = select_training_rows(dataset)
    batch = subset.get_batch(slice(None), device)
    sample = create_sample(subset, task.to_target_matrix(batch.get_targets()))
    length = batch.values.shape[-1] if spec.layout.is_series else 1
    if batch.lengths is not None:
        length = int(batch.lengths.median())
    config = plan_ensemble(spec, length, len(subset), task, has_unit_exponents)
    ensemble = Ensemble(config).to(device)
    values = batch.get_nan_padded_values()
    ensemble.scaler.initialize_from_sample(values, _MAX_TAIL_RATIO)
    is_varying = (ensemble.scaler(values).abs() > 0).any(2).any(0)
    ensemble.scaler.scale[~is_varying] = _CONSTANT_CHANNEL_SCALE
    _fit_members(ensemble, batch, sample, rng)
    # The network trains on all rows, and the members only on the subset.
    ensemble.weights[-1] *= min(len(dataset) / len(subset), _MAX_NETWORK_ADVANTAGE)
    return ensemble.eval()


def _fit_ridge_member(
    ensemble: Ensemble,
    head: RidgeHead,
    batch: Batch,
    sample: Sample,
    rng: np.random.Generator,
) -> Tensor:
    """Fit the filters, the patches and their head; return its held-out estimates."""
    stack = ensemble.multiscale
    initialize_multiscale(stack, ensemble.scaler, batch, rng)
    features = compute_features(stack, ensemble.scaler, batch)
    module = stack.get_modules()[0]
    moment_count = module.config.moment_count
    # The higher moments together count as much as the mean, and the distances as much
    # as all responses.
    weights = features.new_ones(stack.feature_count).view(module.statistic_count, -1)
    weights[1:moment_count] /= max(moment_count - 1, 1)
    weights[-1] = weights[:-1].sum(0)
    return fit_ridge(head, features, weights.flatten() / weights.sum(), sample)


def _fit_members(
    ensemble: Ensemble, batch: Batch, sample: Sample, rng: np.random.Generator
) -> None:
    """Evaluate every member on the folds, and retain those with enough weight."""
    config, scaler = ensemble.config, ensemble.scaler
    assert ensemble.ridge is not None
    estimates = _fit_ridge_member(ensemble, ensemble.ridge, batch, sample, rng)[None]
    spectral_features = compute_features(ensemble.spectral, scaler, batch)
    level_features = spectral_features[:, : ensemble.spectral.level_count]
    fit_shift_detector(ensemble.shift_detector, level_features, sample, rng)
    feature_sets = {}
    if config.output_count <= _MAX_FOREST_OUTPUT_COUNT:
        quantiles = compute_features(ensemble.quantiles, scaler, batch)
        feature_sets = dict(
            zip(FOREST_NAMES, (spectral_features, quantiles), strict=True)
        )
        forest_estimates = predict_held_out([*feature_sets.values()], sample, rng)
        estimates = torch.cat([forest_estimates, estimates])
    factors = torch.ones_like(estimates.sum(1))
    if config.class_counts:
        factors = torch.stack(
            [
                fit_inverse_temperatures(e, sample, config.class_counts)
                for e in estimates
            ]
        )
    weights = compute_relative_weights(estimates, factors, sample, config.class_counts)
    retained = {
        name: index
        for index, name in enumerate(MEMBER_NAMES[-len(estimates) :])
        if weights[index].max() >= _MIN_RELATIVE_WEIGHTS[name]
    }
    ensemble.inverse_temperatures = factors[[*retained.values()]]
    # The network has no held-out estimates, and counts as equal to the best member.
    ensemble.weights = torch.stack(
        [_PRIOR_WEIGHTS[name] * weights[index] for name, index in retained.items()]
        + [torch.full_like(weights[0], _PRIOR_WEIGHTS["network"])]
    )
    config = replace(config, member_names=tuple(retained))
    if forest_inputs := [v for name, v in feature_sets.items() if name in retained]:
        ensemble.forest = fit_forests(
            forest_inputs, sample.targets, sample.weights, rng
        )
        config = replace(config, forest=ensemble.forest.config)
    if "multiscale" not in retained:
        config = replace(config, fine_scales=None, coarse_scales=None)
        ensemble.multiscale, ensemble.ridge = MultiscaleStack(), None
    ensemble.config = config
