"""Accuracy, calibration, robustness and fit time on Tennessee Eastman.

python examples/benchmarks/tennessee_eastman.py [--peers]
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import numpy as np
from common import (
    SEEDS,
    compute_accuracies,
    load_or_measure,
    load_tennessee_eastman,
    print_results,
    time_call,
)
from sklearn.base import BaseEstimator
from sklearn.ensemble import ExtraTreesClassifier

from sknl import (
    ExpAugmenter,
    FailedSensorWarning,
    HBFNClassifier,
    NLCNNClassifier,
    OnnxClassifier,
    Pipeline,
    to_onnx,
)


class WhitenedTrees(BaseEstimator):
    """Extra trees on statistics of the sensors, raw and whitened on normal data."""

    def __init__(self, random_state):
        self.random_state = random_state

    def fit(self, X, y):
        normal = np.concatenate(X[y == 0], axis=1)
        self.mean_, deviation = normal.mean(1, keepdims=True), normal.std(1)
        values, vectors = np.linalg.eigh(np.corrcoef(normal))
        self.whitening_ = vectors / np.sqrt(values + 1e-4) @ vectors.T / deviation
        self.trees_ = ExtraTreesClassifier(
            300, n_jobs=2, random_state=self.random_state
        )
        self.trees_.fit(self.compute_statistics(X), y)
        return self

    def compute_statistics(self, X):
        X = np.concatenate([X, self.whitening_ @ (X - self.mean_)], 1)
        deviations = np.c_[X.std(2), np.diff(X).std(2)]
        return np.c_[X.mean(2), np.log(deviations + 1e-9)]

    def predict(self, X):
        return self.trees_.predict(self.compute_statistics(X))


def compute_calibration_error(probabilities, y):
    """Return the expected calibration error over 15 equal bins."""
    confidence, is_correct = probabilities.max(1), probabilities.argmax(1) == y
    bins = np.minimum(confidence * 15, 14).astype(int)
    return np.abs(np.bincount(bins, confidence - is_correct)).sum() / len(y)


def add_sensor_errors(X, normal):
    """Return the windows with each type of sensor error, relative to `normal`."""
    rng = np.random.default_rng(0)
    center, deviation = normal.mean((0, 2))[:, None], normal.std((0, 2))[:, None]
    gain = 1 + 0.05 * rng.normal(size=center.shape)
    corrupted = {
        "gain": center + (X - center) * gain,
        "noise": X + 0.05 * deviation * rng.normal(size=X.shape),
    }
    rows, sensors = np.arange(len(X)), rng.integers(X.shape[1], size=len(X))
    for name, value in [
        ("zero", 0),
        ("sentinel", -9999),
        ("frozen", X[rows, sensors, :1]),
    ]:
        corrupted[name] = X.copy()
        corrupted[name][rows, sensors] = value
    return corrupted


def measure_sknl(model, X, y, X_test, y_test):
    result = {"fit s": time_call(model.fit, X, y)}
    probabilities = model.predict_proba(X_test)
    result |= compute_accuracies(probabilities.argmax(1), y_test)
    result["ECE"] = compute_calibration_error(probabilities, y_test)
    corrupted = add_sensor_errors(np.asarray(X_test), np.asarray(X[y == 0]))
    result |= {name: model.score(rows, y_test) for name, rows in corrupted.items()}
    with tempfile.TemporaryDirectory() as directory:
        to_onnx(model, path := Path(directory, "model.onnx"))
        exported = OnnxClassifier(path)
    difference = exported.predict_proba(X_test) - probabilities
    result["ONNX difference"] = np.abs(difference).max()
    result["ONNX zero"] = np.mean(exported.predict(corrupted["zero"]) == y_test)
    return result


def measure_peer(model, step, X, y, X_test, y_test):
    X, X_test = np.asarray(X), np.asarray(X_test)
    model.fit(X[::500], y[::500])  # Compilation is not part of the time.
    seconds = time_call(model.fit, X[::step], y[::step])
    return {"fit s": seconds} | compute_accuracies(model.predict(X_test), y_test)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--peers", action="store_true", help="needs the benchmarks extra"
    )
    peers = parser.parse_args().peers
    warnings.simplefilter("ignore", FailedSensorWarning)
    data = load_tennessee_eastman()

    def report_model(name, measure, create_arguments, seeds=SEEDS):
        results = [
            load_or_measure(
                "tennessee_eastman",
                f"{name} {seed}",
                measure,
                *create_arguments(seed),
                *data,
            )
            for seed in seeds
        ]
        print_results(name, results)

    report_model(
        "NLCNNClassifier",
        measure_sknl,
        lambda seed: [NLCNNClassifier(random_state=seed)],
    )
    report_model(
        "HBFNClassifier",
        measure_sknl,
        lambda seed: [HBFNClassifier(random_state=seed)],
        [0],
    )

    def create_pipeline(seed):
        steps = [ExpAugmenter(random_state=seed), NLCNNClassifier(random_state=seed)]
        return [Pipeline(steps)]

    report_model("Pipeline", measure_sknl, create_pipeline, [0])
    report_model(
        "extra trees", measure_peer, lambda seed: [WhitenedTrees(seed), 1], [0]
    )
    if peers:
        from aeon.classification import convolution_based as rockets

        for name, step in [
            ("MiniRocketClassifier", 1),
            ("MultiRocketHydraClassifier", 4),
        ]:
            peer = getattr(rockets, name)(n_jobs=2, random_state=0)
            report_model(
                name, measure_peer, lambda _, peer=peer, step=step: [peer, step], [0]
            )


if __name__ == "__main__":
    main()
