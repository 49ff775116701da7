"""Reading of the logs that the fit command trains on."""

import re
from argparse import Namespace
from dataclasses import dataclass

import numpy as np
import polars as pl

from sknl import Windows, make_windows
from sknl._cli.csv_rows import CsvFormat
from sknl._cli.frames import (
    LINE_COLUMN,
    NULL_CELLS,
    LogFile,
    find_filled_rows,
    locate_errors,
)
from sknl._windows.targets import MAX_CLASS_COUNT, MIN_EPISODE_LENGTH

#: The labels that mean normal operation unless --normal names one, by priority.
NORMAL_LABELS = ("normal", "0", "ok", "healthy", "good", "nominal", "none", "false")

_INTEGER = r"^-?(0|[1-9]\d{0,17})([.,]0+)?$"
# Matches names such as "Label", "is_anomaly" and "faultNumber", without separators.
_ANNOTATION_NAME = re.compile(
    r"(is|has)?(label|class|target|fault|failure|anomaly|anomalous|attack|changepoint|"
    r"outlier|defect|groundtruth)(s|class|code|flag|id|label|number|type)?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class TrainingData:
    """The windows of all logs, at a step of one sample.

    Attributes
    ----------
    X : Windows
    y : ndarray or None
    groups : ndarray
        The run name of every window.
    normal : list or None
        The normal class of every label column, or None if one has no such class.
    """

    X: Windows
    y: np.ndarray | None
    groups: np.ndarray
    normal: list[object] | None


def read_training_data(options: Namespace, csv_format: CsvFormat) -> TrainingData:
    """Read ``options.files`` and cut them into windows."""
    labels = options.label or []
    time_as_text = options.time if options.time_format else None
    text_columns = [*labels, options.run, options.tag, time_as_text]
    paths = {path.resolve(): path for path in options.files}.values()
    files = [LogFile(path, csv_format, text_columns) for path in paths]
    frames = {str(file.path): file.read_frame() for file in files}
    if absent := set(options.ignore).difference(*(f.columns for f in frames.values())):
        raise ValueError(f"No file has the --ignore columns {sorted(absent)}.")
    blank_label = options.blank_label
    columns = options.label or options.target
    for name in columns or ():
        frames = _add_absent_column(frames, name, options)
    if options.sensors is None:
        _reject_annotations(frames, options)
    for name in labels:
        frames = _parse_labels(frames, name, blank_label)
    with locate_errors(frames, files):
        X, y, groups = make_windows(
            {
                path: frame.drop(LINE_COLUMN, *options.ignore, strict=False)
                for path, frame in frames.items()
            },
            length=options.length,
            label=columns[0] if columns and len(columns) == 1 else columns,
            run=options.run,
            time=options.time,
            sensors=options.sensors,
            max_gap=options.max_gap,
            missing=options.missing or "error",
            max_hold=options.max_hold,
            period=options.period,
            tag=options.tag,
            value=options.value,
            time_format=options.time_format,
            blank_label=None if options.target or blank_label == "" else "auto",
        )
        if options.target and y is not None and y.dtype.kind not in "biuf":
            y = _convert_targets(y, options.target)
    normal = None
    if labels and y is not None:
        for name, column in zip(labels, get_columns(y), strict=True):
            _reject_continuous_labels(column, name)
        normal = [_find_normal(column, options.normal) for column in get_columns(y)]
    return TrainingData(X, y, groups, None if None in (normal or ()) else normal)


def get_columns(values: np.ndarray) -> list[np.ndarray]:
    """Return the columns of y or of a prediction, each in the dtype of its elements."""
    return [np.array(column.tolist()) for column in values.reshape(len(values), -1).T]


def _add_absent_column(
    frames: dict[str, pl.DataFrame], name: str, options: Namespace
) -> dict[str, pl.DataFrame]:
    """Return `frames` with blank labels in the files that lack the column `name`.

    Without --blank-label, such a file raises ValueError.
    """
    paths = [path for path, frame in frames.items() if name not in frame.columns]
    if len(paths) in (0, len(frames)):
        return frames  # If no file has it, it is a tag or make_windows reports it.
    if options.target:
        raise ValueError(f"{paths[0]}: the file has no --target column {name!r}.")
    if options.blank_label is None:
        raise ValueError(
            f"{paths[0]}: the file has no --label column {name!r}. Omit the file, or "
            "pass the class of all its rows as --blank-label, such as 0 or normal."
        )
    blank = pl.lit(None, pl.String).alias(name)
    return frames | {path: frames[path].with_columns(blank) for path in paths}


def _reject_annotations(frames: dict[str, pl.DataFrame], options: Namespace) -> None:
    """Raise ValueError if a sensor has the name and the values of a class label."""
    excluded = {*options.ignore, *(options.label or options.target or ())}
    excluded |= {options.run, options.time}
    for frame in frames.values():
        is_long = {options.tag, options.value} <= set(frame.columns)
        names = frame.columns
        if is_long:
            tags = frame[options.tag].cast(pl.String)
            names = tags.drop_nulls().unique(maintain_order=True).to_list()
        for name in names:
            letters = re.sub(r"[\W_]", "", name)
            if name in excluded or not _ANNOTATION_NAME.fullmatch(letters):
                continue
            cells = (
                frame[options.value].filter(tags == name) if is_long else frame[name]
            )
            values = cells.drop_nulls().unique().cast(pl.Float64, strict=False)
            if len(values) > MAX_CLASS_COUNT or (values.fill_nan(0) % 1 != 0).any():
                continue
            remedies = (
                []
                if options.label or options.target
                else [f"--label {name} to train a classifier"]
            )
            if not is_long:
                remedies.append(f"--ignore {name} to exclude it")
            remedies.append("--sensors to list the sensors")
            raise ValueError(
                f"The {'tag' if is_long else 'column'} {name!r} looks like an "
                f"annotation, but would be used as a sensor. Pass "
                f"{', or '.join(remedies)}."
            )


def _reject_continuous_labels(labels: np.ndarray, name: str) -> None:
    """Raise ValueError if `labels`, in order of time, are a continuous quantity."""
    cells = pl.Series(labels.astype(str)).str.replace(",", ".", literal=True)
    numbers = cells.cast(pl.Float64, strict=False)
    if numbers.has_nulls():
        return
    values, distinct_count = numbers.to_numpy(), numbers.n_unique()
    has_fractions = bool((values % 1).any())
    has_many_values = distinct_count > MAX_CLASS_COUNT
    changes_often = MIN_EPISODE_LENGTH * np.count_nonzero(np.diff(values)) > len(values)
    # Class labels can meet one criterion, as the fault codes 1.1 and 1.2 do.
    if sum([has_fractions, has_many_values, bool(changes_often)]) >= 2:
        raise ValueError(
            f"The --label column {name!r} holds a continuous quantity, with "
            f"{distinct_count} distinct values. Pass it as --target to train a "
            "regressor."
        )


def _parse_labels(
    frames: dict[str, pl.DataFrame], name: str, blank_label: str | None
) -> dict[str, pl.DataFrame]:
    """Return `frames` with column `name` as integers if possible, else as text."""
    if any(name not in frame.columns for frame in frames.values()):
        return frames  # The label is a tag, or make_windows reports its absence.
    labels = {}
    for path, frame in frames.items():
        text = frame[name].cast(pl.String)
        labels[path] = text.set(text.is_in(NULL_CELLS).fill_null(False), None)
        if blank_label:
            is_filled = find_filled_rows(frame.drop(LINE_COLUMN))
            labels[path] = labels[path].set(
                is_filled & labels[path].is_null(), blank_label
            )
    if all(text.str.contains(_INTEGER).all() for text in labels.values()):
        labels = {
            path: text.str.replace(r"[.,]0+$", "").cast(pl.Int64)
            for path, text in labels.items()
        }
    return {path: frame.with_columns(labels[path]) for path, frame in frames.items()}


def _convert_targets(y: np.ndarray, names: list[str]) -> np.ndarray:
    try:
        return y.astype(float)
    except ValueError as error:
        raise ValueError(
            f"The --target columns {names} must hold numbers ({error}). Pass --decimal "
            "for a decimal comma, or --label for classes."
        ) from None


def _find_normal(labels: np.ndarray, normal: str | None) -> object:
    """Return the class that `normal`, or else one of NORMAL_LABELS, names; or None."""
    classes = np.unique(labels).tolist()
    class_by_name = {str(label).casefold(): label for label in classes}
    if normal is None:
        return next(
            (class_by_name[n] for n in NORMAL_LABELS if n in class_by_name), None
        )
    for name in (normal.casefold(), re.sub(r"[.,]0+$", "", normal)):
        if name in class_by_name:
            return class_by_name[name]
    raise ValueError(f"--normal {normal!r} is not one of the classes {classes}.")
