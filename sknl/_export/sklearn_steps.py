"""Conversion of the transformers before an estimator, through skl2onnx."""

import copy

import narwhals as nw
import numpy as np
import onnx
import skl2onnx
from onnx import helper, numpy_helper
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from sknl._estimators.unwrap import Step, iterate_prediction_steps
from sknl._export.graph import OPSET
from sknl._export.network import suppress_warnings
from sknl._runtime.session import open_session


def convert_step(
    name: str, step: BaseEstimator, example: np.ndarray, graph_dtype: np.dtype
) -> tuple[onnx.ModelProto, np.dtype]:
    """Return the model of one transformer, and the float dtype in which it computes."""
    expected_shape = apply_step(step, example[:2].astype(np.float64)).shape
    # Some ONNX operators have no float64 kernel.
    for dtype in dict.fromkeys([graph_dtype, np.dtype(np.float32)]):
        sample = example[:2].astype(dtype)
        try:
            with suppress_warnings():
                model = skl2onnx.to_onnx(
                    _remove_column_names(step), sample, target_opset=OPSET
                )
            if model.functions:
                raise ValueError("its converter defines custom operators.")
            _replace_scaler_nodes(model.graph)
            session = open_session(model.SerializeToString(), n_threads=1)
            shape = session.run(None, {model.graph.input[0].name: sample})[0].shape
            if shape != expected_shape:
                raise ValueError(
                    f"its converter gives shape {shape}; expected {expected_shape}."
                )
        except Exception as error:  # Converters raise exceptions of any type.
            last_error = error
        else:
            return model, dtype
    raise ValueError(
        f"The step {name!r} ({type(step).__name__}) cannot be exported: "
        f"{str(last_error).partition(chr(10))[0]}"
    ) from last_error


def apply_step(step: BaseEstimator, x: np.ndarray) -> np.ndarray:
    """Return ``step.transform(x)`` as a dense array."""
    with suppress_warnings():
        result = step.transform(add_column_names(step, x))
    return np.asarray(result.toarray() if hasattr(result, "toarray") else result)


def add_column_names(estimator: BaseEstimator, x: np.ndarray) -> object:
    """Return `x` as a frame, if `estimator` was fitted on named columns."""
    names = getattr(estimator, "feature_names_in_", None)
    backend = nw.dependencies.get_pandas() or nw.dependencies.get_polars()
    if names is None or backend is None or x.ndim != 2:
        return x
    return nw.from_numpy(x, list(names), backend=backend).to_native()


def get_input_indices(step: ColumnTransformer, name: str) -> list[int]:
    """Return the indices of the columns that the transformer `name` of `step` reads."""
    # scikit-learn exposes the resolved indices of names and selectors nowhere else.
    return [int(index) for index in step._transformer_to_input_indices[name]]


def find_imputed_columns(steps: list[Step], example: np.ndarray) -> np.ndarray:
    """Return a mask of the columns in which `steps` impute or ignore NaN."""

    def accepts_nan(columns: int | slice) -> bool:
        x = np.nan_to_num(example[:1]).astype(np.float64)
        x[:, columns] = np.nan
        try:
            for _, step in steps:
                x = apply_step(step, x)
        except ValueError:
            return False
        return bool(np.isfinite(x).all())

    column_count = example.shape[1]
    if any(isinstance(step, ColumnTransformer) for _, step in steps):
        return np.array([accepts_nan(column) for column in range(column_count)])
    return np.full(column_count, bool(steps) and accepts_nan(slice(None)))


def _remove_column_names(step: BaseEstimator) -> BaseEstimator:
    """Return an equivalent of `step` that selects columns by index."""
    steps = [inner for _, inner in iterate_prediction_steps(step)]
    if len(steps) != 1:
        steps = list(map(_remove_column_names, steps)) or [FunctionTransformer()]
        return Pipeline([(f"step{index}", inner) for index, inner in enumerate(steps)])
    if not isinstance(steps[0], ColumnTransformer):
        return steps[0]
    result = copy.copy(steps[0])
    result.transformers_ = [
        (name, inner if inner == "drop" else _remove_column_names(inner), columns)
        for name, inner, _ in result.transformers_
        if (columns := get_input_indices(result, name))
    ]
    vars(result).pop("feature_names_in_", None)
    return result


def _replace_scaler_nodes(graph: onnx.GraphProto) -> None:
    """Replace the ai.onnx.ml operator Scaler, which only CPUs run, by Sub and Mul."""
    nodes = []
    for node in graph.node:
        if node.op_type != "Scaler":
            nodes.append(copy.copy(node))
            continue
        (source,), (target,) = node.input, node.output
        constants = {attribute.name: attribute.floats for attribute in node.attribute}
        offset, scale, centered = (
            f"{target}_{key}" for key in ("offset", "scale", "sub")
        )
        for key, name in [("offset", offset), ("scale", scale)]:
            values = np.array(constants[key], np.float32)
            graph.initializer.append(numpy_helper.from_array(values, name))
        nodes.append(helper.make_node("Sub", [source, offset], [centered], centered))
        nodes.append(helper.make_node("Mul", [centered, scale], [target], node.name))
    graph.ClearField("node")
    graph.node.extend(nodes)
