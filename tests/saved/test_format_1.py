"""Models that release 0.1.0 saved. Their files must never be written again."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.pipeline import Pipeline

from sknl import load, save
from tests.data import create_backbone

DIRECTORY = Path(__file__).parent / "format_1"
EXPECTED_STATE = json.loads((DIRECTORY / "expected_state.json").read_text())
FITTED_NAMES = [name for name in EXPECTED_STATE if name != "unfitted"]

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning"
)


def load_fixture(name):
    backbone = create_backbone()
    if name == "timm":  # Format 1 lacks the arguments of a timm directory.
        backbone = pytest.importorskip("timm").create_model("test_resnet")
    return load(DIRECTORY / f"{name}.sknl", backbone=backbone)


def read_arrays(name):
    with np.load(DIRECTORY / f"{name}.npz") as arrays:
        return dict(arrays)


def to_json_value(value):
    if isinstance(value, torch.nn.Module):
        return "module"
    if hasattr(value, "get_params"):
        parameters = value.get_params(deep=False)
        assert parameters.pop("solver", "gradient") == "gradient"
        return to_json_value(parameters)
    if isinstance(value, dict):
        return {str(key): to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(item) for item in value]
    return value


@pytest.mark.parametrize("name", FITTED_NAMES)
def test_predictions_match_before_and_after_resaving(name, tmp_path):
    expected, model = read_arrays(name), load_fixture(name)
    X = expected.pop("X")
    save(model, tmp_path / "resaved.sknl")
    resaved = load(tmp_path / "resaved.sknl", backbone=create_backbone())
    np.testing.assert_array_equal(model.predict(X), expected.pop("predict"))
    for method, values in expected.items():
        actual = getattr(model, method)(X)
        np.testing.assert_allclose(actual, values, rtol=1e-4, atol=1e-5)
        np.testing.assert_array_equal(getattr(resaved, method)(X), actual)


@pytest.mark.parametrize("name", EXPECTED_STATE)
def test_parameters_and_threshold_match(name):
    model, expected = load_fixture(name), EXPECTED_STATE[name]
    model = model[-1] if isinstance(model, Pipeline) else model
    assert to_json_value(model) == expected["parameters"]
    assert getattr(model, "threshold_", None) == expected.get("threshold")


# The encoder of the omitted model has no optimizer state. The first step of Adam is the
# sign of the gradient, so release 0.1.0 itself gives other values on another processor.
@pytest.mark.parametrize(
    "name", [name for name in FITTED_NAMES if name != "default_image_backbone"]
)
def test_partial_fit_continues_with_the_optimizer_state(name):
    arrays, model = read_arrays(name), load_fixture(name)
    X = arrays["X"]
    if isinstance(model, Pipeline):
        X, model = model[:-1].transform(X), model[-1]
    np.testing.assert_allclose(
        model.partial_fit(X, arrays["predict"]).predict_proba(X),
        EXPECTED_STATE[name]["probabilities_after_partial_fit"],
        atol=1e-4,
    )


@pytest.mark.parametrize("key", ["white", "ragged", "vote", "moments", "exp_avg"])
def test_migration_refuses_an_unknown_key(key, tmp_path):
    buffer = io.BytesIO()
    with (
        zipfile.ZipFile(DIRECTORY / "univariate.sknl") as source,
        zipfile.ZipFile(buffer, "w") as target,
    ):
        for name in source.namelist():
            content = source.read(name)
            extended = f'["extra", 1], ["{key}",'.encode()
            target.writestr(name, content.replace(f'["{key}",'.encode(), extended))
    (tmp_path / "model.sknl").write_bytes(buffer.getvalue())
    with pytest.raises(ValueError, match="damaged.*extra"):
        load(tmp_path / "model.sknl")


def test_new_class_requires_rows_of_the_old_ones():
    X = read_arrays("calibrated")["X"]
    with pytest.raises(ValueError, match="stores no rows to replay"):
        load_fixture("calibrated").partial_fit(X, [7] * len(X))
