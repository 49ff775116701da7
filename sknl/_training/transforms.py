"""The random modifications that the augmenters apply."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import torch
from torch import Generator, Tensor

from sknl._core.input_spec import InputSpec
from sknl._models.batch import Batch
from sknl._models.scaling import MAX_DEVIATION, from_channels_first, to_channels_first
from sknl._training.dataset import to_tensor
from sknl.nn._power import signed_power

#: Maps the shape of the draws for one row to (rows, *shape), uniform in [0, 1).
DrawUniform = Callable[[tuple[int, ...]], Tensor]
ExponentAxis = Literal["sensor", "time", "value"]
FlipKind = Literal["left_right", "blockwise", "bidirectional"]

_POWER_EPS = 0.1
_GOLDEN_RATIO_CONJUGATE = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class RowTransform(ABC):
    """Modifies each row of input that matches `spec`, with `probability`."""

    spec: InputSpec
    probability: float

    @abstractmethod
    def modify_rows(
        self, x: Tensor, lengths: Tensor | None, draw_uniform: DrawUniform
    ) -> Tensor:
        """Modify every row of (rows, channels, *space)."""

    def augment_batch(self, batch: Batch, generator: Generator) -> Batch:
        """Modify a random selection of rows, with shapes that do not depend on it."""
        x = batch.values

        def draw_uniform(shape: tuple[int, ...]) -> Tensor:
            return torch.rand(len(x), *shape, generator=generator, device=x.device)

        is_selected = draw_uniform((1,) * (x.ndim - 1)) < self.probability
        modified = self._modify_raw_rows(x, batch.lengths, draw_uniform)
        return batch._replace(values=torch.where(is_selected, modified, x))

    def augment_by_id(
        self, seed: int, forced_row_id: int, x: np.ndarray, row_ids: np.ndarray
    ) -> np.ndarray:
        """Modify rows as a function of `seed` and their ids, in any batch.

        The row `forced_row_id` is selected at any positive probability.
        """
        # A low-discrepancy sequence selects rows of every class at a small probability.
        selection_values = (row_ids - forced_row_id) * _GOLDEN_RATIO_CONJUGATE % 1
        is_selected = selection_values < self.probability
        if not is_selected.any():
            return x.astype(self.spec.dtype, copy=False)
        keys = _hash_integers(
            _hash_integers(np.array([seed], np.uint64))
            + row_ids[is_selected].astype(np.uint64)
        )

        def draw_uniform(shape: tuple[int, ...]) -> Tensor:
            keys[:] = _hash_integers(keys)
            counters = np.arange(math.prod(shape), dtype=np.uint64)
            bits = _hash_integers(keys[:, None] + counters)
            return torch.from_numpy((bits >> 11) / 2.0**53).view(len(keys), *shape)

        x = x.astype(self.spec.dtype)
        selected = to_tensor(x[is_selected])
        x[is_selected] = self._modify_raw_rows(selected, None, draw_uniform).numpy()
        return x

    def _modify_raw_rows(
        self, x: Tensor, lengths: Tensor | None, draw_uniform: DrawUniform
    ) -> Tensor:
        layout = self.spec.layout
        modified = self.modify_rows(to_channels_first(x, layout), lengths, draw_uniform)
        modified = from_channels_first(modified, layout)
        if not x.is_floating_point():
            return modified.float().round().clamp(0, 255).to(x.dtype)
        if self.spec.pixel_max:
            return modified.clamp(0, self.spec.pixel_max).to(x.dtype)
        limits = torch.finfo(x.dtype)
        return modified.clamp(limits.min, limits.max).to(x.dtype)


@dataclass(frozen=True)
class RandomExponent(RowTransform):
    """Raises scaled values to exponents that are uniform in `exponent_range`."""

    exponent_range: tuple[float, float]
    axis: ExponentAxis
    center: np.ndarray
    scale: np.ndarray
    _tensors_by_device: dict[torch.device, Tensor] = field(
        default_factory=dict, init=False, repr=False
    )

    def modify_rows(
        self, x: Tensor, lengths: Tensor | None, draw_uniform: DrawUniform
    ) -> Tensor:
        sensor_shape = (x.shape[1], *[1] * (x.ndim - 2))
        shapes = {
            "sensor": sensor_shape,
            "time": (1, *x.shape[2:]),
            "value": x.shape[1:],
        }
        low, high = self.exponent_range
        offsets = low - 1 + (high - low) * draw_uniform(shapes[self.axis]).double()
        if x.device not in self._tensors_by_device:  # A step must not copy to a device.
            statistics = np.stack([self.center, self.scale])
            self._tensors_by_device[x.device] = to_tensor(statistics, str(x.device))
        center, scale = self._tensors_by_device[x.device].view(2, *sensor_shape)
        z = ((x - center) / scale).clamp(-MAX_DEVIATION, MAX_DEVIATION)
        # Adding the difference returns x exactly where the exponent is 1.
        return x + scale * (signed_power(z, offsets, _POWER_EPS) - z).nan_to_num()


@dataclass(frozen=True)
class Flip(RowTransform):
    """Reverses the last axis, within blocks or together with the axis before it."""

    kind: FlipKind
    block_size: int

    def modify_rows(
        self, x: Tensor, lengths: Tensor | None, draw_uniform: DrawUniform
    ) -> Tensor:
        time = torch.arange(x.shape[-1], device=x.device)
        length = time[-1] + 1 if lengths is None else lengths[:, None, None]
        block_size = self.block_size if self.kind == "blockwise" else len(time)
        start = time // block_size * block_size
        reversed_time = start + torch.minimum(start + block_size, length) - 1 - time
        source = torch.where(time < length, reversed_time, time)
        flipped = x.gather(-1, source.expand_as(x))
        return flipped.flip(-2) if self.kind == "bidirectional" else flipped


def _hash_integers(state: np.ndarray) -> np.ndarray:
    """Apply the SplitMix64 hash (Steele, Lea and Flood, 2014).

    NumPy's generators cannot produce a separate stream per row in one call.
    """
    state = state + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)]:
        state = (state ^ state >> shift) * np.uint64(factor)
    return state ^ state >> 31
