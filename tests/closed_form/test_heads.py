"""The ridge head, the forests and their combination, against scikit-learn."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from sknl._models.closed_form.ensemble import ShiftDetector
from sknl._models.closed_form.heads import RidgeHead
from sknl._training.closed_form.combination import (
    compute_relative_weights,
    fit_inverse_temperatures,
    fit_shift_detector,
)
from sknl._training.closed_form.evidence import Sample
from sknl._training.closed_form.forest import fit_forests, predict_held_out
from sknl._training.closed_form.ridge import fit_ridge


def create_sample(targets, weights=None):
    """Return two folds of halves, with a gap of four rows."""
    rows, half = torch.arange(len(targets)), len(targets) // 2
    folds = [(rows[half + 4 :], rows[:half]), (rows[: half - 4], rows[half:])]
    weights = torch.ones(len(rows)) if weights is None else weights
    return Sample(targets, weights, rows, folds)


def create_normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def test_ridge_matches_weighted_refits_without_gap_rows():
    features, weights = create_normal(60, 20), torch.linspace(0.5, 1.5, 60)
    targets = features[:, :2] + create_normal(60, 2, seed=1) + 3
    sample, head = create_sample(targets, weights), RidgeHead(20, 2, 6.0)

    estimates = fit_ridge(head, features.clone(), torch.full((20,), 0.05), sample)

    design = (head.standardizer(features) * 0.05**0.5).numpy()

    def predict_reference(penalty, train, test):
        model = Ridge(penalty).fit(design[train], targets[train], weights[train])
        return model.predict(design[test])

    def predict_folds(penalty):
        return np.vstack([predict_reference(penalty, *fold) for fold in sample.folds])

    penalty = min(
        np.logspace(-3, 1, 9),
        key=lambda p: (
            weights.numpy() @ ((predict_folds(p) - targets.numpy()) ** 2).sum(1)
        ),
    )
    np.testing.assert_allclose(estimates, predict_folds(penalty), atol=1e-3)
    expected = predict_reference(penalty, slice(None), slice(None))
    np.testing.assert_allclose(head(features), expected, atol=1e-3)


@pytest.mark.parametrize("class_count", [2, 12])
def test_forests_use_only_their_feature_set(class_count):
    labels = torch.arange(240) % class_count
    informative = labels[:, None] + 0.05 * create_normal(240, 3)
    sample = create_sample(torch.eye(class_count)[labels])
    feature_sets = [create_normal(240, 5, seed=1), informative]

    estimates = predict_held_out(feature_sets, sample, np.random.default_rng(0))

    accuracies = (estimates.argmax(2) == labels).float().mean(1)
    assert accuracies[0] < 1 / class_count + 0.15
    assert accuracies[1] == 1
    np.testing.assert_allclose(estimates.sum(2), 1, atol=1e-5)


def test_forest_is_continuous_at_threshold():
    features = torch.tensor([[-1.0], [1.0]])
    head = fit_forests(
        [features], torch.eye(2), torch.ones(2), np.random.default_rng(0), 1
    )
    threshold = head.threshold[head.roots.long()]
    outputs = head(threshold + torch.tensor([[-0.2], [-1e-6], [1e-6], [0.2]]))[:, 0, 1]
    np.testing.assert_allclose(outputs, [0, 0.5, 0.5, 1], atol=0.01)


def test_forest_leaves_hold_weighted_means():
    targets, weights = torch.tensor([[0.0], [4.0]]), torch.tensor([3.0, 1.0])
    head = fit_forests(
        [torch.ones(2, 1)], targets, weights, np.random.default_rng(0), 3
    )
    np.testing.assert_allclose(head(torch.ones(1, 1)), [[[1.0]]], rtol=1e-6)


def test_temperature_recovers_scale_of_logits():
    logits = 2 * create_normal(4000, 3)
    generator = torch.Generator().manual_seed(1)
    labels = torch.multinomial(logits.softmax(1), 1, generator=generator)[:, 0]
    sample = create_sample(torch.eye(3)[labels])
    factors = fit_inverse_temperatures(logits / 5, sample, (3,))
    np.testing.assert_allclose(factors, 5, rtol=0.12)


def test_weights_follow_errors_of_each_target():
    sample = create_sample(torch.zeros(100, 2))
    estimates = torch.eye(2)[:, None].expand(2, 100, 2)
    weights = compute_relative_weights(estimates, torch.ones(2, 2), sample, ())
    smaller = (0.11 / 1.11) ** 4
    np.testing.assert_allclose(weights, [[smaller, 1], [1, smaller]], rtol=1e-4)


def test_shift_is_zero_for_most_rows_of_training_distribution():
    detector, features = ShiftDetector(200, 16, 6.0), create_normal(200, 16)
    sample = create_sample(torch.zeros(200, 1))
    fit_shift_detector(detector, features, sample, np.random.default_rng(0))
    new_features = create_normal(500, 16, seed=1)
    assert (detector(new_features) == 0).float().mean() > 0.85
    assert detector(new_features + 4).min() > 1
