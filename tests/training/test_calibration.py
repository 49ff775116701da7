import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter

from sknl._training.calibration import (
    estimate_effective_sample_size,
    estimate_threshold,
)


def simulate_autoregression(rng, shape, autocorrelation):
    """Return columns with a standard normal stationary distribution."""
    innovations = rng.normal(size=(shape[0] + 300, *shape[1:]))
    gain = np.sqrt(1 - autocorrelation**2)
    return lfilter([gain], [1, -autocorrelation], innovations, axis=0)[300:]


@pytest.mark.parametrize("autocorrelation", [0, 0.5, 0.9])
def test_effective_sample_size_matches_formula(autocorrelation):
    series = simulate_autoregression(
        np.random.default_rng(0), (20000, 8), autocorrelation
    )
    expected = 20000 * (1 - autocorrelation) / (1 + autocorrelation)
    actual = np.median(estimate_effective_sample_size(series))
    assert actual == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize("rate", [0.001, 0.01, 0.1])
@pytest.mark.parametrize(
    ("row_count", "autocorrelation"), [(30, 0), (300, 0), (3000, 0), (1000, 0.95)]
)
def test_true_rate_of_lognormal_scores(rate, row_count, autocorrelation):
    rng = np.random.default_rng(0)
    samples = simulate_autoregression(rng, (row_count, 100), autocorrelation).T
    thresholds = [
        estimate_threshold(-np.exp(sample), None, rate, row_count) for sample in samples
    ]
    true_rates = stats.norm.sf(np.log(-np.array(thresholds)))
    assert true_rates.mean() <= 1.1 * rate
    assert (true_rates > 2 * rate).mean() <= 0.1
    if rate * row_count >= 30 and not autocorrelation:
        assert true_rates.mean() >= 0.85 * rate


@pytest.mark.parametrize("saturation", [None, 4.0])
@pytest.mark.parametrize("score", [0.0, -3.0, -50.0])
def test_constant_scores_raise_no_alarm(score, saturation):
    threshold = estimate_threshold(np.full(20, score), saturation, 0.01, 20)
    assert 1.01 * score - 0.01 < threshold < score
