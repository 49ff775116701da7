"""The classifiers that ucr.py and machines.py compare, and their measurement."""

import argparse
import time

import numpy as np
from common import load_or_measure, print_results
from scipy import fft, ndimage, signal
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sknl import HBFNClassifier, NLCNNClassifier

UNIT_EXPONENTS = {"learn_exponents": False, "exponents": 1.0}
ENVELOPE_BANDS = ((1 / 8, 1 / 4), (1 / 4, 1 / 2), (1 / 16, 1 / 2))


def compute_vibration_features(X):
    """Return each sensor's statistics, log power in 16 bands and envelope spectrum."""
    length = X.shape[2]
    centered = X - X.mean(2, keepdims=True)
    power = np.abs(fft.rfft(centered)[..., 1:]) ** 2
    bands = np.array_split(power, min(16, power.shape[2]), 2)
    columns = [X.mean(2), X.std(2), np.diff(X).std(2), X.min(2), X.max(2)]
    columns += [np.log(band.mean(2) + 1e-12) for band in bands]
    frequency, transform, total = fft.fftfreq(length), fft.fft(centered), 0
    for low, high in ENVELOPE_BANDS:
        envelope = np.abs(fft.ifft(transform * (low <= frequency) * (frequency < high)))
        envelope = np.sqrt(envelope / (envelope.mean(2, keepdims=True) + 1e-12) + 0.1)
        envelope -= envelope.mean(2, keepdims=True)
        spectrum = np.abs(fft.rfft(envelope * signal.get_window("hann", length)))
        spectrum = spectrum[..., 1 : length // 16 + 1]
        total += spectrum / (np.linalg.norm(spectrum, axis=2, keepdims=True) + 1e-12)
    envelope_features = np.sqrt(ndimage.maximum_filter1d(total, 3))
    return np.hstack([*columns, envelope_features.reshape(len(X), -1)])


def create_trees(seed):
    """Return extra trees on spectral and envelope features."""
    return make_pipeline(
        FunctionTransformer(compute_vibration_features),
        ExtraTreesClassifier(300, random_state=seed),
    )


def create_rocket(class_name, seed):
    """Return a classifier from aeon, with as many threads as torch uses."""
    import torch
    from aeon.classification import convolution_based

    classifier_type = getattr(convolution_based, class_name)
    classifier = classifier_type(n_jobs=torch.get_num_threads(), random_state=seed)
    # The first call compiles the transform, which must not count as fit time.
    X = np.random.default_rng(0).normal(size=(4, 1, 32))
    classifier.fit(X, np.arange(4) % 2).predict(X)
    return classifier


MODELS = {
    "default": lambda seed: NLCNNClassifier(random_state=seed),
    "closed_form": lambda seed: NLCNNClassifier(
        solver="closed_form", random_state=seed
    ),
    "gradient": lambda seed: NLCNNClassifier(solver="gradient", random_state=seed),
    "unit_exponents": lambda seed: NLCNNClassifier(random_state=seed, **UNIT_EXPONENTS),
    "closed_form_unit_exponents": lambda seed: NLCNNClassifier(
        solver="closed_form", random_state=seed, **UNIT_EXPONENTS
    ),
    "HBFNClassifier": lambda seed: HBFNClassifier(random_state=seed),
    "trees": create_trees,
    "MiniRocket": lambda seed: create_rocket("MiniRocketClassifier", seed),
    "MultiRocket-Hydra": lambda seed: create_rocket("MultiRocketHydraClassifier", seed),
}


def create_parser(description):
    """Return a parser with the options --models and --seed-count."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--models",
        nargs="+",
        choices=MODELS,
        default=["default", "closed_form"],
        help="MiniRocket and MultiRocket-Hydra need the benchmarks extra",
    )
    parser.add_argument("--seed-count", type=int, default=1)
    return parser


def measure_model(model_name, seed, file):
    """Return the test accuracy, the mean confidence and CPU times on one data set."""
    model = MODELS[model_name](seed)
    with np.load(file) as archive:
        data = dict(archive)
    start = time.process_time()
    model.fit(data["X_train"], data["y_train"])
    fit_seconds = time.process_time() - start
    probabilities = model.predict_proba(data["X_test"])
    return {
        "accuracy": np.mean(model.classes_[probabilities.argmax(1)] == data["y_test"]),
        "confidence": float(probabilities.max(1).mean()),
        "fit CPU s": fit_seconds,
        "fit and predict CPU s": time.process_time() - start,
    }


def compare_models(result_name, directory, options):
    """Print each model's figures on each .npz file in `directory`, and a summary."""
    for name in options.models:
        table = []
        for file in sorted(directory.glob("*.npz")):
            results = [
                load_or_measure(
                    result_name,
                    f"{name} {file.stem} {seed}",
                    measure_model,
                    name,
                    seed,
                    file,
                )
                for seed in range(options.seed_count)
            ]
            print_results(f"{name} on {file.stem}", results)
            table.append(results)
        print_results(
            name, [summarize_results(results) for results in zip(*table, strict=True)]
        )


def summarize_results(results):
    """Return the means of the scores and the medians of the times over data sets."""
    summary = {}
    for key in results[0]:
        statistic = np.median if key.endswith(" s") else np.mean
        summary[f"{statistic.__name__} {key}"] = statistic(
            [row[key] for row in results]
        )
    return summary
