"""Several label columns, and labels that are a quantity."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from sknl import load, make_windows, save
from tests.data import make_series


def make_two_component_data(seed):
    X, valve = make_series(n=120, seed=seed)
    pump = np.arange(120) // 2 % 3
    X[:, 1] += 4 * pump[:, None]
    return X, pd.DataFrame(
        {"valve": np.array(["ok", "worn"])[valve], "pump": 10 * pump}
    )


@pytest.mark.parametrize("solver", ["auto", "gradient"])
def test_several_label_columns(model, solver, tmp_path):
    model.set_params(solver=solver, max_epochs=15).fit(*make_two_component_data(0))
    X, y = make_two_component_data(1)
    assert [labels.tolist() for labels in model.classes_] == [
        ["ok", "worn"],
        [0, 10, 20],
    ]
    assert [block.shape for block in model.predict_proba(X)] == [(120, 2), (120, 3)]
    assert model.predict(X).tolist() == y.to_numpy().tolist()
    y.loc[:29, "pump"] = -1
    assert model.score(X, y) == 0.75
    save(model, tmp_path / "model.sknl")
    assert load(tmp_path / "model.sknl").score(X, y) == 0.75


def test_several_label_columns_in_a_stream(model):
    X, y = make_two_component_data(0)
    for _ in range(15):
        model.partial_fit(X, y, classes=[["ok", "worn"], [0, 10, 20]])
    assert model.score(*make_two_component_data(1)) > 0.9
    with pytest.raises(ValueError, match="expected \\('valve', 'pump'\\)"):
        model.partial_fit(X, y[["pump", "valve"]])


def test_remaining_life_is_refused_as_labels(model):
    runs = np.random.default_rng(0).normal(size=(3, 300, 2))
    X, y, _ = make_windows(runs, [np.arange(300)[::-1]] * 3, length=8)
    order = np.random.default_rng(0).permutation(len(y))
    for data in (X, y), (X[order], y[order]), (np.asarray(X), y), (X, y + 0.5):
        with pytest.raises(ValueError, match="quantity.*NLCNNRegressor"):
            model.fit(*data)


def test_many_class_indices_are_not_a_quantity(model):
    X, y = make_series(n=400, length=4, classes=200)
    assert len(model.set_params(max_epochs=1).fit(X, y).classes_) == 200


def test_extracted_features_train_another_estimator(model):
    (X, y), (X_test, y_test) = make_series(), make_series(seed=1)
    features = model.fit(X, y).extract_features(X)
    classifier = LogisticRegression(max_iter=1000).fit(features, y)
    assert classifier.score(model.extract_features(X_test), y_test) == 1
