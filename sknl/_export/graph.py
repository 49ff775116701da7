"""Assembly of one ONNX graph from nodes and smaller graphs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

OPSET, IR_VERSION = 18, 8


class GraphBuilder:
    """Builds a graph with the input "X". A tensor is referred to by its name.

    `shape` is that of one row, with None for a variable length.
    """

    def __init__(self, dtype: DTypeLike, shape: Sequence[int | None]) -> None:
        self.dtype = np.dtype(dtype)
        #: The graph holds no float64 tensor unless its input is float64.
        self.float_dtype = np.dtype("float64" if self.dtype == "float64" else "float32")
        self.input_rank = len(shape) + 1
        sizes = ["batch", *(size or "time" for size in shape)]
        source = helper.make_tensor_value_info("X", _to_element_type(dtype), sizes)
        self._graph = helper.make_graph([], "sknl", [source], [])
        self._opsets = {"": OPSET}
        self._optional_outputs: list[onnx.ValueInfoProto] = []

    def add_node(
        self, operator: str, *inputs: str | np.ndarray, **attributes: Any
    ) -> str:
        """Add a node whose inputs are tensor names or constants; return its output."""
        name = f"{operator}_{len(self._graph.node)}"
        input_names = []
        for index, value in enumerate(inputs):
            if not isinstance(value, str):
                constant = numpy_helper.from_array(value, f"{name}_constant_{index}")
                self._graph.initializer.append(constant)
                value = constant.name
            input_names.append(value)
        node = helper.make_node(operator, input_names, [name], name, **attributes)
        self._graph.node.append(node)
        return name

    def add_cast(self, tensor: str, dtype: DTypeLike) -> str:
        """Add a conversion of `tensor` to `dtype`."""
        return self.add_node("Cast", tensor, to=_to_element_type(dtype))

    def add_columns(self, tensor: str, start: int, stop: int) -> str:
        """Add ``tensor[:, start:stop]``."""
        bounds = np.array([[start], [stop], [1]], np.int64)
        return self.add_node("Slice", tensor, *bounds)

    def add_reduction(self, operator: str, tensors: Sequence[str]) -> str:
        """Add the left fold of the binary `operator` over `tensors`."""
        result, *others = tensors
        for tensor in others:
            result = self.add_node(operator, result, tensor)
        return result

    def add_model(self, model: onnx.ModelProto, tensor: str) -> dict[str, str]:
        """Apply `model` to `tensor`, and return the tensor of each of its outputs."""
        prefix = f"part{len(self._graph.node)}_"
        graph = onnx.compose.add_prefix_graph(model.graph, prefix)
        self._add_alias(tensor, graph.input[0].name)
        self._graph.node.extend(graph.node)
        self._graph.initializer.extend(graph.initializer)
        domains = {node.domain for node in graph.node}
        for opset in model.opset_import:
            if opset.domain in domains:
                version = max(opset.version, self._opsets.get(opset.domain, 0))
                self._opsets[opset.domain] = version
        return {
            output.name.removeprefix(prefix): output.name for output in graph.output
        }

    def add_finite_test(self, tensor: str, rank: int) -> str:
        """Add a (batch,) tensor that is True where a row of `tensor` is finite."""
        # x - x is 0 or NaN. A sum propagates NaN on every provider; a maximum may not.
        zeros = self.add_node("Sub", tensor, tensor)
        if rank > 1:
            zeros = self.add_node("ReduceSum", zeros, np.arange(1, rank), keepdims=0)
        return self.add_node("Equal", zeros, zeros)

    def add_output(
        self,
        name: str,
        tensor: str,
        dtype: DTypeLike,
        *row_shape: int,
        is_optional: bool = False,
    ) -> None:
        """Name `tensor` and declare it as an output of shape (batch, *row_shape)."""
        self._add_alias(tensor, name)
        declaration = helper.make_tensor_value_info(
            name, _to_element_type(dtype), ["batch", *row_shape]
        )
        outputs = self._optional_outputs if is_optional else self._graph.output
        outputs.append(declaration)

    def build_model(self) -> onnx.ModelProto:
        """Return the model with its default outputs."""
        opsets = [helper.make_opsetid(*item) for item in self._opsets.items()]
        return helper.make_model(
            self._graph, opset_imports=opsets, ir_version=IR_VERSION
        )

    def serialize_optional_outputs(self) -> bytes:
        """Return the bytes that, appended to the file, declare the optional outputs."""
        graph = onnx.GraphProto(output=self._optional_outputs)
        return onnx.ModelProto(graph=graph).SerializeToString()

    def _add_alias(self, tensor: str, name: str) -> None:
        # skl2onnx requires every node to have a name.
        node = helper.make_node("Identity", [tensor], [name], f"as_{name}")
        self._graph.node.append(node)


def _to_element_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
