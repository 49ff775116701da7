"""The type tag, the parameter names and the state codec of each estimator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sklearn.base import BaseEstimator

from sknl._estimators.exp_augmenter import ExpAugmenter
from sknl._estimators.flip_augmenter import FlipAugmenter
from sknl._estimators.hbfn_classifier import HBFNClassifier
from sknl._estimators.hbfn_regressor import HBFNRegressor
from sknl._estimators.nlcnn_classifier import NLCNNClassifier
from sknl._estimators.nlcnn_regressor import NLCNNRegressor
from sknl._estimators.novelty_detector import NoveltyDetector
from sknl._persistence import detector_codec, state_codecs
from sknl._persistence.schema import Document, LoadOptions


@dataclass(frozen=True)
class EstimatorCodec:
    """Stores estimators of `estimator_type`; `parameter_names` is space-separated."""

    estimator_type: type[BaseEstimator]
    parameter_names: str
    encode_state: Callable[[Any], Document] = state_codecs.encode_network_state
    decode_state: Callable[[object, Any, LoadOptions], object] = (
        state_codecs.decode_network_state
    )


_TRAINING = (
    "solver max_epochs batch_size learning_rate augmenter early_stopping "
    "validation_fraction n_iter_no_change warm_start verbose random_state"
)
_NLCNN = (
    f"{_TRAINING} structure per_filter exponents learn_exponents n_filters n_layers "
    "kernel_size"
)
_HBFN = (
    f"{_TRAINING} n_neurons kernel field rank backbone image_size fine_tune_epochs "
    "fine_tune_rate"
)

#: The parameters `callbacks`, `memory` and `device` are not stored.
ESTIMATOR_CODECS = {
    "nlcnn_classifier": EstimatorCodec(
        NLCNNClassifier, f"{_NLCNN} constraint bounds eps class_weight"
    ),
    "nlcnn_regressor": EstimatorCodec(NLCNNRegressor, _NLCNN),
    "hbfn_classifier": EstimatorCodec(
        HBFNClassifier,
        f"{_HBFN} tune loss init false_alarm_rate centre_rate field_rate class_weight",
    ),
    "hbfn_regressor": EstimatorCodec(HBFNRegressor, _HBFN),
    "novelty_detector": EstimatorCodec(
        NoveltyDetector,
        "false_alarm_rate random_state",
        detector_codec.encode_detector_state,
        detector_codec.decode_detector_state,
    ),
    "exp_augmenter": EstimatorCodec(
        ExpAugmenter,
        "exponent_range p per random_state",
        state_codecs.encode_exp_state,
        state_codecs.decode_exp_state,
    ),
    "flip_augmenter": EstimatorCodec(
        FlipAugmenter,
        "kind p block_size random_state",
        state_codecs.encode_flip_state,
        state_codecs.decode_flip_state,
    ),
}
