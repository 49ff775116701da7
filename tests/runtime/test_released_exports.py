"""Files exported by earlier releases give their stored values."""

from pathlib import Path

import numpy as np
import pytest

from sknl import LiveMonitor, OnnxClassifier

DIRECTORY = Path(__file__).parents[1] / "saved" / "format_1"


def load_arrays(name):
    with np.load(DIRECTORY / f"{name}.npz") as arrays:
        return dict(arrays)


@pytest.mark.parametrize("name", ["calibrated", "images", "pipeline"])
def test_format_1_export_gives_stored_values(name):
    expected = load_arrays(name)
    X, predictor = expected.pop("X"), OnnxClassifier(DIRECTORY / f"{name}.onnx")
    np.testing.assert_array_equal(predictor.predict(X), expected.pop("predict"))
    for method, values in expected.items():
        actual = getattr(predictor, method)(X)
        np.testing.assert_allclose(actual, values, rtol=1e-4, atol=1e-4)
    assert not predictor.detect_failed_sensors(X).any()


def test_format_1_vector_model_takes_one_row_per_push():
    expected, monitor = (
        load_arrays("calibrated"),
        LiveMonitor(DIRECTORY / "calibrated.onnx"),
    )
    actual = [monitor.push(row).probabilities for row in expected["X"]]
    np.testing.assert_allclose(actual, expected["predict_proba"], atol=1e-4)
    with pytest.raises(ValueError, match=r"shape \(5,\)"):
        monitor.push(1.0)


def test_format_1_series_model_runs_live_but_cannot_impute():
    expected, path = load_arrays("pipeline"), DIRECTORY / "pipeline.onnx"
    *_, diagnosis = map(LiveMonitor(path).push, expected["X"][0].T)
    assert diagnosis.label == expected["predict"][0]
    assert diagnosis.alarm == (diagnosis.label != "normal")
    with pytest.raises(ValueError, match="detects failed sensors"):
        LiveMonitor(path, missing="impute")
