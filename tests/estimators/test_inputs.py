"""Input through both classifiers. tests/core covers the validators alone."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.model_selection import cross_val_score, train_test_split

from sknl import FailedSensorWarning, HBFNClassifier, NLCNNClassifier, make_windows
from sknl._models.batch import Batch
from tests.data import (
    make_images,
    make_ragged_series,
    make_series,
    make_table,
    make_vectors,
)

# On series, HBFNClassifier trains the same encoder first, at twice the cost.
NLCNN_ONLY = pytest.mark.parametrize("model", [NLCNNClassifier], indirect=True)


@pytest.fixture(params=[NLCNNClassifier, HBFNClassifier])
def model(request):
    options = {"n_filters": 16} if request.param is NLCNNClassifier else {}
    return request.param(max_epochs=12, random_state=0, **options)


def test_memory_layout_does_not_change_the_model(model):
    X, y = make_series()
    expected = model.set_params(max_epochs=2).fit(X, y).predict_proba(X)
    X = np.asfortranarray(X[::-1].astype(">f8"))[::-1]
    X.flags.writeable = False
    np.testing.assert_array_equal(model.fit(X, y).predict_proba(X), expected)


def test_shuffled_windows_are_refused(model):
    runs = np.random.default_rng(0).normal(size=(4, 60, 2)).cumsum(axis=1)
    X, y, _ = make_windows(runs, [0, 1, 0, 1], length=8)
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    model.set_params(max_epochs=1).fit(X_train, y_train)
    with pytest.raises(ValueError, match="Data leakage"):
        model.score(X_test, y_test)
    with pytest.raises(ValueError, match="Data leakage"):
        cross_val_score(model, X, y)


@pytest.mark.parametrize(
    "labels",
    [
        ["ok", "leak", "<b>é"],
        [1, 4, 21],
        [-1.0, 2.0, 7.0],
        [True, False],
        np.array(["a", "b"], object),
    ],
)
def test_predict_preserves_labels(labels):
    model = HBFNClassifier(max_epochs=12, random_state=0)
    X, y = make_series(classes=len(labels))
    y = np.asarray(labels)[y]
    shuffled = pd.Series(y, index=np.random.default_rng(0).permutation(len(y)))
    assert model.fit(X, shuffled).predict(X).tolist() == y.tolist()
    assert model.set_params(max_epochs=1).fit(X, y).predict(X).dtype == y.dtype


def sort_by_class(X, y):
    return X[np.argsort(y)], np.sort(y)


def append_sensor(X, values):
    return np.concatenate([X, np.broadcast_to(values, X[:, :1].shape)], 1)


EDGE_CASES = {
    "six rows": lambda X, y: (X[:6], y[:6]),
    "33 rows": lambda X, y: (X[:33], y[:33]),
    "sorted": sort_by_class,
    "two samples": lambda X, y: (X[..., :2], y),
    "one sample": lambda X, y: (X[..., :1], y),
    "constant and duplicated sensors": lambda X, y: (
        append_sensor(np.tile(X, (1, 2, 1)), 7.3),
        y,
    ),
    "mostly zero": lambda X, y: (append_sensor(X, 50.0 * (X[:, 1:2] > 1.645)), y),
    "1e6": lambda X, y: (X * 1e6, y),
    "1e-6": lambda X, y: (X * 1e-6, y),
    "offset": lambda X, y: (X * 1e-3 + 1e7, y),
}


@pytest.mark.parametrize(
    ("model", "name"),
    [(NLCNNClassifier, name) for name in EDGE_CASES]
    + [(HBFNClassifier, name) for name in ("six rows", "one sample", "offset")],
    indirect=["model"],
)
def test_edge_cases_are_learned(model, name):
    model.set_params(batch_size=32, max_epochs=25).fit(
        *EDGE_CASES[name](*make_series())
    )
    assert model.score(*EDGE_CASES[name](*make_series(seed=1))) >= 0.9


@NLCNN_ONLY
def test_single_row_class(model):
    X, y = make_series()
    X[0, 1], y[0] = 9 + X[0, 1], 5
    assert model.set_params(max_epochs=40).fit(X, y).predict(X).tolist() == y.tolist()


@NLCNN_ONLY
def test_signal_in_mostly_constant_sensor(model):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(160, 2, 20)), np.arange(160) % 2
    X[:, 1] = 0
    X[y == 1, 1, 5:7] = 1e-4
    assert model.fit(X[:120], y[:120]).score(X[120:], y[120:]) == 1


@pytest.mark.filterwarnings("ignore::sknl.FailedSensorWarning")
def test_sensor_constant_in_training_is_ignored():
    X, y = make_series()
    varying, constant = append_sensor(X, 500 * X[:, 1:2]), append_sensor(X, 0.0)
    model = NLCNNClassifier(max_epochs=10, random_state=0).fit(constant, y)
    np.testing.assert_array_equal(model.predict(varying), model.predict(constant))
    np.testing.assert_allclose(
        model.predict_proba(varying), model.predict_proba(constant), atol=1e-4
    )


@pytest.mark.parametrize(
    ("model", "make_data"),
    [
        (NLCNNClassifier, make_data)
        for make_data in (make_series, make_table, make_images, make_ragged_series)
    ]
    + [
        (HBFNClassifier, make_data)
        for make_data in (make_vectors, make_images, make_ragged_series)
    ],
    indirect=["model"],
)
def test_prediction_is_batch_independent(model, make_data):
    X, y = make_data()
    batched = model.fit(X, y).predict_proba(X)
    assert model.score(*make_data(seed=1)) >= 0.85
    single = [model.predict_proba(X[i : i + 1])[0] for i in range(8)]
    np.testing.assert_allclose(single, batched[:8], atol=1e-5)


def test_padding_does_not_change_scores():
    X, y = make_ragged_series()
    network = NLCNNClassifier(max_epochs=3).fit(X, y).net_.module_
    padded = torch.zeros((8, 3, 45), dtype=torch.float64)
    for row, x in zip(padded, X, strict=False):
        row[:, : x.shape[1]] = torch.tensor(x)
    batch = Batch(padded, torch.tensor([x.shape[1] for x in X[:8]]))
    single = torch.cat([network(torch.tensor(x)[None])[0] for x in X[:8]])
    torch.testing.assert_close(network(batch)[0], single, atol=1e-4, rtol=0)


def test_extreme_values_are_failed_sensors(model):
    X, y = make_series()
    X[3, 1, 2] = -1e300
    model.set_params(max_epochs=2).fit(X, y)
    for extreme in (X * 1e4, np.sign(X) * 1e308, X * 0):
        with pytest.warns(FailedSensorWarning, match="48 rows have too few"):
            assert np.isfinite(model.predict_proba(extreme)).all()


def test_named_columns_are_sensors():
    model = NLCNNClassifier(max_epochs=1).fit(*make_table())
    layers = model.net_.module_.encoder.get_layers()
    assert {layer.kernel_size for layer in layers} == {(1,)}
    assert layers[0].in_channels == 4


@NLCNN_ONLY
def test_windows_and_array_give_same_model(model):
    runs = [np.random.default_rng(i).normal(i, size=(30, 2)) for i in range(2)]
    X, y, _ = make_windows(runs, [0, 1], length=8)
    expected = (
        model.set_params(max_epochs=2)
        .fit(np.asarray(X), y)
        .predict_proba(np.asarray(X))
    )
    np.testing.assert_array_equal(model.fit(X, y).predict_proba(X), expected)


def test_channels_last_gives_the_same_model(model):
    X, y = make_images()
    model.set_params(max_epochs=2)
    expected = model.fit(X, y).predict_proba(X)
    last = X.transpose(0, 2, 3, 1)
    np.testing.assert_allclose(
        model.fit(last, y).predict_proba(last), expected, atol=1e-3
    )
    with pytest.raises(ValueError, match="transposed"):
        model.predict(X)


@pytest.mark.parametrize(
    ("value", "description"), [(np.nan, "NaN"), (-np.inf, "infinity")]
)
def test_non_finite_input_preserves_fitted_model(model, value, description):
    X, y = make_series()
    expected = model.set_params(max_epochs=1).fit(X, y).predict_proba(X)
    invalid = X.copy()
    invalid[7, 2, 5] = value
    for call in (
        model.predict,
        lambda X: model.fit(X, y),
        lambda X: model.partial_fit(X, y),
    ):
        with pytest.raises(ValueError, match=rf"{description}, first at X\[7, 2, 5\]"):
            call(invalid)
    np.testing.assert_array_equal(model.predict_proba(X), expected)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0] * 48, "only 1 class"),
        ([0, 1] * 10, "48 rows, but y has 20"),
        ([0, np.nan] * 24, "NaN"),
        (["a", None] * 24, "row 1 holds None"),
        (np.linspace(0, 1, 48), "continuous"),
    ],
)
def test_invalid_labels(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(make_series()[0], y)
    assert not hasattr(model, "classes_")


@pytest.mark.parametrize(
    "invalid",
    [
        {"batch_size": 0},
        {"max_epochs": 1.5},
        {"learning_rate": -1},
        {"device": "gpu"},
        {"class_weight": "even"},
        {"augmenter": "exp"},
        {"early_stopping": "yes"},
        {"random_state": "seed"},
    ],
)
def test_invalid_parameter_is_named(model, invalid):
    with pytest.raises(ValueError, match=f"'{next(iter(invalid))}' parameter"):
        model.set_params(**invalid).fit(*make_series())


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_unavailable_cuda_raises(model):
    with pytest.raises(ValueError, match="finds 0 CUDA"):
        model.set_params(device="cuda").fit(*make_series())
    assert (
        model.set_params(device="auto", max_epochs=1).fit(*make_series()).net_.device
        == "cpu"
    )
