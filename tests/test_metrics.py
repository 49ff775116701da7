import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sknl import AlarmPolicy, make_windows
from sknl.metrics import diagnosis_report

TRUE_LABELS = [0, 0, 1, 1, 1, 1, 0, 2, 2, 2, 1, 1]
PREDICTED_LABELS = [1, 0, 0, 2, 1, 1, 1, 0, 0, 0, 1, 0]
RUNS = ["a"] * 6 + ["b"] * 4 + ["c"] * 2


def get_measures(report, fault):
    """Return all measures except false_alarms_per_hour, for comparison."""
    return pytest.approx(list(report[fault].values())[:-1], nan_ok=True)


def test_measures_of_known_case():
    report = diagnosis_report(TRUE_LABELS, PREDICTED_LABELS, RUNS)
    assert list(report) == [1, 2, "overall"]
    assert get_measures(report, 1) == [4 / 6, 3 / 6, 2 / 3, 0.5, 0, 2, 2, 2]
    assert get_measures(report, 2) == [0, 0, 0, np.nan, 1, 1, 0, 0]
    assert get_measures(report, "overall") == [4 / 9, 3 / 9, 2 / 3, 0.5, 1, 3, 2, 2]
    assert "detection delay" in str(report)


def test_k_restarts_in_every_run():
    report = diagnosis_report(TRUE_LABELS, PREDICTED_LABELS, RUNS, k=2)
    assert get_measures(report, "overall") == [2 / 9, 2 / 9, 0, 2, 2, 3, 1, 0]


def test_time_orders_rows_and_scales_delay():
    order = np.random.default_rng(0).permutation(12)
    time = np.datetime64("2024-01-01") + np.arange(12) * np.timedelta64(3, "m")
    true, predicted = (
        np.array(["normal", "leak", "jam"])[y][order]
        for y in (TRUE_LABELS, PREDICTED_LABELS)
    )
    report = diagnosis_report(true, predicted, np.array(RUNS)[order], time=time[order])
    assert report["leak"]["detection_delay"] == 90


@given(st.lists(st.tuples(*[st.integers(0, 2)] * 3), min_size=1), st.integers(1, 3))
def test_report_matches_reference_loop(rows, k):
    delays, detections = [], []
    for run in range(3):
        streak, previous = 0, 0
        for true, predicted, _ in (row for row in rows if row[2] == run):
            streak = streak + 1 if predicted else 0
            if true:
                if true != previous:
                    delays.append(None)
                    elapsed_count = 0
                if streak >= k and delays[-1] is None:
                    delays[-1] = elapsed_count
                detections.append(streak >= k)
                elapsed_count += 1
            previous = true
    overall = diagnosis_report(*zip(*rows, strict=True), k=k, normal=0)["overall"]
    assert (overall["missed"], overall["episodes"]) == (delays.count(None), len(delays))
    if detected_delays := [delay for delay in delays if delay is not None]:
        assert overall["detection_delay"] == pytest.approx(np.mean(detected_delays))
        assert overall["detection_rate"] == pytest.approx(np.mean(detections))


def test_unknown_normal_label_is_refused():
    with pytest.raises(ValueError, match="must be one of the labels"):
        diagnosis_report(["ok", "leak"], ["ok", "ok"])
    with pytest.raises(ValueError, match="both text or both numbers"):
        diagnosis_report([0, 1], ["0", "1"])


def test_missing_label_is_refused():
    with pytest.raises(ValueError, match="y_true .* row 1"):
        diagnosis_report(["normal", np.nan, "leak"], ["normal", "normal", "leak"])


def test_normal_may_be_absent_unless_another_label_is_named_normal():
    with pytest.raises(ValueError, match="`normal` must be one of"):
        diagnosis_report(["normal", "leak"], ["leak", "leak"], normal="ok")
    assert diagnosis_report(["leak"], ["leak"], normal="ok")["leak"]["missed"] == 0


@pytest.mark.parametrize("time", [[0, 60], ["2024-03-01 12:00", "2024-03-01 12:01"]])
def test_time_of_object_dtype(time):
    report = diagnosis_report([1, 1], [0, 1], time=np.array(time, object))
    assert report[1]["detection_delay"] == 60


def test_spellings_of_one_label_are_merged():
    report = diagnosis_report(
        ["Normal", "normal", "leak", "Leak "], ["normal ", "NORMAL", "Leak ", "leak"]
    )
    assert list(report) == ["Leak ", "overall"]
    assert get_measures(report, "overall") == [1, 1, 0, 0, 0, 1, 1, 0]


def test_off_delay_merges_repeated_alarms():
    true, predicted = [0, 0, 1, 1, 1, 1, 1, 1], [0, 0, 1, 0, 1, 0, 0, 1]
    for off_delay, expected in [(1, 3), (2, 2), (3, 1)]:
        report = diagnosis_report(true, predicted, alarm=AlarmPolicy(1, off_delay))
        assert report[1]["alarms"] == expected
    with pytest.raises(ValueError, match="either k or alarm"):
        diagnosis_report(true, predicted, k=2, alarm=AlarmPolicy())


def test_threshold_applies_to_fault_scores():
    policy, scores = AlarmPolicy(1, 1, threshold=0.9), [0.6, 0.8, 0.9]
    report = diagnosis_report([0, 1, 1], [1, 1, 1], alarm=policy, y_score=scores)
    assert (report[1]["false_alarms"], report[1]["detection_rate"]) == (0, 0.5)
    with pytest.raises(ValueError, match="no y_score"):
        diagnosis_report([0, 1, 1], [1, 1, 1], alarm=policy)


def test_false_alarms_per_hour_exclude_outages():
    time = pd.to_datetime(np.r_[0:15, 5000:5015], unit="m")
    X, y, _ = make_windows(pd.DataFrame({"flow": 1.0}, time), [0] * 30, length=1)
    predicted = np.isin(np.arange(30), [3, 4, 20]).astype(int)
    report = diagnosis_report(y, predicted, time=X)
    assert report["overall"]["false_alarms_per_hour"] == pytest.approx(4)
    assert np.isnan(diagnosis_report(y, predicted)["overall"]["false_alarms_per_hour"])


@pytest.mark.parametrize("true", [["normal", "leak", "jam"], [0, 1, 2]])
def test_detector_output_names_no_fault(true):
    predicted = np.array([1, 1, -1])
    report = diagnosis_report(true, predicted == -1)
    assert [report[fault]["detection_rate"] for fault in true[1:]] == [0, 1]
    assert np.isnan([row["correct_diagnosis_rate"] for row in report.values()]).all()
    with pytest.raises(ValueError, match=r"predict\(X\) == -1"):
        diagnosis_report(true, predicted)


def test_off_delay_counts_only_in_the_overall_false_alarm_rate():
    true, predicted = [1, 1] + [0] * 10, [1, 1, 1] + [0] * 9
    report = diagnosis_report(true, predicted, alarm=AlarmPolicy(1, 4))
    assert [row["false_alarm_rate"] for row in report.values()] == [0.1, 0.4]
    assert report["overall"]["false_alarms"] == 0
