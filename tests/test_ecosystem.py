"""Compatibility with the meta-estimators of scikit-learn, and with Optuna."""

import numpy as np
import optuna
import pytest
import sklearn
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import VotingClassifier
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import permutation_importance
from sklearn.model_selection import HalvingGridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sknl import (
    ExpAugmenter,
    HBFNClassifier,
    NLCNNClassifier,
    Pipeline,
    WindowSplit,
    make_windows,
)
from tests.data import make_table


@pytest.fixture(params=[NLCNNClassifier, HBFNClassifier])
def model(request):
    return request.param(solver="gradient", max_epochs=8, random_state=0)


@pytest.fixture
def data():
    return make_labelled_windows(seed=0)


def make_labelled_windows(seed):
    """Return six runs, in which only the second sensor determines the class."""
    runs = np.random.default_rng(seed).normal(size=(6, 40, 3))
    runs[1::2, :, 1] += 5
    return make_windows(runs, ["normal", "leak"] * 3, length=8)


def test_cross_val_score(model, data):
    X, y, groups = data
    model = Pipeline([ExpAugmenter(random_state=0), model])
    assert cross_val_score(model, X, y, groups=groups, cv=WindowSplit(3)).min() > 0.9


def test_groups_and_weights_are_routed(model, data):
    X, y, groups = data
    with sklearn.config_context(enable_metadata_routing=True):
        model.set_fit_request(sample_weight=True).set_score_request(sample_weight=False)
        params = {"groups": groups, "sample_weight": 1.0 * (y == "leak")}
        scores = cross_val_score(model, X, y, cv=WindowSplit(3), params=params)
    assert scores.tolist() == [0.5] * 3


@pytest.mark.parametrize("resource", ["n_samples", "max_epochs"])
def test_halving_search(model, data, resource):
    X, y, groups = data
    max_resources = {"n_samples": len(X), "max_epochs": 8}[resource]
    search = HalvingGridSearchCV(
        model,
        {"learning_rate": [0.005, 0.01]},
        factor=2,
        resource=resource,
        max_resources=max_resources,
        cv=WindowSplit(3),
        error_score="raise",
        random_state=0,
    )
    assert search.fit(X, y, groups=groups).best_score_ > 0.9
    assert search.n_iterations_ == 2


def test_calibration(model, data):
    X, y, groups = data
    cross_validated = CalibratedClassifierCV(model, cv=WindowSplit(3)).fit(X, y)
    assert cross_validated.score(*make_labelled_windows(seed=1)[:2]) > 0.9
    frozen = FrozenEstimator(model.fit(X[groups < 4], y[groups < 4]))
    prefit = CalibratedClassifierCV(frozen).fit(X[groups >= 4], y[groups >= 4])
    assert prefit.score(*make_labelled_windows(seed=1)[:2]) > 0.9


def test_voting(data):
    X, y, _ = data
    members = [
        (estimator_type.__name__, estimator_type(max_epochs=8, random_state=0))
        for estimator_type in (NLCNNClassifier, HBFNClassifier)
    ]
    ensemble = VotingClassifier(members, voting="soft", n_jobs=2).fit(X, y)
    assert ensemble.score(*make_labelled_windows(seed=1)[:2]) > 0.9


def test_permutation_importance(model):
    X, y = make_table()
    result = permutation_importance(model.fit(X, y), X, y, random_state=0)
    assert set(result.importances_mean.argsort()[2:]) == {0, 1}


def test_optuna(data):
    X, y, groups = data

    def compute_objective(trial):
        rate = trial.suggest_categorical("learning_rate", [1e-9, 0.01])
        model = NLCNNClassifier(
            solver="gradient", max_epochs=8, learning_rate=rate, random_state=0
        )
        return cross_val_score(
            model, X, y, groups=groups, cv=WindowSplit(2), scoring="neg_log_loss"
        ).mean()

    sampler = optuna.samplers.GridSampler({"learning_rate": [1e-9, 0.01]}, seed=0)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.optimize(compute_objective)
    assert study.best_params == {"learning_rate": 0.01}


def test_failed_pipeline_fit_rolls_back_every_step(model):
    X, y = make_table()
    pipeline = Pipeline([ExpAugmenter(), make_pipeline(StandardScaler()), model])
    expected = pipeline.fit(X, y).predict_proba(X)
    with pytest.raises(ValueError, match="only 1 class"):
        pipeline.fit(X.iloc[:, :2] * 5, y * 0)
    np.testing.assert_array_equal(pipeline.predict_proba(X), expected)
