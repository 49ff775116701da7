"""
What does each flip do to a window?
===================================

The paper names three flips, but the figure that defines them is missing. These are
sknl's definitions, on a window of three sensors and eight samples.
"""

import numpy as np
from matplotlib import pyplot

from sknl import FlipAugmenter

window = np.arange(24).reshape(1, 3, 8)
windows = {"original": window} | {
    kind: FlipAugmenter(kind, p=1, block_size=4).fit_transform(window)
    for kind in ("left_right", "blockwise", "bidirectional")
}

figure, axes = pyplot.subplots(2, 2, figsize=(8, 4), layout="constrained")
for ax, (title, (values,)) in zip(axes.flat, windows.items(), strict=True):
    ax.imshow(values % 8, "Blues", vmax=14)
    for (sensor, time), value in np.ndenumerate(values.astype(int)):
        ax.text(
            time, sensor, f"{'abc'[value // 8]}{value % 8}", ha="center", va="center"
        )
    ax.set(title=title, xlabel="time", ylabel="sensor", xticks=[], yticks=[])
pyplot.show()
