"""Numerical comparison of an exported graph with its model."""

import numpy as np
import torch
from sklearn.base import BaseEstimator

from sknl._estimators.state import FittedState
from sknl._export.model import iterate_branches, split_model
from sknl._export.network import suppress_warnings
from sknl._export.sklearn_steps import add_column_names, apply_step
from sknl._export.wrappers import WRAPPERS, has_isotonic_calibration
from sknl._runtime.session import ExportedGraph
from sknl.nn._conv import NLConv

#: The largest error of a probability, or of a prediction relative to its scale.
TOLERANCE = 1e-4
# The rounding error of a network is estimated from this many input perturbations of
# this relative size, which is a few float32 roundings, and is at most this.
_PERTURBATION_COUNT, _PERTURBATION_SIZE, _MAX_ROUNDING_ERROR = 8, 5e-7, 1e-3
_OUTPUT_BY_TASK = {
    "classification": "probabilities",
    "regression": "predictions",
    "novelty": "score",
}


def verify_graph(
    content: bytes, model: BaseEstimator, probes: list[np.ndarray]
) -> None:
    """Raise RuntimeError unless the file `content` agrees with `model` on `probes`."""
    graph = ExportedGraph(content, "cpu", None, "the exported graph")
    name = _OUTPUT_BY_TASK[graph.metadata.task_type]
    steps, _ = next(iterate_branches(model))
    row_errors: list[float] = []
    for probe in probes:
        outputs = graph.run_batch(probe)
        is_supported = outputs.get("is_supported", slice(None))
        actual = outputs[name].reshape(len(probe), -1)[is_supported]
        if not len(probe := probe[is_supported]):
            continue
        errors = _compute_errors(model, name, probe, actual)
        if steps and probe.dtype == np.float32:
            # A step may round more in float32 than its graph does, as PCA does.
            exact_errors = _compute_errors(model, name, probe.astype(float), actual)
            errors = np.fmin(errors, exact_errors)
        row_errors.extend(errors)
    if not row_errors:
        raise ValueError(
            "The export cannot be verified: most sensors count as failed in all test "
            "rows. Pass typical rows as X."
        )
    # An isotonic calibrator is nearly a step function, so a rounding error in the
    # network can change single rows by the height of a step.
    is_isotonic = has_isotonic_calibration(split_model(model)[1])
    error = np.quantile(row_errors, 0.75) if is_isotonic else np.max(row_errors)
    if not error <= TOLERANCE:
        message = (
            f"The ONNX graph differs from the model by {error:.2g} in {name}, more "
            f"than {TOLERANCE}, so nothing was written."
        )
        if steps:
            step_names = [step_name for step_name, _ in steps]
            message += f" One of the steps {step_names} may lose precision in ONNX."
        raise RuntimeError(message)


def _compute_errors(
    model: BaseEstimator, name: str, x: np.ndarray, actual: np.ndarray
) -> np.ndarray:
    """Return each row's largest error of `actual` in the output `name` of `model`."""
    steps, final = split_model(model)
    for _, step in steps:
        x = apply_step(step, x)
    with suppress_warnings():
        if isinstance(final, WRAPPERS):
            expected = final.predict_proba(add_column_names(final, x))
        else:
            expected = final.state_.predict_output(x, name).reshape(len(x), -1)
        errors = np.where(actual == expected, 0, np.abs(actual - expected))
        if not isinstance(final, WRAPPERS) and errors.max() > TOLERANCE:
            errors -= _estimate_rounding_error(final.state_, name, x)
        if name == "predictions":
            task = final.state_.network.task
            center, scale = task.center.numpy(force=True), task.scale.numpy(force=True)
            errors = np.maximum(errors - 2 * np.spacing(np.abs(actual)), 0)
            errors /= np.maximum(scale, np.abs(expected - center))
        elif name == "score":
            # Scores are unbounded, and whitening amplifies their float32 rounding.
            errors /= 10 * np.clip(np.abs(expected), 1, np.finfo(np.float32).max)
    return errors.max(1)


def _estimate_rounding_error(
    state: FittedState, name: str, x: np.ndarray
) -> np.ndarray:
    """Return how much float32 rounding inside the network changes the output `name`.

    A negative exponent amplifies the rounding of values near zero, so that no two
    implementations agree within TOLERANCE. Any other model gets 0. The perturbation is
    in scaled units, so it does not cover a step that loses a small signal on an offset.
    """
    layers = [m for m in state.network.modules() if isinstance(m, NLConv)]
    factors = [
        layer.exponents
        for layer in layers
        if layer.structure not in ("bilinear", "full")
    ]
    has_negative_exponent = any(factor.min() < 0 for factor in factors)
    if (scaler := state.network.input_scaler) is None or not has_negative_exponent:
        return np.zeros(())
    rng, x = np.random.default_rng(0), x.astype(np.float64)
    zeros = torch.zeros(x.shape).to(scaler.center)
    center, unit = (scaler.unscale(zeros + z).numpy(force=True) for z in (0, 1))
    size = _PERTURBATION_SIZE * (np.abs(x - center) + unit - center)
    outputs = [
        state.compute_outputs(x + size * rng.normal(size=x.shape))[name]
        for _ in range(_PERTURBATION_COUNT)
    ]
    return np.minimum(np.ptp(outputs, axis=0), _MAX_ROUNDING_ERROR).reshape(len(x), -1)
