"""
A soft sensor with a prediction interval
========================================

A simulated product quality follows a temperature with a delay, and falls when the flow
leaves its optimum. The laboratory measures it at every fifth sample. The regressor
estimates it at every sample, also after the temperature has left its training range.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.signal import lfilter

from sknl import NLCNNRegressor, make_windows

rng = np.random.default_rng(0)
log = lfilter([0.3], [1, -0.95], rng.normal(size=(4400, 3)), axis=0)
log[4200:, 0] += np.linspace(0, 8, 200)
temperature, flow, _ = log.T
quality = 90 + np.roll(temperature, 6) - np.abs(np.roll(flow, 3))
quality += rng.normal(0, 0.3, len(log))
laboratory = np.where(np.arange(len(log)) % 5 == 0, quality, np.nan)

X_train, y_train, _ = make_windows([log[:4000]], [laboratory[:4000]], length=16)
X_test, y_test, _ = make_windows([log[4000:]], [quality[4000:]], length=16)
model = NLCNNRegressor(max_epochs=10, random_state=0).fit(X_train, y_train)

# %%
# The interval is calibrated on blocks of the training log that were held out.

lower, upper = model.predict_interval(X_test, coverage=0.9)
coverage = np.mean((lower <= y_test) & (y_test <= upper))

time = np.arange(len(y_test))
_, axes = plt.subplots(figsize=(9, 4), layout="constrained")
axes.fill_between(time, lower, upper, alpha=0.3, label="90% interval")
axes.plot(time, model.predict(X_test), label="Prediction")
axes.plot(time, y_test, "k.", markersize=3, label="Measured quality")
axes.axhline(y_train.max(), color="gray", linestyle=":", label="Training maximum")
axes.set(xlabel="Sample", ylabel="Quality", title=f"Observed coverage: {coverage:.0%}")
axes.legend()
plt.show()
