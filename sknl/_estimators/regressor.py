"""The methods that all regressors share."""

from functools import partial
from numbers import Real
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from sknl._core import parameters
from sknl._core.containers import InputData, Ragged
from sknl._estimators.network_estimator import (
    NetworkEstimator,
    TrainingData,
    has_partial_fit,
)
from sknl._models.regression_task import RegressionConfig, RegressionTask
from sknl._models.tasks import Loss, Task
from sknl._training.regression.settings import get_perceptron_step_count, plan_lag_model
from sknl._training.regression.stages import fit_regressor, update_regressor
from sknl._training.stages import Stage
from sknl._training.targets import TaskType

_COVERAGE = parameters.Constraint(
    lambda value: isinstance(value, Real) and 0 < float(value) < 1,
    "a number strictly between 0 and 1",
)


class NetworkRegressor(RegressorMixin, NetworkEstimator):
    """A network estimator for one or several real-valued targets."""

    _task_type: ClassVar[TaskType] = "regression"

    @available_if(has_partial_fit)
    def partial_fit(
        self, X: InputData, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Make one pass over the rows, at a constant learning rate.

        An unfitted model estimates its scaling from the first 512 rows, which it stores
        until it has them all. After those, or after `fit`, the scaling is fixed.

        Parameters
        ----------
        X : array-like
            As in `fit`; one row is enough.
        y : array-like of shape (n,) or (n, targets)
            The targets, in raw units.
        sample_weight : array-like of shape (n,), default=None
            The weight of each row in the loss.

        Returns
        -------
        self
        """
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: InputData) -> np.ndarray:
        """Return the predicted targets.

        Parameters
        ----------
        X : array-like
            Input of the form seen in training.

        Returns
        -------
        ndarray of shape (n,) or (n, targets)
            In the units of y. A row in which most sensors have failed is NaN.
        """
        predictions = self._predict_output(X, "predictions")
        return predictions if self.state_.is_multi_output else predictions[:, 0]

    def score(
        self, X: InputData, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the coefficient of determination, R², averaged over the targets.

        Parameters
        ----------
        X : array-like
            Input of the form seen in training.
        y : array-like of shape (n,) or (n, targets)
            The true targets.
        sample_weight : array-like of shape (n,), default=None
            The weight of each row.

        Returns
        -------
        float
        """
        return super().score(X, y, sample_weight)

    def predict_interval(
        self, X: InputData, coverage: float = 0.9
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return an interval around each prediction.

        `fit` calibrates it on the errors of held-out runs or blocks, and its width
        depends on the predicted value. It does not account for a drift or a sensor
        failure that the training data does not contain.

        Parameters
        ----------
        X : array-like
            Input of the form seen in training.
        coverage : float, default=0.9
            The expected fraction of the values of each target inside their intervals.

        Returns
        -------
        lower, upper : ndarray of shape (n,) or (n, targets)
            In the units of y. They are NaN where the prediction is. They are
            unbounded where a sensor is outside its training range by more than the
            width of that range, because no held-out error applies there.

        Raises
        ------
        ValueError
            If `fit` held out too few rows for `coverage`, or was never called.
        """
        parameters.validate_parameter("coverage", coverage, _COVERAGE)
        task = self.state_.network.task
        assert isinstance(task, RegressionTask)
        quantiles = task.calibration.get_quantiles(coverage)
        outputs = self._predict_outputs(X, "predictions")
        predictions = outputs["predictions"]
        radius = quantiles * task.calibration.compute_scales(predictions)
        if "is_extrapolated" in outputs:
            radius[outputs["is_extrapolated"]] = np.inf
        limits = np.stack([predictions - radius, predictions + radius])
        limits = limits.clip(*task.bounds.numpy(force=True)).astype(predictions.dtype)
        lower, upper = limits if self.state_.is_multi_output else limits[..., 0]
        return lower, upper

    def _has_perceptrons(self, data: TrainingData) -> bool:
        """Return whether the lag model has a nonlinear term, which `fit` trains."""
        return self.solver != "closed_form" and data.arguments is not None

    def _create_task(
        self, data: TrainingData, label_smoothing: float, loss: Loss
    ) -> Task:
        spec, rows, lag_config = data.input_spec, data.dataset.rows, None
        if not spec.layout.is_image:
            length = rows.shape[-1] if spec.layout.is_series else 1
            if isinstance(rows, Ragged):
                length = int(np.quantile(rows.lengths, 0.9))
            lag_config = plan_lag_model(spec, length, self._has_perceptrons(data))
        target_count = data.target_spec.column_count
        return RegressionTask(RegressionConfig(target_count, lag_config))

    def _get_network_stages(self, data: TrainingData) -> list[Stage]:
        """Return the stages of `fit` that train the network and the ensemble."""
        return super()._get_fit_stages(data)  # type: ignore[safe-super]

    def _get_fit_stages(self, data: TrainingData) -> list[Stage]:
        max_epochs = None if self.max_epochs == "auto" else int(self.max_epochs)
        step_count = get_perceptron_step_count(len(data.dataset), max_epochs)
        stage = partial(
            fit_regressor,
            network_stages=self._get_network_stages(data),
            perceptron_step_count=step_count,
        )
        return [stage]

    def _get_stream_stages(self, data: TrainingData) -> list[Stage]:
        stages = super()._get_stream_stages(data)  # type: ignore[safe-super]
        return [partial(update_regressor, network_stages=stages)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
