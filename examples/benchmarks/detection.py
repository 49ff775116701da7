"""Detection after training on healthy data alone, with default settings.

python examples/benchmarks/detection.py

It reads Tennessee Eastman, SKAB and the development servers from SKNL_DATA, and takes
about two minutes on one core.
"""

import warnings

import numpy as np
import pandas as pd
from common import (
    UNDETECTABLE_FAULTS,
    get_data_directory,
    load_or_measure,
    print_results,
)
from sklearn.decomposition import PCA
from sklearn.metrics import average_precision_score, f1_score
from sklearn.preprocessing import StandardScaler

from sknl import FailedSensorWarning, NoveltyDetector, make_windows
from sknl.datasets import fetch_tennessee_eastman

LENGTH = 32
SKAB_TRAINING_ROW_COUNT = 400


def cut_windows(run):
    return make_windows([run], length=LENGTH)[0]


def fit_detector(run, false_alarm_rate=0.01):
    """Return a function from a run to the alarm margin of its rows from LENGTH on."""
    detector = NoveltyDetector(false_alarm_rate=false_alarm_rate).fit(cut_windows(run))
    return lambda new_run: -detector.decision_function(cut_windows(new_run))


def fit_pca(run, false_alarm_rate=0.01):
    """Like `fit_detector`, with PCA's T² and Q statistics averaged over 8 rows."""
    scaler = StandardScaler().fit(run)
    pca = PCA(0.9, svd_solver="full").fit(scaler.transform(run))

    def compute_statistics(new_run):
        z = scaler.transform(new_run)
        components = pca.transform(z)
        hotelling = (components**2 / pca.explained_variance_).sum(axis=1)
        squared_error = ((z - pca.inverse_transform(components)) ** 2).sum(axis=1)
        statistics = pd.DataFrame({"T2": hotelling, "Q": squared_error})
        return statistics.rolling(8).mean().to_numpy()[LENGTH - 1 :]

    limits = np.quantile(compute_statistics(run), 1 - false_alarm_rate / 2, axis=0)
    return lambda new_run: (compute_statistics(new_run) / limits).max(axis=1) - 1


def evaluate_tennessee_eastman(fit, runs, faults, onset):
    train = fetch_tennessee_eastman()
    compute_margins = fit(train.runs[list(train.faults).index(0)])
    margins = np.array([compute_margins(run) for run in runs])
    faults, first_faulty = np.asarray(faults), onset - LENGTH + 1
    normal = np.append(margins[faults == 0], margins[faults > 0, :first_faulty])
    faulty = margins[:, first_faulty:]
    return {
        "detected at 1%": (faulty[faults > 0] > np.quantile(normal, 0.99)).mean(),
        "false alarms": (normal > 0).mean(),
        "detectable faults detected": (
            faulty[~np.isin(faults, UNDETECTABLE_FAULTS)] > 0
        ).mean(),
    }


def evaluate_test_runs(fit):
    test = fetch_tennessee_eastman("test")
    return evaluate_tennessee_eastman(fit, test.runs, test.faults, test.onset)


def evaluate_validation_runs(fit):
    data = np.load(get_data_directory() / "tennessee_eastman_validation.npz")
    return evaluate_tennessee_eastman(fit, data["runs"], data["fault"], 160)


def evaluate_skab(fit, false_alarm_rate):
    alarms, labels = [], []
    for path in sorted((get_data_directory() / "skab").glob("*/[0-9]*.csv")):
        log = pd.read_csv(path, sep=";", index_col="datetime")
        run = log.drop(columns=["anomaly", "changepoint"]).to_numpy()
        compute_margins = fit(run[:SKAB_TRAINING_ROW_COUNT], false_alarm_rate)
        alarms.append(compute_margins(run[SKAB_TRAINING_ROW_COUNT - LENGTH + 1 :]) > 0)
        labels.append(log["anomaly"].to_numpy()[SKAB_TRAINING_ROW_COUNT:] > 0)
    alarms, labels = np.concatenate(alarms), np.concatenate(labels)
    return {"F1": f1_score(labels, alarms), "false alarms": alarms[~labels].mean()}


def evaluate_servers(fit):
    precisions, false_alarm_rates = {}, []
    for path in sorted(
        (get_data_directory() / "development" / "servers").glob("*.npz")
    ):
        data = np.load(path)
        margins = np.nan_to_num(fit(data["train"])(data["test"]), posinf=1e30)
        labels = data["labels"][LENGTH - 1 :] > 0
        precisions[path.stem] = average_precision_score(labels, margins)
        false_alarm_rates.append((margins[~labels] > 0).mean())
    return precisions | {
        "mean average precision": np.mean(list(precisions.values())),
        "false alarms": np.mean(false_alarm_rates),
    }


EVALUATIONS = {
    "Tennessee Eastman": (evaluate_test_runs,),
    "Tennessee Eastman validation": (evaluate_validation_runs,),
    "SKAB, 1% requested": (evaluate_skab, 0.01),
    "SKAB, 5% requested": (evaluate_skab, 0.05),
    "servers": (evaluate_servers,),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", FailedSensorWarning)
    for data_name, (evaluate, *arguments) in EVALUATIONS.items():
        for model_name, fit in [("NoveltyDetector", fit_detector), ("PCA", fit_pca)]:
            name = f"{data_name}, {model_name}"
            print_results(
                name, [load_or_measure("detection", name, evaluate, fit, *arguments)]
            )
