"""The features, the linear regression and the view weights of the lag model."""

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from scipy.fft import dct

from sknl._core.input_spec import InputSpec, Layout
from sknl._models.lag_model import LagFeatures
from sknl._training.regression.linear import LinearProblem, fit_linear
from sknl._training.regression.perceptrons import fit_view_weights
from sknl._training.regression.settings import SETTINGS, plan_lag_model
from tests.regression.data import draw_autoregression


def plan_series(channel_count, length):
    spec = InputSpec(Layout.SERIES, (channel_count, length), "float64")
    return plan_lag_model(spec, length, True)


def fit_coefficients(features, target, predecessors):
    positions = np.arange(len(target))
    folds = [(np.setdiff1d(positions, test), test) for test in np.split(positions, 5)]
    problem = LinearProblem(
        features, target, np.ones(len(target)), predecessors, features.shape[1]
    )
    return fit_linear(problem, folds, SETTINGS.linear).coefficients[-1]


def test_features_match_scipy_and_numpy():
    x = np.random.default_rng(0).normal(size=(4, 2, 16))
    linear_features, extremes = LagFeatures(plan_series(2, 16))(torch.from_numpy(x))
    moments = np.concatenate([dct(x, norm="ortho") / 4, x[..., -2:]], 2)
    assert_allclose(linear_features, moments.swapaxes(1, 2).reshape(4, -1), atol=1e-12)
    expected = []
    for size in (1, 2, 4):
        means = sliding_window_view(x, size, 2).mean(3)
        deviations = np.abs(means - means.mean(2, keepdims=True))
        expected += [means.max(2), means.min(2), deviations.mean(2)]
    assert_allclose(extremes, np.hstack(expected), atol=1e-6)


@pytest.mark.parametrize("shape", [(1, 2), (1, 5001), (52, 32), (300, 9), (513, 4)])
def test_feature_count_is_bounded(shape):
    config = plan_series(*shape)
    linear_features, extremes = LagFeatures(config)(torch.zeros(1, *shape))
    assert linear_features.shape[1] == config.linear_size <= 512
    assert extremes.shape[1] == config.extreme_size


def test_prewhitening_reduces_the_error_under_a_slow_disturbance():
    rng, slopes, errors = np.random.default_rng(0), np.array([2, -1, 1.0]), []
    for _ in range(10):
        features = draw_autoregression(rng, (1000, 3), 0.9)
        target = features @ slopes + draw_autoregression(rng, 1000, 0.995)
        errors.append(
            [
                np.linalg.norm(fit_coefficients(features, target, previous) - slopes)
                for previous in (np.arange(-1, 999), np.full(1000, -1))
            ]
        )
    ordered_error, unordered_error = np.mean(errors, 0)
    assert ordered_error < 0.7 * unordered_error


def test_outliers_of_the_target_barely_change_the_slopes():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(500, 3))
    target = features @ [2, -1, 0] + rng.normal(0, 0.1, 500)
    target[::25] += 20 * rng.choice([-1, 1], 20)
    coefficients = fit_coefficients(features, target, np.full(500, -1))
    assert_allclose(coefficients, [2, -1, 0], atol=0.06)


def test_view_weights_require_a_gain_in_several_folds():
    scores = np.random.default_rng(0).normal(size=(500, 2, 1))
    folds, weights = np.arange(500) // 100, np.ones(500)
    residuals = 0.7 * scores[:, 1]
    assert_allclose(
        fit_view_weights(scores, residuals, weights, folds), [[0], [0.7]], atol=1e-9
    )
    residuals *= np.where(folds == 0, 10, -1)[:, None]
    assert not fit_view_weights(scores, residuals, weights, folds).any()
