"""Readings, labels and targets in make_windows."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from sknl import make_windows
from tests.windows.logs import assert_same_windows, make_plant_log, make_plant_windows


def test_label_spellings_are_unified():
    log = make_plant_log()
    edited = log.copy()
    edited.loc[[60, 70, 80, 10], "fault"] = ["Leak", "leak ", " LEAK", "Normal"]
    assert_same_windows(make_plant_windows(edited), make_plant_windows(log))
    edited.loc[90, "fault"] = ""
    with pytest.raises(ValueError, match=r"no label at sample 90 \(row 90"):
        make_plant_windows(edited)
    assert make_windows(np.zeros((2, 1, 1)), ["a", "A"], 1)[1].tolist() == ["a", "A"]


@pytest.mark.parametrize("missing", ["error", "hold", "drop", "impute"])
@pytest.mark.parametrize(
    ("blank", "normal", "fault"),
    [(None, "normal", "leak"), (" ", "ok", "leak"), (np.nan, 0, 3)],
)
def test_blank_normal_class_needs_a_choice(missing, blank, normal, fault):
    log = make_plant_log().assign(fault=[blank] * 60 + [fault] * 60)
    with pytest.raises(ValueError, match="sample 0 .* 60 blank labels.*blank_label"):
        make_plant_windows(log, missing=missing)
    _, y, _ = make_plant_windows(log, missing=missing, blank_label=normal)
    assert y.tolist() == [normal] * 53 + [fault] * 60
    _, y, _ = make_plant_windows(log, missing=missing, blank_label=None)
    assert y.tolist() == [fault] * 60


@pytest.mark.parametrize("convert", [lambda log: log, pl.from_pandas])
@pytest.mark.parametrize("missing", ["hold", "drop", "impute"])
def test_status_text_is_missing(convert, missing):
    log = make_plant_log()
    edited = log.astype({"flow": str})
    edited.loc[[20, 21, 50, 90], "flow"] = ["Bad", "I/O Timeout", "OFF", ""]
    log.loc[[20, 21, 50, 90], "flow"] = np.nan
    actual = make_plant_windows(convert(edited), missing=missing)
    assert_same_windows(actual, make_plant_windows(log, missing=missing))
    with pytest.raises(ValueError, match="'flow' holds text, first 'Bad' in row 20"):
        make_plant_windows(convert(edited))


@pytest.mark.parametrize("text", ["1,5", "1 234", "12 bar", "(3.5)", "2-"])
def test_formatted_number_is_not_missing(text):
    log = make_plant_log().astype({"flow": str})
    log.loc[3, "flow"] = text
    with pytest.raises(ValueError, match="'flow' holds text in row 3"):
        make_plant_windows(log, missing="drop")


def test_unicode_and_padding_are_normalized():
    log = make_plant_log().replace({"leak": "fuite é"})
    edited = log.assign(flow=log["flow"].astype(str).str.replace("-", "−"))
    edited.loc[70:, "fault"] = "fuite e\u0301"
    assert_same_windows(
        make_plant_windows(edited.add_prefix(" ")), make_plant_windows(log)
    )


def test_text_column_is_not_a_dead_sensor():
    with pytest.raises(ValueError, match="'shift' holds text.*`sensors`"):
        make_plant_windows(make_plant_log().assign(shift="night"), missing="impute")


def test_switch_states_are_binary():
    log = make_plant_log()
    is_on = log["level"] > 0
    actual = make_plant_windows(log.assign(level=np.where(is_on, "ON", "off ")))
    assert_same_windows(actual, make_plant_windows(log.assign(level=is_on * 1.0)))


@pytest.mark.parametrize(("max_hold", "held_count"), [(None, 8), (3, 3), ("20s", 20)])
def test_hold_expires(max_hold, held_count):
    log = make_plant_log()
    log.loc[20:99, ["flow", "level"]] = np.nan
    X, _, _ = make_plant_windows(log, missing="hold", max_hold=max_hold)
    assert (X.start + 7).tolist() == [*range(7, 20 + held_count), *range(107, 120)]
    assert X.lost["missing"] == 87 - held_count
    assert X.settings.hold_limits == (held_count, held_count)


def test_hold_covers_slow_sensor():
    log = make_plant_log()
    log["level"] = log["level"].where(log.index % 20 == 0)
    actual = make_plant_windows(log, missing="hold")
    assert_same_windows(actual, make_plant_windows(log.ffill()))


def test_impute_keeps_nan():
    run = np.array([1, np.nan, 3, np.inf])
    X, _, _ = make_windows(run, length=4, missing="impute")
    np.testing.assert_array_equal(X, [[[1, np.nan, 3, np.nan]]])
    assert X[:1].allows_nan
    assert np.isinf(run[3])


LEAKING_COLUMNS = {
    "id": lambda log: np.arange(len(log)),
    "sparse id": lambda log: np.random.default_rng(0).integers(1, 9, len(log)).cumsum(),
    "epoch": lambda log: 1.7e9 + np.arange(len(log)) // 2,
    "elapsed": lambda log: np.arange(len(log)) * 0.1,
    "code": lambda log: (log["fault"] == "leak") * 7,
    "finer code": lambda log: np.arange(len(log)) // 30 * (log["fault"] == "leak"),
}


@pytest.mark.parametrize("name", LEAKING_COLUMNS)
def test_leaking_column_must_be_listed(name):
    log = make_plant_log()
    log[name] = LEAKING_COLUMNS[name](log)
    with pytest.raises(ValueError, match=f"The column '{name}' is a"):
        make_plant_windows(log)
    X, _, _ = make_plant_windows(log, sensors=["flow", name])
    assert X.sensor_names == ("flow", name)


def test_leaking_columns_without_classes():
    log = make_plant_log().drop(columns="fault")
    with pytest.raises(ValueError, match="'row_id' is a row counter"):
        make_plant_windows(log.assign(row_id=range(120)), label=None)
    with pytest.raises(ValueError, match="'level' is a copy"):
        make_plant_windows(log.assign(fault=log["level"] * 1.8 + 32))


def test_informative_sensors_are_accepted():
    log = make_plant_log()
    log["flow"] += 20 * (log["fault"] == "leak")
    log = log.assign(
        valve=np.arange(120) // 25 % 2, constant=3, drift=log["level"].cumsum()
    )
    assert make_plant_windows(log)[0].shape == (113, 5, 8)


@pytest.mark.parametrize("step", [1, 4])
@pytest.mark.parametrize("options", [{}, {"period": "1s"}, {"missing": "hold"}])
@pytest.mark.parametrize("values", [[0.5, 1.25, 0.75, 2.0], [40, 45, 38, 51]])
def test_sparse_targets_select_their_windows(step, options, values):
    log = make_plant_log().assign(fault=np.nan)
    log.loc[[10, 41, 77, 119], "fault"] = values
    X, y, _ = make_plant_windows(log, step=step, **options)
    assert (X.start + 7).tolist() == [10, 41, 77, 119]
    assert y.tolist() == values


def test_target_text_is_missing():
    values = np.linspace(0, 1, 120)
    log = make_plant_log().assign(fault=values.astype(str))
    log.loc[50, "fault"] = "pending"
    assert make_plant_windows(log)[1].tolist() == np.delete(values, 50)[7:].tolist()


def test_several_label_columns():
    log = make_plant_log().assign(wear=np.arange(120) / 4)
    X, y, _ = make_plant_windows(log, label=["fault", "wear"])
    assert X.target_names == ("fault", "wear")
    assert y.tolist() == log[["fault", "wear"]][7:].to_numpy().tolist()
    _, y, _ = make_plant_windows(log, label=["wear"], sensors="flow")
    np.testing.assert_array_equal(y, log[["wear"]][7:].to_numpy(), strict=True)


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame])
def test_target_matrices_per_run(convert):
    rng = np.random.default_rng(0)
    runs = [convert(run) for run in rng.normal(size=(2, 10, 3))]
    targets = rng.normal(size=(2, 10, 2))
    _, y, _ = make_windows(runs, targets, length=4)
    np.testing.assert_array_equal(y, targets[:, 3:].reshape(-1, 2))
    table = pd.DataFrame({"pump": [0, 2], "valve": [100, 73]})
    for labels in (table.to_numpy(), table):
        X, y, _ = make_windows(runs, labels, length=9)
        assert y.tolist() == [[0, 100], [0, 100], [2, 73], [2, 73]]
    assert X.target_names == ("pump", "valve")


def test_run_column_spans_several_frames():
    log = make_plant_log().assign(batch=np.repeat(["a", "b", "c"], 40))
    actual = make_plant_windows([log[:60], pl.from_pandas(log[60:])], run="batch")
    expected = make_plant_windows(log, run="batch")
    assert_same_windows(actual, expected)
    assert actual[2].tolist() == expected[2].tolist()


def test_nested_containers_are_runs():
    runs = np.random.default_rng(0).normal(size=(3, 10, 2))
    expected = make_windows(runs, [0, 1, 2], 4, sensors=["a", "b"])
    nested = pd.DataFrame({"a": list(runs[..., 0]), "b": list(runs[..., 1])})
    assert_same_windows(make_windows(nested, [0, 1, 2], 4), expected)
    actual = make_windows(pd.Series(list(runs)), [0, 1, 2], 4, sensors=["a", "b"])
    assert_same_windows(actual, expected)
