"""The encoder of the nonlinear convolutional network."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from sknl._core.input_spec import Layout
from sknl._models.batch import Batch
from sknl._models.components import Encoder, ParameterGroup
from sknl._models.dynamics import Dynamics, DynamicsConfig
from sknl._models.regularization import (
    SensorErrorConfig,
    add_sensor_errors,
    apply_dropout,
    warp_time,
)
from sknl._models.scaling import Scaler, compute_asinh
from sknl.nn._conv import NLConv, NLConv1d, NLConv2d, Structure, freeze
from sknl.nn._exponents import Constraint

#: With fewer rows, batch statistics and channel dropout are too noisy to use.
MIN_STATISTICS_BATCH_SIZE = 8
_NORM_MOMENTUM = 0.2
_MIN_NORM_VARIANCE = 0.01
_NORM_SAMPLE_POSITION_COUNT = 2**15
_MATRIX_STRUCTURES = ("bilinear", "full")


class LayerShape(NamedTuple):
    """The geometry of one convolution and of the max pooling after it."""

    kernel_size: int
    stride: int
    pool_size: int


@dataclass(frozen=True)
class ExponentConfig:
    """The keywords of :class:`sknl.nn.NLConv1d`; `exponents` may be a nested list."""

    structure: Structure
    per_filter: bool
    exponents: object
    learn_exponents: bool
    constraint: Constraint
    bounds: tuple[float, float]
    eps: float


@dataclass(frozen=True)
class NLCNNConfig:
    """The architecture and the training noise of :class:`NLCNNEncoder`.

    Attributes
    ----------
    dynamics : DynamicsConfig or None
        None for input without a time axis.
    max_deviation : float
        The bound on scaled input.
    max_activation : float
        The bound on the input of every convolution, which :func:`freeze` requires.
    channel_dropout, time_warp : float
        The dropout rate of whole views, and the `deviation` of :func:`warp_time`.
    """

    layout: Layout
    channel_count: int
    filter_count: int
    layers: tuple[LayerShape, ...]
    exponent: ExponentConfig
    dynamics: DynamicsConfig | None
    max_deviation: float
    max_activation: float
    channel_dropout: float
    time_warp: float
    sensor_errors: SensorErrorConfig | None


class NLCNNEncoder(Encoder):
    """Nonlinear convolutions pooled at every depth, and a summary of each sensor.

    The first `pooled_size` features are the mean and maximum of each layer. The
    remaining `summary_size` features are the summary of :class:`Dynamics`.
    """

    is_trained_from_scratch = True

    def __init__(self, config: NLCNNConfig) -> None:
        super().__init__()
        self.config = config
        channel_count, exponent = config.channel_count, config.exponent
        self.scaler = Scaler(config.layout, channel_count, config.max_deviation)
        self.dynamics = (
            Dynamics(channel_count, config.dynamics) if config.dynamics else None
        )
        self.view_count = self.dynamics.view_count if self.dynamics else 1
        is_image = config.layout.is_image
        self.convolutions, self.norms = nn.ModuleList(), nn.ModuleList()
        for depth, (kernel_size, stride, _) in enumerate(config.layers):
            convolution = (NLConv2d if is_image else NLConv1d)(
                config.filter_count if depth else self.view_count * channel_count,
                config.filter_count,
                kernel_size,
                stride,
                kernel_size // 2,
                bias=False,
                structure=exponent.structure,
                per_filter=exponent.per_filter,
                exponents=self._get_initial_exponents(depth),
                learn_exponents=exponent.learn_exponents,
                constraint=exponent.constraint,
                bounds=exponent.bounds,
                eps=exponent.eps,
            )
            norm_type = nn.BatchNorm2d if is_image else nn.BatchNorm1d
            self.convolutions.append(convolution)
            self.norms.append(norm_type(config.filter_count, momentum=_NORM_MOMENTUM))
        self.pooled_size = 2 * config.filter_count * len(config.layers)
        self.summary_size = self.dynamics.summary_size if self.dynamics else 0
        self.feature_count = self.pooled_size + self.summary_size
        self.max_batch_elements = min(channel_count * 2**13, 2**18)
        # A per-filter layer selects its algorithm from the range of each batch.
        self.has_static_graph = not exponent.per_filter

    def forward(self, batch: Batch, generator: Generator | None = None) -> Tensor:
        config = self.config
        z, mask = self.scale_batch(batch)
        if generator is not None and self.dynamics and config.sensor_errors:
            center, deviation = self.dynamics.get_baseline_scaling()
            add_sensor_errors(z, center, deviation, config.sensor_errors, generator)
            z = z if mask is None else z * mask
        hidden, summary = self._compute_views(z, mask)
        if generator is not None and self.dynamics:
            if config.time_warp:
                hidden = warp_time(hidden, mask, config.time_warp, generator)
            # With one channel, no redundant channel can replace a dropped one.
            if config.channel_count > 1 and len(hidden) >= MIN_STATISTICS_BATCH_SIZE:
                mask_shape = (*hidden.shape[:2], 1)
                rate = config.channel_dropout
                hidden = apply_dropout(hidden, rate, generator, mask_shape)
        features = []
        layers = zip(self.convolutions, self.norms, config.layers, strict=True)
        for convolution, norm, (_, stride, pool_size) in layers:
            hidden = norm(convolution(hidden))
            hidden = functional.hardtanh(hidden, 0, config.max_activation)
            if mask is not None:
                mask = mask[..., ::stride]
                hidden = hidden * mask
            flat = hidden.flatten(2)
            mean = flat.mean(2) if mask is None else flat.sum(2) / mask.sum(2)
            features += [mean, flat.amax(2)]
            if pool_size > 1:
                is_image = config.layout.is_image
                pool = functional.max_pool2d if is_image else functional.max_pool1d
                hidden = pool(hidden, pool_size, ceil_mode=True)
                mask = None if mask is None else mask[..., ::pool_size]
        return torch.cat(features if summary is None else [*features, summary], 1)

    def scale_batch(self, batch: Batch) -> tuple[Tensor, Tensor | None]:
        """Return the scaled values, with 0 in the padding, and the float time mask."""
        z, mask = self.scaler(batch.values), batch.get_time_mask()
        return (z, None) if mask is None else (z * mask, mask.float())

    def get_input_scaler(self) -> Scaler:
        return self.scaler

    def get_layers(self) -> list[NLConv]:
        """Return the trainable convolutions."""
        return [layer for layer in self.convolutions if isinstance(layer, NLConv)]

    @torch.no_grad()
    def initialize_from_sample(self, batch: Batch) -> None:
        self.scaler.initialize_from_sample(batch.get_nan_padded_values())
        z, mask = self.scale_batch(batch)
        if self.dynamics:
            self.dynamics.initialize_from_sample(z, mask)
        row_count = _NORM_SAMPLE_POSITION_COUNT // z[0, 0].numel()
        if len(z) >= MIN_STATISTICS_BATCH_SIZE:
            rows = slice(max(row_count, MIN_STATISTICS_BATCH_SIZE))
            self._initialize_norms(batch.select(rows))

    @torch.no_grad()
    def zero_constant_inputs(self, batch: Batch) -> Tensor:
        """Zero the weights of constant views, and return which summary features are.

        These weights get no gradient. With random values, they would respond to a
        sensor that first changes after training.
        """
        views, summary = self._compute_views(*self.scale_batch(batch))
        is_constant = views.transpose(0, 1).flatten(1).abs().amax(1) < 1e-6
        self.get_layers()[0].weight[:, is_constant] = 0
        return is_constant[:0] if summary is None else summary.abs().amax(0) < 1e-4

    def get_parameter_groups(
        self, weight_decay: float, exponent_rate_factor: float
    ) -> list[ParameterGroup]:
        """Return the groups of the weights, the normalization and the exponents."""
        layers = self.get_layers()
        weights = [p for layer in layers for p in layer.parameters(recurse=False)]
        offsets = [p for layer in layers for p in layer.offsets.parameters()]
        groups = [
            ParameterGroup(weights, weight_decay=weight_decay),
            ParameterGroup(list(self.norms.parameters())),
        ]
        if self.config.exponent.structure not in _MATRIX_STRUCTURES:
            return [*groups, ParameterGroup(offsets, exponent_rate_factor)]
        # The updates of all entries in a matrix row add up in one exponent.
        return groups + [ParameterGroup([p], p.shape[-1] ** -0.5) for p in offsets]

    def prepare_for_inference(self) -> None:
        layers = zip(self.get_layers(), self._get_norms(), strict=True)
        for depth, (layer, norm) in enumerate(layers):
            fused_layer = nn.utils.fuse_conv_bn_eval(layer, norm)
            self.convolutions[depth] = freeze(fused_layer, self.config.max_activation)
            self.norms[depth] = nn.Identity()

    def needs_preparation(self) -> bool:
        return not self.has_static_graph

    def _compute_views(
        self, z: Tensor, mask: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        views, summary = self.dynamics(z, mask) if self.dynamics else (z, None)
        limit = self.config.max_activation
        return compute_asinh(views).clamp(-limit, limit), summary

    def _get_norms(self) -> list[nn.BatchNorm1d | nn.BatchNorm2d]:
        norm_types = (nn.BatchNorm1d, nn.BatchNorm2d)
        return [norm for norm in self.norms if isinstance(norm, norm_types)]

    def _initialize_norms(self, batch: Batch) -> None:
        for norm in self._get_norms():
            norm.train().momentum = 1.0
        self(batch)
        for norm in self._get_norms():
            norm.eval().momentum = _NORM_MOMENTUM
            norm.get_buffer("running_var").clamp_(min=_MIN_NORM_VARIANCE)

    def _get_initial_exponents(self, depth: int) -> object:
        """Apply a scalar to every layer, and an array to each view of layer 0."""
        exponent, channel_count = self.config.exponent, self.config.channel_count
        if isinstance(exponent.exponents, int | float):
            return exponent.exponents
        if depth:
            return 1.0
        if exponent.structure in _MATRIX_STRUCTURES:
            return exponent.exponents
        pattern = torch.as_tensor(exponent.exponents, dtype=torch.float64)
        channel_axis = -3 if self.config.layout.is_image else -2
        if pattern.ndim >= -channel_axis and (
            pattern.shape[channel_axis] == channel_count > 1
        ):
            return torch.cat([pattern] * self.view_count, channel_axis)
        return pattern
