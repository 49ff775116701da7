"""Prediction speed of the default Tennessee Eastman model, and scaling of diagnosis.

Times are CPU times of alternating calls. It takes about 2 minutes on one thread.

python examples/benchmarks/deployment.py
"""

import itertools
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

import numpy as np
import torch
from common import load_or_measure, load_tennessee_eastman, print_results
from layers import SHAPES, make_direct_formula, make_layer

from sknl import LiveMonitor, NLCNNClassifier, OnnxClassifier, to_onnx
from sknl._export.network import suppress_warnings
from sknl._runtime.session import open_session
from sknl.inspection import attribute
from sknl.metrics import diagnosis_report
from sknl.nn import freeze


def compare_cpu_ms(functions, call_count=1):
    """Return each function's median CPU time, over 9 alternating rounds of calls."""
    durations = {name: [] for name in functions}
    for _ in range(10):
        for name, function in functions.items():
            start = time.process_time()
            for _ in range(call_count):
                function()
            durations[name].append(1e3 * (time.process_time() - start) / call_count)
    # The first round is a warm-up.
    return {name: np.median(values[1:]) for name, values in durations.items()}


def measure_prediction():
    from aeon.classification.convolution_based import MiniRocketClassifier

    X, y, X_test, _ = load_tennessee_eastman()
    # The cost of a prediction does not depend on the duration of training.
    model = NLCNNClassifier(max_epochs=1, random_state=0).fit(X, y)
    peer = MiniRocketClassifier(random_state=0).fit(np.asarray(X[::40]), y[::40])
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.onnx")
        to_onnx(model, path)
        result = {"file MB": path.stat().st_size / 1e6}
        script = f"import sknl, time; sknl.LiveMonitor({str(path)!r}); "
        command = [sys.executable, "-c", script + "print(time.process_time())"]
        result["start s"] = float(subprocess.check_output(command))
        predictor = OnnxClassifier(path, n_threads=1)
    functions = {
        "MiniRocket": peer.predict,
        "onnxruntime": lambda rows: predictor.session.run(None, {"X": rows}),
        "OnnxClassifier": predictor.predict_outputs,
        "NLCNNClassifier": model.predict,
    }
    for row_count in (1, 200):  # The first 200 test windows are of normal operation.
        rows = np.asarray(X_test[:row_count])
        calls = {
            f"{name} ms for {row_count}": partial(predict, rows)
            for name, predict in functions.items()
        }
        result |= compare_cpu_ms(calls, call_count=40 if row_count == 1 else 1)
    return result | measure_monitor(predictor, X_test.runs[0])


def measure_monitor(predictor, run):
    """Return the time of a push and of one window in onnxruntime."""
    window = {"X": np.ascontiguousarray(run[:32].T[None])}
    names, start = predictor.sensor_names, datetime(2020, 1, 1)
    arrays = itertools.cycle(run)
    records = itertools.cycle([dict(zip(names, row, strict=True)) for row in run])
    times = (start + timedelta(minutes=3 * step) for step in itertools.count())
    array_monitor, record_monitor = LiveMonitor(predictor), LiveMonitor(predictor)
    calls = {
        "one window ms": lambda: predictor.session.run(None, window),
        "push array ms": lambda: array_monitor.push(next(arrays)),
        "push dict and datetime ms": lambda: record_monitor.push(
            next(records), next(times)
        ),
    }
    return compare_cpu_ms(calls, call_count=100)


class FunctionModule(torch.nn.Module):
    def __init__(self, layer, function):
        super().__init__()
        self.layer, self.forward = layer, function


def measure_layer():
    """Time the exported per-filter layer against its direct formula."""
    torch.manual_seed(0)
    layer = make_layer(SHAPES[0], "cpu", structure="elementwise")
    x, calls = torch.randn(64, 52, 32), {}
    for name, module in {
        "layer ms": freeze(layer, max_input=5),
        "direct formula ms": FunctionModule(layer, make_direct_formula(layer)),
    }.items():
        with suppress_warnings():
            program = torch.onnx.export(
                module.eval(), (x,), input_names=["X"], verbose=False
            )
        session = open_session(program.model_proto.SerializeToString(), n_threads=1)
        calls[name] = partial(session.run, None, {"X": x.numpy()})
    return compare_cpu_ms(calls)


def measure_attribution():
    calls, y = {}, np.arange(100) % 2
    for sensor_count in (50, 500):
        X = np.random.default_rng(0).normal(size=(100, sensor_count, 32))
        X[y == 1, 3] += 2
        model = NLCNNClassifier(max_epochs=1, random_state=0).fit(X, y)
        calls[f"ms for {sensor_count} sensors"] = partial(
            attribute, model, X[1:2], X[y == 0], n_orders=1
        )
    return compare_cpu_ms(calls)


def measure_report():
    calls, rng = {}, np.random.default_rng(0)
    for class_count in (10, 1000):
        y = np.repeat(np.arange(class_count), 20_000 // class_count)
        predicted = np.where(rng.random(len(y)) < 0.8, y, rng.permutation(y))
        calls[f"ms for {class_count} classes"] = partial(
            diagnosis_report, y, predicted, y
        )
    return compare_cpu_ms(calls)


if __name__ == "__main__":
    for name, measure in {
        "diagnosis_report": measure_report,
        "attribute": measure_attribution,
        "per-filter layer": measure_layer,
        "prediction": measure_prediction,
    }.items():
        print_results(name, [load_or_measure("deployment", name, measure)])
