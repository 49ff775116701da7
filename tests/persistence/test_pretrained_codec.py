"""timm backbones: fitting, saving and export."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from sknl import HBFNClassifier, load, save, to_onnx
from tests.data import make_images
from tests.exported import assert_probabilities_match

timm = pytest.importorskip("timm")
FORMAT_1_PATH = Path(__file__).parents[1] / "saved" / "format_1" / "timm.sknl"


def create_module(name, **arguments):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return timm.create_model(name, num_classes=0, **arguments)


def write_directory(path, name, **arguments):
    module = create_module(name, **arguments)
    timm.models.save_for_hf(module, path, model_args=arguments, safe_serialization=True)
    return path


def fit_model(backbone, X, y, **options):
    model = HBFNClassifier(backbone=backbone, max_epochs=5, random_state=0, **options)
    return model.fit(X, y)


@pytest.mark.parametrize(
    ("name", "arguments", "channel_count"),
    [
        ("test_resnet", {"global_pool": "max"}, 1),
        ("test_resnet", {"act_layer": "gelu", "in_chans": 1}, 3),
        ("test_vit", {"depth": 2, "img_size": 64}, 4),
    ],
)
def test_directory_arguments_are_saved(name, arguments, channel_count, tmp_path):
    directory = write_directory(tmp_path / "weights", name, **arguments)
    X, y = make_images(size=40, channels=channel_count)
    model = fit_model(directory, X, y)
    save(model, tmp_path / "model.sknl")
    shutil.rmtree(directory)
    actual = load(tmp_path / "model.sknl").predict_proba(X)
    np.testing.assert_array_equal(actual, model.predict_proba(X))


def test_format_1_file_takes_arguments_from_backbone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with np.load(FORMAT_1_PATH.with_suffix(".npz")) as arrays:
        X, expected = arrays["X"], arrays["predict_proba"]
    with pytest.raises(ValueError, match="does not record the model_args"):
        load(FORMAT_1_PATH)
    default = load(FORMAT_1_PATH, backbone=create_module("test_resnet"))
    np.testing.assert_allclose(default.predict_proba(X), expected, atol=1e-4)
    with_gelu = load(
        FORMAT_1_PATH, backbone=create_module("test_resnet", act_layer="gelu")
    )
    assert default.features(X).min() >= 0 > with_gelu.features(X).min()
    # The file's backbone parameter is the relative path "weights".
    write_directory(tmp_path / "weights", "test_resnet", act_layer="gelu")
    np.testing.assert_array_equal(
        load(FORMAT_1_PATH).features(X), with_gelu.features(X)
    )


@pytest.mark.parametrize("key", ["checkpoint_path", "pretrained"])
def test_loader_arguments_are_refused(key, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_args": {key: False}}))
    with pytest.raises(ValueError, match=f"cannot have the arguments.*{key}"):
        load(FORMAT_1_PATH, backbone=tmp_path)


@pytest.mark.parametrize(
    ("name", "arguments", "expected_size"),
    [
        ("test_resnet", {"in_chans": 1}, 96),
        ("test_vit", {"img_size": 64}, 64),
        (
            "test_resnet",
            {"pretrained_cfg_overlay": {"min_input_size": (3, 128, 128)}},
            160,
        ),
    ],
)
def test_module_gets_its_input_shape(name, arguments, expected_size):
    module, shapes = create_module(name, **arguments), set()
    module.register_forward_pre_hook(lambda _, inputs: shapes.add(inputs[0].shape[1:]))
    fit_model(module, *make_images(n=8))
    assert shapes == {(arguments.get("in_chans", 3), expected_size, expected_size)}


@pytest.mark.parametrize("divisor", [1, 257], ids=["raw", "load_image_folder"])
def test_low_contrast_images_are_stretched_on_one_scale(divisor):
    X, y = make_images(size=16)
    module, inputs = create_module("test_resnet"), []
    module.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0]))
    X = ((40000 + X / 2) / divisor).astype(np.float32)
    model = fit_model(module, X, y, image_size=16)
    model.predict(X)
    pixels = inputs[-1] * 0.5 + 0.5  # The mean and std of test_resnet.
    assert (pixels.min(), pixels.max()) == pytest.approx((0.1, 0.9), abs=1e-3)
    model.predict(np.full_like(X[:1], X.min()))
    np.testing.assert_allclose(inputs[-1] * 0.5 + 0.5, 0.1, atol=1e-3)


def test_timm_model_exports(tmp_path):
    X, y = make_images(size=16, channels=1)
    model = fit_model(write_directory(tmp_path / "weights", "test_resnet"), X, y)
    to_onnx(model, tmp_path / "model.onnx")
    assert str(tmp_path).encode() not in (tmp_path / "model.onnx").read_bytes()
    assert_probabilities_match(model, tmp_path / "model.onnx", X)


def test_invalid_backbone_input_is_refused(monkeypatch):
    X, y = make_images()
    with pytest.raises(
        ValueError, match="neither 'nlcnn', a timm model nor a directory"
    ):
        fit_model("vgg61", X, y)
    for invalid_input in (X / 127.5 - 1, X[:, 0], X[:, :2]):
        with pytest.raises(ValueError, match="takes images"):
            fit_model("vgg16", invalid_input, y)
    with pytest.raises(ValueError, match="takes only image_size=160"):
        fit_model(create_module("test_vit"), X, y, image_size=32)
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(ModuleNotFoundError, match="pip install timm"):
        fit_model("resnet18", X, y)
