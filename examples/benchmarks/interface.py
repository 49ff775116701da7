"""Time and peak memory of every public function and method, at five extremes of shape.

python examples/benchmarks/interface.py [CASE ...]

Memory is the growth of the process during a call, as Linux reports it.
"""

import re
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from common import load_or_measure
from matplotlib import pyplot
from PIL import Image
from tabulate import tabulate

import sknl
from sknl import datasets, inspection, metrics, nn, plot

# windows, sensors, length, classes
CASES = {
    "small": (20, 1, 8, 2),
    "rows": (200_000, 4, 8, 2),
    "length": (200, 1, 10_000, 2),
    "sensors": (1000, 500, 32, 2),
    "classes": (4000, 4, 32, 200),
}


def read_megabytes(field):
    status = Path("/proc/self/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", status)[1]) / 1e3


class CostRecorder(dict):
    """A callable that records a function's time (s) and peak memory (MB) by name."""

    def __call__(self, function, *args, **kwargs):
        owner = getattr(function, "__self__", None)
        owner = owner if isinstance(owner, type | None) else type(owner)
        name = f"{owner.__name__}.{function.__name__}" if owner else function.__name__
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        initial_memory, start = read_megabytes("VmRSS"), time.perf_counter()
        result = function(*args, **kwargs)
        self[name] = (
            time.perf_counter() - start,
            read_megabytes("VmHWM") - initial_memory,
        )
        return result


def measure_windows(cost, row_count, sensors, length, classes):
    """Each class is a run of noise around its own levels, with its own tone."""
    rng, step = np.random.default_rng(0), max(length // 8, 1)
    samples = (row_count // classes - 1) * step + length
    tones = np.sin(rng.uniform(0.1, 3, (classes, 1, sensors)) * np.c_[:samples])
    runs = tones + rng.normal(size=(classes, 1, sensors)) + rng.normal(size=tones.shape)
    log = pd.DataFrame(np.concatenate(runs)).add_prefix("s").copy()
    log = log.assign(run=log.index // samples, fault=log.index // samples, t=log.index)
    columns = {"label": "fault", "run": "run", "time": "t"}
    columns["sensors"] = list(log.columns[:sensors])
    X, y, groups = cost(sknl.make_windows, log, None, length, step, **columns)

    def split_folds():
        return list(sknl.WindowSplit(2, cut_runs=True).split(X, y, groups))

    if row_count > 20:  # Fewer rows are insufficient for two folds.
        cost(split_folds)
    array = cost(X.__array__)
    for augmenter in (sknl.ExpAugmenter(), sknl.FlipAugmenter()):
        for method in (augmenter.fit, augmenter.fit_transform, augmenter.transform):
            cost(method, array)
    return X, y, groups


def measure_classifiers(cost, X, y):
    nlcnn, hbfn = sknl.NLCNNClassifier(), sknl.HBFNClassifier()
    for model in (nlcnn, hbfn):
        cost(model.set_params(random_state=0).fit, X, y)
        cost(model.predict_proba, X)
        cost(model.predict, X)
        cost(model.score, X, y)
        cost(model.partial_fit, X, y)
    for method in (
        hbfn.features,
        hbfn.nearest_centres,
        hbfn.score_samples,
        hbfn.is_unknown,
        hbfn.calibrate_threshold,
    ):
        cost(method, X)
    return nlcnn


def measure_files(cost, model, X, directory):
    cost(sknl.save, model, directory / "model.sknl")
    cost(sknl.load, directory / "model.sknl")
    cost(sknl.to_onnx, model, directory / "model.onnx")
    runtime = cost(sknl.OnnxClassifier, directory / "model.onnx")
    cost(runtime.predict_proba, X)
    cost(runtime.predict, X)
    monitor = cost(sknl.LiveMonitor, runtime)
    for sample in X[0].T:
        monitor.push(sample)
    cost(monitor.push, sample)


def measure_diagnosis(cost, model, X, y, groups):
    cost(metrics.diagnosis_report, y, np.roll(y, 5), groups)
    cost(inspection.attribute, model, X[-1:], X[y == 0])
    vectors = np.asarray(X)[:, 0, :2]
    fields = sknl.HBFNClassifier(max_epochs=1).fit(vectors, y)
    for display, *args in [
        (plot.DiagnosisDisplay, model, X[groups == 1], y[groups == 1]),
        (plot.AttributionDisplay, model, X[-1:], X[y == 0]),
        (plot.ExponentDisplay, model),
        (plot.TrainingCurveDisplay, model),
        (plot.ReceptiveFieldDisplay, fields, vectors),
    ]:
        pyplot.close(cost(display.from_estimator, *args).figure_)


def measure_layers(cost, X):
    x = torch.tensor(np.asarray(X[:32], "float32"))
    layer = cost(nn.convert_convolutions, torch.nn.Conv1d(x.shape[1], 64, 5))
    cost(layer.forward, x)
    cost(nn.freeze, layer, 10)
    cost(nn.NLConv2d(1, 8, 3, padding=1).forward, x[:, None])
    cost(nn.HyperBasis(x[0].numel(), 64).forward, x.flatten(1))


def measure_loaders(cost, row_count, directory):
    cost(datasets.make_reactor_faults, max(row_count // 2000, 1))
    cost(datasets.fetch_tennessee_eastman)
    (directory / "noise").mkdir()
    image = Image.effect_noise((640, 480), 20)
    for index in range(min(row_count, 1000)):
        image.save(directory / "noise" / f"{index}.jpg")
    cost(datasets.load_image_folder, directory)


def measure_case(shape):
    cost = CostRecorder()
    X, y, groups = measure_windows(cost, *shape)
    model = measure_classifiers(cost, X, y)
    with tempfile.TemporaryDirectory() as directory:
        measure_files(cost, model, X, Path(directory))
        measure_loaders(cost, len(X), Path(directory))
    measure_diagnosis(cost, model, X, y, groups)
    measure_layers(cost, X)
    return cost


if __name__ == "__main__":
    cases = sys.argv[1:] or list(CASES)
    table = {}
    for case in cases:
        costs = load_or_measure("interface", case, measure_case, CASES[case])
        for name, (seconds, memory) in costs.items():
            row = table.setdefault(name, {"call": name})
            row[case] = f"{seconds:.3f} s {memory:5.0f} MB"
    print(tabulate(table.values(), "keys", stralign="right"))
