"""Estimation of the window scorer from healthy rows, with held-out scores."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import stats
from torch import Tensor

from sknl._models.novelty_score import combine_novelty_terms
from sknl._models.window_scorer import WindowScorer, WindowScorerConfig
from sknl._models.window_statistics import select_statistics
from sknl._training.calibration import estimate_effective_sample_size
from sknl._training.residual_fit import (
    draw_segments,
    fit_residual_model,
    get_model_shape,
    initialize_scales,
)

#: Training and test positions.
Fold = tuple[NDArray[np.intp], NDArray[np.intp]]

# Added to the standard deviation of a statistic, which is 0 for a constant sensor.
_SCALE_FLOOR = 0.01
# The tail probability at which the scale of a mean matches its Student t distribution.
_TAIL_PROBABILITY = 1e-3
_MIN_DEGREES_OF_FREEDOM = 1.5
_MAX_BLOCK_ELEMENTS = 2**18
_MAX_CENTER_ROW_COUNT = 1024


class ScorerFit(NamedTuple):
    """A fitted scorer, and the scores of held-out rows in order of time."""

    scorer: WindowScorer
    held_out_scores: NDArray[np.float64]


@torch.no_grad()
def fit_window_scorer(
    z: Tensor,
    independent_row_count: float,
    get_folds: Callable[[NDArray[np.intp]], Sequence[Fold]],
    rng: np.random.Generator,
) -> ScorerFit:
    """Fit a scorer to scaled healthy windows (rows, sensors, time) in order of time.

    The residual model fits its training rows better than new ones, so the statistics
    are standardized by their values on held-out rows. `get_folds` maps the operating
    mode of every row to the folds for that.
    """
    row_count, _, length = z.shape
    segments = draw_segments(z, independent_row_count * length, rng)
    config = WindowScorerConfig(*get_model_shape(segments), select_statistics(length))
    scorer = WindowScorer(config)
    model = scorer.residual_model
    initialize_scales(model, segments)
    fit_residual_model(model, segments)
    final_state = {name: value.clone() for name, value in model.state_dict().items()}
    scale_factors = _compute_scale_factors(scorer, z)
    block_size = max(_MAX_BLOCK_ELEMENTS // z[0].numel(), 1)
    sample = z[:: -(-row_count // _MAX_CENTER_ROW_COUNT)].split(block_size)
    training_center = torch.cat([*map(scorer.compute_statistics, sample)]).mean(0)

    folds = get_folds(segments.mode.view(row_count, -1).mode(1).values.numpy())
    if not folds:
        raise ValueError(
            f"X has too few rows without overlap (n_samples={row_count}) to hold any "
            "out for the alarm threshold. Pass a longer recording, or shorter windows."
        )
    values = z.new_zeros((row_count, *scorer.scale.shape))
    is_held_out = np.zeros(row_count, bool)
    for train, test in folds:
        is_train = torch.from_numpy(np.isin(np.arange(row_count), train))
        fit_residual_model(model, segments.select(is_train[segments.row]))
        for block in torch.from_numpy(test).split(block_size):
            values[block] = scorer.compute_statistics(z[block])
        is_held_out[test] = True
    model.load_state_dict(final_state)

    is_mean = [[statistic.function == "mean"] for statistic in config.statistics]

    def fit_standardization(reference: Tensor) -> None:
        center = reference.mean(0)
        deviation = (reference - center).square().mean(0).sqrt()
        lower_center = center.where(torch.tensor(is_mean), training_center)
        scorer.lower_center.copy_(lower_center.minimum(center))
        scorer.upper_center.copy_(center)
        scorer.scale.copy_((deviation + _SCALE_FLOOR) * scale_factors)

    # The standardization is fitted too, so it is also estimated without the test rows.
    scores = np.zeros(row_count)
    for _, test in folds:
        reference = np.setdiff1d(np.flatnonzero(is_held_out), test)
        fit_standardization(values[reference if len(reference) else test])
        terms = scorer.compute_terms(values[test])
        scores[test] = combine_novelty_terms(terms, config.saturation).numpy()
    fit_standardization(values[is_held_out])
    return ScorerFit(scorer, scores[is_held_out])


def _compute_scale_factors(scorer: WindowScorer, z: Tensor) -> Tensor:
    """Return the (statistics, sensors) multipliers of the standard deviations.

    A slow or drifting sensor has few independent values in training, so it has not
    shown its range. Its means and the variance of its level are scaled as Student t
    variables with that few degrees of freedom.
    Half the effective sample size is used, because the estimate is biased
    upwards for a series that is not much longer than its autocorrelation time.
    """
    level = scorer.residual_model.whiten(z[..., -1:])[0]
    sample_size = estimate_effective_sample_size(level[..., 0].numpy())
    degrees = np.maximum(sample_size / 2 - 1, _MIN_DEGREES_OF_FREEDOM)
    inflation = stats.t.isf(_TAIL_PROBABILITY, degrees) / stats.norm.isf(
        _TAIL_PROBABILITY
    )
    factors = [
        inflation ** (statistic.function == "mean" or statistic.residual == "level")
        / statistic.weight
        for statistic in scorer.config.statistics
    ]
    return torch.from_numpy(np.stack(factors))
