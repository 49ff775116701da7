"""The intermediate representation between the user's input and its windows."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from sknl._core.time import to_seconds

#: Returns the description of a row for error messages, such as "row 5 of 'a.csv'".
RowDescriber = Callable[[int], str]


@dataclass
class Run:
    """One experiment, batch or log file, in order of time.

    Attributes
    ----------
    name : hashable
    values : ndarray of shape (time, sensors)
        For a long table, the shape is (readings, 1).
    targets : list of ndarray
        Per target column, one value per sample or a single value for the run.
    times : ndarray or None
    table_rows : ndarray or None
        The row of the input table that each sample comes from.
    tags : ndarray or None
        For a long table, the sensor index of each reading; higher for a label tag.
    """

    name: Hashable
    values: np.ndarray
    targets: list[np.ndarray] = field(default_factory=list)
    times: np.ndarray | None = None
    table_rows: np.ndarray | None = None
    tags: np.ndarray | None = None

    @cached_property
    def steps(self) -> np.ndarray:
        """The time from each sample to the next, in seconds for datetimes."""
        if self.times is None:
            return np.empty(0)
        return to_seconds(self.times[1:] - self.times[:-1])


@dataclass
class Log:
    """All runs of one make_windows call.

    Attributes
    ----------
    runs : list of Run
    sensor_names, target_names : tuple of str or None
    is_multi_target : bool
        Whether y has a column axis.
    is_fully_labelled : bool
        Whether every target is known to be present, which saves a test per run.
    time_column : str or None
        The name of the time column, whether it was passed or detected.
    describe_row : callable
        Describes an entry of ``Run.table_rows``.
    """

    runs: list[Run]
    sensor_names: tuple[str, ...] | None
    target_names: tuple[str, ...] | None = None
    is_multi_target: bool = False
    is_fully_labelled: bool = False
    time_column: str | None = None
    describe_row: RowDescriber = "row {}".format

    @property
    def time_dtype(self) -> np.dtype | None:
        """The dtype of the timestamps, or None if there are none."""
        times = self.runs[0].times
        return None if times is None else times.dtype

    def describe_sample(self, run: Run, index: int) -> str:
        """Return the index of a sample, with its table row and time if it has them."""
        details = []
        if run.table_rows is not None:
            details.append(self.describe_row(int(run.table_rows[index])))
        if run.times is not None:
            details.append(format_time(run.times[index]))
        return f"sample {index}" + (f" ({', '.join(details)})" if details else "")


def format_time(time: np.generic) -> str:
    """Return a timestamp as text, without trailing zeros in the fraction."""
    return str(time).removesuffix(".000000000")


def concatenate_columns(parts: list[np.ndarray]) -> np.ndarray:
    """Concatenate arrays without converting numbers or datetimes to text."""
    parts = [part for part in parts if len(part)] or parts[:1]
    kinds = {part.dtype.kind for part in parts}
    if len(kinds) > 1 and not kinds <= set("biuf"):
        # datetime64[ns] would become integers.
        parts = [
            (part.astype("M8[us]") if part.dtype.kind == "M" else part).astype(object)
            for part in parts
        ]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
