"""Alarms per fault on SKAB, with and without the delays of AlarmPolicy.

Every third labelled file is held out, which gives 11 faults. It takes about a minute.

python examples/benchmarks/alarms.py
"""

import pandas as pd
from common import get_data_directory, load_or_measure

from sknl import AlarmPolicy, HBFNClassifier, NLCNNClassifier, make_windows
from sknl.metrics import diagnosis_report

POLICIES = {
    "no delay": None,
    "k=3": AlarmPolicy(on_delay=3, off_delay=1),
    "AlarmPolicy()": AlarmPolicy(),
}


def load_windows():
    paths = sorted((get_data_directory() / "skab").glob("*/[0-9]*.csv"))
    logs = [pd.read_csv(path, sep=";").drop(columns="changepoint") for path in paths]
    return make_windows(logs, label="anomaly", time="datetime")


def predict_test_files(estimator_type, X, y, is_test):
    model = estimator_type(random_state=0).fit(X[~is_test], y[~is_test])
    return model.predict(X[is_test]).tolist()


if __name__ == "__main__":
    X, y, _ = load_windows()
    is_test = X.run % 3 == 2
    for estimator_type in (NLCNNClassifier, HBFNClassifier):
        model_name, arguments = estimator_type.__name__, (estimator_type, X, y, is_test)
        predicted = load_or_measure(
            "alarms", model_name, predict_test_files, *arguments
        )
        for policy_name, policy in POLICIES.items():
            report = diagnosis_report(
                y[is_test], predicted, time=X[is_test], alarm=policy
            )
            overall = report["overall"]
            overall["alarms_per_fault"] = overall["alarms"] / overall["episodes"]
            figures = ", ".join(f"{key} {value:.3g}" for key, value in overall.items())
            print(f"{model_name}, {policy_name}: {figures}", flush=True)
