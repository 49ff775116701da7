"""Accuracy, extrapolation and input forms of both regressors."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_friedman1

import sknl
from tests.regression.data import (
    compute_linear_target,
    create_hbfn,
    create_nlcnn,
    draw_series,
)

both_regressors = pytest.mark.parametrize("create", [create_nlcnn, create_hbfn])


@both_regressors
@pytest.mark.parametrize("solver", ["auto", "gradient", "closed_form"])
def test_linear_relation_of_series_extrapolates(create, solver):
    X = draw_series(200)
    X_shifted = draw_series(20, 1) + np.array([40, 60, -30])[:, None]
    model = create(solver=solver).fit(X, compute_linear_target(X))
    expected = compute_linear_target(X_shifted)
    assert_allclose(model.predict(X_shifted), expected, atol=0.01)


@both_regressors
def test_noisy_linear_relation_of_table_extrapolates(create):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(300, 3)) * [1, 1e3, 1e-3], columns=list("abc"))
    slopes = np.array([2, -1e-3, 1e3])
    model = create().fit(X, X @ slopes + rng.normal(0, 0.1, 300))
    X_shifted = X[:50] + np.array([10, -1e4, 1e-2])
    assert_allclose(model.predict(X_shifted), X_shifted @ slopes, rtol=0.03)


def test_linear_term_extrapolates_beside_nonlinear_term():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 2, 1))
    y = 3 * X[:, 0, 0] + np.abs(X[:, 1, 0])
    model = create_nlcnn(max_epochs=10).fit(X, y)
    assert model.score(X, y) > 0.995
    shifted = model.predict(X + np.array([[20], [0]]))
    assert np.mean(shifted - y) == pytest.approx(60, rel=0.05)


def test_delayed_nonlinear_relation_is_learned():
    X = np.random.default_rng(0).normal(size=(900, 2, 8)).cumsum(2)
    y = np.abs(X[:, 0, 3]) + X[:, 1, -1]
    model = create_nlcnn(max_epochs=10).fit(X[:700], y[:700])
    # The best linear model has an R² of 0.85.
    assert model.score(X[700:], y[700:]) > 0.97


def test_network_gets_the_weight_where_linear_model_fails():
    X, y = make_friedman1(600, random_state=0)
    model = sknl.HBFNRegressor(random_state=0).fit(X[:500], y[:500])
    assert model.state_.network.task.network_weight > 0.8
    assert model.score(X[500:], y[500:]) > 0.9


def test_saturated_target_bounds_predictions_and_intervals():
    X = draw_series(300)
    y = np.minimum(X[:, 0, -1], 301)
    model = create_nlcnn().fit(X, y)
    assert_array_equal(model.predict(X[:5] + 20), 301)
    assert model.predict_interval(X)[1].max() == 301
    assert model.predict(X[:5] - 20).max() < y.min()
    model.partial_fit(X[:1] + 2, [305.0])
    assert model.predict(X[:5] + 20).min() > 301


def test_steady_state_at_maximum_is_not_a_bound():
    X = np.minimum(np.random.default_rng(0).normal(size=(200, 1)), 0.5)
    model = create_hbfn().fit(X, 2 * X[:, 0])
    assert_allclose(model.predict([[5.0]]), 10, rtol=1e-4)


@both_regressors
def test_targets_of_different_scales_are_independent(create):
    X = draw_series(200)
    y = np.column_stack([1e6 * X[:, 0, -1], 1e-6 * X[:, 1, 0], np.full(200, 7.0)])
    model = create().fit(X[:150], y[:150])
    assert_allclose(model.predict(X[150:]), y[150:], rtol=1e-5)
    lower, upper = model.predict_interval(X[150:])
    assert_allclose([lower, upper], [y[150:]] * 2, rtol=1e-5)


@both_regressors
def test_unequal_lengths_are_aligned_at_last_sample(create):
    rng = np.random.default_rng(0)
    X = [rng.normal(size=(2, n)) for n in [*rng.integers(6, 14, 200), 1, 40]]
    y = np.array([x[0, -1] + 2 * x[1].mean() for x in X])
    model = create().fit(X[:150], y[:150])
    assert_allclose(model.predict(X[150:]), y[150:], atol=0.01)


@both_regressors
def test_images_are_predicted_with_intervals(create):
    rng = np.random.default_rng(0)
    y = rng.uniform(0.2, 0.8, 240)
    X = y[:, None, None, None] + rng.uniform(-0.1, 0.1, (240, 3, 6, 6))
    model = create(max_epochs=12).fit(X[:200], y[:200])
    assert model.score(X[200:], y[200:]) > 0.8
    lower, upper = model.predict_interval(X[200:], 0.8)
    assert np.mean((lower <= y[200:]) & (y[200:] <= upper)) > 0.65


def test_wide_vectors_are_projected_to_principal_components():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(80, 3))
    X = factors @ rng.normal(size=(3, 600))
    model = create_hbfn().fit(X[:60], factors[:60, 0])
    assert_allclose(model.predict(5 * X[60:]), 5 * factors[60:, 0], atol=0.05)


@both_regressors
@pytest.mark.parametrize("row_count", [1, 2, 5])
def test_tiny_input_predicts_near_its_targets(create, row_count):
    y = 10.0 + np.arange(row_count)
    X = draw_series(row_count)
    assert_allclose(create().fit(X, y).predict(X), y, atol=row_count - 0.999)


@both_regressors
def test_sample_weights_select_the_relation(create):
    X = draw_series(300)
    is_valid = np.arange(300) % 3 > 0
    y = compute_linear_target(X)
    model = create().fit(X, np.where(is_valid, y, 1200 - y), is_valid + 1e-9)
    assert_allclose(model.predict(X), y, atol=0.05)


@both_regressors
def test_early_stopping_and_warm_start_keep_the_linear_term_current(create):
    X = draw_series(200)
    y = compute_linear_target(X)
    model = create(early_stopping=True, warm_start=True).fit(X, y)
    assert np.isfinite(model.history_[:, "valid_loss"]).all()
    epoch_count = len(model.history_)
    assert_allclose(model.fit(X, y + 3).predict(X), y + 3, atol=0.01)
    assert len(model.history_) > epoch_count


@both_regressors
@pytest.mark.parametrize("batch_size", [1, 100])
def test_stream_learns_a_linear_relation_that_extrapolates(create, batch_size):
    X = draw_series(60 if batch_size == 1 else 600, length=1)
    slopes, model = np.array([3.0, -2, 1]), create()
    if create is create_hbfn:
        X = X[..., 0]
    y = X.reshape(-1, 3) @ slopes
    for start in range(0, len(X), batch_size):
        model.partial_fit(X[start : start + batch_size], y[start : start + batch_size])
    assert_allclose(model.predict(X[:20] + 30), y[:20] + 60, atol=2)


def test_stream_after_fit_follows_a_changed_relation():
    X = draw_series(2200)
    y = compute_linear_target(X)
    model = create_nlcnn().fit(X[:200], y[:200])
    assert_allclose(model.partial_fit(X[:1], y[:1]).predict(X), y, atol=0.05)
    y_changed = y + 4 * (X[:, 2, -1] - 300)
    assert model.score(X, y_changed) < 0.6
    for rows in np.split(np.arange(200, 2200), 4):
        model.partial_fit(X[rows], y_changed[rows])
    assert model.score(X[:200], y_changed[:200]) > 0.97


def test_failed_sensor_is_imputed_before_the_linear_term():
    rng = np.random.default_rng(0)
    level = rng.normal(50, 2, (300, 1, 8))
    X, y = level + rng.normal(0, 0.05, (300, 3, 8)), level[:, 0, -1]
    model = create_nlcnn().fit(X, y)
    X[:, 0], X[0] = -9999, -9999
    with pytest.warns(sknl.FailedSensorWarning):
        predictions, (lower, upper) = model.predict(X), model.predict_interval(X)
    assert_allclose(predictions[1:], y[1:], atol=0.3)
    assert np.isnan([predictions[0], lower[0], upper[0]]).all()


def test_cached_backbone_features_do_not_replace_raw_rows(tmp_path):
    X = draw_series(150)
    y = compute_linear_target(X)
    model = create_hbfn(backbone=torch.nn.Flatten(), memory=tmp_path).fit(X, y)
    assert_allclose(model.predict(X), y, atol=0.01)


@both_regressors
def test_saved_model_predicts_and_continues_identically(create, tmp_path):
    X = draw_series(150)
    y = np.abs(X[:, 0, -1] - 300)
    model = create().fit(X, y)
    sknl.save(model, tmp_path / "model.sknl")
    loaded = sknl.load(tmp_path / "model.sknl")
    assert_array_equal(loaded.predict_interval(X), model.predict_interval(X))
    assert_array_equal(*(m.partial_fit(X, -y).predict(X) for m in (loaded, model)))


def test_export_matches_for_any_batch_size_and_length(tmp_path):
    rng = np.random.default_rng(0)
    X = [rng.normal(size=(2, n)).astype("float32") for n in rng.integers(8, 14, 150)]
    model = create_nlcnn().fit(X, [min(x.max(), 2) for x in X])
    sknl.to_onnx(model, tmp_path / "model.onnx")
    exported = sknl.OnnxRegressor(tmp_path / "model.onnx")
    for shape in [(1, 2, 5), (7, 2, 30)]:
        X_new = rng.normal(size=shape).astype("float32")
        assert_allclose(exported.predict(X_new), model.predict(X_new), atol=1e-4)
