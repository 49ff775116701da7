"""A linear model of healthy operation, and the residuals of a window under it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn


class Residuals(NamedTuple):
    """Three residual series of shape (rows, sensors, time), in standard deviations."""

    #: The distance of a sensor from the mean of the operating mode.
    level: Tensor
    #: `level` with the correlations between the sensors removed.
    whitened: Tensor
    #: The whitened error of an autoregression, which is shorter by the lag count.
    innovation: Tensor


class ResidualModel(nn.Module):
    """A Gaussian per operating mode, followed by a vector autoregression.

    Every sample is assigned to its most likely mode, so a window that contains a
    change of mode has ordinary residuals.

    Parameters
    ----------
    sensor_count, mode_count, lag_count : int
    group_count : int
        The number of equal groups of consecutive sensors. The sensors of a group are
        modelled jointly, so all matrices are block diagonal.
    """

    mean: Tensor
    scale: Tensor
    whitening: Tensor
    log_determinant: Tensor
    innovation_filter: Tensor

    def __init__(
        self, sensor_count: int, mode_count: int, lag_count: int, group_count: int
    ) -> None:
        super().__init__()
        self.sensor_count, self.mode_count = sensor_count, mode_count
        self.lag_count, self.group_count = lag_count, group_count
        self.group_size = size = -(-sensor_count // group_count)
        filter_shape = (group_count, size if lag_count else 0, (lag_count + 1) * size)
        for name, shape in [
            ("mean", (mode_count, sensor_count, 1)),
            ("scale", (mode_count, sensor_count, 1)),
            ("whitening", (mode_count, group_count, size, size)),
            ("log_determinant", (mode_count, 1)),
            ("innovation_filter", filter_shape),
        ]:
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float32))

    def forward(self, z: Tensor) -> Residuals:
        """Return the residuals of scaled windows of shape (rows, sensors, time)."""
        level, whitened = self.whiten(z)
        if not self.lag_count:
            return Residuals(level, whitened, whitened)
        lagged = self.stack_lags(whitened)
        innovation = self._apply_blocks(self.innovation_filter, lagged)
        return Residuals(level, whitened, innovation)

    def whiten(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """Return the level and the whitened level in the most likely mode."""
        for mode in range(self.mode_count):
            mode_level = (z - self.mean[mode].to(z.dtype)) / self.scale[mode].to(
                z.dtype
            )
            mode_whitened = self._apply_blocks(
                self.whitening[mode], self.split_groups(mode_level)
            )
            if self.mode_count == 1:
                return mode_level, mode_whitened
            mode_deviance = (mode_whitened * mode_whitened).sum(1, keepdim=True)
            mode_deviance = mode_deviance + self.log_determinant[mode].to(z.dtype)
            if mode == 0:
                level, whitened, deviance = mode_level, mode_whitened, mode_deviance
                continue
            is_better = mode_deviance < deviance
            level = torch.where(is_better, mode_level, level)
            whitened = torch.where(is_better, mode_whitened, whitened)
            deviance = torch.minimum(mode_deviance, deviance)
        return level, whitened

    def split_groups(self, x: Tensor) -> Tensor:
        """Map (rows, sensors, time) to zero-padded (rows, groups, size, time)."""
        padding = self.group_count * self.group_size - self.sensor_count
        if padding:
            x = nn.functional.pad(x, (0, 0, 0, padding))
        return x.unflatten(1, (self.group_count, self.group_size))

    def stack_lags(self, x: Tensor) -> Tensor:
        """Return (rows, groups, (lags + 1) * group_size, time - lags), lag 0 first."""
        groups, length = self.split_groups(x), x.shape[2]
        lags = range(self.lag_count + 1)
        return torch.cat(
            [groups[..., self.lag_count - lag : length - lag] for lag in lags], 2
        )

    def _apply_blocks(self, blocks: Tensor, groups: Tensor) -> Tensor:
        """Multiply grouped series by a block diagonal matrix."""
        # onnxruntime 1.24 cannot load a float64 product with a transposed operand.
        products = [
            blocks[group].to(groups.dtype) @ groups[:, group]
            for group in range(self.group_count)
        ]
        return torch.cat(products, 1)[:, : self.sensor_count]
