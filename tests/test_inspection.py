import numpy as np
import pytest
from sklearn.preprocessing import StandardScaler

from sknl import HBFNRegressor, Pipeline
from sknl.inspection import _compute_marginal_contributions, attribute
from tests import exported
from tests.data import make_series, make_table
from tests.exported import make_hbfn, make_nlcnn


def compute_margin(model, X):
    """Return the log probability of class 1 minus the mean of both classes."""
    log_probabilities = np.log(model.predict_proba(X))
    return log_probabilities[:, 1] - log_probabilities.mean(1)


@pytest.mark.parametrize("make_model", [make_nlcnn, make_hbfn])
def test_attributions_sum_to_margin_and_find_sensor(make_model):
    X, y = make_series(n=200)
    model = make_model(max_epochs=10).fit(X, y)
    faulty, normal = X[y == 1][:3], X[:1]
    attributions = attribute(model, faulty, normal)
    expected = compute_margin(model, faulty) - compute_margin(model, normal)
    np.testing.assert_allclose(attributions.sum((1, 2)), expected, atol=1e-3)
    assert attributions.sum((0, 2)).argmax() == 0
    opposite = attribute(model, faulty, normal, target=0)
    np.testing.assert_allclose(opposite, -attributions, atol=1e-5)


def test_fault_time_is_found_despite_correlated_sensors():
    X, y = np.random.default_rng(0).normal(size=(400, 3, 16)), np.arange(400) % 2
    X[:, 1] = X[:, 0] + 1e-3 * X[:, 1]
    X[y == 1, 2, 8:12] += 6
    model = make_nlcnn(n_filters=32, n_layers=2).fit(X, y)
    attributions = attribute(model, X[y == 1][:10], X[y == 0]).mean(0)
    assert attributions[2, 8:12].sum() > 0.7 * np.abs(attributions).sum()


@pytest.mark.parametrize("sensor_count", [30, 65, 500, 5000])
def test_sparse_contributions_are_exact_with_few_evaluations(sensor_count):
    expected, evaluated_steps = np.zeros(4 * sensor_count), []
    expected[[5, 4 * sensor_count // 3, -1]] = 3, -2, 1

    def evaluate_path(steps):
        evaluated_steps.extend(steps)
        return np.r_[0, expected.cumsum()][steps]

    actual = _compute_marginal_contributions(evaluate_path, sensor_count, 4)
    np.testing.assert_allclose(actual, expected, atol=1e-12)
    assert len(evaluated_steps) < 110


def test_regressor_attributions_are_in_target_units():
    X, _ = make_table(n=300)
    y = X[["flow", "speed"]] * [100, -1]
    model = HBFNRegressor(random_state=0).fit(X, y)
    change = model.predict(X[1:6]) - model.predict(X[:1])
    for target, column, sensor in [("flow", 0, 0), (1, 1, 3)]:
        attributions = attribute(model, X[1:6], X[:1], target=target)
        np.testing.assert_allclose(attributions.sum(1), change[:, column], atol=1e-2)
        assert np.abs(attributions).sum(0).argmax() == sensor
    with pytest.raises(ValueError, match=r"target must be .*'flow', 'speed'"):
        attribute(model, X[:1], X)


def test_label_column_selects_its_sensor():
    model, _, X, _ = exported.export_vector_classifier()
    for column in (0, 1):
        attributions = attribute(model, X[:10], X, column=column)
        assert attributions.sum(0).argmax() == column


def test_detector_attribution_finds_shifted_sensor():
    model, _, X, _ = exported.export_detector()
    shifted = np.asarray(X[:2]) + np.array([0, 4, 0])[:, None]
    assert attribute(model, shifted, X).sum((0, 2)).argmax() == 1


def test_transformed_input_is_refused():
    X, y = make_table()
    model = Pipeline([StandardScaler(), make_hbfn()]).fit(X, y)
    with pytest.raises(TypeError, match=r"pass model\[-1\]"):
        attribute(model, X, X)
