"""The plot of the learned exponents."""

from typing import TYPE_CHECKING, Self

import numpy as np
from sklearn.base import BaseEstimator

from sknl._estimators.unwrap import get_final_estimator
from sknl.plot._display import Display

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class ExponentDisplay(Display):
    """The distribution of each layer's exponents; for matrices, of their diagonals.

    Parameters
    ----------
    exponents : list of 1-D ndarray
        The exponents of each layer.

    See Also
    --------
    sknl.NLCNNClassifier : Its ``exponents_`` attribute holds the values.

    Examples
    --------
    >>> import numpy as np
    >>> from sknl.plot import ExponentDisplay
    >>> display = ExponentDisplay([np.linspace(0.5, 2, 9)]).plot()
    """

    def __init__(self, exponents: list[np.ndarray]) -> None:
        self.exponents = exponents

    @classmethod
    def from_estimator(cls, model: BaseEstimator, *, ax: "Axes | None" = None) -> Self:
        """Plot the exponents of a fitted model.

        Parameters
        ----------
        model : estimator
            A model that ends in NLCNNClassifier or NLCNNRegressor.
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on.

        Returns
        -------
        ExponentDisplay
        """
        estimator = get_final_estimator(model, "exponents_")
        structure = estimator.get_params().get("structure")
        layers = []
        for exponents in estimator.exponents_:
            if structure == "bilinear":
                exponents = np.einsum("fii,fjj->fij", *exponents)
            elif structure == "full":
                exponents = np.einsum("fii->fi", exponents)
            layers.append(exponents.ravel())
        return cls(layers).plot(ax)

    def _draw_axes(self, ax: "Axes") -> None:
        fractions = np.linspace(0, 1, 201)
        for depth, values in enumerate(self.exponents, 1):
            ax.plot(np.quantile(values, fractions), fractions, label=f"layer {depth}")
        ax.axvline(1, color="0.4", linestyle=":", label="ordinary convolution")
        ax.set(xlabel="exponent", ylabel="cumulative fraction of the layer")
        ax.legend(frameon=False)
