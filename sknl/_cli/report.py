"""The self-contained HTML report of the fit command."""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from html import escape

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.base import BaseEstimator
from tabulate import tabulate

from sknl import AlarmPolicy, Windows
from sknl._cli.evaluation import Evaluation, ScoreRow
from sknl._cli.training_data import TrainingData, get_columns
from sknl.metrics import diagnosis_report
from sknl.plot import AttributionDisplay, DiagnosisDisplay

#: The maximum number of timelines, and of attribution plots, per target column.
MAX_FIGURE_COUNT = 8
#: The number of windows that an attribution plot explains, and of baseline windows.
EXPLAINED_ROW_COUNT, BASELINE_ROW_COUNT = 8, 64

_DEFINITIONS = {
    "detection_rate": "The fraction of the fault's windows with the alarm on.",
    "correct_diagnosis_rate": (
        "The fraction of the fault's windows with the alarm on and that fault "
        "predicted."
    ),
    "false_alarm_rate": (
        "Overall, the fraction of normal windows with the alarm on. That includes the "
        "off-delay after a fault or a false alarm. The row of a fault counts only the "
        "windows in which that fault is predicted, so the rows can sum to less."
    ),
    "detection_delay": "The mean time from the start of an episode to its alarm.",
    "missed": "The number of episodes without an alarm.",
    "episodes": "The number of sequences of consecutive windows with the fault.",
    "alarms": "How many times the alarm turned on during the fault.",
    "false_alarms": "How many times the alarm turned on during normal operation.",
}
# A detector is tested on healthy data, where no other measure is defined.
_DETECTOR_DEFINITIONS = {
    "false_alarm_rate": (
        "The fraction of windows with the alarm on, including the off-delay. The rate "
        "under Held-out scores is the fraction of novel windows, without the delays."
    ),
    "false_alarms": "How many times the alarm turned on.",
    "false_alarms_per_hour": "That count per hour, if the log has datetimes.",
}

_STYLE = """
body { font-family: sans-serif; max-width: 64em; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse; margin: 1em 0 }
th, td { border-bottom: 1px solid #ccc; padding: 0.3em 0.8em; text-align: left }
dt { font-weight: bold }
img { max-width: 100% }
"""


def render_report(
    title: str,
    summary: Mapping[str, str],
    data: TrainingData,
    model: BaseEstimator,
    evaluation: Evaluation | None,
    scores: list[ScoreRow],
    alarm: AlarmPolicy | None,
) -> str:
    """Return the page. Only the attributions use `model`, which saw all windows."""
    parts = [
        f"<h1>{escape(title)}</h1>",
        tabulate(list(summary.items()), tablefmt="html", disable_numparse=True),
        "<h2>Held-out scores</h2>",
    ]
    if evaluation is None:
        parts.append(
            "<p>The logs have no independent test set, so there are no scores, rates, "
            "delays or timelines. Add a second run of every class.</p>"
        )
    else:
        parts += [f"<p>On {evaluation.describe_test_set()}.</p>", _render_table(scores)]
        if alarm is not None:
            parts += [
                "<h2>Rates and delays</h2>",
                *_render_rates(data, evaluation, alarm),
            ]
        parts += ["<h2>Timeline</h2>", *_render_timelines(data, evaluation, alarm)]
    parts += ["<h2>Attributions</h2>", *_render_attributions(data, model)]
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style></head><body>\n"
        + "\n".join(parts)
        + "\n</body></html>\n"
    )


def _render_table(rows: Sequence[ScoreRow]) -> str:
    """Return an HTML table; tabulate escapes the text."""
    cells = [
        {
            key: f"{value:.3f}".replace("nan", "-")
            if isinstance(value, float)
            else value
            for key, value in row.items()
        }
        for row in rows
    ]
    return tabulate(cells, "keys", tablefmt="html", disable_numparse=True)


def _render_figure(axes: Axes, caption: str) -> str:
    assert isinstance(axes.figure, Figure)
    content = io.BytesIO()
    axes.figure.savefig(content, format="png", dpi=100)
    source = f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"
    return (
        f"<figure><figcaption>{escape(caption)}</figcaption>"
        f'<img alt="{escape(caption)}" src="{source}"></figure>'
    )


def _create_axes() -> Axes:
    return Figure(figsize=(9, 3.5), layout="constrained").add_subplot()


def _render_rates(
    data: TrainingData, evaluation: Evaluation, alarm: AlarmPolicy
) -> Iterator[str]:
    X = evaluation.X_test
    has_seconds = X.time is not None and X.time.dtype.kind in "Mm"
    unit = "seconds" if has_seconds else "samples" if X.time is None else "time units"
    yield (
        f"<p>With an on-delay of {alarm.on_delay} and an off-delay of "
        f"{alarm.off_delay}.</p>"
    )
    if evaluation.y_test is None:
        overall = diagnosis_report(
            np.zeros(len(X), bool),
            evaluation.predictions == -1,
            time=X,
            alarm=alarm,
            normal=False,
        )["overall"]
        yield _render_table(
            [{key.replace("_", " "): overall[key] for key in _DETECTOR_DEFINITIONS}]
        )
        yield _render_definitions(_DETECTOR_DEFINITIONS)
        return
    pairs = zip(
        get_columns(evaluation.y_test), get_columns(evaluation.predictions), strict=True
    )
    for index, (y_true, y_pred) in enumerate(pairs):
        normal = data.normal[index] if data.normal else False
        report = diagnosis_report(y_true, y_pred, normal=normal, time=X, alarm=alarm)
        heading = X.target_names[index] if X.target_names else "fault"
        yield _render_table(
            [
                {f"{heading} ": str(fault)}
                | {key.replace("_", " "): value for key, value in measures.items()}
                for fault, measures in report.items()
            ]
        )
    yield f"<p>The detection delay is in {unit}.</p>"
    yield _render_definitions(_DEFINITIONS)


def _render_definitions(definitions: Mapping[str, str]) -> str:
    items = (
        f"<dt>{key.replace('_', ' ')}</dt><dd>{escape(text)}</dd>"
        for key, text in definitions.items()
    )
    return f"<dl>{''.join(items)}</dl>"


def _render_timelines(
    data: TrainingData, evaluation: Evaluation, alarm: AlarmPolicy | None
) -> Iterator[str]:
    model, X_test = evaluation.model, evaluation.X_test
    runs = np.unique(X_test.run)
    for run in runs[_spread_indices(len(runs), MAX_FIGURE_COUNT)]:
        mask = X_test.run == run
        X = X_test[mask]
        caption = f"Run {data.groups[X.row_ids[0]]}"
        time = X.start + X.shape[2] - 1 if X.time is None else X.time
        if evaluation.y_test is None:
            axes = _create_axes()
            axes.plot(time, model.score_samples(X))
            axes.axhline(
                model.offset_, color="black", linestyle="--", label="threshold"
            )
            axes.set_ylabel("score (higher is more normal)")
            axes.legend()
            yield _render_figure(
                axes, f"{caption}: a window with a score below the threshold is novel"
            )
            continue
        y = evaluation.y_test[mask]
        for index, name in enumerate(X.target_names or ()):
            axes = _create_axes()
            if hasattr(model, "classes_"):
                DiagnosisDisplay.from_estimator(
                    model,
                    X,
                    y,
                    ax=axes,
                    alarm=alarm,
                    normal=data.normal[index] if data.normal else None,
                    column=index if y.ndim > 1 else None,
                )
            else:
                axes.plot(time, get_columns(y)[index], ".", label="measured")
                predicted = get_columns(evaluation.predictions[mask])[index]
                axes.plot(time, predicted, label="predicted")
                axes.set_ylabel(name, parse_math=False)
                axes.legend()
            yield _render_figure(axes, f"{caption}: {name}")


def _render_attributions(data: TrainingData, model: BaseEstimator) -> Iterator[str]:
    X = data.X

    def render(
        caption: str,
        rows: Windows,
        baseline: Windows,
        target: object = None,
        column: int | None = None,
    ) -> str:
        axes = _create_axes()
        AttributionDisplay.from_estimator(
            model,
            rows[_spread_indices(len(rows), EXPLAINED_ROW_COUNT)],
            baseline[_spread_indices(len(baseline), BASELINE_ROW_COUNT)],
            target=target,
            column=column,
            ax=axes,
        )
        return _render_figure(axes, caption)

    if data.y is None:
        lowest = np.argsort(model.score_samples(X))[:EXPLAINED_ROW_COUNT]
        yield render("The least typical training windows", X[lowest], X)
        return
    for index, (name, y) in enumerate(
        zip(X.target_names or (), get_columns(data.y), strict=True)
    ):
        column = index if data.y.ndim > 1 else None
        if not hasattr(model, "classes_"):
            low, high = np.quantile(y, [0.25, 0.75])
            yield render(f"High against low {name}", X[y >= high], X[y <= low], column)
            continue
        normal = data.normal[index] if data.normal else None
        faults = [label for label in np.unique(y).tolist() if label != normal]
        for label in faults[:MAX_FIGURE_COUNT]:
            baseline = X[y != label] if normal is None else X[y == normal]
            yield render(f"{name}: {label}", X[y == label], baseline, label, column)


def _spread_indices(count: int, max_count: int) -> np.ndarray:
    """Return at most `max_count` evenly spaced indices below `count`."""
    return np.unique(np.linspace(0, count - 1, max_count).astype(int))
