"""Export of a fitted model as one verified ONNX file."""

import json
import os
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import onnx
from sklearn.base import BaseEstimator

from sknl import __version__
from sknl._core.alarm import AlarmPolicy
from sknl._core.alarm_condition import bind_alarm_policy
from sknl._core.batching import MAX_CHUNK_ELEMENTS, iterate_unpadded_batches
from sknl._core.containers import InputData
from sknl._core.files import write_atomically
from sknl._core.input_spec import InputSpec, Layout
from sknl._core.parameters import to_builtin_types
from sknl._core.validation import validate_predict_input
from sknl._estimators.state import FittedState
from sknl._estimators.unwrap import Step
from sknl._export.graph import GraphBuilder
from sknl._export.model import add_model, iterate_branches
from sknl._export.outputs import add_outputs
from sknl._export.probes import make_probes
from sknl._export.sklearn_steps import find_imputed_columns
from sknl._export.verification import verify_graph
from sknl._runtime.metadata import ExportMetadata, encode_metadata
from sknl._runtime.session import MISSING_READING, cast_input
from sknl._runtime.trailer import OPTIONAL_OUTPUTS_KEY, append_checksum

_MAX_EXAMPLE_ROWS = 64


def to_onnx(
    model: BaseEstimator,
    path: str | os.PathLike[str],
    X: InputData | None = None,
    *,
    alarm: AlarmPolicy | None = None,
    normal: object = None,
    metadata: Mapping[str, object] | None = None,
) -> None:
    """Write a fitted model as one ONNX file that takes raw units.

    The graph is first compared with the model. The file is written only if they agree
    within 1e-4, in probability or relative to the scale of a regression target. A
    model with negative exponents may differ by its rounding error too, up to 1e-3.

    The input is ``"X"``, at any batch size. A classifier has the outputs ``"label"``,
    ``"probabilities"`` and ``"valid"``, and :class:`HBFNClassifier` also ``"score"``
    and ``"unknown"``. A regressor has ``"predictions"`` and ``"valid"``, and a detector
    ``"label"``, ``"score"`` and ``"valid"``. A row is not valid if it holds NaN or
    infinity, or if most of its sensors failed. Its probabilities are then zero, its
    predictions NaN, and its label ``"<invalid>"`` or -1 (with negative classes, one
    less than the lowest).

    Parameters
    ----------
    model : estimator
        An sknl classifier, regressor or detector. It may be inside a Pipeline, a
        fitted search, ``CalibratedClassifierCV``, ``FixedThresholdClassifier`` or
        ``TunedThresholdClassifierCV``.
    path : str or path
        The file to write.
    X : array-like, default=None
        Example rows. They are added to the comparison, and their dtype becomes the
        input dtype. Without them, that is float32 after a float32 or float16 fit,
        uint8 for uint8 images, and otherwise float64.
    alarm : AlarmPolicy or None, default=None
        The alarm policy that :class:`LiveMonitor` applies to this file.
    normal : label or list of labels, default=None
        The label of normal operation, or one for each label column. By default it is
        "normal", or 0 among numbers.
    metadata : dict, default=None
        JSON-compatible values to store; the predictors return them as
        ``user_metadata``.

    Raises
    ------
    TypeError
        If the model ends in another estimator or wrapper.
    ValueError
        If a step cannot be exported, or the model exceeds 2 GB.
    RuntimeError
        If the graph disagrees with the model.

    See Also
    --------
    load_onnx : Predict from the file.
    LiveMonitor : Run the file on a stream of samples.
    save : Save a model that can be trained further.

    Examples
    --------
    >>> import tempfile
    >>> from sknl import HBFNClassifier, load_onnx, to_onnx
    >>> model = HBFNClassifier(random_state=0).fit([[0.0], [1.0]] * 10, ["a", "b"] * 10)
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     to_onnx(model, f"{directory}/model.onnx")
    ...     load_onnx(f"{directory}/model.onnx").predict([[0.9]]).tolist()
    ['b']
    """
    branches = list(iterate_branches(model))
    _validate_size([state for _, state in branches])
    steps, state = branches[0]
    bind_alarm_policy(alarm, normal, state.task_type, state.classes)
    user_metadata = json.loads(json.dumps(dict(metadata or {})))
    spec = _get_input_spec(steps, state)
    examples: list[np.ndarray] = []
    if X is not None:
        spec, examples = _read_examples(X, spec, allow_nan=bool(steps))
    probes, is_range_known = make_probes(steps, state, spec.dtype)
    probes = (probes if is_range_known or not examples else []) + examples
    imputed_columns = find_imputed_columns(steps, probes[-1])

    builder = GraphBuilder(spec.dtype, spec.shape)
    source, input_test = (
        _add_input_test(builder, imputed_columns) if steps else ("X", "")
    )
    tensors = add_model(builder, model, source, probes[-1])
    if input_test:
        tensors.validity_tests.append(input_test)
    if tensors.float32_steps and not is_range_known and not examples:
        raise ValueError(
            f"The step {tensors.float32_steps[0]!r} computes in float32 in ONNX. Pass "
            "example rows as X, so that the export can verify its precision."
        )
    add_outputs(builder, state, tensors)
    if imputed_columns.any():
        is_missing = np.random.default_rng(0).random(probes[-1].shape) < 0.5
        probes.append(np.where(is_missing & imputed_columns, np.nan, probes[-1]))

    has_score = "score" in tensors.outputs
    description = ExportMetadata(
        task_type=state.task_type,
        input_spec=spec,
        classes=tuple(state.classes),
        target_names=state.target_names,
        is_multi_output=state.is_multi_output,
        imputes_nan=bool(imputed_columns.any()),
        score_threshold=float(np.float32(state.novelty_threshold))
        if has_score
        else None,
        alarm=alarm,
        normal=to_builtin_types(normal),
        user_metadata=user_metadata,
    )
    content = _serialize_graph(builder, description)
    verify_graph(content, model, probes)
    write_atomically(path, content)


def _validate_size(states: list[FittedState]) -> None:
    byte_count = sum(
        tensor.nbytes
        for state in states
        for tensor in state.network.state_dict().values()
    )
    if byte_count > onnx.checker.MAXIMUM_PROTOBUF:
        raise ValueError(
            f"The model has {byte_count / 2**30:.2f} GiB of weights, but one ONNX file "
            "is limited to 2 GB. Use a smaller model, or sknl.save."
        )


def _get_input_spec(steps: list[Step], state: FittedState) -> InputSpec:
    if not steps:
        return state.input_spec
    name, first = steps[0]
    if not hasattr(first, "n_features_in_") or len(state.input_spec.shape) > 1:
        raise ValueError(
            f"The step {name!r} ({type(first).__name__}) cannot be exported: steps "
            "other than augmenters must be fitted on, and return, 2-D data."
        )
    names = getattr(first, "feature_names_in_", None)
    layout = Layout.VECTOR if names is None else Layout.TABLE
    # A step may widen float32 but does not narrow it, so the estimator's dtype is safe.
    return InputSpec(
        layout,
        (int(first.n_features_in_),),
        state.input_spec.dtype,
        None if names is None else tuple(names),
    )


def _read_examples(
    X: InputData, spec: InputSpec, allow_nan: bool
) -> tuple[InputSpec, list[np.ndarray]]:
    """Return `spec` with the dtype of `X`, and batches of the first rows of `X`."""
    rows = validate_predict_input(X, spec, "the model", allow_nan)
    index = np.arange(min(len(rows), _MAX_EXAMPLE_ROWS))
    dtype = "float32" if rows.dtype in (np.float16, np.float32) else "float64"
    if spec.layout.is_image and rows.dtype == np.uint8:
        dtype = "uint8"
    batches = [
        cast_input(batch, dtype)
        for _, batch in iterate_unpadded_batches(rows, MAX_CHUNK_ELEMENTS, index)
    ]
    if not allow_nan:  # Windows with missing="impute" hold NaN.
        batches = [np.nan_to_num(batch, nan=MISSING_READING) for batch in batches]
    return replace(spec, dtype=dtype), batches


def _add_input_test(
    builder: GraphBuilder, imputed_columns: np.ndarray
) -> tuple[str, str]:
    """Add the test that a row of "X" is finite, except for NaN in `imputed_columns`.

    Return "X" with zeros in the other rows, and the test. A step's operators can hide
    a non-finite value from the network, or fail the whole batch on one.
    """
    tensor, zero = "X", np.zeros((), builder.dtype)
    if imputed_columns.any():
        is_nan = builder.add_node("IsNaN", tensor)
        is_imputed = builder.add_node("And", is_nan, imputed_columns)
        tensor = builder.add_node("Where", is_imputed, zero, tensor)
    is_finite = builder.add_finite_test(tensor, 2)
    row_mask = builder.add_node("Unsqueeze", is_finite, np.array([1]))
    return builder.add_node("Where", row_mask, "X", zero), is_finite


def _serialize_graph(builder: GraphBuilder, metadata: ExportMetadata) -> bytes:
    proto = builder.build_model()
    proto.producer_name, proto.producer_version = "sknl", __version__
    entries = encode_metadata(metadata)
    entries[OPTIONAL_OUTPUTS_KEY] = builder.serialize_optional_outputs().hex()
    onnx.helper.set_model_props(proto, entries)
    content = append_checksum(proto.SerializeToString())
    onnx.checker.check_model(content)
    return content
