"""Logs and assertions that the tests of make_windows share."""

import numpy as np
import pandas as pd

from sknl import make_windows

START = pd.Timestamp("2024-03-01")


def to_times(seconds):
    return START + pd.to_timedelta(np.asarray(seconds), "s")


def make_plant_log(seconds=range(120), seed=0):
    """Return a log of two noise sensors whose second half is a leak."""
    rng, count = np.random.default_rng(seed), len(seconds)
    return pd.DataFrame(
        {
            "timestamp": to_times(seconds),
            "flow": rng.normal(size=count).round(3),
            "level": rng.normal(size=count).round(3),
            "fault": np.where(np.arange(count) < count // 2, "normal", "leak"),
        }
    )


def make_plant_windows(log, **options):
    defaults = {"label": "fault", "time": "timestamp", "length": 8}
    return make_windows(log, **defaults | options)


def assert_same_windows(actual, expected):
    np.testing.assert_array_equal(actual[0], expected[0])
    np.testing.assert_array_equal(actual[0].time, expected[0].time)
    np.testing.assert_array_equal(actual[1], expected[1])
    assert actual[0].sensor_names == expected[0].sensor_names
