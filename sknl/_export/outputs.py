"""The public outputs of an exported graph, with fixed values in invalid rows."""

from collections.abc import Sequence

import numpy as np

from sknl._core.unsupported import FILL_VALUES, get_invalid_label
from sknl._estimators.state import FittedState
from sknl._export.graph import GraphBuilder
from sknl._export.model import ModelTensors

_COLUMN_AXIS = np.array([1], np.int64)


def add_outputs(
    builder: GraphBuilder, state: FittedState, tensors: ModelTensors
) -> None:
    """Declare the default and the optional outputs for the task of `state`."""
    outputs, tests = tensors.outputs, list(tensors.validity_tests)
    if "is_supported" in outputs:
        tests.append(outputs["is_supported"])
    if state.task_type == "novelty":
        # The score may be infinite, so only NaN is invalid.
        tests.append(builder.add_node("Equal", outputs["score"], outputs["score"]))
    else:
        values = outputs.get("probabilities") or outputs["predictions"]
        tests.append(builder.add_finite_test(values, 2))
    valid = builder.add_reduction("And", tests)
    add_task_outputs = {
        "classification": _add_classifier_outputs,
        "regression": _add_regressor_outputs,
        "novelty": _add_detector_outputs,
    }[state.task_type]
    add_task_outputs(builder, state, outputs, valid)
    for name, shape in [
        ("failed_sensors", [state.input_spec.channel_count]),
        ("is_supported", []),
    ]:
        if name in outputs:
            builder.add_output(name, outputs[name], bool, *shape, is_optional=True)


def make_label_table(
    columns: Sequence[np.ndarray], float_dtype: np.dtype
) -> np.ndarray:
    """Return each column's classes and then its invalid label, in an ONNX dtype."""
    labels = [
        label
        for classes in columns
        for label in (*classes.tolist(), get_invalid_label(classes))
    ]
    if any(isinstance(label, str) for label in labels):
        return np.array(list(map(str, labels)), object)
    if not any(isinstance(label, float) for label in labels):
        return np.array(labels, np.int64)
    table = np.array(labels, float_dtype)
    return table if table.tolist() == labels else np.array(labels, np.float64)


def _add_classifier_outputs(
    builder: GraphBuilder, state: FittedState, outputs: dict[str, str], valid: str
) -> None:
    add_node, probabilities = builder.add_node, outputs["probabilities"]
    sizes = np.array([len(classes) for classes in state.classes], np.int64)
    indices = outputs.get("class_indices")
    if indices is None and len(sizes) == 1:
        indices = add_node("ArgMax", probabilities, axis=1)
    elif indices is None:
        columns = [
            add_node(
                "ArgMax", builder.add_columns(probabilities, end - size, end), axis=1
            )
            for size, end in zip(sizes, sizes.cumsum(), strict=True)
        ]
        indices = add_node("Concat", *columns, axis=1)
    # onnxruntime's ArgMax of NaN is 0, which is usually the normal class.
    valid_column = add_node("Unsqueeze", valid, _COLUMN_AXIS)
    indices = add_node("Where", valid_column, indices, sizes)
    table = make_label_table(state.classes, builder.float_dtype)
    if state.is_multi_output:
        positions = add_node("Add", indices, (sizes + 1).cumsum() - sizes - 1)
    else:
        positions = add_node("Squeeze", indices, _COLUMN_AXIS)
    label_shape = [len(sizes)] if state.is_multi_output else []
    labels = add_node("Gather", table, positions)
    builder.add_output("label", labels, table.dtype, *label_shape)
    probabilities = _add_fill(builder, "probabilities", probabilities, valid_column)
    builder.add_output("probabilities", probabilities, np.float32, int(sizes.sum()))
    builder.add_output("valid", valid, bool)
    if "score" in outputs:
        score, is_unknown = _add_novelty_test(builder, state, outputs["score"], valid)
        builder.add_output("score", score, np.float32)
        builder.add_output("unknown", is_unknown, bool)
    builder.add_output("class_indices", indices, np.int64, len(sizes), is_optional=True)


def _add_regressor_outputs(
    builder: GraphBuilder, state: FittedState, outputs: dict[str, str], valid: str
) -> None:
    predictions, dtype = outputs["predictions"], builder.float_dtype
    shape = [state.target_spec.column_count] if state.is_multi_output else []
    mask = valid
    if shape:
        mask = builder.add_node("Unsqueeze", valid, _COLUMN_AXIS)
    else:
        predictions = builder.add_node("Squeeze", predictions, _COLUMN_AXIS)
    predictions = _add_fill(builder, "predictions", predictions, mask, dtype)
    builder.add_output("predictions", predictions, dtype, *shape)
    builder.add_output("valid", valid, bool)


def _add_detector_outputs(
    builder: GraphBuilder, state: FittedState, outputs: dict[str, str], valid: str
) -> None:
    score, is_novel = _add_novelty_test(builder, state, outputs["score"], valid)
    label = builder.add_node("Where", is_novel, np.array(-1), np.array(1))
    builder.add_output("label", label, np.int64)
    builder.add_output("score", score, np.float32)
    builder.add_output("valid", valid, bool)


def _add_novelty_test(
    builder: GraphBuilder, state: FittedState, score: str, valid: str
) -> tuple[str, str]:
    """Add the public score, and whether it is below the threshold."""
    score = _add_fill(builder, "score", score, valid)
    threshold = np.array(state.novelty_threshold, np.float32)
    return score, builder.add_node("Less", score, threshold)


def _add_fill(
    builder: GraphBuilder,
    name: str,
    tensor: str,
    valid: str,
    dtype: np.dtype | type = np.float32,
) -> str:
    """Add `tensor` as `dtype`, with the fill value of output `name` in invalid rows."""
    fill_value = np.array(FILL_VALUES[name], dtype)
    return builder.add_node("Where", valid, builder.add_cast(tensor, dtype), fill_value)
