"""The network and the stages of the nonlinear convolutional estimators."""

from functools import partial
from typing import ClassVar, get_args

import numpy as np
from numpy.typing import ArrayLike

from sknl._core import parameters
from sknl._core.containers import Ragged
from sknl._core.input_spec import Layout
from sknl._core.parameters import Constraint
from sknl._estimators import defaults
from sknl._estimators.network_estimator import (
    AutoCount,
    NetworkEstimator,
    TrainingData,
)
from sknl._estimators.solvers import get_network_schedule, get_solver_stages
from sknl._models.components import IdentityConfig, IdentityEncoder
from sknl._models.network import Network
from sknl._models.nlcnn import ExponentConfig, NLCNNEncoder
from sknl._models.two_branch_head import TwoBranchHead
from sknl._training.nlcnn_stages import train_nlcnn, update_nlcnn
from sknl._training.stages import Stage
from sknl.nn._conv import Structure
from sknl.nn._exponents import Constraint as ExponentConstraint

_ODD_COUNT = Constraint(
    lambda value: parameters.COUNT.accepts(value) and int(str(value)) % 2 == 1,
    "an odd positive integer",
)


class BaseNLCNN(NetworkEstimator):
    """A network estimator with an NLCNN encoder and a two-branch head."""

    structure: Structure
    per_filter: bool
    exponents: ArrayLike
    learn_exponents: bool
    n_filters: int
    n_layers: AutoCount
    kernel_size: AutoCount
    # Only the classifier has these three as parameters.
    constraint: ExponentConstraint = "clip"
    bounds: tuple[float, float] = (0.5, 2.0)
    eps: float = 0.1

    _constraints: ClassVar[dict[str, Constraint]] = NetworkEstimator._constraints | {
        "structure": parameters.require_option(*get_args(Structure)),
        "per_filter": parameters.BOOLEAN,
        "exponents": Constraint(
            lambda value: not isinstance(value, str | None), "a number or an array"
        ),
        "learn_exponents": parameters.BOOLEAN,
        "n_filters": parameters.COUNT,
        "n_layers": parameters.AUTO_COUNT,
        "kernel_size": _ODD_COUNT | parameters.require_option("auto"),
    }
    ARCHITECTURE_PARAMETERS: ClassVar[tuple[str, ...]] = (
        "solver",
        "structure",
        "per_filter",
        "exponents",
        "learn_exponents",
        "n_filters",
        "n_layers",
        "kernel_size",
    )

    @property
    def exponents_(self) -> list[np.ndarray | tuple[np.ndarray, ...]]:
        """The exponents of each layer, shaped as in :class:`sknl.nn.NLConv1d`.

        For series, the channels of the first layer are the level of every sensor, then
        its first difference and, with 2 to 256 sensors, its innovation. The list is
        empty with ``solver="closed_form"``.
        """
        encoder = self.state_.network.encoder
        layers = encoder.get_layers() if isinstance(encoder, NLCNNEncoder) else []
        return [
            tuple(factor.numpy(force=True) for factor in exponents)
            if isinstance(exponents := layer.exponents, tuple)
            else exponents.numpy(force=True)
            for layer in layers
        ]

    def _get_array_layout(self) -> Layout:
        return Layout.UNIVARIATE

    def _build_network(self, data: TrainingData, seed: int) -> Network:
        task = self._create_task(data, defaults.NLCNN_LABEL_SMOOTHING, "cross_entropy")
        guard = defaults.create_sensor_guard(data.input_spec)
        if self.solver == "closed_form":
            return Network(IdentityEncoder(IdentityConfig(0)), None, task, guard)
        encoder = create_nlcnn_encoder(self, data)
        head_config = defaults.get_two_branch_config(
            encoder,
            task.output_count,
            self._task_type == "classification",
        )
        return Network(encoder, TwoBranchHead(head_config), task, guard)

    def _get_default_schedule(self, data: TrainingData) -> defaults.Schedule:
        return get_network_schedule(self.solver, data.input_spec, data.dataset)

    def _get_fit_stages(self, data: TrainingData) -> list[Stage]:
        stages = [partial(train_nlcnn, optimizer=defaults.NLCNN_OPTIMIZER)]
        exponent = get_exponent_config(self)
        return get_solver_stages(self.solver, data.input_spec, stages, exponent)

    def _get_stream_stages(self, data: TrainingData) -> list[Stage]:
        return [partial(update_nlcnn, optimizer=defaults.NLCNN_OPTIMIZER)]


def get_exponent_config(estimator: BaseNLCNN) -> ExponentConfig:
    """Return the exponent parameters of `estimator`."""
    low, high = map(float, estimator.bounds)
    return ExponentConfig(
        structure=estimator.structure,
        per_filter=bool(estimator.per_filter),
        exponents=parameters.to_builtin_types(estimator.exponents),
        learn_exponents=bool(estimator.learn_exponents),
        constraint=estimator.constraint,
        bounds=(low, high),
        eps=float(estimator.eps),
    )


def create_nlcnn_encoder(estimator: BaseNLCNN, data: TrainingData) -> NLCNNEncoder:
    """Return an untrained encoder for `data`, with the parameters of `estimator`."""
    spec, rows = data.input_spec, data.dataset.rows
    if isinstance(rows, Ragged):
        extent = int(np.median(rows.lengths))
    elif spec.layout.is_image:
        is_last = spec.layout is Layout.IMAGE_CHANNELS_LAST
        extent = max(spec.shape[:2] if is_last else spec.shape[1:])
    else:
        extent = rows.shape[-1] if spec.layout.is_series else 1
    layer_count, kernel_size = (
        None if value == "auto" else int(value)
        for value in (estimator.n_layers, estimator.kernel_size)
    )
    config = defaults.get_nlcnn_config(
        spec,
        int(estimator.n_filters),
        defaults.plan_layers(spec, extent, layer_count, kernel_size),
        get_exponent_config(estimator),
        data.target_spec.task_type == "classification",
    )
    return NLCNNEncoder(config)
