"""Conversion of every accepted form of the `runs` and `labels` arguments to a Log."""

import os
from collections.abc import Hashable, Mapping
from typing import Any

import narwhals as nw
import numpy as np

from sknl._core.conversion import (
    is_nested,
    read_nested_frame,
    to_frame,
    to_numeric_array,
)
from sknl._windows.log import Log, Run
from sknl._windows.table_runs import TableOptions, expand_targets, read_table
from sknl._windows.tables import Table
from sknl._windows.targets import match_targets, read_targets


def read_log(runs: object, labels: object, options: TableOptions) -> Log:
    """Return the runs, sorted by time, with their uncleaned targets."""
    if labels is not None and options.labels:
        raise ValueError("Pass either `labels` or the column `label`, not both.")
    if (options.tag is None) != (options.value is None):
        raise ValueError("A long table needs both `tag` and `value`.")
    targets_by_run = None
    if options.run is not None and isinstance(labels, Mapping):
        targets_by_run, labels = labels, None
    _reject_path(runs)
    literal_label = labels if isinstance(labels, str) else None
    sources, labels, nested_names = _name_runs(runs, labels)
    if not sources:
        raise ValueError("There are no runs to cut into windows.")
    for name, source in sources.items():
        _reject_path(source)
        _validate_header(source, literal_label)
        if nw.dependencies.is_pandas_series(source):
            sources[name] = source.to_frame(
                options.sensors[0] if options.sensors else 0
            )
    is_frame = {hasattr(source, "columns") for source in sources.values()}
    if len(is_frame) > 1:
        raise ValueError("The runs must be all arrays or all frames.")
    sample_counts = {name: len(source) for name, source in sources.items()}
    entries = [] if labels is None else match_targets(labels, list(sources))
    targets, target_names, is_multi_target = read_targets(entries, sample_counts)
    if True in is_frame:
        _validate_indexes(sources, options)
        table = Table(sources, options.role_columns, options.sensors or ())
        row_targets = expand_targets(table, targets, list(sample_counts.values()))
        log = read_table(table, options, row_targets, targets_by_run)
    elif options.role_columns:
        raise ValueError(
            "`label`, `run`, `time`, `tag` and `value` name columns of data frames."
        )
    else:
        names = options.sensors or nested_names
        log = Log(
            [
                Run(name, _to_samples(source, name), columns)
                for (name, source), columns in zip(
                    sources.items(), targets, strict=True
                )
            ],
            None if names is None else tuple(map(str, names)),
        )
    _validate_shapes(log)
    log.target_names = log.target_names or target_names
    log.is_multi_target = is_multi_target
    return log


def _reject_path(source: object) -> None:
    if isinstance(source, str | os.PathLike):
        raise ValueError(
            f"`runs` takes arrays or data frames, but got the path {str(source)!r}. "
            "Read the file first, for example with pandas.read_csv."
        )


def _validate_header(source: object, literal_label: str | None) -> None:
    """Raise ValueError for unsplit CSV lines, or if `literal_label` names a column."""
    columns = getattr(source, "columns", ())
    if len(columns) == 1 and (frame := to_frame(source)) is not None and len(frame):
        name, cell = str(frame.columns[0]), str(frame.item(0, 0))
        for separator in ";\t|":
            if separator in name and separator in cell:
                raise ValueError(
                    f"The table has the single column {name!r}. Read the file with "
                    f"sep={separator!r} in pandas, or separator={separator!r} in "
                    "polars."
                )
    if literal_label is not None and literal_label in list(columns):
        raise ValueError(
            f"labels={literal_label!r} would give every window that text as its label. "
            f"To read the labels from that column, pass label={literal_label!r}."
        )


def _name_runs(
    runs: Any, labels: object
) -> tuple[dict[Hashable, Any], object, list[str] | None]:
    """Return the runs by name, their labels, and the columns of a nested frame."""
    frame = to_frame(runs)
    if frame is not None and (cases := read_nested_frame(frame)) is not None:
        return {i: case.T for i, case in enumerate(cases)}, labels, frame.columns
    if frame is not None or (getattr(runs, "ndim", 3) < 3 and not is_nested(runs)):
        return {0: runs}, None if labels is None else [labels], None
    if not isinstance(runs, Mapping):
        return dict(enumerate(runs)), labels, None
    if nw.dependencies.is_pandas_dataframe(labels) and set(runs) <= set(labels.index):
        labels = labels.loc[list(runs)]
    elif nw.dependencies.is_pandas_series(labels):
        labels = dict(labels)  # Its index names the runs.
    return dict(runs), labels, None


def _to_samples(source: object, name: Hashable) -> np.ndarray:
    values = to_numeric_array(source, f"Run {name!r}")
    return values[:, None] if values.ndim == 1 else values


def _validate_indexes(frames: Mapping[Hashable, object], options: TableOptions) -> None:
    """Raise ValueError for a pandas MultiIndex whose levels have no roles."""
    if options.run is not None or options.time is not None:
        return
    for frame in filter(nw.dependencies.is_pandas_dataframe, frames.values()):
        if frame.index.nlevels > 1 and len(frame.index.unique(0)) > 1:
            raise ValueError(
                f"The table's index has the levels {list(frame.index.names)}. Specify "
                "which is the `run` or the `time`, after naming them with rename_axis."
            )


def _validate_shapes(log: Log) -> None:
    if not log.runs:
        raise ValueError("There are no runs to cut into windows: the table is empty.")
    first = log.runs[0]
    is_named = log.sensor_names is not None and first.tags is None
    width = len(log.sensor_names or ()) if is_named else first.values.shape[-1]
    for run in log.runs:
        if run.values.ndim != 2 or run.values.shape[1] != width or not width:
            raise ValueError(
                f"Run {run.name!r} has shape {run.values.shape}, but must be "
                f"(time, sensors), here with {width or 'at least one'} sensor(s)."
            )
