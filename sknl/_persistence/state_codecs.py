"""The stored form of the fitted state of each type of estimator."""

import json
from typing import Any

from sknl._core.input_spec import InputSpec
from sknl._estimators.augmenter import AugmenterState
from sknl._estimators.exp_augmenter import ExpAugmenter
from sknl._estimators.flip_augmenter import FlipAugmenter
from sknl._estimators.network_estimator import NetworkEstimator
from sknl._estimators.state import FittedState, NetworkState
from sknl._models.network import Network
from sknl._persistence import network_codecs
from sknl._persistence.closed_form_codecs import ENSEMBLE_CODECS
from sknl._persistence.component_codec import decode_component, encode_component
from sknl._persistence.pretrained_codec import PRETRAINED_ENCODER
from sknl._persistence.regression_codecs import REGRESSION_CODECS
from sknl._persistence.schema import (
    Document,
    LoadOptions,
    RecordCodec,
    check_keys,
    decode_document,
    map_names,
    report_malformed,
)
from sknl._training.replay import ClassMemory, ReplayMemory
from sknl._training.skorch_adapter import OptimizerState, restore_net
from sknl._training.targets import TargetSpec
from sknl._training.transforms import Flip, RandomExponent
from sknl._training.warm_up import WarmUp
from sknl._windows.leakage import TrainingRecord

# The codecs that each attribute of a Network accepts.
_COMPONENT_CODECS = {
    "guard": [network_codecs.SENSOR_GUARD],
    "encoder": [
        network_codecs.IDENTITY_ENCODER,
        network_codecs.NLCNN_ENCODER,
        PRETRAINED_ENCODER,
    ],
    "head": [network_codecs.TWO_BRANCH_HEAD, network_codecs.HYPER_BASIS_HEAD],
    "ensemble": ENSEMBLE_CODECS,
    "task": [network_codecs.CLASSIFICATION_TASK],
}
for _name, _codecs in REGRESSION_CODECS.items():
    _COMPONENT_CODECS[_name] = [*_COMPONENT_CODECS[_name], *_codecs]
_TARGET_SPEC = RecordCodec(
    TargetSpec,
    map_names("task_type", "column_count", "classes", "names", "is_multi_output"),
)
_WARM_UP = RecordCodec(WarmUp, map_names("rows", "targets", "initialized_row_count"))
_CLASS_MEMORY = RecordCodec(
    ClassMemory, map_names("labels", "rows", "seen_count", "last_position")
)
#: The keys that :func:`encode_common_state` writes.
COMMON_KEYS = ("input", "targets", "training_record")


def encode_common_state(state: FittedState) -> Document:
    """Return the entries that the state of every predictor has."""
    record = state.training_record
    return {
        "input": state.input_spec.to_document(),
        "targets": _TARGET_SPEC.encode(state.target_spec),
        "training_record": None if record is None else record.to_document(),
    }


def decode_common_state(document: Document, estimator: object) -> dict[str, Any]:
    """Return the arguments of :class:`FittedState` for `estimator`."""
    if (record := document["training_record"]) is not None:
        record = decode_document(
            record, TrainingRecord.from_document, "training_record"
        )
    return {
        "estimator_name": type(estimator).__name__,
        "input_spec": _decode_input_spec(document),
        "target_spec": _TARGET_SPEC.decode(document["targets"]),
        "training_record": record,
    }


def encode_network_state(estimator: NetworkEstimator) -> Document:
    """Return the state of a classifier or regressor."""
    state = estimator.state_
    optimizer_state, components = state.net.get_optimizer_state(), {}
    for name, codecs in _COMPONENT_CODECS.items():
        module, prefix = getattr(state.network, name), f"{name}."
        component_state = {
            path.removeprefix(prefix): tensors
            for path, tensors in optimizer_state.items()
            if path.startswith(prefix)
        }
        components[name] = (
            None
            if module is None
            else encode_component(module, codecs, component_state)
        )
    return encode_common_state(state) | {
        "components": components,
        "seed": state.seed,
        "fit_call_count": state.fit_call_count,
        "trained_row_count": state.trained_row_count,
        "replay_memory": [
            _CLASS_MEMORY.encode(memory)
            for memory in state.replay_memory.classes.values()
        ],
        "fitted_architecture": dict(state.fitted_architecture),
        "warm_up": state.warm_up and _WARM_UP.encode(state.warm_up),
        "history": json.dumps(state.net.history.to_list(), default=_to_json_value),
    }


def decode_network_state(
    document: object, estimator: NetworkEstimator, options: LoadOptions
) -> NetworkState:
    """Invert :func:`encode_network_state`."""
    document = check_keys(
        document,
        *COMMON_KEYS,
        "components",
        "seed",
        "fit_call_count",
        "trained_row_count",
        "replay_memory",
        "fitted_architecture",
        "warm_up",
        "history",
    )
    modules: dict[str, Any] = dict.fromkeys(_COMPONENT_CODECS)
    optimizer_state: OptimizerState = {}
    components = check_keys(document["components"], *_COMPONENT_CODECS)
    for name, component in components.items():
        if component is not None or name in ("encoder", "task"):
            codecs = _COMPONENT_CODECS[name]
            modules[name], state = decode_component(component, codecs, options)
            optimizer_state |= {f"{name}.{path}": item for path, item in state.items()}
    with report_malformed("history"):
        history = list(json.loads(document["history"]))
    memories = map(_CLASS_MEMORY.decode, document["replay_memory"])
    warm_up = document["warm_up"]
    return NetworkState(
        **decode_common_state(document, estimator),
        net=restore_net(Network(**modules), optimizer_state, history, options.device),
        seed=document["seed"],
        fit_call_count=document["fit_call_count"],
        trained_row_count=document["trained_row_count"],
        replay_memory=ReplayMemory({memory.labels: memory for memory in memories}),
        fitted_architecture=document["fitted_architecture"],
        warm_up=None if warm_up is None else _WARM_UP.decode(warm_up),
    )


def encode_exp_state(augmenter: ExpAugmenter) -> Document:
    """Return the state of an ExpAugmenter."""
    return {
        "input": augmenter.state_.input_spec.to_document(),
        "center": augmenter.centre_,
        "scale": augmenter.scale_,
    }


def decode_exp_state(
    document: object, augmenter: ExpAugmenter, options: LoadOptions
) -> AugmenterState:
    """Invert :func:`encode_exp_state`."""
    document = check_keys(document, "input", "center", "scale")
    transform = RandomExponent(
        _decode_input_spec(document),
        augmenter.p,
        augmenter.exponent_range,
        augmenter.per,
        document["center"],
        document["scale"],
    )
    return AugmenterState(transform)


def encode_flip_state(augmenter: FlipAugmenter) -> Document:
    """Return the state of a FlipAugmenter."""
    return {"input": augmenter.state_.input_spec.to_document()}


def decode_flip_state(
    document: object, augmenter: FlipAugmenter, options: LoadOptions
) -> AugmenterState:
    """Invert :func:`encode_flip_state`."""
    spec = _decode_input_spec(check_keys(document, "input"))
    return AugmenterState(Flip(spec, augmenter.p, augmenter.kind, augmenter.block_size))


def _decode_input_spec(document: Document) -> InputSpec:
    return decode_document(document["input"], InputSpec.from_document, "input")


def _to_json_value(value: object) -> object:
    """Convert a value that a callback recorded in the history."""
    return value.tolist() if hasattr(value, "tolist") else repr(value)
