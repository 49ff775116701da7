"""The keys of the components that only regressors have."""

from sknl._core.input_spec import Layout
from sknl._models.lag_model import LagConfig
from sknl._models.regression_task import RegressionConfig, RegressionTask
from sknl._persistence.component_codec import ComponentCodec
from sknl._persistence.schema import RecordCodec, map_names

_LAG_CONFIG = RecordCodec(
    LagConfig,
    map_names(
        "layout",
        "channel_count",
        "component_count",
        "bin_count",
        "bin_size",
        "cosine_count",
        "latest_count",
        "pool_sizes",
        "views",
        "fold_count",
        "hidden_size",
    ),
    {"layout": Layout},
)
REGRESSION_TASK = ComponentCodec(
    "regression_task",
    1,
    RegressionTask,
    RecordCodec(
        RegressionConfig, map_names("target_count", "lag"), {"lag": _LAG_CONFIG}
    ),
    map_names(
        "center",
        "scale",
        "network_weight",
        "disagreement",
        "target_range",
        "linear_range",
        "bounds",
        "calibration.knots",
        "calibration.scales",
        "calibration.quantiles",
        "calibration.row_count",
        "lag_model.coefficients",
        "lag_model.intercept",
        "lag_model.residual_scale",
        "lag_model.moments",
        "lag_model.mean",
        "lag_model.total_weight",
        "lag_model.features.scaler.center",
        "lag_model.features.scaler.scale",
        "lag_model.features.projection",
        "lag_model.perceptrons.index_weight",
        "lag_model.perceptrons.input_statistics",
        "lag_model.perceptrons.view_weights",
        "lag_model.perceptrons.input_weights.{}",
        "lag_model.perceptrons.weights.{}",
        "lag_model.perceptrons.biases.{}",
    ),
)
#: The codecs by the attribute of a Network that holds the component.
REGRESSION_CODECS = {"task": [REGRESSION_TASK]}
