import copy

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

import sknl
from sknl import HBFNClassifier, make_windows
from sknl._models.novelty import NoveltyConfig, NoveltyScorer
from sknl.datasets import make_reactor_faults


def create_rows(row_count, seed, shape=(5,)):
    """Return rows whose first sensor is shifted by their class, and the classes."""
    y = np.arange(row_count) % 3
    X = np.random.default_rng(seed).normal(size=(row_count, *shape))
    X[:, 0] += 4 * y.reshape(-1, *[1] * (len(shape) - 1))
    return X, y


def simulate_reactor(runs_per_fault, seed, step):
    data = make_reactor_faults(runs_per_fault, random_state=seed)
    return make_windows(data.runs, data.faults, step=step)[:2]


def fit_classifier(X, y, **options):
    options = {"solver": "gradient", "max_epochs": 3, "random_state": 0} | options
    return HBFNClassifier(**options).fit(X, y)


@pytest.fixture(scope="module")
def vector_model():
    return fit_classifier(*create_rows(600, 0))


@pytest.mark.parametrize("saturation", [None, 2.0])
def test_score_matches_formula(saturation):
    X, y = create_rows(300, 0)
    scorer = NoveltyScorer(5, NoveltyConfig(4, 0.5, 1e-3, saturation))
    scorer.reset_statistics(torch.tensor(X).float(), torch.tensor(y))
    means = np.array([X[y == label].mean(axis=0) for label in range(3)])
    variances = np.array([X[y == label].var(axis=0) for label in range(3)])
    variances += 0.5 * variances.mean(axis=0) + 1e-3
    X_new = 3 * create_rows(50, 1)[0]
    expected = []
    for row in X_new:
        squares = min((row - means) ** 2 / variances, key=np.sum)
        total = np.log1p(squares**2 / 16).sum()
        expected.append(-squares.mean() if saturation is None else -2 * total**0.25)
    np.testing.assert_allclose(scorer(torch.tensor(X_new).float()), expected, rtol=1e-4)


@pytest.mark.parametrize("shape", [(5,), (3, 16)])
def test_unseen_class_is_unknown(shape):
    model = fit_classifier(*create_rows(600, 0, shape))
    known, unseen = create_rows(2000, 1, shape)[0], create_rows(200, 2, shape)[0]
    unseen[:, 2] += 8
    scores = model.score_samples(np.concatenate([known, unseen]))
    assert roc_auc_score(np.arange(2200) < 2000, scores) > 0.99
    assert model.is_unknown(unseen).mean() > 0.95
    assert model.is_unknown(known).mean() == pytest.approx(0.05, abs=0.03)


@pytest.mark.parametrize("runs_per_fault", [1, 3])
def test_false_alarm_rate_on_new_reactor_runs(runs_per_fault):
    model = fit_classifier(*simulate_reactor(runs_per_fault, seed=10, step=4))
    X_new, _ = simulate_reactor(8, seed=11, step=32)
    assert model.is_unknown(X_new).mean() <= 0.1


def test_calibrate_threshold(vector_model):
    model = copy.deepcopy(vector_model).set_params(false_alarm_rate=0.2)
    assert model.calibrate_threshold(create_rows(3000, 1)[0]) is model
    rate = model.is_unknown(create_rows(3000, 2)[0]).mean()
    assert rate == pytest.approx(0.2, abs=0.03)


def test_calibrate_threshold_on_few_rows(vector_model):
    model = copy.deepcopy(vector_model).set_params(false_alarm_rate=0.001)
    X = create_rows(3000, 1)[0]
    with pytest.raises(ValueError, match="too short to estimate a false alarm rate"):
        model.calibrate_threshold(X[:3])
    assert model.threshold_ == vector_model.threshold_
    assert model.calibrate_threshold(X[:30]).is_unknown(X).mean() <= 0.002


def test_partial_fit_keeps_calibrated_rate(vector_model, tmp_path):
    sknl.save(vector_model, tmp_path / "model.sknl")
    model = sknl.load(tmp_path / "model.sknl")
    X, y = create_rows(600, 0)
    X_new = create_rows(4000, 1)[0]
    # The most typical rows raise no alarm, which must not tighten the threshold.
    is_typical = ~model.is_unknown(X)
    for _ in range(20):
        model.partial_fit(X[is_typical][:30], y[is_typical][:30])
    assert model.threshold_ <= vector_model.threshold_
    assert model.is_unknown(X_new).mean() <= 0.1


def test_stream_without_fit_converges_to_rate():
    model = HBFNClassifier(random_state=0)
    for seed in range(60):
        model.partial_fit(*create_rows(60, seed), classes=[0, 1, 2])
    rate = model.is_unknown(create_rows(4000, 99)[0]).mean()
    assert rate == pytest.approx(0.05, abs=0.03)


@pytest.mark.parametrize("row_count", [3, 6])
def test_fit_on_few_rows_sets_finite_threshold(row_count):
    X, y = create_rows(row_count, 0)
    model = fit_classifier(X, y)
    assert -np.inf < model.threshold_ < 0
    assert not model.is_unknown(X).any()


def test_rare_class_is_known():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(30_000, 20)), np.arange(30_000) < 60
    X[y] = 3 * X[y] + 10
    model = fit_classifier(X, y, n_neurons=4, max_epochs=1)
    assert model.is_unknown(3 * rng.normal(size=(200, 20)) + 10).mean() < 0.2
