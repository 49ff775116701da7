"""The interface of a training stage, and the stages that every network shares."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sknl._core.batching import iterate_row_slices
from sknl._core.windows import Windows
from sknl._models.network import Network
from sknl._models.sensor_guard import SensorGuard
from sknl._training.config import TrainingConfig
from sknl._training.dataset import WeightedDataset
from sknl._training.skorch_adapter import NetAdapter
from sknl._training.steps import Step
from sknl._training.trainer import Trainer


@dataclass
class TrainingRun:
    """The state that the stages of one call of `fit` or `partial_fit` share.

    Attributes
    ----------
    is_initial_fit : bool
        False for a warm start, and for `partial_fit` on a fitted model.
    features : WeightedDataset or None
        `dataset` after the encoder, if a stage has computed it and it is current.
    """

    net: NetAdapter
    dataset: WeightedDataset
    validation: WeightedDataset | None
    config: TrainingConfig
    rng: np.random.Generator
    is_initial_fit: bool
    features: WeightedDataset | None = None

    @property
    def network(self) -> Network:
        """The network that is being trained."""
        return self.net.module_

    @property
    def device(self) -> str:
        """The device of the network."""
        return self.net.device

    def train(self, config: TrainingConfig, step: Step | None = None) -> None:
        """Run the trainer on the whole network, with the parameter groups of `net`."""
        self.features = None
        datasets = self.dataset, self.validation
        Trainer(self.net, self.network, config, self.rng, step).fit(*datasets, datasets)


#: Modifies the network of a run in place. An estimator fits by running a list of them.
Stage = Callable[[TrainingRun], None]


def fit_sensor_guard(run: TrainingRun) -> None:
    """Fit or extend the guard, and have it impute NaN in the training batches."""
    if (guard := run.network.guard) is None:
        return
    if run.is_initial_fit:
        guard.initialize_from_sample(run.dataset.draw_batch(run.rng, run.device))
    update_guard_limits(guard, run.dataset, run.device)
    run.dataset = attach_imputer(guard, run.dataset)
    if run.validation is not None:
        run.validation = attach_imputer(guard, run.validation)


def update_guard_limits(
    guard: SensorGuard, dataset: WeightedDataset, device: str
) -> None:
    """Extend the limits of `guard` to all rows of `dataset`."""
    rows = dataset.rows
    if isinstance(rows, Windows):
        # Windows a quarter of a length apart contain nearly every sample.
        block = rows.start[dataset.index] // max(rows.shape[2] // 4, 1)
        key = rows.run[dataset.index] * (block.max() + 1) + block
        dataset = dataset.select(np.unique(key, return_index=True)[1])
    for positions in iterate_row_slices((len(dataset), *rows.shape[1:]), 2**18):
        guard.update_limits(dataset.get_batch(positions, device))


def attach_imputer(guard: SensorGuard, dataset: WeightedDataset) -> WeightedDataset:
    """Return `dataset` with the imputation of `guard`, if its rows can hold NaN."""
    if isinstance(dataset.rows, Windows) and dataset.rows.allows_nan:
        return replace(dataset, imputer=guard.impute_missing)
    return dataset
