import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import skl2onnx
from sklearn.preprocessing import StandardScaler

import sknl
from sknl import (
    FailedSensorWarning,
    OnnxClassifier,
    OnnxDetector,
    OnnxRegressor,
    load_onnx,
    make_windows,
)
from sknl.metrics import diagnosis_report
from tests import exported


def test_classifier_matches_estimator():
    model, path, X, _ = exported.export_classifier()
    predictor = OnnxClassifier(path, n_threads=1)
    assert predictor.classes_.tolist() == model.classes_.tolist()
    labels = predictor.predict(np.asarray(X).tolist())
    assert labels.tolist() == model.predict(X).tolist()
    assert (predictor.alarm, predictor.user_metadata) == (exported.ALARM, {"site": "é"})
    assert len(predictor.session.run(None, {"X": np.asarray(X[:1])})) == 3
    with pytest.raises(ValueError, match="HBFNClassifier has scores"):
        predictor.score_samples(X)


def test_classifier_with_two_label_columns_matches_estimator():
    model, path, X, _ = exported.export_vector_classifier()
    predictor = OnnxClassifier(path)
    np.testing.assert_array_equal(predictor.predict(X), model.predict(X), strict=True)
    pairs = zip(predictor.predict_proba(X), model.predict_proba(X), strict=True)
    for actual, expected in pairs:
        np.testing.assert_allclose(actual, expected, atol=1e-4)
    np.testing.assert_array_equal(predictor.is_unknown(X), model.is_unknown(X))


def test_regressor_matches_estimator():
    model, path, X, _ = exported.export_regressor()
    actual = OnnxRegressor(path).predict(X)
    np.testing.assert_allclose(actual, model.predict(X), rtol=0, atol=1e-4)
    assert isinstance(load_onnx(path), OnnxRegressor)
    with pytest.raises(ValueError, match="Load it with OnnxRegressor"):
        OnnxClassifier(path)


def test_detector_matches_estimator():
    model, path, X, _ = exported.export_detector()
    X = np.asarray(X[:40]) + np.linspace(0, 3, 40)[:, None, None]
    detector = OnnxDetector(path)
    assert set(detector.predict(X)) == {-1, 1}
    np.testing.assert_array_equal(detector.predict(X), model.predict(X))
    expected = model.decision_function(X)
    np.testing.assert_allclose(detector.decision_function(X), expected, 1e-3, 1e-3)


def test_invalid_input_is_refused():
    _, path, X, _ = exported.export_classifier()
    log, _ = exported.make_log()
    predictor = OnnxClassifier(path)
    for invalid_input, message in [
        (X[0], "batch axis"),
        (np.asarray(X).mT, "transposed"),
        (np.asarray(X) * np.nan, r"NaN.*X\[0, 0, 0\].*'feed flow'"),
        (make_windows(log.iloc[:, ::-1], length=8)[0], "same order"),
        (make_windows(log[::4], length=8)[0], "sampling period"),
    ]:
        with pytest.raises(ValueError, match=message):
            predictor.predict(invalid_input)


def test_failed_sensors_match_estimator_and_warn():
    model, path, _, _ = exported.export_classifier()
    log, _ = exported.make_log(seed=1)
    log.iloc[10:25, 2] = np.nan
    log.iloc[50:70] = np.nan
    X = make_windows(log, length=8, missing="impute")[0]
    predictor = OnnxClassifier(path)
    failed_sensors = predictor.detect_failed_sensors(X)
    np.testing.assert_array_equal(failed_sensors, np.isnan(X).any(2))
    with pytest.warns(FailedSensorWarning, match="'speed'.*no prediction") as caught:
        labels = predictor.predict(X)
    assert caught[0].filename == __file__
    assert labels[[12, 55]].tolist() == ["normal", "<invalid>"]
    with pytest.warns(FailedSensorWarning):
        expected = model.predict_proba(X)
    actual = predictor.predict_outputs(X)["probabilities"]
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_exported_alarm_is_the_evaluated_alarm():
    path = exported.export_classifier().path
    X, y, _ = make_windows(*exported.make_log(seed=1), length=8)
    outputs = OnnxClassifier(path).predict_outputs(X)
    report = diagnosis_report(y, outputs["label"], time=X, alarm=exported.ALARM)
    assert report["overall"]["alarms"] == 1
    is_normal, is_on = y == "normal", outputs["alarm"]
    assert report["overall"]["detection_rate"] == is_on[~is_normal].mean()
    assert report["overall"]["false_alarm_rate"] == is_on[is_normal].mean()


def test_pickle_holds_the_model_not_the_path(tmp_path):
    model, source, X, _ = exported.export_classifier()
    path = shutil.copy(source, tmp_path / "model.onnx")
    pickled = pickle.dumps(OnnxClassifier(path))
    shutil.copy(exported.export_vector_classifier().path, path)
    assert pickle.loads(pickled).predict(X).tolist() == model.predict(X).tolist()


def test_damaged_file_is_refused(tmp_path):
    content = exported.export_classifier().path.read_bytes()
    path = tmp_path / "damaged.onnx"
    for start in np.linspace(0, len(content) - 4096, 12).astype(int):
        damaged = content[:start] + bytes(4096) + content[start + 4096 :]
        if damaged != content:
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match="checksum"):
                OnnxClassifier(path)


def test_newer_format_is_refused(tmp_path):
    proto = onnx.load(exported.export_vector_classifier().path)
    (entry,) = (entry for entry in proto.metadata_props if entry.key == "sknl_format")
    entry.value = "3"
    onnx.save(proto, tmp_path / "future.onnx")
    with pytest.raises(ValueError, match="export format 3.*Upgrade sknl"):
        OnnxClassifier(tmp_path / "future.onnx")


def test_foreign_files_are_refused(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_text("not a graph")
    with pytest.raises(ValueError, match="cannot load"):
        OnnxClassifier(path)
    scaler = StandardScaler().fit([[0.0], [1.0]])
    onnx.save(skl2onnx.to_onnx(scaler, np.ones((1, 1)), target_opset=18), path)
    with pytest.raises(ValueError, match="sknl did not export it"):
        OnnxClassifier(path)


def test_cuda_runs_or_raises():
    model, path, X, _ = exported.export_classifier()
    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        actual = OnnxClassifier(path, "cuda").predict_proba(X)
        np.testing.assert_allclose(actual, model.predict_proba(X), atol=1e-4)
    else:
        with pytest.raises(RuntimeError, match="onnxruntime-gpu"):
            OnnxClassifier(path, "cuda")


def test_runtime_needs_only_onnxruntime_and_numpy(tmp_path):
    model, path, X, _ = exported.export_classifier()
    for package in (np, onnxruntime, sknl):
        source = Path(package.__file__).parent
        for directory in (source, source.with_name(f"{source.name}.libs")):
            if directory.exists():
                (tmp_path / directory.name).symlink_to(directory)
    np.save(tmp_path / "X.npy", X)
    script = f"""
import importlib.util, json, numpy
assert not any(map(importlib.util.find_spec, ["torch", "sklearn", "onnx"]))
from sknl import LiveMonitor, OnnxClassifier
X, path = numpy.load("X.npy"), {str(path)!r}
labels = OnnxClassifier(path).predict(X).tolist()
*_, diagnosis = map(LiveMonitor(path).push, X[-1].T, range(8))
assert diagnosis.label == labels[-1]
print(json.dumps(labels))
"""
    command = [sys.executable, "-E", "-S", "-c", script]
    output = subprocess.check_output(command, cwd=tmp_path)
    assert json.loads(output) == model.predict(X).tolist()


@pytest.mark.parametrize("load", [sknl.load_onnx, sknl.LiveMonitor, OnnxClassifier])
def test_estimator_instead_of_export_names_to_onnx(load, tmp_path):
    model = sknl.NLCNNClassifier()
    with pytest.raises(TypeError, match="got NLCNNClassifier.*to_onnx"):
        load(model)
    sknl.save(model, tmp_path / "model.sknl")
    with pytest.raises(ValueError, match="written by sknl.save.*to_onnx"):
        load(tmp_path / "model.sknl")
