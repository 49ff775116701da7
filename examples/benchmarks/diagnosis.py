"""Unknown faults and attributions on Tennessee Eastman and the reactor.

python examples/benchmarks/diagnosis.py

It fits four classifiers to Tennessee Eastman and three small ones to the reactor.
"""

import warnings

import numpy as np
from common import load_or_measure, load_tennessee_eastman, print_results
from sklearn.metrics import roc_auc_score

from sknl import FailedSensorWarning, HBFNClassifier, NLCNNClassifier, make_windows
from sknl.datasets import make_reactor_faults
from sknl.inspection import attribute

UNKNOWN_FAULTS = [(2, 5, 11, 14, 17), (1, 6, 10, 13, 19), (4, 7, 8, 16, 20)]


def evaluate_unknown_faults(unknown_faults):
    X, y, X_test, y_test = load_tennessee_eastman()
    is_trained = ~np.isin(y, unknown_faults)
    is_known = ~np.isin(y_test, unknown_faults)
    # The novelty score does not depend on the closed-form ensemble.
    model = HBFNClassifier(solver="gradient", random_state=0)
    model.fit(X[is_trained], y[is_trained])
    scores = np.nan_to_num(model.score_samples(X_test), neginf=-1e30)
    result = {"AUROC": roc_auc_score(is_known, scores)}
    # The first half of the known test runs calibrates, and the second half evaluates.
    is_first_half, is_second_half = X_test.start < 400, X_test.start >= 432
    for name in ("from training", "calibrated"):
        is_flagged = model.is_unknown(X_test)
        result[f"false alarms {name}"] = is_flagged[is_known & is_second_half].mean()
        result[f"detected {name}"] = is_flagged[~is_known & is_second_half].mean()
        model.calibrate_threshold(X_test[is_known & is_first_half])
    return result


def evaluate_reactor(runs_per_fault):
    train = make_reactor_faults(runs_per_fault)
    test = make_reactor_faults(16, random_state=1)
    X, y, _ = make_windows(train.runs, train.faults)
    model = HBFNClassifier(solver="gradient", random_state=0).fit(X, y)
    is_flagged = model.is_unknown(make_windows(test.runs, step=8)[0])
    return {"false alarms at 5% requested": is_flagged.mean()}


def compute_top_attributions():
    X, y, X_test, y_test = load_tennessee_eastman()
    model, top_sensors = NLCNNClassifier(random_state=0).fit(X, y), {}
    for fault in (4, 6):
        windows = X_test[y_test == fault][::4]
        totals = attribute(model, windows, X[y == 0], target=fault).sum(2).mean(0)
        top_sensors[fault] = [
            (X.sensor_names[index], round(float(totals[index]), 2))
            for index in np.argsort(-totals)[:3]
        ]
    return top_sensors


if __name__ == "__main__":
    warnings.simplefilter("ignore", FailedSensorWarning)
    print(load_or_measure("diagnosis", "attribution", compute_top_attributions))
    for faults in UNKNOWN_FAULTS:
        name = f"without {faults}"
        print_results(
            name, [load_or_measure("diagnosis", name, evaluate_unknown_faults, faults)]
        )
    for run_count in (1, 2, 8):
        name = f"reactor, runs_per_fault={run_count}"
        print_results(
            name, [load_or_measure("diagnosis", name, evaluate_reactor, run_count)]
        )
