"""Simulated regression problems, and estimators that fit them quickly."""

import numpy as np
from scipy.signal import lfilter

from sknl import HBFNRegressor, NLCNNRegressor


def create_nlcnn(**parameters):
    defaults = {"solver": "gradient", "max_epochs": 4, "n_filters": 8, "n_layers": 1}
    return NLCNNRegressor(random_state=0, **defaults | parameters)


def create_hbfn(**parameters):
    defaults = {"solver": "gradient", "max_epochs": 4, "n_neurons": 8}
    return HBFNRegressor(random_state=0, **defaults | parameters)


def draw_series(row_count, seed=0, length=16):
    return np.random.default_rng(seed).normal(300, 2, (row_count, 3, length))


def compute_linear_target(X):
    return 3 * X[:, 0, -1] - 2 * X[:, 1, -6] + X[:, 2].mean(1) + 5


def draw_autoregression(rng, shape, coefficient):
    """Return series along axis 0 with a stationary variance of 1."""
    gain = np.sqrt(1 - coefficient**2)
    return lfilter([gain], [1, -coefficient], rng.normal(size=shape), axis=0)
