"""The plot of attributions by sensor and time."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
from sklearn.base import BaseEstimator

from sknl._core.containers import InputData
from sknl._estimators.unwrap import get_direct_state
from sknl.inspection import attribute
from sknl.plot._display import LITERAL_TEXT, Display, get_display_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class AttributionDisplay(Display):
    """The sensors that contribute most to a prediction, and when in the window.

    Parameters
    ----------
    attributions : ndarray of shape (sensors, time)
        The contribution of each reading.
    names : list of str
        The sensor names.
    top : int, default=10
        The number of sensors to show.

    See Also
    --------
    sknl.inspection.attribute : Compute the attributions.

    Examples
    --------
    >>> import numpy as np
    >>> from sknl.plot import AttributionDisplay
    >>> display = AttributionDisplay(np.eye(2), ["flow", "level"]).plot()
    """

    def __init__(
        self, attributions: np.ndarray, names: Sequence[str], top: int = 10
    ) -> None:
        self.attributions, self.names, self.top = attributions, names, top

    @classmethod
    def from_estimator(
        cls,
        model: BaseEstimator,
        X: InputData,
        baseline: InputData,
        *,
        target: object = None,
        column: int | str | None = None,
        top: int = 10,
        ax: "Axes | None" = None,
    ) -> Self:
        """Plot the mean attribution over the rows of `X`.

        Parameters
        ----------
        model, X, baseline, target, column
            As in :func:`sknl.inspection.attribute`.
        top : int, default=10
            The number of sensors to show.
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on.

        Returns
        -------
        AttributionDisplay
        """
        spec = get_direct_state(model).input_spec
        mean = attribute(model, X, baseline, target=target, column=column).mean(0)
        names = get_display_names(spec.feature_names, spec.channel_count, "sensor")
        return cls(mean.reshape(spec.channel_count, -1), names, top).plot(ax)

    def _draw_axes(self, ax: "Axes") -> None:
        totals = self.attributions.sum(1)
        indices = np.argsort(-np.abs(totals))[: self.top]
        indices = indices[np.argsort(-totals[indices])]
        limit = np.abs(self.attributions[indices]).max() or 1
        image = ax.imshow(
            self.attributions[indices], "RdBu_r", vmin=-limit, vmax=limit, aspect="auto"
        )
        ax.figure.colorbar(image, label="contribution")
        labels = [f"{self.names[index]} ({totals[index]:+.2f})" for index in indices]
        ax.set_yticks(range(len(indices)), labels, **LITERAL_TEXT)
        ax.set(xlabel="sample in the window", ylabel="sensor (total)")
