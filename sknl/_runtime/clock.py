"""The timestamps of a stream: order, gaps and the sampling period."""

import math
from bisect import bisect_left, insort
from collections import deque
from itertools import islice

from sknl._core.time import (
    Duration,
    estimate_sampling_period,
    get_gap_limit,
    is_same_period,
    validate_sampling_period,
)

#: The default max_gap is a multiple of the median of this many recent steps.
_MEDIAN_STEP_COUNT = 256
#: The sampling period is estimated from at most and at least this many recent steps.
_MAX_PERIOD_STEP_COUNT, _MIN_PERIOD_STEP_COUNT = 32, 4
_DEFAULT_GAP_FACTOR = get_gap_limit(None, [1.0])


class SampleClock:
    """The recent time steps of a stream of samples, in seconds."""

    def __init__(self, window_length: int, max_gap: Duration | None) -> None:
        self.last_time: float | None = None
        self._window_step_count = window_length - 1
        self._fixed_limit = None if max_gap is None else get_gap_limit(max_gap, [])
        self._capacity = max(_MEDIAN_STEP_COUNT, window_length)
        self._steps: deque[float] = deque()  # The newest is first.
        self._sorted_steps: list[float] = []
        self._refused_time: float | None = None

    def advance(self, time: float) -> bool:
        """Record the next timestamp, and return whether it follows a gap.

        A time that does not increase raises ValueError, with two exceptions. A time
        inside the gap before the last sample shows that that sample's timestamp was
        wrong. Two consecutive increasing times far in the past show that the clock was
        set back; the first is refused, and the second follows a gap.
        """
        if self.last_time is None:
            self.last_time = time
            return False
        step = time - self.last_time
        if step <= 0:
            step = self._resolve_backward_step(time, step)
        self._add_step(step)
        self.last_time, self._refused_time = time, None
        return step > self._get_gap_limit() or step == math.inf

    def window_has_gap(self) -> bool:
        """Return whether the last window spans a gap."""
        longest = max(islice(self._steps, self._window_step_count), default=0.0)
        return longest > self._get_gap_limit() or longest == math.inf

    def validate_period(self, expected: float) -> None:
        """Raise ValueError if the recent sampling period is not `expected`."""
        steps = sorted(islice(self._steps, _MAX_PERIOD_STEP_COUNT))
        # The median is a fast sufficient test; the estimate also cancels jitter.
        if len(steps) >= _MIN_PERIOD_STEP_COUNT and not is_same_period(
            steps[(len(steps) - 1) // 2], expected
        ):
            actual = estimate_sampling_period(steps[: bisect_left(steps, math.inf)])
            validate_sampling_period(actual, expected, "the model")

    def _resolve_backward_step(self, time: float, step: float) -> float:
        """Return the step to record for `time`, which is not after the last time."""
        limit = self._get_gap_limit() if self._steps else 0.0
        if self._steps and limit < self._steps[0] < math.inf and step < 0:
            span = self._steps[0] + step
            if span > 0:
                self._remove_sorted_step(self._steps.popleft())
                self._add_step(span / 2)
                return span / 2
        new_step = 0.0 if self._refused_time is None else time - self._refused_time
        if new_step > 0 and -step > min(limit, _DEFAULT_GAP_FACTOR * new_step):
            return math.inf
        self._refused_time = time
        raise ValueError(
            f"time is not after the last one: it is {abs(step):g} earlier (in seconds "
            "for datetimes)."
        )

    def _get_gap_limit(self) -> float:
        if self._fixed_limit is not None:
            return self._fixed_limit
        # The lower median, so that a single jump among two steps is a gap.
        median = self._sorted_steps[(len(self._sorted_steps) - 1) // 2]
        return _DEFAULT_GAP_FACTOR * median

    def _add_step(self, step: float) -> None:
        if len(self._steps) == self._capacity:
            self._remove_sorted_step(self._steps.pop())
        self._steps.appendleft(step)
        insort(self._sorted_steps, step)

    def _remove_sorted_step(self, step: float) -> None:
        del self._sorted_steps[bisect_left(self._sorted_steps, step)]
