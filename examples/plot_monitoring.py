"""
Monitoring from healthy data alone
==================================

A detector learns from healthy runs of a simulated reactor. In a new run, the cooling
jacket fouls at sample 100. The score crosses the threshold, and the contributions
show which sensors deviate.
"""

from matplotlib import pyplot

from sknl import NoveltyDetector, make_windows
from sknl.datasets import make_reactor_faults

data = make_reactor_faults(runs_per_fault=8)
healthy = [data.runs[index] for index in (data.faults == "normal").nonzero()[0]]
X, _, _ = make_windows(healthy, sensors=data.sensor_names)
detector = NoveltyDetector(false_alarm_rate=0.01).fit(X)

new = make_reactor_faults(runs_per_fault=1, onset=100, random_state=1)
run = new.runs[new.fault_names.index("jacket fouling")]
X_new, _, _ = make_windows([run], sensors=new.sensor_names)
last_sample = X_new.start + X_new.shape[2] - 1

figure, (score_axes, contribution_axes) = pyplot.subplots(
    2, sharex=True, figsize=(8, 5), layout="constrained"
)
score_axes.plot(last_sample, -detector.score_samples(X_new), label="novelty")
score_axes.axhline(-detector.offset_, color="C3", label="threshold")
score_axes.axvline(new.onset, color="gray", linestyle=":", label="fault onset")
score_axes.set_ylabel("minus the score")
score_axes.legend()
mesh = contribution_axes.pcolormesh(
    last_sample, new.sensor_names, detector.compute_contributions(X_new).T
)
contribution_axes.set_xlabel("sample")
figure.colorbar(mesh, ax=contribution_axes, label="contribution")
pyplot.show()
