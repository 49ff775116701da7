"""Random filters and hyper basis units, applied as convolutions at several scales."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

# The number of filter responses per block, which on a CPU stay in the cache.
_CPU_BLOCK_ELEMENTS, _ACCELERATOR_BLOCK_ELEMENTS = 2**18, 2**27


@dataclass(frozen=True)
class MultiscaleConfig:
    """The sizes and constants of :class:`MultiscaleFeatures`.

    Attributes
    ----------
    stride : int
        The distance between the positions at which units are evaluated.
    dilations : tuple of int
        The distance between the taps of each group.
    group_size, unit_count : int
        Each group reads `group_size` channels, and has `unit_count` filters and as
        many hyper basis units.
    moment_count : int
        The number of cosine moments in time, including the mean.
    response_exponent : float
        The exponent of the responses, after clamping to 1 and `max_response`.
    ramp_limit : float or None
        Pooling at exponent 0 gives the proportion of responses above 1. Its continuous
        form clamps their powers to `ramp_limit`. None omits this feature.
    distance_exponent : float
        The exponent of the minimum squared distance plus `distance_offset`.
    """

    stride: int
    dilations: tuple[int, ...]
    tap_count: int
    group_size: int
    unit_count: int
    moment_count: int
    response_exponent: float
    ramp_limit: float | None
    distance_exponent: float
    max_response: float = 1e5
    distance_offset: float = 0.05


def apply_exponent(x: Tensor, exponent: float) -> Tensor:
    """Return ``x ** exponent``, or for 0 the limit of the Box-Cox family, log(x)."""
    return x.log() if exponent == 0 else x.sqrt() if exponent == 0.5 else x**exponent


def compute_differences(x: Tensor) -> Tensor:
    """Return the first differences along the last axis, preceded by a 0."""
    return x - functional.pad(x, (1, 0), "replicate")[..., :-1]


def append_differences(x: Tensor) -> Tensor:
    """Return (rows, 2 * channels, time): the series, then their first differences."""
    return torch.cat([x, compute_differences(x)], 1)


class MultiscaleFeatures(nn.Module):
    """Maps views of a series to pooled filter responses and minimum patch distances.

    A group with dilation d reads the moving average of d samples. All groups are
    evaluated by the same few operators, which keeps an exported graph small.
    """

    channel_index: Tensor
    variance_floor: Tensor
    filter_weight: Tensor
    patch_weight: Tensor
    patch_bias: Tensor
    smoothing_kernel: Tensor
    tap_offsets: Tensor

    def __init__(self, config: MultiscaleConfig) -> None:
        super().__init__()
        self.config = config
        groups, size, units = (
            len(config.dilations),
            config.group_size,
            config.unit_count,
        )
        taps = config.tap_count
        self.register_buffer("channel_index", torch.zeros(groups * size).long())
        self.register_buffer("variance_floor", torch.ones(groups, size, 1, 1))
        # The last input of a filter is the constant 1.
        self.register_buffer(
            "filter_weight", torch.zeros(groups, size * taps + 1, units)
        )
        self.register_buffer(
            "patch_weight", torch.zeros(groups, size * (taps + 5), units)
        )
        self.register_buffer("patch_bias", torch.zeros(groups, 1, units))
        dilations = torch.tensor(config.dilations)[:, None]
        radius = max(config.dilations) // 2
        distance = torch.arange(-radius, radius + 1).abs()
        kernel = ((dilations + 1) / 2 - distance).clamp(0, 1) / dilations
        kernel = kernel.repeat_interleave(size, 0)[:, None]
        self.register_buffer("smoothing_kernel", kernel, persistent=False)
        # Smoothing can skip positions only if every tap falls on a retained one.
        self.smoothing_stride = math.gcd(config.stride, *config.dilations)
        offsets = (torch.arange(taps) - taps // 2) * dilations // self.smoothing_stride
        self.register_buffer("tap_offsets", offsets[:, :, None], persistent=False)
        #: The number of features per unit: the moments, the ramp and the distance.
        self.statistic_count = config.moment_count + (config.ramp_limit is not None) + 1
        self.feature_count = self.statistic_count * groups * units

    def forward(self, views: Tensor) -> Tensor:
        """Return (rows, statistic_count, groups * units) for (rows, channels, time)."""
        config = self.config
        patches = self.extract_patches(views)
        position_count = patches.shape[4]
        patches = patches.flatten(3)
        inputs = functional.pad(patches.flatten(1, 2), (0, 0, 0, 1), value=1.0).mT
        descriptions = self.describe_patches(patches).flatten(1, 2).mT
        time = torch.arange(position_count, device=views.device) + 0.5
        count = torch.ones_like(time).sum()
        orders = torch.arange(config.moment_count, device=views.device)
        basis = (orders[:, None] * time * (math.pi / count)).cos() / count
        if torch.compiler.is_exporting():
            pooled = self._pool_block(inputs, descriptions, basis, slice(None))
        else:
            pooled = self._pool_in_blocks(inputs, descriptions, basis)
        return pooled.permute(1, 2, 0, 3).flatten(2)

    def extract_patches(self, views: Tensor) -> Tensor:
        """Return (groups, group_size, taps, rows, positions), repeating the ends."""
        config, kernel = self.config, self.smoothing_kernel
        radius = kernel.shape[2] // 2
        x = views.index_select(1, self.channel_index)
        x = functional.pad(x, (radius, radius), "replicate")
        x = functional.conv1d(
            x, kernel, None, self.smoothing_stride, groups=len(kernel)
        )
        step = config.stride // self.smoothing_stride
        index = self.tap_offsets + torch.arange(0, x.shape[2], step, device=x.device)
        index = index.clamp(min=0).minimum(torch.full_like(index, x.shape[2] - 1))
        x = x.unflatten(1, (-1, config.group_size, 1)).permute(1, 2, 3, 0, 4)
        x = x.expand(-1, -1, config.tap_count, -1, -1)
        return x.gather(4, index[:, None, :, None].expand(*x.shape[:4], -1))

    def describe_patches(self, patches: Tensor) -> Tensor:
        """Map (groups, group_size, taps, patches) to taps + 5 values per channel.

        They are the normalized shape, the mean, the deviation, and the squared norms of
        those three. A weighted squared distance is linear in them.
        """
        # The rounding of torch.sum along this axis depends on the position of a row.
        ones = patches.new_ones(1, self.config.tap_count)
        mean = ones @ patches / self.config.tap_count
        centered = patches - mean
        energy = ones @ (centered * centered)
        variance = energy / self.config.tap_count + self.variance_floor
        deviation = variance.sqrt()
        squares = [energy / variance, mean * mean, variance]
        return torch.cat([centered / deviation, mean, deviation, *squares], 2)

    def _pool_in_blocks(
        self, inputs: Tensor, descriptions: Tensor, basis: Tensor
    ) -> Tensor:
        if not inputs.is_cpu:
            limit, groups = _ACCELERATOR_BLOCK_ELEMENTS, [slice(None)]
        else:
            limit = _CPU_BLOCK_ELEMENTS
            is_small = inputs.shape[:2].numel() * self.config.unit_count <= limit
            groups = [slice(index, index + 1) for index in range(len(inputs))]
            groups = [slice(None)] if is_small else groups
        position_count, results = basis.shape[1], []
        for group in groups:
            row_size = len(inputs[group]) * self.config.unit_count * position_count
            size = max(limit // row_size, 1) * position_count
            blocks = zip(
                inputs[group].split(size, 1),
                descriptions[group].split(size, 1),
                strict=True,
            )
            results.append(
                torch.cat([self._pool_block(*pair, basis, group) for pair in blocks], 1)
            )
        return torch.cat(results)

    def _pool_block(
        self, inputs: Tensor, descriptions: Tensor, basis: Tensor, group: slice
    ) -> Tensor:
        """Return (groups, rows, statistic_count, units)."""
        config, shape = self.config, (-1, basis.shape[1])
        distances = (descriptions @ self.patch_weight[group]).unflatten(1, shape)
        distances = (distances.amin(2) + self.patch_bias[group]).relu()
        distances = distances[:, :, None] + config.distance_offset
        responses = (inputs @ self.filter_weight[group]).unflatten(1, shape)
        # The lower bound of 1 keeps the slope of a fractional power finite.
        powers = responses.clamp_(1.0, config.max_response)
        powers = apply_exponent(powers, config.response_exponent)
        pooled = [basis @ powers]
        if config.ramp_limit is not None:
            pooled.append(powers.clamp(max=config.ramp_limit).mean(2, keepdim=True))
        pooled.append(apply_exponent(distances, config.distance_exponent))
        return torch.cat(pooled, 2)


class MultiscaleStack(nn.Module):
    """Applies :class:`MultiscaleFeatures` at several strides to scaled series."""

    def __init__(self, *configs: MultiscaleConfig | None) -> None:
        super().__init__()
        modules = [MultiscaleFeatures(config) for config in configs if config]
        self.strides = nn.ModuleList(modules)
        self.feature_count = sum(module.feature_count for module in modules)

    def get_modules(self) -> list[MultiscaleFeatures]:
        """Return the module of each stride."""
        return [m for m in self.strides if isinstance(m, MultiscaleFeatures)]

    def forward(self, x: Tensor) -> Tensor:
        """Return (rows, feature_count), ordered by statistic and then by unit."""
        views = append_differences(x)
        return torch.cat([module(views) for module in self.strides], 2).flatten(1)
