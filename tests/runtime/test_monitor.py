import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from sknl import AlarmPolicy, LiveMonitor, load_onnx, make_windows
from tests import exported
from tests.exported import SENSORS, WINDOW_LENGTH


@pytest.fixture(scope="module")
def predictor():
    return load_onnx(exported.export_classifier().path, n_threads=1)


@pytest.fixture
def log():
    return exported.make_log(seed=1)[0]


def push_samples(monitor, samples, times):
    """Return "ok", "none" or "error" for each push."""
    results = []
    for sample, time in zip(np.asarray(samples), times, strict=False):
        try:
            results.append("ok" if monitor.push(sample, time) else "none")
        except ValueError:
            results.append("error")
    return results


@pytest.mark.parametrize("missing", ["hold", "drop", "impute"])
@pytest.mark.parametrize("max_gap", [None, "5s", pd.Timedelta("500s")])
def test_stream_equals_batch(predictor, log, missing, max_gap):
    log.iloc[[0, 20, 80], 1] = np.nan
    log.iloc[50:70] = np.nan
    monitor = LiveMonitor(predictor, max_gap=max_gap, missing=missing)
    results = [monitor.push(row, time) for time, row in log[SENSORS[::-1]].iterrows()]
    X = make_windows(log, length=WINDOW_LENGTH, missing=missing, max_gap=max_gap)[0]
    assert np.flatnonzero(list(map(bool, results))).tolist() == (X.start + 7).tolist()
    diagnoses, expected = list(filter(None, results)), predictor.predict_outputs(X)
    for name in ("label", "alarm", "valid"):
        assert [getattr(item, name) for item in diagnoses] == expected[name].tolist()
    assert [item.failed_sensors for item in diagnoses] == [
        tuple(np.compress(mask, SENSORS)) for mask in expected["failed_sensors"]
    ]
    _, probabilities, _ = zip(*diagnoses, strict=True)
    np.testing.assert_allclose(probabilities, expected["probabilities"], atol=1e-4)


@pytest.mark.parametrize("missing", ["hold", "impute"])
def test_dead_sensors_are_never_normal(predictor, log, missing):
    monitor = LiveMonitor(predictor, missing=missing)
    push_samples(monitor, log[:20], range(20))
    *_, last = [monitor.push(["Bad", None, np.nan], time) for time in range(20, 40)]
    if missing == "hold":
        assert last is None
    else:
        assert (last.valid, last.label, last.alarm) == (False, "<invalid>", True)
        assert last.failed_sensors == tuple(SENSORS)


def test_classifier_alarms_on_one_failed_sensor(predictor, log):
    # No probability of a fault reaches this threshold.
    alarm = AlarmPolicy(on_delay=1, off_delay=1, threshold=1.0)
    monitor = LiveMonitor(predictor, missing="impute", alarm=alarm)
    *_, diagnosis = map(monitor.push, log.to_numpy()[:8])
    assert not diagnosis.alarm
    diagnosis = monitor.push([np.nan, *log.iloc[8, 1:]])
    assert (diagnosis.valid, diagnosis.alarm) == (True, True)


def test_refused_sample_is_not_added(predictor, log):
    monitor, buffer = LiveMonitor(predictor), np.empty(3)
    for time in range(7):
        buffer[:] = log.iloc[time]  # A gateway may reuse its buffer.
        assert monitor.push(buffer, time) is None
    for sample, time, message in [
        ([1, 2, np.nan], 7, "Sensor 'speed' is NaN"),
        ([1, 2], 7, r"shape \(3,\)"),
        ({"speed": 1, "feed flow": 2}, 7, r"lacks the sensors \['level <b>'\]"),
        ([1, 2, 3], 6, "not after the last"),
        ([1, 2, 3], None, "time is required"),
    ]:
        with pytest.raises(ValueError, match=message):
            monitor.push(sample, time)
    (expected,) = predictor.predict_proba(log.to_numpy()[:8].T[None])
    actual = monitor.push(log.iloc[7], 7).probabilities
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    monitor.reset()
    assert monitor.push(log.iloc[0], 0) is None


def test_gap_after_first_sample_is_detected(predictor, log):
    results = push_samples(LiveMonitor(predictor), log, [0, *range(90, 98)])
    assert results == ["none"] * 8 + ["ok"]


@pytest.mark.parametrize("invalid_time", [pd.NaT, np.nan, np.inf, "noon"])
def test_invalid_first_time_is_refused_once(predictor, log, invalid_time):
    times = [invalid_time, *(f"2024-03-01T12:00:0{second}Z" for second in range(8))]
    results = push_samples(LiveMonitor(predictor), log, times)
    assert results == ["error"] + ["none"] * 7 + ["ok"]


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ([*range(10), 1e9, 11, 12], ["none", "ok", "ok"]),
        ([1e9, *range(9)], ["error"] + ["none"] * 7 + ["ok"]),
        ([*range(100, 110), *range(9)], ["error"] + ["none"] * 7 + ["ok"]),
        ([*range(10), 7, 8, 9, 10], ["error"] * 3 + ["ok"]),
    ],
    ids=["stray time", "stray first time", "clock reset", "repeated samples"],
)
def test_monitor_recovers_from_wrong_timestamps(predictor, log, times, expected):
    results = push_samples(LiveMonitor(predictor), log, times)
    assert results[-len(expected) :] == expected


def test_zoned_times_cross_the_autumn_clock_change(predictor, log):
    start, zone = (
        datetime(2025, 10, 26, 0, 59, 50, tzinfo=UTC),
        ZoneInfo("Europe/Berlin"),
    )
    times = [(start + timedelta(seconds=step)).astimezone(zone) for step in range(20)]
    results = push_samples(LiveMonitor(predictor), log, times)
    assert results == ["none"] * 7 + ["ok"] * 13


def test_other_sampling_period_is_refused_until_it_ends(predictor, log):
    monitor = LiveMonitor(predictor)
    assert push_samples(monitor, log, range(0, 28, 4)) == ["none"] * 7
    with pytest.raises(ValueError, match="sampling period of 4"):
        monitor.push(log.iloc[7], 28)
    assert push_samples(monitor, log, range(29, 49))[-1] == "ok"


def test_named_tuples_are_read_by_name_or_refused(predictor, log):
    monitor = LiveMonitor(predictor, missing="hold")
    log = log[:8].convert_dtypes()
    log.iloc[3, 0] = pd.NA
    with pytest.raises(ValueError, match="does not identify the sensors"):
        monitor.push(next(log.itertuples(index=False)), 0)
    *_, diagnosis = map(monitor.push, log[SENSORS[::-1]].to_dict("records"), range(8))
    (expected,) = predictor.predict_proba(
        make_windows(log, length=8, missing="hold")[0]
    )
    np.testing.assert_allclose(diagnosis.probabilities, expected, atol=1e-4)


def test_database_rows_are_read_by_name(predictor, log):
    with closing(sqlite3.connect(":memory:")) as connection:
        log[SENSORS[::-1]][50:58].to_sql("log", connection, index=False)
        connection.row_factory = sqlite3.Row
        rows = connection.execute("select * from log").fetchall()
    *_, diagnosis = map(LiveMonitor(predictor).push, rows, range(8))
    (expected,) = predictor.predict_proba(log.to_numpy()[50:58].T[None])
    np.testing.assert_allclose(diagnosis.probabilities, expected, atol=1e-4)


def test_alarm_argument_overrides_file(predictor, log):
    monitor = LiveMonitor(predictor, alarm=AlarmPolicy(1, 1, threshold=0.9))
    diagnoses = list(filter(None, map(monitor.push, log.to_numpy())))
    expected = [1 - item.probabilities[1] >= 0.9 for item in diagnoses]
    assert [item.alarm for item in diagnoses] == expected
    assert set(expected) == {False, True}


def test_vector_model_gives_one_diagnosis_per_row():
    model, path, X, _ = exported.export_vector_classifier()
    diagnoses, labels = list(map(LiveMonitor(path).push, X)), model.predict(X)
    assert [list(item.label) for item in diagnoses] == labels.tolist()
    assert [item.unknown for item in diagnoses] == model.is_unknown(X).tolist()
    assert [item.alarm for item in diagnoses] == labels.any(1).tolist()


def test_regressor_stream(log):
    model, path, _, _ = exported.export_regressor()
    *_, diagnosis = map(LiveMonitor(path).push, log.to_numpy()[:8])
    (expected,) = model.predict(log.to_numpy()[:8].T[None])
    np.testing.assert_allclose(diagnosis.prediction, expected, rtol=0, atol=1e-4)
    assert (diagnosis.label, diagnosis.alarm) == (None, None)


def test_detector_alarms_on_failed_sensor():
    monitor = LiveMonitor(exported.export_detector().path, missing="impute")
    *_, diagnosis = map(monitor.push, np.random.default_rng(1).normal(5, 1, (8, 3)))
    assert (diagnosis.label, diagnosis.alarm) == (1, False)
    diagnosis = monitor.push([5, 5, np.nan])
    assert (diagnosis.label, diagnosis.alarm) == (-1, True)
    assert diagnosis.failed_sensors == ("speed",)
