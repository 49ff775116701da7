"""Quantiles of dyadic intervals, after Dempster, Schmidt and Webb."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from sknl._models.closed_form.multiscale import compute_differences
from sknl._models.closed_form.spectra import PowerSpectrum

#: The series, its smoothed differences, its second differences and its spectrum.
VIEW_COUNT = 4


@dataclass(frozen=True)
class QuantileConfig:
    """The sizes of :class:`QuantileFeatures`.

    Attributes
    ----------
    length : int
        The number of evenly spaced samples that represent a series of any length.
    quantile_counts : tuple of int
        For each level, the number of quantiles per interval. Level k has intervals of
        ``length // 2 ** k`` samples, which overlap by half.
    """

    length: int
    quantile_counts: tuple[int, ...]
    smoothing_length: int = 5
    power_floor: float = 1e-6


class _Level(nn.Module):
    """The quantiles of overlapping intervals of one width."""

    index: Tensor
    selection: Tensor

    def __init__(self, length: int, level: int, quantile_count: int) -> None:
        super().__init__()
        width, last = length // 2**level, 2 ** (level + 1) - 2
        starts = torch.arange(last + 1) * (length - width) // max(last, 1)
        index = (starts[:, None] + torch.arange(width)).flatten()
        self.register_buffer("index", index, persistent=False)
        order = torch.arange(quantile_count)
        ranks = order * (width - 1) // max(quantile_count - 1, 1)
        ranks = ranks if quantile_count > 1 else ranks + width // 2
        # Every second quantile is relative to the mean of its interval.
        selection = functional.one_hot(ranks, width).T - order % 2 / width
        self.register_buffer("selection", selection, persistent=False)

    def forward(self, views: Tensor) -> Tensor:
        intervals = views.index_select(2, self.index)
        intervals = intervals.unflatten(2, (-1, len(self.selection)))
        return (intervals.sort(3).values @ self.selection).flatten(1)


class QuantileFeatures(nn.Module):
    """Maps scaled series to the quantiles of intervals of four views."""

    def __init__(self, config: QuantileConfig, channel_count: int) -> None:
        super().__init__()
        self.config, length = config, config.length
        self.spectrum = PowerSpectrum(torch.ones(length), 1, (length + 1) // 2)
        levels = list(enumerate(config.quantile_counts))
        self.levels = nn.ModuleList(_Level(length, *level) for level in levels)
        self.feature_count = (VIEW_COUNT * channel_count) * sum(
            (2 ** (level + 1) - 1) * count for level, count in levels
        )

    def forward(self, x: Tensor) -> Tensor:
        """Return (rows, feature_count)."""
        length, width = self.config.length, self.config.smoothing_length
        differences = compute_differences(x)
        smoothed = functional.avg_pool1d(differences, width, 1, width // 2)
        views = torch.cat([x, smoothed, compute_differences(differences)], 1)
        time = torch.arange(length, device=x.device)
        views = views.index_select(2, time * x.shape[2] // length)
        power = self.spectrum(views[:, : x.shape[1]]) + self.config.power_floor
        views = torch.cat([views, power.sqrt().index_select(2, time // 2)], 1)
        return torch.cat([level(views) for level in self.levels], 1)
