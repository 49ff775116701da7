"""The stored form of a model or a parameter value.

A value is a JSON scalar, a list, an array, or ``{"type": tag, "value": ...}``.
"""

import os
from functools import partial

import numpy as np
import torch
from narwhals.dependencies import is_into_series, is_pandas_index
from sklearn.base import BaseEstimator

from sknl._persistence import sklearn_codecs
from sknl._persistence.estimator_codecs import ESTIMATOR_CODECS, EstimatorCodec
from sknl._persistence.pretrained_codec import restore_model_arguments
from sknl._persistence.schema import (
    Document,
    LoadOptions,
    check_keys,
    look_up_tag,
    report_malformed,
)
from sknl._persistence.skops_codec import decode_with_skops, encode_with_skops


def is_saveable_model(model: object) -> bool:
    """Return whether `model` can be the top-level object of a file."""
    estimator_types = [codec.estimator_type for codec in ESTIMATOR_CODECS.values()]
    return type(model) in (
        *estimator_types,
        *sklearn_codecs.PIPELINE_TYPES.values(),
        *sklearn_codecs.WRAPPER_TYPES.values(),
    )


def encode_value(value: object) -> object:
    """Return the stored form of `value`."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or isinstance(value, str | int | float | np.ndarray):
        return value
    if is_pandas_index(value) or is_into_series(value):  # A selection of columns.
        return np.asarray(value)
    if isinstance(value, list):
        return [encode_value(item) for item in value]
    tag, content = _encode_tagged(value)
    return {"type": tag, "value": content}


def decode_value(node: object, options: LoadOptions) -> object:
    """Invert :func:`encode_value`."""
    decode = partial(decode_value, options=options)
    if isinstance(node, list):
        return [decode(item) for item in node]
    if not isinstance(node, dict):
        return node
    tag, content = check_keys(node, "type", "value")["type"], node["value"]
    if tag == "custom_backbone":
        return options.get_backbone()
    if tag == "skops":
        return decode_with_skops(content)
    if tag in ("tuple", "dict", "tensor"):
        items = decode(content)
        with report_malformed(f"the {tag}"):
            return {"tuple": tuple, "dict": dict, "tensor": torch.tensor}[tag](items)  # type: ignore[operator]
    if tag in sklearn_codecs.PIPELINE_TYPES:
        return sklearn_codecs.decode_pipeline(tag, content, decode)
    if tag in sklearn_codecs.CONTAINER_TYPES:
        return sklearn_codecs.decode_container(tag, decode(content))
    codec = look_up_tag(ESTIMATOR_CODECS, tag, "type")
    return _decode_estimator(codec, content, options)


def _encode_tagged(value: object) -> tuple[str, object]:
    if isinstance(value, tuple):
        return "tuple", encode_value(list(value))
    if isinstance(value, dict):
        return "dict", encode_value([list(item) for item in value.items()])
    if isinstance(value, torch.Tensor):
        return "tensor", value.numpy(force=True)
    if isinstance(value, torch.nn.Module):
        return "custom_backbone", None
    for tag, codec in ESTIMATOR_CODECS.items():
        if type(value) is codec.estimator_type:
            return tag, _encode_estimator(codec, value)
    for tag, pipeline_type in sklearn_codecs.PIPELINE_TYPES.items():
        if type(value) is pipeline_type:
            return tag, sklearn_codecs.encode_pipeline(value, encode_value)
    for tag, container_type in sklearn_codecs.CONTAINER_TYPES.items():
        if type(value) is container_type:
            return tag, encode_value(vars(value))
    return "skops", encode_with_skops(value)


def _encode_estimator(codec: EstimatorCodec, estimator: BaseEstimator) -> Document:
    names, is_fitted = codec.parameter_names.split(), estimator.__sklearn_is_fitted__()
    return {
        "parameters": {name: encode_value(getattr(estimator, name)) for name in names},
        "state": codec.encode_state(estimator) if is_fitted else None,
    }


def _decode_estimator(
    codec: EstimatorCodec, document: object, options: LoadOptions
) -> BaseEstimator:
    document = check_keys(document, "parameters", "state")
    stored = check_keys(document["parameters"], *codec.parameter_names.split())
    estimator = codec.estimator_type(
        **{name: decode_value(node, options) for name, node in stored.items()}
    )
    if hasattr(estimator, "device"):
        estimator.device = options.device
    if document["state"] is not None:
        restore_model_arguments(document["state"], stored.get("backbone"), options)
        estimator.state_ = codec.decode_state(document["state"], estimator, options)
    return estimator
