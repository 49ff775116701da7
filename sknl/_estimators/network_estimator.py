"""`fit` and `partial_fit`, for every classifier and regressor."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral, Real
from typing import ClassVar, Literal, Self, get_args

import numpy as np
import torch
from numpy.typing import ArrayLike
from skorch.history import History
from torch import Tensor

from sknl._core import parameters
from sknl._core.containers import InputData, Rows
from sknl._core.input_spec import InputSpec, Layout
from sknl._core.parameters import Constraint, RandomState
from sknl._core.validation import validate_fit_input, validate_predict_input
from sknl._estimators.architecture import check_architecture, describe_architecture
from sknl._estimators.augmenter import AUGMENTERS, Augmenters, create_batch_transforms
from sknl._estimators.base import Predictor, rollback_on_error
from sknl._estimators.defaults import Schedule
from sknl._estimators.solvers import Solver
from sknl._estimators.state import NetworkState
from sknl._estimators.streaming import add_classes, record_rows, train_on_stream
from sknl._models.network import Network
from sknl._models.tasks import Loss, Task
from sknl._training.class_insertion import (
    extend_classes,
)
from sknl._training.config import TrainingConfig
from sknl._training.dataset import WeightedDataset
from sknl._training.device import (
    DEVICE,
    resolve_device,
    seed_global_rng,
    use_torch_defaults,
)
from sknl._training.inference import evaluate_rows, get_prediction_model
from sknl._training.skorch_adapter import NetAdapter, create_net
from sknl._training.stages import Stage, TrainingRun, fit_sensor_guard
from sknl._training.targets import (
    ClassWeight,
    TargetColumns,
    TargetSpec,
    TaskType,
    build_dataset,
    describe_targets,
    read_targets,
    refuse_quantity_labels,
)
from sknl._windows.folds import split_validation
from sknl._windows.leakage import TrainingRecord, check_leakage, record_training_rows
from sknl.nn._precision import disable_tf32

AutoCount = int | Literal["auto"]


@dataclass(frozen=True)
class FitArguments:
    """The unvalidated arguments of a call of `fit`."""

    X: InputData
    y: ArrayLike
    sample_weight: ArrayLike | None
    X_val: InputData | None
    y_val: ArrayLike | None


@dataclass(frozen=True)
class TrainingData:
    """The validated data of one call. `arguments` is None in `partial_fit`."""

    input_spec: InputSpec
    target_spec: TargetSpec
    dataset: WeightedDataset
    validation: WeightedDataset | None = None
    arguments: FitArguments | None = None


class NetworkEstimator(Predictor[NetworkState]):
    """An estimator that fits a :class:`Network` by running a list of stages."""

    solver: Solver
    max_epochs: AutoCount
    batch_size: AutoCount
    learning_rate: float
    augmenter: Augmenters
    early_stopping: bool
    validation_fraction: float
    n_iter_no_change: AutoCount
    warm_start: bool
    callbacks: Sequence[object] | None
    device: str
    verbose: int
    random_state: RandomState

    _task_type: ClassVar[TaskType]
    #: The parameters that cannot change while training continues.
    ARCHITECTURE_PARAMETERS: ClassVar[tuple[str, ...]]
    _constraints: ClassVar[dict[str, Constraint]] = {
        "solver": parameters.require_option(*get_args(Solver)),
        "max_epochs": parameters.AUTO_COUNT,
        "batch_size": parameters.AUTO_COUNT,
        "learning_rate": parameters.POSITIVE,
        "augmenter": AUGMENTERS,
        "early_stopping": parameters.BOOLEAN,
        "validation_fraction": parameters.require_number(Real, 0, 0.5, open_low=True),
        "n_iter_no_change": parameters.AUTO_COUNT,
        "warm_start": parameters.BOOLEAN,
        "callbacks": parameters.require_instance(
            list | tuple | None, "a list of skorch callbacks"
        ),
        "device": DEVICE,
        "verbose": parameters.require_number(Integral, 0) | parameters.BOOLEAN,
        "random_state": parameters.SEED,
    }

    @abstractmethod
    def _get_array_layout(self) -> Layout:
        """Return the meaning of a 2-D array."""

    @abstractmethod
    def _create_task(
        self, data: TrainingData, label_smoothing: float, loss: Loss
    ) -> Task:
        """Return the task. `label_smoothing` and `loss` apply to classification."""

    @abstractmethod
    def _build_network(self, data: TrainingData, seed: int) -> Network:
        """Return a network for `data`. The global RNG of torch is seeded."""

    @abstractmethod
    def _get_default_schedule(self, data: TrainingData) -> Schedule:
        """Return the batch size and the step count that "auto" selects."""

    @abstractmethod
    def _get_fit_stages(self, data: TrainingData) -> list[Stage]:
        """Return the stages of `fit`."""

    @abstractmethod
    def _get_stream_stages(self, data: TrainingData) -> list[Stage]:
        """Return the stages of `partial_fit`."""

    def _get_class_weight(self) -> ClassWeight:
        return None

    @property
    def net_(self) -> NetAdapter:
        """The skorch net; ``net_.module_`` is the torch network."""
        return self.state_.net

    @property
    def history_(self) -> History:
        """skorch's record of each epoch, such as ``history_[:, "train_loss"]``."""
        return self.net_.history

    def extract_features(self, X: InputData) -> np.ndarray:
        """Return the input of the head of the network, for use in other estimators.

        Parameters
        ----------
        X : array-like
            Input of the form seen in training.

        Returns
        -------
        ndarray of shape (n, features)
        """
        self.state_.network.get_head()
        return self._evaluate(
            lambda network, x: {"features": network.compute_features(x)},
            self.state_.validate_input(X),
        )["features"]

    def fit(
        self,
        X: InputData,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: InputData | None = None,
        y_val: ArrayLike | None = None,
    ) -> Self:
        """Train on data in raw units. If it fails, a fitted model is unchanged.

        Parameters
        ----------
        X : array-like, DataFrame, Windows or list of series
            Of shape (n, d), (n, sensors, time) or (n, channels, height, width).
        y : array-like of shape (n,) or (n, targets)
            The labels of a classifier, or the targets of a regressor.
        sample_weight : array-like of shape (n,), default=None
            The weight of each row in the loss.
        X_val, y_val : array-like, default=None
            Data to score after each epoch. With ``early_stopping=True`` it decides
            when to stop, and every row of `X` is used for training.

        Returns
        -------
        self
        """
        is_warm = self.warm_start and self.__sklearn_is_fitted__()
        with self._fit_transaction(is_warm) as previous:
            rows, input_spec = self._validate_training_input(X, previous)
            targets = read_targets(y, len(rows), self._task_type)
            if previous is None and self._task_type == "classification":
                refuse_quantity_labels(targets, rows)
            target_spec = (
                previous.target_spec
                if previous
                else describe_targets(targets, self._task_type, rows)
            )
            dataset = self._build_dataset(rows, targets, target_spec, sample_weight)
            if not len(dataset):
                raise ValueError("Every sample weight is zero, so no row can train.")
            arguments = FitArguments(X, y, sample_weight, X_val, y_val)
            data = TrainingData(
                input_spec, target_spec, dataset.normalize_weights(), None, arguments
            )
            state, run = self._start_run(data, previous)
            for stage in [fit_sensor_guard, *self._get_fit_stages(data)]:
                stage(run)
            self.state_ = replace(record_rows(state, run), warm_up=None)
        return self

    def _partial_fit(
        self,
        X: InputData,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        classes: TargetColumns | None = None,
    ) -> Self:
        with self._fit_transaction(self.__sklearn_is_fitted__()) as previous:
            rows, input_spec = self._validate_training_input(X, previous)
            targets = read_targets(y, len(rows), self._task_type)
            if previous is None:
                target_spec = describe_targets(
                    replace(classes or targets, names=targets.names),
                    self._task_type,
                    rows,
                )
                if isinstance(X, list) and rows.ndim == 3:
                    # Later calls may have other lengths than this one.
                    input_spec = replace(input_spec, shape=(rows.shape[1], None))
            else:
                target_spec = extend_classes(previous.target_spec, targets, classes)
            dataset = self._build_dataset(rows, targets, target_spec, sample_weight)
            if not len(dataset):
                if previous is None:
                    raise ValueError("Every sample weight of the first call is zero.")
                return self
            if previous is not None and target_spec is not previous.target_spec:
                previous = add_classes(previous, target_spec, dataset)
            data = TrainingData(input_spec, target_spec, dataset)
            state, run = self._start_run(data, previous)
            self.state_ = train_on_stream(state, run, self._get_stream_stages(data))
        return self

    def _compute_outputs(self, rows: Rows) -> dict[str, np.ndarray]:
        return self._evaluate(Network.compute_outputs, rows)

    def _evaluate(
        self, function: Callable[[Network, Tensor], dict[str, Tensor]], rows: Rows
    ) -> dict[str, np.ndarray]:
        network = get_prediction_model(self.state_.network)
        return evaluate_rows(
            partial(function, network),
            rows,
            network.max_batch_elements,
            self.state_.device,
        )

    @contextmanager
    def _fit_transaction(self, is_continued: bool) -> Iterator[NetworkState | None]:
        """Yield the state to continue from, or None, and roll back on an error."""
        parameters.validate_parameters(self, self._constraints)
        device = resolve_device(self.device)
        if device != "cpu":
            torch.cuda.init()  # disable_tf32 requires initialized CUDA.
        previous = self.state_ if is_continued else None
        if previous is not None:
            check_architecture(self, previous.fitted_architecture)
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            use_torch_defaults(),
            disable_tf32(),
            rollback_on_error([self] if is_continued else []),
        ):
            if previous is not None:
                previous.net.move_to(device)
            yield previous

    def _validate_training_input(
        self, X: InputData, previous: NetworkState | None
    ) -> tuple[Rows, InputSpec]:
        if previous is None:
            return validate_fit_input(X, self._get_array_layout())
        return previous.validate_input(X), previous.input_spec

    def _build_dataset(
        self,
        rows: Rows,
        targets: TargetColumns,
        spec: TargetSpec,
        sample_weight: ArrayLike | None,
    ) -> WeightedDataset:
        class_weight = self._get_class_weight()
        return build_dataset(rows, targets, spec, sample_weight, class_weight)

    def _start_run(
        self, data: TrainingData, previous: NetworkState | None
    ) -> tuple[NetworkState, TrainingRun]:
        """Return the next state, and the run that trains its network."""
        dataset = data.dataset
        rows = dataset.get_rows()
        record = record_training_rows(
            previous.training_record if previous else None,
            rows if len(dataset) == len(rows) else rows[dataset.index],
            dataset.targets,
        )
        if data.arguments is not None:
            data = self._split_validation_data(data, data.arguments, record)
        seed = previous.seed if previous else parameters.draw_seed(self.random_state)
        call_count = previous.fit_call_count + 1 if previous else 1
        rng = np.random.default_rng([seed, call_count])
        config = self._get_training_config(data, rng, call_count)
        if previous is None:
            with seed_global_rng(int(rng.integers(2**63))):
                network = self._build_network(data, seed)
            net = create_net(network, resolve_device(self.device))
            state = NetworkState(
                estimator_name=type(self).__name__,
                input_spec=data.input_spec,
                target_spec=data.target_spec,
                training_record=record,
                net=net,
                seed=seed,
                fit_call_count=call_count,
                fitted_architecture=describe_architecture(self),
            )
        else:
            state = replace(previous, training_record=record, fit_call_count=call_count)
        return state, TrainingRun(
            state.net, data.dataset, data.validation, config, rng, previous is None
        )

    def _split_validation_data(
        self, data: TrainingData, arguments: FitArguments, record: TrainingRecord | None
    ) -> TrainingData:
        dataset = data.dataset
        if (arguments.X_val is None) != (arguments.y_val is None):
            raise ValueError("X_val and y_val must be given together.")
        if arguments.X_val is not None:
            name = type(self).__name__
            rows = validate_predict_input(arguments.X_val, data.input_spec, name)
            check_leakage(record, rows)
            targets = read_targets(arguments.y_val, len(rows), self._task_type, "y_val")
            validation = self._build_dataset(rows, targets, data.target_spec, None)
            return replace(data, validation=validation.normalize_weights())
        if not self.early_stopping:
            return data
        train_mask, validation_mask = split_validation(
            dataset.get_rows(),
            dataset.index,
            dataset.strata,
            data.input_spec,
            self.validation_fraction,
        )
        return replace(
            data,
            dataset=dataset.select(train_mask),
            validation=dataset.select(validation_mask),
        )

    def _get_training_config(
        self, data: TrainingData, rng: np.random.Generator, call_count: int
    ) -> TrainingConfig:
        row_count, is_stream = len(data.dataset), data.arguments is None
        batch_size, step_count = self._get_default_schedule(data)
        if self.batch_size != "auto":
            batch_size = int(self.batch_size)
        epoch_count = Schedule(batch_size, step_count).get_epoch_count(row_count)
        if self.max_epochs != "auto":
            epoch_count = int(self.max_epochs)
        n_iter_no_change = max(epoch_count // 4, 3)
        if self.n_iter_no_change != "auto":
            n_iter_no_change = int(self.n_iter_no_change)
        stops_early = self.early_stopping and not is_stream
        return TrainingConfig(
            epoch_count=1 if is_stream else epoch_count,
            batch_size=min(batch_size, row_count),
            learning_rate=float(self.learning_rate),
            is_rate_constant=is_stream,
            n_iter_no_change=n_iter_no_change if stops_early else None,
            transforms=create_batch_transforms(
                self.augmenter,
                data.dataset,
                data.input_spec,
                rng,
                call_count,
                resolve_device(self.device),
            ),
            callbacks=self.callbacks or (),
            verbose=bool(self.verbose),
        )


def has_partial_fit(estimator: NetworkEstimator) -> bool:
    """Return True, or raise AttributeError if `estimator` has no network to train."""
    if estimator.solver == "closed_form":
        raise AttributeError(
            "partial_fit requires solver='auto' or 'gradient'; got 'closed_form'."
        )
    return True
