"""The keys of the novelty scores."""

from sknl._models.novelty import NoveltyConfig
from sknl._persistence.schema import RecordCodec, map_names

NOVELTY_CONFIG = RecordCodec(
    NoveltyConfig,
    map_names("class_count", "pooled_variance_weight", "variance_floor", "saturation"),
)
#: The tensors of the scorer within a hyper basis head.
NOVELTY_TENSOR_PATHS = map_names(
    "novelty.count",
    "novelty.mean",
    "novelty.variance",
    "novelty.threshold",
    "novelty.calibrated_threshold",
    "novelty.calibrated_variance",
)
