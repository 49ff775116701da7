"""Error, interval coverage and fit time of NLCNNRegressor on three problems.

The defaults were selected on these problems, so the results are development figures.
The classifier is timed on the same X, with the targets in five quantile bins.
"""

import time
from typing import NamedTuple

import numpy as np
from common import SEEDS, get_data_directory, load_or_measure, print_results
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sknl import NLCNNClassifier, NLCNNRegressor, make_windows

MAX_REMAINING_LIFE = 125


class Problem(NamedTuple):
    X_train: object
    y_train: np.ndarray
    X_test: object
    y_test: np.ndarray


def get_path(name):
    return get_data_directory() / "development" / "regression" / name


def load_engines(split):
    table = np.loadtxt(get_path(f"{split}_FD001.txt"))
    return [table[table[:, 0] == unit, 5:] for unit in np.unique(table[:, 0])]


def load_cmapss():
    """Return every training window, and the last window of each test engine."""
    runs = load_engines("train")
    remaining_cycles = [np.arange(len(run), dtype=float)[::-1] for run in runs]
    X, y, _ = make_windows(runs, remaining_cycles, length=30)
    return Problem(
        X,
        y.clip(max=MAX_REMAINING_LIFE),
        np.stack([run[-30:].T for run in load_engines("test")]),
        np.loadtxt(get_path("RUL_FD001.txt")).clip(max=MAX_REMAINING_LIFE),
    )


def load_debutanizer():
    """Return the windows of the first 70% of the rows, and those of the rest."""
    table = np.loadtxt(get_path("debutanizer.csv"), delimiter=",", skiprows=1)
    train, test = (
        make_windows([part[:, :7]], [part[:, 7]], length=32)[:2]
        for part in np.split(table, [int(0.7 * len(table))])
    )
    return Problem(*train, *test)


def load_flood():
    with np.load(get_path("FloodModeling1.npz")) as arrays:
        return Problem(*(arrays[name] for name in Problem._fields))


def compute_scores(y, predictions):
    rmse = root_mean_squared_error(y, predictions)
    return {"rmse": rmse, "r2": r2_score(y, predictions)}


def measure_fit_time(model, X, y):
    """Fit `model`, and return the processor time in seconds."""
    start = time.process_time()
    model.fit(X, y)
    return time.process_time() - start


def measure_regressor(problem, seed):
    model = NLCNNRegressor(random_state=seed)
    fit_seconds = measure_fit_time(model, problem.X_train, problem.y_train)
    results = compute_scores(problem.y_test, model.predict(problem.X_test))
    for percent in (80, 90, 95):
        lower, upper = model.predict_interval(problem.X_test, percent / 100)
        is_covered = (lower <= problem.y_test) & (problem.y_test <= upper)
        results[f"coverage{percent}"] = is_covered.mean()
        results[f"width{percent}"] = (upper - lower).mean()
    return results | {"fit_seconds": fit_seconds}


def measure_classifier(problem):
    y, model = problem.y_train, NLCNNClassifier(random_state=0)
    labels = np.digitize(y, np.quantile(y, [0.2, 0.4, 0.6, 0.8]))
    return {"fit_seconds": measure_fit_time(model, problem.X_train, labels)}


def measure_baseline(problem, model):
    X_train, X_test = (
        np.asarray(X).reshape(len(X), -1) for X in (problem.X_train, problem.X_test)
    )
    predictions = model.fit(X_train, problem.y_train).predict(X_test)
    return compute_scores(problem.y_test, predictions)


def run_benchmark(name, problem):
    results = [
        load_or_measure(
            "regression", f"{name} {seed}", measure_regressor, problem, seed
        )
        for seed in SEEDS
    ]
    print_results(f"{name}, NLCNNRegressor", results)
    ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-2, 5, 15)))
    trees = ExtraTreesRegressor(max_features=0.1, min_samples_leaf=2, random_state=0)
    for method, measure, *arguments in [
        ("NLCNNClassifier", measure_classifier),
        ("ridge on raw windows", measure_baseline, ridge),
        ("extra trees on raw windows", measure_baseline, trees),
    ]:
        key = f"{name}, {method}"
        print_results(
            key, [load_or_measure("regression", key, measure, problem, *arguments)]
        )


if __name__ == "__main__":
    run_benchmark("C-MAPSS FD001", load_cmapss())
    run_benchmark("Debutanizer", load_debutanizer())
    run_benchmark("FloodModeling1", load_flood())
