"""The stored form of the fitted state of NoveltyDetector."""

from typing import cast

from sknl._estimators.novelty_detector import DetectorState, NoveltyDetector
from sknl._models.detector import DetectorNetwork
from sknl._models.sensor_guard import SensorGuard
from sknl._models.window_scorer import WindowScorer, WindowScorerConfig
from sknl._models.window_statistics import parse_statistic
from sknl._persistence.component_codec import (
    ComponentCodec,
    decode_component,
    encode_component,
)
from sknl._persistence.network_codecs import SENSOR_GUARD
from sknl._persistence.schema import (
    Document,
    LoadOptions,
    RecordCodec,
    check_keys,
    map_names,
)
from sknl._persistence.state_codecs import (
    COMMON_KEYS,
    decode_common_state,
    encode_common_state,
)

_WINDOW_SCORER = ComponentCodec(
    "window_scorer",
    1,
    WindowScorer,
    RecordCodec(
        WindowScorerConfig,
        map_names(
            "sensor_count",
            "mode_count",
            "lag_count",
            "group_count",
            "statistics",
            "variance_floor",
            "saturation",
        ),
        # A statistic is stored as [residual, function, span, weight].
        {"statistics": lambda rows: tuple(map(parse_statistic, rows))},
    ),
    map_names(
        "lower_center",
        "upper_center",
        "scale",
        "threshold",
        "residual_model.mean",
        "residual_model.scale",
        "residual_model.whitening",
        "residual_model.log_determinant",
        "residual_model.innovation_filter",
    ),
)


def encode_detector_state(estimator: NoveltyDetector) -> Document:
    """Return the state of a detector."""
    detector = estimator.state_.detector
    return encode_common_state(estimator.state_) | {
        "components": {
            "guard": encode_component(detector.guard, [SENSOR_GUARD]),
            "scorer": encode_component(detector.scorer, [_WINDOW_SCORER]),
        }
    }


def decode_detector_state(
    document: object, estimator: NoveltyDetector, options: LoadOptions
) -> DetectorState:
    """Invert :func:`encode_detector_state`."""
    document = check_keys(document, *COMMON_KEYS, "components")
    components = check_keys(document["components"], "guard", "scorer")
    guard, _ = decode_component(components["guard"], [SENSOR_GUARD], options)
    scorer, _ = decode_component(components["scorer"], [_WINDOW_SCORER], options)
    return DetectorState(
        **decode_common_state(document, estimator),
        detector=DetectorNetwork(cast(SensorGuard, guard), cast(WindowScorer, scorer)),
        prediction_device=options.device,
    )
