"""The stored form of a torch module: a type, a version, a configuration and tensors."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sknl._persistence.schema import (
    Document,
    IncompatibleModelError,
    LoadOptions,
    RecordCodec,
    SchemaError,
    check_keys,
    look_up_tag,
)
from sknl._training.device import seed_global_rng
from sknl._training.skorch_adapter import OptimizerState

_OPTIMIZER_KEYS = {
    "step": "step",
    "first_moment": "exp_avg",
    "second_moment": "exp_avg_sq",
}


@dataclass(frozen=True)
class ComponentCodec:
    """Stores modules of `module_type`, whose attribute ``config`` rebuilds them.

    Attributes
    ----------
    tag, version : str, int
        Together they fix the formulas of the component.
    tensor_paths : mapping
        From each tensor key in the file to its path in ``state_dict()``. ``{}`` stands
        for the same index on both sides, and ``*`` for the same foreign path.
    build : callable or None
        Maps the configuration and the load options to a module. By default it is
        ``module_type(config)``.
    """

    tag: str
    version: int
    module_type: type[nn.Module]
    config: RecordCodec[Any]
    tensor_paths: Mapping[str, str]
    build: Callable[[Any, LoadOptions], nn.Module] | None = None

    def get_tensor_key(self, path: str) -> str:
        """Return the key in the file for a `path` in ``state_dict()``."""
        for key, path_pattern in self.tensor_paths.items():
            pattern = re.escape(path_pattern).replace(r"\{\}", r"(\d+)")
            if match := re.fullmatch(pattern.replace(r"\*", "(.+)"), path):
                return key.replace("*", "{}").format(*match.groups())
        raise LookupError(f"The codec {self.tag!r} has no key for the tensor {path!r}.")


def encode_component(
    module: nn.Module,
    codecs: Sequence[ComponentCodec],
    optimizer_state: OptimizerState | None = None,
) -> Document:
    """Return the document of `module`; `optimizer_state` is keyed by its paths."""
    (codec,) = (codec for codec in codecs if type(module) is codec.module_type)
    return {
        "type": codec.tag,
        "version": codec.version,
        "config": codec.config.encode(module.config),
        "tensors": {
            codec.get_tensor_key(path): tensor.numpy(force=True)
            for path, tensor in module.state_dict().items()
        },
        "optimizer_state": {
            codec.get_tensor_key(path): {
                key: state[name].numpy(force=True)
                for key, name in _OPTIMIZER_KEYS.items()
            }
            for path, state in (optimizer_state or {}).items()
        },
    }


def decode_component(
    document: object, codecs: Sequence[ComponentCodec], options: LoadOptions
) -> tuple[nn.Module, OptimizerState]:
    """Return the module of `document` on the CPU, and its optimizer state."""
    document = check_keys(
        document, "type", "version", "config", "tensors", "optimizer_state"
    )
    codec = look_up_tag({c.tag: c for c in codecs}, document["type"], "component type")
    if document["version"] != codec.version:
        raise IncompatibleModelError(
            f"The component {codec.tag!r} has version {document['version']}, and this "
            f"sknl reads version {codec.version}. Upgrade sknl to open it."
        )
    config = codec.config.decode(document["config"])
    with seed_global_rng(0):
        build = codec.build or (lambda config, _: codec.module_type(config))
        module = build(config, options)
    expected = module.state_dict()
    paths = {codec.get_tensor_key(path): path for path in expected}
    try:
        tensors = {
            paths[key]: _to_tensor(array, expected[paths[key]].shape, key)
            for key, array in check_keys(document["tensors"], *paths).items()
        }
    except SchemaError as error:
        if "*" not in "".join(codec.tensor_paths):
            raise
        raise IncompatibleModelError(
            f"The backbone differs from the saved one: {error}."
        ) from None
    module.load_state_dict(tensors)
    parameters, optimizer_state = dict(module.named_parameters()), {}
    for key, state in document["optimizer_state"].items():
        if paths.get(key) not in parameters:
            raise SchemaError(f"the optimizer state {key!r} matches no parameter")
        shape, state = parameters[paths[key]].shape, check_keys(state, *_OPTIMIZER_KEYS)
        optimizer_state[paths[key]] = {
            name: _to_tensor(state[item], () if item == "step" else shape, key)
            for item, name in _OPTIMIZER_KEYS.items()
        }
    return module.eval(), optimizer_state


def _to_tensor(array: object, shape: Sequence[int], key: str) -> Tensor:
    if not isinstance(array, np.ndarray) or array.shape != tuple(shape):
        raise SchemaError(f"the tensor {key!r} must have shape {tuple(shape)}")
    return torch.tensor(array)
