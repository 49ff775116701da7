"""
Runs, windows and labels
========================

A window is a block of consecutive samples of one run. Its label is the state at its
last sample, so a window that ends just after the onset of a fault is faulty.
"""

import numpy as np
from matplotlib import pyplot

from sknl import make_windows

time = np.arange(100)
run = np.random.default_rng(0).normal([0, 3, 6], 0.25, (100, 3))
run[60:, 1] -= np.linspace(0.8, 2, 40)
X, y, _ = make_windows([run], [np.where(time < 60, "normal", "leak")], length=24)

figure, ax = pyplot.subplots(figsize=(8, 3.2), layout="constrained")
ax.plot(run, color="0.25", linewidth=1)
ax.axvline(59.5, color="C3", linestyle=":")
ax.text(60.5, 4.2, "the leak begins", color="C3")
for index, color in [(8, "C0"), (44, "C3")]:
    first, last = X.start[index], X.start[index] + X.shape[2] - 1
    ax.axvspan(first, last, color=color, alpha=0.15)
    ax.text((first + last) / 2, 7.3, f'X[{index}], y = "{y[index]}"', ha="center")
ax.set_yticks([0, 3, 6], ["sensor 0", "sensor 1", "sensor 2"])
ax.set(xlabel="sample", ylim=(-1, 8.2), title="One run, and two of its windows")
pyplot.show()
