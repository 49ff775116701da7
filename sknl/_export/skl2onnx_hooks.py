"""The parser, shape calculator and converter of sknl estimators for skl2onnx."""

import numpy as np
import onnx
from skl2onnx.common import data_types
from skl2onnx.common._container import ModelComponentContainer
from skl2onnx.common._topology import Operator, Scope, Variable
from sklearn.base import BaseEstimator

from sknl._estimators.augmenter import Augmenter
from sknl._export.graph import OPSET, GraphBuilder
from sknl._export.model import add_network
from sknl._export.outputs import add_outputs, make_label_table

_TENSOR_TYPES = {
    "object": data_types.StringTensorType,
    "float32": data_types.FloatTensorType,
    "float64": data_types.DoubleTensorType,
    "int64": data_types.Int64TensorType,
    "bool": data_types.BooleanTensorType,
}


def parse(
    estimator: BaseEstimator, scope: Scope, inputs: list[Variable]
) -> list[Variable]:
    """Declare the outputs of `estimator`: those of to_onnx, up to "valid"."""
    if isinstance(estimator, Augmenter):
        return [scope.declare_local_variable("variable", type(inputs[0].type)())]
    state = estimator.state_
    is_double = isinstance(inputs[0].type, data_types.DoubleTensorType)
    float_dtype = np.dtype("float64" if is_double else "float32")
    outputs: dict[str, tuple[str, list[int]]]
    if state.task_type == "classification":
        label_shape = [len(state.classes)] if state.is_multi_output else []
        label_dtype = make_label_table(state.classes, float_dtype).dtype
        outputs = {
            "label": (label_dtype.name, label_shape),
            "probabilities": ("float32", [sum(map(len, state.classes))]),
        }
    elif state.task_type == "regression":
        shape = [state.target_spec.column_count] if state.is_multi_output else []
        outputs = {"predictions": (float_dtype.name, shape)}
    else:
        outputs = {"label": ("int64", []), "score": ("float32", [])}
    outputs["valid"] = "bool", []
    return [
        scope.declare_local_variable(name, _TENSOR_TYPES[dtype]([None, *shape]))
        for name, (dtype, shape) in outputs.items()
    ]


def calculate_shapes(operator: Operator) -> None:
    """Copy the input type of an augmenter; `parse` declares the other types."""
    if isinstance(operator.raw_operator, Augmenter):
        operator.outputs[0].type = operator.inputs[0].type


def convert(
    scope: Scope, operator: Operator, container: ModelComponentContainer
) -> None:
    """Add the nodes of the operator's estimator to `container`."""
    estimator, source = operator.raw_operator, operator.inputs[0]
    if isinstance(estimator, Augmenter):
        container.add_node("Identity", source.full_name, operator.outputs[0].full_name)
        return
    if container.target_opset < OPSET:
        raise ValueError(
            f"{type(estimator).__name__} needs target_opset={OPSET} or later; got "
            f"{container.target_opset}."
        )
    element_type = source.type.to_onnx_type().tensor_type.elem_type
    state = estimator.state_
    builder = GraphBuilder(
        onnx.helper.tensor_dtype_to_np_dtype(element_type), state.input_spec.shape
    )
    add_outputs(builder, state, add_network(builder, state, "X"))
    # skl2onnx's add_onnx_graph appends digits to names, which can make two collide.
    prefix = scope.get_unique_operator_name("sknl") + "_"
    graph = onnx.compose.add_prefix_graph(builder.build_model().graph, prefix)
    container.add_node("Identity", source.full_name, graph.input[0].name, name=prefix)
    container.nodes.extend(graph.node)
    container.initializers.extend(graph.initializer)
    for output, target in zip(graph.output, operator.outputs, strict=False):
        container.add_node(
            "Identity", output.name, target.full_name, name=f"{output.name}_copy"
        )
    container.node_domain_version_pair_sets.add(("", OPSET))
