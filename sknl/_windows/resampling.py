"""Resampling to a regular grid, and pivoting of long tables, without look-ahead."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sknl._core.labels import is_missing
from sknl._core.time import to_seconds
from sknl._windows.log import Log, Run

#: Floating-point times within this fraction of a period of a grid point are on it.
GRID_TOLERANCE = 1e-4
#: A long table whose pivot has more cells per reading than this is not synchronous.
MAX_CELLS_PER_READING = 2


def estimate_reading_intervals(
    log: Log, sensor_count: int, *, in_time: bool
) -> np.ndarray:
    """Return each sensor's median interval between readings, in time or in samples.

    The interval is 0 for a sensor that has no two readings in one run.
    """
    intervals: list[list[np.ndarray]] = [[] for _ in range(sensor_count)]
    for run in log.runs:
        for parts, (rows, _) in zip(
            intervals, _iterate_readings(run, sensor_count), strict=True
        ):
            positions = run.times[rows] if in_time and run.times is not None else rows
            parts.append(to_seconds(positions[1:] - positions[:-1]))
    medians = np.zeros(sensor_count)
    for sensor, parts in enumerate(intervals):
        steps = np.concatenate(parts)
        if steps.any():
            medians[sensor] = np.quantile(steps[steps > 0], 0.5, method="lower")
    return medians


def resample_run(
    run: Run, period: float, gap_limit: float, hold_limits: np.ndarray
) -> Run:
    """Return `run` at the multiples of `period`, with the latest reading at each.

    The grid skips gaps above `gap_limit`, and the first points after a gap until every
    sensor has reported. A reading older than its sensor's `hold_limits` is NaN.
    """
    assert run.times is not None
    if not len(run.times):
        return replace(run, values=np.empty((0, len(hold_limits))), tags=None)
    cells, floors = _locate_on_grid(run.times, period)
    firsts = np.append(0, np.flatnonzero(run.steps > gap_limit) + 1)
    sizes = floors[np.append(firsts[1:], len(cells)) - 1] - cells[firsts] + 1
    segment_starts = np.repeat(cells[firsts], sizes)
    offsets = np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    grid = segment_starts + offsets
    values = np.full((len(grid), len(hold_limits)), np.nan, run.values.dtype)
    is_kept = np.ones(len(grid), bool)
    for sensor, (rows, readings) in enumerate(_iterate_readings(run, len(hold_limits))):
        if not len(rows):
            continue
        latest = np.searchsorted(cells[rows], grid, "right") - 1
        reading_cells = cells[rows][latest]
        has_reported = (latest >= 0) & (reading_cells >= segment_starts)
        is_current = has_reported & (grid - reading_cells <= hold_limits[sensor])
        values[is_current, sensor] = readings[latest[is_current]]
        is_kept &= has_reported | (offsets > hold_limits[sensor])
    grid = grid[is_kept]
    if run.times.dtype.kind in "Mm":
        times = (grid * round(period * 1e9)).view(run.times.dtype)
    else:
        times = grid * period
    return _build_run(run, values[is_kept], times, cells, grid)


def pivot_run(run: Run, sensor_count: int) -> Run:
    """Return a long `run` with one row per distinct time and one column per tag."""
    assert run.times is not None
    times, cells = np.unique(run.times, return_inverse=True)
    if len(times) * sensor_count >= MAX_CELLS_PER_READING * len(cells) > 0:
        raise ValueError(
            f"The tags of run {run.name!r} have different timestamps. Pass `period` to "
            "resample them to a common grid."
        )
    values = np.full((len(times), sensor_count), np.nan, run.values.dtype)
    for sensor, (rows, readings) in enumerate(_iterate_readings(run, sensor_count)):
        values[cells[rows], sensor] = readings
    return _build_run(run, values, times, cells, np.arange(len(times)))


def _iterate_readings(
    run: Run, sensor_count: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the rows and values of each sensor's readings.

    NaN is the absence of a reading in a wide table, and a bad reading in a long one.
    """
    if run.tags is None:
        for column in run.values.T:
            rows = np.flatnonzero(np.isfinite(column))
            yield rows, column[rows]
        return
    order = np.argsort(run.tags, kind="stable")
    edges = np.searchsorted(run.tags[order], np.arange(sensor_count + 1))
    for rows in np.split(order, edges)[1:-1]:
        yield rows, run.values[rows, 0]


def _locate_on_grid(times: np.ndarray, period: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of the next and of the previous multiple of `period`."""
    if times.dtype.kind in "Mm":
        floors, remainders = np.divmod(times.view(np.int64), round(period * 1e9))
        return floors + (remainders > 0), floors
    cells = np.ceil(times / period - GRID_TOLERANCE).astype(np.int64)
    return cells, np.floor(times / period + GRID_TOLERANCE).astype(np.int64)


def _build_run(
    run: Run, values: np.ndarray, times: np.ndarray, cells: np.ndarray, grid: np.ndarray
) -> Run:
    """Return a run with `values`, and with the targets of `run` moved to `grid`.

    A grid point takes the last target since the previous point, so that sparse targets
    survive, and otherwise the target of the latest row.
    """
    latest_rows = np.searchsorted(cells, grid, "right") - 1
    targets = []
    for column in run.targets:
        positions = np.where(is_missing(column), 0, np.arange(len(column)))
        labelled_rows = np.maximum.accumulate(positions)[latest_rows]
        targets.append(
            column[np.where(cells[labelled_rows] == grid, labelled_rows, latest_rows)]
        )
    table_rows = None if run.table_rows is None else run.table_rows[latest_rows]
    return Run(run.name, values, targets, times, table_rows)
