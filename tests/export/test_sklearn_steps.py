"""Export of scikit-learn's transformers and wrappers, and conversion by skl2onnx."""

import functools

import numpy as np
import onnx
import pandas as pd
import pytest
import skl2onnx
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    Binarizer,
    FunctionTransformer,
    MinMaxScaler,
    OneHotEncoder,
    PolynomialFeatures,
    StandardScaler,
)

from sknl import ExpAugmenter, OnnxClassifier, Pipeline, to_onnx
from tests import exported
from tests.data import make_table, make_vectors
from tests.exported import assert_probabilities_match, make_hbfn, run_graph


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.fixture(autouse=True)
def _reuse_conversions():
    with exported.reuse_conversions():
        yield


@functools.cache
def fit_classifier(dtype="float64"):
    """Return a frozen classifier of 3 standard normal features, with noisy labels.

    The tests put different steps before it, so that it is converted once per dtype.
    """
    X = np.random.default_rng(0).normal(size=(200, 3)).astype(dtype)
    if dtype == "float32":
        y, options = np.digitize(X[:, 0], [-0.5, 0.5]).astype(float), {}
    else:
        y = np.where(X[:, 0] + np.roll(X[:, 1], 1) > 0, "leak", "normal")
        options = {"kernel": "epanechnikov", "field": "full", "loss": "squared_error"}
    return FrozenEstimator(make_hbfn(solver="gradient", **options).fit(X, y)), X, y


def test_search_over_column_steps(path):
    classifier, _, y = fit_classifier()
    X = make_table(n=200)[0]
    X["flow"] += 1e7
    X["speed"] = np.arange(len(X)) % 4
    transformers = [
        ("scale", make_pipeline(StandardScaler(), MinMaxScaler()), ["level", "flow"]),
        ("mode", OneHotEncoder(), [3]),
    ]
    columns = ColumnTransformer(transformers, remainder="passthrough")
    model = Pipeline([columns, ExpAugmenter(), "passthrough", PCA(3), classifier])
    search = GridSearchCV(model, {"pca__whiten": [False, True]}, cv=2).fit(X, y)
    to_onnx(search, path)
    assert_probabilities_match(search, path, X)
    assert OnnxClassifier(path).sensor_names == tuple(X)


def test_float32_steps_keep_small_signal_without_float64(path):
    classifier, X, y = fit_classifier("float32")
    X = 1e4 + 0.01 * X
    model = make_pipeline(StandardScaler(), PCA(3), classifier).fit(X, y)
    to_onnx(model, path)
    assert_probabilities_match(model, path, X)
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    values = [*graph.value_info, *graph.output]
    types = {value.type.tensor_type.elem_type for value in values}
    assert onnx.TensorProto.DOUBLE not in types
    assert {node.domain for node in graph.node} == {""}


def test_example_sets_input_dtype(path):
    classifier, X, _ = fit_classifier("float32")
    to_onnx(classifier, path, X.astype(np.float16))
    assert OnnxClassifier(path).session.get_inputs()[0].type == "tensor(float)"
    assert_probabilities_match(classifier, path, X.astype(np.float64))


def test_nan_is_valid_only_in_imputed_or_dropped_columns(path):
    classifier, _, y = fit_classifier()
    X = np.random.default_rng(1).normal(size=(200, 5))
    transformers = [("fill", SimpleImputer(), [0]), ("pca", PCA(1), [1])]
    columns = ColumnTransformer([*transformers, ("hide", Binarizer(), [2])])
    model = make_pipeline(columns, classifier).fit(X, y)
    to_onnx(model, path, X)
    X = np.where(np.eye(5), np.nan, X[:5])
    assert run_graph(path, X)["valid"].tolist() == [True, False, False, True, True]
    assert_probabilities_match(model, path, X[[0, 3, 4]])


def test_precision_loss_in_step_is_detected(path):
    classifier, X, y = fit_classifier()
    X = 1e6 + X / 100
    model = make_pipeline(SimpleImputer(), StandardScaler(), classifier).fit(X, y)
    with pytest.raises(RuntimeError, match="may lose precision"):
        to_onnx(model, path)
    model = make_pipeline(SimpleImputer(), PolynomialFeatures(), classifier)
    with pytest.raises(ValueError, match="Pass example rows"):
        to_onnx(model.fit(X[:, :1], y), path)
    assert not path.exists()


@pytest.mark.parametrize(
    "step",
    [
        SimpleImputer(add_indicator=True),
        KNNImputer(),
        FunctionTransformer(np.nan_to_num),
    ],
)
def test_unsupported_step_is_named(step, path):
    X, y = make_vectors()
    X[0, 1] = np.nan
    model = Pipeline([("clean", step), make_hbfn()]).fit(X, y)
    with pytest.raises(ValueError, match="step 'clean' .* cannot be exported"):
        to_onnx(model, path)


@pytest.mark.parametrize("dtype", ["float64", "float32"], ids=["binary", "multiclass"])
def test_calibration_and_threshold_wrappers(dtype, path):
    classifier, X, y = fit_classifier(dtype)
    X = pd.DataFrame(X, columns=["a", "b", "c"])
    columns = ColumnTransformer([("scale", StandardScaler(), ["a", "c", "b"])])
    frozen = FrozenEstimator(make_pipeline(columns, classifier).fit(X, y))
    wrappers = [
        CalibratedClassifierCV(frozen, method=method)
        for method in ("sigmoid", "isotonic", "temperature")
    ]
    wrappers.append(CalibratedClassifierCV(frozen, ensemble=True, cv=2))
    if dtype == "float64":
        scoring = make_scorer(f1_score, pos_label="leak")
        wrappers += [
            FixedThresholdClassifier(frozen, threshold=0.3),
            FixedThresholdClassifier(wrappers[0], threshold=0.8, pos_label="leak"),
            TunedThresholdClassifierCV(
                frozen, scoring=scoring, cv="prefit", refit=False
            ),
        ]
    for wrapper in wrappers:
        to_onnx(wrapper.fit(X[:160], y[:160]), path, X)
        assert_probabilities_match(wrapper, path, X[160:])
        expected = wrapper.predict(X[160:]).tolist()
        assert OnnxClassifier(path).predict(X[160:]).tolist() == expected
        assert run_graph(path, X[160:])["label"].tolist() == expected


def test_skl2onnx_converts_classifier_pipeline():
    classifier, X, y = fit_classifier("float32")
    steps = [StandardScaler().fit(X), ExpAugmenter().fit(X, y), classifier.estimator]
    model = Pipeline(steps)
    graph = skl2onnx.to_onnx(model, X[:1], target_opset=18)
    outputs = run_graph(graph.SerializeToString(), X)
    assert outputs["label"].tolist() == model.predict(X).tolist()
    expected = model.predict_proba(X)
    np.testing.assert_allclose(outputs["probabilities"], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("export", "name"),
    [(exported.export_regressor, "predictions"), (exported.export_detector, "label")],
)
def test_skl2onnx_converts_other_tasks(export, name):
    model, _, X, _ = export()
    X = np.asarray(X[:20])
    graph = skl2onnx.to_onnx(model, X[:1], target_opset=18)
    actual = run_graph(graph.SerializeToString(), X)[name]
    np.testing.assert_allclose(actual, model.predict(X), rtol=0, atol=1e-3)
