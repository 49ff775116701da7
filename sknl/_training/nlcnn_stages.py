"""Gradient training of the nonlinear convolutional network."""

from dataclasses import dataclass, replace

from sknl._models.nlcnn import NLCNNEncoder
from sknl._models.tasks import ClassificationTask
from sknl._models.two_branch_head import TwoBranchHead
from sknl._training.reflection import build_reflection_transforms
from sknl._training.stages import TrainingRun


@dataclass(frozen=True)
class NLCNNOptimizerConfig:
    """The weight decay, and the relative learning rate of the exponents."""

    weight_decay: float
    exponent_rate_factor: float


def train_nlcnn(run: TrainingRun, optimizer: NLCNNOptimizerConfig) -> None:
    """Train the encoder and the head for one cycle of the learning rate."""
    encoder, head = _set_parameter_groups(run, optimizer)
    if run.is_initial_fit:
        sample = run.dataset.draw_batch(run.rng, run.device)
        run.network.initialize_from_sample(sample, run.rng)
        head.zero_summary_inputs(encoder.zero_constant_inputs(sample))
    transforms = list(run.config.transforms)
    # A reflection preserves a class label, but not a regression target.
    if isinstance(run.network.task, ClassificationTask):
        transforms += build_reflection_transforms(
            encoder, run.dataset, run.rng, run.device
        )
    run.train(replace(run.config, transforms=transforms))


def update_nlcnn(run: TrainingRun, optimizer: NLCNNOptimizerConfig) -> None:
    """Train the encoder and the head on the next rows of a stream."""
    _set_parameter_groups(run, optimizer)
    run.train(run.config.to_stream_config())


def _set_parameter_groups(
    run: TrainingRun, optimizer: NLCNNOptimizerConfig
) -> tuple[NLCNNEncoder, TwoBranchHead]:
    encoder, head = run.network.encoder, run.network.get_head()
    assert isinstance(encoder, NLCNNEncoder)
    assert isinstance(head, TwoBranchHead)
    weight_decay = optimizer.weight_decay
    run.net.set_parameter_groups(
        encoder.get_parameter_groups(weight_decay, optimizer.exponent_rate_factor)
        + head.get_parameter_groups(weight_decay)
    )
    return encoder, head
