import numpy as np
import pytest

from sknl import FailedSensorWarning, HBFNClassifier, NLCNNClassifier, make_windows
from tests.data import make_vectors

NAMES = ["inlet", "outlet", "wall", "pressure", "valve"]


def make_runs(seed):
    """Three sensors track a temperature that a leak raises. The valve can stick."""
    rng = np.random.default_rng(seed)
    labels = ["normal", "leak", "stuck"] * 4
    runs = rng.normal(0, 0.2, (len(labels), 60, 5)) + np.array(
        [300, 310, 320, 5000, 40]
    )
    runs[:, :, :3] += rng.normal(0, 0.5, (len(labels), 60, 1))
    runs[1::3, :, :3] += 3
    runs[2::3, :, 4] = rng.uniform(39.8, 40.2, (4, 1))
    return runs, labels


def make_test_windows():
    X, y, _ = make_windows(*make_runs(1), length=16, step=4)
    return np.array(X), y


@pytest.fixture(scope="module", params=[NLCNNClassifier, HBFNClassifier])
def fitted(request):
    X, y, _ = make_windows(*make_runs(0), length=16, sensors=NAMES)
    return request.param(max_epochs=12, random_state=0).fit(X, y)


def test_clean_data_and_a_trained_flat_line_are_not_failures(fitted):
    X, y = make_test_windows()
    assert not fitted.detect_failed_sensors(X).any()
    assert fitted.score(X, y) > 0.97


@pytest.mark.parametrize("sensor", [0, 3])
@pytest.mark.parametrize(
    ("times", "value"),
    [(slice(None), 0), (slice(None), None), (5, -9999), (slice(12, None), 0), (0, 1e7)],
    ids=["zero", "frozen", "sentinel", "recent zero", "spike"],
)
def test_failed_sensor_is_named_and_ignored(fitted, sensor, times, value):
    X, y = make_test_windows()
    X[:, sensor, times] = X[:, sensor, :1] if value is None else value
    expected = np.broadcast_to(np.arange(5) == sensor, X.shape[:2])
    np.testing.assert_array_equal(fitted.detect_failed_sensors(X), expected)
    with pytest.warns(FailedSensorWarning, match=NAMES[sensor]):
        assert fitted.score(X, y) > 0.95


def test_row_without_most_sensors_has_no_diagnosis(fitted):
    X, y = make_test_windows()
    X[0, :3] = 0
    with pytest.warns(FailedSensorWarning, match="1 rows have too few"):
        labels, probabilities = fitted.predict(X[:2]), fitted.predict_proba(X[:2])
    assert labels.tolist() == ["<invalid>", y[1]]
    np.testing.assert_allclose(probabilities.sum(1), [0, 1], atol=1e-6)


def test_missing_readings_are_imputed_in_training_and_prediction(model):
    def make_incomplete_windows(seed):
        runs, labels = make_runs(seed)
        runs[np.random.default_rng(seed).random(runs.shape) < 0.05] = np.nan
        runs[0, :, 1] = np.nan
        return make_windows(runs, labels, length=16, missing="impute")[:2]

    model.set_params(solver="auto", max_epochs=12).fit(*make_incomplete_windows(0))
    X, y = make_incomplete_windows(1)
    np.testing.assert_array_equal(model.detect_failed_sensors(X), np.isnan(X).any(2))
    with pytest.warns(FailedSensorWarning):
        assert model.score(X, y) > 0.9


def test_sentinel_in_training_is_still_a_failure(model):
    X, y = make_test_windows()
    X[0, 1, 5] = -9999
    failed_sensors = model.fit(X, y).detect_failed_sensors(X)
    assert np.argwhere(failed_sensors).tolist() == [[0, 1]]


def test_sparse_and_moderately_distant_features_are_not_failures():
    X, y = make_vectors(n=200)
    X[:, 2] = 0
    X[0, 2] = 0.1
    model = HBFNClassifier(max_epochs=2, random_state=0).fit(X, y)
    X[:, 2:4] += 30
    X[7, 4] = -9999
    assert np.argwhere(model.detect_failed_sensors(X)).tolist() == [[7, 4]]
