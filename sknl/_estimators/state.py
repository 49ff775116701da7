"""Everything that an estimator learns, in one object."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from sknl._core.containers import InputData, Rows
from sknl._core.input_spec import InputSpec
from sknl._core.validation import validate_predict_input
from sknl._models.network import InferenceModel, Network
from sknl._training.inference import (
    copy_for_inference,
    evaluate_rows,
    get_prediction_model,
)
from sknl._training.replay import ReplayMemory
from sknl._training.skorch_adapter import NetAdapter
from sknl._training.targets import TargetSpec, TaskType
from sknl._training.warm_up import WarmUp
from sknl._windows.leakage import TrainingRecord


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class FittedState(ABC):
    """The fitted state of a predictor, which export, saving and inspection read.

    Attributes
    ----------
    estimator_name : str
        The name of the estimator in error messages.
    training_record : TrainingRecord or None
        The training windows, for the detection of leaks.
    """

    estimator_name: str
    input_spec: InputSpec
    target_spec: TargetSpec
    training_record: TrainingRecord | None

    @property
    @abstractmethod
    def network(self) -> InferenceModel:
        """The fitted torch module."""

    @property
    def device(self) -> str:
        """The device of `network`."""
        return str(next(self.network.buffers()).device)

    @property
    def task_type(self) -> TaskType:
        """The type of prediction."""
        return self.target_spec.task_type

    @property
    def classes(self) -> tuple[np.ndarray, ...]:
        """The sorted labels of each label column."""
        return self.target_spec.classes

    @property
    def target_names(self) -> tuple[str, ...] | None:
        """The names of the target columns, if y had any."""
        return self.target_spec.names

    @property
    def is_multi_output(self) -> bool:
        """Whether y and the predictions have two axes."""
        return self.target_spec.is_multi_output

    @property
    def novelty_threshold(self) -> float | None:
        """The "score" below which a row is novel, if the network has that output."""
        return self.network.get_novelty_threshold()

    def validate_input(self, X: InputData) -> Rows:
        """Return the rows of `X`, or raise if it does not match the training input."""
        return validate_predict_input(X, self.input_spec, self.estimator_name)

    def compute_outputs(self, rows: Rows) -> dict[str, np.ndarray]:
        """Return all named outputs of the network for validated `rows`."""
        network = get_prediction_model(self.network)
        return evaluate_rows(
            network.compute_outputs, rows, network.max_batch_elements, self.device
        )

    def predict_output(self, X: InputData, name: str) -> np.ndarray:
        """Return one output, without the leak check or the failed-sensor warning."""
        return self.compute_outputs(self.validate_input(X))[name]

    def get_inference_network(self) -> InferenceModel:
        """Return a copy of the network on the CPU, prepared for export."""
        return copy_for_inference(self.network).cpu()

    def create_checkpoint(self) -> Callable[[], None]:
        """Return a function that undoes later in-place training."""
        return lambda: None


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class NetworkState(FittedState):
    """The state of a classifier or regressor, which can continue training.

    Attributes
    ----------
    seed, fit_call_count : int
        Together they seed each call of `fit` or `partial_fit`.
    fitted_architecture : mapping
        The parameters that cannot change while training continues, as JSON values.
    trained_row_count : int
        The number of rows in all calls.
    replay_memory : ReplayMemory
        A bounded sample of each class.
    warm_up : WarmUp or None
        The first rows of a stream, until its statistics are fixed.
    """

    net: NetAdapter
    seed: int
    fit_call_count: int
    fitted_architecture: Mapping[str, object]
    trained_row_count: int = 0
    replay_memory: ReplayMemory = field(default_factory=ReplayMemory)
    warm_up: WarmUp | None = None

    @property
    def network(self) -> Network:
        return self.net.module_

    @property
    def device(self) -> str:
        return self.net.device

    def create_checkpoint(self) -> Callable[[], None]:
        return self.net.create_checkpoint()
