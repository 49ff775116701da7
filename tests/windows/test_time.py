"""Timestamps, row order, sampling periods and resampling."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sknl import make_windows
from tests.windows.logs import (
    assert_same_windows,
    make_plant_log,
    make_plant_windows,
    to_times,
)


def format_times(log, time_format, zone="UTC"):
    times = log["timestamp"].dt.tz_localize("UTC").dt.tz_convert(zone)
    return log.assign(timestamp=times.dt.strftime(time_format))


def read_edited_csv(log, edit, library=pd):
    return library.read_csv(io.StringIO(edit(log.to_csv(index=False))))


EQUIVALENT_LOGS = {
    "zulu": lambda log: format_times(log, "%Y-%m-%dT%H:%M:%SZ"),
    "offset": lambda log: format_times(log, "%Y-%m-%d %H:%M:%S%z", "Asia/Kolkata"),
    "slashes": lambda log: format_times(log, "%Y/%m/%d %H:%M:%S"),
    "zoned polars": lambda log: pl.from_pandas(log).with_columns(
        pl.col("timestamp").dt.convert_time_zone("Europe/Berlin")
    ),
    "repeated rows": lambda log: pd.concat([log[:70], log[40:]]),
    "late rows": lambda log: pd.concat([log[:30], log[40:80], log[30:40], log[80:]]),
    "late row": lambda log: pd.concat([log[:30], log[31:], log[30:31]]),
    "newest first": lambda log: log[::-1],
    "shuffled": lambda log: log.sample(frac=1, random_state=0),
    "empty rows": lambda log: read_edited_csv(
        log, lambda t: t.replace("\n", "\n,,,\n", 9)
    ),
    "trailing comma": lambda log: read_edited_csv(
        log, lambda t: t.replace("\n", ",\n")
    ),
    "trailing comma polars": lambda log: read_edited_csv(
        log, lambda text: text.replace("\n", ",\n") + "\n", pl
    ),
}


@pytest.mark.parametrize("time", ["timestamp", None])
@pytest.mark.parametrize("name", EQUIVALENT_LOGS)
def test_equivalent_logs_give_identical_windows(name, time):
    log = make_plant_log()
    actual = make_plant_windows(EQUIVALENT_LOGS[name](log), time=time)
    assert_same_windows(actual, make_plant_windows(log))
    assert actual[0].settings.time_column == "timestamp"


def test_empty_rows_between_unlabelled_samples():
    log = make_plant_log().drop(columns="fault")
    edited = read_edited_csv(log, lambda text: text.replace("\n", "\n,,\n", 9))
    assert_same_windows(make_windows(edited), make_windows(log))


def test_window_time_is_last_timestamp():
    X, _, _ = make_plant_windows(make_plant_log(), step=5)
    np.testing.assert_array_equal(X[2:4].time, to_times([17, 22]))
    assert X.sampling_period == 1
    assert make_windows(np.zeros(40))[0].time is None


def test_conflicting_datetime_columns_raise():
    log = make_plant_log().assign(entered=to_times(range(120, 0, -1)))
    with pytest.raises(ValueError, match=r"ambiguous.*'timestamp', 'entered'"):
        make_plant_windows(log, time=None, sensors=["flow"])


def test_batch_date_is_not_detected_as_time():
    log = make_plant_log().assign(timestamp=to_times([0] * 120))
    assert make_plant_windows(log, time=None, sensors=["flow"])[0].time is None


@pytest.mark.parametrize("period", [None, "900s"])
@pytest.mark.parametrize(("interval", "jitter"), [(5, 1), (5, 0), (900, 20)])
@pytest.mark.parametrize("direction", [1, -1])
def test_autumn_clock_change_raises(interval, jitter, period, direction):
    seconds = np.arange(0, 5 * 3600, interval)
    seconds = seconds + np.random.default_rng(0).uniform(0, jitter, len(seconds))
    times = pd.Timestamp("2024-10-26 23:00Z") + pd.to_timedelta(seconds, "s")
    log = make_plant_log(seconds).assign(timestamp=times.tz_convert("Europe/Berlin"))
    assert len(make_plant_windows(log)[0]) == len(log) - 7
    log["timestamp"] = log["timestamp"].dt.tz_localize(None)
    row = 7200 // interval if direction == 1 else len(log) - 1 - 7200 // interval
    with pytest.raises(ValueError, match=f"clock goes back.* row {row}\\. If daylight"):
        make_plant_windows(log[::direction], period=period)


def test_swapped_day_and_month_raise():
    log = make_plant_log(np.arange(240) * 3600)
    text_log = format_times(log, "%d/%m/%Y %H:%M")
    misread = text_log.assign(timestamp=pd.to_datetime(text_log["timestamp"]))
    with pytest.raises(ValueError, match="Day and month .* row 23 to .* row 24"):
        make_plant_windows(misread)
    actual = make_plant_windows(text_log, time_format="%d/%m/%Y %H:%M")
    assert_same_windows(actual, make_plant_windows(log))


def test_monthly_campaigns_are_accepted():
    seconds = np.r_[0:60, 31 * 86400 + np.arange(60)]
    assert make_plant_windows(make_plant_log(seconds))[0].lost["gaps"] == 7


def test_mixed_utc_offsets_raise():
    log = format_times(make_plant_log(), "%Y-%m-%d %H:%M:%S")
    log.loc[5, "timestamp"] += "Z"
    with pytest.raises(ValueError, match="without a UTC offset, first in row 5"):
        make_plant_windows(log)


@pytest.mark.parametrize("interval", [2, 10])
def test_period_change_within_run_raises(interval):
    log = make_plant_log(np.r_[0:200, 200 + interval * np.arange(100)])
    message = f"period of {interval} from sample 200 .row 200.* to sample 299"
    with pytest.raises(ValueError, match=message):
        make_plant_windows(log)
    X, y, _ = make_plant_windows(log, period=interval)
    assert (np.diff(X.time) == np.timedelta64(interval, "s")).all()
    assert set(y) == {"normal", "leak"}
    assert len(make_plant_windows(log, max_gap=1.5)[0]) == 194


def test_resampling_does_not_hide_slow_segment():
    log = make_plant_log(np.r_[0:200, 200 + 10 * np.arange(100)])
    with pytest.raises(ValueError, match="period of 10"):
        make_plant_windows(log, period="1s")
    assert len(make_plant_windows(log, period="1s", max_gap="10s")[0]) == 1191 - 7


@pytest.mark.parametrize(("interval", "count"), [(4, 100), (4, 10), (1.25, 100)])
def test_period_change_between_runs_raises(interval, count):
    runs = {"a": make_plant_log(), "b": make_plant_log(interval * np.arange(count))}
    with pytest.raises(ValueError, match=f"run 'b' has a period of {interval}"):
        make_plant_windows(runs)


@pytest.mark.parametrize(
    "draw_steps",
    [
        lambda rng: rng.exponential(size=300),
        lambda rng: rng.uniform(0.5, 1.5, 300),
        lambda rng: rng.choice([1, 2], 300, p=[0.9, 0.1]),
    ],
)
def test_irregular_steps_are_not_a_period_change(draw_steps):
    rng = np.random.default_rng(0)
    runs = [make_plant_log(draw_steps(rng).cumsum()) for _ in range(40)]
    X, _, _ = make_plant_windows(runs)
    assert len(X) + X.lost["gaps"] == 40 * 293


def test_durations_are_converted_to_samples():
    log = make_plant_log(np.arange(120) / 2 + np.random.default_rng(0).random(120) / 9)
    actual = make_plant_windows(log, length="5s", step=pd.Timedelta(seconds=2))
    assert_same_windows(actual, make_plant_windows(log, length=10, step=4))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"length": "100ms"}, "shorter than the sampling period"),
        ({"length": "5m"}, "one of the units"),
        ({"length": 2.5}, "length must be an integer"),
        ({"period": "1us"}, "1000 times shorter"),
        ({"period": -1}, "period must be"),
        ({"max_hold": [1, 2, 3]}, "2 sensors; got 3"),
        ({"tag": "fault"}, "both `tag` and `value`"),
        ({"time": "flow", "sensors": "level", "period": "1s"}, "plain numbers"),
    ],
)
def test_invalid_time_options_raise(options, message):
    with pytest.raises(ValueError, match=message):
        make_plant_windows(make_plant_log(), **options)


def make_long_log(seed, intervals):
    rng, parts = np.random.default_rng(seed), []
    for name, interval in intervals.items():
        seconds = np.arange(0, 100, interval)
        seconds = seconds + rng.uniform(0, 0.4, len(seconds))
        values = rng.normal(size=len(seconds))
        parts.append(
            pd.DataFrame({"t": to_times(seconds), "tag": name, "value": values})
        )
    return pd.concat(parts).sort_values("t", ignore_index=True)


@given(st.integers(0, 99), st.sampled_from(["500ms", "1s", "3s"]), st.booleans())
def test_resampling_equals_asof_lookup(seed, period, is_wide):
    log = make_long_log(seed, {"level": 7, "flow": 1})
    options = {"time": "t", "length": 1, "period": period}
    if is_wide:
        wide = log.pivot(index="t", columns="tag", values="value")
        X, _, _ = make_windows(wide, **options)
    else:
        X, _, _ = make_windows(log, tag="tag", value="value", **options)
    grid = pd.date_range(log["t"][1].ceil(period), log["t"].max(), freq=period)
    np.testing.assert_array_equal(X.time, grid)
    for index, name in enumerate(["flow", "level"]):
        readings = log[log["tag"] == name].set_index("t")["value"]
        np.testing.assert_array_equal(X[:, index, 0], readings.asof(grid))


def test_resampling_skips_gaps_and_expires_readings():
    log = make_plant_log(np.r_[0:40, 1000:1080])
    log.loc[60:, "level"] = np.nan
    with pytest.raises(ValueError, match="'level' at sample 68.*max_hold"):
        make_plant_windows(log, period="1s")
    X, _, _ = make_plant_windows(log, period="1s", missing="hold")
    np.testing.assert_array_equal(X.time, to_times(np.r_[7:40, 1007:1028]))


def test_resampling_of_numeric_times_tolerates_rounding():
    log = make_plant_log().assign(timestamp=np.arange(120) * 0.1)
    X, _, _ = make_plant_windows(log, period=0.1)
    np.testing.assert_array_equal(X, make_plant_windows(log)[0])


@pytest.mark.parametrize("convert", [lambda log: log, pl.from_pandas])
@pytest.mark.parametrize("period", [None, "1s"])
def test_long_table_equals_wide_table(convert, period):
    log = make_plant_log()
    long_log = log.melt(["timestamp", "fault"]).sample(frac=1, random_state=0)
    actual = make_plant_windows(
        convert(long_log), tag="variable", value="value", period=period
    )
    assert_same_windows(actual, make_plant_windows(log))


def test_label_tag_holds_until_next_change():
    log = make_plant_log()
    long_log = log.astype({"flow": str, "level": str}).melt("timestamp")
    is_change = long_log["value"] != long_log["value"].shift()
    long_log = long_log[is_change | (long_log["variable"] != "fault")]
    actual = make_plant_windows(long_log, tag="variable", value="value")
    assert_same_windows(actual, make_plant_windows(log))


def test_asynchronous_tags_need_period():
    log = make_long_log(0, {"level": 1, "flow": 1})
    with pytest.raises(ValueError, match="different timestamps. Pass `period`"):
        make_windows(log, time="t", tag="tag", value="value")
    with pytest.raises(ValueError, match="no column or tag 'speed'"):
        make_windows(log, time="t", tag="tag", value="value", sensors=["speed"])
