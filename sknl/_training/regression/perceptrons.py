"""Cross-fitted training of the perceptrons of a lag model."""

import math
from functools import partial

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Generator, Tensor

from sknl._core.batching import iterate_row_slices
from sknl._models.batch import Batch
from sknl._models.components import (
    HeadOutput,
    IdentityConfig,
    IdentityEncoder,
    ParameterGroup,
)
from sknl._models.lag_model import FoldPerceptrons
from sknl._models.network import Network
from sknl._models.regression_task import RegressionConfig, RegressionTask
from sknl._training.config import BatchTransform, TrainingConfig
from sknl._training.dataset import WeightedDataset
from sknl._training.device import create_generator
from sknl._training.regression.settings import PerceptronSettings
from sknl._training.skorch_adapter import create_net
from sknl._training.trainer import Trainer

_EVALUATION_ELEMENT_COUNT = 2**16


class _CrossFittedNetwork(Network):
    """Its targets hold, for each fold, the residuals and then the weight of the row."""

    def __init__(self, head: FoldPerceptrons) -> None:
        task = RegressionTask(RegressionConfig(head.target_count))
        input_size = head.input_statistics.shape[1]
        super().__init__(IdentityEncoder(IdentityConfig(input_size)), head, task)
        self.fold_count = head.config.fold_count

    def compute_loss(self, output: HeadOutput, batch: Batch) -> Tensor:
        targets = batch.get_targets().view(len(batch.values), 1, self.fold_count, -1)
        errors = output.scores - targets[..., :-1]
        return (errors.square() * targets[..., -1:]).mean() / 2


def _add_noise(batch: Batch, generator: Generator, deviation: float) -> Batch:
    noise = torch.randn(batch.values.shape, generator=generator)
    return batch._replace(values=batch.values + deviation * noise)


def train_perceptrons(
    head: FoldPerceptrons,
    inputs: Tensor,
    residuals: np.ndarray,
    weights: np.ndarray,
    step_count: int,
    settings: PerceptronSettings,
    rng: np.random.Generator,
) -> np.ndarray:
    """Train `head` on the CPU, and return its scores for the unscaled `inputs`.

    `residuals` has the shape (rows, folds, targets). `weights` has the shape
    (rows, folds), and is 0 where a fold must not train on a row.
    """
    network, row_count = _CrossFittedNetwork(head), len(inputs)
    head.initialize_from_sample(Batch(inputs), network.encoder, network.task, rng)
    inputs = head.scale_inputs(inputs)
    targets = np.concatenate([residuals, weights[..., None]], 2).astype(np.float32)
    dataset = WeightedDataset(
        inputs.numpy(),
        np.arange(row_count),
        targets.reshape(row_count, -1),
        np.ones(row_count),
        None,
    )
    net, decay = create_net(network, "cpu"), settings.weight_decay
    net.set_parameter_groups(
        [
            ParameterGroup(list(head.input_weights), 1, decay, settings.l1_penalty),
            ParameterGroup(list(head.weights), 1, decay),
            ParameterGroup(list(head.biases)),
        ]
    )
    add_noise = partial(_add_noise, deviation=settings.input_noise / row_count**0.5)
    config = TrainingConfig(
        math.ceil(step_count / math.ceil(row_count / settings.batch_size)),
        settings.batch_size,
        settings.learning_rate,
        transforms=[BatchTransform(add_noise, create_generator(rng, "cpu"))],
    )
    Trainer(net, network, config, rng).fit(dataset, None, (dataset, None))
    with torch.no_grad():
        parts = iterate_row_slices(inputs.shape, _EVALUATION_ELEMENT_COUNT)
        return torch.cat([head(inputs[part]).scores for part in parts]).numpy()


def fit_view_weights(
    scores: np.ndarray, residuals: np.ndarray, weights: np.ndarray, folds: np.ndarray
) -> np.ndarray:
    """Return (views, targets) non-negative weights, whose sum is at most 1.

    They regress held-out `residuals` (rows, targets) on `scores` (rows, views,
    targets), and shrink to 0 if the gain varies much between the `folds` of the rows.
    """
    root_weights, columns = np.sqrt(weights), []
    for x, y in zip(np.moveaxis(scores, 2, 0), residuals.T, strict=True):
        view_weights = nnls(root_weights[:, None] * x, root_weights * y)[0]
        view_weights /= max(view_weights.sum(), 1)
        errors = np.array(
            [np.bincount(folds, weights * e**2) for e in (y, y - x @ view_weights)]
        )
        gains = (errors[0] - errors[1]) / errors.sum(0).clip(min=1e-30)
        # The positive-part James-Stein factor of the mean relative gain.
        variance = gains.var() / max(len(gains) - 1, 1)
        factor = 1 - variance / max(gains.mean(), 1e-15) ** 2
        columns.append(max(factor, 0) * view_weights)
    return np.stack(columns, 1)
