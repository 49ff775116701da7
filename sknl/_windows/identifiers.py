"""Detection of columns that reveal the label without being sensors."""

import re

import numpy as np

from sknl._core.labels import factorize, is_missing
from sknl._windows.log import Log

#: Shorter logs match the patterns below by chance.
MIN_SAMPLE_COUNT = 50
#: Unix time in seconds since 2001, up to Unix time in nanoseconds.
EPOCH_RANGE = (1e9, 5e18)
#: A code of the label has at most this many values per class.
MAX_CODES_PER_CLASS = 4

_COUNTER_NAME = re.compile(
    r"(?<![a-z])(id|idx|index|row|time|timestamp|epoch)(?![a-z])", re.IGNORECASE
)


def validate_sensor_columns(log: Log, continuous_flags: list[bool]) -> None:
    """Raise ValueError if a column is a counter, a timestamp or a copy of a target."""
    sizes = [len(run.values) for run in log.runs]
    if sum(sizes) < MIN_SAMPLE_COUNT:
        return
    in_run = np.diff(np.repeat(np.arange(len(sizes)), sizes)) == 0
    targets = []
    for column, is_continuous in enumerate(continuous_flags):
        values = np.concatenate([run.targets[column] for run in log.runs])
        is_present = ~is_missing(values)
        encoded = np.full(len(values), np.nan)
        encoded[is_present] = (
            values[is_present] if is_continuous else factorize(values[is_present])[1]
        )
        targets.append((encoded, is_continuous))
    for sensor in range(log.runs[0].values.shape[1]):
        name = log.sensor_names[sensor] if log.sensor_names else sensor
        values = np.concatenate(
            [run.values[:, sensor] for run in log.runs], dtype=float
        )
        values[np.isinf(values)] = np.nan
        if any(_is_copy(values, *target, len(sizes)) for target in targets):
            cause = "is a copy or a code of the label"
        elif (targets or _COUNTER_NAME.search(str(name))) and _is_counter(
            values, in_run
        ):
            cause = "is a row counter or a timestamp"
        else:
            continue
        raise ValueError(
            f"The column {name!r} {cause}, so a model would learn from it and not from "
            "the sensors. Select the sensor columns with `sensors`; listing "
            f"{name!r} there accepts it."
        )


def _is_counter(values: np.ndarray, in_run: np.ndarray) -> bool:
    """Return whether `values` are monotonic integers, epoch times or a linear ramp."""
    steps = np.diff(values)[in_run]
    steps = steps[~np.isnan(steps)]
    if len(steps) < MIN_SAMPLE_COUNT // 2 or steps.min() < 0 < steps.max():
        return False
    if EPOCH_RANGE[0] <= np.nanmin(values) < np.nanmax(values) <= EPOCH_RANGE[1]:
        return True
    is_linear = np.isclose(steps, np.median(steps), rtol=0.25, atol=0).mean() > 0.9
    return bool(steps.all() and (is_linear or not (steps % 1).any()))


def _is_copy(
    values: np.ndarray, target: np.ndarray, is_continuous: bool, run_count: int
) -> bool:
    """Return whether `values` are a function of `target`, or a code that implies it."""
    is_present = np.isfinite(values) & np.isfinite(target)
    values, target = values[is_present], target[is_present]
    if len(values) < MIN_SAMPLE_COUNT // 2 or not np.ptp(values) or not np.ptp(target):
        return False
    if is_continuous:
        scaled = values / np.abs(values).max()
        return bool(abs(np.corrcoef(scaled, target)[0, 1]) > 1 - 1e-9)
    change_limit = MAX_CODES_PER_CLASS * np.count_nonzero(np.diff(target)) + run_count
    if np.count_nonzero(np.diff(values)) > change_limit:
        return False
    value_count, class_count = len(np.unique(values)), len(np.unique(target))
    pair_count = len(np.unique(values + 1j * target))
    return pair_count == class_count or (
        pair_count == value_count <= MAX_CODES_PER_CLASS * class_count
        and not (values % 1).any()
    )
