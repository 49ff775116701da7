"""The predict and monitor commands."""

import io
import json
import re
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from sknl import load_onnx, make_windows
from sknl._cli import frames
from tests.cli.logs import FAULT, SENSOR, make_log, make_long_log, run_sknl, write_log


def predict_frame(export, *arguments):
    result = run_sknl("predict", export.path, *arguments)
    assert (result.status, result.stderr) == (0, "")
    return pd.read_csv(io.StringIO(result.stdout))


def monitor_frame(export, log, *arguments):
    result = run_sknl("monitor", export.path, *arguments, stdin=log.to_csv(index=False))
    assert (result.status, result.stderr) == (0, "")
    return pd.json_normalize([json.loads(line) for line in result.stdout.splitlines()])


def test_classifier_outputs_equal_the_library(classifier, tmp_path):
    log = make_log(9, 160)
    log.loc[100:110, SENSOR] = -9999
    X, y, _ = make_windows(log, label="fault", length=4)
    expected = load_onnx(classifier.path).predict_outputs(X)
    assert (expected["label"] == y).mean() > 0.9
    actual = predict_frame(classifier, write_log(tmp_path / "new.csv", log))
    probability_columns = [f"probability_{FAULT}", "probability_Normal"]
    assert list(actual) == [
        "time",
        "label",
        *probability_columns,
        "alarm",
        "failed_sensors",
    ]
    np.testing.assert_array_equal(pd.to_datetime(actual["time"]), X.time)
    np.testing.assert_allclose(
        actual[probability_columns], expected["probabilities"], atol=1e-6
    )
    assert (
        actual["label"].replace({f"'{FAULT}": FAULT}).tolist()
        == expected["label"].tolist()
    )
    assert f"'{FAULT}" in set(actual["label"])
    assert actual["alarm"].tolist() == expected["alarm"].tolist()
    is_failed = expected["failed_sensors"][:, 1]
    assert (actual["failed_sensors"] == f"'{SENSOR}").tolist() == is_failed.tolist()

    live = monitor_frame(classifier, log)
    assert live[["time", "alarm"]].equals(actual[["time", "alarm"]])
    assert live["label"].tolist() == expected["label"].tolist()
    assert [SENSOR in names for names in live["failed_sensors"]] == is_failed.tolist()
    np.testing.assert_allclose(
        live["probabilities.Normal"], actual["probability_Normal"], atol=1e-4
    )


def test_monitor_resamples_as_predict_does(regressor, tmp_path):
    log = make_long_log(9, 160).drop(index=range(200, 260))
    expected = predict_frame(regressor, write_log(tmp_path / "new.csv", log))
    actual = monitor_frame(regressor, log[log["variable"] != "quality"])
    assert actual["time"].tolist() == expected["time"].tolist()
    np.testing.assert_allclose(actual["quality"], expected["quality"], atol=1e-4)


def test_detector_alarms_on_the_fault(detector, tmp_path):
    log = make_log(9)
    log.loc[10, "flow"] = np.nan
    actual = predict_frame(detector, write_log(tmp_path / "new.csv", log))
    assert actual["row"].tolist() == list(range(4, 81))
    assert not actual["alarm"][:37].any()
    assert actual["alarm"][45:].all()
    columns = ["row", "label", "alarm"]
    assert monitor_frame(detector, log)[columns].equals(actual[columns])


def add_runs(log):
    return log.assign(unit=np.arange(len(log)) // 70)


@pytest.mark.parametrize(
    ("export", "log", "arguments"),
    [
        ("classifier", make_log(9, 200), []),
        ("classifier", make_log(9, 200)[::-1], []),
        ("classifier", make_log(9, 200).drop(index=range(50, 90)), []),
        ("classifier", add_runs(make_log(9, 100)), ["--run", "unit"]),
        ("classifier", make_log(9, 60).iloc[np.arange(120) // 2], []),
        ("regressor", make_long_log(9), []),
        ("detector", make_log(9, 200).eval("flow = flow.where(index % 20 < 15)"), []),
    ],
)
def test_chunks_do_not_change_the_result(
    request, tmp_path, monkeypatch, export, log, arguments
):
    arguments = [
        request.getfixturevalue(export),
        write_log(tmp_path / "new.csv", log),
        *arguments,
    ]
    expected = predict_frame(*arguments)
    monkeypatch.setattr(frames, "MAX_CHUNK_CELLS", 45)
    pd.testing.assert_frame_equal(predict_frame(*arguments), expected, atol=1e-4)


def test_memory_is_bounded(detector, tmp_path, monkeypatch):
    monkeypatch.setattr(frames, "MAX_CHUNK_CELLS", 2000)
    peaks = []
    for row_count in (100, 1500, 6000):  # The first call imports modules.
        path = write_log(tmp_path / "new.csv", make_log(9, row_count))
        tracemalloc.start()
        run_sknl("predict", detector.path, path, "--output", tmp_path / "out.csv")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert len(pd.read_csv(tmp_path / "out.csv")) == 5997
    assert peaks[2] < 1.5 * peaks[1]


@pytest.mark.parametrize(
    ("options", "edit", "arguments"),
    [
        ({"sep": ";", "decimal": ","}, None, ["--decimal", ","]),
        ({"sep": "\t", "lineterminator": "\r\n"}, None, []),
        ({"encoding": "utf-8-sig", "quoting": 1}, None, []),
        ({"encoding": "utf-16"}, None, ["--encoding", "utf-16"]),
        ({"date_format": "%d.%m.%Y %X"}, None, ["--time-format", "%d.%m.%Y %X"]),
        ({}, lambda text: text.replace(",", ", ").replace("\n", ",\n\n"), []),
        ({}, str.upper, []),
        ({}, lambda text: "Plant 4\n" + text + ",,,,\n", ["--skip-rows", "1"]),
    ],
)
def test_csv_dialects(classifier, tmp_path, options, edit, arguments):
    log = make_log(9)
    log.to_parquet(tmp_path / "new.parquet")
    path = write_log(tmp_path / "new.csv", log, **options)
    if edit is not None:
        path.write_text(edit(path.read_text()))
    expected = predict_frame(classifier, tmp_path / "new.parquet").drop(columns="time")
    assert (
        predict_frame(classifier, path, *arguments)
        .drop(columns="time")
        .equals(expected)
    )


def replace_line(number, text):
    lines = make_log(9).to_csv(index=False).encode().splitlines()
    lines[number - 1] = text
    return b"\n".join(lines)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "the file is empty"),
        (
            replace_line(70, b"2024-03-01 00:01:08,Bad,1,1,x"),
            "'flow' holds text, first 'Bad' in line 70",
        ),
        (
            replace_line(70, b"2024-03-01 00:01:08,,1,1,x"),
            "NaN or infinity in sensor 'flow' at line 70",
        ),
        (replace_line(70, b"2024-03-01 00:01:08,1"), "line 70 has 2 fields"),
        (replace_line(70, b"2024-03-01 00:01:08,1,1,1,\xe9"), "line 70 is not utf-8"),
        (replace_line(70, b'2024-03-01 00:01:08,1,1,1,"x'), "line 70 is not CSV"),
        (
            replace_line(70, b"2024-03-01 00:00:00,1,1,1,x"),
            "duplicate timestamps.* line 2 and line 70",
        ),
        (replace_line(70, b"noon,1,1,1,x"), "'noon' in line 70"),
        (replace_line(1, b"timestamp,flow,a,b,c"), "lacks the columns"),
        (make_log(9, 400)[::5].to_csv().encode(), "sampling period of 5"),
        (make_log(9, 3).to_csv().encode(), "no 4 consecutive samples"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gives_one_line_and_no_output(
    classifier, tmp_path, monkeypatch, content, message
):
    monkeypatch.setattr(frames, "MAX_CHUNK_CELLS", 100)
    path = tmp_path / "new.csv"
    path.write_bytes(content)
    for arguments in ([], ["--output", tmp_path / "out.csv"]):
        result = run_sknl("predict", classifier.path, path, *arguments)
        assert (result.status, result.stdout) == (1, "")
        assert re.fullmatch(f"sknl: error: \\S+new.csv: .*{message}.*\n", result.stderr)
    assert list(tmp_path.iterdir()) == [path]


def test_output_may_not_replace_the_input(classifier, tmp_path):
    path = write_log(tmp_path / "new.csv", make_log(9))
    assert (
        "overwrite"
        in run_sknl("predict", classifier.path, path, "--output", path).stderr
    )
    assert len(pd.read_csv(path)) == 80


def test_monitor_reports_a_bad_row_and_continues(classifier):
    stdin = replace_line(20, b"2024-03-01 00:00:18,Bad,1,1,x").decode()
    result = run_sknl("monitor", classifier.path, stdin=stdin)
    assert (result.status, len(result.stdout.splitlines())) == (1, 76)
    assert re.fullmatch(
        "sknl: error: stdin: line 20: Sensor 'flow' .*\n", result.stderr
    )


def test_commands_stream_without_training_libraries(classifier, tmp_path):
    path = write_log(tmp_path / "new.csv", make_log(9, 4))
    command = [sys.executable, "-X", "importtime", "-m", "sknl"]
    with (tmp_path / "imports").open("w") as imports:
        subprocess.check_output(
            [*command, "predict", classifier.path, path], stderr=imports
        )
        with subprocess.Popen(
            [*command, "monitor", classifier.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=imports,
        ) as process:
            process.stdin.write(path.read_bytes())
            process.stdin.flush()  # The stream stays open while the line is read.
            assert json.loads(process.stdout.readline())["label"] == "Normal"
    modules = set(re.findall(r"\| +(\w+)", (tmp_path / "imports").read_text()))
    assert "onnxruntime" in modules
    assert not modules & {"torch", "sklearn", "pandas", "onnx"}
