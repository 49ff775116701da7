"""The tuned values of the networks, and the rules that size them for the data.

The values were selected on separately simulated Tennessee Eastman runs, on development
problems of the UCR archive and on the training set of CIFAR-10. Those that affect a
prediction are copied into the configuration of each model, and saved with it.
"""

import math
from typing import NamedTuple

import numpy as np

from sknl._core.input_spec import InputSpec
from sknl._models.dynamics import DynamicsConfig
from sknl._models.nlcnn import ExponentConfig, LayerShape, NLCNNConfig, NLCNNEncoder
from sknl._models.novelty import NoveltyConfig
from sknl._models.regularization import SensorErrorConfig
from sknl._models.scaling import MAX_DEVIATION
from sknl._models.sensor_guard import SensorGuard, SensorGuardConfig
from sknl._models.tasks import (
    ClassificationConfig,
    ClassificationTask,
    Loss,
    Task,
)
from sknl._models.two_branch_head import TwoBranchConfig
from sknl._training.nlcnn_stages import NLCNNOptimizerConfig
from sknl._training.targets import TargetSpec

NLCNN_OPTIMIZER = NLCNNOptimizerConfig(weight_decay=0.05, exponent_rate_factor=2.0)
#: Errors of these sizes cost up to 17 points on Tennessee Eastman without training.
SENSOR_ERRORS = SensorErrorConfig(
    row_period=3, noise=0.07, gain_error=0.07, offset=0.02
)
#: The fraction of training windows with one simulated sensor failure.
FAILURE_PROBABILITY = 0.1
NLCNN_LABEL_SMOOTHING = 0.15
HBFN_LABEL_SMOOTHING = 0.05
#: Corrects the underconfidence of a hyper basis head on NLCNN features.
HBFN_SERIES_LOGIT_SCALE = 1.4
#: The weight of the logits of an NLCNN backbone, which tolerate sensor errors.
BACKBONE_HEAD_WEIGHT = 0.85
#: Scaled features are compressed beyond this many robust standard deviations.
HBFN_LINEAR_RANGE = 3.0
#: Pretrained features are sparse. With the median deviation as their scale, rarely
#: active features would dominate every distance.
PRETRAINED_MAX_TAIL_RATIO = 2.0
# The joint model of the sensors takes time cubic in their number.
_MAX_JOINT_SENSOR_COUNT = 256


class Schedule(NamedTuple):
    """The default batch size, and the minimum number of steps."""

    batch_size: int
    step_count: int

    def get_epoch_count(self, row_count: int) -> int:
        """Return the fewest epochs over `row_count` rows that reach `step_count`."""
        return math.ceil(self.step_count / math.ceil(row_count / self.batch_size))


def get_nlcnn_schedule(row_count: int) -> Schedule:
    """Return the schedule of the convolutional network for `row_count` rows."""
    batch_size = 32 if row_count < 2000 else 64 if row_count < 100_000 else 256
    max_step_count = 900 if row_count < 5000 else 1100
    return Schedule(batch_size, int(np.clip(70 * row_count**0.5, 250, max_step_count)))


def get_hbfn_schedule(row_count: int) -> Schedule:
    """Return the schedule of the hyper basis head for `row_count` rows."""
    batch_size = 32 if row_count < 500 else 64 if row_count < 5000 else 256
    return Schedule(batch_size, int(np.clip(10 * row_count**0.5, 200, 800)))


def get_neuron_count(output_count: int) -> int:
    """Return the default number of hyper basis neurons."""
    # The output layer is quadratic in the classes, so many classes get one neuron each.
    return max(64, min(4 * output_count, 400), output_count)


def get_novelty_config(class_count: int) -> NoveltyConfig:
    """Return the constants of the novelty score of a hyper basis classifier."""
    return NoveltyConfig(
        class_count, pooled_variance_weight=0.5, variance_floor=1e-3, saturation=2.0
    )


def create_classification_task(
    spec: TargetSpec, label_smoothing: float, loss: Loss
) -> Task:
    """Return the task for targets that match `spec`."""
    class_counts = tuple(len(labels) for labels in spec.classes)
    smoothing = label_smoothing if loss == "cross_entropy" else 0.0
    return ClassificationTask(ClassificationConfig(class_counts, loss, smoothing))


def create_sensor_guard(spec: InputSpec) -> SensorGuard | None:
    """Return the guard for input that matches `spec`; images have none."""
    if spec.layout.is_image:
        return None
    return SensorGuard(
        SensorGuardConfig(
            spec.layout,
            spec.channel_count,
            failure_probability=FAILURE_PROBABILITY if spec.layout.is_series else 0.0,
        )
    )


def get_nlcnn_config(
    spec: InputSpec,
    filter_count: int,
    layers: tuple[LayerShape, ...],
    exponent: ExponentConfig,
    is_classification: bool,
) -> NLCNNConfig:
    """Return the configuration of the convolutional encoder."""
    dynamics = None
    if spec.layout.is_series:
        is_joint = 1 < spec.channel_count <= _MAX_JOINT_SENSOR_COUNT
        dynamics = DynamicsConfig(is_joint, lag_count=2, energy_floor=1e-3)
    return NLCNNConfig(
        layout=spec.layout,
        channel_count=spec.channel_count,
        filter_count=filter_count,
        layers=layers,
        exponent=exponent,
        dynamics=dynamics,
        max_deviation=MAX_DEVIATION,
        max_activation=12.0,
        channel_dropout=0.2,
        # A time warp preserves a class label, but not a regression target.
        time_warp=0.025 if is_classification else 0.0,
        sensor_errors=SENSOR_ERRORS if dynamics and dynamics.is_joint else None,
    )


def get_two_branch_config(
    encoder: NLCNNEncoder, output_count: int, is_classification: bool
) -> TwoBranchConfig:
    """Return the configuration of the head of the convolutional network."""
    summary_size, errors = encoder.summary_size, encoder.config.sensor_errors
    return TwoBranchConfig(
        pooled_size=encoder.pooled_size,
        summary_size=summary_size,
        hidden_size=96,
        output_count=output_count,
        # Label smoothing shrinks the logits by about this factor.
        logit_scale=1.8 if is_classification and summary_size else 1.0,
        pooled_dropout=0.2,
        summary_dropout=0.3 if is_classification else 0.5,
        # A fault affects few summary features; the others identify only its run.
        l1_penalty=0.6 if is_classification else 0.15,
        perturbed_row_period=errors.row_period if errors else None,
    )


def plan_layers(
    spec: InputSpec, extent: int, layer_count: int | None, kernel_size: int | None
) -> tuple[LayerShape, ...]:
    """Return the layers for rows whose longest axis in time or space is `extent`.

    None selects the default `layer_count` or `kernel_size`.
    """
    is_image, channel_count = spec.layout.is_image, spec.channel_count
    if is_image:
        stride, final_extent = math.ceil(extent / 32), 8
    else:
        # With many sensors, the first layer dominates the cost.
        is_expensive = extent > 128 or (channel_count > 32 and extent >= 32)
        stride = max(2 if is_expensive else 1, math.ceil(extent / 512))
        final_extent = 16
    layer_count = layer_count or (4 if extent > (16 if is_image else 512) else 3)
    if kernel_size or is_image:
        first_kernel = later_kernel = kernel_size or 3
    elif channel_count <= 20:
        first_kernel, later_kernel = 7, 5
    else:
        first_kernel, later_kernel = 3, 5 if extent > 32 else 3
    # The receptive fields of consecutive positions must cover every sample.
    first_kernel = max(first_kernel, stride | 1 if is_image else 2 * stride - 1)
    if extent == 1:
        first_kernel = later_kernel = 1
    layers, extent = [], extent // stride
    for depth in range(layer_count):
        remaining_count = layer_count - 1 - depth
        reduction = (extent / final_extent) ** (1 / max(remaining_count, 1))
        pool_size = max(round(reduction), 1) if remaining_count else 1
        geometry = (later_kernel, 1) if depth else (first_kernel, stride)
        layers.append(LayerShape(*geometry, pool_size))
        extent = max(extent // pool_size, 1)
    return tuple(layers)
