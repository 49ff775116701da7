"""Timestamps, durations, gaps and sampling periods, in stored logs and live."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from sknl._core.parameters import POSITIVE, require_number, validate_parameter

#: A number is in seconds if the times are datetimes, and otherwise in their unit.
Duration = float | str | timedelta | np.timedelta64
Timestamp = float | str | date | timedelta | np.datetime64 | np.timedelta64

#: The default max_gap, in sampling periods.
GAP_PERIOD_COUNT = 5
#: Floating-point times are rounded, and 0.8 - 0.7 must not exceed a limit of 0.1.
GAP_TOLERANCE_FACTOR = 1.001
#: Two sampling periods are equal if their ratio is at most this.
MAX_PERIOD_RATIO = 1.15

_SECONDS_BY_UNIT = {
    "ns": 1e-9,
    "us": 1e-6,
    "ms": 1e-3,
    "s": 1,
    "min": 60,
    "h": 3600,
    "d": 86400,
    "D": 86400,
}
_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)


def to_seconds(span: np.ndarray | Duration) -> np.ndarray:
    """Convert timedeltas to seconds and datetime64 to seconds since the epoch.

    Numbers are returned unchanged.
    """
    array = np.asarray(span.total_seconds() if isinstance(span, timedelta) else span)
    if array.dtype.kind == "M":
        array = array - np.datetime64(0, "s")
    return array / np.timedelta64(1, "s") if array.dtype.kind == "m" else array[()]


def parse_duration(duration: Duration, name: str, *, finite: bool = True) -> float:
    """Return the positive duration in parameter `name`, such as "30s", in seconds."""
    seconds: object = duration
    if isinstance(duration, str):
        match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(\w+)\s*", duration)
        if match is None or match[2] not in _SECONDS_BY_UNIT:
            raise ValueError(
                f"{name} must be a number followed by one of the units "
                f"{', '.join(_SECONDS_BY_UNIT)}, such as '30s'; got {duration!r}."
            )
        seconds = float(match[1]) * _SECONDS_BY_UNIT[match[2]]
    elif isinstance(duration, timedelta | np.timedelta64):
        seconds = float(to_seconds(duration))
    unbounded = require_number(Real, 0, open_low=True, finite=False)
    validate_parameter(name, seconds, POSITIVE if finite else unbounded)
    return float(np.asarray(seconds))


def parse_datetime(value: str | date) -> tuple[int, bool]:
    """Return microseconds since the epoch, and whether `value` has a UTC offset.

    Text must be ISO 8601. A value without an offset is interpreted as UTC.
    """
    if not isinstance(value, datetime):
        value = datetime.fromisoformat(str(value).strip().replace("/", "-"))
    has_offset = value.utcoffset() is not None
    epoch = _EPOCH.replace(tzinfo=UTC) if has_offset else _EPOCH
    return (value - epoch) // _MICROSECOND, has_offset


def parse_timestamp(value: Timestamp) -> float:
    """Return one timestamp in seconds since the epoch. A number is unchanged.

    Raises ValueError for NaN, NaT, infinity and text that is not ISO 8601.
    """
    try:
        if isinstance(value, str | date):
            seconds = parse_datetime(value)[0] / 1e6
        else:
            seconds = float(to_seconds(np.asarray(value)[()]))
    except (TypeError, ValueError):
        seconds = np.nan
    if not np.isfinite(seconds):
        raise ValueError(
            f"time must be a finite number, a datetime or ISO 8601 text; got {value!r}."
        )
    return seconds


def parse_times(
    values: ArrayLike,
    name: str,
    time_format: str | None = None,
    describe_row: Callable[[int], str] = "row {}".format,
) -> np.ndarray:
    """Return a column of times as numbers, timedelta64 or datetime64[ns] in UTC.

    Text must be numeric or ISO 8601, or match the ``strptime`` format `time_format`.
    `name` and `describe_row` identify an invalid value in the error message.
    """
    array = np.asarray(values)
    if array.dtype.kind in "Mm":
        return array.astype(f"{array.dtype.kind}8[ns]")
    if time_format is None:
        if array.dtype.kind in "iuf":
            return array
        with suppress(TypeError, ValueError):
            return np.array(array, float)
    parsed = []
    for row, value in enumerate(array.tolist()):
        try:
            if time_format is not None and not isinstance(value, date):
                value = datetime.strptime(str(value).strip(), time_format)
            parsed.append(parse_datetime(value))
        except ValueError:
            expected = "ISO 8601" if time_format is None else repr(time_format)
            raise ValueError(
                f"{name} holds {value!r} in {describe_row(row)}, which does not match "
                f"{expected}. Convert it first with pandas.to_datetime, or pass its "
                "time_format, such as '%d/%m/%Y %H:%M:%S'."
            ) from None
    microseconds, has_offset = np.array(parsed, np.int64).reshape(-1, 2).T
    if (differs := has_offset != has_offset[:1]).any():
        raise ValueError(
            f"{name} mixes times with and without a UTC offset, first in "
            f"{describe_row(int(differs.argmax()))}."
        )
    return microseconds.astype("M8[us]").astype("M8[ns]")


def get_gap_limit(max_gap: Duration | None, steps: ArrayLike) -> float:
    """Return the longest time step inside a window, from `max_gap` or `steps`."""
    if max_gap is not None:
        return GAP_TOLERANCE_FACTOR * parse_duration(max_gap, "max_gap", finite=False)
    steps = np.asarray(steps)
    if not steps.size:
        return np.inf
    return GAP_TOLERANCE_FACTOR * GAP_PERIOD_COUNT * float(np.median(steps))


def estimate_sampling_period(steps: ArrayLike) -> float | None:
    """Return the mean of the time steps near their median, or None without steps.

    The mean cancels jitter; the selection excludes dropped samples and gaps.
    """
    steps = np.asarray(steps)
    if not steps.size:
        return None
    median = np.partition(steps, (steps.size - 1) // 2)[(steps.size - 1) // 2]
    regular_steps = steps[np.abs(steps - median) <= 0.75 * median]
    return float(f"{regular_steps.mean():.6g}")


def is_same_period(first: float, second: float) -> bool:
    """Return whether two sampling periods are equal within MAX_PERIOD_RATIO."""
    return max(first, second) <= MAX_PERIOD_RATIO * min(first, second)


def validate_sampling_period(
    actual: float | None, expected: float | None, owner: str
) -> None:
    """Raise ValueError if both periods are known and differ. `owner` is the model."""
    if actual is None or expected is None or is_same_period(actual, expected):
        return
    raise ValueError(
        f"The data has a sampling period of {actual:g}, but {owner} was fitted with a "
        f"sampling period of {expected:g} (in seconds for datetimes). Resample faster "
        f"data with make_windows(..., period={expected:g}); slower data needs a model "
        "fitted at its period."
    )
