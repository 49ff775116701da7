"""Simulated stationary processes for the tests of novelty detection."""

import numpy as np
from scipy.signal import lfilter

from sknl import make_windows

# Six sensors measure two latent variables, in raw units with large offsets.
LOADINGS = np.array([[1, 1, 0.5, 0, 0, -1], [0, 0.5, -1, 1, 2, 1]])
OFFSETS = np.array([100.0, 2700, 3, -40, 50, 7])
NOISE_SCALE = 0.1


def simulate_process(sample_count, seed, autocorrelation=0.8):
    """Return a (time, 6) run of a stationary linear process."""
    rng = np.random.default_rng(seed)
    gain = np.sqrt(1 - autocorrelation**2)
    innovations = rng.normal(size=(sample_count + 200, 2))
    latent = lfilter([gain], [1, -autocorrelation], innovations, axis=0)[200:]
    noise = NOISE_SCALE * rng.normal(size=(sample_count, 6))
    return OFFSETS + latent @ LOADINGS + noise


def cut_windows(*runs, length=32, step=1, **options):
    return make_windows(list(runs), length=length, step=step, **options)[0]
