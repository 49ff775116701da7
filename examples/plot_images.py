"""
Classifying images
==================

This example inspects simulated surfaces for scratches and pits. It trains the built-in
backbone, which works offline. For photographs, a pretrained backbone is far more
accurate; see :doc:`../guide/images`.
"""

import numpy as np
from matplotlib import pyplot

from sknl import HBFNClassifier

rng = np.random.default_rng(0)
y = np.tile(["intact", "scratch", "pit"], 100)
X = rng.normal(150, 12, (len(y), 1, 20, 20))
for image, label in zip(X[:, 0], y, strict=True):
    row, column = rng.integers(2, 12, 2)
    height, width = {"intact": (0, 0), "scratch": (1, 8), "pit": (3, 3)}[label]
    image[row : row + height, column : column + width] -= 50
X = X.astype(np.uint8)

model = HBFNClassifier(max_epochs=8, random_state=0).fit(X[:210], y[:210])
print(f"Accuracy on new images: {model.score(X[210:], y[210:]):.2f}")

figure, axes = pyplot.subplots(1, 6, figsize=(9, 1.9), layout="constrained")
for ax, image, label in zip(axes, X[-6:], model.predict(X[-6:]), strict=True):
    ax.imshow(image[0], "gray", vmin=70, vmax=200)
    ax.set(title=label, xticks=[], yticks=[])
pyplot.show()
