"""The metadata of an exported file. Its keys are literals, and it has a version."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from sknl import __version__
from sknl._core.alarm import AlarmPolicy, decode_policy, encode_policy
from sknl._core.input_spec import InputSpec, Layout
from sknl._core.unsupported import get_invalid_label

#: The value of the key ``sknl_format``. A file without that key has format 1.
FORMAT_VERSION = 2
#: Metadata ``sknl_input`` of format 1, by its key in format 2.
_FORMAT_1_INPUT_KEYS = {
    "layout": "layout",
    "shape": "shape",
    "dtype": "dtype",
    "feature_names": "names",
    "pixel_max": "white",
    "column_ids": "numbers",
}


@dataclass(frozen=True)
class ExportMetadata:
    """The description of an exported model.

    Attributes
    ----------
    task_type : {"classification", "regression", "novelty"}
    input_spec : InputSpec
    classes : tuple of ndarray
        The classes of each label column; empty unless the task is classification.
    target_names : tuple of str or None
    is_multi_output : bool
        Whether labels or predictions have a column axis.
    imputes_nan : bool
        Whether NaN is valid input in some columns, because a step imputes it.
    score_threshold : float or None
        A row with a lower score is unknown or novel.
    alarm : AlarmPolicy or None
    normal : label, list of labels or None
        The label of normal operation, or one for each label column.
    user_metadata : dict
    """

    task_type: str
    input_spec: InputSpec
    classes: tuple[np.ndarray, ...] = ()
    target_names: tuple[str, ...] | None = None
    is_multi_output: bool = False
    imputes_nan: bool = False
    score_threshold: float | None = None
    alarm: AlarmPolicy | None = None
    normal: object = None
    user_metadata: Mapping[str, object] = field(default_factory=dict)


def encode_metadata(metadata: ExportMetadata) -> dict[str, str]:
    """Return the entries of ``ModelProto.metadata_props``."""
    spec = metadata.input_spec
    documents: dict[str, object] = {
        "sknl_format": FORMAT_VERSION,
        "sknl_input": spec.to_document(),
        "task": metadata.task_type,
        "sensor_names": spec.feature_names,
        "input_shape": [None, *spec.shape],
        "sampling_period": spec.sampling_period,
        "imputes_nan": metadata.imputes_nan,
        "target_names": metadata.target_names,
        "multi_output": metadata.is_multi_output,
        "alarm": metadata.alarm and encode_policy(metadata.alarm),
        "normal": metadata.normal,
        "user_metadata": dict(metadata.user_metadata),
    }
    if metadata.classes:
        selection = slice(None) if metadata.is_multi_output else 0
        columns = metadata.classes
        documents["classes"] = [classes.tolist() for classes in columns][selection]
        documents["invalid_label"] = list(map(get_invalid_label, columns))[selection]
    if metadata.score_threshold is not None:
        documents["score_threshold"] = metadata.score_threshold
    entries = {
        key: json.dumps(document, ensure_ascii=False)
        for key, document in documents.items()
    }
    return entries | {"sknl_version": __version__}


def read_format_version(entries: Mapping[str, str], name: str) -> int:
    """Return the format of the file `name`, or raise if this version cannot read it."""
    version = int(entries.get("sknl_format", 1))
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{name} has export format {version}, from sknl "
            f"{entries.get('sknl_version')}, but sknl {__version__} reads formats up "
            f"to {FORMAT_VERSION}. Upgrade sknl to a newer version."
        )
    if "sknl_input" not in entries:
        raise ValueError(f"{name} is an ONNX model, but sknl did not export it.")
    return version


def decode_metadata(entries: Mapping[str, str], version: int) -> ExportMetadata:
    """Invert :func:`encode_metadata`, for a file of format `version`."""
    if version == 1:
        return _decode_format_1(entries)

    is_multi_output = json.loads(entries["multi_output"])
    columns = json.loads(entries.get("classes", "[]"))
    columns = [columns] if columns and not is_multi_output else columns
    target_names = json.loads(entries["target_names"])
    alarm = json.loads(entries["alarm"])
    return ExportMetadata(
        task_type=json.loads(entries["task"]),
        input_spec=InputSpec.from_document(json.loads(entries["sknl_input"])),
        classes=tuple(map(np.array, columns)),
        target_names=None if target_names is None else tuple(target_names),
        is_multi_output=is_multi_output,
        imputes_nan=json.loads(entries["imputes_nan"]),
        score_threshold=json.loads(entries.get("score_threshold", "null")),
        alarm=None if alarm is None else decode_policy(alarm),
        normal=json.loads(entries["normal"]),
        user_metadata=json.loads(entries["user_metadata"]),
    )


def _decode_format_1(entries: Mapping[str, str]) -> ExportMetadata:
    stored = json.loads(entries["sknl_input"])
    defaults = InputSpec(Layout.VECTOR, (), "").to_document()
    spec = InputSpec.from_document(
        defaults | {key: stored.get(old) for key, old in _FORMAT_1_INPUT_KEYS.items()}
    )
    threshold = json.loads(entries.get("score_threshold", "null"))
    # Format 1 recorded every 2-D array as univariate. An HBFNClassifier, which has a
    # threshold, reads one as vectors by default.
    if spec.layout is Layout.UNIVARIATE and threshold is not None:
        spec = replace(spec, layout=Layout.VECTOR)
    return ExportMetadata(
        task_type="classification",
        input_spec=spec,
        classes=(np.array(json.loads(entries["classes"])),),
        imputes_nan=json.loads(entries["imputes_nan"]),
        score_threshold=threshold,
    )
