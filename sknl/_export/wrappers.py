"""scikit-learn's calibration and decision threshold wrappers as ONNX nodes."""

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.isotonic import IsotonicRegression
from sklearn.model_selection import (
    FixedThresholdClassifier,
    TunedThresholdClassifierCV,
)
from sklearn.utils.validation import check_is_fitted

from sknl._export.graph import GraphBuilder

THRESHOLD_WRAPPERS = FixedThresholdClassifier, TunedThresholdClassifierCV
WRAPPERS = CalibratedClassifierCV, *THRESHOLD_WRAPPERS
# scikit-learn adds this to a probability before temperature scaling takes its log.
_TEMPERATURE_EPSILON = 1e-12
_CLASS_AXIS = np.array([1], np.int64)


def get_wrapped_models(wrapper: BaseEstimator) -> list[BaseEstimator]:
    """Return the fitted models inside one of WRAPPERS."""
    if isinstance(wrapper, FixedThresholdClassifier):  # It may wrap a fitted model.
        return [getattr(wrapper, "estimator_", wrapper.estimator)]
    check_is_fitted(wrapper)
    if isinstance(wrapper, TunedThresholdClassifierCV):
        return [wrapper.estimator_]
    return [member.estimator for member in wrapper.calibrated_classifiers_]


def has_isotonic_calibration(estimator: BaseEstimator) -> bool:
    """Return whether `estimator`, or the model of its threshold, is isotonic."""
    if isinstance(estimator, THRESHOLD_WRAPPERS):
        return has_isotonic_calibration(get_wrapped_models(estimator)[0])
    return getattr(estimator, "method", None) == "isotonic"


def add_threshold_decision(
    builder: GraphBuilder, wrapper: BaseEstimator, probabilities: str
) -> str:
    """Add the (batch, 1) class indices that a threshold wrapper predicts."""
    if isinstance(wrapper, TunedThresholdClassifierCV):
        # scikit-learn exposes the scorer's positive label nowhere else.
        positive_label = wrapper._curve_scorer._get_pos_label()
        threshold = wrapper.best_threshold_
    else:
        positive_label = wrapper.pos_label
        threshold = 0.5 if wrapper.threshold == "auto" else wrapper.threshold
    classes = wrapper.classes_.tolist()
    if len(classes) != 2:
        raise ValueError(
            f"{type(wrapper).__name__} needs 2 classes; got {len(classes)}."
        )
    index = 1 if positive_label is None else classes.index(positive_label)
    is_positive = builder.add_node(
        "GreaterOrEqual",
        builder.add_columns(probabilities, index, index + 1),
        np.array(threshold, np.float32),
    )
    return builder.add_node("Where", is_positive, np.array(index), np.array(1 - index))


def add_calibration(
    builder: GraphBuilder, wrapper: CalibratedClassifierCV, probabilities: list[str]
) -> str:
    """Add the mean of the calibrated `probabilities` of the wrapped models."""
    add_node, classes = builder.add_node, wrapper.classes_
    calibrated = []
    for member, tensor in zip(
        wrapper.calibrated_classifiers_, probabilities, strict=True
    ):
        if not np.array_equal(member.estimator.classes_, classes):
            raise ValueError(
                "CalibratedClassifierCV cannot be exported: a training fold lacks one "
                "of the classes. Use fewer folds, or ensemble=False."
            )
        if member.method == "temperature":
            logits = add_node(
                "Log", add_node("Add", tensor, _to_float32(_TEMPERATURE_EPSILON))
            )
            logits = add_node("Mul", logits, _to_float32(member.calibrators[0].beta_))
            calibrated.append(add_node("Softmax", logits, axis=1))
            continue
        # With two classes, only the second is calibrated.
        first_index = len(classes) - len(member.calibrators)
        columns = [
            _add_calibrator(builder, calibrator, builder.add_columns(tensor, i, i + 1))
            for i, calibrator in enumerate(member.calibrators, first_index)
        ]
        if first_index:
            columns.insert(0, add_node("Sub", _to_float32(1), columns[0]))
        tensor = add_node("Concat", *columns, axis=1)
        total = add_node("ReduceSum", tensor, _CLASS_AXIS)
        is_zero = add_node("Equal", total, _to_float32(0))
        normalized = add_node("Div", tensor, total)
        calibrated.append(
            add_node("Where", is_zero, _to_float32(1 / len(classes)), normalized)
        )
    total = builder.add_reduction("Add", calibrated)
    return add_node("Div", total, _to_float32(len(calibrated)))


def _add_calibrator(
    builder: GraphBuilder, calibrator: BaseEstimator, column: str
) -> str:
    """Add an isotonic or sigmoid calibrator of a (batch, 1) probability."""
    add_node = builder.add_node
    if not isinstance(calibrator, IsotonicRegression):
        logit = add_node("Mul", column, _to_float32(-calibrator.a_))
        return add_node("Sigmoid", add_node("Sub", logit, _to_float32(calibrator.b_)))
    # Linear interpolation is a sum of one clipped ramp per segment.
    x, y = calibrator.X_thresholds_, calibrator.y_thresholds_
    widths = np.maximum(np.diff(x, append=x[-1] + 1), np.finfo(np.float32).tiny)
    ramps = add_node(
        "Div", add_node("Sub", column, _to_float32(x)), _to_float32(widths)
    )
    ramps = add_node("Clip", ramps, _to_float32(0), _to_float32(1))
    heights = _to_float32(np.diff(y, append=y[-1])[:, None])
    return add_node("Add", add_node("MatMul", ramps, heights), _to_float32(y[0]))


def _to_float32(value: float | np.ndarray) -> np.ndarray:
    return np.array(value, np.float32)
