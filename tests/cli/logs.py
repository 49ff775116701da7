"""Log files and command invocation for the tests of the command line."""

import io
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest import mock

import numpy as np
import pandas as pd

from sknl._cli.main import main

#: A label and a sensor name that are markup in HTML and formulas in a spreadsheet.
FAULT, SENSOR = "=<b>leak$", "@<i>level"


class Result(NamedTuple):
    status: int
    stdout: str
    stderr: str


def run_sknl(*arguments, stdin=""):
    """Run the command line in this process."""
    stdout, stderr = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
    stream = io.TextIOWrapper(io.BytesIO(stdin.encode()))
    with (
        mock.patch("sys.stdin", stream),
        redirect_stdout(stdout),
        redirect_stderr(stderr),
    ):
        status = main([str(argument) for argument in arguments])
    stdout.flush()
    return Result(status, stdout.buffer.getvalue().decode(), stderr.getvalue())


def make_log(seed, row_count=80):
    """Return a log whose flow rises during every second block of 40 rows."""
    rng = np.random.default_rng(seed)
    is_faulty = np.arange(row_count) // 40 % 2 == 1
    return pd.DataFrame(
        {
            "timestamp": pd.date_range("2024-03-01", periods=row_count, freq="s"),
            "flow": (rng.normal(size=row_count) + 5 * is_faulty).round(3),
            SENSOR: rng.normal(size=row_count).round(3),
            "pressure": rng.normal(size=row_count).round(3),
            "fault": np.where(is_faulty, FAULT, "Normal"),
        }
    )


def make_long_log(seed, row_count=80):
    """Return asynchronous readings, with a sparse quality that follows the flow."""
    log = make_log(seed, row_count)
    log["fault"] = log["flow"].rolling(4).mean().where(log.index % 2 == 0)
    log[SENSOR] = log[SENSOR].where(log.index % 3 == 0)
    log = log.rename(columns={"fault": "quality"}).melt("timestamp").dropna()
    delays = np.random.default_rng(seed).integers(1, 400, len(log))
    log["timestamp"] -= pd.to_timedelta(delays, "ms")
    return log.sort_values("timestamp", ignore_index=True)


def write_log(path, log, **options):
    log.to_csv(path, index=False, **options)
    return path
