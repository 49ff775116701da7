"""The contents and the outputs of exported files, in plain onnxruntime."""

import json
import logging
import os
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from sklearn.ensemble import VotingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.preprocessing import StandardScaler

import sknl
from sknl import AlarmPolicy, to_onnx
from sknl._core.files import write_atomically
from sknl._export.network import suppress_warnings
from sknl._export.outputs import make_label_table
from sknl._export.verification import verify_graph
from tests import exported
from tests.data import make_vectors
from tests.exported import make_hbfn, run_graph


def read_metadata(path):
    return {entry.key: entry.value for entry in onnx.load(path).metadata_props}


@pytest.mark.parametrize("row_count", [1, 50])
def test_default_outputs_match_model(row_count):
    model, path, X, _ = exported.export_classifier()
    X = X[:row_count]
    outputs = run_graph(path, X)
    assert list(outputs) == ["label", "probabilities", "valid"]
    assert outputs["label"].tolist() == model.predict(X).tolist()
    assert outputs["valid"].all()
    expected = model.predict_proba(X)
    np.testing.assert_allclose(outputs["probabilities"], expected, atol=1e-4)


def test_file_has_standard_opset_metadata_and_no_local_paths():
    path = exported.export_classifier().path
    opsets = onnx.load(path).opset_import
    assert [(opset.domain, opset.version) for opset in opsets] == [("", 18)]
    metadata = read_metadata(path)
    assert metadata["sknl_version"] == sknl.__version__
    for key, expected in {
        "sknl_format": 2,
        "classes": ["fuite d'eau é", "normal"],
        "invalid_label": "<invalid>",
        "sensor_names": exported.SENSORS,
        "input_shape": [None, 3, 8],
        "sampling_period": 1,
        "alarm": {"on_delay": 2, "off_delay": {"seconds": 3}, "threshold": None},
    }.items():
        assert json.loads(metadata[key]) == expected
    for local_path in (sys.prefix, Path(sknl.__file__).parent, path.parent):
        assert str(local_path).encode() not in path.read_bytes()


def test_non_finite_rows_are_invalid():
    model, path, X, _ = exported.export_classifier()
    X = np.array(X[:5])
    X[1, 0, 0], X[2, 1, 7], X[3, 0, 3] = np.nan, np.inf, -np.inf
    outputs = run_graph(path, X)
    assert outputs["valid"].tolist() == [True, False, False, False, True]
    assert outputs["label"].tolist() == ["normal", *["<invalid>"] * 3, "normal"]
    assert (outputs["probabilities"][1:4] == 0).all()
    expected = model.predict_proba(X[::4])
    np.testing.assert_allclose(outputs["probabilities"][::4], expected, atol=1e-4)


def test_optional_outputs_name_failed_sensors():
    _, path, X, _ = exported.export_classifier()
    X = np.array(X[:3])
    X[1, 2], X[2] = -9999, 1e31
    declaration = bytes.fromhex(read_metadata(path)["sknl_optional_outputs"])
    outputs = run_graph(path.read_bytes() + declaration, X)
    assert outputs["failed_sensors"].tolist() == [[0, 0, 0], [0, 0, 1], [1, 1, 1]]
    assert outputs["valid"].tolist() == [True, True, False]
    assert outputs["label"].tolist() == ["normal", "normal", "<invalid>"]
    assert not outputs["probabilities"][2].any()


def test_hbfn_outputs_with_two_label_columns():
    model, path, X, _ = exported.export_vector_classifier()
    X = X.copy()
    X[0, 3] = np.nan
    outputs = run_graph(path, X)
    assert list(outputs) == ["label", "probabilities", "valid", "score", "unknown"]
    assert outputs["label"].tolist() == [[-1, -1], *model.predict(X[1:]).tolist()]
    assert outputs["unknown"].tolist() == [True, *model.is_unknown(X[1:])]
    expected = np.hstack(model.predict_proba(X[1:]))
    np.testing.assert_allclose(outputs["probabilities"][1:], expected, atol=1e-4)


def test_regressor_outputs():
    model, path, X, _ = exported.export_regressor()
    X = np.array(X)
    X[0, 0, 0] = np.nan
    outputs = run_graph(path, X)
    assert list(outputs) == ["predictions", "valid"]
    assert np.isnan(outputs["predictions"][0]).all()
    expected = model.predict(X[1:])
    np.testing.assert_allclose(outputs["predictions"][1:], expected, rtol=0, atol=1e-4)


def test_detector_outputs():
    model, path, X, _ = exported.export_detector()
    X = np.array(X[:20])
    X[0, 0, 0] = np.nan
    X[1, 0] += 8
    outputs = run_graph(path, X)
    assert list(outputs) == ["label", "score", "valid"]
    assert outputs["label"].tolist() == [-1, -1, *model.predict(X[2:])]
    expected = model.score_samples(X[1:])
    np.testing.assert_allclose(outputs["score"][1:], expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("columns", "float_dtype", "expected", "expected_dtype"),
    [
        ([[1, 4, 21]], "float32", [1, 4, 21, -1], "int64"),
        ([[-1, 0, 1]], "float64", [-1, 0, 1, -2], "int64"),
        ([[False, True]], "float32", [0, 1, -1], "int64"),
        ([[0.0, 2.0]], "float64", [0, 2, -1], "float64"),
        ([[0.0, 2.0]], "float32", [0, 2, -1], "float32"),
        ([[0.0, 2.0**24 + 1]], "float32", [0, 2**24 + 1, -1], "float64"),
        ([["<invalid>"], [7]], "float32", ["<invalid>", "<<invalid>>", "7", "-1"], "O"),
    ],
)
def test_label_table(columns, float_dtype, expected, expected_dtype):
    table = make_label_table(list(map(np.array, columns)), np.dtype(float_dtype))
    assert (table.tolist(), table.dtype) == (expected, expected_dtype)


def test_invalid_arguments_raise_before_writing(tmp_path):
    X, y = make_vectors()
    path = tmp_path / "model.onnx"
    with pytest.raises(NotFittedError):
        to_onnx(make_hbfn(), path)
    with pytest.raises(TypeError, match="not in StandardScaler"):
        to_onnx(StandardScaler().fit(X), path)
    with pytest.raises(TypeError, match="not in VotingClassifier"):
        to_onnx(VotingClassifier([("a", make_hbfn())]).fit(X, y), path)
    with pytest.raises(ValueError, match="one of the labels.*normal='ok'"):
        to_onnx(exported.export_classifier().model, path, normal="ok")
    with pytest.raises(ValueError, match="not regressors"):
        to_onnx(exported.export_regressor().model, path, alarm=AlarmPolicy())
    assert not path.exists()


def test_size_limit_is_checked_before_conversion(tmp_path, monkeypatch):
    model = exported.export_classifier().model
    monkeypatch.setattr(onnx.checker, "MAXIMUM_PROTOBUF", 100)
    with pytest.raises(ValueError, match="limited to 2 GB"):
        to_onnx(model, tmp_path / "model.onnx")


def test_verification_rejects_graph_of_other_model():
    _, path, X, y = exported.export_vector_classifier()
    with pytest.raises(RuntimeError, match="differs from the model"):
        verify_graph(path.read_bytes(), make_hbfn().fit(X, y[::-1]), [X])


def test_failed_write_keeps_existing_file(tmp_path, monkeypatch):
    path = tmp_path / "model.onnx"
    path.write_text("old")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            write_atomically(path, b"new")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"):
        write_atomically(path, b"new")
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_application_logging_continues_during_conversion(caplog):
    with suppress_warnings():
        logging.getLogger("plant").warning("pump stopped")
    assert caplog.messages == ["pump stopped"]
