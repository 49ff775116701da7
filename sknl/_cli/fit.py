"""The fit command: train, evaluate, refit on all data, and export."""

import sys
from argparse import Namespace
from contextlib import redirect_stdout
from importlib import import_module
from typing import TYPE_CHECKING

import numpy as np
from tabulate import tabulate

import sknl
from sknl._cli.csv_rows import CsvFormat
from sknl._cli.messages import print_message
from sknl._cli.output import open_output, validate_output_path
from sknl._cli.training_data import TrainingData, read_training_data

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

    from sknl._cli.evaluation import Evaluation


def run_command(options: Namespace) -> int:
    """Write the model and the report, and return the exit status.

    Options and data are validated before torch is imported, so errors come quickly.
    """
    _validate_options(options)
    delays = {"on_delay": options.on_delay, "off_delay": options.off_delay}
    delays = {name: delay for name, delay in delays.items() if delay is not None}
    policy = sknl.AlarmPolicy(**delays)
    csv_format = CsvFormat.from_options(options, None)
    data = read_training_data(options, csv_format)
    has_alarm = not options.target and (data.normal is not None or not options.label)
    if delays and not has_alarm:
        raise ValueError("An alarm delay needs a detector, or a --normal class.")
    if data.X.time is None and any(isinstance(d, str) for d in delays.values()):
        raise ValueError("An alarm delay that is a duration needs --time.")
    if options.label and data.y is not None and (data.y == data.y[0]).all():
        raise ValueError(
            f"{options.files[0]}: every window has the label {data.y[0]}. Add logs of "
            "another class, or omit --label to train a detector on healthy data."
        )
    alarm = policy if has_alarm else None
    summary = {"Model": _describe_model(options), **_summarize_data(data)}
    for key, text in summary.items():
        _print_progress(f"{key}: {text}")
    if options.label and alarm is None:
        print_message(
            "warning", "No class is named normal, so there is no alarm. Pass --normal."
        )

    evaluation = _evaluate_model(options, data)
    scores = [] if evaluation is None else evaluation.compute_scores()
    score_warnings = []
    if evaluation is not None:
        summary["Held out"] = evaluation.describe_test_runs(data.groups)
        print(f"Held out: {summary['Held out']}")
        print(f"Held-out scores on {evaluation.describe_test_set()}:")
        print(
            tabulate(scores, "keys", floatfmt=".3f", disable_numparse=[0]), flush=True
        )
        score_warnings = evaluation.diagnose_scores(scores, options.false_alarm_rate)
    for message in score_warnings:
        print_message("warning", message)
    if score_warnings:
        summary["Warning"] = " ".join(score_warnings)
    _print_progress(f"Fitting on {len(data.X[:: options.step])} windows of all runs")
    model = _fit_model(options, data.X, data.y)
    page = ""
    if options.report is not None:
        from sknl._cli.report import render_report

        _print_progress("Drawing the report")
        page = render_report(
            options.output.name, summary, data, model, evaluation, scores, alarm
        )
    _print_progress("Exporting")
    normal = data.normal[0] if data.normal and len(data.normal) == 1 else data.normal
    metadata = {"csv": csv_format.to_document()}
    sknl.to_onnx(model, options.output, alarm=alarm, normal=normal, metadata=metadata)
    print(f"Wrote {options.output}")
    if options.report is not None:
        with open_output(options.report) as output:
            output.write(page.encode())
        print(f"Wrote {options.report}")
    return 0


def _validate_options(options: Namespace) -> None:
    validate_output_path(options.output, options.files)
    if options.output.suffix.lower() != ".onnx":
        raise ValueError(f"{options.output}: the --output name must end in .onnx.")
    if options.report is not None:
        validate_output_path(options.report, [options.output, *options.files])
        import_module("matplotlib")
    if options.step < 1:
        raise ValueError(f"--step must be at least 1; got {options.step}.")


def _print_progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _describe_model(options: Namespace) -> str:
    if options.label:
        return f"a classifier of {', '.join(options.label)}"
    if options.target:
        return f"a regressor of {', '.join(options.target)}"
    return "a detector, which treats every row as healthy (no --label or --target)"


def _summarize_data(data: TrainingData) -> dict[str, str]:
    X = data.X
    summary = {
        "Windows": f"{len(X)} of length {X.shape[2]}, from {len(set(X.run))} run(s)",
        "Sensors": ", ".join(X.sensor_names or ()),
        "Time": "none, so the rows are taken in file order",
    }
    if X.sampling_period is not None:
        unit = " s" if X.time is not None and X.time.dtype.kind in "Mm" else ""
        summary["Time"] = f"{X.settings.time_column}, every {X.sampling_period:g}{unit}"
    if any(X.lost.values()):
        summary["Left out"] = (
            f"{X.lost['gaps']} windows with gaps, {X.lost['missing']} with missing "
            f"values, {X.lost['short_runs']} short runs"
        )
    return summary


def _fit_model(
    options: Namespace, X: sknl.Windows, y: np.ndarray | None
) -> "BaseEstimator":
    common = {"device": options.device, "random_state": options.seed}
    X = X[:: options.step]
    if y is None:
        return sknl.NoveltyDetector(
            false_alarm_rate=options.false_alarm_rate, **common
        ).fit(X)
    model_type = sknl.NLCNNClassifier if options.label else sknl.NLCNNRegressor
    with redirect_stdout(sys.stderr):
        return model_type(verbose=sys.stderr.isatty(), **common).fit(
            X, y[:: options.step]
        )


def _evaluate_model(options: Namespace, data: TrainingData) -> "Evaluation | None":
    """Fit without a test set of whole runs; return None if the data has no such set."""
    from sknl._cli.evaluation import Evaluation

    try:
        X_train, X_test, y_train, y_test = sknl.split_windows(
            data.X,
            data.y,
            cut_runs=options.cut_runs,
            stratify=bool(options.label),
            random_state=options.seed,
        )
    except ValueError as error:
        print("Held-out scores: none", flush=True)
        print_message("warning", error)
        return None
    train_count = len(X_train[:: options.step])
    _print_progress(f"Fitting on {train_count} windows, to test on {len(X_test)}")
    model = _fit_model(options, X_train, y_train)
    return Evaluation(model, X_train, X_test, y_train, y_test, model.predict(X_test))
