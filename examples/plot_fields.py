"""
What does a free ellipsoid add to an RBF network?
=================================================

A classic RBF neuron has a spherical receptive field. A hyper basis neuron rotates and
stretches its field, so one neuron per class separates two crossed clusters. So few
fields must change a lot, so their learning rate is raised.
"""

import numpy as np
from matplotlib import pyplot

from sknl import HBFNClassifier
from sknl.plot import ReceptiveFieldDisplay

y = np.arange(600) % 2
along, across = np.random.default_rng(0).normal(size=(2, 600))
X = np.c_[along + 0.2 * across, np.where(y, 1, -1) * (along - 0.2 * across)]

figure, axes = pyplot.subplots(1, 2, figsize=(10, 4.5), layout="constrained")
for ax, field in zip(axes, ["spherical", "full"], strict=True):
    model = HBFNClassifier(n_neurons=2, field=field, field_rate=0.05, random_state=0)
    model.fit(X[:400], y[:400])
    ReceptiveFieldDisplay.from_estimator(model, X, y, ax=ax)
    ax.set_title(f'field="{field}": accuracy {model.score(X[400:], y[400:]):.2f}')
pyplot.show()
