"""The plot of the loss by epoch."""

from typing import TYPE_CHECKING, Self

import numpy as np
from sklearn.base import BaseEstimator

from sknl._estimators.unwrap import get_final_estimator
from sknl.plot._display import Display

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_HISTORY_KEYS = {"training": "train_loss", "validation": "valid_loss"}


class TrainingCurveDisplay(Display):
    """The loss in each epoch.

    Parameters
    ----------
    curves : dict
        Maps "training" and "validation" to arrays of (epoch, loss) rows.

    See Also
    --------
    sknl.NLCNNClassifier : Its ``history_`` attribute holds the values.

    Examples
    --------
    >>> import numpy as np
    >>> from sknl.plot import TrainingCurveDisplay
    >>> curves = {"training": np.array([[1, 0.9], [2, 0.4]])}
    >>> display = TrainingCurveDisplay(curves).plot()
    """

    def __init__(self, curves: dict[str, np.ndarray]) -> None:
        self.curves = curves

    @classmethod
    def from_estimator(cls, model: BaseEstimator, *, ax: "Axes | None" = None) -> Self:
        """Plot the training history of a fitted model.

        Parameters
        ----------
        model : estimator
            A model that ends in an sknl classifier or regressor.
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on.

        Returns
        -------
        TrainingCurveDisplay
        """
        history = get_final_estimator(model, "history_").history_
        curves = {
            name: np.array([(row["epoch"], row[key]) for row in history if key in row])
            for name, key in _HISTORY_KEYS.items()
        }
        curves = {name: rows for name, rows in curves.items() if len(rows)}
        if not curves:
            raise ValueError("history_ is empty: the model was not trained in epochs.")
        return cls(curves).plot(ax)

    def _draw_axes(self, ax: "Axes") -> None:
        for name, rows in self.curves.items():
            ax.plot(*rows.T, marker=".", label=name)
        ax.set(xlabel="epoch", ylabel="loss")
        ax.locator_params("x", integer=True)
        ax.legend(frameon=False)
