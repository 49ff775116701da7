"""Models and exports of format 2. Their files must never be written again."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import sknl
from sknl._persistence.archive import FORMAT_VERSION
from sknl._persistence.estimator_codecs import ESTIMATOR_CODECS

DIRECTORY = Path(__file__).parent
PATHS = sorted(DIRECTORY.glob("format_2/*.sknl"))


def read_document(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("model.json"))["model"]


def collect_keys(node, prefix=""):
    if isinstance(node, list):
        return {key for item in node for key in collect_keys(item, prefix)}
    if not isinstance(node, dict):
        return {prefix}
    children = (collect_keys(item, f"{prefix}/{key}") for key, item in node.items())
    return {prefix}.union(*children)


def test_every_format_and_predictor_has_files():
    versions = {path.name for path in DIRECTORY.glob("format_*")}
    assert versions == {f"format_{i + 1}" for i in range(FORMAT_VERSION)}
    expected = {tag for tag in ESTIMATOR_CODECS if not tag.endswith("augmenter")}
    assert {read_document(path)["type"] for path in PATHS} == expected


@pytest.mark.parametrize("suffix", [".sknl", ".onnx"])
@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_frozen_file_gives_its_predictions(path, suffix):
    model = (sknl.load if suffix == ".sknl" else sknl.load_onnx)(
        path.with_suffix(suffix)
    )
    with np.load(path.with_suffix(".npz")) as arrays:
        expected = dict(arrays)
    X = expected.pop("X")
    for method, values in expected.items():
        actual = getattr(model, method)(X)
        if values.dtype.kind == "f":
            np.testing.assert_allclose(actual, values, rtol=1e-4, atol=1e-4)
        else:
            np.testing.assert_array_equal(actual, values)


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_save_writes_the_frozen_keys(path, tmp_path):
    sknl.save(sknl.load(path), resaved := tmp_path / "model.sknl")
    assert collect_keys(read_document(resaved)) == collect_keys(read_document(path))
