"""The keys of the closed-form ensemble."""

from sknl._core.input_spec import Layout
from sknl._models.closed_form.ensemble import Ensemble, EnsembleConfig
from sknl._models.closed_form.heads import ForestConfig
from sknl._models.closed_form.multiscale import MultiscaleConfig
from sknl._models.closed_form.quantiles import QuantileConfig
from sknl._models.closed_form.spectra import SpectralConfig
from sknl._persistence.component_codec import ComponentCodec
from sknl._persistence.schema import RecordCodec, map_names

_SPECTRAL = RecordCodec(
    SpectralConfig,
    map_names(
        "frame_length",
        "frame_count",
        "band_counts",
        "energy_exponent",
        "envelope_bands",
        "envelope_frame_length",
        "envelope_frame_count",
        "envelope_bin_count",
        "envelope_exponents",
        "envelope_pool_sizes",
        "envelope_bandwidth",
        "envelope_tap_count",
        "envelope_stride",
        "envelope_offset",
        "power_floor",
    ),
)
_QUANTILES = RecordCodec(
    QuantileConfig,
    map_names("length", "quantile_counts", "smoothing_length", "power_floor"),
)
_MULTISCALE = RecordCodec(
    MultiscaleConfig,
    map_names(
        "stride",
        "dilations",
        "tap_count",
        "group_size",
        "unit_count",
        "moment_count",
        "response_exponent",
        "ramp_limit",
        "distance_exponent",
        "max_response",
        "distance_offset",
    ),
)
_FOREST = RecordCodec(
    ForestConfig,
    map_names(
        "forest_count",
        "tree_count",
        "leaf_count",
        "node_count",
        "depth",
        "ramp_width",
        "extrapolation_penalty",
        "prior_weight",
        "feature_limit",
    ),
)
_ENSEMBLE = RecordCodec(
    EnsembleConfig,
    map_names(
        "layout",
        "channel_count",
        "output_count",
        "class_counts",
        "spectral",
        "quantiles",
        "fine_scales",
        "coarse_scales",
        "prototype_count",
        "shift_feature_count",
        "member_names",
        "forest",
        "shift_decays",
        "shift_temperature",
        "max_shift",
        "feature_limit",
    ),
    {
        "layout": Layout,
        "spectral": _SPECTRAL,
        "quantiles": _QUANTILES,
        "fine_scales": _MULTISCALE,
        "coarse_scales": _MULTISCALE,
        "forest": _FOREST,
    },
)

_STANDARDIZER_TENSORS = ("standardizer.center", "standardizer.inverse_scale")
_FOREST_TENSORS = (
    *_STANDARDIZER_TENSORS,
    "roots",
    "split_feature",
    "child_index",
    "threshold",
    "bounds",
    "leaf_values",
    "prior",
)
_TENSORS_BY_MODULE = {
    "scaler": ("center", "scale"),
    "multiscale.strides.{}": (
        "channel_index",
        "variance_floor",
        "filter_weight",
        "patch_weight",
        "patch_bias",
    ),
    "shift_detector": (*_STANDARDIZER_TENSORS, "feature_index", "prototypes", "radius"),
    "forest": _FOREST_TENSORS,
    "ridge": (*_STANDARDIZER_TENSORS, "weight", "bias"),
}
_TENSOR_PATHS = map_names(
    "weights",
    "inverse_temperatures",
    "retention",
    *(
        f"{module}.{name}"
        for module, names in _TENSORS_BY_MODULE.items()
        for name in names
    ),
)

ENSEMBLE_CODECS = [
    ComponentCodec("closed_form_ensemble", 1, Ensemble, _ENSEMBLE, _TENSOR_PATHS)
]
