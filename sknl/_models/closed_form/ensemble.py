"""The closed-form members, and their combination with the outputs of a network."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sknl._core.input_spec import Layout
from sknl._models.batch import Batch
from sknl._models.closed_form.heads import (
    ForestConfig,
    ForestHead,
    RidgeHead,
    Standardizer,
)
from sknl._models.closed_form.multiscale import MultiscaleConfig, MultiscaleStack
from sknl._models.closed_form.quantiles import QuantileConfig, QuantileFeatures
from sknl._models.closed_form.spectra import SpectralConfig, SpectralFeatures
from sknl._models.scaling import Scaler

#: The members, in order. Those in `FOREST_NAMES` are forests, and the last is ridge.
FOREST_NAMES = ("spectral", "quantile")
MEMBER_NAMES = (*FOREST_NAMES, "multiscale")


@dataclass(frozen=True)
class EnsembleConfig:
    """The sizes and constants of :class:`Ensemble`.

    Attributes
    ----------
    class_counts : tuple of int
        The number of classes in each label column. It is empty for regression.
    fine_scales, coarse_scales : MultiscaleConfig or None
        The inputs of the ridge member. Short series have no coarse scales.
    member_names : tuple of str
        The members that were not dropped, in the order of `MEMBER_NAMES`.
    shift_decays : tuple of float
        The weight of each member and of the network is multiplied by
        ``exp(-decay * shift)``, where shift is the output of :class:`ShiftDetector`.
    shift_temperature : float
        Logits are divided by ``1 + shift_temperature * shift``.
    """

    layout: Layout
    channel_count: int
    output_count: int
    class_counts: tuple[int, ...]
    spectral: SpectralConfig
    quantiles: QuantileConfig
    fine_scales: MultiscaleConfig | None
    coarse_scales: MultiscaleConfig | None
    prototype_count: int
    shift_feature_count: int
    member_names: tuple[str, ...] = MEMBER_NAMES
    forest: ForestConfig | None = None
    shift_decays: tuple[float, ...] = (0.0, 4.0, 6.0, 6.0)
    shift_temperature: float = 0.5
    max_shift: float = 1.0
    feature_limit: float = 6.0


def apply_softmax(logits: Tensor, class_counts: tuple[int, ...]) -> Tensor:
    """Normalize each label column along the last axis."""
    blocks = logits.split(list(class_counts), -1)
    return torch.cat([block.softmax(-1) for block in blocks], -1)


class ShiftDetector(nn.Module):
    """Measures how much farther a row is from the training rows than held-out rows are.

    The output is the distance to the nearest prototype, in units of `radius`, minus 1
    and at least 0.
    """

    feature_index: Tensor
    prototypes: Tensor
    radius: Tensor

    def __init__(self, prototype_count: int, feature_count: int, limit: float) -> None:
        super().__init__()
        self.standardizer = Standardizer(feature_count, limit)
        self.register_buffer("feature_index", torch.zeros(feature_count).long())
        self.register_buffer("prototypes", torch.zeros(prototype_count, feature_count))
        self.register_buffer("radius", torch.ones(()))

    def forward(self, features: Tensor) -> Tensor:
        """Return (rows,) for the output of :class:`SpectralFeatures`."""
        points = self.standardizer(features.index_select(1, self.feature_index))
        norms = (self.prototypes * self.prototypes).sum(1)
        squared = (norms - 2 * points @ self.prototypes.T).amin(1)
        squared = squared + (points * points).sum(1)
        return (squared / self.radius**2).clamp(min=1).sqrt() - 1


class Ensemble(nn.Module):
    """A weighted mean of up to three closed-form members and a network.

    Attributes
    ----------
    weights : Tensor of shape (members + 1, output_count)
        The weights for input that resembles the training rows.
    inverse_temperatures : Tensor of shape (members, output_count)
        The factors that turn the estimates of the members into logits.
    retention : Tensor of shape ()
        The proportion of the mean in the output; the network alone has the rest.
    """

    weights: Tensor
    inverse_temperatures: Tensor
    retention: Tensor

    def __init__(self, config: EnsembleConfig) -> None:
        super().__init__()
        self.config = config
        channel_count, output_count = config.channel_count, config.output_count
        #: The number of input values to evaluate at a time.
        self.max_batch_elements = 2**13 * min(channel_count, 3)
        self.scaler = Scaler(config.layout, channel_count)
        self.spectral = SpectralFeatures(config.spectral, channel_count)
        self.quantiles = QuantileFeatures(config.quantiles, channel_count)
        self.multiscale = MultiscaleStack(config.fine_scales, config.coarse_scales)
        self.shift_detector = ShiftDetector(
            config.prototype_count, config.shift_feature_count, config.feature_limit
        )
        self.forest, self.ridge = None, None
        if config.forest is not None:
            counts = (self.spectral.feature_count, self.quantiles.feature_count)
            feature_count = sum(
                count
                for name, count in zip(FOREST_NAMES, counts, strict=True)
                if name in config.member_names
            )
            self.forest = ForestHead(config.forest, feature_count, output_count)
        if config.fine_scales is not None:
            self.ridge = RidgeHead(
                self.multiscale.feature_count, output_count, config.feature_limit
            )
        member_count = len(config.member_names)
        self.register_buffer("weights", torch.ones(member_count + 1, output_count))
        self.register_buffer(
            "inverse_temperatures", torch.ones(member_count, output_count)
        )
        self.register_buffer("retention", torch.ones(()))

    def discount(self, factor: float) -> None:
        """Multiply `retention` by `factor`, in favor of a network that has changed."""
        self.retention *= factor

    def forward(self, batch: Batch, network_outputs: Tensor | None) -> Tensor:
        """Return probabilities or standardized predictions, for rows of one length."""
        config = self.config
        x = self.scaler(batch.values).float()
        spectral_features = self.spectral(x)
        shift = self.shift_detector(spectral_features).clamp(max=config.max_shift)
        shift, outputs = shift[:, None, None], self.estimate(x, spectral_features)
        if config.class_counts:
            logits = outputs * self.inverse_temperatures
            logits = logits / (1 + config.shift_temperature * shift)
            outputs = apply_softmax(logits, config.class_counts)
        names = (*config.member_names, "network")
        decay_by_name = dict(
            zip((*MEMBER_NAMES, "network"), config.shift_decays, strict=True)
        )
        decays = outputs.new_tensor([[decay_by_name[name]] for name in names])
        weights = self.weights * (-decays * shift).exp()
        if network_outputs is None:
            weights = weights[:, :-1]
        else:
            outputs = torch.cat([outputs, network_outputs[:, None]], 1)
        mean = (weights * outputs).sum(1) / weights.sum(1)
        if network_outputs is None:
            return mean
        return self.retention * mean + (1 - self.retention) * network_outputs

    def estimate(self, x: Tensor, spectral_features: Tensor) -> Tensor:
        """Return each member's target matrix, as (rows, members, output_count)."""
        names, estimates = self.config.member_names, []
        if self.forest is not None:
            features = [spectral_features] if "spectral" in names else []
            features += [self.quantiles(x)] if "quantile" in names else []
            estimates.append(self.forest(torch.cat(features, 1)))
        if self.ridge is not None:
            estimates.append(self.ridge(self.multiscale(x))[:, None])
        return torch.cat(estimates, 1)
