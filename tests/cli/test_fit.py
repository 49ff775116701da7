"""The fit command."""

import re
from unittest import mock

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier, DummyRegressor

from sknl import AlarmPolicy, load_onnx, make_windows, split_windows
from sknl._cli.csv_rows import CsvFormat
from sknl._cli.evaluation import Evaluation
from sknl._cli.main import build_parser, main
from sknl._cli.training_data import read_training_data
from sknl._core.unsupported import warn_failed_sensors
from tests.cli.logs import FAULT, SENSOR, make_log, run_sknl, write_log


def get_scores(export, model):
    line = next(line for line in export.result.stdout.splitlines() if model in line)
    return [float(number) for number in re.findall(r"-?\d+\.\d{3}", line)]


def test_classifier_scores_and_settings(classifier):
    assert (
        "77 windows of 1 run(s) that the model has not seen" in classifier.result.stdout
    )
    assert get_scores(classifier, "NLCNNClassifier")[0] > 0.9
    assert get_scores(classifier, "constant") == [round(40 / 77, 3), 0.5]
    model = load_onnx(classifier.path)
    assert model.sensor_names == ("flow", SENSOR, "pressure")
    assert (model.normal, model.alarm) == ("Normal", AlarmPolicy(off_delay="10s"))


def test_regressor_and_detector_scores(regressor, detector):
    assert get_scores(regressor, "NLCNNRegressor")[1] > 0.8
    assert get_scores(regressor, "constant")[1] <= 0
    assert get_scores(detector, "NoveltyDetector")[0] < 0.05


def test_reports_are_self_contained_and_escaped(classifier, regressor, detector):
    for export in (classifier, regressor, detector):
        assert re.findall(r'(?:src|href)="(.{10})', export.page) == ["data:image"] * 2
        assert "@&lt;i&gt;level" in export.page
        assert not re.search("<[bi]>", export.page)
    assert "=&lt;b&gt;leak$" in classifier.page
    assert "detection delay" in classifier.page
    assert "<dt>false alarm rate</dt>" in classifier.page


def test_detector_report_has_only_false_alarm_measures(detector):
    assert "<dt>false alarms</dt>" in detector.page
    assert not re.search(r"<td>True|episodes|detection delay", detector.page)
    assert "a score below the threshold is novel" in detector.page


def read_files(paths, *arguments):
    arguments = ["fit", *map(str, paths), "--output", "model.onnx", *arguments]
    options = build_parser().parse_args(arguments)
    return read_training_data(options, CsvFormat.from_options(options, {}))


@pytest.mark.parametrize(
    ("labels", "arguments", "expected", "normal"),
    [
        (["0.0", "1.0"], [], [0, 1], [0]),
        (["007", "08"], [], ["007", "08"], None),
        (["None", "leak"], [], ["None", "leak"], ["None"]),
        (["", "leak"], ["--blank-label", "ok"], ["ok", "leak"], ["ok"]),
        (["3", "5"], ["--normal", "5"], [3, 5], [5]),
    ],
)
def test_label_types(tmp_path, labels, arguments, expected, normal):
    log = make_log(0).assign(fault=np.repeat(labels, 40))
    data = read_files(
        [write_log(tmp_path / "a.csv", log)], "--label", "fault", *arguments
    )
    assert (data.y[[0, -1]].tolist(), data.normal) == (expected, normal)


def test_run_column_and_parquet(tmp_path):
    make_log(0).assign(batch="b").sample(frac=1, random_state=0).to_parquet(
        tmp_path / "b.parquet"
    )
    paths = [
        write_log(tmp_path / "a.csv", make_log(0).assign(batch="a")),
        tmp_path / "b.parquet",
    ]
    data = read_files(paths, "--label", "fault", "--run", "batch")
    assert data.groups.tolist() == ["a"] * 49 + ["b"] * 49
    np.testing.assert_array_equal(data.X[:49], data.X[49:])


@pytest.mark.parametrize(
    ("edit", "arguments", "message"),
    [
        (
            lambda log: log.replace({"flow": {log["flow"][5]: "Bad"}}),
            [],
            r"'flow' holds text, first 'Bad' in line 7 of \S+b.csv. Pass --missing=",
        ),
        (
            lambda log: log.assign(fault=log["fault"].mask(log.index == 9)),
            [],
            r"no label at line 11 of \S+b.csv.* --blank-label ''",
        ),
        (lambda log: log.drop(columns="flow"), [], r"b.csv' has no column 'flow'"),
        (
            lambda log: log.assign(timestamp="01/02/2024"),
            ["--time", "timestamp"],
            r"line 2 of \S+b.csv.*Pass its --time-format",
        ),
        (
            lambda log: log.drop(columns="fault"),
            [],
            "b.csv: the file has no --label column 'fault'.*--blank-label",
        ),
        (
            lambda log: log.assign(ChangePoint=log.index % 40 // 39 * 1.0),
            [],
            "'ChangePoint' looks like an annotation.*Pass --ignore ChangePoint",
        ),
        (
            lambda log: log,
            ["--label", "flow", "--ignore", "fault"],
            "'flow' holds a continuous quantity.*--target",
        ),
        (lambda log: log[:0], [], "b.csv: the file has a header but no rows"),
        (lambda log: log, ["--ignore", "speed"], r"--ignore columns \['speed'\]"),
        (
            lambda log: log,
            ["--normal", "idle"],
            f"not one of the classes.*{re.escape(FAULT)}",
        ),
        (lambda log: log, ["--report", "absent/report.html"], "existing directory"),
        (lambda log: log, ["--length", "500"], "too short"),
    ],
)
def test_bad_input_gives_one_line_and_keeps_the_output(
    tmp_path, edit, arguments, message
):
    paths = [
        write_log(tmp_path / "a.csv", make_log(0)),
        write_log(tmp_path / "b.csv", edit(make_log(1))),
    ]
    output = tmp_path / "model.onnx"
    output.write_text("previous")
    result = run_sknl("fit", *paths, "--label", "fault", "--output", output, *arguments)
    assert (result.status, result.stdout, output.read_text()) == (1, "", "previous")
    assert re.fullmatch(f"sknl: error: .*{message}.*\n", result.stderr)


def test_progress_names_the_model_and_the_test_set(classifier, detector):
    assert "Model: a classifier of fault\n" in classifier.result.stderr
    assert "a detector, which treats every row as healthy" in detector.result.stderr
    assert re.match(r"Held out: \S+\d\.csv\n", classifier.result.stdout)
    # --step 2 selects 77 of the 154 training windows, and 116 of all 231.
    assert "Fitting on 77 windows, to test on 77\n" in classifier.result.stderr
    assert "Fitting on 116 windows of all runs\n" in classifier.result.stderr


def test_annotation_is_a_sensor_only_if_listed(tmp_path):
    log = make_log(0).assign(fault=np.repeat([0.0, 1.0], 40))
    log = log.rename(columns={"pressure": "target"})
    paths = [write_log(tmp_path / "a.csv", log)]
    with pytest.raises(ValueError, match="--label fault.*--ignore fault.*--sensors"):
        read_files(paths)
    assert read_files(paths, "--sensors", "fault").X.sensor_names == ("fault",)
    assert read_files(paths, "--ignore", "fault").X.sensor_names[-1] == "target"
    paths = [write_log(tmp_path / "long.csv", log.melt("timestamp"))]
    with pytest.raises(ValueError, match="The tag 'fault' looks like an annotation"):
        read_files(paths, "--tag", "variable", "--value", "value")


def test_blank_label_applies_to_a_file_without_the_column(tmp_path):
    paths = [
        write_log(tmp_path / "a.csv", make_log(0).drop(columns="fault")),
        write_log(tmp_path / "b.csv", make_log(1).assign(fault=1.0)),
    ]
    data = read_files(paths, "--label", "fault", "--blank-label", "0")
    assert data.y.tolist() == [0] * 49 + [1] * 49


def make_evaluation(model, label):
    """Return an evaluation on the last quarter of one run, and the run names."""
    X, y, groups = make_windows(
        {"a.csv": make_log(0, 403)}, length=4, label=label, sensors=["pressure"]
    )
    X_train, X_test, y_train, y_test = split_windows(X, y, stratify=False)
    return Evaluation(model, X_train, X_test, y_train, y_test, y_test), groups


def test_held_out_block_has_its_sample_range():
    evaluation, groups = make_evaluation(DummyRegressor(), "flow")
    assert evaluation.describe_test_runs(groups) == "a.csv (samples 301 to 403)"


@pytest.mark.parametrize(
    ("model", "metric", "score", "baseline", "expected"),
    [
        (DummyClassifier(), "balanced accuracy", 0.7, 0.8, "linear baseline's 0.800"),
        (DummyClassifier(), "balanced accuracy", 0.795, 0.8, None),
        (DummyRegressor(), "R2", -0.2, -0.5, "is -0.200, so the model is worse"),
        (DummyRegressor(), "R2", 0.6, 0.5, None),
    ],
)
def test_poor_score_warning(model, metric, score, baseline, expected):
    evaluation, _ = make_evaluation(model, "flow")
    names = [type(model).__name__, "baseline: linear on mean and deviation"]
    scores = [
        {"column": "flow", "model": name, metric: value}
        for name, value in zip(names, [score, baseline], strict=True)
    ]
    messages = evaluation.diagnose_scores(scores, 0.01)
    assert [expected in message for message in messages] == [True] * bool(expected)


def test_false_alarm_rate_warning():
    evaluation, _ = make_evaluation(None, None)
    assert not evaluation.diagnose_scores([{"false alarm rate": 0.02}], 0.01)
    (message,) = evaluation.diagnose_scores([{"false alarm rate": 0.2}], 0.01)
    assert "is 0.200, but 0.01 was requested" in message


def test_failed_sensor_warning_is_printed_once():
    def run_command(options):
        for window_count in (2, 3):
            mask = np.ones((window_count, 1), bool)
            warn_failed_sensors(mask, ~mask[:, 0], ["flow"])
        return 0

    with mock.patch("sknl._cli.fit.run_command", run_command):
        result = run_sknl("fit", "a.csv", "--output", "model.onnx")
    assert result.stderr.count("\n") == 1
    assert "in 2 of 2 windows, and were ignored there. 2 windows have" in result.stderr
    assert "detect_failed_sensors" not in result.stderr


def test_monitor_with_a_file_names_standard_input(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["monitor", "model.onnx", "--missing", "impute", "log.csv"])
    assert "sknl monitor model.onnx < log.csv" in capsys.readouterr().err
