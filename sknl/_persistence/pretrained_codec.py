"""The keys of a pretrained encoder. The module keeps its own tensor names."""

import copy
import json
import os

from torch import nn

from sknl._core.input_spec import Layout
from sknl._models.pretrained import (
    PretrainedConfig,
    PretrainedEncoder,
    create_timm_architecture,
    is_timm_name,
    read_model_arguments,
)
from sknl._persistence.component_codec import ComponentCodec
from sknl._persistence.schema import (
    Document,
    IncompatibleModelError,
    LoadOptions,
    RecordCodec,
    map_names,
)


def _build_encoder(config: PretrainedConfig, options: LoadOptions) -> PretrainedEncoder:
    if config.architecture is None:
        return PretrainedEncoder(config, copy.deepcopy(options.get_backbone()).cpu())
    arguments = json.loads(config.model_arguments)
    module = create_timm_architecture(config.architecture, arguments)
    return PretrainedEncoder(config, module)


def restore_model_arguments(
    state: object, source: object, options: LoadOptions
) -> None:
    """Fill in the timm arguments that the `state` of a format 1 estimator lacks.

    `source` is its `backbone` parameter. Arguments such as the pooling type cannot be
    inferred from the weights, so the file is refused if nothing supplies them.
    """
    match state:
        case {
            "components": {"encoder": {"config": {"model_arguments": None} as config}}
        }:
            arguments = _find_model_arguments(config, source, options)
            config["model_arguments"] = json.dumps(arguments)


def _find_model_arguments(
    config: Document, source: object, options: LoadOptions
) -> dict[str, object]:
    if config.get("architecture") is None:
        return {}
    if isinstance(options.backbone, nn.Module) and hasattr(
        options.backbone, "pretrained_cfg"
    ):
        return read_model_arguments(options.backbone)
    for directory in (options.backbone, source):
        if isinstance(directory, str | os.PathLike) and os.path.isfile(
            os.path.join(directory, "config.json")
        ):
            return read_model_arguments(directory)
    if isinstance(source, str) and is_timm_name(source):
        return {}
    raise IncompatibleModelError(
        f"A format 1 file does not record the model_args of backbone {source!r}, "
        "and no config.json was found there. Pass that directory, or the module "
        f"timm.create_model({config['architecture']!r}, **model_args), as in "
        "load(path, backbone=...). Then save the model again."
    )


PRETRAINED_ENCODER = ComponentCodec(
    "pretrained_encoder",
    1,
    PretrainedEncoder,
    RecordCodec(
        PretrainedConfig,
        map_names(
            "architecture",
            "layout",
            "feature_count",
            "pixel_max",
            "image_size",
            "mean",
            "std",
            "model_arguments",
            "pixel_range",
        ),
        {"layout": Layout},
    ),
    map_names("module.*"),
    _build_encoder,
)
