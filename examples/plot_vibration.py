"""
Diagnose a bearing that was never seen
======================================

A damaged bearing produces impacts at a rate that depends on where the damage is, and
each impact excites a resonance of the housing. Another bearing has another resonance
and amplitude, so its spectrum is different. The rate of the impacts is the same, and
the envelope spectrum shows it.

This example simulates three bearings for training and a fourth for testing. It uses
``solver="closed_form"``, which fits in a few seconds; the default solver includes the
same features.
"""

import numpy as np
from matplotlib import pyplot
from scipy import signal
from sklearn.metrics import ConfusionMatrixDisplay

from sknl import NLCNNClassifier

SAMPLING_RATE, LENGTH = 12_000, 1024
IMPACT_RATES = {"healthy": None, "outer race": 105, "inner race": 160}
rng = np.random.default_rng(0)


def simulate_window(impact_rate, resonance, amplitude):
    """Return noise plus impacts, filtered by a resonance. Frequencies are in hertz."""
    excitation = 0.15 * rng.normal(size=LENGTH)
    if impact_rate is not None:
        period = SAMPLING_RATE / impact_rate * rng.uniform(0.99, 1.01)
        excitation[np.arange(rng.uniform(0, period), LENGTH, period).astype(int)] += 2
    response = signal.lfilter(*signal.iirpeak(resonance, 6, SAMPLING_RATE), excitation)
    return amplitude * (response + 0.02 * rng.normal(size=LENGTH))


def simulate_bearings(bearings):
    """Return 20 windows per condition for each (resonance, amplitude) pair."""
    cases = [(name, *bearing) for bearing in bearings for name in IMPACT_RATES] * 20
    X = [simulate_window(IMPACT_RATES[name], *bearing) for name, *bearing in cases]
    return np.array(X), np.array([name for name, *_ in cases])


X_train, y_train = simulate_bearings([(2000, 1.0), (2600, 2.0), (3200, 0.5)])
X_test, y_test = simulate_bearings([(4200, 3.0)])
model = NLCNNClassifier(solver="closed_form", random_state=0).fit(X_train, y_train)
print(f"Accuracy on the unseen bearing: {model.score(X_test, y_test):.2f}")

figure, axes = pyplot.subplots(1, 3, figsize=(13, 4), layout="constrained")
for label, X in (("training", X_train[1::9]), ("unseen", X_test[1::3])):
    envelope = np.sqrt(np.abs(signal.hilbert(X / X.std())))
    for ax, values in zip(axes, (X, envelope), strict=False):
        frequency, power = signal.periodogram(values, SAMPLING_RATE, "hann")
        ax.semilogy(frequency[1:], power.mean(0)[1:], label=f"{label} bearing")
axes[0].set(title="Spectrum of an outer race fault", xlabel="Hz", ylabel="Power")
axes[1].set(title="Envelope spectrum", xlabel="Hz", xlim=(0, 600), ylim=(1e-6, None))
axes[1].legend()
ConfusionMatrixDisplay.from_estimator(model, X_test, y_test, ax=axes[2], colorbar=False)
pyplot.show()
