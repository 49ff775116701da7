"""The plot of class probabilities and alarms over time."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_consistent_length

from sknl._core.alarm import AlarmPolicy, requires_time
from sknl._core.alarm_condition import bind_alarm_policy
from sknl._core.labels import normalize_label
from sknl._core.time import to_seconds
from sknl._core.windows import Windows
from sknl._estimators.unwrap import get_column_index
from sknl.plot._display import LITERAL_TEXT, Display

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class DiagnosisDisplay(Display):
    """The probability of each class along one run, with the true state and the alarm.

    Parameters
    ----------
    probabilities : ndarray of shape (windows, classes)
        The predicted probabilities.
    classes : list
        The labels of their columns.
    time : ndarray of shape (windows,)
        The timestamp, or the index, of each window's last sample.
    y : ndarray of shape (windows,), default=None
        The true labels.
    alarms : ndarray of bool, of shape (windows,), default=None
        Whether the alarm is on.
    time_label : str, default="sample"
        The label of the horizontal axis.

    See Also
    --------
    sknl.metrics.diagnosis_report : Measure rates, delays and alarm counts.

    Examples
    --------
    >>> import numpy as np
    >>> from sknl.plot import DiagnosisDisplay
    >>> probabilities = np.array([[0.9, 0.1], [0.2, 0.8]])
    >>> display = DiagnosisDisplay(probabilities, ["normal", "leak"], [0, 1]).plot()
    """

    def __init__(
        self,
        probabilities: np.ndarray,
        classes: Sequence[object],
        time: ArrayLike,
        y: ArrayLike | None = None,
        *,
        alarms: np.ndarray | None = None,
        time_label: str = "sample",
    ) -> None:
        self.probabilities, self.classes = probabilities, list(classes)
        self.time, self.y = np.asarray(time), y
        self.alarms, self.time_label = alarms, time_label

    @classmethod
    def from_estimator(
        cls,
        model: BaseEstimator,
        X: np.ndarray | Windows,
        y: ArrayLike | None = None,
        *,
        ax: "Axes | None" = None,
        alarm: AlarmPolicy | None = None,
        normal: object = None,
        column: int | str | None = None,
    ) -> Self:
        """Plot the diagnosis of one run.

        Parameters
        ----------
        model : estimator
            A fitted classifier, or an :class:`~sknl.OnnxClassifier`.
        X : Windows or array-like
            The windows of one run. ``X.time``, if it exists, is the horizontal axis.
        y : array-like of shape (windows,) or (windows, columns), default=None
            The true labels.
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on.
        alarm : AlarmPolicy or None, default=None
            If set, a red band marks where this policy has the alarm on.
        normal : label or list of labels, default=None
            The label of normal operation; by default "normal", or 0 among numbers.
        column : int or str, default=None
            For several label columns, the index or name of the one to plot.

        Returns
        -------
        DiagnosisDisplay
        """
        check_consistent_length(X, y)
        time, timestamps, target_names = np.arange(len(X)), None, None
        if isinstance(X, Windows):
            if len(np.unique(X.run)) > 1:
                raise ValueError(
                    "X holds several runs; select one, as in X[groups == 0]."
                )
            timestamps, target_names = X.time, X.target_names
            time = X.start + X.shape[2] - 1 if timestamps is None else timestamps
        probabilities, classes = model.predict_proba(X), model.classes_
        if not isinstance(probabilities, list):
            probabilities, classes = [probabilities], [classes]
        index = get_column_index("column", column, target_names, len(classes))
        alarms = None
        if alarm is not None:
            condition = bind_alarm_policy(alarm, normal, "classification", classes)
            assert condition is not None
            labels = np.asarray(model.predict(X)).reshape(len(X), -1)
            indices = list(map(_find_class_indices, classes, labels.T))
            outputs = {
                "probabilities": np.hstack(probabilities),
                "class_indices": np.stack(indices, 1),
            }
            if hasattr(model, "detect_failed_sensors"):
                outputs["failed_sensors"] = model.detect_failed_sensors(X)
            is_abnormal = condition.find_abnormal_rows(outputs)
            lacks_time = timestamps is None and requires_time(alarm)
            seconds = None if lacks_time else to_seconds(time)
            alarms = alarm.compute_alarms(is_abnormal, seconds=seconds)
        return cls(
            probabilities[index],
            classes[index].tolist(),
            time,
            None if y is None else np.asarray(y).reshape(len(X), -1)[:, index],
            alarms=alarms,
            time_label="sample" if timestamps is None else "time",
        ).plot(ax)

    def _get_figure_size(self) -> tuple[float, float]:
        return 8, min(1.8 + 0.22 * len(self.classes), 12)

    def _draw_axes(self, ax: "Axes") -> None:
        order, class_count = np.argsort(self.time), len(self.classes)
        time, rows = self.time[order], np.arange(class_count)
        if time.dtype.kind == "m":
            time = to_seconds(time)
        mesh = ax.pcolormesh(
            time,
            rows,
            self.probabilities[order].T,
            cmap="Blues",
            vmin=0,
            vmax=1,
            shading="nearest",
            rasterized=True,
        )
        ax.figure.colorbar(mesh, label="predicted probability")
        top = -0.5
        if self.y is not None:
            indices = _find_class_indices(self.classes, np.asarray(self.y)[order])
            true_rows = np.where(indices < class_count, indices, np.nan)
            ax.step(time, true_rows, "C1", where="mid", label="true state")
        if self.alarms is not None:
            top -= max(0.4, 0.05 * class_count)
            band = np.where(self.alarms[order], top, -0.5)
            ax.fill_between(time, -0.5, band, step="mid", fc="C3", label="alarm")
        if self.y is not None or self.alarms is not None:
            ax.legend(loc="lower left", bbox_to_anchor=(0, 1), frameon=False, ncols=2)
        if time.dtype.kind == "M":
            from matplotlib.dates import ConciseDateFormatter

            locator = ax.xaxis.get_major_locator()
            ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        ax.set_yticks(rows, map(str, self.classes), **LITERAL_TEXT)
        ax.set(xlabel=self.time_label, ylim=(class_count - 0.5, top))


def _find_class_indices(
    classes: Sequence[object] | np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Return each label's index in `classes`, or ``len(classes)`` if it is absent."""
    index_by_key = {normalize_label(label): i for i, label in enumerate(classes)}
    index_by_key |= {label: index for index, label in enumerate(classes)}
    return np.array(
        [
            index_by_key.get(
                label, index_by_key.get(normalize_label(label), len(classes))
            )
            for label in labels.tolist()
        ]
    )
