"""The zip file: ``model.json`` and the members that hold its arrays and bytes."""

import io
import json
import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from sklearn.base import BaseEstimator

import sknl
from sknl._core.files import write_atomically
from sknl._persistence.format1 import migrate_format_1
from sknl._persistence.schema import (
    Document,
    IncompatibleModelError,
    LoadOptions,
    SchemaError,
    check_keys,
    report_malformed,
)
from sknl._persistence.values import decode_value, encode_value, is_saveable_model
from sknl._training.device import resolve_device, use_torch_defaults

FORMAT_VERSION = 2
# What zipfile raises for corrupt headers, flags, names or compressed data.
_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    NotImplementedError,
    OSError,
    RuntimeError,
    ValueError,
)


def save(model: BaseEstimator, path: str | os.PathLike[str]) -> None:
    """Write an estimator or a Pipeline to a file, without pickle.

    An existing file is replaced only when the new one is complete. Callbacks and cache
    directories are not saved. Of a custom backbone, only the weights are saved.

    Parameters
    ----------
    model : estimator
        An sknl estimator, or a Pipeline of sknl and scikit-learn steps. It may be
        inside ``CalibratedClassifierCV``, ``FixedThresholdClassifier``,
        ``TunedThresholdClassifierCV`` or ``FrozenEstimator``.
    path : str or path
        The file to write, conventionally ``*.sknl``.

    See Also
    --------
    load : Read the file.
    to_onnx : Export a model for prediction without torch.

    Examples
    --------
    >>> import tempfile
    >>> from sknl import NLCNNClassifier, load, save
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     save(NLCNNClassifier(n_filters=8), f"{directory}/model.sknl")
    ...     load(f"{directory}/model.sknl")
    NLCNNClassifier(n_filters=8)
    """
    if not is_saveable_model(model):
        hint = " Save its best_estimator_." if hasattr(model, "best_estimator_") else ""
        raise TypeError(
            "save takes sknl's estimators, Pipelines, and scikit-learn's calibration "
            f"and threshold wrappers, not {type(model).__name__}.{hint}"
        )
    document = {
        "format": "sknl",
        "format_version": FORMAT_VERSION,
        "sknl_version": sknl.__version__,
        "model": encode_value(model),
    }
    write_atomically(path, _pack_document(document))


def load(
    path: str | os.PathLike[str],
    *,
    backbone: torch.nn.Module | str | os.PathLike[str] | None = None,
    device: str = "cpu",
) -> BaseEstimator:
    """Read a model that :func:`save` wrote, in this or any earlier release.

    No code from the file is run.

    Parameters
    ----------
    path : str or path
        The file.
    backbone : torch.nn.Module, str or path, default=None
        For a model with a custom backbone, a module of the same architecture. A copy
        of it receives the saved weights. For a format 1 model fitted from a timm
        directory that has since moved, that directory or an equal timm module.
    device : str, default="cpu"
        The device on which the model runs, wherever it was trained.

    Returns
    -------
    estimator
        It predicts as the saved one did, and can continue training.

    See Also
    --------
    save : Write the file.

    Examples
    --------
    >>> import tempfile
    >>> from sknl import ExpAugmenter, load, save
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     save(ExpAugmenter(p=0.1), f"{directory}/augmenter.sknl")
    ...     load(f"{directory}/augmenter.sknl").p
    0.1
    """
    options = LoadOptions(backbone, resolve_device(device))
    content = Path(path).read_bytes()
    try:
        with use_torch_defaults(), torch.inference_mode(False):
            return decode_value(_unpack_model(content, path), options)
    except SchemaError as error:
        raise ValueError(
            f"{path} is not an sknl model, or is truncated or damaged: {error}."
        ) from error


def _pack_document(document: Document) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:

        def write_member(value: object) -> object:
            if isinstance(value, np.generic):
                return value.item()
            if isinstance(value, np.ndarray) and value.dtype == object:
                return {"$objects": value.tolist()}
            name = str(len(archive.filelist))
            if isinstance(value, bytes):
                archive.writestr(f"{name}.skops", value, zipfile.ZIP_DEFLATED)
                return {"$bytes": f"{name}.skops"}
            if not isinstance(value, np.ndarray):
                raise TypeError(f"A {type(value).__name__} cannot be saved.")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, value, allow_pickle=False)
            return {"$array": f"{name}.npy"}

        text = json.dumps(document, default=write_member)
        archive.writestr("model.json", text, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _unpack_model(content: bytes, path: str | os.PathLike[str]) -> object:
    """Return the stored model in the current format, with its members resolved."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
    except _ZIP_ERRORS as error:
        raise SchemaError(repr(error)) from error
    with report_malformed("model.json"):
        document = json.loads(
            members["model.json"], object_hook=lambda node: _read_member(node, members)
        )
        if document["format"] != "sknl":
            raise KeyError("format")
        is_newer = (version := document["format_version"]) > FORMAT_VERSION
    if is_newer:
        raise IncompatibleModelError(
            f"{path} has format version {version}, and this sknl reads up to "
            f"{FORMAT_VERSION}. Upgrade sknl to open it."
        )
    check_keys(document, "format", "format_version", "sknl_version", "model")
    if version == 1:
        with report_malformed("the format 1 model"):
            document = migrate_format_1(document, members)
    return document["model"]


def _read_member(node: Document, members: Mapping[str, bytes]) -> object:
    match node:
        case {"$array": name}:
            return np.load(io.BytesIO(members[name]), allow_pickle=False)
        case {"$bytes": name}:
            return members[name]
        case {"$objects": items}:
            return np.array(items, object)
    return node
