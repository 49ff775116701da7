"""Prediction on a stream, one sample at a time."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sknl._core.alarm import AlarmPolicy, AlarmTracker, requires_time
from sknl._core.alarm_condition import bind_alarm_policy
from sknl._core.missing import (
    MISSING_POLICY,
    HoldState,
    MissingPolicy,
    get_hold_limits,
    hold_readings,
)
from sknl._core.parameters import validate_parameter
from sknl._core.time import Duration, Timestamp, parse_timestamp
from sknl._core.unsupported import get_invalid_label
from sknl._core.window_settings import WindowSettings
from sknl._runtime.clock import SampleClock
from sknl._runtime.predictors import OnnxPredictor, load_onnx
from sknl._runtime.samples import SampleReader
from sknl._runtime.session import MISSING_READING, Outputs, cast_input


@dataclass(eq=False, slots=True)
class Diagnosis:
    """The model's outputs for the window that ends at the latest sample.

    A field that does not apply to the model is None. A diagnosis unpacks as
    ``label, probabilities, unknown``.

    Attributes
    ----------
    label : label or tuple of labels
        The predicted class, or one for each label column. For a detector, 1 is normal
        and -1 is novel.
    probabilities : ndarray or list of ndarray
        The probability of each class, or one array for each label column.
    unknown : bool
        Whether the window is unlike the training data of an HBFNClassifier or a
        detector.
    prediction : float or ndarray
        The target, or targets, of a regressor.
    score : float
        The value of ``score_samples``; higher is more normal.
    alarm : bool
        Whether the alarm is on, after the delays of the :class:`AlarmPolicy`.
    failed_sensors : tuple
        The names, or else the indices, of the sensors that the model ignored because
        they are missing, frozen or implausible. A window with a failed sensor is
        abnormal for the alarm, whatever its label.
    valid : bool
        False if there is no diagnosis because most sensors failed. `label` is then
        the invalid label, the probabilities are zero, and `prediction` is NaN.

    See Also
    --------
    LiveMonitor : Its ``push`` method returns a diagnosis.

    Examples
    --------
    >>> from sknl import Diagnosis
    >>> Diagnosis(label="leak", alarm=True).failed_sensors
    ()
    """

    label: object = None
    probabilities: np.ndarray | list[np.ndarray] | None = None
    unknown: bool | None = None
    prediction: float | np.ndarray | None = None
    score: float | None = None
    alarm: bool | None = None
    failed_sensors: tuple[str | int, ...] = ()
    valid: bool = True

    def __iter__(self) -> Iterator[object]:
        return iter((self.label, self.probabilities, self.unknown))


class LiveMonitor:
    """Run an exported model on samples as they arrive, in constant memory.

    Each diagnosis equals the model's prediction for the window that
    :func:`make_windows` would end at that sample. For a model of tables or vectors,
    every sample is one row.

    Parameters
    ----------
    model : OnnxClassifier, OnnxRegressor, OnnxDetector, str or path
        A model for vectors or for windows of one length, or its file.
    max_gap : number, str, timedelta or None, default=None
        The longest step in `time` inside a window; seconds for datetimes. By default,
        the `max_gap` of the training windows, or else five times the median of the
        last 256 steps.
    missing : {"error", "hold", "drop", "impute"}, default="error"
        The handling of NaN and infinity. "error" raises. "drop" gives no diagnosis
        until they have left the window. "hold" repeats the sensor's last reading
        until the hold expires, as in :func:`make_windows`, and then acts as "drop".
        "impute" treats the sensor as failed and predicts from the others.
    alarm : AlarmPolicy or None, default=None
        Overrides the policy in the file. Without either, every abnormal window is an
        alarm.
    normal : label, default=None
        Overrides the label of normal operation in the file.

    See Also
    --------
    Diagnosis : The result of ``push``.
    to_onnx : Write the file.

    Examples
    --------
    >>> from sknl import LiveMonitor
    >>> monitor = LiveMonitor("model.onnx")  # doctest: +SKIP
    >>> monitor.push({"flow": 4.2, "level": 0.7}, "2026-03-01T12:00Z")  # doctest: +SKIP
    """

    def __init__(
        self,
        model: OnnxPredictor | str | os.PathLike[str],
        *,
        max_gap: Duration | None = None,
        missing: MissingPolicy = "error",
        alarm: AlarmPolicy | None = None,
        normal: object = None,
    ) -> None:
        validate_parameter("missing", missing, MISSING_POLICY)
        if not isinstance(model, OnnxPredictor):
            model = load_onnx(model, n_threads=1)
        self.model, self.max_gap, self.missing = model, max_gap, missing
        self._metadata = metadata = model.graph.metadata
        self._spec = spec = metadata.input_spec
        if spec.layout.is_image or spec.has_variable_length:
            raise ValueError(
                "LiveMonitor needs a model for vectors or for windows of one length; "
                f"got input shape {spec.shape}."
            )
        if missing == "impute" and not (
            model.graph.detects_failures or metadata.imputes_nan
        ):
            raise ValueError(
                "missing='impute' needs a model that detects failed sensors, and "
                f"{model.path} does not. Use missing='hold' or 'drop'."
            )
        self._length = spec.shape[-1] if spec.layout.is_series else 1
        self._settings = spec.window_settings or WindowSettings()
        self._hold_limits = self._settings.hold_limits or get_hold_limits(self._length)
        self._condition = bind_alarm_policy(
            model.alarm if alarm is None else alarm,
            model.normal if normal is None else normal,
            metadata.task_type,
            metadata.classes,
            metadata.score_threshold,
        )
        self._needs_time = max_gap is not None or (
            self._condition is not None and requires_time(self._condition.policy)
        )
        self._reader = SampleReader(spec)
        self._sensors = spec.feature_names or range(spec.channel_count)
        self._label_tables = [
            [*classes.tolist(), get_invalid_label(classes)]
            for classes in metadata.classes
        ]
        self._class_splits = np.cumsum(list(map(len, metadata.classes)))[:-1]
        self._zero_ages = np.zeros(spec.channel_count, int)
        self.reset()

    def reset(self) -> None:
        """Discard all samples and turn the alarm off, as at the start of a new run."""
        max_gap = self._settings.max_gap if self.max_gap is None else self.max_gap
        self._clock = SampleClock(self._length, max_gap)
        # Every sample is stored twice, so that the window is one slice of the buffer.
        self._buffer = np.zeros((self._spec.channel_count, 2, self._length))
        self._position = 0
        self._usable_count = 0
        self._hold_state: HoldState | None = None
        self._tracker = self._condition and AlarmTracker(self._condition.policy)

    def push(self, sample: object, time: Timestamp | None = None) -> Diagnosis | None:
        """Add a sample, and return the diagnosis of the window that it completes.

        A sample that is refused for its values or its time is not added. One stray
        timestamp in the future is corrected by the next sample, and the monitor
        resumes after the clock is set back.

        Parameters
        ----------
        sample : array-like of shape (sensors,), dict, Series or named tuple
            One reading of each sensor, in order or by name.
        time : number, datetime or ISO 8601 text, default=None
            The time of the sample. Without it, gaps and the sampling period are not
            checked.

        Returns
        -------
        Diagnosis or None
            None while the window is incomplete: at the start, and after a gap or a
            dropped sample.

        Raises
        ------
        ValueError
            If the sample or its time is invalid, or if the recent sampling period is
            not that of the training windows.
        """
        values = self._reader.read_sample(sample)
        is_complete = bool(np.isfinite(values).all())
        if not is_complete and self.missing == "error":
            raise ValueError(
                f"Sensor {self._sensors[np.isfinite(values).argmin()]!r} is NaN or "
                "infinite. Use missing='hold', 'drop' or 'impute' to accept the sample."
            )
        seconds = self._advance_clock(time)
        if self.missing == "hold" and is_complete:
            self._hold_state = HoldState(values, self._zero_ages)
        elif not is_complete:
            values, is_complete = self._fill_missing_readings(values)
        self._buffer[:, :, self._position] = values[:, None]
        self._position = start = (self._position + 1) % self._length
        self._usable_count = self._usable_count + 1 if is_complete else 0
        if self._usable_count < self._length:
            return None
        if time is not None and self._length > 1:
            if self._clock.window_has_gap():
                return None
            if self._spec.sampling_period is not None:
                self._clock.validate_period(self._spec.sampling_period)
        window = self._buffer.reshape(len(values), -1)[:, start : start + self._length]
        batch = window.reshape(1, *self._spec.shape)
        if self._spec.dtype != "float64":
            batch = cast_input(batch, self._spec.dtype)
        return self._make_diagnosis(self.model.graph.run_batch(batch), seconds)

    def _advance_clock(self, time: Timestamp | None) -> float:
        """Record `time`, and return it in seconds."""
        if time is None:
            if self._needs_time or self._clock.last_time is not None:
                raise ValueError(
                    "time is required when max_gap is set, an alarm delay is a "
                    "duration, or an earlier push() call passed time; got time=None."
                )
            return 0.0
        seconds = parse_timestamp(time)
        if self._clock.advance(seconds):
            self._hold_state = None
        return seconds

    def _fill_missing_readings(self, values: np.ndarray) -> tuple[np.ndarray, bool]:
        """Apply `missing`; return the readings and whether they are usable."""
        if self.missing == "impute":
            fill_value = np.nan if self._metadata.imputes_nan else MISSING_READING
            return np.where(np.isfinite(values), values, fill_value), True
        if self.missing == "hold":
            (values,), self._hold_state = hold_readings(
                values[None], self._hold_limits, self._hold_state
            )
        return values, bool(np.isfinite(values).all())

    def _make_diagnosis(self, outputs: Outputs, seconds: float) -> Diagnosis:
        metadata = self._metadata
        diagnosis = Diagnosis(valid=outputs["valid"].item())
        if "score" in outputs and metadata.score_threshold is not None:
            diagnosis.score = score = outputs["score"].item()
            diagnosis.unknown = score < metadata.score_threshold
            diagnosis.label = -1 if diagnosis.unknown else 1
        if "predictions" in outputs:
            values = outputs["predictions"]
            diagnosis.prediction = values[0] if values.ndim > 1 else values.item()
        if self._label_tables:
            indices = outputs["class_indices"].tolist()[0]
            labels = tuple(map(list.__getitem__, self._label_tables, indices))
            probabilities = outputs["probabilities"][0]
            if metadata.is_multi_output:
                diagnosis.label = labels
                diagnosis.probabilities = np.split(probabilities, self._class_splits)
            else:
                diagnosis.label, diagnosis.probabilities = labels[0], probabilities
        if "failed_sensors" in outputs:
            indices = outputs["failed_sensors"].nonzero()[1].tolist()
            diagnosis.failed_sensors = tuple(map(self._sensors.__getitem__, indices))
        if self._condition and self._tracker:
            is_abnormal = self._condition.find_abnormal_rows(outputs).item()
            diagnosis.alarm = self._tracker.update(is_abnormal, seconds)
        return diagnosis
