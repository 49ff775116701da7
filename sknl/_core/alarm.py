"""The alarm policy that the report, the plots, the export and the monitor share."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from itertools import pairwise
from numbers import Integral, Real

import numpy as np

from sknl._core.parameters import (
    COUNT,
    require_instance,
    require_number,
    require_option,
    validate_parameter,
)
from sknl._core.time import parse_duration

#: A number of consecutive windows, or a duration.
Delay = int | str | timedelta | np.timedelta64

_DURATION_TYPES = str | timedelta | np.timedelta64
_DELAY = require_instance(_DURATION_TYPES, "a duration such as '30s'") | COUNT
_THRESHOLD = require_number(Real, -math.inf, open_low=True) | require_option(None)
# Differences of epoch seconds in float64 are rounded to about this.
_TIME_TOLERANCE = 1e-6


@dataclass(frozen=True)
class AlarmPolicy:
    """The rule that turns a sequence of predictions into alarms.

    Pass one policy to :func:`~sknl.metrics.diagnosis_report`, the plots,
    :func:`to_onnx` and :class:`LiveMonitor`, and the deployed alarm is the evaluated
    one. A monitor sees every window, so evaluate on windows with ``step=1`` or state
    the delays as durations.

    Parameters
    ----------
    on_delay : int, str or timedelta, default=5
        The alarm turns on after this many consecutive abnormal windows, or once
        consecutive abnormal windows span this duration, such as ``"30s"``.
    off_delay : int, str or timedelta, default=60
        It turns off after this many consecutive normal windows, or this duration.
    threshold : float or None, default=None
        A window is abnormal if its fault score is at least `threshold`. The fault
        score is one minus the probability of the normal class for a classifier, and
        minus ``decision_function`` for a detector. With None, a window is abnormal if
        its predicted label is not the normal one. A window with a failed sensor is
        always abnormal.

    See Also
    --------
    sknl.metrics.diagnosis_report : Count the alarms of a policy on labelled runs.
    LiveMonitor : Apply a policy to a stream of samples.

    Examples
    --------
    >>> from sknl import AlarmPolicy
    >>> policy = AlarmPolicy(on_delay=2, off_delay=2)
    >>> policy.compute_alarms([1, 0, 1, 1, 0, 1, 0, 0]).astype(int).tolist()
    [0, 0, 0, 1, 1, 1, 1, 0]
    """

    on_delay: Delay = 5
    off_delay: Delay = 60
    threshold: float | None = None

    def __post_init__(self) -> None:
        for name in ("on_delay", "off_delay"):
            delay = getattr(self, name)
            validate_parameter(name, delay, _DELAY)
            if isinstance(delay, _DURATION_TYPES):  # Equal durations compare equal.
                duration = timedelta(seconds=parse_duration(delay, name))
                object.__setattr__(self, name, duration)
        validate_parameter("threshold", self.threshold, _THRESHOLD)

    def compute_alarms(
        self,
        is_abnormal: np.ndarray,
        groups: np.ndarray | None = None,
        seconds: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return whether the alarm is on at each window.

        Parameters
        ----------
        is_abnormal : array-like of bool, of shape (n,)
            Whether each window is abnormal.
        groups : array-like of shape (n,), default=None
            The run of each window. The alarm is off at the start of every run.
        seconds : array-like of shape (n,), default=None
            The time of each window, which orders a run. Durations require it.

        Returns
        -------
        ndarray of bool, of shape (n,)
        """
        if seconds is None and requires_time(self):
            raise ValueError(
                f"{self} has a duration, so it requires the windows' time."
            )
        flags = np.asarray(is_abnormal, bool)
        runs = np.zeros(len(flags), int) if groups is None else np.asarray(groups)
        order = np.lexsort([runs] if seconds is None else [seconds, runs])
        run_starts = np.flatnonzero(runs[order][1:] != runs[order][:-1]) + 1
        times = np.zeros(len(flags)) if seconds is None else np.asarray(seconds)
        flag_list, time_list = flags[order].tolist(), times[order].tolist()
        tracker, states = AlarmTracker(self), list[bool]()
        for start, stop in pairwise([0, *run_starts.tolist(), len(flags)]):
            tracker.reset()
            states += map(tracker.update, flag_list[start:stop], time_list[start:stop])
        alarms = np.empty(len(flags), bool)
        alarms[order] = states
        return alarms


#: The policy of ``alarm=None``: every abnormal window is an alarm.
IMMEDIATE_POLICY = AlarmPolicy(on_delay=1, off_delay=1)
POLICY = require_instance(AlarmPolicy | None, "an AlarmPolicy or None")


class AlarmTracker:
    """The state of one alarm in one run."""

    def __init__(self, policy: AlarmPolicy) -> None:
        self._delays = [
            _split_delay(delay) for delay in (policy.on_delay, policy.off_delay)
        ]
        self.reset()

    def reset(self) -> None:
        """Turn the alarm off, as at the start of a run."""
        self.is_on = False
        self._streak_length = 0
        self._streak_start = 0.0

    def update(self, is_abnormal: bool, seconds: float = 0.0) -> bool:
        """Process the next window, and return whether the alarm is on."""
        if is_abnormal == self.is_on:
            self._streak_length = 0
            return self.is_on
        # Time decreases after a wrong timestamp or a clock reset in a stream.
        if not self._streak_length or seconds < self._streak_start:
            self._streak_start = seconds
        self._streak_length += 1
        window_count, duration = self._delays[self.is_on]
        if (
            self._streak_length >= window_count
            and seconds - self._streak_start >= duration - _TIME_TOLERANCE
        ):
            self.is_on, self._streak_length = is_abnormal, 0
        return self.is_on


def _split_delay(delay: Delay) -> tuple[int, float]:
    """Return the minimum window count and the minimum seconds of a streak."""
    if isinstance(delay, timedelta):
        return 1, delay.total_seconds()
    assert isinstance(delay, Integral)
    return int(delay), -math.inf


def requires_time(policy: AlarmPolicy) -> bool:
    """Return whether a delay of `policy` is a duration."""
    delays = policy.on_delay, policy.off_delay
    return any(isinstance(delay, timedelta) for delay in delays)


def encode_policy(policy: AlarmPolicy) -> dict[str, object]:
    """Return the JSON object of the ONNX metadata key ``alarm``."""

    def encode_delay(delay: Delay) -> object:
        count, seconds = _split_delay(delay)
        return count if seconds < 0 else {"seconds": seconds}

    threshold = None if policy.threshold is None else float(policy.threshold)
    return {
        "on_delay": encode_delay(policy.on_delay),
        "off_delay": encode_delay(policy.off_delay),
        "threshold": threshold,
    }


def decode_policy(document: Mapping[str, object]) -> AlarmPolicy:
    """Invert :func:`encode_policy`."""

    def decode_delay(value: object) -> Delay:
        if isinstance(value, Mapping):
            return timedelta(seconds=value["seconds"])
        assert isinstance(value, Integral)
        return int(value)

    threshold = document["threshold"]
    assert isinstance(threshold, float | None)
    return AlarmPolicy(
        decode_delay(document["on_delay"]),
        decode_delay(document["off_delay"]),
        threshold,
    )
