from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sknl import AlarmPolicy
from sknl._core.alarm import AlarmTracker


@given(st.lists(st.booleans()), st.integers(1, 4), st.integers(1, 4))
def test_delays_match_definition(flags, on_delay, off_delay):
    expected, is_on = [], False
    for end in range(1, len(flags) + 1):
        if flags[:end][-on_delay:] == [True] * on_delay:
            is_on = True
        elif flags[:end][-off_delay:] == [False] * off_delay:
            is_on = False
        expected.append(is_on)
    assert AlarmPolicy(on_delay, off_delay).compute_alarms(flags).tolist() == expected


def test_durations_do_not_depend_on_window_step():
    seconds = 1.7e9 + 0.1 * np.arange(100)
    flags = (np.arange(100) >= 20) & (np.arange(100) < 60)
    policy = AlarmPolicy("0.4s", timedelta(seconds=2))
    for step in (1, 4):
        alarms = policy.compute_alarms(flags[::step], seconds=seconds[::step])
        assert np.arange(100)[::step][alarms].tolist() == list(range(24, 80, step))
    with pytest.raises(ValueError, match="requires the windows' time"):
        policy.compute_alarms(flags)


def test_future_timestamp_does_not_block_alarm():
    tracker = AlarmTracker(AlarmPolicy(on_delay="2s"))
    states = [tracker.update(True, seconds) for seconds in (1e9, 1, 2, 3)]
    assert states == [False, False, False, True]


def test_interleaved_runs_have_separate_alarms():
    alarms = AlarmPolicy(2, 5).compute_alarms([1, 1, 1, 0, 0, 0], list("ababab"))
    assert alarms.tolist() == [False, False, True, False, True, False]


@pytest.mark.parametrize(
    "options",
    [{"on_delay": 0}, {"off_delay": 1.5}, {"on_delay": "soon"}, {"threshold": np.nan}],
)
def test_invalid_policy_is_refused(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
        AlarmPolicy(**options)
