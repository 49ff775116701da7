"""Cut runs into labelled windows."""

import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from sknl._core.containers import DataFrameLike
from sknl._core.labels import is_missing
from sknl._core.missing import MISSING_POLICY, MissingPolicy
from sknl._core.parameters import validate_parameter
from sknl._core.time import Duration
from sknl._core.window_settings import WindowSettings
from sknl._core.windows import Windows
from sknl._windows.identifiers import validate_sensor_columns
from sknl._windows.log import Log, Run, concatenate_columns
from sknl._windows.reading import read_log
from sknl._windows.regularize import (
    TimeAxis,
    find_incomplete_samples,
    hold_log,
    measure_time_axis,
    parse_log_duration,
    read_max_hold,
    resample_log,
)
from sknl._windows.table_runs import TableOptions
from sknl._windows.targets import clean_targets, stack_columns, to_target_array

RunData = ArrayLike | DataFrameLike
RunCollection = RunData | Iterable[RunData] | Mapping[Hashable, RunData]


def make_windows(
    runs: RunCollection,
    labels: RunCollection | None = None,
    length: int | Duration = 32,
    step: int | Duration = 1,
    *,
    label: str | list[str] | None = None,
    run: str | None = None,
    time: str | None = None,
    sensors: Sequence[str] | None = None,
    max_gap: Duration | None = None,
    missing: MissingPolicy = "error",
    max_hold: int | Duration | Sequence[int | Duration] | None = None,
    period: Duration | None = None,
    tag: str | None = None,
    value: str | None = None,
    time_format: str | None = None,
    blank_label: Hashable = "auto",
) -> tuple[Windows, np.ndarray | None, np.ndarray]:
    """Cut runs of samples into lazy windows, with their labels and groups.

    A window never spans two runs or a gap in time. Its label or target is the value at
    its last sample. A duration is a timedelta, or text such as ``"500ms"``, ``"30s"``,
    ``"5min"``, ``"2h"`` or ``"1d"``.

    Parameters
    ----------
    runs : list or dict of arrays or frames, or one of them
        Each has shape (time, sensors). Frames may be pandas or polars. The keys of
        a dict name the runs. Arrays are not copied, and may be memory-mapped.
    labels : list or dict, default=None
        Per run, the labels or continuous targets: one value, or an array of shape
        (time,) or (time, targets). A frame with one row per run gives several targets.
    length : int or duration, default=32
        The number of samples in a window.
    step : int or duration, default=1
        The number of samples between the starts of consecutive windows.
    label : str or list of str, default=None
        For frames: the column or columns of labels or targets, instead of `labels`.
    run : str, default=None
        For frames: the column that identifies the run of each row.
    time : str, default=None
        For frames: the column of times, by which rows are sorted. It holds numbers,
        datetimes or text. The default is a pandas index of times, or else a column of
        datetimes. This, `label` and `run` may also name a level of the index.
    sensors : list of str, default=None
        For frames, the columns or tags to use. The default is all others, and then a
        row counter, a timestamp or a copy of the label raises an error. For arrays,
        the names of their columns.
    max_gap : number or duration, default=None
        The longest time step in a window; a number is in seconds if the times are
        datetimes. The default is five times the median step.
    missing : {"error", "hold", "drop", "impute"}, default="error"
        The policy for NaN, infinity and status text such as "Bad". All are causal.

        - ``"error"``: raise an error that locates the first one.
        - ``"hold"``: repeat the sensor's last reading, never across a run or a gap and
          at most for `max_hold`, and drop the windows that still lack a value.
        - ``"drop"``: drop the windows that lack a value.
        - ``"impute"``: keep NaN in the windows, for the model to impute.
    max_hold : int, duration or one per sensor, default=None
        The maximum number of samples that repeat a reading, with ``missing="hold"`` or
        `period`. The default is the window length, or five times the sensor's median
        interval between readings if that is longer.
    period : number or duration, default=None
        Resample to the multiples of this period. A sample holds the latest reading of
        every sensor at or before its time.
    tag, value : str, default=None
        For a long table, with one reading per row: the columns of the sensor name and
        of the reading. `label` may then name a tag.
    time_format : str, default=None
        The ``strptime`` format of times in text. The default is ISO 8601.
    blank_label : label, None or "auto", default="auto"
        The class that a blank label means, or None to drop unlabelled windows. With
        "auto", a blank raises an error if ``missing="error"``, and is dropped
        otherwise. If no label names the normal class, five or more consecutive blanks
        raise an error under every policy. Windows without a continuous target are
        always dropped.

    Returns
    -------
    X : Windows of shape (windows, sensors, length)
        ``X.time`` holds the timestamps, and ``X.lost`` counts the dropped windows.
    y : ndarray of shape (windows,) or (windows, targets), or None without labels
        The label or target of each window.
    groups : ndarray of shape (windows,)
        The name or index of each window's run.

    Warns
    -----
    UserWarning
        If a run gives no window.

    See Also
    --------
    split_windows : Split the windows into a training and a test set.
    WindowSplit : Cross-validate on the windows.

    Examples
    --------
    >>> import numpy as np
    >>> from sknl import make_windows
    >>> runs = [np.zeros((10, 3)), np.ones((9, 3))]
    >>> X, y, groups = make_windows(runs, ["normal", "leak"], length=8)
    >>> X.shape, y.tolist(), groups.tolist()
    ((5, 3, 8), ['normal', 'normal', 'normal', 'leak', 'leak'], [0, 0, 0, 1, 1])
    """
    validate_parameter("missing", missing, MISSING_POLICY)
    label_columns = label if isinstance(label, list) else [label]
    options = TableOptions(
        labels=() if label is None else tuple(label_columns),
        run=run,
        time=time,
        tag=tag,
        value=value,
        sensors=None
        if sensors is None
        else [sensors]
        if isinstance(sensors, str)
        else list(sensors),
        time_format=time_format,
        allows_missing=missing != "error",
        is_resampled=period is not None,
    )
    log = read_log(runs, labels, options)
    log.is_multi_target |= isinstance(label, list)
    continuous_flags = clean_targets(log, blank_label, missing)
    if sensors is None and tag is None and log.runs[0].table_rows is not None:
        validate_sensor_columns(log, continuous_flags)

    if max_gap is not None:
        max_gap = parse_log_duration(max_gap, "max_gap", log)
    if period is None:
        axis = measure_time_axis(log, max_gap)
    else:
        period = parse_log_duration(period, "period", log)
        axis = TimeAxis(period, 1.5 * period)  # The grid skips a point at every gap.
    length = axis.count_samples(length, "length", log)
    step = axis.count_samples(step, "step", log)
    hold_limits = read_max_hold(max_hold, axis, log)
    if period is not None:
        hold_limits = resample_log(log, period, max_gap, length, hold_limits)
    elif missing == "hold":
        hold_limits = hold_log(log, axis, length, hold_limits)

    settings = WindowSettings(
        step=step,
        time_column=log.time_column,
        run_column=run if isinstance(run, str) else None,
        tag_column=tag if isinstance(tag, str) else None,
        value_column=value if isinstance(value, str) else None,
        time_format=time_format,
        resampling_period=period,
        max_gap=max_gap,
        missing=missing,
        hold_limits=None if hold_limits is None else tuple(hold_limits.tolist()),
    )
    return _cut_windows(log, axis, length, settings, any(continuous_flags))


def _cut_windows(
    log: Log, axis: TimeAxis, length: int, settings: WindowSettings, is_continuous: bool
) -> tuple[Windows, np.ndarray | None, np.ndarray]:
    """Return the windows of a regular log, with their targets and groups."""
    lost = {"gaps": 0, "missing": 0, "short_runs": 0}
    ends = []
    for run in log.runs:
        end = np.arange(length - 1, len(run.values), settings.step)
        is_labelled = np.ones(len(end), bool)
        if not log.is_fully_labelled:
            end, is_labelled = _find_labelled_ends(
                run, end, settings.step, is_continuous
            )
        gaps = np.flatnonzero(run.steps > axis.gap_limit)
        has_no_gap = _has_no_index_in_range(gaps, end - length + 1, end)
        incomplete = _apply_missing_policy(log, run, settings)
        is_complete = _has_no_index_in_range(incomplete, end - length + 1, end + 1)
        ends.append(end[has_no_gap & is_complete & is_labelled])
        gap_count = len(end) - np.count_nonzero(has_no_gap)
        lost["gaps"] += int(gap_count)
        lost["missing"] += int(len(end) - gap_count - len(ends[-1]))
        lost["short_runs"] += not len(end)
    counts = [len(end) for end in ends]
    _report_empty_runs(log.runs, counts, length, lost)
    pairs = [pair for pair in zip(log.runs, ends, strict=True) if len(pair[1])]
    times = [run.times[end] for run, end in pairs if run.times is not None]
    run_index = np.repeat(np.arange(len(counts)), counts)
    X = Windows(
        [run.values for run in log.runs],
        run_index,
        np.concatenate(ends) - length + 1,
        length,
        log.sensor_names,
        lost,
        time=np.concatenate(times) if times else None,
        sampling_period=axis.period,
        target_names=log.target_names,
        settings=settings,
    )
    targets = [
        to_target_array(
            concatenate_columns(
                [run.targets[column].take(end, mode="clip") for run, end in pairs]
            )
        )
        for column in range(len(log.runs[0].targets))
    ]
    y = stack_columns(targets) if log.is_multi_target else next(iter(targets), None)
    return X, y, _get_run_names(log.runs)[run_index]


def _find_labelled_ends(
    run: Run, end: np.ndarray, step: int, is_continuous: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of each window's last sample, and whether it has all targets.

    A window without its continuous target moves to the first sample within the step
    that has one, so that `step` does not skip sparse laboratory values.
    """
    is_labelled = np.ones(max(map(len, run.targets), default=1), bool)
    for column in run.targets:
        if column.dtype.kind in "fO":
            is_labelled &= ~is_missing(column)
    if is_labelled.all() or len(is_labelled) == 1:
        return end, np.full(len(end), is_labelled.all())
    if is_continuous:
        labelled = np.append(np.flatnonzero(is_labelled), len(is_labelled) + step)
        next_labelled = labelled[np.searchsorted(labelled, end)]
        end = np.where(next_labelled < end + step, next_labelled, end)
    return end, is_labelled[end]


def _has_no_index_in_range(
    indices: np.ndarray, first: np.ndarray, stop: np.ndarray
) -> np.ndarray:
    """Return, per range [first, stop), whether it has none of the sorted `indices`."""
    return indices.searchsorted(first) == indices.searchsorted(stop)


def _apply_missing_policy(log: Log, run: Run, settings: WindowSettings) -> np.ndarray:
    """Return the indices of the samples that no window may hold."""
    incomplete = find_incomplete_samples(run)
    if incomplete.size and settings.missing == "impute":
        if np.isinf(run.values[incomplete]).any():
            run.values = np.where(np.isinf(run.values), np.nan, run.values)
        return incomplete[:0]
    if incomplete.size and settings.missing == "error":
        column = int(np.isfinite(run.values[incomplete[0]]).argmin())
        sensor = log.sensor_names[column] if log.sensor_names else column
        remedy = (
            "missing='hold' to repeat the last reading"
            if settings.resampling_period is None
            else "a longer max_hold to repeat the last reading"
        )
        raise ValueError(
            f"Run {run.name!r} has NaN or infinity in sensor {sensor!r} at "
            f"{log.describe_sample(run, incomplete[0])}. Pass {remedy}, missing='drop' "
            "to leave out such windows, or missing='impute' to let the model impute."
        )
    return incomplete


def _report_empty_runs(
    runs: list[Run], counts: list[int], length: int, lost: dict[str, int]
) -> None:
    """Warn about the runs without a window, or raise ValueError if that is all."""
    empty = [run for run, count in zip(runs, counts, strict=True) if not count]
    if not empty:
        return
    names = ", ".join(f"{run.name!r} ({len(run.values)} samples)" for run in empty[:20])
    message = (
        f"{len(empty)} run(s) are too short, or have too many gaps and missing values, "
        f"for a window of {length}: {names}."
    )
    if len(empty) == len(runs):
        raise ValueError(f"{message} Runs must be (time, sensors). Dropped: {lost}.")
    warnings.warn(f"{message} They are excluded.", stacklevel=4)


def _get_run_names(runs: list[Run]) -> np.ndarray:
    names = [run.name for run in runs]
    if not any(isinstance(name, tuple) for name in names):
        return np.array(names)
    # Grouping a table names every part by a tuple, even of one value.
    if all(isinstance(name, tuple) and len(name) == 1 for name in names):
        return np.array(names)[:, 0]
    return np.fromiter(names, object)
