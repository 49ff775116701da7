"""Initialization of the fixed features, and their evaluation on a dataset."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Generator, Tensor

from sknl._core.batching import iterate_row_slices
from sknl._models.batch import Batch
from sknl._models.closed_form.heads import Standardizer
from sknl._models.closed_form.multiscale import (
    MultiscaleConfig,
    MultiscaleFeatures,
    MultiscaleStack,
    append_differences,
)
from sknl._models.scaling import Scaler

# The number of input values per evaluation, and per initialization of the units.
_MAX_BLOCK_ELEMENTS, _MAX_SAMPLE_ELEMENTS, _MAX_SAMPLE_ROWS = 2**15, 2**16, 128
# The response of a filter rises by 1 over this many of its standard deviations.
_RAMP_WIDTH = 0.03
# The variance floor of a patch, relative to the mean variance of its channel.
_RELATIVE_VARIANCE_FLOOR = 1e-4
# The proportion of hyper basis units that compare levels as well as shapes.
_LEVEL_UNIT_FRACTION = 0.25
# A squared distance of 1 is this quantile of the distances to random patches.
_RADIUS_QUANTILE, _PROBE_COUNT = 0.08, 128
# A feature that varies less than this, relative to its mean, is mostly rounding error.
_RELATIVE_SCALE_FLOOR, _MIN_SCALE = 1e-3, 1e-4


def iterate_scaled_blocks(
    scaler: Scaler, batch: Batch
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield row positions and their scaled series, without padding."""
    positions = torch.arange(len(batch.values), device=batch.values.device)
    groups: list[tuple[Tensor, int | None]] = [(positions, None)]
    if batch.lengths is not None:
        lengths = batch.lengths.unique().tolist()
        groups = [(positions[batch.lengths == length], length) for length in lengths]
    for group, length in groups:
        values = batch.values[..., :length]
        shape = (len(group), *values.shape[1:])
        for part in iterate_row_slices(shape, _MAX_BLOCK_ELEMENTS):
            yield group[part], scaler(values[group[part]]).float()


def compute_features(
    extract: Callable[[Tensor], Tensor], scaler: Scaler, batch: Batch
) -> Tensor:
    """Return the features of every row of `batch`, a block at a time."""
    features = torch.empty(0)
    for positions, x in iterate_scaled_blocks(scaler, batch):
        block = extract(x)
        if not len(features):
            features = block.new_empty(len(batch.values), block.shape[1])
        features[positions] = block
    return features


def fit_standardizer(standardizer: Standardizer, features: Tensor) -> Tensor:
    """Fit `standardizer`, and apply it to `features` in place."""
    center = features.mean(0)
    features -= center
    deviation = (features * features).mean(0).sqrt()
    floor = _RELATIVE_SCALE_FLOOR * center.abs() + _MIN_SCALE
    standardizer.center = center
    standardizer.inverse_scale = (deviation > floor / 100) / deviation.maximum(floor)
    features *= standardizer.inverse_scale
    return features.clamp_(-standardizer.limit, standardizer.limit)


def initialize_multiscale(
    stack: MultiscaleStack, scaler: Scaler, batch: Batch, rng: np.random.Generator
) -> None:
    """Draw the channel groups and filters, and take biases and centers from `batch`."""
    device = batch.values.device
    row_count = max(_MAX_SAMPLE_ELEMENTS // batch.values[0].numel(), 16)
    rows = rng.permutation(len(batch.values))[: min(row_count, _MAX_SAMPLE_ROWS)]
    blocks = iterate_scaled_blocks(scaler, batch.select(torch.as_tensor(rows)))
    views = [append_differences(x) for _, x in blocks]
    variance = torch.cat([view.var(2, correction=0) for view in views]).mean(0)
    channel_count = len(variance) // 2
    # Random numbers come from the CPU, so that every device fits the same features.
    generator = Generator().manual_seed(int(rng.integers(2**63)))
    for module in stack.get_modules():
        index = _draw_channel_index(module.config, channel_count, rng)
        module.channel_index = torch.as_tensor(index, device=device)
        floor = _RELATIVE_VARIANCE_FLOOR * variance[module.channel_index] + 1e-8
        module.variance_floor = floor.view_as(module.variance_floor)
        patches = _draw_patches(module, views, generator)
        module.filter_weight = _create_filters(patches.movedim(3, 1), generator)
        descriptions = module.describe_patches(patches).movedim(3, 1)
        module.patch_weight, module.patch_bias = _create_hyper_basis_units(
            descriptions, generator
        )


def _draw_channel_index(
    config: MultiscaleConfig, channel_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return channels for groups that alternate between series and differences."""
    size = len(config.dilations) * config.group_size
    # Consecutive permutations use all channels equally often.
    order = [rng.permutation(channel_count) for _ in range(size // channel_count + 2)]
    channels = np.concatenate(order)[:size].reshape(2, -1, config.group_size)
    return np.hstack([channels[0], channels[1] + channel_count]).ravel()


def _draw_patches(
    module: MultiscaleFeatures, views: list[Tensor], generator: Generator
) -> Tensor:
    """Return (groups, group_size, taps, probes + 2 * units) random training patches."""
    patches = torch.cat([module.extract_patches(view).flatten(3) for view in views], 3)
    shape = (len(patches), 1, 1, _PROBE_COUNT + 2 * module.config.unit_count)
    index = torch.randint(patches.shape[3], shape, generator=generator)
    return patches.take_along_dim(index.to(patches.device), 3)


def _draw_channel_mask(shape: torch.Size, generator: Generator) -> Tensor:
    """Return (groups, units, group_size, 1), with at least one channel per unit."""
    priority = torch.rand(*shape[:3], 1, generator=generator)
    return (priority > 0.6) | (priority == priority.amax(2, keepdim=True))


def _create_filters(patches: Tensor, generator: Generator) -> Tensor:
    """Return zero-mean filters whose biases are their responses to random patches."""
    probes, anchors = patches[:, :_PROBE_COUNT], patches[:, _PROBE_COUNT::2]
    taps = torch.randn(anchors.shape, generator=generator)
    taps = (taps - taps.mean(3, keepdim=True)) * _draw_channel_mask(
        taps.shape, generator
    )
    weight = taps.flatten(2).to(patches.device)
    deviation = (weight @ probes.flatten(2).mT).std(2, keepdim=True)
    weight = weight / (_RAMP_WIDTH * deviation).clamp(min=1e-4)
    bias = 1 - (weight * anchors.flatten(2)).sum(2, keepdim=True)
    return torch.cat([weight, bias], 2).mT.contiguous()


def _create_hyper_basis_units(
    descriptions: Tensor, generator: Generator
) -> tuple[Tensor, Tensor]:
    """Return the weight and bias that map described patches to squared distances."""
    probes, centers = (
        descriptions[:, :_PROBE_COUNT],
        descriptions[:, _PROBE_COUNT + 1 :: 2],
    )
    tap_count = centers.shape[3] - 5
    mask = _draw_channel_mask(centers.shape, generator).to(centers.device)
    # A level unit measures the distance between unnormalized patches, approximately:
    # the precision of its shape is the variance of its center.
    unit_index = torch.arange(centers.shape[1], device=centers.device)[:, None, None]
    is_level = unit_index < math.floor(_LEVEL_UNIT_FRACTION * centers.shape[1])
    shape_precision = mask * centers[..., -1:].where(is_level, 1)
    level_precision = mask * is_level * float(tap_count)
    weight = torch.cat(
        [
            -2 * shape_precision * centers[..., :tap_count],
            -2 * level_precision * centers[..., tap_count:-3],
            shape_precision,
            level_precision,
            level_precision,
        ],
        3,
    )
    bias = (weight[..., -3:] * centers[..., -3:]).sum((2, 3))[..., None]
    weight = weight.flatten(2)
    distances = weight @ probes.flatten(2).mT + bias
    radius = distances.quantile(_RADIUS_QUANTILE, 2, keepdim=True)
    # The expanded square has a rounding error in proportion to its constant term.
    radius = radius.maximum(1e-2 * bias + 1e-4)
    return (weight / radius).mT.contiguous(), (bias / radius).mT.contiguous()
