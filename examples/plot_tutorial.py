"""
Tutorial: from a CSV file to a deployed alarm
=============================================

This tutorial reads a log, trains a fault classifier, measures it on runs that it has
not seen, and runs the exported model on a stream of samples.

The log
-------

We first write a log of a simulated reactor, in place of one from your plant. Each
batch is a :term:`run`. It starts in normal operation, and may develop a fault.
"""

import tempfile
from pathlib import Path

import pandas as pd
from matplotlib import pyplot

import sknl
from sknl.datasets import make_reactor_faults
from sknl.metrics import diagnosis_report
from sknl.plot import AttributionDisplay, DiagnosisDisplay

directory = tempfile.TemporaryDirectory()
csv_path, model_path = (
    Path(directory.name, name) for name in ("log.csv", "model.onnx")
)

data = make_reactor_faults(runs_per_fault=12, onset=60)
log = pd.concat(
    pd.DataFrame(run, columns=data.sensor_names).assign(batch=batch, fault=labels)
    for batch, (run, labels) in enumerate(zip(data.runs, data.labels, strict=True))
)
log.insert(0, "timestamp", pd.date_range("2026-03-01", periods=len(log), freq="30s"))
log.to_csv(csv_path, index=False)

log = pd.read_csv(csv_path)
print(log.iloc[258:262, [0, 1, 3, -2, -1]])

# %%
# Windows
# -------
# The model reads :term:`windows <window>` of 16 minutes. We name the columns that are
# not sensors, and keep a quarter of the runs for testing.

X, y, batches = sknl.make_windows(
    log, label="fault", run="batch", time="timestamp", length="16min"
)
X_train, X_test, y_train, y_test = sknl.split_windows(X, y, test_size=0.25)
print(X_train, X_test, sep="\n")

# %%
# Training
# --------
# The defaults need no tuning. We limit the epochs and take every fourth window only to
# build this page quickly. A fault grows slowly, so its first windows look normal.

model = sknl.NLCNNClassifier(max_epochs=4, random_state=0)
model.fit(X_train[::4], y_train[::4])
print(f"Accuracy on unseen runs: {model.score(X_test, y_test):.3f}")

# %%
# Alarms
# ------
# Operators see alarms, not windows. The default policy turns the alarm on after five
# faulty windows, and off after sixty normal ones. The delay is in seconds.

policy = sknl.AlarmPolicy()
report = diagnosis_report(y_test, model.predict(X_test), time=X_test, alarm=policy)
columns = ["detection_delay", "missed", "alarms", "false_alarms"]
print(pd.DataFrame(report).T[columns].round())

# %%
# The upper plot follows one test run, and the lower one shows which sensors are the
# evidence for its diagnosis.

batch = X_test.run[y_test == "jacket fouling"][0]
X_run, y_run = X_test[X_test.run == batch], y_test[X_test.run == batch]
figure, (top, bottom) = pyplot.subplots(2, figsize=(8, 6), layout="constrained")
DiagnosisDisplay.from_estimator(model, X_run, y_run, alarm=policy, ax=top)
normal_windows = X_train[y_train == "normal"]
AttributionDisplay.from_estimator(model, X_run[-20:], normal_windows, ax=bottom)
pyplot.show()

# %%
# Deployment
# ----------
# The ONNX file holds the scaling, the model, the sensor names and the alarm policy.
# :class:`~sknl.LiveMonitor` takes one sample at a time, and needs no torch.

sknl.to_onnx(model, model_path, alarm=policy)
monitor = sknl.LiveMonitor(model_path, missing="impute")
for sample in log[log["batch"] == batch].to_dict("records"):
    diagnosis = monitor.push(sample, sample["timestamp"])
    if diagnosis and diagnosis.alarm:
        print(f"{sample['timestamp']}: alarm, {diagnosis.label}")
        break
directory.cleanup()

# %%
# :doc:`../guide/logs` covers gaps, missing values and other forms of table, and
# :doc:`../guide/monitoring` covers plants without labelled faults.
