"""Every architecture exports, without output and without float64 for narrow input."""

import numpy as np
import onnx
import pytest
import torch

from sknl import OnnxClassifier, to_onnx
from sknl._export.network import suppress_warnings
from sknl.nn import NLConv1d, freeze
from tests import exported
from tests.data import make_images, make_ragged_series, make_series
from tests.exported import assert_probabilities_match, make_nlcnn, run_graph


def make_offset_series():
    X, y = make_series()
    return (1e4 + 0.01 * X).astype(np.float32), y


def get_tensor_types(path):
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    values = [*graph.input, *graph.value_info, *graph.output]
    types = {value.type.tensor_type.elem_type for value in values}
    return types | {tensor.data_type for tensor in graph.initializer}


ARCHITECTURES = {
    "default solver": (make_nlcnn(solver="auto"), make_offset_series),
    "unequal lengths": (
        make_nlcnn(structure="position", constraint="sigmoid"),
        make_ragged_series,
    ),
    "images": (make_nlcnn(structure="elementwise", per_filter=True), make_images),
}


class LayerList(torch.nn.ModuleList):
    def forward(self, x):
        return torch.cat([layer(x) for layer in self], 1)


def test_layer_structures_export():
    """One graph of fixed shape is much faster to export than a network for each."""
    exponents = torch.linspace(-2, 4, 4)[:, None, None]
    options = [
        {"per_filter": True, "exponents": exponents, "learn_exponents": False},
        {"structure": "bilinear"},
        {"structure": "full", "per_filter": True},
    ]
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layers = LayerList(NLConv1d(3, 4, 3, **arguments) for arguments in options)
        x = 0.5 + torch.rand(2, 3, 8)
    frozen = LayerList(freeze(layer, max_input=2) for layer in layers).eval()
    with suppress_warnings():
        program = torch.onnx.export(
            frozen, (x,), input_names=["X"], opset_version=18, optimize=False
        )
    (actual,) = run_graph(program.model_proto.SerializeToString(), x).values()
    np.testing.assert_allclose(actual, layers(x).detach(), atol=1e-4)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_architecture_exports(name, tmp_path, capfd):
    model, make_data = ARCHITECTURES[name]
    (X, y), path = make_data(), tmp_path / "model.onnx"
    to_onnx(model.fit(X, y), path)
    assert capfd.readouterr() == ("", "")
    assert list(tmp_path.iterdir()) == [path]
    assert_probabilities_match(model, path, X)
    if getattr(X, "dtype", None) in (np.float32, np.uint8):
        assert onnx.TensorProto.DOUBLE not in get_tensor_types(path)
        assert {node.domain for node in onnx.load(path).graph.node} == {""}
    if make_data is make_images:
        with pytest.raises(ValueError, match="takes uint8"):
            OnnxClassifier(path).predict(X + 0.5)


def test_ill_conditioned_negative_exponents_export(tmp_path):
    X, y = make_series(n=96, length=32, seed=1)
    model = make_nlcnn(exponents=-2, bounds=(-2, 4), n_filters=64, n_layers=2).fit(X, y)
    to_onnx(model, tmp_path / "model.onnx", X)
    actual = OnnxClassifier(tmp_path / "model.onnx").predict_proba(X)
    np.testing.assert_allclose(actual, model.predict_proba(X), atol=1e-3)


def test_float32_hbfn_has_no_float64():
    types = get_tensor_types(exported.export_vector_classifier().path)
    assert onnx.TensorProto.FLOAT in types
    assert onnx.TensorProto.DOUBLE not in types
