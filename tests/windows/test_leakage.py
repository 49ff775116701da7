"""The leak check, on random walks with arbitrary labels per run."""

import pickle

import numpy as np
import pytest
from joblib import parallel_config
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_val_score,
    train_test_split,
)
from sklearn.neighbors import KNeighborsClassifier

from sknl import WindowSplit, make_windows, split_windows
from sknl._windows.leakage import (
    MAX_INTERVAL_COUNT,
    TrainingRecord,
    check_leakage,
    record_training_rows,
)

MESSAGE = "Data leakage.*overlap.*split_windows.*WindowSplit"


class NeighborClassifier(ClassifierMixin, BaseEstimator):
    """A model that memorizes its training windows, and uses the leak check."""

    def fit(self, X, y):
        self.record_ = record_training_rows(None, X, y)
        self.model_ = KNeighborsClassifier(1).fit(np.mean(X, axis=2), y)
        self.classes_ = self.model_.classes_
        return self

    def predict(self, X):
        check_leakage(self.record_, X)
        return self.model_.predict(np.mean(X, axis=2))


def make_walks(run_count=6, step=1, seed=0, sample_count=400):
    runs = np.random.default_rng(seed).normal(size=(run_count, sample_count, 8))
    return make_windows(runs.cumsum(1), np.arange(run_count) % 2, 16, step)[:2]


def make_single_log(targets):
    run = np.random.default_rng(0).normal(size=(1000, 2))
    return make_windows(run, targets)[:2]


@pytest.mark.parametrize("step", [1, 8, 16, 20])
@pytest.mark.parametrize("test_size", [0.25, 0.6])
def test_shuffled_split_raises(step, test_size):
    X, y = make_walks(step=step)
    X_train, X_test, y_train, y_test = train_test_split(
        X, y, test_size=test_size, random_state=0
    )
    model = pickle.loads(pickle.dumps(NeighborClassifier().fit(X_train, y_train)))
    with pytest.raises(ValueError, match=MESSAGE):
        model.score(pickle.loads(pickle.dumps(X_test)), y_test)


@pytest.mark.parametrize(
    "targets", [None, np.arange(1000) // 100 % 2, np.arange(2000).reshape(-1, 2) / 7]
)
def test_single_log_accepts_only_splits_in_time(targets):
    X, y = make_single_log(targets)

    def check_split(train, test):
        record = record_training_rows(None, X[train], None if y is None else y[train])
        check_leakage(record, X[test])

    for train, test in [*TimeSeriesSplit(20).split(X), *KFold(3).split(X)]:
        check_split(train, test)
    with pytest.raises(ValueError, match=MESSAGE):
        check_split(*next(ShuffleSplit(random_state=0).split(X)))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cv": KFold(3, shuffle=True, random_state=0), "scoring": "f1"},
        {"cv": ShuffleSplit(2, random_state=0), "n_jobs": 2},
    ],
)
def test_cross_validation_raises_instead_of_scoring_nan(options):
    with parallel_config("threading"), pytest.raises(ValueError, match=MESSAGE):
        cross_val_score(NeighborClassifier(), *make_walks(), **options)


def test_grid_search_raises():
    with pytest.raises(ValueError, match=MESSAGE):
        GridSearchCV(NeighborClassifier(), {}).fit(*make_walks())


def test_window_split_scores_at_chance():
    scores = [
        cross_val_score(NeighborClassifier(), *make_walks(8, 4, seed), cv=WindowSplit())
        for seed in range(10)
    ]
    assert 0.35 < np.mean(scores) < 0.6


@pytest.mark.parametrize("step", [1, 16, 20])
def test_explicitly_cut_runs_are_accepted(step):
    X, y = make_walks(2, step, sample_count=2000)
    cv = WindowSplit(3, cut_runs=True)
    assert cross_val_score(NeighborClassifier(), X, y, cv=cv).mean() > 0.6
    X_train, X_test, y_train, y_test = split_windows(X, y, cut_runs=True)
    assert NeighborClassifier().fit(X_train, y_train).score(X_test, y_test) > 0.6


@pytest.mark.parametrize(
    ("train", "test"),
    [
        (np.s_[::7], np.s_[:]),
        (np.s_[::7], np.s_[500:900]),
        (np.s_[::7], np.s_[1:50:7]),
        (np.s_[:1000], np.s_[1000:1100]),
        (np.s_[770:], np.s_[:770]),
    ],
)
def test_legitimate_selections_are_accepted(train, test):
    X, y = make_walks()
    assert len(NeighborClassifier().fit(X[train], y[train]).predict(X[test])) == len(
        y[test]
    )


def test_other_sources_are_accepted():
    X, y = make_walks()
    model = NeighborClassifier().fit(X[::2], y[::2])
    assert len(model.predict(make_walks(seed=1)[0][1::2])) == len(X) // 2
    with pytest.raises(ValueError, match=MESSAGE):
        model.predict(make_walks()[0][1::2])


def test_fault_episodes_between_healthy_training_windows_are_accepted():
    X, y = make_single_log(np.arange(1000) % 200 // 160)
    assert check_leakage(record_training_rows(None, X[y == 0], None), X[y == 1]) is None


def test_incremental_record_equals_single_record():
    X, y = make_walks()
    index = np.random.default_rng(0).permutation(len(y))[:300]
    record = None
    for part in np.split(index, 100):
        record = record_training_rows(record, X[part], y[part])
    expected = record_training_rows(None, X[index], y[index])
    restored = TrainingRecord.from_document(record.to_document())
    np.testing.assert_equal(restored.to_document(), expected.to_document())
    assert record_training_rows(record, np.asarray(X), y) is record


def test_record_size_is_bounded():
    X, y = make_walks(sample_count=5000)
    assert record_training_rows(None, X, y) is None
    record = record_training_rows(None, X[::2], y[::2])
    assert len(record.intervals) == MAX_INTERVAL_COUNT
    check_leakage(record, X[10_000:])
    with pytest.raises(ValueError, match=MESSAGE):
        check_leakage(record, X[1::2])
