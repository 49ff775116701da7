"""Encoders that wrap a timm model or a module of the user's."""

import copy
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Self

import torch
from torch import Generator, Tensor, nn

from sknl._core.input_spec import InputSpec, Layout
from sknl._models.batch import Batch
from sknl._models.components import Encoder
from sknl._models.scaling import to_channels_first
from sknl.nn._precision import disable_tf32

# The accuracy of pretrained networks falls quickly below this image size.
_MIN_AUTO_SIZE = 96
# Non-uint8 images that span less than this fraction of pixel_max are stretched.
_MIN_CONTRAST = 0.25
# The fraction of the stretched range that is reserved for values beyond the training's.
_RANGE_MARGIN = 0.1
# Arguments of timm.create_model that read files or download, which a file cannot set.
_LOADER_ARGUMENT_PREFIXES = ("pretrained", "checkpoint", "cache_dir")


@dataclass(frozen=True)
class PretrainedConfig:
    """The preprocessing of :class:`PretrainedEncoder`.

    Attributes
    ----------
    architecture : str or None
        The timm name, or None for a module of the user's.
    pixel_max : int or None
        The divisor of image input.
    image_size : tuple of int or None
        The height and width to resize to.
    mean, std : tuple of float or None
        The normalization of a timm model, per input channel of the model.
    model_arguments : str
        The JSON object of keyword arguments that rebuild `architecture`.
    pixel_range : tuple of float or None
        The values that map to 0 and 1, in place of 0 and `pixel_max`.
    """

    architecture: str | None
    layout: Layout
    feature_count: int
    pixel_max: int | None
    image_size: tuple[int, ...] | None
    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None
    model_arguments: str = "{}"
    pixel_range: tuple[float, ...] | None = None


class PretrainedEncoder(Encoder):
    """Resizes and normalizes images, applies `module`, and averages feature maps."""

    # Upscaled images need much more memory in the module than as input.
    max_batch_elements = 2**17
    has_static_graph = False
    mean: Tensor
    std: Tensor

    def __init__(self, config: PretrainedConfig, module: nn.Module) -> None:
        super().__init__()
        self.config, self.feature_count = config, config.feature_count
        self.module = module.float().eval()
        for name, values in [("mean", config.mean), ("std", config.std)]:
            tensor = torch.tensor(values or []).view(-1, 1, 1)
            self.register_buffer(name, tensor, persistent=False)

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode, in which `module` uses no global RNG."""
        return super().train(False)

    def forward(self, batch: Batch, generator: Generator | None = None) -> Tensor:
        x, layout = batch.values.float(), self.config.layout
        if layout.is_image:
            x = self._preprocess_images(to_channels_first(x, layout))
        with disable_tf32():
            features = self.module(x)
        return features.flatten(2).mean(2) if features.ndim > 2 else features

    def _preprocess_images(self, x: Tensor) -> Tensor:
        size, is_normalized = self.config.image_size, self.config.mean is not None
        low, high = self.config.pixel_range or (0, self.config.pixel_max or 1)
        x = (x - low if low else x) / (high - low)
        if is_normalized and x.shape[1] == 4 != len(self.mean):
            x = 1 + x[:, 3:] * (x[:, :3] - 1)  # Composite RGBA over white.
        if is_normalized and len(self.mean) == 1:
            x = x.mean(1, keepdim=True)
        if size is not None and tuple(x.shape[2:]) != size:
            is_downscaled = x.shape[2] > size[0] or x.shape[3] > size[1]
            x = nn.functional.interpolate(
                x, size, mode="bilinear", antialias=is_downscaled
            )
        if is_normalized:  # Broadcasting repeats a single grey channel.
            x = (x.clamp(0, 1) - self.mean) / self.std
        if torch.compiler.is_exporting():
            return x
        if is_normalized:
            return x.contiguous(memory_format=torch.channels_last)
        return x.contiguous()


def load_pretrained_encoder(
    backbone: str | os.PathLike[str] | nn.Module,
    spec: InputSpec,
    sample: Batch,
    image_size: int | None,
) -> PretrainedEncoder:
    """Return the encoder for a timm name, a timm directory or a module.

    `sample` holds training rows. An `image_size` of None is chosen from the input size.
    """
    size = None if image_size is None else (image_size, image_size)
    config = PretrainedConfig(None, spec.layout, 0, spec.pixel_max, size, None, None)
    if not isinstance(backbone, nn.Module) or hasattr(backbone, "pretrained_cfg"):
        config = replace(config, pixel_range=_get_pixel_range(spec, sample.values))
    if isinstance(backbone, nn.Module):
        module = copy.deepcopy(backbone).cpu()
    else:
        module = _load_timm_model(backbone)
        metadata = vars(module)["pretrained_cfg"]
        name_parts = metadata.get("architecture"), metadata.get("tag")
        config = replace(
            config,
            architecture=".".join(filter(None, name_parts)),
            model_arguments=json.dumps(read_model_arguments(module)),
        )
    example = Batch(sample.values[:1])
    if hasattr(module, "pretrained_cfg"):
        input_shape = to_channels_first(example.values, spec.layout).shape[1:]
        config = _add_timm_preprocessing(config, module, tuple(input_shape))
    try:
        with torch.no_grad():
            feature_count = PretrainedEncoder(config, module)(example).shape[1]
    except (AssertionError, RuntimeError) as error:
        raise ValueError(
            f"The backbone fails on rows of shape {spec.shape} with image_size="
            f"{config.image_size}: {error!r}"
        ) from error
    return PretrainedEncoder(replace(config, feature_count=feature_count), module)


def create_timm_architecture(
    architecture: str, arguments: Mapping[str, object]
) -> nn.Module:
    """Return a timm model with random weights, without any download."""
    if not is_timm_name(architecture):
        raise ValueError(f"This version of timm has no model {architecture!r}.")
    if keys := [key for key in arguments if key.startswith(_LOADER_ARGUMENT_PREFIXES)]:
        raise ValueError(f"A saved timm model cannot have the arguments {keys}.")
    arguments = {**arguments, "num_classes": 0}
    return _remove_classifier(_import_timm().create_model(architecture, **arguments))


def is_timm_name(name: str) -> bool:
    """Return whether `name` is in timm's registry, and so is no path or repository."""
    return ":" not in name and _import_timm().is_model(name)


def read_model_arguments(
    source: nn.Module | str | os.PathLike[str],
) -> dict[str, object]:
    """Return the constructor arguments of a timm module, or of a timm directory."""
    if isinstance(source, nn.Module):
        return _import_timm().models.get_model_args(source)
    return json.loads(Path(source, "config.json").read_bytes()).get("model_args") or {}


def _load_timm_model(name: str | os.PathLike[str]) -> nn.Module:
    source = f"local-dir:{name}" if os.path.isdir(name) else os.fspath(name)
    if ":" not in source and not is_timm_name(source):
        raise ValueError(
            f"backbone={source!r} is neither 'nlcnn', a timm model nor a directory. "
            "timm.list_pretrained() lists the models."
        )
    model = _import_timm().create_model(source, pretrained=True, num_classes=0)
    return _remove_classifier(model)


def _get_pixel_range(spec: InputSpec, values: Tensor) -> tuple[float, float] | None:
    """Return the range to stretch, for images with no white level or a low contrast."""
    values = values.double()
    low, high = values.min().item(), values.max().item()
    is_stretchable = spec.channel_count in (1, 3) and 0 <= low < high
    if not spec.layout.is_image or not (spec.pixel_max or is_stretchable):
        raise ValueError(
            "A pretrained backbone takes images with 1, 3 or 4 channels, first or "
            "last, and non-negative pixels, which it normalises. The rows of X have "
            f"shape {spec.shape} and values from {low:g} to {high:g}."
        )
    has_contrast = spec.pixel_max and high - low >= _MIN_CONTRAST * spec.pixel_max
    if spec.dtype == "uint8" or has_contrast or not is_stretchable:
        return None
    margin = _RANGE_MARGIN * (high - low) / (1 - 2 * _RANGE_MARGIN)
    return low - margin, high + margin


def _add_timm_preprocessing(
    config: PretrainedConfig, module: nn.Module, input_shape: tuple[int, ...]
) -> PretrainedConfig:
    """Return `config` with the size and normalization for (channels, h, w) images."""
    metadata, size = vars(module)["pretrained_cfg"], config.image_size
    input_config = _import_timm().models.get_model_input_config(module)
    channel_count, *native_size = input_config["input_size"]
    minimum_size = (metadata.get("min_input_size") or (0, 0))[1:]
    is_fixed = input_config["fixed_input_size"] or metadata.get("fixed_input_size")
    if is_fixed and size not in (None, tuple(native_size)):
        raise ValueError(f"This backbone takes only image_size={native_size[0]}.")
    if size is not None and min(size) < max(minimum_size):
        raise ValueError(
            f"This backbone needs an image_size of at least {max(minimum_size)}; got "
            f"{size[0]}."
        )
    # A model with a minimum size usually needs a multiple of its block size too.
    if size is None and (is_fixed or any(minimum_size)):
        size = tuple(native_size)
    elif size is None:
        shorter_side = min(input_shape[1:])
        scale = min(max(shorter_side, _MIN_AUTO_SIZE), min(native_size)) / shorter_side
        size = tuple(round(side * scale) for side in input_shape[1:])
    mean, std = tuple(metadata["mean"]), tuple(metadata["std"])
    if len(mean) != channel_count:
        mean, std = (
            (sum(values) / len(values),) * channel_count for values in (mean, std)
        )
    return replace(config, image_size=size, mean=mean, std=std)


def _remove_classifier(model: nn.Module) -> nn.Module:
    # pre_logits holds the fully connected layers of VGG, which the head replaces.
    if hasattr(model, "pre_logits"):
        model.pre_logits = nn.Identity()
    return model


def _import_timm() -> ModuleType:
    try:
        import timm
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "A backbone given by name needs timm. Install it with: pip install timm"
        ) from error
    return timm
