"""Training behaviour that the two classifiers share."""

import copy
import pickle
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sklearn
import torch
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from skorch import NeuralNetClassifier
from skorch.callbacks import Callback, EarlyStopping, EpochScoring, LRScheduler

from sknl import (
    ExpAugmenter,
    FlipAugmenter,
    HBFNClassifier,
    NLCNNClassifier,
    Pipeline,
    WindowSplit,
    make_windows,
)
from sknl._models.batch import Batch
from tests.callbacks import BatchRecorder, Interrupter
from tests.data import (
    make_images,
    make_ragged_series,
    make_series,
    make_table,
    make_vectors,
)


def test_epoch_contains_each_row_once(model):
    X, y = make_table(n=65)
    recorder = BatchRecorder()
    model.set_params(callbacks=[recorder], batch_size=32, max_epochs=1).fit(X, y)
    assert sorted(map(len, recorder.batches[True])) == [21, 22, 22]
    assert sorted(np.concatenate(recorder.batches[True])[:, 0]) == sorted(X["flow"])
    assert not recorder.batches[False]


def test_seed_determines_model_without_changing_global_rngs(model):
    X, y = make_series()
    model.set_params(augmenter=[ExpAugmenter(), FlipAugmenter()])

    def get_global_rng_states():
        numpy_state = np.random.get_state()  # noqa: NPY002
        return pickle.dumps(
            (random.getstate(), numpy_state, torch.get_rng_state().tolist())
        )

    def fit_with_seed(seed):
        return clone(model).set_params(random_state=seed).fit(X, y).predict_proba(X)

    fit_with_seed(0)  # torch's lazy imports draw from `random`.
    before = get_global_rng_states()
    with ThreadPoolExecutor(2, initializer=torch.set_num_threads, initargs=[1]) as pool:
        seeded, repeated, other, unseeded = pool.map(fit_with_seed, [0, 0, 1, None])
    assert get_global_rng_states() == before
    np.testing.assert_array_equal(seeded, repeated)
    assert not np.array_equal(seeded, other)
    assert not np.array_equal(seeded, unseeded)


def test_seed_gives_same_model_in_subprocess():
    model = HBFNClassifier(max_epochs=2, random_state=0)  # It has an NLCNN backbone.
    script = (
        "import pickle, sys, torch; torch.set_num_threads(1)\n"
        "model, X, y = pickle.load(sys.stdin.buffer)\n"
        "pickle.dump(model.fit(X, y).predict_proba(X), sys.stdout.buffer)"
    )
    X, y = make_series()
    payload = pickle.dumps((model, X, y))
    output = subprocess.check_output([sys.executable, "-c", script], input=payload)
    np.testing.assert_array_equal(
        pickle.loads(output), model.fit(X, y).predict_proba(X)
    )


@pytest.mark.parametrize("method", ["fit", "warm_start", "partial_fit"])
def test_keyboard_interrupt_propagates_and_rolls_back(model, method):
    X, y = make_series()
    model.set_params(solver="auto")
    reference = copy.deepcopy(model.fit(X, y))
    model.set_params(callbacks=[EarlyStopping("train_loss"), Interrupter()])
    model.set_params(warm_start=method == "warm_start")
    with pytest.raises(KeyboardInterrupt):
        getattr(model, method if method == "partial_fit" else "fit")(X, 1 - y)
    assert len(model.history_) == 4
    model.set_params(callbacks=None)
    np.testing.assert_array_equal(
        model.partial_fit(X, y).predict_proba(X),
        reference.partial_fit(X, y).predict_proba(X),
    )


@pytest.mark.parametrize("rate", [1e4, 1e30])
def test_divergence_raises(model, rate):
    X, y = make_vectors()
    y = np.random.default_rng(0).permutation(y)
    with pytest.raises(FloatingPointError, match="diverged"):
        model.set_params(learning_rate=rate).fit(X, y)
    assert not hasattr(model, "net_")


def test_skorch_callbacks(model):
    X, y = make_vectors()
    recorder, correct_counts = BatchRecorder(), []

    class CorrectCounter(Callback):
        def on_batch_end(self, net, batch, y_pred, **kwargs):
            correct_counts.append(int((y_pred.argmax(1) == batch[1]).sum()))

    callbacks = [
        ("accuracy", EpochScoring("accuracy", on_train=True, name="accuracy")),
        EarlyStopping("train_loss", patience=2, threshold=10),
        LRScheduler("StepLR", step_size=1, gamma=0.5),
        recorder,
        CorrectCounter(),
    ]
    model.set_params(callbacks=callbacks, max_epochs=20, batch_size=60).fit(X, y)
    assert len(model.history_) <= 3
    expected_scores = np.divide(correct_counts, len(y))
    np.testing.assert_allclose(model.history_[:, "accuracy"], expected_scores)
    assert recorder.rates[:2] == [model.learning_rate, model.learning_rate / 2]


def test_progress_bar_requires_verbose(model, capsys):
    model.fit(*make_vectors())
    assert capsys.readouterr() == ("", "")
    model.set_params(verbose=1).fit(*make_vectors())
    assert "100%" in capsys.readouterr().err


def test_warm_start_continues_training(model):
    X, y = make_vectors()
    y[::4] = 0  # The initial ridge solution is then not yet optimal.
    model.set_params(warm_start=True).fit(X, y).fit(X, y)
    assert model.history_[:, "epoch"] == list(range(1, 9))
    losses = model.history_[:, "train_loss"]
    assert min(losses[4:]) < losses[0]
    with pytest.raises(ValueError, match="label 7 is not among"):
        model.fit(X, y + 7)
    name = "n_filters" if isinstance(model, NLCNNClassifier) else "n_neurons"
    with pytest.raises(ValueError, match=f"'{name}' has changed"):
        model.set_params(**{name: 3}).fit(X, y)


@pytest.mark.parametrize("method", ["class_weight", "sample_weight"])
def test_weights_shift_probabilities(model, method):
    X, y = np.zeros((200, 3)), np.array(["a", "b"] * 100)
    weights = np.where(y == "b", 4.0, 1.0) if method == "sample_weight" else None
    model.set_params(max_epochs=25, class_weight={"b": 4} if weights is None else None)
    assert model.fit(X, y, weights).predict_proba(X[:1])[0, 1] == pytest.approx(
        0.8, abs=0.1
    )


def test_balanced_class_weight_equalizes_priors(model):
    X, y = np.zeros((200, 3)), np.arange(200) % 5 == 0
    model.set_params(max_epochs=25, class_weight="balanced").fit(X, y)
    assert model.predict_proba(X[:1])[0, 1] == pytest.approx(0.5, abs=0.1)
    with pytest.raises(ValueError, match="not classes of y"):
        model.set_params(class_weight={"True": 2}).fit(X, y)


def test_zero_weight_equals_omitted_row(model):
    X, y = make_series()
    weights = np.arange(48) < 30
    expected = model.fit(X[:30], y[:30]).predict_proba(X)
    np.testing.assert_array_equal(model.fit(X, y, weights).predict_proba(X), expected)


@pytest.mark.parametrize(
    "make_data", [make_series, make_table, make_ragged_series, make_images]
)
def test_partial_fit_accepts_single_row_first_call(model, make_data):
    X, y = make_data(n=200)
    model.partial_fit(X[:1], y[:1], np.unique(y))
    assert np.isfinite(model.predict_proba(X)).all()
    for start in range(2, 200, 4):
        model.partial_fit(X[start : start + 4], y[start : start + 4])
    assert model.score(*make_data(seed=1)) >= 0.9


def test_partial_fit_runs_one_epoch_at_constant_rate(model):
    X, y = make_vectors(n=400)
    recorder = BatchRecorder()
    model.set_params(callbacks=[recorder], batch_size=50)
    rates = set()
    for _ in range(2):
        model.partial_fit(X, y, classes=[0, 1, 2])
        assert sum(map(len, recorder.batches[True])) == 400
        rates |= set(recorder.rates)
    assert len(rates) == 1
    assert model.state_.warm_up is None


def test_first_partial_fit_validates_classes(model):
    X, y = make_vectors()
    with pytest.raises(ValueError, match="classes must be passed"):
        model.partial_fit(X, y)
    with pytest.raises(ValueError, match="label 2 is not among"):
        model.partial_fit(X, y, classes=[0, 1])


def test_early_stopping_restores_best_epoch(model):
    X, y = make_vectors()
    recorder = BatchRecorder()
    model.set_params(
        early_stopping=True, max_epochs=50, n_iter_no_change=3, callbacks=[recorder]
    )
    model.fit(X, y, X_val=X, y_val=(y + 1) % 3)
    losses = model.history_[:, "valid_loss"]
    assert len(losses) == np.argmin(losses) + 4 < 50
    assert sum(map(len, recorder.batches[True])) == 60 * len(losses)
    network = model.net_.module_
    batch = Batch(torch.tensor(X), targets=torch.tensor((y[:, None] + 1) % 3))
    restored_loss = network.compute_loss(network(batch), batch)
    assert restored_loss.item() == pytest.approx(min(losses), rel=1e-4)


@pytest.mark.parametrize("runs", [2, 20])
@pytest.mark.parametrize("length", [30, 200])
@pytest.mark.parametrize("form", ["lazy", "shuffled", "array"])
def test_early_stopping_shares_no_sample_with_training(form, runs, length):
    samples = np.arange(runs * length, dtype=float).reshape(runs, length, 1)
    X, y, _ = make_windows(samples, np.arange(runs) % 2, length=8)
    order = np.random.default_rng(0).permutation(len(y))
    X, y = {
        "lazy": (X, y),
        "shuffled": (X[order], y[order]),
        "array": (np.asarray(X), y),
    }[form]
    recorder = BatchRecorder()
    NLCNNClassifier(
        solver="gradient",
        early_stopping=True,
        max_epochs=1,
        n_filters=4,
        callbacks=[recorder],
    ).fit(X, y)
    train, valid = (
        np.concatenate(recorder.batches[training]) for training in (True, False)
    )
    assert not set(train.flat) & set(valid.flat)
    assert len(train) > len(valid) >= 0.1 * len(y)
    if runs == 20 and form != "array":
        assert not set(train.flat // np.array(length)) & set(
            valid.flat // np.array(length)
        )


def test_random_walks_with_arbitrary_labels_score_near_chance():
    runs = np.random.default_rng(0).normal(size=(80, 50, 3)).cumsum(1)
    X, y, groups = make_windows(runs, np.arange(80) % 2, length=16, step=2)
    pipeline = Pipeline(
        [ExpAugmenter(random_state=0), NLCNNClassifier(max_epochs=8, random_state=0)]
    )
    search = GridSearchCV(
        pipeline, {"nlcnnclassifier__n_filters": [32]}, cv=WindowSplit(3)
    )
    search.fit(X, y, groups=groups)
    assert search.score(X, y) > 0.85  # A leak would therefore be visible.
    assert abs(search.best_score_ - 0.5) < 0.12


def test_search_routes_metadata(model):
    runs = [
        np.random.default_rng(i).normal(4 * (i % 2), size=(20, 2)) for i in range(6)
    ]
    X, y, groups = make_windows(runs, np.arange(6) % 2, length=8)
    with sklearn.config_context(enable_metadata_routing=True):
        model.set_fit_request(sample_weight=True).set_score_request(sample_weight=False)
        search = GridSearchCV(model, {"max_epochs": [10]}, cv=WindowSplit(3))
        search.fit(X, y, groups=groups, sample_weight=np.ones(len(y)))
    assert search.best_score_ > 0.9


@pytest.mark.parametrize("use_caching", [True, False])
def test_epoch_scoring_uses_validation_labels(model, use_caching):
    (X, y), (X_val, y_val) = make_series(), make_series(seed=1)
    y_val[:12] = 1 - y_val[:12]
    scoring = EpochScoring("accuracy", name="accuracy", use_caching=use_caching)
    model.set_params(callbacks=[scoring], max_epochs=15)
    model.fit(X, y, X_val=X_val, y_val=y_val)
    assert model.history_[-1, "accuracy"] == model.score(X_val, y_val) == 0.75


@pytest.mark.parametrize("make_data", [make_series, make_table, make_images])
def test_default_dtype_and_autocast_do_not_change_results(model, make_data):
    X, y = make_data()
    model.set_params(solver="auto", augmenter=ExpAugmenter(p=0.5))
    expected = model.fit(X, y).predict_proba(X)
    with torch.autocast("cpu"):
        np.testing.assert_array_equal(model.fit(X, y).predict_proba(X), expected)
    torch.set_default_dtype(torch.float64)
    try:
        np.testing.assert_array_equal(model.fit(X, y).predict_proba(X), expected)
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_edited_module_changes_the_next_prediction(model):
    X, y = make_series()
    model.fit(X, y).predict_proba(X)
    for parameter in model.net_.module_.parameters():
        parameter.data.zero_()
    np.testing.assert_allclose(model.predict_proba(X), 0.5)


def test_net_is_a_skorch_classifier_on_class_indices(model):
    X, y = make_series()
    net = model.fit(X, np.array(["a", "b"])[y]).net_
    assert isinstance(net, NeuralNetClassifier)
    np.testing.assert_allclose(net.predict_proba(X), model.predict_proba(X), atol=1e-6)
