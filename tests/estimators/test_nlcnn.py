import numpy as np
import pytest
import torch

from sknl import NLCNNClassifier
from tests.data import make_images, make_series


@pytest.mark.parametrize("make_data", [make_series, make_images])
@pytest.mark.parametrize("per_filter", [False, True])
@pytest.mark.parametrize(
    "structure", ["channel", "position", "elementwise", "bilinear", "full"]
)
def test_every_structure_learns(structure, per_filter, make_data):
    model = NLCNNClassifier(
        solver="gradient",
        structure=structure,
        per_filter=per_filter,
        n_filters=8,
        n_layers=2,
        max_epochs=25,
        learning_rate=0.02,
        random_state=0,
    )
    X, y = make_data()
    assert model.fit(X, y).score(*make_data(seed=1)) >= 0.9
    network = model.net_.module_
    unfrozen = network(torch.tensor(X))[0].softmax(1).detach()
    np.testing.assert_allclose(model.predict_proba(X), unfrozen, atol=1e-4)
    for exponents in model.exponents_:
        factor = exponents[0] if structure == "bilinear" else exponents
        assert len(factor) == (8 if per_filter else 1)
        assert not np.isin(factor, [0, 1]).all()


@pytest.mark.parametrize("constraint", ["clip", "gradient", "sigmoid", "reflect"])
def test_learned_exponents_stay_within_bounds(constraint):
    model = NLCNNClassifier(
        constraint=constraint, bounds=(0.95, 1.02), max_epochs=10, random_state=0
    )
    for exponents in model.fit(*make_series()).exponents_:
        assert 0.95 - 1e-7 <= exponents.min() < exponents.max() <= 1.02


def test_fixed_exponents_do_not_change():
    model = NLCNNClassifier(
        exponents=3, learn_exponents=False, max_epochs=2, random_state=0
    )
    assert all(
        (exponents == 3).all() for exponents in model.fit(*make_series()).exponents_
    )
    model.set_params(exponents=np.array([[0.5], [1], [2]])).fit(*make_series())
    assert model.exponents_[0].flatten().tolist() == [0.5, 1, 2] * 3
    assert (model.exponents_[1] == 1).all()


def test_bounds_without_one_are_refused():
    with pytest.raises(ValueError, match="must include 1"):
        NLCNNClassifier(bounds=(2, 3)).fit(*make_series())


def test_strided_layer_covers_every_sample():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(64, 3000)), np.arange(64) % 2
    X[np.flatnonzero(y), rng.integers(3000, size=32)] = 200
    model = NLCNNClassifier(n_filters=16, random_state=0)
    assert model.fit(X[:48], y[:48]).score(X[48:], y[48:]) >= 0.9


def test_changed_correlation_is_detected():
    def make_data(seed):
        rng = np.random.default_rng(seed)
        y = np.arange(300) % 2
        common = rng.normal(size=(300, 1, 16))
        noise = np.where(y, 0.06, 0.02)[:, None, None] * rng.normal(size=(300, 6, 16))
        return common + noise, y

    # The fault is as small as the simulated sensor noise, so it takes more steps.
    model = NLCNNClassifier(solver="gradient", max_epochs=30, random_state=0)
    assert model.fit(*make_data(0)).score(*make_data(1)) > 0.97


@pytest.mark.parametrize("seed", range(3))
def test_two_rows_per_class_suffice_for_a_level_shift(seed):
    model = NLCNNClassifier(random_state=seed).fit(*make_series(4, seed=seed))
    assert model.score(*make_series(200, seed=9)) > 0.97
