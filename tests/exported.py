"""Small fitted models and their exports, each created once per test process."""

import functools
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import onnxruntime
import pandas as pd

import sknl
from sknl._export.network import convert_network

SENSORS = ["feed flow", "level <b>", "speed"]
WINDOW_LENGTH = 8
ALARM = sknl.AlarmPolicy(on_delay=2, off_delay="3s")
# Removed when the interpreter exits.
_DIRECTORY = tempfile.TemporaryDirectory()
_convert_network_once = functools.cache(convert_network)


class Export(NamedTuple):
    model: object
    path: Path
    X: object
    y: object


def make_nlcnn(**options):
    defaults = {"max_epochs": 8, "n_filters": 8, "n_layers": 1, "random_state": 0}
    return sknl.NLCNNClassifier(**defaults | {"solver": "gradient"} | options)


def make_hbfn(**options):
    defaults = {"max_epochs": 5, "n_neurons": 8, "random_state": 0}
    return sknl.HBFNClassifier(**defaults | options)


def run_graph(source, X):
    """Return the default outputs of a file or of bytes, from plain onnxruntime."""
    session = onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, {"X": np.asarray(X)}), strict=True))


def assert_probabilities_match(model, path, X):
    actual = sknl.OnnxClassifier(path).predict_proba(X)
    np.testing.assert_allclose(actual, model.predict_proba(X), atol=1e-4)


def make_log(seed=0):
    """Return 120 rows at 1 s with an outage after row 79, and a leak in rows 40-99."""
    rng = np.random.default_rng(seed)
    is_leak = (np.arange(120) >= 40) & (np.arange(120) < 100)
    values = 1e6 + 1e-3 * (rng.normal(size=(120, 3)) + np.outer(is_leak, [4, 4, 0]))
    time = pd.to_datetime(np.r_[0:80, 200:240], unit="s")
    log = pd.DataFrame(values, index=time, columns=SENSORS)
    return log, np.where(is_leak, "fuite d'eau é", "normal")


def reuse_conversions():
    """Return a context in which a fitted state is converted once per input dtype."""
    return mock.patch("sknl._export.model.convert_network", _convert_network_once)


def _export_model(name, model, X, y, **options):
    path = Path(_DIRECTORY.name, f"{name}.onnx")
    with reuse_conversions():
        sknl.to_onnx(model.fit(X, y), path, **options)
    return Export(model, path, X, y)


@functools.cache
def export_classifier():
    """A default-solver Pipeline on a small signal over a large offset."""
    X, y, _ = sknl.make_windows(*make_log(), length=WINDOW_LENGTH)
    classifier = make_nlcnn(solver="auto", max_epochs=20)
    model = sknl.Pipeline(
        [sknl.ExpAugmenter(random_state=0), "passthrough", classifier]
    )
    options = {"alarm": ALARM, "metadata": {"site": "é"}}
    return _export_model("classifier", model, X, y, **options)


@functools.cache
def export_vector_classifier():
    """An HBFNClassifier on float32 vectors, with two label columns."""
    X = np.random.default_rng(0).normal(size=(90, 5)).astype(np.float32)
    y = np.stack([X[:, 0] > 0, 2 * (X[:, 1] > 0) + 3 * (X[:, 1] > 1)], 1)
    return _export_model("vectors", make_hbfn(max_epochs=20), X, y)


@functools.cache
def export_regressor():
    """A regressor of two targets, one of them on a large offset."""
    log, _ = make_log()
    X, _, _ = sknl.make_windows(log, length=WINDOW_LENGTH)
    y = (np.asarray(X)[:, :2].mean(2) - 1e6) * 1e3 + [0, 1e7]
    model = sknl.NLCNNRegressor(
        solver="gradient", max_epochs=5, n_filters=8, n_layers=1, random_state=0
    )
    return _export_model("regressor", model, X, y)


@functools.cache
def export_detector():
    values = np.random.default_rng(0).normal(5, 1, (1000, 3))
    X, _, _ = sknl.make_windows(values, length=WINDOW_LENGTH, sensors=SENSORS)
    return _export_model("detector", sknl.NoveltyDetector(), X, None)
