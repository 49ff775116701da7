"""New classes and absent classes in `partial_fit`."""

import numpy as np
import pytest
from sklearn.metrics import recall_score
from sklearn.preprocessing import StandardScaler

from sknl import ExpAugmenter, HBFNClassifier, NLCNNClassifier, Pipeline, load, save
from sknl._training import replay
from tests.data import make_ragged_series, make_series, make_vectors


def make_overlapping_classes(make_data, seed):
    X, y = make_data(n=300, classes=3, seed=seed)
    return X, np.array(["normal", "leak", "wear"])[y]


def compute_recalls(model, X, y):
    return recall_score(
        y, model.predict(X), labels=["normal", "leak", "wear"], average=None
    )


@pytest.mark.parametrize("make_data", [make_series, make_vectors])
def test_passes_on_one_class_preserve_the_others(model, make_data):
    X, y = make_overlapping_classes(make_data, 0)
    test = make_overlapping_classes(make_data, 1)
    before = compute_recalls(model.set_params(max_epochs=15).fit(X, y), *test)
    X_new, y_new = make_overlapping_classes(make_data, 2)
    for _ in range(5):
        model.partial_fit(X_new[y_new == "leak"], y_new[y_new == "leak"])
    assert (compute_recalls(model, *test) >= before - 0.03).all()


@pytest.mark.parametrize("solver", ["auto", "gradient"])
def test_partial_fit_adds_a_class(model, solver, tmp_path):
    X, y = make_overlapping_classes(make_series, 0)
    model.set_params(solver=solver, max_epochs=10).fit(X[y != "leak"], y[y != "leak"])
    model.partial_fit(X[y == "leak"], y[y == "leak"])
    assert model.classes_.tolist() == ["leak", "normal", "wear"]
    assert (
        compute_recalls(model, *make_overlapping_classes(make_series, 1)).min() >= 0.97
    )
    save(model, tmp_path / "model.sknl")
    restored = load(tmp_path / "model.sknl")
    np.testing.assert_array_equal(restored.predict_proba(X), model.predict_proba(X))


def test_few_rows_of_a_new_class_preserve_the_others(model):
    X, y = make_overlapping_classes(make_series, 0)
    model.set_params(max_epochs=10).fit(X[y != "wear"], y[y != "wear"])
    model.partial_fit(X[y == "wear"][:5], y[y == "wear"][:5])
    assert (
        compute_recalls(model, *make_overlapping_classes(make_series, 1)).min() >= 0.9
    )


def test_single_rows_do_not_erase_the_tolerant_branch():
    X, y = make_series()
    model = NLCNNClassifier(solver="gradient", max_epochs=2, random_state=0).fit(X, y)
    layer = model.net_.module_.head.tolerant_hidden
    expected = layer.weight.detach().clone()
    for index in range(4):
        model.partial_fit(X[[index]], y[[index]])
    assert layer.weight.equal(expected)


def test_pipeline_adds_a_class_and_keeps_its_scaler():
    X, y = make_vectors(n=300)
    model = Pipeline([ExpAugmenter(), StandardScaler(), HBFNClassifier(random_state=0)])
    model.partial_fit(X[y < 2], y[y < 2], classes=[0, 1])
    model.partial_fit(X[y == 2], y[y == 2], classes=[0, 1, 2])
    np.testing.assert_allclose(model[1].mean_, X[y < 2].mean(0))
    assert model.score(*make_vectors(n=300, seed=1)) > 0.95


def test_invalid_new_classes_leave_the_model_unchanged(model):
    X, y = make_vectors()
    expected = model.fit(X, y).predict_proba(X)
    with pytest.raises(ValueError, match="has another type"):
        model.partial_fit(X[:1], ["leak"])
    with pytest.raises(ValueError, match="must include the fitted classes"):
        model.partial_fit(X, y, classes=[0, 1])
    np.testing.assert_array_equal(model.predict_proba(X), expected)


def test_replay_accepts_series_of_unequal_length(model):
    X, y = make_ragged_series(n=80)
    model.set_params(max_epochs=10).fit(X, y)
    model.partial_fit([x[:, :5] for x in X[::2]], y[::2])
    assert model.score(*make_ragged_series(seed=1)) >= 0.9


def test_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(replay, "MAX_ELEMENTS", 300)
    model = HBFNClassifier(max_epochs=1, random_state=0).fit(*make_vectors(n=600))
    model.partial_fit(*make_vectors(n=600, seed=1, classes=4))
    memories = model.state_.replay_memory.classes.values()
    assert [np.shape(memory.rows) for memory in memories] == [(15, 5)] * 4
