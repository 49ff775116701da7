"""Data, timing and resumable results for the benchmarks.

Each script caches its measurements in ``results/``. Delete its file to repeat them.
"""

import json
import os
import statistics
import time
from pathlib import Path

import numpy as np

from sknl import make_windows
from sknl.datasets import fetch_tennessee_eastman

SEEDS = (0, 1, 2)
#: Normal operation and the three faults that are nearly indistinguishable from it.
#: The metric "acc18" excludes these classes.
UNDETECTABLE_FAULTS = (0, 3, 9, 15)


def get_data_directory():
    return Path(os.environ["SKNL_DATA"])


def load_or_measure(script, name, measure, *args):
    """Return the result `name` of `script`; cache ``measure(*args)`` if absent."""
    file = Path(__file__).parent / "results" / f"{script}.jsonl"
    file.parent.mkdir(exist_ok=True)
    file.touch()
    stored = dict(map(json.loads, file.read_text().splitlines()))
    if name not in stored:
        stored[name] = measure(*args)
        with file.open("a") as lines:
            print(json.dumps([name, stored[name]], default=float), file=lines)
    return stored[name]


def print_results(name, results):
    """Print the mean and the standard deviation of each metric over `results`."""
    cells = []
    for key in results[0]:
        values = [result[key] for result in results]
        deviation = f" ± {statistics.stdev(values):.2g}" if len(values) > 1 else ""
        cells.append(f"{key} {statistics.fmean(values):.4g}{deviation}")
    print(f"{name}: {', '.join(cells)}", flush=True)


def time_call(function, *args, **kwargs):
    """Return the wall-clock time of one call of `function`, in seconds."""
    start = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start


def measure_median_ms(function, *args, seconds=2):
    """Return the median time of `function` in ms, after one warm-up call."""
    function(*args)
    times = []
    while sum(times) < seconds or len(times) < 3:
        times.append(time_call(function, *args))
    return 1e3 * statistics.median(times)


def load_tennessee_eastman():
    """Return every training window, and every fourth test window after the onset."""
    train, test = fetch_tennessee_eastman(), fetch_tennessee_eastman("test")
    names = {"sensors": train.sensor_names}
    X, y, _ = make_windows(train.runs, train.faults, **names)
    runs_after_onset = [run[test.onset :] for run in test.runs]
    return X, y, *make_windows(runs_after_onset, test.faults, step=4, **names)[:2]


def compute_accuracies(predicted, y):
    is_correct = predicted == y
    return {
        "acc22": is_correct.mean(),
        "acc18": is_correct[~np.isin(y, UNDETECTABLE_FAULTS)].mean(),
    }
