"""Coverage, width and refusals of predict_interval."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError

from sknl import make_windows
from sknl._models.intervals import IntervalCalibration
from tests.regression.data import create_hbfn, create_nlcnn, draw_autoregression


def draw_heteroscedastic_rows(row_count, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(1, 10, (row_count, 2))
    return X, 5 * X[:, 0] + 0.3 * X[:, 0] * rng.normal(size=row_count)


@pytest.fixture(scope="module")
def model():
    return create_hbfn().fit(*draw_heteroscedastic_rows(2000, 0))


@pytest.mark.parametrize("coverage", [0.5, 0.9, 0.99])
def test_coverage_holds_for_low_and_high_predictions(model, coverage):
    X, y = draw_heteroscedastic_rows(4000, 1)
    lower, upper = model.predict_interval(X, coverage)
    is_covered = (lower <= y) & (y <= upper)
    assert is_covered.mean() == pytest.approx(coverage, abs=0.025)
    for subset in (X[:, 0] < 4, X[:, 0] > 7):
        assert is_covered[subset].mean() == pytest.approx(coverage, abs=0.06)


def test_width_matches_the_normal_quantile(model):
    lower, upper = model.predict_interval([[3.0, 5.0], [8.0, 5.0]])
    assert_allclose(upper - lower, 2 * 1.645 * 0.3 * np.array([3, 8]), rtol=0.15)


def test_interval_is_unbounded_far_outside_the_training_range(model):
    # The training range is 1 to 10.
    lower, upper = model.predict_interval([[5.0, 18.0], [5.0, 20.0], [-9.0, 5.0]])
    assert np.isfinite([lower[0], upper[0]]).all()
    assert (lower[1:].tolist(), upper[1:].tolist()) == ([-np.inf] * 2, [np.inf] * 2)


def test_coverage_holds_on_new_runs_with_an_offset_per_run():
    def draw_windows(run_count, seed):
        rng = np.random.default_rng(seed)
        runs = [draw_autoregression(rng, (20, 3), 0.99) for _ in range(run_count)]
        targets = [run[:, 0] + rng.normal() for run in runs]
        return make_windows(runs, targets, length=8, step=1)[:2]

    model = create_nlcnn().fit(*draw_windows(120, 0))
    X, y = draw_windows(300, 1)
    lower, upper = model.predict_interval(X)
    assert np.mean((lower <= y) & (y <= upper)) == pytest.approx(0.9, abs=0.06)


@pytest.mark.parametrize(("coverage", "expected"), [(0.5, 10), (0.9, 18), (0.95, 19)])
def test_radius_is_the_conformal_order_statistic(coverage, expected):
    calibration, predictions = IntervalCalibration(1), np.zeros((19, 1))
    calibration.fit_errors(predictions, np.arange(1.0, 20)[:, None], np.ones(19), 19)
    scales = calibration.compute_scales(predictions)
    assert_allclose(scales * calibration.get_quantiles(coverage), expected)


@pytest.mark.parametrize("coverage", [0, 1, 90, -0.1, np.nan, "0.9", None])
def test_invalid_coverage_is_refused(model, coverage):
    with pytest.raises((ValueError, TypeError), match=r"coverage.*between 0 and 1"):
        model.predict_interval([[3.0, 5.0]], coverage)


def test_missing_calibration_is_refused():
    X, y = draw_heteroscedastic_rows(20, 0)
    with pytest.raises(NotFittedError):
        create_hbfn().predict_interval(X)
    with pytest.raises(ValueError, match="partial_fit does not calibrate"):
        create_hbfn().partial_fit(X, y).predict_interval(X)
    with pytest.raises(ValueError, match="has none"):
        create_hbfn().fit(X[:1], y[:1]).predict_interval(X)
    with pytest.raises(ValueError, match=r"coverage=0\.99 requires more than"):
        create_hbfn().fit(X, y).predict_interval(X, 0.99)
