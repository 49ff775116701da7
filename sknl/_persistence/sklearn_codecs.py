"""The stored form of Pipelines, scikit-learn's wrappers and scikit-learn's steps."""

from collections.abc import Callable

from sklearn import pipeline
from sklearn.calibration import CalibratedClassifierCV, _CalibratedClassifier
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import (
    FixedThresholdClassifier,
    TunedThresholdClassifierCV,
)

from sknl._estimators.pipeline import Pipeline
from sknl._persistence.schema import Document, check_keys, report_malformed
from sknl._windows.split import WindowSplit

PIPELINE_TYPES = {"pipeline": Pipeline, "sklearn_pipeline": pipeline.Pipeline}
WRAPPER_TYPES = {
    "calibrated_classifier_cv": CalibratedClassifierCV,
    "fixed_threshold_classifier": FixedThresholdClassifier,
    "tuned_threshold_classifier_cv": TunedThresholdClassifierCV,
    "frozen_estimator": FrozenEstimator,
}
#: Types that are, or can hold, objects that skops does not store. They are stored
#: attribute by attribute. The attributes of WindowSplit are its documented parameters.
CONTAINER_TYPES: dict[str, type] = WRAPPER_TYPES | {
    "calibrated_classifier": _CalibratedClassifier,
    "column_transformer": ColumnTransformer,
    "feature_union": pipeline.FeatureUnion,
    "window_split": WindowSplit,
}


def encode_pipeline(
    model: pipeline.Pipeline, encode: Callable[[object], object]
) -> Document:
    """Return the document of `model`, applying `encode` to its parameters."""
    return {
        "steps": encode(model.steps),
        "transform_input": encode(model.transform_input),
        "verbose": encode(model.verbose),
    }


def decode_pipeline(
    tag: str, document: object, decode: Callable[[object], object]
) -> pipeline.Pipeline:
    """Invert :func:`encode_pipeline`."""
    document = check_keys(document, "steps", "transform_input", "verbose")
    return PIPELINE_TYPES[tag](
        decode(document["steps"]),
        transform_input=decode(document["transform_input"]),
        verbose=decode(document["verbose"]),
    )


def decode_container(tag: str, attributes: object) -> object:
    """Return an instance of ``CONTAINER_TYPES[tag]`` with the decoded `attributes`."""
    container: object = object.__new__(CONTAINER_TYPES[tag])
    with report_malformed(f"the {tag}"):
        vars(container).update(attributes)  # type: ignore[call-overload]
    return container
