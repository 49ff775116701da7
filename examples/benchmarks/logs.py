"""Leakage on random walks, the speed of make_windows, and the command's start-up time.

It takes about five minutes on one core. Run it with PYTHONPATH set to another release
and the argument "speed" to time that release's make_windows.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import sknl


def measure_speed():
    """Print the CPU time for 10,000 runs of 100 rows and 8 sensors."""
    rng = np.random.default_rng(0)
    times = pd.date_range("2024", periods=100, freq="s")
    frames = [
        pd.DataFrame(rng.normal(size=(100, 8)))
        .add_prefix("sensor")
        .assign(time=times, fault=["normal", "leak"][index % 2])
        for index in range(10_000)
    ]
    durations = []
    for _ in range(2):
        start = time.process_time()
        sknl.make_windows(frames, label="fault", time="time")
        durations.append(time.process_time() - start)
    print(f"make_windows on 10,000 frames: {min(durations):.2f} s")


def measure_leakage():
    """Print the accuracy on random walks whose labels are arbitrary, which is 0.5."""
    from sklearn.model_selection import cross_val_score

    scores = {"whole runs": [], "blocks of the only run": []}
    for seed in range(8):
        runs = np.random.default_rng(seed).normal(size=(8, 300, 4)).cumsum(axis=1)
        X, y, _ = sknl.make_windows(runs, np.arange(8) % 2, step=4)
        model = sknl.NLCNNClassifier(solver="closed_form", random_state=0)
        scores["whole runs"] += [*cross_val_score(model, X, y, cv=sknl.WindowSplit())]
        X, y = X[X.run < 2], y[X.run < 2]
        cv = sknl.WindowSplit(3, cut_runs=True)
        scores["blocks of the only run"] += [*cross_val_score(model, X, y, cv=cv)]
    for name, values in scores.items():
        print(f"WindowSplit, {name}: {np.mean(values):.3f}")


def run_command(*arguments, stdin=None):
    """Run the command line in a new process, and return its CPU time."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "sknl", *map(str, arguments)]
    subprocess.run(command, input=stdin, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure_start_up():
    """Print the CPU time of predict and monitor on one window, for a default model."""
    with tempfile.TemporaryDirectory() as directory:
        log_path, model_path = Path(directory, "log.csv"), Path(directory, "model.onnx")
        values = np.random.default_rng(0).normal(size=(400, 8))
        is_faulty = np.arange(400) >= 200
        log = pd.DataFrame(values + is_faulty[:, None]).add_prefix("sensor")
        log.assign(fault=is_faulty * 1).to_csv(log_path, index=False)
        run_command("fit", log_path, "--label", "fault", "--output", model_path)
        log[:32].to_csv(log_path, index=False)
        for name, arguments in [("predict", [log_path]), ("monitor", [])]:
            seconds = min(
                run_command(name, model_path, *arguments, stdin=log_path.read_bytes())
                for _ in range(5)
            )
            print(f"sknl {name}: {seconds:.2f} s")


if __name__ == "__main__":
    measurements = {
        "speed": measure_speed,
        "leakage": measure_leakage,
        "start-up": measure_start_up,
    }
    for key in sys.argv[1:] or measurements:
        measurements[key]()
