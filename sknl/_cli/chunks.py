"""Prediction on a log in chunks, with the result of one pass over the whole log."""

import copy
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from sknl import AlarmPolicy, Windows, make_windows
from sknl._cli.deployed import DeployedModel
from sknl._cli.frames import (
    LINE_COLUMN,
    LogFile,
    concatenate_frames,
    find_filled_rows,
    locate_errors,
)

#: make_windows reads this copy of the time column as a label, and so returns the
#: original text of every window's timestamp.
_POSITION_COLUMN = "<position>"
_UTC_OFFSET = re.compile(r":\d\d(\.\d+)? ?(Z|[+-]\d\d:?\d\d)$")


class UnorderedLogError(Exception):
    """A chunk has rows that belong before those of an earlier chunk."""


class _NoWindowError(ValueError):
    """The rows of a run give no window."""


@dataclass(frozen=True)
class RunResult:
    """The outputs for consecutive windows of one run, with their times or rows."""

    run_name: object
    positions: np.ndarray
    has_times: bool
    outputs: dict[str, np.ndarray]


def predict_log(
    model: DeployedModel, file: LogFile, is_chunked: bool
) -> Iterator[RunResult]:
    """Yield the outputs for every window of `file`.

    With `is_chunked`, memory is bounded, and UnorderedLogError may be raised.
    """
    active: dict[object, _RunPredictor] = {}
    finished: set[object] = set()
    has_windows, errors = False, {}
    for chunk in _iterate_chunks(model, file, is_chunked):
        parts: dict[object, pl.DataFrame] = {None: chunk}
        if model.run is not None and model.run in chunk.columns:
            groups = chunk.partition_by(model.run, as_dict=True)
            parts = {key[0]: part for key, part in groups.items()}
        if finished & parts.keys():
            raise UnorderedLogError
        finished |= active.keys() - parts.keys()
        active = {
            name: active.get(name) or _RunPredictor(model, file, name) for name in parts
        }
        for name, part in parts.items():
            try:
                result = active[name].predict_rows(part)
            except _NoWindowError as error:
                if not active[name].has_windows:
                    errors[name] = str(error)
                continue
            errors.pop(name, None)
            if result is not None:
                has_windows = True
                yield result
    if not has_windows:
        raise ValueError(f"{file.path}: {next(iter(errors.values()), 'no rows.')}")
    for message in errors.values():
        warnings.warn(f"{file.path}: {message}", stacklevel=1)


def _iterate_chunks(
    model: DeployedModel, file: LogFile, is_chunked: bool
) -> Iterator[pl.DataFrame]:
    """Yield the model's columns. Rows with one timestamp stay in one chunk."""
    pending, row_count = None, 0
    for chunk in file.iterate_chunks() if is_chunked else [file.read_frame()]:
        columns = [name for name in chunk.columns if name != LINE_COLUMN]
        selected = model.select_columns(columns, str(file.path))
        position = pl.int_range(row_count + 1, row_count + 1 + len(chunk), eager=True)
        row_count += len(chunk)
        if model.time is not None:
            position = chunk[model.time].cast(pl.String)
        chunk = chunk.with_columns(position.alias(_POSITION_COLUMN))
        if len(columns) > len(model.sensors) or model.time is not None:
            # If every column is a sensor, an empty row is a missing sample.
            chunk = chunk.filter(find_filled_rows(chunk[columns]))
        chunk = chunk[[*selected, LINE_COLUMN, _POSITION_COLUMN]]
        if pending is not None and len(pending):
            is_continued = chunk[_POSITION_COLUMN].eq_missing(
                pending[_POSITION_COLUMN][-1]
            )
            count = int(np.append(is_continued.to_numpy(), False).argmin())
            pending, chunk = concatenate_frames([pending, chunk[:count]]), chunk[count:]
            if not len(chunk):
                continue
            yield pending
        pending = chunk
    yield from (chunk for chunk in [pending] if chunk is not None and len(chunk))


class _RunPredictor:
    """The rows and the alarm state that one run carries from chunk to chunk."""

    def __init__(self, model: DeployedModel, file: LogFile, name: object) -> None:
        self.has_windows = False
        self._model, self._file, self._name = model, file, name
        self._chunks: list[pl.DataFrame] = []
        self._time_ranges: list[tuple[float, float]] = []
        self._last_position = -np.inf
        # The predictor reports abnormal windows, and _alarm applies the delays.
        self._predictor = copy.copy(model.predictor)
        policy = model.predictor.alarm
        self._alarm = policy and _AlarmHistory(policy)
        self._predictor.alarm = policy and replace(policy, on_delay=1, off_delay=1)

    def predict_rows(self, rows: pl.DataFrame) -> RunResult | None:
        """Return the outputs for the windows that end in `rows`, or None."""
        if self._chunks:
            self._discard_old_chunks(rows)
        self._chunks.append(rows)
        frame = concatenate_frames(self._chunks)
        X, positions = self._make_windows(frame)
        seconds = None if X.time is None else _to_float(X.time)
        order = positions if seconds is None else seconds
        is_new = order > self._last_position
        self.has_windows, self._last_position = True, order[-1]
        if not is_new.any():
            return None
        X, positions = X[is_new], positions[is_new]
        X.sensor_names = None  # --sensors may map other columns to the model's sensors.
        spec = self._predictor.input_spec
        with locate_errors({str(self._file.path): frame}, [self._file]):
            outputs = self._predictor.predict_outputs(
                X if len(spec.shape) == 2 else np.reshape(X, (len(X), -1))
            )
        if self._alarm:
            times = None if seconds is None else seconds[is_new]
            outputs["alarm"] = self._alarm.apply_delays(outputs["alarm"], times)
        return RunResult(self._name, positions, self._model.time is not None, outputs)

    def _make_windows(self, frame: pl.DataFrame) -> tuple[Windows, np.ndarray]:
        model, path = self._model, str(self._file.path)
        try:
            with locate_errors({path: frame}, [self._file]):
                X, positions, _ = make_windows(
                    {path: frame},
                    length=model.length,
                    label=_POSITION_COLUMN,
                    run=None if self._name is None else model.run,
                    time=model.time,
                    sensors=model.sensors,
                    max_gap=model.max_gap,
                    missing=model.missing,
                    max_hold=model.hold_limits,
                    period=model.period,
                    tag=model.tag,
                    value=model.value,
                    time_format=model.time_format,
                )
        except ValueError as error:
            if "run(s) are too short" not in str(error):
                raise
            subject = "the log" if self._name is None else f"run {self._name!r}"
            raise _NoWindowError(
                f"{subject} has no {model.length} consecutive samples without a gap or "
                "a missing value."
            ) from None
        assert positions is not None
        if model.period is None or X.time is None:
            return X, positions
        if X.time.dtype.kind != "M":
            return X, _to_float(X.time)
        zone = "Z" if _UTC_OFFSET.search(str(positions[0])) else ""
        text = np.datetime_as_string(X.time, "us" if model.period % 1 else "s")
        return X, np.char.add(text, zone)

    def _discard_old_chunks(self, rows: pl.DataFrame) -> None:
        """Keep the chunks that the windows ending in `rows` can depend on."""
        model = self._model
        span = float(
            model.length + max(model.hold_limits or [max(model.length, 5)]) + 1
        )
        if model.time is not None:
            ranges = self._time_ranges or [self._get_time_range(self._chunks[0])]
            ranges = [*ranges[-len(self._chunks) :], self._get_time_range(rows)]
            self._time_ranges = ranges
            if ranges[-1][0] <= ranges[-2][1]:
                raise UnorderedLogError
            period = model.predictor.input_spec.sampling_period
        while len(self._chunks) > 1:
            if model.time is None or period is None:
                is_needed = sum(map(len, self._chunks[1:])) < 2 * span
            else:
                is_needed = (
                    ranges[-2][1] - ranges[-len(self._chunks)][0] < 2 * span * period
                )
            if is_needed:
                return
            del self._chunks[0]

    def _get_time_range(self, frame: pl.DataFrame) -> tuple[float, float]:
        """Return the earliest and the latest timestamp, as make_windows parses them."""
        model, path = self._model, str(self._file.path)
        with locate_errors({path: frame}, [self._file]):
            X, _, _ = make_windows(
                {path: frame.with_columns(pl.lit(0).alias(_POSITION_COLUMN))},
                length=1,
                time=model.time,
                sensors=[_POSITION_COLUMN],
                max_gap=1e-12,  # Every step is a gap, so the period is not validated.
                time_format=model.time_format,
            )
        assert X.time is not None
        first, last = _to_float(X.time[[0, -1]])
        return first, last


class _AlarmHistory:
    """The few past windows that determine the state of an alarm."""

    def __init__(self, policy: AlarmPolicy) -> None:
        self._policy = policy
        self._flags, self._seconds = np.empty(0, bool), np.empty(0)

    def apply_delays(
        self, is_abnormal: np.ndarray, seconds: np.ndarray | None
    ) -> np.ndarray:
        """Return whether the alarm is on at each of the next windows."""
        flags = np.append(self._flags, is_abnormal)
        times = None if seconds is None else np.append(self._seconds, seconds)
        alarms = self._policy.compute_alarms(flags, None, times)
        streaks = np.cumsum(np.diff(flags, prepend=flags[0]))
        # Keep the streak that turned the alarm on, and one that may change it next.
        is_kept = (streaks == streaks[-1]) & (flags != alarms[-1])
        if alarms[-1]:
            onset = np.flatnonzero(np.diff(alarms, prepend=False))[-1]
            is_kept[: onset + 1] |= streaks[: onset + 1] == streaks[onset]
        self._flags = flags[is_kept]
        self._seconds = self._seconds if times is None else times[is_kept]
        return alarms[-len(is_abnormal) :]


def _to_float(times: np.ndarray) -> np.ndarray:
    """Return the nanosecond times of Windows in seconds, and numbers as floats."""
    return times.view(np.int64) / 1e9 if times.dtype.kind in "Mm" else times * 1.0
