"""Conversion of a fitted torch network to ONNX."""

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import onnx
import torch
from google.protobuf.message import Message
from onnxscript import optimizer
from torch import Tensor, nn

from sknl._estimators.state import FittedState
from sknl._export.graph import IR_VERSION, OPSET
from sknl._models.network import InferenceModel
from sknl._training.device import use_torch_defaults

_OUTPUT_NAMES = (
    "probabilities",
    "predictions",
    "score",
    "failed_sensors",
    "is_supported",
)
#: The loggers that emit warnings during a successful conversion.
_CONVERTER_LOGGERS = ("torch.onnx._internal.exporter._registration",)
# torch.export specializes an axis whose example size is 0, 1, or below a stride.
_EXAMPLE_ROW_COUNT, _EXAMPLE_LENGTH = 3, 4099


class _OutputTuple(nn.Module):
    """Returns the outputs `names` of a network as a tuple."""

    def __init__(self, network: InferenceModel, names: list[str]) -> None:
        super().__init__()
        self.network, self.names = network, names

    def forward(self, X: Tensor) -> tuple[Tensor, ...]:
        outputs = self.network.compute_outputs(X)
        return tuple(outputs[name] for name in self.names)


@contextmanager
def suppress_warnings() -> Iterator[None]:
    """Suppress Python warnings, and this thread's log warnings from the converters.

    The exported graph is verified numerically instead.
    """
    thread_id = threading.get_ident()

    def accepts_record(record: logging.LogRecord) -> bool:
        return record.thread != thread_id or record.levelno > logging.WARNING

    with ExitStack() as stack, warnings.catch_warnings(action="ignore"):
        for logger in map(logging.getLogger, _CONVERTER_LOGGERS):
            logger.addFilter(accepts_record)
            stack.callback(logger.removeFilter, accepts_record)
        yield


def convert_network(state: FittedState, dtype: np.dtype) -> onnx.ModelProto:
    """Return a model from "X" of `dtype` and any batch size to the named outputs."""
    network, spec = state.get_inference_network(), state.input_spec
    shape = [_EXAMPLE_ROW_COUNT, *(size or _EXAMPLE_LENGTH for size in spec.shape)]
    example = torch.from_numpy(np.zeros(shape, dtype))
    dynamic_axes = [0, 2] if spec.has_variable_length else [0]
    with suppress_warnings(), torch.no_grad(), use_torch_defaults():
        names = [
            name for name in network.compute_outputs(example) if name in _OUTPUT_NAMES
        ]
        program = torch.onnx.export(
            _OutputTuple(network, names).eval(),
            (example,),
            input_names=["X"],
            output_names=names,
            dynamic_shapes=[dict.fromkeys(dynamic_axes, torch.export.Dim.DYNAMIC)],
            opset_version=OPSET,
            verbose=False,
            optimize=False,  # Its rewrite rules treat constants below 1e-8 as zero.
        )
        assert program is not None
        optimizer.inline(program.model)
        for _ in range(2):
            optimizer.fold_constants(
                program.model,
                onnx_shape_inference=True,
                # Casts of float64 buffers are folded whatever their size.
                should_fold=lambda node: node.op_type == "Cast" or None,
            )
            optimizer.remove_unused_nodes(program.model)
    model = program.model_proto
    _remove_source_paths(model)
    model.ir_version = IR_VERSION
    return model


def _remove_source_paths(model: onnx.ModelProto) -> None:
    """Clear the stack traces that the exporter attaches to every node."""
    graph = model.graph
    parts: list[Message] = [model, graph, *graph.node, *graph.initializer]
    for part in parts:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    graph.ClearField("value_info")
