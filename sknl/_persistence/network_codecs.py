"""The keys of the components of a network. Only the right-hand sides may be renamed."""

from sknl._core.input_spec import Layout
from sknl._models.components import IdentityConfig, IdentityEncoder
from sknl._models.dynamics import DynamicsConfig
from sknl._models.hyper_basis_head import HyperBasisConfig, HyperBasisHead
from sknl._models.nlcnn import ExponentConfig, LayerShape, NLCNNConfig, NLCNNEncoder
from sknl._models.regularization import SensorErrorConfig
from sknl._models.sensor_guard import SensorGuard, SensorGuardConfig
from sknl._models.tasks import (
    ClassificationConfig,
    ClassificationTask,
)
from sknl._models.two_branch_head import TwoBranchConfig, TwoBranchHead
from sknl._persistence.component_codec import ComponentCodec
from sknl._persistence.novelty_codecs import NOVELTY_CONFIG, NOVELTY_TENSOR_PATHS
from sknl._persistence.schema import RecordCodec, map_names

_SCALER = map_names("scaler.center", "scaler.scale")

SENSOR_GUARD = ComponentCodec(
    "sensor_guard",
    1,
    SensorGuard,
    RecordCodec(
        SensorGuardConfig,
        map_names(
            "layout",
            "sensor_count",
            "missing_magnitude",
            "max_distance",
            "max_spike_distance",
            "max_sentinel_distance",
            "sentinels",
            "max_repeat_fraction",
            "min_window_length",
            "min_row_count",
            "failure_probability",
        ),
        {"layout": Layout},
    ),
    _SCALER
    | map_names(
        "minimum",
        "maximum",
        "repeat_fraction",
        "is_continuous",
        "row_count",
        "coefficients",
        "intercepts",
    ),
)

IDENTITY_ENCODER = ComponentCodec(
    "identity_encoder",
    1,
    IdentityEncoder,
    RecordCodec(IdentityConfig, map_names("feature_count")),
    {},
)

_EXPONENT_CONFIG = RecordCodec(
    ExponentConfig,
    map_names(
        "structure",
        "per_filter",
        "exponents",
        "learn_exponents",
        "constraint",
        "bounds",
        "eps",
    ),
    {"exponents": lambda value: value},
)
_DYNAMICS_CONFIG = RecordCodec(
    DynamicsConfig, map_names("is_joint", "lag_count", "energy_floor")
)
NLCNN_ENCODER = ComponentCodec(
    "nlcnn_encoder",
    1,
    NLCNNEncoder,
    RecordCodec(
        NLCNNConfig,
        map_names(
            "layout",
            "channel_count",
            "filter_count",
            "layers",
            "exponent",
            "dynamics",
            "max_deviation",
            "max_activation",
            "channel_dropout",
            "time_warp",
            "sensor_errors",
        ),
        {
            "layout": Layout,
            "layers": lambda layers: tuple(map(LayerShape._make, layers)),
            "exponent": _EXPONENT_CONFIG,
            "dynamics": _DYNAMICS_CONFIG,
            "sensor_errors": RecordCodec(
                SensorErrorConfig,
                map_names("row_period", "noise", "gain_error", "offset"),
            ),
        },
    ),
    _SCALER
    | map_names(
        "dynamics.baseline_mean",
        "dynamics.baseline_deviation",
        "dynamics.whitening",
        "dynamics.innovation_filter",
        "dynamics.difference_scale",
        "dynamics.baseline_statistics",
        "dynamics.summary_statistics",
        "convolutions.{}.weight",
        "norms.{}.weight",
        "norms.{}.bias",
    )
    | {
        "convolutions.{}.exponent_offsets.{}": "convolutions.{}.offsets.{}.raw",
        "norms.{}.mean": "norms.{}.running_mean",
        "norms.{}.variance": "norms.{}.running_var",
        "norms.{}.batch_count": "norms.{}.num_batches_tracked",
    },
)

TWO_BRANCH_HEAD = ComponentCodec(
    "two_branch_head",
    1,
    TwoBranchHead,
    RecordCodec(
        TwoBranchConfig,
        map_names(
            "pooled_size",
            "summary_size",
            "hidden_size",
            "output_count",
            "logit_scale",
            "pooled_dropout",
            "summary_dropout",
            "l1_penalty",
            "perturbed_row_period",
        ),
    ),
    map_names(
        "summary_logit_weight",
        "pooled_output.weight",
        "pooled_output.bias",
        "summary_hidden.weight",
        "summary_hidden.bias",
        "summary_output.weight",
        "summary_output.bias",
        "tolerant_hidden.weight",
        "tolerant_hidden.bias",
        "tolerant_output.weight",
        "tolerant_output.bias",
        "gate.weight",
        "gate.bias",
    ),
)

HYPER_BASIS_HEAD = ComponentCodec(
    "hyper_basis_head",
    1,
    HyperBasisHead,
    RecordCodec(
        HyperBasisConfig,
        map_names(
            "feature_count",
            "output_count",
            "neuron_count",
            "kernel",
            "field",
            "rank",
            "initialization",
            "max_deviation",
            "max_tail_ratio",
            "linear_range",
            "logit_scale",
            "novelty",
            "backbone_head",
        ),
        {"novelty": NOVELTY_CONFIG, "backbone_head": TWO_BRANCH_HEAD.config},
    ),
    _SCALER
    | NOVELTY_TENSOR_PATHS
    | map_names("basis.log_diagonal", "basis.factor", "output.weight", "output.bias")
    | {"basis.centers": "basis.centres", "backbone_weight": "backbone_weight"}
    | {
        f"backbone_head.{key}": f"backbone_head.{path}"
        for key, path in TWO_BRANCH_HEAD.tensor_paths.items()
    },
)

CLASSIFICATION_TASK = ComponentCodec(
    "classification_task",
    1,
    ClassificationTask,
    RecordCodec(
        ClassificationConfig,
        map_names("class_counts", "loss", "label_smoothing", "inserted_classes"),
    ),
    {},
)
