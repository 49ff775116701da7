"""Small problems that a few steps of training solve."""

import numpy as np
import pandas as pd
import torch


def make_series(n=48, sensors=3, length=16, seed=0, classes=2):
    """Return windows whose first sensor is offset by 4 * label, and the labels."""
    y = np.arange(n) % classes
    X = np.random.default_rng(seed).normal(size=(n, sensors, length))
    X[:, 0] += 4 * y[:, None]
    return X, y


def make_vectors(n=60, features=5, seed=0, classes=3):
    X, y = make_series(n, features, 1, seed, classes)
    X[:, 1, 0] -= 4 * y
    return X[:, :, 0], y


def make_table(n=60, seed=0):
    X, y = make_vectors(n, 4, seed)
    return pd.DataFrame(X, columns=["flow", "level", "température", "speed"]), y


def make_images(n=24, size=12, seed=0, channels=3):
    """Return uint8 images of horizontal or vertical stripes."""
    rng = np.random.default_rng(seed)
    y = np.arange(n) % 2
    stripes = np.tile(np.arange(size) // 2 % 2, (size, 1))
    pattern = np.where(y[:, None, None, None], stripes, stripes.T)
    return (150 * pattern + rng.integers(0, 100, (n, channels, size, size))).astype(
        "u1"
    ), y


def make_ragged_series(n=40, seed=0):
    X, y = make_series(n, 3, 30, seed)
    lengths = np.random.default_rng(seed).integers(5, 31, n)
    return [x[:, :length] for x, length in zip(X, lengths, strict=True)], y


def create_backbone():
    """Return the architecture of the custom backbone in the saved fixtures."""
    return torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.ReLU())
