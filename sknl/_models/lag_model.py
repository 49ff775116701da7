"""A regression on the position of values in a window: linear, plus a bounded term."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from sknl._core.input_spec import Layout
from sknl._models.batch import Batch
from sknl._models.components import Encoder, Head, HeadOutput
from sknl._models.scaling import Scaler
from sknl._models.tasks import Task

# A stream may be scaled from a single row, so the bound only prevents overflow.
_MAX_DEVIATION = 1e12


@dataclass(frozen=True)
class LagConfig:
    """The sizes of :class:`LagModel`.

    Attributes
    ----------
    component_count : int
        The channels are projected to this many components, if it is fewer.
    bin_count, bin_size : int
        The latest ``bin_count * bin_size`` samples are averaged in bins.
    cosine_count, latest_count : int
        The number of cosine moments of the bins, and of latest samples, per component.
    pool_sizes : tuple of int
        The widths of the moving averages whose extremes are features.
    views : tuple of (int, bool)
        For each group of perceptrons, the number of moments that it reads per
        component, and whether it reads the extremes.
    fold_count, hidden_size : int
        The number of perceptrons in a group, and the width of their two layers.
    """

    layout: Layout
    channel_count: int
    component_count: int
    bin_count: int
    bin_size: int
    cosine_count: int
    latest_count: int
    pool_sizes: tuple[int, ...]
    views: tuple[tuple[int, bool], ...]
    fold_count: int
    hidden_size: int

    @property
    def moment_count(self) -> int:
        """The number of linear features per component."""
        return self.cosine_count + self.latest_count

    @property
    def linear_size(self) -> int:
        """The number of linear features."""
        return self.moment_count * self.component_count

    @property
    def extreme_size(self) -> int:
        """The number of features of the moving averages."""
        return 3 * len(self.pool_sizes) * self.component_count


def create_cosine_basis(length: int, count: int) -> Tensor:
    """Return the first `count` DCT-II vectors, as columns with a mean square of 1."""
    orders = torch.arange(count, dtype=torch.float64)
    time = torch.arange(length, dtype=torch.float64)[:, None] + 0.5
    return (math.pi / length * time * orders).cos() * (orders.sign() + 1).sqrt()


class LagFeatures(nn.Module):
    """Maps raw rows of one length to moments and extremes, aligned at the last sample.

    A series that is shorter than the bins is extended by its first sample.
    """

    basis: Tensor
    projection: Tensor

    def __init__(self, config: LagConfig) -> None:
        super().__init__()
        self.config = config
        self.scaler = Scaler(config.layout, config.channel_count, _MAX_DEVIATION)
        basis = create_cosine_basis(config.bin_count, config.cosine_count)[:, 1:]
        self.register_buffer("basis", basis / config.bin_count, persistent=False)
        self.is_projected = config.component_count < config.channel_count
        size = config.component_count * self.is_projected
        self.register_buffer("projection", torch.zeros(size, config.channel_count))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the linear features, ordered by moment, and the float32 extremes."""
        config, z = self.config, self.scaler(x)
        if self.is_projected:
            z = self.projection.to(z.dtype) @ z
        # The moment of order 0 covers the whole series, whatever its length.
        moments = [z.mean(2, keepdim=True)]
        offsets = torch.arange(-config.bin_count * config.bin_size, 0, device=z.device)
        z = z.index_select(2, (offsets + z.shape[2]).clamp(min=0))
        if config.cosine_count > 1:
            bins = z.unflatten(2, (config.bin_count, config.bin_size)).mean(3)
            moments.append(bins @ self.basis.to(z.dtype))
        if config.latest_count:
            moments.append(z[..., -config.latest_count :])
        linear_features = torch.cat(moments, 2).mT.flatten(1)
        extremes = [linear_features[:, :0].float()]
        for size in config.pool_sizes:
            means = functional.avg_pool1d(z.float(), size, max(size // 8, 1))
            deviations = (means - means.mean(2, keepdim=True)).abs()
            extremes += [means.amax(2), means.amin(2), deviations.mean(2)]
        return linear_features, torch.cat(extremes[1:] or extremes, 1)

    def initialize_from_sample(self, batch: Batch) -> None:
        """Estimate the scaling, and the principal components of many channels."""
        values = batch.get_nan_padded_values()
        self.scaler.initialize_from_sample(values)
        if self.is_projected:
            count = self.config.component_count
            samples = self.scaler(values).nan_to_num().mT.flatten(0, 1).double()
            # The cosines complete the rank of a small sample.
            cosines = create_cosine_basis(self.config.channel_count, count).T
            stride = math.ceil(len(samples) / (8 * count))
            samples = torch.cat([samples[::stride], 1e-3 * cosines.to(samples.device)])
            directions = torch.linalg.svd(samples, full_matrices=False).Vh
            self.projection.copy_(directions[:count])


class FoldPerceptrons(Head):
    """One perceptron per view and cross-validation fold, evaluated together.

    Besides its view, a perceptron reads the linear prediction of its fold. Every input
    is clamped to its training range, so the output is bounded.
    """

    index_weight: Tensor
    input_statistics: Tensor
    view_weights: Tensor

    def __init__(self, config: LagConfig, target_count: int) -> None:
        super().__init__()
        self.config, self.target_count = config, target_count
        fold_count, size = config.fold_count, config.hidden_size
        self.index_size = fold_count * target_count
        self.moment_size = config.component_count * max(n for n, _ in config.views)
        input_size = self.index_size + self.moment_size + config.extreme_size
        self.register_buffer(
            "index_weight", torch.zeros(config.linear_size, self.index_size)
        )
        # The rows are the center, the inverse scale and the two scaled limits.
        self.register_buffer("input_statistics", torch.zeros(4, input_size))
        self.register_buffer(
            "view_weights", torch.zeros(len(config.views), target_count)
        )
        self.input_weights = nn.ParameterList(
            torch.zeros(
                count * config.component_count + has_extremes * config.extreme_size,
                fold_count * size,
            )
            for count, has_extremes in config.views
        )
        member_count = len(config.views) * fold_count
        shapes = [(target_count, size), (size, size), (size, target_count)]
        self.weights = nn.ParameterList(torch.zeros(member_count, *s) for s in shapes)
        self.biases = nn.ParameterList(
            torch.zeros(member_count, 1, shape[1]) for shape in shapes
        )

    def gather_inputs(self, linear_features: Tensor, extremes: Tensor) -> Tensor:
        """Return the unscaled inputs of all perceptrons."""
        x = linear_features.float()
        inputs = [x @ self.index_weight, x[:, : self.moment_size]]
        return torch.cat([*inputs, extremes] if self.config.pool_sizes else inputs, 1)

    def scale_inputs(self, inputs: Tensor) -> Tensor:
        """Standardize the output of :meth:`gather_inputs`, and clamp it."""
        center, inverse_scale, lower, upper = self.input_statistics
        return ((inputs - center) * inverse_scale).maximum(lower).minimum(upper)

    def forward(
        self, features: Tensor, generator: Generator | None = None
    ) -> HeadOutput:
        """Return scores of shape (rows, views, folds, targets) for scaled inputs."""
        config, folds = self.config, (self.config.fold_count, -1)
        index = features[:, : self.index_size].unflatten(1, folds).transpose(0, 1)
        terms = []
        for (count, has_extremes), weight in zip(
            config.views, self.input_weights, strict=True
        ):
            end = self.index_size + count * config.component_count
            x = features[:, self.index_size : end]
            if has_extremes:
                x = torch.cat([x, features[:, -config.extreme_size :]], 1)
            terms.append((x @ weight).unflatten(1, folds).transpose(0, 1))
        hidden = torch.cat(terms) + self.biases[0]
        hidden = hidden + index.repeat(len(terms), 1, 1) @ self.weights[0]
        for depth in (1, 2):
            hidden = functional.silu(hidden) @ self.weights[depth] + self.biases[depth]
        scores = hidden.transpose(0, 1).unflatten(1, (len(terms), config.fold_count))
        return HeadOutput(scores, (scores,))

    @torch.no_grad()
    def initialize_from_sample(
        self, batch: Batch, encoder: Encoder, task: Task, rng: np.random.Generator
    ) -> None:
        """Draw the weights of the hidden layers, and scale the unscaled inputs."""
        for weight in (*self.input_weights, *self.weights[:2]):
            limit = max(weight.shape[-2], 8) ** -0.5
            weight.copy_(torch.from_numpy(rng.uniform(-limit, limit, weight.shape)))
        inputs = batch.values.double()
        center, scale = inputs.mean(0), inputs.std(0, correction=0)
        is_varying = scale > 1e-6 * (1 + center.abs())
        # Moments are only partly equalized, because the small ones are mostly noise.
        moments = scale[self.index_size : self.index_size + self.moment_size]
        moments = moments.view(-1, self.config.component_count)
        moments.copy_((moments * moments.amax(0)).sqrt())
        inverse_scale = (1 / scale).where(is_varying, 0)
        limits = (torch.stack(inputs.aminmax(dim=0)) - center) * inverse_scale
        self.input_statistics.copy_(torch.stack([center, inverse_scale, *limits]))

    def predict_residuals(self, linear_features: Tensor, extremes: Tensor) -> Tensor:
        """Return (rows, targets): the mean over folds, and weighted sum over views."""
        inputs = self.scale_inputs(self.gather_inputs(linear_features, extremes))
        return (self(inputs).scores.mean(2) * self.view_weights).sum(1)


class LagModel(nn.Module):
    """A linear function of :class:`LagFeatures`, and perceptrons for its residuals.

    Attributes
    ----------
    coefficients, intercept, residual_scale : Tensor
        In the units of the targets.
    moments, mean, total_weight : Tensor
        The weighted scatter matrix and mean of the linear features and the targets,
        from which a stream continues.
    """

    coefficients: Tensor
    intercept: Tensor
    residual_scale: Tensor
    moments: Tensor
    mean: Tensor
    total_weight: Tensor

    def __init__(self, config: LagConfig, target_count: int) -> None:
        super().__init__()
        self.config, self.features = config, LagFeatures(config)
        self.perceptrons = (
            FoldPerceptrons(config, target_count) if config.views else None
        )
        size = config.linear_size
        for name, shape in {
            "coefficients": (size, target_count),
            "intercept": (target_count,),
            "residual_scale": (target_count,),
            "moments": (size, size + target_count),
            "mean": (size + target_count,),
            "total_weight": (),
        }.items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the linear term and the whole prediction, in raw units."""
        linear_features, extremes = self.features(x)
        dtype = linear_features.dtype
        linear = linear_features @ self.coefficients.to(dtype)
        linear = linear + self.intercept.to(dtype)
        if self.perceptrons is None:
            return linear, linear
        residuals = self.perceptrons.predict_residuals(linear_features, extremes)
        return linear, linear + residuals.to(dtype) * self.residual_scale.to(dtype)
