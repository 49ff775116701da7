"""The base classes of all estimators and of those that predict."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import ClassVar, Generic, Protocol, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from sknl._core.containers import InputData, Rows
from sknl._core.input_spec import InputSpec
from sknl._core.parameters import Constraint
from sknl._core.unsupported import (
    FILL_VALUES,
    fill_unsupported_rows,
    warn_failed_sensors,
)
from sknl._estimators.state import FittedState
from sknl._windows.leakage import check_leakage

# The only upward import. skl2onnx calls the hooks by name, so they load on demand.
_SKL2ONNX_HOOKS = "sknl._export.skl2onnx_hooks"


class EstimatorState(Protocol):
    """What the state of every estimator provides."""

    @property
    def input_spec(self) -> InputSpec: ...

    def create_checkpoint(self) -> Callable[[], None]: ...


State = TypeVar("State", bound=EstimatorState)
PredictorState = TypeVar("PredictorState", bound=FittedState)


class Estimator(BaseEstimator, Generic[State]):
    """An estimator whose fitted state is the single attribute `state_`."""

    _constraints: ClassVar[dict[str, Constraint]]

    @property
    def state_(self) -> State:
        """The fitted state. Its contents are not a public interface."""
        if "state_" not in vars(self):
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' "
                "with appropriate arguments before using this estimator."
            )
        return vars(self)["state_"]

    @state_.setter
    def state_(self, state: State) -> None:
        self.__dict__["state_"] = state

    @property
    def n_features_in_(self) -> int:
        """The size of the second axis of X."""
        return self.state_.input_spec.shape[0]

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the features or sensors, if X had any."""
        if (names := self.state_.input_spec.feature_names) is None:
            raise AttributeError("feature_names_in_ requires X with named columns.")
        return np.array(names, object)

    def onnx_parser(self) -> Callable[..., object]:
        """Return the skl2onnx parser of this estimator."""
        return partial(import_module(_SKL2ONNX_HOOKS).parse, self)

    def onnx_shape_calculator(self) -> Callable[..., None]:
        """Return the skl2onnx shape calculator of this estimator."""
        return import_module(_SKL2ONNX_HOOKS).calculate_shapes

    def onnx_converter(self) -> Callable[..., None]:
        """Return the skl2onnx converter of this estimator."""
        return import_module(_SKL2ONNX_HOOKS).convert

    def __sklearn_is_fitted__(self) -> bool:
        return "state_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags


class Predictor(Estimator[PredictorState], ABC):
    """An estimator that predicts with a torch model."""

    @abstractmethod
    def predict(self, X: InputData) -> np.ndarray:
        """Return the prediction for each row."""

    def detect_failed_sensors(self, X: InputData) -> np.ndarray:
        """Return which sensors are missing, frozen or implausible in each row.

        The limits come from the training data. The model ignores these readings.

        Parameters
        ----------
        X : array-like
            Input of the form seen in training.

        Returns
        -------
        boolean ndarray of shape (n, sensors)
            All False for images, and for a model that was saved in format 1.
        """
        rows = self.state_.validate_input(X)
        no_failures = np.zeros((len(rows), self.state_.input_spec.channel_count), bool)
        return self._compute_outputs(rows).get("failed_sensors", no_failures)

    def _compute_outputs(self, rows: Rows) -> dict[str, np.ndarray]:
        return self.state_.compute_outputs(rows)

    def _predict_output(self, X: InputData, name: str) -> np.ndarray:
        return self._predict_outputs(X, name)[name]

    def _predict_outputs(self, X: InputData, name: str) -> dict[str, np.ndarray]:
        """Return all outputs, after checking `name` for leaks and failed sensors."""
        state = self.state_
        rows = state.validate_input(X)
        check_leakage(state.training_record, rows)
        outputs = self._compute_outputs(rows)
        values = outputs[name]
        if np.isnan(values).any():
            raise FloatingPointError(
                "The network returned NaN. Check that the runs behind X have not "
                "changed since make_windows, and that the exponents are moderate."
            )
        if "failed_sensors" not in outputs:
            return outputs
        is_supported = outputs.get("is_supported", np.ones(len(rows), bool))
        names = state.input_spec.feature_names
        warn_failed_sensors(outputs["failed_sensors"], is_supported, names)
        if name not in FILL_VALUES or is_supported.all():
            return outputs
        return outputs | {name: fill_unsupported_rows(name, values, is_supported)}


@contextmanager
def rollback_on_error(estimators: Iterable[BaseEstimator]) -> Iterator[None]:
    """Restore the attributes and weights of `estimators` if the block raises."""
    attributes = [(estimator, vars(estimator).copy()) for estimator in estimators]
    checkpoints = [
        saved["state_"].create_checkpoint()
        for estimator, saved in attributes
        if isinstance(estimator, Estimator) and "state_" in saved
    ]
    try:
        yield
    except BaseException:
        for estimator, saved in attributes:
            estimator.__dict__ = saved
        for restore in checkpoints:
            restore()
        raise
