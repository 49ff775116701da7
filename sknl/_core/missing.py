"""The policies for missing readings, shared by make_windows and LiveMonitor."""

import re
from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike

from sknl._core.parameters import require_option

MissingPolicy = Literal["error", "hold", "drop", "impute"]
MISSING_POLICY = require_option(*get_args(MissingPolicy))

#: A reading is held for at least this many of its sensor's reading intervals.
HOLD_INTERVAL_COUNT = 5
#: The numeric values of two-state signals that are logged as text.
SWITCH_STATES = {
    **dict.fromkeys(["on", "true", "yes", "open", "running"], 1.0),
    **dict.fromkeys(["off", "false", "no", "closed", "stopped"], 0.0),
}
# Text that starts with a number, or that has digits and no letters.
_NUMBER_WITH_NOTATION = re.compile(r"\s*[-+−]?[.,]?\d|[\W\d]*\d[\W\d]*$")


class HoldState(NamedTuple):
    """Per sensor, the last finite reading and the number of samples since it."""

    readings: np.ndarray
    ages: np.ndarray


def get_hold_limits(window_length: int, reading_intervals: ArrayLike = 1) -> np.ndarray:
    """Return the maximum number of consecutive samples that repeat one reading.

    `reading_intervals` is each sensor's usual number of samples between readings.
    """
    limits = np.ceil(HOLD_INTERVAL_COUNT * np.asarray(reading_intervals))
    return np.maximum(window_length, limits).astype(int)


def hold_readings(
    values: np.ndarray, hold_limits: ArrayLike, state: HoldState | None = None
) -> tuple[np.ndarray, HoldState]:
    """Forward-fill the non-finite entries of `values`, of shape (time, sensors).

    An entry more than `hold_limits` samples after its sensor's last reading is NaN.
    Pass the returned state to the next call to continue a stream, and None at the
    start of a run or after a gap. No argument is modified.
    """
    if state is None:
        sensor_count = values.shape[1]
        readings = np.full(sensor_count, np.nan, values.dtype)
        state = HoldState(readings, np.zeros(sensor_count, int))
    extended = np.concatenate([state.readings[None], values])
    positions = np.arange(len(extended))[:, None]
    sources = np.maximum.accumulate(np.where(np.isfinite(extended), positions, 0))
    ages = positions - sources + np.where(sources == 0, state.ages, 0)
    held = np.take_along_axis(extended, sources, axis=0)
    result = np.where(ages <= np.asarray(hold_limits), held, np.nan)[1:]
    return result, HoldState(held[-1], ages[-1])


def parse_reading(value: object) -> float:
    """Return one reading as a float. A status text such as "Bad", or None, is NaN.

    Raises ValueError for a number in an ambiguous notation, such as "1,5".
    """
    try:
        return float(value.replace("−", "-") if isinstance(value, str) else value)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        if isinstance(value, str) and _NUMBER_WITH_NOTATION.match(value):
            raise ValueError(
                f"{value!r} is not a plain number with a decimal point."
            ) from None
    return SWITCH_STATES.get(str(value).strip().lower(), np.nan)
