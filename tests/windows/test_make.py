import datetime
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sknl import ExpAugmenter, NLCNNClassifier, Pipeline, Windows, make_windows
from sknl._core.validation import validate_fit_input, validate_predict_input


@given(
    st.lists(st.sampled_from([6, 7, 15, 200]), min_size=1, max_size=4),
    st.integers(1, 6),
    st.integers(1, 4),
)
def test_windows_equal_run_slices(sizes, length, step):
    rng = np.random.default_rng(0)
    runs = [rng.normal(size=(size, 2)) for size in sizes]
    labels = [rng.integers(3, size=size) for size in sizes]
    X, y, groups = make_windows(runs, labels, length=length, step=step)
    positions = [
        (r, s)
        for r, size in enumerate(sizes)
        for s in range(0, size - length + 1, step)
    ]
    np.testing.assert_array_equal(X, [runs[r][s : s + length].T for r, s in positions])
    assert y.tolist() == [labels[r][s + length - 1] for r, s in positions]
    assert list(zip(groups, X.start, strict=True)) == positions


@pytest.mark.parametrize(
    "key",
    [3, -1, np.s_[2:7:2], [4, 0], np.arange(9) % 2 == 0, np.s_[[1, 2], ...],
     np.s_[:, 1], np.s_[2, 0, 1:], np.s_[[0, 1], [1, 0]], np.s_[..., 0], np.s_[:0]],
)  # fmt: skip
def test_indexing_matches_numpy(key):
    X, _, _ = make_windows(np.arange(24).reshape(12, 2), length=4)
    np.testing.assert_array_equal(np.asarray(X[key]), np.asarray(X)[key], strict=True)


def test_memory_mapped_windows_are_not_copied(tmp_path):
    run = np.lib.format.open_memmap(tmp_path / "run.npy", "w+", "f4", (12_000, 64))
    tracemalloc.start()
    X, _, _ = make_windows([run], [np.arange(12_000) // 6000], length=256)
    assert isinstance(X[::2], Windows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < run.nbytes / 2
    run[300, 5] = 7
    assert X[100][5, 200] == 7


def test_pipeline_gathers_windows_in_batches():
    run = np.random.default_rng(0).normal(size=(12_000, 2))
    X, y, _ = make_windows(run, np.arange(12_000) // 6000, length=8)
    batch_sizes = []

    def record_batch_size(values, row_ids):
        batch_sizes.append(len(row_ids))
        return values

    classifier = NLCNNClassifier(
        solver="gradient", n_filters=2, n_layers=1, max_epochs=1, batch_size=512
    )
    Pipeline([ExpAugmenter(), classifier]).fit(
        X.with_transform(record_batch_size, X.dtype), y
    )
    assert sum(batch_sizes) >= len(X) > 1.9 * max(batch_sizes)


def make_log(seconds=range(10), batch="A"):
    seconds = np.array(seconds)
    return pd.DataFrame(
        {
            "timestamp": pd.Timestamp("2024-03-31") + pd.to_timedelta(seconds, "s"),
            "flow": seconds * 1.0,
            "batch": batch,
            "level": -seconds,
            "fault": np.where(seconds < 5, "ok", "leak"),
        }
    )


def make_log_windows(frame, **options):
    return make_windows(
        frame, label="fault", run="batch", time="timestamp", length=4, **options
    )


@pytest.mark.parametrize(
    "convert",
    [
        lambda f: f,
        lambda f: f.iloc[[9, *np.random.default_rng(0).permutation(np.r_[:9, 10:16])]],
        lambda f: pl.DataFrame({name: f[name].tolist() for name in f}),
        lambda f: f.astype({"timestamp": str}),
        lambda f: f.astype({"flow": str, "level": "Int64"}),
        lambda f: f.astype({"batch": "category", "fault": "category"}),
        lambda f: f.assign(timestamp=f["timestamp"].dt.tz_localize("Europe/Berlin")),
        lambda f: f.assign(timestamp=f["flow"]),
    ],
)
def test_table_formats_are_equivalent(convert):
    X, y, groups = make_log_windows(
        convert(pd.concat([make_log(batch="B"), make_log(range(6), "A")]))
    )
    assert X.sensor_names == ("flow", "level")
    assert np.asarray(X)[:, 0, -1].tolist() == [3, 4, 5, 6, 7, 8, 9, 3, 4, 5]
    assert y.tolist() == ["ok"] * 2 + ["leak"] * 5 + ["ok", "ok", "leak"]
    assert groups.tolist() == ["B"] * 7 + ["A"] * 3


def test_windows_exclude_gaps():
    frame = make_log([0, 1, 2, 3, 4, 6, 7, 20, 21, 22, 23])
    X, _, _ = make_log_windows(frame)
    assert X.start.tolist() == [0, 1, 2, 3, 7]
    assert X.lost["gaps"] == 3
    for limit in (
        1.5,
        datetime.timedelta(seconds=1),
        pd.Timedelta("1s"),
        np.timedelta64(1, "s"),
    ):
        assert make_log_windows(frame, max_gap=limit)[0].start.tolist() == [0, 1, 7]
    indexed = frame.set_index("timestamp")[["flow"]]
    assert make_windows(indexed, length=4)[0].lost["gaps"] == 3


def test_missing_value_policies():
    frame = make_log([0, 1, 2, 3, 4, 5, 30, 31, 32, 33, 34])
    frame.loc[[0, 4, 6], "flow"] = np.nan
    with pytest.raises(ValueError, match="Run 'A' has NaN .* 'flow' at sample 0"):
        make_log_windows(frame)
    X, _, _ = make_log_windows(frame, missing="hold")
    assert np.asarray(X)[:, 0].tolist() == [
        [1, 2, 3, 3],
        [2, 3, 3, 5],
        [31, 32, 33, 34],
    ]
    assert X.lost == {"gaps": 3, "missing": 2, "short_runs": 0}
    assert make_log_windows(frame, missing="drop")[0].start.tolist() == [7]
    assert frame["flow"].isna().sum() == 3


def test_missing_labels():
    frame = make_log()
    frame.loc[4, "fault"] = None
    with pytest.raises(ValueError, match="no label at sample 4"):
        make_log_windows(frame)
    X, y, _ = make_log_windows(frame, missing="hold")
    assert (X.start.tolist(), y.tolist()) == ([0, 2, 3, 4, 5, 6], ["ok"] + ["leak"] * 5)


def test_frames_are_matched_by_column_name():
    first = make_log()[["flow", "level"]]
    X, y, groups = make_windows(
        {"mon": first, "tue": first[["level", "flow"]]}, {"tue": 2, "mon": 1}, 10
    )
    np.testing.assert_array_equal(X[0], X[1])
    assert (y.tolist(), groups.tolist()) == ([1, 2], ["mon", "tue"])
    reordered, _, _ = make_windows(first[["level", "flow"]], length=10)
    with pytest.raises(ValueError, match="same order"):
        validate_predict_input(reordered, validate_fit_input(X)[1], "model")


def test_short_run_warning():
    with pytest.warns(UserWarning, match=r"'tiny' \(2 samples\)"):
        X, _, _ = make_log_windows(pd.concat([make_log(), make_log(range(2), "tiny")]))
    assert X.lost["short_runs"] == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: make_log_windows(make_log([0, 1, 2, 2, 3]).assign(flow=range(5))),
            "Run 'A' has duplicate timestamps.*00:00:02",
        ),
        (
            lambda: make_log_windows(make_log().assign(flow="Bad Input")),
            "'flow' holds text.*Bad Input",
        ),
        (
            lambda: make_log_windows(make_log().assign(timestamp="01/02/2024")),
            "'01/02/2024'.*to_datetime",
        ),
        (
            lambda: make_log_windows(make_log().assign(batch=None)),
            "'batch' has no value in row 0",
        ),
        (lambda: make_log_windows(make_log(range(3))), "too short.*'A'"),
        (lambda: make_log_windows(make_log(), sensors=["speed"]), "no column 'speed'"),
        (lambda: make_log_windows(make_log(), sensors=["fault"]), "cannot be a sensor"),
        (lambda: make_log_windows(make_log(), max_gap="5 parsecs"), "max_gap"),
        (
            lambda: make_log_windows(make_log().assign(end=pd.Timestamp(0))),
            "'end' holds times",
        ),
        (
            lambda: make_windows([np.ones((40, 2)), np.ones((40, 3))]),
            r"Run 1 has shape \(40, 3\)",
        ),
        (lambda: make_windows([np.ones((40, 2))], [0, 1]), "each of the 1 runs"),
        (lambda: make_windows([np.ones((40, 2))], [[0, 1]]), "40 samples"),
        (
            lambda: make_windows([np.ones((40, 2))] * 2, [0, "a"]),
            "mix text and numbers",
        ),
        (lambda: make_windows([np.ones((40, 2))], length=0), "length must be"),
        (lambda: make_windows([]), "no runs"),
        (lambda: make_windows(make_log(), "fault"), "pass label='fault'"),
        (lambda: make_windows([make_log()] * 2, "fault"), "pass label='fault'"),
        (
            lambda: make_windows(pd.DataFrame({"flow;fault": ["1;0"]}), label="fault"),
            "single column 'flow;fault'.*sep=';'",
        ),
        (
            lambda: make_windows(pl.DataFrame({"flow|level": ["1|0"]})),
            r"separator='\|' in polars",
        ),
        (lambda: make_windows(["0.csv"], label="fault"), "path '0.csv'. Read the file"),
        (lambda: make_windows("0.csv"), "path '0.csv'"),
    ],
)
def test_invalid_input_messages(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_labels_match_run_names():
    runs, labels = {"b": np.ones((4, 1)), "a": np.ones((4, 1))}, {"a": 1, "b": 2}
    assert make_windows(runs, pd.Series(labels), 4)[1].tolist() == [2, 1]
    frame = pd.concat([make_log(range(4), "b"), make_log(range(4), "a")])[
        ["batch", "flow"]
    ]
    assert make_windows(frame, labels, 4, run="batch")[1].tolist() == [2, 1]
    with pytest.raises(ValueError, match="single label for run 'b'"):
        make_windows(frame, {"a": 1}, 4, run="batch")


def make_log_with_gap():
    """Return a log of two segments of ten seconds, newest first."""
    timestamps = pd.to_datetime(np.r_[0:10, 100:110], unit="s")
    return pd.DataFrame({"t": timestamps, "flow": np.arange(20.0), "batch": "a"})[::-1]


@pytest.mark.parametrize(
    ("convert", "options"),
    [
        (lambda log: log.astype({"t": str}).set_index("t")[["flow"]], {}),
        (lambda log: log.set_index("t").flow, {}),
        (lambda log: log.set_index("t").to_period("s")[["flow"]], {}),
        (lambda log: log.set_index(["batch", "t"]), {"run": "batch"}),
        (
            lambda log: log.assign(t=log.t.astype("int64")).set_index("t")[["flow"]],
            {"time": "t"},
        ),
        (
            lambda log: log.assign(batch=pd.Timestamp(0, tz="CET")),
            {"run": "batch", "time": "t"},
        ),
    ],
)
def test_time_index_types(convert, options):
    log = convert(make_log_with_gap())
    before = log.copy()
    X, _, _ = make_windows(log, length=10, **options)
    np.testing.assert_array_equal(X, np.arange(20).reshape(2, 1, 10))
    assert log.equals(before)


def test_ambiguous_index_raises():
    log = make_log_with_gap().set_index("t")[["flow"]]
    with pytest.raises(ValueError, match="Convert it first"):
        make_windows(log.set_axis(log.index.strftime("%d/%m/%Y %X")), length=4)
    with pytest.raises(ValueError, match="which is the `run`"):
        make_windows(pd.concat({"a": log[:10], "b": log[10:]}), length=4)


@pytest.mark.parametrize(
    "labels",
    [
        ["ok", np.nan, "leak"],
        pd.Series(["ok", None, "leak"], dtype="string"),
        pd.Series([True, None, False], dtype="boolean"),
        pl.Series([1, None, 2]),
        np.ma.masked_equal([1, 9, 2], 9),
    ],
)
def test_missing_label_containers(labels):
    with pytest.raises(ValueError, match="no label at sample 1"):
        make_windows(np.zeros((3, 1)), labels, length=1)
    _, y, _ = make_windows(np.zeros((3, 1)), labels, length=1, missing="drop")
    assert y.tolist() == [labels[0], labels[2]]
    assert y.dtype.kind != "f"


@pytest.mark.parametrize("library", [pd, pl])
def test_nan_time_raises(library):
    log = library.DataFrame({"t": [0.0, np.nan, 2.0], "flow": [1, 2, 3]})
    with pytest.raises(ValueError, match="'t' has no value in row 1"):
        make_windows(log, time="t", length=2)


@pytest.mark.parametrize("origin", [0, 1.7e9])
def test_time_rounding_is_not_a_gap(origin):
    log = pd.DataFrame({"t": origin + np.arange(1000) / 10, "flow": 0})
    assert len(make_windows(log, time="t", length=4, max_gap=0.1)[0]) == 997


@pytest.mark.parametrize("library", [pd, pl])
def test_saved_row_index_is_excluded(library, tmp_path):
    pd.DataFrame({"flow": np.ones(5)}).to_csv(tmp_path / "log.csv")
    X, _, _ = make_windows(library.read_csv(tmp_path / "log.csv"), length=2)
    assert X.sensor_names == ("flow",)


def test_integer_columns_become_sensor_names():
    X, _, _ = make_windows(pd.DataFrame(np.eye(2), columns=[102, 101]), length=2)
    assert X.sensor_names == ("102", "101")


@pytest.mark.parametrize("keys", [["a"], ["a", "b"]])
def test_partitioned_table_groups(keys):
    log = pl.DataFrame({"a": [1, 1, 2, 2], "b": ["x"] * 4, "flow": range(4)})
    runs = log.partition_by(keys, as_dict=True)
    _, _, groups = make_windows(runs, length=2, sensors=["flow"])
    assert groups.tolist() == ([1, 2] if len(keys) == 1 else [(1, "x"), (2, "x")])


def test_make_windows_imports_no_training_library():
    script = (
        "import sys, polars, sknl;"
        "sknl.make_windows(polars.DataFrame({'a': [1, 3, 2]}), length=2);"
        "print({'torch', 'sklearn', 'pandas'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.strip() == "set()"
