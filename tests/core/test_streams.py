"""Timestamps, held readings and batches."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sknl._core.batching import map_batches
from sknl._core.containers import Ragged
from sknl._core.missing import hold_readings
from sknl._core.time import estimate_sampling_period, parse_duration, parse_timestamp

#: 2024-10-27 01:30 UTC, which is the second 02:30 of that day in Berlin.
EPOCH_SECONDS = 1729992600


@pytest.mark.parametrize(
    "value",
    [
        EPOCH_SECONDS,
        "2024-10-27T01:30:00Z",
        "2024-10-27 02:30:00+01:00",
        "2024-10-27 01:30",
        np.datetime64("2024-10-27T01:30"),
        pd.Timestamp("2024-10-27 01:30Z").tz_convert("Asia/Tokyo"),
        datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
        timedelta(seconds=EPOCH_SECONDS),
    ],
)
def test_parse_timestamp(value):
    assert parse_timestamp(value) == EPOCH_SECONDS


@pytest.mark.parametrize(
    "value", [np.nan, np.inf, None, pd.NaT, np.datetime64("NaT"), "01/02/2024"]
)
def test_invalid_timestamp_raises(value):
    with pytest.raises(ValueError, match="time must be"):
        parse_timestamp(value)


@pytest.mark.parametrize(
    "duration", [90, "90s", "1.5 min", "90000ms", np.timedelta64(90, "s")]
)
def test_parse_duration(duration):
    assert parse_duration(duration, "length") == 90


def test_sampling_period_ignores_jitter_and_dropped_samples():
    times = np.arange(1000) + np.random.default_rng(0).uniform(0, 0.2, 1000)
    steps = np.diff(times[np.arange(1000) % 10 != 3])
    assert estimate_sampling_period(steps) == pytest.approx(1, abs=0.01)


@given(st.integers(0, 99), st.integers(1, 4), st.integers(1, 30))
def test_hold_equals_limited_forward_fill(seed, limit, chunk_count):
    values = np.random.default_rng(seed).normal(size=(30, 2))
    values[values < 0.5] = np.nan
    state, parts = None, []
    for chunk in np.array_split(values, chunk_count):
        held, state = hold_readings(chunk, limit, state)
        parts.append(held)
    np.testing.assert_array_equal(
        np.concatenate(parts), pd.DataFrame(values).ffill(limit=limit)
    )


def test_map_batches_restores_row_order():
    series = [np.ones((1, length)) for length in (3, 1, 3, 2, 1)]
    outputs = map_batches(
        lambda batch: {"sum": batch.sum(axis=2)},
        Ragged(series, float),
        3,
        np.array([4, 0, 3, 2]),
    )
    assert outputs["sum"].tolist() == [[1], [3], [2], [3]]
