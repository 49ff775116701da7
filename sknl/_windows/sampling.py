"""Detection of sampling periods that change within or between runs."""

import numpy as np

from sknl._core.time import MAX_PERIOD_RATIO, is_same_period
from sknl._windows.log import Log, Run

#: This many consecutive steps are a new period if all but one deviate in one direction.
#: Random intervals do so with a probability below 1e-8.
CHANGE_STEP_COUNT = 24
#: The ratio to the usual period beyond which a step counts as deviating.
CHANGE_RATIO = 1.4


def validate_constant_period(log: Log, explicit_gap_limit: float) -> None:
    """Raise ValueError if a run, or a part of one, has another sampling period.

    Steps above `explicit_gap_limit` are gaps by the user's choice, and are ignored.
    """
    steps = np.concatenate([run.steps for run in log.runs])
    steps = steps[steps <= explicit_gap_limit]
    if not steps.size:
        return
    period = float(np.quantile(steps, 0.5, method="lower"))
    for run in log.runs:
        is_longer = run.steps > MAX_PERIOD_RATIO * period
        is_longer &= run.steps <= explicit_gap_limit
        is_shorter = run.steps < period / MAX_PERIOD_RATIO
        deviating_count = max(np.count_nonzero(is_longer), np.count_nonzero(is_shorter))
        if deviating_count < 3:
            continue
        validate_no_period_change(
            log, run, is_longer & (run.steps > CHANGE_RATIO * period), period
        )
        validate_no_period_change(log, run, run.steps < period / CHANGE_RATIO, period)
        # A sign test, at five standard deviations. Few steps must be regular instead.
        step_count = len(run.steps)
        is_regular = is_same_period(run.steps.min(), run.steps.max())
        if deviating_count >= step_count / 2 + 2.5 * np.sqrt(step_count) or (
            is_regular and deviating_count == step_count
        ):
            _raise_period_change(log, run, 0, step_count, period)


def validate_no_period_change(
    log: Log, run: Run, is_deviating: np.ndarray, period: float
) -> None:
    """Raise ValueError if the steps of `run` marked in `is_deviating` persist."""
    positions = np.flatnonzero(is_deviating)
    lag = CHANGE_STEP_COUNT - 2
    is_persistent = positions[lag:] - positions[:-lag] < CHANGE_STEP_COUNT
    if is_persistent.any():
        first = int(is_persistent.argmax())
        last = first + int(np.append(is_persistent[first:], False).argmin()) - 1 + lag
        _raise_period_change(log, run, positions[first], positions[last] + 1, period)


def _raise_period_change(
    log: Log, run: Run, first: int, last: int, usual_period: float
) -> None:
    period = float(np.median(run.steps[first:last]))
    raise ValueError(
        f"The sampling period changes: run {run.name!r} has a period of {period:g} "
        f"from {log.describe_sample(run, first)} to {log.describe_sample(run, last)}, "
        f"but the rest of the log has {usual_period:g} (in seconds for datetimes). "
        f"Resample with period={max(period, usual_period):g}, or pass a max_gap below "
        "the longer period to leave those rows out."
    )
