"""
What exponents does the network learn?
======================================

Every exponent starts at 1, where the network is an ordinary one. This shows their
distribution after training on a reactor, beside the loss. Every fourth window is
used, to keep the example quick.
"""

from matplotlib import pyplot

from sknl import NLCNNClassifier, make_windows
from sknl.datasets import make_reactor_faults
from sknl.plot import ExponentDisplay, TrainingCurveDisplay

train, valid = make_reactor_faults(), make_reactor_faults(2, random_state=1)
X, y, _ = make_windows(train.runs, train.labels, step=4)
X_val, y_val, _ = make_windows(valid.runs, valid.labels, step=4)
model = NLCNNClassifier(solver="gradient", max_epochs=8, random_state=0)
model.fit(X, y, X_val=X_val, y_val=y_val)

figure, (left, right) = pyplot.subplots(1, 2, figsize=(10, 4), layout="constrained")
ExponentDisplay.from_estimator(model, ax=left)
TrainingCurveDisplay.from_estimator(model, ax=right)
pyplot.show()
