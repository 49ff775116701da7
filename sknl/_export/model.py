"""Conversion of a model, with its steps and wrappers, to the tensors of a graph."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    RobustScaler,
    StandardScaler,
)

from sknl._estimators.base import Predictor
from sknl._estimators.state import FittedState
from sknl._estimators.unwrap import Step, iterate_prediction_steps
from sknl._export.graph import GraphBuilder
from sknl._export.network import convert_network
from sknl._export.sklearn_steps import apply_step, convert_step
from sknl._export.wrappers import (
    THRESHOLD_WRAPPERS,
    WRAPPERS,
    add_calibration,
    add_threshold_decision,
    get_wrapped_models,
)

_SCALERS = MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler


@dataclass(frozen=True)
class ModelTensors:
    """The results of a model inside a graph.

    Attributes
    ----------
    outputs : dict
        The tensor of each network output, and "class_indices" if a wrapper decides.
    validity_tests : list of str
        Boolean (batch,) tensors, which are all True for a valid row.
    float32_steps : list of str
        The names of the steps that compute in float32 inside a float64 graph.
    """

    outputs: dict[str, str]
    validity_tests: list[str] = field(default_factory=list)
    float32_steps: list[str] = field(default_factory=list)


def split_model(model: BaseEstimator) -> tuple[list[Step], BaseEstimator]:
    """Return the transformers of `model`, and its sknl estimator or wrapper."""
    *steps, (_, final) = list(iterate_prediction_steps(model)) or [("model", None)]
    if not isinstance(final, (Predictor, *WRAPPERS)):
        wrapper_names = ", ".join(wrapper.__name__ for wrapper in WRAPPERS)
        raise TypeError(
            "to_onnx exports models that end in an sknl classifier, regressor or "
            f"detector, not in {type(final).__name__}. The supported wrappers are "
            f"Pipeline, searches, FrozenEstimator, {wrapper_names}."
        )
    return steps, final


def iterate_branches(model: BaseEstimator) -> Iterator[tuple[list[Step], FittedState]]:
    """Yield the state of each network in `model`, with all transformers before it."""
    steps, final = split_model(model)
    if not isinstance(final, WRAPPERS):
        yield steps, final.state_
        return
    for wrapped_model in get_wrapped_models(final):
        for inner_steps, state in iterate_branches(wrapped_model):
            yield [*steps, *inner_steps], state


def add_network(builder: GraphBuilder, state: FittedState, tensor: str) -> ModelTensors:
    """Add the network of `state`, applied to `tensor` of the graph's input dtype."""
    outputs = builder.add_model(convert_network(state, builder.dtype), tensor)
    if builder.dtype.kind != "f":
        return ModelTensors(outputs)
    return ModelTensors(outputs, [builder.add_finite_test(tensor, builder.input_rank)])


def add_model(
    builder: GraphBuilder, model: BaseEstimator, tensor: str, example: np.ndarray
) -> ModelTensors:
    """Add `model`, applied to `tensor`, whose values are like the rows of `example`."""
    steps, final = split_model(model)
    float32_steps = []
    for name, step in steps:
        step_model, dtype = convert_step(name, step, example, builder.dtype)
        if dtype != builder.dtype:
            float32_steps.append(name)
        tensor, *_ = builder.add_model(
            step_model, builder.add_cast(tensor, dtype)
        ).values()
        tensor = builder.add_cast(tensor, builder.dtype)
        example = apply_step(step, example.astype(np.float64))
    if isinstance(final, WRAPPERS):
        result = _add_wrapper(builder, final, tensor, example)
    else:
        result = add_network(builder, final.state_, tensor)
    if not all(_preserves_sensors(step) for _, step in steps):
        result.outputs.pop("failed_sensors", None)
    return replace(result, float32_steps=float32_steps + result.float32_steps)


def _add_wrapper(
    builder: GraphBuilder, wrapper: BaseEstimator, tensor: str, example: np.ndarray
) -> ModelTensors:
    members = [
        add_model(builder, model, tensor, example)
        for model in get_wrapped_models(wrapper)
    ]
    probabilities = [member.outputs["probabilities"] for member in members]
    if isinstance(wrapper, THRESHOLD_WRAPPERS):
        indices = add_threshold_decision(builder, wrapper, probabilities[0])
        outputs = {"probabilities": probabilities[0], "class_indices": indices}
    else:
        outputs = {"probabilities": add_calibration(builder, wrapper, probabilities)}
    for name, operator in [("failed_sensors", "Or"), ("is_supported", "And")]:
        if all(name in member.outputs for member in members):
            tensors = [member.outputs[name] for member in members]
            outputs[name] = builder.add_reduction(operator, tensors)
    tests = [test for member in members for test in member.validity_tests]
    return ModelTensors(outputs, tests, members[0].float32_steps)


def _preserves_sensors(step: BaseEstimator) -> bool:
    """Return whether each output column of `step` is an affine map of that input."""
    return isinstance(step, _SCALERS) and not getattr(step, "clip", False)
