"""The network and the stages of the hyper basis function estimators."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Integral
from typing import ClassVar, Literal, get_args

import joblib
import numpy as np
import torch
from sklearn.base import clone
from torch import Tensor

from sknl._core import parameters
from sknl._core.containers import InputData, Rows
from sknl._core.input_spec import InputSpec, Layout
from sknl._core.parameters import Constraint
from sknl._estimators import defaults
from sknl._estimators.network_estimator import (
    AutoCount,
    NetworkEstimator,
    TrainingData,
)
from sknl._estimators.nlcnn_base import (
    BaseNLCNN,
    create_nlcnn_encoder,
    get_exponent_config,
)
from sknl._estimators.nlcnn_classifier import NLCNNClassifier
from sknl._estimators.nlcnn_regressor import NLCNNRegressor
from sknl._estimators.solvers import get_network_schedule, get_solver_stages
from sknl._models.batch import Batch
from sknl._models.components import Encoder, IdentityConfig, IdentityEncoder
from sknl._models.hyper_basis_head import (
    CenterInitialization,
    HyperBasisConfig,
    HyperBasisHead,
)
from sknl._models.network import Network
from sknl._models.pretrained import PretrainedEncoder, load_pretrained_encoder
from sknl._models.scaling import MAX_DEVIATION, MAX_TAIL_RATIO
from sknl._models.tasks import Loss
from sknl._models.two_branch_head import TwoBranchHead
from sknl._training.feature_cache import Memory, create_feature_function
from sknl._training.hyper_basis_stages import (
    HyperBasisRates,
    fine_tune_encoder,
    get_hyper_basis_head,
    train_hyper_basis_head,
    update_hyper_basis_network,
)
from sknl._training.inference import evaluate_rows
from sknl._training.stages import Stage
from sknl.nn._hyper_basis import Field, Kernel

Backbone = str | os.PathLike[str] | torch.nn.Module | BaseNLCNN | None


class BaseHBFN(NetworkEstimator):
    """A network estimator with a hyper basis head and an optional backbone."""

    n_neurons: AutoCount
    kernel: Kernel
    field: Field
    rank: int
    backbone: Backbone
    image_size: AutoCount
    fine_tune_epochs: int
    fine_tune_rate: float
    memory: Memory
    # Only the classifier has these five as parameters.
    tune: Literal["all", "weights"] = "all"
    loss: Loss = "squared_error"
    init: CenterInitialization = "kmeans"
    centre_rate: float = 0.04
    field_rate: float = 0.01

    _constraints: ClassVar[dict[str, Constraint]] = NetworkEstimator._constraints | {
        "n_neurons": parameters.AUTO_COUNT,
        "kernel": parameters.require_option(*get_args(Kernel)),
        "field": parameters.require_option(*get_args(Field)),
        "rank": parameters.COUNT,
        "backbone": parameters.require_instance(
            str | os.PathLike | torch.nn.Module | BaseNLCNN | None,
            "None, a name, a directory, a torch module or an NLCNN estimator",
        ),
        "image_size": parameters.AUTO_COUNT,
        "fine_tune_epochs": parameters.require_number(Integral, 0),
        "fine_tune_rate": parameters.POSITIVE,
        "memory": parameters.require_instance(
            str | os.PathLike | joblib.Memory | None,
            "None, a directory or a joblib.Memory",
        ),
    }
    ARCHITECTURE_PARAMETERS: ClassVar[tuple[str, ...]] = (
        "solver",
        "n_neurons",
        "kernel",
        "field",
        "rank",
        "backbone",
        "image_size",
    )

    @property
    def centres_(self) -> np.ndarray:
        """The centres, (n_neurons, features), in the units of X or of the backbone."""
        head = get_hyper_basis_head(self.state_.network)
        return head.restore_features(head.basis.centres).numpy(force=True)

    def features(self, X: InputData) -> np.ndarray:
        """Return the output of the backbone for each row.

        Parameters
        ----------
        X : array-like
            Input of the form seen in training.

        Returns
        -------
        ndarray of shape (n, features)
            Vectors in the units of ``centres_``.
        """
        return self.extract_features(X)

    def nearest_centres(
        self, X: InputData, k: int = 3
    ) -> tuple[np.ndarray, np.ndarray]:
        """Find the neurons whose fields are nearest to each row.

        Parameters
        ----------
        X : array-like
            Input of the form seen in training.
        k : int, default=3
            The number of neurons.

        Returns
        -------
        distances : ndarray of shape (n, k)
            d² in the metric of each neuron, in ascending order.
        indices : ndarray of shape (n, k)
            Rows of ``centres_``.
        """
        parameters.validate_parameter("k", k, parameters.COUNT)
        head = get_hyper_basis_head(self.state_.network)

        def compute_distances(network: Network, x: Tensor) -> dict[str, Tensor]:
            z = head.embed_features(network.compute_features(x))
            return {"distances": head.basis.squared_distances(z)}

        rows = self.state_.validate_input(X)
        distances = self._evaluate(compute_distances, rows)["distances"]
        indices = distances.argsort(1)[:, :k]
        return np.take_along_axis(distances, indices, 1), indices

    def _evaluate(
        self, function: Callable[[Network, Tensor], dict[str, Tensor]], rows: Rows
    ) -> dict[str, np.ndarray]:
        state = self.state_
        network = state.network
        if self.memory is None or not isinstance(network.encoder, PretrainedEncoder):
            return super()._evaluate(function, rows)
        encode = create_feature_function(network, self.memory)
        head_network = network.without_encoder()
        return evaluate_rows(
            lambda x: function(head_network, encode(Batch(x))),
            rows,
            network.max_batch_elements,
            state.device,
        )

    def _get_array_layout(self) -> Layout:
        return Layout.VECTOR if self.backbone is None else Layout.UNIVARIATE

    def _build_network(self, data: TrainingData, seed: int) -> Network:
        spec = data.input_spec
        task = self._create_task(data, defaults.HBFN_LABEL_SMOOTHING, self.loss)
        backbone = self._fit_backbone(data, seed)
        encoder = backbone.encoder if backbone else self._build_encoder(data, seed)
        is_pretrained = isinstance(encoder, PretrainedEncoder)
        is_sharpened = encoder.is_trained_from_scratch and self.loss == "cross_entropy"
        neuron_count = defaults.get_neuron_count(task.output_count)
        novelty = None
        if self._task_type == "classification":
            novelty = defaults.get_novelty_config(task.output_sizes[0])
        config = HyperBasisConfig(
            feature_count=encoder.feature_count,
            output_count=task.output_count,
            neuron_count=neuron_count
            if self.n_neurons == "auto"
            else int(self.n_neurons),
            kernel=self.kernel,
            field=self.field,
            rank=int(self.rank),
            initialization=self.init,
            max_deviation=MAX_DEVIATION,
            max_tail_ratio=defaults.PRETRAINED_MAX_TAIL_RATIO
            if is_pretrained
            else MAX_TAIL_RATIO,
            linear_range=defaults.HBFN_LINEAR_RANGE,
            logit_scale=defaults.HBFN_SERIES_LOGIT_SCALE if is_sharpened else 1.0,
            novelty=novelty,
        )
        guard = None if is_pretrained else defaults.create_sensor_guard(spec)
        head, backbone_head = HyperBasisHead(config), backbone and backbone.head
        is_averaged = self.solver == "auto" and is_sharpened and spec.layout.is_series
        if is_averaged and isinstance(backbone_head, TwoBranchHead):
            head.attach_backbone_head(backbone_head, defaults.BACKBONE_HEAD_WEIGHT)
        return Network(encoder, head, task, guard)

    def _has_nlcnn_backbone(self, spec: InputSpec) -> bool:
        if self.backbone is None:
            return not spec.layout.is_tabular
        return isinstance(self.backbone, BaseNLCNN) or self.backbone == "nlcnn"

    def _fit_backbone(self, data: TrainingData, seed: int) -> Network | None:
        """Return the trained NLCNN backbone of a classifier in `fit`, if it has one."""
        arguments = data.arguments
        if (
            arguments is None
            or self._task_type != "classification"
            or not self._has_nlcnn_backbone(data.input_spec)
        ):
            return None
        estimator = self._create_backbone_estimator(seed)
        if estimator.max_epochs == estimator.batch_size == "auto":
            schedule = get_network_schedule(self.solver, data.input_spec, data.dataset)
            estimator.set_params(max_epochs=schedule.get_epoch_count(len(data.dataset)))
        estimator.fit(
            arguments.X,
            arguments.y,
            arguments.sample_weight,
            X_val=arguments.X_val,
            y_val=arguments.y_val,
        )
        return estimator.state_.network

    def _build_encoder(self, data: TrainingData, seed: int) -> Encoder:
        spec, backbone = data.input_spec, self.backbone
        if self._has_nlcnn_backbone(spec):
            return create_nlcnn_encoder(self._create_backbone_estimator(seed), data)
        if backbone is None or isinstance(backbone, BaseNLCNN):
            return IdentityEncoder(IdentityConfig(spec.channel_count))
        sample = data.dataset.draw_batch(np.random.default_rng(0), "cpu")
        size = None if self.image_size == "auto" else int(self.image_size)
        return load_pretrained_encoder(backbone, spec, sample, size)

    def _create_backbone_estimator(self, seed: int) -> BaseNLCNN:
        """Return the estimator whose encoder becomes the NLCNN backbone."""
        is_classifier = self._task_type == "classification"
        estimator_type = NLCNNClassifier if is_classifier else NLCNNRegressor
        estimator: BaseNLCNN = estimator_type(max_epochs=self.max_epochs)
        if isinstance(self.backbone, BaseNLCNN):
            expected = parameters.require_instance(
                estimator_type, estimator_type.__name__
            )
            parameters.validate_parameter("backbone", self.backbone, expected)
            estimator = clone(self.backbone)
        if self.early_stopping:
            estimator.set_params(
                early_stopping=True, validation_fraction=self.validation_fraction
            )
        if (class_weight := self._get_class_weight()) is not None:
            estimator.set_params(class_weight=class_weight)
        if estimator.random_state is None:
            estimator.set_params(random_state=seed)
        return estimator.set_params(
            solver="gradient",
            device=self.device,
            verbose=self.verbose,
            augmenter=estimator.augmenter or self.augmenter,
        )

    def _get_default_schedule(self, data: TrainingData) -> defaults.Schedule:
        return defaults.get_hbfn_schedule(len(data.dataset))

    def _get_fit_stages(self, data: TrainingData) -> list[Stage]:
        rates, spec = self._get_rates(), data.input_spec
        stages: list[Stage] = [
            partial(train_hyper_basis_head, rates=rates, memory=self.memory),
            partial(
                fine_tune_encoder,
                rates=rates,
                epoch_count=int(self.fine_tune_epochs),
                learning_rate=self.fine_tune_rate,
            ),
        ]
        if not (spec.layout.is_series and self._has_nlcnn_backbone(spec)):
            return stages
        exponent = get_exponent_config(self._create_backbone_estimator(0))
        return get_solver_stages(self.solver, spec, stages, exponent)

    def _get_stream_stages(self, data: TrainingData) -> list[Stage]:
        class_weight, max_weight = self._get_class_weight(), 1.0
        if isinstance(class_weight, Mapping):
            labels = data.target_spec.classes[0].tolist()
            max_weight = max(class_weight.get(label, 1) for label in labels)
        rates = self._get_rates()
        return [partial(update_hyper_basis_network, rates=rates, max_weight=max_weight)]

    def _get_rates(self) -> HyperBasisRates:
        is_tuned = self.tune == "all"
        return HyperBasisRates(
            self.learning_rate, is_tuned * self.centre_rate, is_tuned * self.field_rate
        )
