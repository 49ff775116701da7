"""Gradient training of the hyper basis head, and fine-tuning of its encoder."""

import math
from dataclasses import dataclass, replace

from sknl._models.batch import Batch
from sknl._models.components import ParameterGroup
from sknl._models.hyper_basis_head import HyperBasisHead
from sknl._models.network import Network
from sknl._training.dataset import WeightedDataset
from sknl._training.discriminant_fields import fit_discriminant_fields
from sknl._training.feature_cache import Memory, compute_feature_dataset
from sknl._training.online import OnlineRule, StepSizes
from sknl._training.stages import TrainingRun
from sknl._training.steps import StepResult, run_gradient_step
from sknl._training.trainer import Trainer

#: The minimum number of rows per class for initializing neurons and statistics.
MIN_ROWS_PER_CLASS = 48
_MAX_FINE_TUNING_BATCH_SIZE = 32
# In a stream, the rate of an NLCNN encoder relative to the head.
_STREAM_ENCODER_RATE_FACTOR = 0.25


@dataclass(frozen=True)
class HyperBasisRates:
    """The peak learning rates of the output layer, the centers and the fields."""

    output: float
    centers: float
    fields: float

    def get_direction_rate(self, head: HyperBasisHead) -> float:
        """Return the rate of the low-rank factor, whose entries add up in one d²."""
        factor = head.basis.factor
        return 0.8 * self.fields / math.sqrt(1 if factor is None else factor[0].numel())


def get_hyper_basis_head(network: Network) -> HyperBasisHead:
    """Return the head of `network`, which must be a :class:`HyperBasisHead`."""
    head = network.get_head()
    assert isinstance(head, HyperBasisHead)
    return head


def get_features(run: TrainingRun, memory: Memory) -> WeightedDataset:
    """Return the training rows after the encoder, computing them at most once."""
    if run.features is None:
        run.features = compute_feature_dataset(
            run.dataset, run.network, run.device, memory
        )
    return run.features


def train_hyper_basis_head(
    run: TrainingRun, rates: HyperBasisRates, memory: Memory
) -> None:
    """Train the head for one cycle of the learning rate, with the encoder frozen."""
    network, encoder = run.network, run.network.encoder
    features = get_features(run, memory)
    head_network = network.without_encoder()
    if run.is_initial_fit:
        sample = features.draw_batch(run.rng, run.device, MIN_ROWS_PER_CLASS)
        head_network.initialize_from_sample(sample, run.rng)
        if not rates.centers and not rates.fields:
            fit_discriminant_fields(run, get_hyper_basis_head(network), features)
    else:  # The head of the backbone describes the rows of the first fit.
        network.discount(0.0)
    _set_parameter_groups(run, rates, encoder_rate_factor=0)
    # An NLCNN encoder has already trained on augmented rows.
    if run.config.transforms and not encoder.is_trained_from_scratch:
        run.train(run.config)
        run.features = features
        return
    validation = run.validation and compute_feature_dataset(
        run.validation, network, run.device, memory
    )
    trainer = Trainer(
        run.net, head_network, replace(run.config, transforms=()), run.rng
    )
    trainer.fit(features, validation, (run.dataset, run.validation))


def fine_tune_encoder(
    run: TrainingRun, rates: HyperBasisRates, epoch_count: int, learning_rate: float
) -> None:
    """Train the encoder and the head together at a constant `learning_rate`."""
    if not epoch_count or run.network.encoder.is_identity:
        return
    _set_parameter_groups(run, rates, encoder_rate_factor=1)
    config = replace(
        run.config,
        epoch_count=epoch_count,
        batch_size=min(run.config.batch_size, _MAX_FINE_TUNING_BATCH_SIZE),
        learning_rate=learning_rate,
        is_rate_constant=True,
    )
    run.train(config)


def update_hyper_basis_network(
    run: TrainingRun, rates: HyperBasisRates, max_weight: float
) -> None:
    """Train on the next rows of a stream; `max_weight` is the largest class weight."""
    network = run.network
    if not run.config.is_rate_constant:
        _train_new_class(run, rates)
        return
    if network.encoder.is_trained_from_scratch:
        # The encoder is untrained if the stream did not start with `fit`.
        _set_parameter_groups(run, rates, _STREAM_ENCODER_RATE_FACTOR)
        run.train(run.config.to_stream_config())
        return
    head = get_hyper_basis_head(network)
    # An Adam rate is a distance per step. These factors convert it to a step size
    # of plain gradient descent.
    step_sizes = StepSizes(
        output=2 * rates.output,
        centers=0.5 * head.config.feature_count * rates.centers,
        widths=2 * rates.fields,
        directions=0.1 * rates.get_direction_rate(head),
    )
    rule = OnlineRule(network, head, step_sizes, max_weight)
    run.train(replace(run.config, shuffle=False), rule.run_step)


def _train_new_class(run: TrainingRun, rates: HyperBasisRates) -> None:
    """Train the head for one cycle. The encoder is frozen, so that its scale holds."""
    _set_parameter_groups(run, rates, encoder_rate_factor=0)
    head_network = run.network.without_encoder()

    def run_step(batch: Batch) -> StepResult:
        features = batch._replace(values=run.network.encoder(batch), lengths=None)
        return run_gradient_step(features, head_network, run.net.optimizer_, None)

    datasets = run.dataset, None
    trainer = Trainer(run.net, head_network, run.config, run.rng, run_step)
    trainer.fit(*datasets, datasets)


def _set_parameter_groups(
    run: TrainingRun, rates: HyperBasisRates, encoder_rate_factor: float
) -> None:
    head = get_hyper_basis_head(run.network)
    basis = head.basis
    directions = [] if basis.factor is None else [basis.factor]
    run.net.set_parameter_groups(
        [
            ParameterGroup(list(head.output.parameters())),
            ParameterGroup([basis.centres], rates.centers / rates.output),
            ParameterGroup([basis.log_diagonal], rates.fields / rates.output),
            ParameterGroup(directions, rates.get_direction_rate(head) / rates.output),
            ParameterGroup(list(run.network.encoder.parameters()), encoder_rate_factor),
        ]
    )
