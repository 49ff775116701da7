"""Estimation of the novelty score and threshold of a hyper basis classifier."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sknl._core.windows import Windows
from sknl._models.novelty import NoveltyScorer
from sknl._training.calibration import estimate_threshold, get_time_order
from sknl._training.feature_cache import Memory
from sknl._training.hyper_basis_stages import (
    MIN_ROWS_PER_CLASS,
    get_features,
    get_hyper_basis_head,
)
from sknl._training.stages import TrainingRun
from sknl._windows.folds import estimate_independent_row_count, get_held_out_folds

_FOLD_COUNT = 10
# At these numbers of independent rows per class, the variance of new runs is assumed to
# be at most twice that of held-out rows. The excess falls with the squared number. Both
# were chosen on simulated reactor runs.
_TRAINED_ENCODER_ROW_COUNT = 15
_SINGLE_RUN_ROW_COUNT = 50
# The number of classes, nearest to another class, that bound the variation of runs.
_NEAREST_CLASS_COUNT = 3


@torch.no_grad()
def fit_novelty_scorer(
    run: TrainingRun, false_alarm_rate: float, memory: Memory
) -> None:
    """Estimate the statistics of each class, and the threshold."""
    head = get_hyper_basis_head(run.network)
    if not isinstance(head.novelty, NoveltyScorer):
        return
    features, rows = get_features(run, memory), run.dataset.get_rows()
    numbered = replace(features, index=np.arange(len(features)))
    positions = numbered.draw_sample(run.rng, MIN_ROWS_PER_CLASS).index
    positions = positions[get_time_order(rows, run.dataset.index[positions])]
    index, batch = (
        run.dataset.index[positions],
        features.get_batch(positions, run.device),
    )
    scorer, z = head.novelty, head.embed_features(batch.values)
    labels = batch.get_targets()[:, 0]
    label_array = labels.cpu().numpy()

    standard_scores, is_held_out = torch.empty_like(z), np.zeros(len(z), bool)
    for train, test in get_held_out_folds(rows, index, label_array, _FOLD_COUNT):
        scorer.reset_statistics(z[train], labels[train])
        standard_scores[test] = scorer.compute_standard_scores(z[test])
        is_held_out[test] = True
    scorer.reset_statistics(z, labels)
    if not is_held_out.any():
        standard_scores, is_held_out = scorer.compute_standard_scores(z), ~is_held_out
    held_out_row_count = estimate_independent_row_count(rows, index[is_held_out])

    def estimate_scaled_threshold(factor: float) -> float:
        scores = scorer.combine_standard_scores(factor * standard_scores[is_held_out])
        return estimate_threshold(
            scores.cpu().numpy(),
            scorer.config.saturation,
            false_alarm_rate,
            held_out_row_count,
            label_array[is_held_out],
        )

    threshold = estimate_scaled_threshold(1.0)
    class_count = len(np.unique(label_array))
    variance_ratio = _get_max_variance_ratio(run, class_count)
    if variance_ratio > 1 and class_count > 1:
        # Of two upper bounds on the variation of new runs, use the tighter.
        bound = max(
            estimate_scaled_threshold(variance_ratio**0.5),
            _compute_between_class_threshold(scorer, z, labels, false_alarm_rate),
        )
        threshold = min(threshold, bound)
    scorer.set_threshold(threshold)


def _get_max_variance_ratio(run: TrainingRun, class_count: int) -> float:
    """Return a bound on the variance of new runs, relative to that of held-out rows.

    Held-out rows vary less if they come from the runs that the statistics come from, or
    if the encoder has trained on them.
    """
    rows, index = run.dataset.get_rows(), run.dataset.index
    row_count = estimate_independent_row_count(rows, index)
    if isinstance(rows, Windows):
        has_single_runs = len(np.unique(rows.run[index])) < 2 * class_count
    else:
        has_single_runs = row_count < len(index) / 2
    if has_single_runs:
        reference_row_count = _SINGLE_RUN_ROW_COUNT
    elif run.network.encoder.is_trained_from_scratch:
        reference_row_count = _TRAINED_ENCODER_ROW_COUNT
    else:
        return 1.0
    return 1 + (reference_row_count * class_count / row_count) ** 2


def _compute_between_class_threshold(
    scorer: NoveltyScorer, z: Tensor, labels: Tensor, false_alarm_rate: float
) -> float:
    """Return the threshold at which the most similar classes accept one another.

    Runs of different classes differ by the variation between runs and by more, so this
    bounds the variation even if every class has a single run.
    """
    scores = scorer.combine_standard_scores(scorer.compute_standard_scores(z, labels))
    classes = labels.unique()
    medians = torch.stack([scores[labels == label].median() for label in classes])
    nearest = classes[medians.argsort(descending=True)[:_NEAREST_CLASS_COUNT]]
    return float(scores[torch.isin(labels, nearest)].quantile(false_alarm_rate))


@torch.no_grad()
def update_novelty_scorer(
    run: TrainingRun, false_alarm_rate: float, memory: Memory
) -> None:
    """Update the statistics and the threshold with the next rows of a stream."""
    head = get_hyper_basis_head(run.network)
    if not isinstance(head.novelty, NoveltyScorer):
        return
    batch = get_features(run, memory).draw_batch(run.rng, run.device)
    z = head.embed_features(batch.values)
    head.novelty.update_statistics(z, batch.get_targets()[:, 0], false_alarm_rate)
