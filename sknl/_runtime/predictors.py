"""Batch prediction from an exported file, with onnxruntime and NumPy alone."""

import os
from functools import cached_property
from typing import ClassVar

import numpy as np
import onnxruntime

from sknl._core.alarm import requires_time
from sknl._core.alarm_condition import bind_alarm_policy
from sknl._core.batching import map_batches
from sknl._core.containers import InputData, Rows
from sknl._core.time import to_seconds
from sknl._core.unsupported import get_invalid_label, warn_failed_sensors
from sknl._core.validation import validate_predict_input
from sknl._core.windows import Windows
from sknl._runtime.session import (
    MISSING_READING,
    Device,
    ExportedGraph,
    Outputs,
    cast_input,
    load_graph,
    open_session,
)

_MAX_BATCH_ELEMENTS = 2**17

_COMMON_DOCSTRING = """Parameters
    ----------
    path : str or path
        The file that :func:`to_onnx` wrote. It is read once; a pickled copy holds the
        model, not the path.
    device : {"cpu", "cuda"}, default="cpu"
        "cuda" needs onnxruntime-gpu, and raises rather than run on the CPU.
    n_threads : int or None, default=None
        CPU threads; None lets onnxruntime choose. For one window, 1 is fastest.

    Attributes
    ----------
    sensor_names : tuple of str or None
        The names along the second axis of the input.
    target_names : tuple of str or None
        The names of the label or target columns.
    alarm : AlarmPolicy or None
        The `alarm` argument of :func:`to_onnx`.
    normal : label or None
        Its `normal` argument.
    user_metadata : dict
        Its `metadata` argument."""


class OnnxPredictor:
    """The loading, validation and batching that all three predictors share."""

    task_type: ClassVar[str]

    def __init_subclass__(cls) -> None:
        cls.__doc__ = (cls.__doc__ or "").replace("{common}", _COMMON_DOCSTRING)

    def __init__(
        self,
        path: str | os.PathLike[str],
        device: Device = "cpu",
        *,
        n_threads: int | None = None,
    ) -> None:
        graph = load_graph(path, device, n_threads)
        if graph.metadata.task_type != self.task_type:
            expected_type = _PREDICTOR_BY_TASK[graph.metadata.task_type]
            raise ValueError(
                f"{path} holds a {graph.metadata.task_type} model. Load it with "
                f"{expected_type.__name__} or load_onnx, not {type(self).__name__}."
            )
        self.__setstate__((path, graph))

    def __getstate__(self) -> tuple[str | os.PathLike[str], ExportedGraph]:
        return self.path, self.graph

    def __setstate__(self, state: tuple[str | os.PathLike[str], ExportedGraph]) -> None:
        self.path, self.graph = state
        self.device, self.n_threads = self.graph.device, self.graph.n_threads
        metadata = self.graph.metadata
        self.input_spec = metadata.input_spec
        self.sensor_names = self.input_spec.feature_names
        self.target_names = metadata.target_names
        self.alarm, self.normal = metadata.alarm, metadata.normal
        self.user_metadata = metadata.user_metadata

    @cached_property
    def session(self) -> onnxruntime.InferenceSession:
        """A session with the default outputs of the file, opened on first use."""
        graph = self.graph
        return open_session(graph.content, graph.device, graph.n_threads, graph.name)

    def detect_failed_sensors(self, X: InputData) -> np.ndarray:
        """Return which sensors are missing, frozen or implausible in each row.

        Parameters
        ----------
        X : array-like
            Input in the layout of training.

        Returns
        -------
        ndarray of bool, of shape (n, sensors)
            All False if the exported model does not check its sensors.
        """
        return self._run_graph(self._validate_input(X))["failed_sensors"]

    def predict_outputs(self, X: InputData) -> Outputs:
        """Return every output of the model from one pass over `X`, with no warning.

        Parameters
        ----------
        X : array-like
            Input in the layout of training. For the alarm, :class:`Windows` are
            ordered in time within each run, and other input is one run in row order.

        Returns
        -------
        dict of ndarray
            "valid" and "failed_sensors" and, as they apply, "label", "probabilities"
            (all label columns side by side), "predictions", "score", "unknown" and
            "alarm".
        """
        rows, metadata = self._validate_input(X), self.graph.metadata
        outputs = self._run_graph(rows)
        condition = bind_alarm_policy(
            self.alarm,
            self.normal,
            self.task_type,
            metadata.classes,
            metadata.score_threshold,
        )
        if condition is not None:
            runs, time = None, None
            if isinstance(rows, Windows):
                runs, time = rows.run, rows.time
                if time is None and not requires_time(condition.policy):
                    time = rows.start
            outputs["alarm"] = condition.policy.compute_alarms(
                condition.find_abnormal_rows(outputs),
                runs,
                None if time is None else to_seconds(time),
            )
        outputs.pop("class_indices", None)
        outputs.pop("is_supported")
        return outputs

    def _predict_output(self, X: InputData, name: str) -> np.ndarray:
        """Return one output, and warn the caller of a public method about failures."""
        outputs = self._run_graph(self._validate_input(X))
        warn_failed_sensors(
            outputs["failed_sensors"], outputs["is_supported"], self.sensor_names, 3
        )
        return outputs[name]

    def _validate_input(self, X: InputData) -> Rows:
        allow_nan = self.graph.metadata.imputes_nan
        return validate_predict_input(
            X, self.input_spec, type(self).__name__, allow_nan
        )

    def _run_graph(self, rows: Rows) -> Outputs:
        graph, spec = self.graph, self.input_spec
        is_imputed = isinstance(rows, Windows) and rows.allows_nan

        def run_batch(batch: np.ndarray) -> Outputs:
            batch = cast_input(batch, spec.dtype)
            if is_imputed and graph.detects_failures:
                batch = np.where(np.isfinite(batch), batch, MISSING_READING)
            return graph.run_batch(batch)

        outputs = map_batches(run_batch, rows, _MAX_BATCH_ELEMENTS)
        outputs.setdefault("is_supported", np.ones(len(rows), bool))
        if not graph.detects_failures:
            outputs["failed_sensors"] = np.zeros((len(rows), spec.channel_count), bool)
        if (is_non_finite := outputs["is_supported"] & ~outputs["valid"]).any():
            raise ValueError(
                f"X[{is_non_finite.argmax()}] becomes NaN or infinity inside the "
                f"model, whose input dtype is {spec.dtype}."
            )
        if "score" in outputs:
            outputs["unknown"] = outputs["score"] < graph.metadata.score_threshold
        if self.task_type != "regression":
            outputs["label"] = self._decode_labels(outputs)
        return outputs

    def _decode_labels(self, outputs: Outputs) -> np.ndarray:
        metadata = self.graph.metadata
        if not metadata.classes:
            return np.where(outputs["unknown"], -1, 1)
        columns = []
        for classes, indices in zip(
            metadata.classes, outputs["class_indices"].T, strict=True
        ):
            if not outputs["valid"].all():
                classes = np.append(classes, get_invalid_label(classes))
            columns.append(classes[indices])
        if not metadata.is_multi_output:
            return columns[0]
        is_mixed = len({column.dtype.kind == "U" for column in columns}) > 1
        return np.stack(columns, 1, dtype=object if is_mixed else None)


class OnnxClassifier(OnnxPredictor):
    """An exported classifier that runs without torch or scikit-learn.

    It validates its input and warns about failed sensors as the estimator does.

    {common}

    See Also
    --------
    to_onnx : Write the file.
    LiveMonitor : Predict one sample at a time.

    Examples
    --------
    >>> from sknl import OnnxClassifier
    >>> OnnxClassifier("model.onnx").predict(X)  # doctest: +SKIP
    """

    task_type = "classification"

    @property
    def classes_(self) -> np.ndarray | list[np.ndarray]:
        """The labels in the order of the probabilities; a list for several columns."""
        metadata = self.graph.metadata
        columns = metadata.classes
        return list(columns) if metadata.is_multi_output else columns[0]

    def predict_proba(self, X: InputData) -> np.ndarray | list[np.ndarray]:
        """Return the (n, classes) probabilities; a list for several label columns."""
        probabilities = self._predict_output(X, "probabilities")
        if not self.graph.metadata.is_multi_output:
            return probabilities
        ends = np.cumsum([len(classes) for classes in self.classes_])
        return np.split(probabilities, ends[:-1], axis=1)

    def predict(self, X: InputData) -> np.ndarray:
        """Return each row's label, or the invalid label if most sensors failed."""
        return self._predict_output(X, "label")

    def score_samples(self, X: InputData) -> np.ndarray:
        """Return the novelty score of an HBFNClassifier; higher is more typical."""
        self._require_scores()
        return self._predict_output(X, "score")

    def is_unknown(self, X: InputData) -> np.ndarray:
        """Return which rows are unlike the training data of an HBFNClassifier."""
        self._require_scores()
        return self._predict_output(X, "unknown")

    def _require_scores(self) -> None:
        if self.graph.metadata.score_threshold is None:
            raise ValueError("Only an exported HBFNClassifier has scores.")


class OnnxRegressor(OnnxPredictor):
    """An exported regressor that runs without torch or scikit-learn.

    It validates its input and warns about failed sensors as the estimator does.

    {common}

    See Also
    --------
    to_onnx : Write the file.
    LiveMonitor : Predict one sample at a time.

    Examples
    --------
    >>> from sknl import OnnxRegressor
    >>> OnnxRegressor("model.onnx").predict(X)  # doctest: +SKIP
    """

    task_type = "regression"

    def predict(self, X: InputData) -> np.ndarray:
        """Return the targets in raw units, or NaN where most sensors failed."""
        return self._predict_output(X, "predictions")


class OnnxDetector(OnnxPredictor):
    """An exported NoveltyDetector that runs without torch or scikit-learn.

    It validates its input and warns about failed sensors as the estimator does.

    {common}

    See Also
    --------
    to_onnx : Write the file.
    LiveMonitor : Predict one sample at a time.

    Examples
    --------
    >>> from sknl import OnnxDetector
    >>> OnnxDetector("model.onnx").predict(X)  # doctest: +SKIP
    """

    task_type = "novelty"

    def predict(self, X: InputData) -> np.ndarray:
        """Return 1 for a normal row and -1 for a novel one."""
        return self._predict_output(X, "label")

    def score_samples(self, X: InputData) -> np.ndarray:
        """Return each row's score; higher is more normal."""
        return self._predict_output(X, "score")

    def decision_function(self, X: InputData) -> np.ndarray:
        """Return the score minus the threshold, which is negative for novel rows."""
        return self._predict_output(X, "score") - self.graph.metadata.score_threshold


_PREDICTOR_BY_TASK: dict[str, type[OnnxClassifier | OnnxRegressor | OnnxDetector]] = {
    predictor_type.task_type: predictor_type
    for predictor_type in (OnnxClassifier, OnnxRegressor, OnnxDetector)
}


def load_onnx(
    path: str | os.PathLike[str],
    device: Device = "cpu",
    *,
    n_threads: int | None = None,
) -> OnnxClassifier | OnnxRegressor | OnnxDetector:
    """Load an exported file with the predictor class of its task.

    Parameters
    ----------
    path : str or path
        The file that :func:`to_onnx` wrote.
    device : {"cpu", "cuda"}, default="cpu"
        "cuda" needs onnxruntime-gpu, and raises rather than run on the CPU.
    n_threads : int or None, default=None
        CPU threads; None lets onnxruntime choose.

    Returns
    -------
    OnnxClassifier, OnnxRegressor or OnnxDetector

    See Also
    --------
    load : Load a saved estimator, which can be trained further.

    Examples
    --------
    >>> from sknl import load_onnx
    >>> load_onnx("model.onnx").predict(X)  # doctest: +SKIP
    """
    graph = load_graph(path, device, n_threads)
    predictor_type = _PREDICTOR_BY_TASK[graph.metadata.task_type]
    predictor = predictor_type.__new__(predictor_type)
    predictor.__setstate__((path, graph))
    return predictor
