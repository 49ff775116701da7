"""The hyper basis function network, from feature vectors to scores."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import Generator, Tensor, nn

from sknl._core.input_spec import Layout
from sknl._models.batch import Batch
from sknl._models.components import (
    Encoder,
    Head,
    HeadOutput,
    insert_entries,
    insert_linear_output,
)
from sknl._models.linalg import run_kmeans, solve_ridge
from sknl._models.novelty import NoveltyConfig, NoveltyScorer
from sknl._models.novelty_score import flag_failed_rows
from sknl._models.scaling import Scaler, compute_asinh
from sknl._models.tasks import ClassificationTask, Task
from sknl._models.two_branch_head import TwoBranchConfig, TwoBranchHead
from sknl.nn._hyper_basis import Field, HyperBasis, Kernel

CenterInitialization = Literal["kmeans", "samples"]

_ENCODER_BATCH_SIZE = 32
# Centers that start at one point would otherwise get identical gradients.
_CENTER_JITTER = 0.01
_NEW_CLASS_NEURON_COUNT = 4
_RELATIVE_RIDGE_PENALTY = 0.01
# The approximate ratio of logit differences to least-squares output differences.
_RIDGE_TO_LOGIT_SCALE = 6.0


@dataclass(frozen=True)
class HyperBasisConfig:
    """The sizes and constants of :class:`HyperBasisHead`.

    Attributes
    ----------
    max_deviation, max_tail_ratio : float
        As in :class:`Scaler`.
    linear_range : float
        Scaled features are compressed logarithmically beyond this magnitude.
    logit_scale : float
        Multiplies the scores at prediction.
    novelty : NoveltyConfig or None
        None for a head without a novelty score.
    backbone_head : TwoBranchConfig or None
        The head of the NLCNN backbone, if its logits are averaged in.
    """

    feature_count: int
    output_count: int
    neuron_count: int
    kernel: Kernel
    field: Field
    rank: int
    initialization: CenterInitialization
    max_deviation: float
    max_tail_ratio: float
    linear_range: float
    logit_scale: float
    novelty: NoveltyConfig | None
    backbone_head: TwoBranchConfig | None = None


class HyperBasisHead(Head):
    """Robust scaling, a :class:`HyperBasis` layer and a linear output layer."""

    backbone_weight: Tensor

    def __init__(self, config: HyperBasisConfig) -> None:
        super().__init__()
        self.config = config
        feature_count = config.feature_count
        self.scaler = Scaler(Layout.VECTOR, feature_count, config.max_deviation)
        self.basis = HyperBasis(
            feature_count, config.neuron_count, config.kernel, config.field, config.rank
        )
        self.output = nn.Linear(config.neuron_count, config.output_count)
        self.novelty = (
            NoveltyScorer(feature_count, config.novelty) if config.novelty else None
        )
        self.backbone_head = (
            TwoBranchHead(config.backbone_head) if config.backbone_head else None
        )
        if self.backbone_head is not None:
            self.register_buffer("backbone_weight", torch.zeros(()))

    def forward(
        self, features: Tensor, generator: Generator | None = None
    ) -> HeadOutput:
        scores = self.output(self.basis(self.embed_features(features)))
        combined = self.config.logit_scale * scores
        if self.backbone_head is not None and generator is None:
            difference = self.backbone_head(features).scores - combined
            combined = combined + self.backbone_weight * difference
        return HeadOutput(combined, (scores,))

    def attach_backbone_head(self, head: TwoBranchHead, weight: float) -> None:
        """Average the logits of the trained `head` into the scores, with `weight`."""
        self.config = replace(self.config, backbone_head=head.config)
        self.backbone_head = head
        self.register_buffer("backbone_weight", torch.tensor(weight))

    def discount(self, factor: float) -> None:
        if self.backbone_head is not None:
            self.backbone_weight *= factor

    def embed_features(self, features: Tensor) -> Tensor:
        """Map features to the scaled space of the centers."""
        linear_range = self.config.linear_range
        return linear_range * compute_asinh(
            self.scaler(features)[:, :, 0] / linear_range
        )

    def restore_features(self, z: Tensor) -> Tensor:
        """Invert :meth:`embed_features`."""
        linear_range = self.config.linear_range
        return self.scaler.unscale(linear_range * (z / linear_range).sinh())

    def get_input_scaler(self) -> Scaler:
        return self.scaler

    def get_novelty_threshold(self) -> float | None:
        return None if self.novelty is None else float(self.novelty.threshold)

    def compute_extra_outputs(
        self, features: Tensor, failed_sensors: Tensor | None
    ) -> dict[str, Tensor]:
        if self.novelty is None:
            return {}
        score = self.novelty(self.embed_features(features))
        if failed_sensors is not None:
            score = flag_failed_rows(score, self.novelty.threshold, failed_sensors)
        return {"score": score}

    @torch.no_grad()
    def compute_field_outlines(
        self, feature_pair: list[int], level: float, point_count: int = 100
    ) -> np.ndarray:
        """Return the contours d² = `level`, of shape (neurons, point_count, 2).

        Each is the cross-section through a center along the two features, in raw units.
        """
        angles = torch.linspace(0, 2 * torch.pi, point_count).to(self.basis.centres)
        rays = angles.new_zeros(point_count, self.config.feature_count)
        rays[:, feature_pair] = torch.stack([angles.cos(), angles.sin()], 1)
        outlines = []
        for index, center in enumerate(self.basis.centres):
            squared_distances = self.basis.squared_distances(center + rays)[:, [index]]
            radii = (level / squared_distances).sqrt().clamp(max=20)
            outline = self.restore_features(center + rays * radii)
            outlines.append(outline[:, feature_pair].cpu().numpy())
        return np.array(outlines)

    @torch.no_grad()
    def initialize_from_sample(
        self, batch: Batch, encoder: Encoder, task: Task, rng: np.random.Generator
    ) -> None:
        """Scale the features, initialize the neurons and solve for the output layer."""
        starts = range(0, len(batch.values), _ENCODER_BATCH_SIZE)
        features = torch.cat(
            [encoder(batch.select(slice(i, i + _ENCODER_BATCH_SIZE))) for i in starts]
        )
        self.scaler.initialize_from_sample(features, self.config.max_tail_ratio)
        z, targets = self.embed_features(features), batch.get_targets()
        strata = torch.zeros_like(targets[:, 0])
        if isinstance(task, ClassificationTask):
            strata = targets.unique(dim=0, return_inverse=True)[1]
        self._initialize_neurons(z, strata, rng)
        self.initialize_output(z, batch, task, _RELATIVE_RIDGE_PENALTY)

    def insert_output(
        self, index: int, features: Tensor | None, rng: np.random.Generator
    ) -> None:
        insert_linear_output(self.output, index)
        if self.backbone_head is not None:  # It cannot predict the new class.
            self.backbone_head = None
            del self.backbone_weight
        if features is not None:
            z = self.embed_features(features)
            initial = z[np.resize(rng.permutation(len(z)), _NEW_CLASS_NEURON_COUNT)]
            self._append_neurons(run_kmeans(z, initial))
        if (scorer := self.novelty) is not None:
            class_count = scorer.config.class_count
            scorer.config = replace(scorer.config, class_count=class_count + 1)
            for name in ("count", "mean", "variance", "calibrated_variance"):
                buffer = scorer.get_buffer(name)
                zeros = torch.zeros_like(buffer[:1])
                setattr(scorer, name, insert_entries(buffer, index, zeros))
        self.config = replace(
            self.config,
            output_count=self.output.out_features,
            neuron_count=self.basis.n_neurons,
            backbone_head=None,
            novelty=None if scorer is None else scorer.config,
        )

    def _append_neurons(self, centers: Tensor) -> None:
        """Add neurons with the fields of the first ones and no output weights."""
        basis, count = self.basis, len(centers)
        sources = torch.arange(count) % basis.n_neurons
        for name, parameter in list(basis.named_parameters()):
            entries = centers if parameter is basis.centres else parameter[sources]
            setattr(basis, name, nn.Parameter(torch.cat([parameter, entries])))
        basis.n_neurons += count
        self.output.weight = nn.Parameter(
            nn.functional.pad(self.output.weight, (0, count))
        )
        self.output.in_features += count

    def _initialize_neurons(
        self, z: Tensor, strata: Tensor, rng: np.random.Generator
    ) -> None:
        """Divide the neurons equally among the strata, and center them on its rows."""
        basis = self.basis
        present_strata = strata.unique()
        if len(present_strata) > basis.n_neurons:
            present_strata = present_strata[rng.permutation(len(present_strata))]
        for offset, stratum in enumerate(present_strata[: basis.n_neurons]):
            rows = z[strata == stratum]
            centers = basis.centres[offset :: len(present_strata)]
            centers[:] = rows[np.resize(rng.permutation(len(rows)), len(centers))]
            if self.config.initialization == "kmeans":
                centers[:] = run_kmeans(rows, centers)
        jitter = rng.standard_normal(basis.centres.shape, np.float32)
        basis.centres.add_(torch.from_numpy(jitter).to(z.device), alpha=_CENTER_JITTER)
        mean_squared_distance = max(2 * float(z.var(0, correction=0).sum()), 1.0)
        basis.log_diagonal.fill_(-math.log(mean_squared_distance))

    def initialize_output(
        self, z: Tensor, batch: Batch, task: Task, relative_penalty: float
    ) -> None:
        """Set the output layer to the ridge regression of the targets of `batch`."""
        activations = self.basis(z).double()
        expected = task.to_target_matrix(batch.get_targets()).double()
        if isinstance(task, ClassificationTask) and task.config.loss == "cross_entropy":
            expected *= _RIDGE_TO_LOGIT_SCALE
        weights = (
            z.new_ones(len(z)) if batch.weights is None else batch.weights
        ).double()
        weights = weights / weights.sum()
        mean = weights @ activations
        centered = activations - mean
        gram = centered.T * weights @ centered
        penalty = relative_penalty * gram.diagonal().mean() + 1e-6
        slopes = solve_ridge(gram, centered.T * weights @ expected, penalty).T
        self.output.weight.copy_(slopes)
        self.output.bias.copy_(weights @ expected - slopes @ mean)
