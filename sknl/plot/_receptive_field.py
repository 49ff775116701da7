"""The plot of the receptive fields of hyper basis neurons."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from sknl._estimators.unwrap import get_direct_state, get_final_estimator
from sknl.plot._display import LITERAL_TEXT, Display, get_display_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class ReceptiveFieldDisplay(Display):
    """The outline of each neuron's receptive field in the plane of two features.

    Parameters
    ----------
    outlines : ndarray of shape (neurons, points, 2)
        The points of each outline.
    centres : ndarray of shape (neurons, 2)
        The centre of each neuron.
    names : pair of str
        The names of the two features.
    points : ndarray of shape (n, 2), default=None
        Rows to draw beneath the outlines.
    y : ndarray of shape (n,), default=None
        The labels of `points`.

    See Also
    --------
    sknl.HBFNClassifier : The estimator whose neurons are drawn.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from sknl import HBFNClassifier
    >>> from sknl.plot import ReceptiveFieldDisplay
    >>> X, y = make_moons(random_state=0)
    >>> model = HBFNClassifier(n_neurons=4, max_epochs=2, random_state=0).fit(X, y)
    >>> ReceptiveFieldDisplay.from_estimator(model, X, y).centres.shape
    (4, 2)
    """

    def __init__(
        self,
        outlines: np.ndarray,
        centres: np.ndarray,
        names: Sequence[str],
        points: np.ndarray | None = None,
        y: ArrayLike | None = None,
    ) -> None:
        self.outlines, self.centres, self.names = outlines, centres, names
        self.points, self.y = points, y

    @classmethod
    def from_estimator(
        cls,
        model: BaseEstimator,
        X: ArrayLike | None = None,
        y: ArrayLike | None = None,
        *,
        features: Sequence[int] = (0, 1),
        level: float = 1.0,
        ax: "Axes | None" = None,
    ) -> Self:
        """Plot the section of each receptive field through its centre.

        Parameters
        ----------
        model : estimator
            An HBFNClassifier or HBFNRegressor fitted on vectors, without a backbone.
        X : array-like of shape (n, features), default=None
            Rows to draw beneath the outlines.
        y : array-like of shape (n,), default=None
            The labels of `X`.
        features : pair of int, default=(0, 1)
            The indices of the two features.
        level : float, default=1.0
            The squared distance from the centre at which the outline is drawn.
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on.

        Returns
        -------
        ReceptiveFieldDisplay
        """
        state, pair = get_direct_state(model), list(features)
        estimator, spec = get_final_estimator(model, "centres_"), state.input_spec
        if not spec.layout.is_tabular or estimator.backbone is not None:
            raise ValueError(
                "Receptive fields require a model fitted on vectors with backbone=None."
            )
        outlines = estimator.state_.network.head.compute_field_outlines(pair, level)
        names = get_display_names(spec.feature_names, spec.channel_count, "feature")
        points = None if X is None else np.asarray(state.validate_input(X))[:, pair]
        pair_names = [names[index] for index in pair]
        centres = estimator.centres_[:, pair]
        return cls(np.asarray(outlines), centres, pair_names, points, y).plot(ax)

    def _draw_axes(self, ax: "Axes") -> None:
        if self.points is not None:
            self._draw_points(ax, self.points)
        ax.scatter(*self.centres.T, color="black", marker="+")
        if (
            self.points is not None
        ):  # Fix the limits before a wide outline extends them.
            ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
        ax.plot(*self.outlines.T, color="black", linewidth=0.8)
        ax.set_xlabel(self.names[0], **LITERAL_TEXT)
        ax.set_ylabel(self.names[1], **LITERAL_TEXT)

    def _draw_points(self, ax: "Axes", points: np.ndarray) -> None:
        y = np.zeros(len(points)) if self.y is None else np.asarray(self.y)
        if y.dtype.kind == "f" and (y % 1).any():  # The targets of a regressor.
            ax.figure.colorbar(
                ax.scatter(points[:, 0], points[:, 1], c=y, s=8), label="target"
            )
            return
        labels = np.unique(y)
        markers = [
            ax.scatter(points[y == label, 0], points[y == label, 1], s=8, alpha=0.6)
            for label in labels
        ]
        if self.y is not None:
            # legend() omits labels that begin with an underscore, so set them later.
            texts = ax.legend(markers, ["x"] * len(markers)).get_texts()
            for text, label in zip(texts, labels, strict=True):
                text.set(text=str(label), **LITERAL_TEXT)
