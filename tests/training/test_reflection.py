import numpy as np
import pytest
import torch

from sknl import NLCNNClassifier
from sknl._models.batch import Batch
from sknl._training.dataset import WeightedDataset
from sknl._training.reflection import build_reflection_transforms

TIME = np.linspace(-1, 1, 16)


def make_plant_windows(**offsets_by_class):
    """Return windows of two sensors near 100, with offsets on the first sensor."""
    blocks = offsets_by_class.values()
    offsets = np.concatenate([np.broadcast_to(v, (len(v), 16)) for v in blocks])
    X = np.random.default_rng(0).normal(100, 1, (len(offsets), 2, 16))
    X[:, 0] += offsets
    return X, np.repeat(list(offsets_by_class), [len(block) for block in blocks])


def make_levels(low, high, row_count=200):
    return np.linspace(low, high, row_count)[:, None]


def apply_reflections(X, y):
    """Return 20 copies of the rows before and after the transform, and their labels."""
    model = NLCNNClassifier(
        solver="gradient", max_epochs=1, n_filters=4, random_state=0
    )
    labels = np.searchsorted(model.fit(X, y).classes_, y)
    index, weights = np.arange(len(y)), np.ones(len(y))
    dataset = WeightedDataset(X, index, labels[:, None], weights, labels)
    original = torch.tensor(X).repeat(20, 1, 1)
    batch = Batch(original, targets=torch.tensor(labels).repeat(20)[:, None])
    encoder, rng = model.net_.module_.encoder, np.random.default_rng(0)
    for apply, generator in build_reflection_transforms(encoder, dataset, rng, "cpu"):
        batch = apply(batch, generator)
    return original.numpy(), batch.values.numpy(), np.tile(y, 20)


def test_only_two_sided_class_is_reflected_with_bounded_weight():
    X, y = make_plant_windows(
        normal=make_levels(0, 0, 600),
        drift=make_levels(-5, 20, 400),
        step=make_levels(-10, -8),
        ramp=make_levels(-9, 9, 100) + 5 * TIME,
    )
    original, transformed, y = apply_reflections(X, y)
    is_reflected = (original != transformed).any((1, 2))
    assert set(y[is_reflected]) == {"drift"}
    assert is_reflected.sum() == pytest.approx(0.15 * (y == "ramp").sum(), rel=0.2)
    midpoints = (original + transformed)[is_reflected] / 2
    np.testing.assert_allclose(midpoints, 100, atol=0.2)


def test_small_class_is_not_reflected():
    X, y = make_plant_windows(
        normal=make_levels(0, 0, 40), drift=make_levels(-5, 20, 8)
    )
    np.testing.assert_array_equal(*apply_reflections(X, y)[:2])


def test_aligned_series_are_not_reflected():
    wave = 9 * np.sin(6 * TIME)
    X, y = make_plant_windows(
        up=make_levels(-9, 9) + wave, down=make_levels(0, 0) - wave
    )
    np.testing.assert_array_equal(*apply_reflections(X, y)[:2])


def test_classes_that_reflect_each_other_stay_separable():
    rng = np.random.default_rng(1)
    phase = rng.random((400, 1))
    sawtooth = 12 * ((2 * TIME + phase) % 1 - 0.5) + rng.normal(0, 6, (400, 1))
    X, y = make_plant_windows(
        normal=make_levels(0, 0, 400), rising=sawtooth, falling=-sawtooth[:100]
    )
    original, transformed, labels = apply_reflections(X, y)
    assert set(labels[(original != transformed).any((1, 2))]) == {"rising", "falling"}
    model = NLCNNClassifier(solver="gradient", n_filters=16, random_state=0)
    assert model.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.98
