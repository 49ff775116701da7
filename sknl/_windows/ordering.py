"""Sorting of table rows by time, and detection of timestamps that cannot be sorted."""

from collections.abc import Callable, Hashable

import numpy as np

from sknl._core.time import get_gap_limit, to_seconds
from sknl._windows.log import RowDescriber, format_time
from sknl._windows.tables import is_blank

#: A series with a larger fraction of backward steps is shuffled, not reset.
MAX_RESET_FRACTION = 0.1
#: A time range that a reset clock covers twice has about twice the usual row count.
MIN_RESET_DENSITY = 1.5


def sort_rows(
    series: np.ndarray,
    times: np.ndarray,
    contents: list[np.ndarray],
    get_run_name: Callable[[int], Hashable],
    describe_row: RowDescriber,
    allow_duplicates: bool,
) -> np.ndarray:
    """Return the row indices sorted by `series` and time, without exact repetitions.

    `series` identifies the run, or the run and tag, of each row. A row is a repetition
    if all `contents` columns are equal too. Other duplicate times raise ValueError
    unless `allow_duplicates`.
    """
    rows = np.arange(len(times))
    in_series = series[1:] == series[:-1]
    if (
        2 * (in_series & (times[1:] < times[:-1])).sum()
        > (in_series & (times[1:] != times[:-1])).sum()
    ):
        rows = rows[::-1]  # Newest first: equal times are in reverse order too.
    order = rows[np.lexsort([times[rows], series[rows]])]
    earlier, later = _find_duplicate_times(order, series, times)
    is_repetition = np.ones(len(later), bool)
    for column in contents:
        first, second = column[earlier], column[later]
        is_present = ~is_blank(first) & ~is_blank(second)
        is_repetition &= is_blank(first) == is_blank(second)
        is_repetition[is_present] &= first[is_present] == second[is_present]
    is_kept = np.ones(len(times), bool)
    is_kept[later[is_repetition]] = False
    rows, order = rows[is_kept[rows]], order[is_kept[order]]

    file_order = rows[np.argsort(series[rows], kind="stable")]
    edges = np.flatnonzero(np.diff(series[order], prepend=-1, append=-1))
    for index in np.unique(
        np.searchsorted(edges, np.flatnonzero(file_order != order), "right")
    ):
        series_rows = file_order[edges[index - 1] : edges[index]]
        if (reset := _find_clock_reset(times[series_rows])) is not None:
            before, after = series_rows[reset : reset + 2]
            raise ValueError(
                f"Run {get_run_name(before)!r} has duplicate timestamps or overlapping "
                f"times: the clock goes back from {format_time(times[before])} in "
                f"{describe_row(before)} to {format_time(times[after])} in "
                f"{describe_row(after)}. If daylight saving time ended, convert the "
                "times to UTC, as with tz_localize(zone, ambiguous='infer'). If a new "
                "run starts there, pass its column as `run`."
            )
    earlier, later = _find_duplicate_times(order, series, times)
    if len(later) and not allow_duplicates:
        raise ValueError(
            f"Run {get_run_name(later[0])!r} has duplicate timestamps with different "
            f"values, first at {format_time(times[later[0]])} in "
            f"{describe_row(earlier[0])} and {describe_row(later[0])}. Pass `run` if "
            "they belong to different runs, or `period` to keep the last one."
        )
    _validate_day_month_order(order, series, times, describe_row)
    return order


def _find_duplicate_times(
    order: np.ndarray, series: np.ndarray, times: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs of consecutive rows in `order` with equal series and time."""
    earlier, later = order[:-1], order[1:]
    is_equal = (series[earlier] == series[later]) & (times[earlier] == times[later])
    return earlier[is_equal], later[is_equal]


def _find_clock_reset(times: np.ndarray) -> int | None:
    """Return the index after which `times` cover a range for a second time, if any.

    Out-of-order rows fill a gap, so their range keeps the usual density of rows.
    """
    seconds = to_seconds(times).astype(float)
    steps = np.diff(seconds)
    resets = np.flatnonzero(steps < 0)
    if len(resets) > max(MAX_RESET_FRACTION * len(steps), 1) or len(steps) < 4:
        return None
    period, sorted_seconds = steps[steps >= 0], np.sort(seconds)
    period = np.median(period) or period.mean()
    for index in resets.tolist():
        first, last = seconds[index + 1], seconds[index]
        row_count = np.searchsorted(sorted_seconds, last, "right") - np.searchsorted(
            sorted_seconds, first
        )
        is_next_in_range = (
            index + 2 < len(seconds) and seconds[index + 2] < last + period / 2
        )
        is_dense = row_count * period >= MIN_RESET_DENSITY * (last - first + period)
        if is_next_in_range and is_dense and last - first > period / 2:
            return index
    return None


def _validate_day_month_order(
    order: np.ndarray, series: np.ndarray, times: np.ndarray, describe_row: RowDescriber
) -> None:
    """Raise ValueError if exchanging days and months closes a gap of about a month."""
    if times.dtype.kind != "M":
        return
    times = times[order]
    steps, in_series = to_seconds(np.diff(times)), np.diff(series[order]) == 0
    is_long = in_series & (steps > 27 * 86400)
    if not is_long.any():
        return
    years, months, days = (times.astype(f"M8[{unit}]") for unit in "YMD")
    day_index, month_index = (days - months).astype(int), (months - years).astype(int)
    if day_index.max() >= 12:
        return
    exchanged = (years.astype("M8[M]") + day_index).astype("M8[D]") + month_index
    exchanged_steps = to_seconds(np.diff(exchanged + (times - days)))
    limit = get_gap_limit(None, steps[in_series])
    is_gap_closed = (
        is_long & (steps > limit) & (exchanged_steps > 0) & (exchanged_steps <= limit)
    )
    if is_gap_closed.any():
        index = int(is_gap_closed.argmax())
        raise ValueError(
            f"Day and month appear to be swapped: the time jumps from "
            f"{format_time(times[index])} in {describe_row(order[index])} to "
            f"{format_time(times[index + 1])} in {describe_row(order[index + 1])}, but "
            "is continuous in the other order. Read the column as text and pass "
            "time_format, such as '%d/%m/%Y %H:%M:%S', or parse it with dayfirst=True."
        )
