"""The methods that all classifiers share."""

import itertools
from collections.abc import Sequence
from typing import ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from sknl._core import parameters
from sknl._core.containers import InputData
from sknl._core.unsupported import select_labels
from sknl._estimators.defaults import create_classification_task
from sknl._estimators.network_estimator import (
    NetworkEstimator,
    TrainingData,
    has_partial_fit,
)
from sknl._models.tasks import Loss, Task
from sknl._training.targets import ClassWeight, TargetColumns, TaskType, read_targets

CLASS_WEIGHT = parameters.require_option("balanced", None) | (
    parameters.require_instance(
        dict | list, "a dict, or a list of one per label column"
    )
)


class NetworkClassifier(ClassifierMixin, NetworkEstimator):
    """A network estimator for one or several label columns."""

    class_weight: ClassWeight
    _task_type: ClassVar[TaskType] = "classification"

    @property
    def classes_(self) -> np.ndarray | list[np.ndarray]:
        """The sorted labels, or a list of them for several label columns."""
        state = self.state_
        return list(state.classes) if state.is_multi_output else state.classes[0]

    @available_if(has_partial_fit)
    def partial_fit(
        self,
        X: InputData,
        y: ArrayLike,
        classes: ArrayLike | Sequence[ArrayLike] | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Make one pass over the rows, at a constant learning rate.

        An unfitted model estimates its scaling from the first 512 rows, which it stores
        until it has them all. After those, or after `fit`, the scaling is fixed.

        Classes that are absent from the stream are replayed from a bounded sample of
        training rows, which is saved with the model.

        Parameters
        ----------
        X : array-like
            As in `fit`; one row is enough. If the first call is a list of series,
            later ones may have any length.
        y : array-like of shape (n,) or (n, label columns)
            Class labels.
        classes : array-like, or list of one per label column, default=None
            The labels. The first call requires it. A later call adds any label of `y`
            or `classes` that is new, for a single label column.
        sample_weight : array-like of shape (n,), default=None
            The weight of each row in the loss.

        Returns
        -------
        self
        """
        if self.class_weight == "balanced":
            raise ValueError(
                "class_weight='balanced' needs all the labels at once, so partial_fit "
                "takes the weights as a dict."
            )
        if classes is None and not self.__sklearn_is_fitted__():
            raise ValueError("classes must be passed on the first call to partial_fit.")
        columns = None if classes is None else _read_classes(classes)
        if columns and self.__sklearn_is_fitted__():
            pairs = itertools.zip_longest(
                self.state_.classes, columns.columns, fillvalue=()
            )
            if any(set(fitted) - set(labels) for fitted, labels in pairs):
                raise ValueError(
                    f"`classes={classes!r}` must include the fitted classes, "
                    f"{self.classes_}."
                )
        return self._partial_fit(X, y, sample_weight, columns)

    def predict_proba(self, X: InputData) -> np.ndarray | list[np.ndarray]:
        """Return the probability of each class.

        Parameters
        ----------
        X : array-like
            Input of the form seen in training.

        Returns
        -------
        ndarray of shape (n, classes), or a list of one per label column
            Columns are in the order of ``classes_``. A row in which most sensors have
            failed is all zero.
        """
        blocks = self._predict_probabilities(X)
        return blocks if self.state_.is_multi_output else blocks[0]

    def predict(self, X: InputData) -> np.ndarray:
        """Return the most probable class.

        Parameters
        ----------
        X : array-like
            Input of the form seen in training.

        Returns
        -------
        ndarray of shape (n,) or (n, label columns)
            Labels of the type seen in training. A row in which most sensors have failed
            gets ``"<invalid>"``, or -1 among numbers.
        """
        state = self.state_
        labels = list(map(select_labels, state.classes, self._predict_probabilities(X)))
        if not state.is_multi_output:
            return labels[0]
        has_one_type = len({column.dtype.kind for column in labels}) == 1
        return np.stack(labels, 1, dtype=None if has_one_type else object)

    def score(
        self, X: InputData, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the fraction of rows whose labels are all predicted correctly.

        Parameters
        ----------
        X : array-like
            Input of the form seen in training.
        y : array-like of shape (n,) or (n, label columns)
            The true labels.
        sample_weight : array-like of shape (n,), default=None
            The weight of each row.

        Returns
        -------
        float
        """
        if not self.state_.is_multi_output:
            return super().score(X, y, sample_weight)
        predicted = self.predict(X)
        expected = read_targets(y, len(predicted), self._task_type).columns
        is_correct = [a == b for a, b in zip(predicted.T, expected, strict=True)]
        weights = None if sample_weight is None else np.asarray(sample_weight, float)
        return float(np.average(np.all(is_correct, axis=0), weights=weights))

    def _predict_probabilities(self, X: InputData) -> list[np.ndarray]:
        probabilities = self._predict_output(X, "probabilities")
        edges = np.cumsum([len(labels) for labels in self.state_.classes])
        return np.split(probabilities, edges[:-1], axis=1)

    def _get_class_weight(self) -> ClassWeight:
        return self.class_weight

    def _create_task(
        self, data: TrainingData, label_smoothing: float, loss: Loss
    ) -> Task:
        return create_classification_task(data.target_spec, label_smoothing, loss)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _read_classes(classes: ArrayLike | Sequence[ArrayLike]) -> TargetColumns:
    is_nested = isinstance(classes, list | tuple) and all(map(np.ndim, classes))
    lists = cast("Sequence[ArrayLike]", classes if is_nested else [classes])
    columns = [read_targets(item, None, "classification", "classes") for item in lists]
    return TargetColumns(tuple(c.columns[0] for c in columns), None, len(columns) > 1)
