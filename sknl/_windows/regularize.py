"""The steps that give every run a regular time axis and handle its missing values."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np

from sknl._core.batching import iterate_row_slices
from sknl._core.missing import get_hold_limits, hold_readings
from sknl._core.parameters import COUNT, validate_parameter
from sknl._core.time import (
    GAP_PERIOD_COUNT,
    GAP_TOLERANCE_FACTOR,
    Duration,
    estimate_sampling_period,
    get_gap_limit,
    parse_duration,
)
from sknl._windows.log import Log, Run
from sknl._windows.resampling import estimate_reading_intervals, pivot_run, resample_run
from sknl._windows.sampling import validate_constant_period, validate_no_period_change

#: A `period` this many times shorter than the fastest sensor's is a wrong unit.
MAX_UPSAMPLING_FACTOR = 1000


@dataclass(frozen=True)
class TimeAxis:
    """The sampling period (None without times), and the longest step in a window."""

    period: float | None
    gap_limit: float

    def count_samples(self, size: Duration, name: str, log: Log) -> int:
        """Return parameter `name`, a number of samples or a duration, in samples."""
        if isinstance(size, Real) and not isinstance(size, np.timedelta64):
            validate_parameter(name, size, COUNT)
            return int(size)
        seconds = parse_log_duration(size, name, log)
        if self.period is None or round(seconds / self.period) < 1:
            raise ValueError(
                f"{name}={size!r} is shorter than the sampling period, {self.period} s."
            )
        return round(seconds / self.period)


def parse_log_duration(duration: Duration, name: str, log: Log) -> float:
    """Return parameter `name` in the unit of the steps of `log`."""
    seconds = parse_duration(duration, name, finite=name != "max_gap")
    if log.time_dtype is None:
        raise ValueError(
            f"{name}={duration!r} needs times: pass a frame and name its `time` column."
        )
    is_number = isinstance(duration, Real) and not isinstance(duration, np.timedelta64)
    if log.time_dtype.kind not in "Mm" and not is_number:
        raise ValueError(
            f"The times are plain numbers, so {name} must be one too; got {duration!r}."
        )
    return seconds


def measure_time_axis(log: Log, max_gap: float | None) -> TimeAxis:
    """Pivot a long table in place, and return the time axis of a regular log."""
    if log.runs[0].tags is not None:
        log.runs = [pivot_run(run, get_sensor_count(log)) for run in log.runs]
    if log.time_dtype is None:
        return TimeAxis(None, np.inf)
    steps = np.concatenate([run.steps for run in log.runs])
    gap_limit = get_gap_limit(max_gap, steps)
    validate_constant_period(log, np.inf if max_gap is None else gap_limit)
    return TimeAxis(estimate_sampling_period(steps[steps <= gap_limit]), gap_limit)


def resample_log(
    log: Log,
    period: float,
    max_gap: float | None,
    length: int,
    max_hold: np.ndarray | None,
) -> np.ndarray:
    """Resample the runs in place, and return the hold limit of each sensor."""
    intervals = estimate_reading_intervals(log, get_sensor_count(log), in_time=True)
    fastest = min(intervals[intervals > 0], default=period)
    if fastest > MAX_UPSAMPLING_FACTOR * period:
        raise ValueError(
            f"period={period:g} is over {MAX_UPSAMPLING_FACTOR} times shorter than the "
            f"interval between readings, {fastest:g} (in seconds for datetimes)."
        )
    gap_limit = GAP_PERIOD_COUNT * max(period, fastest) if max_gap is None else max_gap
    gap_limit = GAP_TOLERANCE_FACTOR * max(gap_limit, period)
    if max_gap is None:
        for run in log.runs:
            validate_no_period_change(log, run, run.steps > gap_limit, fastest)
    if max_hold is None:
        # A step that is not a gap must not expire the hold.
        min_limit = max(length, np.ceil(min(gap_limit / period, 2**31)) - 1)
        max_hold = get_hold_limits(int(min_limit), intervals / period)
    log.runs = [resample_run(run, period, gap_limit, max_hold) for run in log.runs]
    return max_hold


def hold_log(
    log: Log, axis: TimeAxis, length: int, max_hold: np.ndarray | None
) -> np.ndarray:
    """Forward-fill the runs in place, and return the hold limit of each sensor."""
    incomplete_runs = [run for run in log.runs if find_incomplete_samples(run).size]
    if max_hold is None:
        intervals = np.ones(get_sensor_count(log))
        if incomplete_runs:
            intervals = estimate_reading_intervals(log, len(intervals), in_time=False)
        max_hold = get_hold_limits(length, np.maximum(intervals, 1))
    for run in incomplete_runs:
        held = np.empty(run.values.shape, run.values.dtype)
        edges = np.flatnonzero(run.steps > axis.gap_limit) + 1
        for source, target in zip(
            np.split(run.values, edges), np.split(held, edges), strict=True
        ):
            state = None
            for rows in iterate_row_slices(source.shape):
                target[rows], state = hold_readings(source[rows], max_hold, state)
        run.values = held
    return max_hold


def read_max_hold(
    max_hold: Duration | Sequence[Duration] | None, axis: TimeAxis, log: Log
) -> np.ndarray | None:
    """Return `max_hold` as a number of samples per sensor, or None for the default."""
    if max_hold is None:
        return None
    sensor_count = get_sensor_count(log)
    entries = (
        list(max_hold)
        if isinstance(max_hold, Sequence | np.ndarray) and not isinstance(max_hold, str)
        else [max_hold] * sensor_count
    )
    if len(entries) != sensor_count:
        raise ValueError(
            f"max_hold needs one entry for each of the {sensor_count} sensors; got "
            f"{len(entries)}."
        )
    return np.array([axis.count_samples(entry, "max_hold", log) for entry in entries])


def get_sensor_count(log: Log) -> int:
    """Return the number of sensors, also before a long table is pivoted."""
    first = log.runs[0]
    if first.tags is None:
        return first.values.shape[1]
    return len(log.sensor_names or ())


def find_incomplete_samples(run: Run) -> np.ndarray:
    """Return the indices of the samples that hold NaN or infinity."""
    parts = [np.empty(0, int)]
    for rows in iterate_row_slices(run.values.shape):
        if not (is_finite := np.isfinite(run.values[rows])).all():
            parts.append(rows.start + np.flatnonzero(~is_finite.all(axis=1)))
    return np.concatenate(parts)
