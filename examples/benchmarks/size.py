"""Time and memory on a long memory-mapped log of 52 sensors, in windows of 32.

python examples/benchmarks/size.py ROWS [--hbfn]

Run it once for each size, since the peak of memory belongs to the process.
"""

import argparse
import resource
import tempfile
from pathlib import Path

import numpy as np
from common import time_call

from sknl import HBFNClassifier, NLCNNClassifier, make_windows


def get_peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def main(row_count, estimator_type):
    model = estimator_type(max_epochs=1)
    NLCNNClassifier(max_epochs=1).fit(np.eye(4), [0, 1, 0, 1])  # Loads the libraries.
    library_memory, rng = get_peak_gigabytes(), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as directory:
        log = np.lib.format.open_memmap(
            Path(directory, "log.npy"), "w+", "f4", (row_count, 52)
        )
        runs = np.array_split(log, row_count // 10_000)
        for index, run in enumerate(runs):
            run[:] = rng.standard_normal(run.shape, "f4") + np.eye(52)[index % 10]
        X, y, _ = make_windows(runs, np.arange(len(runs)) % 10)
        fit, predict = time_call(model.fit, X, y), time_call(model.predict, X)
    extra = get_peak_gigabytes() - library_memory - log.nbytes / 1e9
    print(f"{row_count:,}: fit {fit:.0f} s, predict {predict:.0f} s, {extra:.2f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int)
    parser.add_argument("--hbfn", action="store_true")
    args = parser.parse_args()
    main(args.rows, HBFNClassifier if args.hbfn else NLCNNClassifier)
