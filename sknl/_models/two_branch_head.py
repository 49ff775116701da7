"""The head of the nonlinear convolutional network."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from sknl._models.batch import Batch
from sknl._models.components import (
    Encoder,
    Head,
    HeadOutput,
    ParameterGroup,
    insert_linear_output,
)
from sknl._models.regularization import apply_dropout, get_perturbed_rows
from sknl._models.scaling import compute_asinh
from sknl._models.tasks import ClassificationTask, Task

# The weight of the summary branch is _MAX_SUMMARY_WEIGHT * n / (n + 6) for n sensors,
# and falls linearly to 0 at this within-class correlation.
_MAX_SUMMARY_WEIGHT, _HALF_WEIGHT_SENSOR_COUNT, _ZERO_WEIGHT_CORRELATION = 0.8, 6, 0.2


@dataclass(frozen=True)
class TwoBranchConfig:
    """The sizes and constants of :class:`TwoBranchHead`.

    `logit_scale` multiplies the scores, to undo the effect of label smoothing.
    `perturbed_row_period` is that of the sensor errors in the encoder, if it has any.
    """

    pooled_size: int
    summary_size: int
    hidden_size: int
    output_count: int
    logit_scale: float
    pooled_dropout: float
    summary_dropout: float
    l1_penalty: float
    perturbed_row_period: int | None


class TwoBranchHead(Head):
    """A linear layer on the pooled convolutions and a perceptron on the summary.

    Each branch has its own loss. The scores are their weighted mean.

    If the encoder simulates sensor errors, the rows with errors train a second
    perceptron, and a logistic gate learns to select it. The first can then use the
    near-exact relations between sensors, which such errors destroy.
    """

    summary_logit_weight: Tensor

    def __init__(self, config: TwoBranchConfig) -> None:
        super().__init__()
        self.config = config
        self.pooled_output = nn.Linear(config.pooled_size, config.output_count)
        self.register_buffer("summary_logit_weight", torch.zeros(()))
        if config.summary_size:
            self.summary_hidden = nn.Linear(config.summary_size, config.hidden_size)
            self.summary_output = nn.Linear(config.hidden_size, config.output_count)
        if config.perturbed_row_period:
            self.tolerant_hidden = nn.Linear(config.summary_size, config.hidden_size)
            self.tolerant_output = nn.Linear(config.hidden_size, config.output_count)
            self.gate = nn.Linear(config.summary_size, 1)
            nn.init.zeros_(self.gate.weight)

    def forward(
        self, features: Tensor, generator: Generator | None = None
    ) -> HeadOutput:
        config = self.config
        pooled = features[:, : config.pooled_size]
        pooled = apply_dropout(pooled, config.pooled_dropout, generator)
        pooled_scores = self.pooled_output(pooled)
        if not config.summary_size:
            return HeadOutput(config.logit_scale * pooled_scores, (pooled_scores,))
        summary = features[:, config.pooled_size :]
        if generator is not None:  # No parameter of the encoder affects the summary.
            summary = summary.detach()
        summary = apply_dropout(summary, config.summary_dropout, generator)
        summary_scores = self.summary_output(self.summary_hidden(summary).relu())
        gate_loss = None
        if config.perturbed_row_period and generator is None:
            gate = self.gate(summary).sigmoid()
            tolerant_scores = self._compute_tolerant_scores(summary)
            summary_scores = summary_scores + gate * (tolerant_scores - summary_scores)
        elif config.perturbed_row_period and (
            len(summary) >= config.perturbed_row_period
        ):
            rows = get_perturbed_rows(config.perturbed_row_period)
            summary_scores[rows] = self._compute_tolerant_scores(summary[rows])
            gate_logits = self.gate(summary)
            is_perturbed = torch.zeros_like(gate_logits)
            is_perturbed[rows] = 1
            gate_loss = functional.binary_cross_entropy_with_logits(
                gate_logits, is_perturbed
            )
        difference = summary_scores - pooled_scores
        scores = pooled_scores + self.summary_logit_weight * difference
        branches = pooled_scores, summary_scores
        return HeadOutput(config.logit_scale * scores, branches, gate_loss)

    def _compute_tolerant_scores(self, summary: Tensor) -> Tensor:
        return self.tolerant_output(self.tolerant_hidden(summary).relu())

    def initialize_from_sample(
        self, batch: Batch, encoder: Encoder, task: Task, rng: np.random.Generator
    ) -> None:
        """Weight the summary branch, which ignores time order within a window."""
        scaler = encoder.get_input_scaler()
        if not self.config.summary_size or scaler is None:
            return
        z = scaler(batch.get_nan_padded_values()).nan_to_num()
        sensor_count = z.shape[1]
        weight = sensor_count / (sensor_count + _HALF_WEIGHT_SENSOR_COUNT)
        if isinstance(task, ClassificationTask):
            correlation = compute_within_class_correlation(z, batch.get_targets()[:, 0])
            weight *= max(1 - correlation / _ZERO_WEIGHT_CORRELATION, 0)
        self.summary_logit_weight.fill_(_MAX_SUMMARY_WEIGHT * weight)

    def insert_output(
        self, index: int, features: Tensor | None, rng: np.random.Generator
    ) -> None:
        self.config = replace(self.config, output_count=self.config.output_count + 1)
        insert_linear_output(self.pooled_output, index)
        if self.config.summary_size:
            insert_linear_output(self.summary_output, index)
        if self.config.perturbed_row_period:
            insert_linear_output(self.tolerant_output, index)

    @torch.no_grad()
    def zero_summary_inputs(self, is_constant: Tensor) -> None:
        """Zero the weights of the summary features where `is_constant` is True."""
        for layer in self._get_summary_layers():
            layer.weight[:, is_constant] = 0

    def get_parameter_groups(self, weight_decay: float) -> list[ParameterGroup]:
        """Return the groups; the L1 penalty applies to the weights of the summary."""
        groups = [ParameterGroup([p for p in self.parameters() if p.ndim == 1])]
        for layer in self.children():
            # The gate needs many small weights, which the L1 penalty would remove.
            is_sparse = layer in self._get_summary_layers()[:2]
            weights = [layer.get_parameter("weight")]
            groups.append(
                ParameterGroup(
                    weights, 1.0, weight_decay, self.config.l1_penalty * is_sparse
                )
            )
        return groups

    def _get_summary_layers(self) -> list[nn.Linear]:
        """Return the layers whose input is the summary, with the gate last."""
        layers = [self.summary_hidden] if self.config.summary_size else []
        if self.config.perturbed_row_period:
            layers += [self.tolerant_hidden, self.gate]
        return layers


def compute_within_class_correlation(z: Tensor, labels: Tensor) -> float:
    """Return the mean correlation along time of two scaled series of one class.

    It is near 0 for windows at arbitrary offsets, and near 1 for aligned series.
    """
    x = compute_asinh(z)
    shapes = functional.normalize(x - x.mean(2, keepdim=True), dim=2).flatten(1)
    shapes = functional.normalize(shapes)
    counts = labels.bincount()
    sums = shapes.new_zeros(len(counts), shapes.shape[1]).index_add(0, labels, shapes)
    pair_count = (counts * (counts - 1)).sum().clamp(min=1)
    return max(float((sums.square().sum() - shapes.square().sum()) / pair_count), 0)
