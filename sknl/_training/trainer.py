"""The training loop of every network."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from skorch.callbacks import EarlyStopping, LRScheduler
from torch import Tensor

from sknl._models.batch import Batch
from sknl._models.network import Network
from sknl._models.nlcnn import MIN_STATISTICS_BATCH_SIZE
from sknl._training.callbacks import ProgressBar
from sknl._training.config import TrainingConfig
from sknl._training.dataset import WeightedDataset
from sknl._training.device import create_generator
from sknl._training.loaders import DeviceLoader, create_loader, split_epoch
from sknl._training.skorch_adapter import (
    CallbackDataset,
    NetAdapter,
    to_callback_targets,
)
from sknl._training.steps import CudaGraphStep, Step, StepResult, run_gradient_step

# The fraction of the cycle in which the learning rate rises.
_RISING_FRACTION = 0.2
# Every loss is of order 1 for an untrained network.
_MAX_FINAL_LOSS = 100
# Capturing a CUDA graph costs about as much as this many steps.
_MIN_GRAPH_STEP_COUNT = 32


def compute_cycle_factor(step_index: int, step_count: int) -> float:
    """Return the relative learning rate: a cosine from 0 to 1, and back to 0."""
    progress = (step_index + 0.5) / step_count
    phase = min(progress / _RISING_FRACTION, (1 - progress) / (1 - _RISING_FRACTION))
    return (1 - math.cos(math.pi * phase)) / 2


class Trainer:
    """Runs the epochs of one stage, and reports them to the callbacks of `net`.

    Parameters
    ----------
    net : NetAdapter
        Holds the optimizer, the history and the callbacks.
    network : Network
        The network of `net`, or one that shares its head and takes features.
    config : TrainingConfig
    rng : Generator
    step : callable, default=None
        Replaces the gradient step.
    """

    def __init__(
        self,
        net: NetAdapter,
        network: Network,
        config: TrainingConfig,
        rng: np.random.Generator,
        step: Step | None = None,
    ) -> None:
        self.net, self.network, self.config, self.rng = net, network, config, rng
        self.generator = create_generator(rng, net.device)
        callbacks = [c[1] if isinstance(c, tuple) else c for c in config.callbacks]
        self.has_rate_cycle = not config.is_rate_constant and not any(
            isinstance(callback, LRScheduler) for callback in callbacks
        )
        self.can_capture = (
            not step and not callbacks and network.encoder.has_static_graph
        )
        self.step = step or partial(
            run_gradient_step,
            network=network,
            optimizer=net.optimizer_,
            generator=self.generator,
            on_gradients=self._notify_gradients if callbacks else None,
        )
        self.step_index = self.step_count = 0

    def fit(
        self,
        dataset: WeightedDataset,
        validation: WeightedDataset | None,
        callback_datasets: tuple[WeightedDataset, WeightedDataset | None],
    ) -> None:
        """Train on `dataset`. Callbacks get the same rows as `callback_datasets`."""
        net, config = self.net, self.config
        batch_count = math.ceil(len(dataset) / config.batch_size)
        self.step_count = config.epoch_count * batch_count
        train, valid = (
            None if rows is None else CallbackDataset(rows, net.device)
            for rows in callback_datasets
        )
        try:
            self._initialize_callbacks(validation is not None)
            self._set_learning_rate(config.learning_rate)
            self.loader = create_loader(dataset, net.device)
            run_step = self._create_step_function()
            net.notify("on_train_begin", X=train, y=train and train.y)
            for _ in range(config.epoch_count):
                net.notify("on_epoch_begin", dataset_train=train, dataset_valid=valid)
                self._train_epoch(len(dataset), run_step)
                if validation is not None:
                    self._validate(validation)
                if self._end_epoch(train, valid):
                    break
            net.notify("on_train_end", X=train, y=train and train.y)
        finally:
            net.callbacks, net.callbacks_ = None, []
            net.optimizer_.zero_grad()
            self.network.eval()
        self._check_convergence()

    def _initialize_callbacks(self, has_validation: bool) -> None:
        net, config = self.net, self.config
        net.lr, net.batch_size = config.learning_rate, config.batch_size
        net.max_epochs, net.verbose = config.epoch_count, config.verbose
        net.callbacks = list(config.callbacks)
        if config.n_iter_no_change is not None:
            early_stopping = EarlyStopping(
                patience=config.n_iter_no_change, load_best=True, sink=lambda _: None
            )
            net.callbacks.append(("sknl_early_stopping", early_stopping))
        if config.verbose:
            self.progress_bar = ProgressBar(self.step_count)
            net.callbacks.append(self.progress_bar)
        # The default callbacks scan the history, which is slow for a long stream.
        if net.callbacks or has_validation or not config.is_rate_constant:
            net.initialize_callbacks()
        else:
            net.callbacks_ = []

    def _create_step_function(self) -> Callable[[Tensor], Tensor]:
        """Return the function from row positions to the loss of one step."""
        if (
            not self.can_capture
            or not isinstance(self.loader, DeviceLoader)
            or self.step_count < _MIN_GRAPH_STEP_COUNT
        ):
            return self._run_step
        generators = [transform.generator for transform in self.config.transforms]
        return CudaGraphStep(
            self._run_step,
            self.net.optimizer_,
            [self.generator, *generators],
            self.net.device,
        )

    def _run_step(self, positions: Tensor) -> Tensor:
        batch = self.loader.get_batch(positions)
        for apply, generator in self.config.transforms:
            batch = apply(batch, generator)
        if self.config.callbacks:
            return self._run_with_callbacks(self.step, batch, is_training=True)
        return self.step(batch).loss

    def _train_epoch(
        self, row_count: int, run_step: Callable[[Tensor], Tensor]
    ) -> None:
        config, history, losses = self.config, self.net.history, []
        self.network.train(
            not config.is_rate_constant
            and config.batch_size >= MIN_STATISTICS_BATCH_SIZE
        )
        rng = self.rng if config.shuffle else None
        batches = split_epoch(
            row_count, config.batch_size, rng, self.loader.index_device
        )
        for positions in batches:
            if self.has_rate_cycle:
                factor = compute_cycle_factor(self.step_index, self.step_count)
                self._set_learning_rate(factor * config.learning_rate)
            losses.append(run_step(positions))
            self.step_index += 1
            if config.verbose and not config.callbacks:
                self.progress_bar.on_batch_end(self.net, training=True)
        self.network.eval()
        # This is the only point in an epoch at which the host waits for the device.
        values = torch.stack(losses).tolist()
        self._check_loss(sum(values), math.inf)
        if not config.callbacks:
            history[-1]["batches"] = [
                {"train_loss": loss, "train_batch_size": len(positions)}
                for loss, positions in zip(values, batches, strict=True)
            ]
        if not self.net.callbacks_:
            sizes = [len(positions) for positions in batches]
            history.record("train_loss", float(np.dot(values, sizes) / row_count))
        history.record("train_batch_count", len(batches))

    @torch.no_grad()
    def _validate(self, validation: WeightedDataset) -> None:
        def evaluate(batch: Batch) -> StepResult:
            output = self.network(batch)
            return StepResult(self.network.compute_loss(output, batch), output.scores)

        batches = split_epoch(len(validation), self.config.batch_size, None, "cpu")
        for positions in batches:
            batch = validation.get_batch(positions.numpy(), self.net.device)
            self._run_with_callbacks(evaluate, batch, is_training=False)
        self.net.history.record("valid_batch_count", len(batches))

    def _run_with_callbacks(
        self, step: Step, batch: Batch, is_training: bool
    ) -> Tensor:
        net, prefix = self.net, "train" if is_training else "valid"
        arguments = {"batch": _to_callback_batch(batch), "training": is_training}
        net.notify("on_batch_begin", **arguments)
        loss, scores = step(batch)
        net.history.record_batch(f"{prefix}_loss", loss.item())
        net.history.record_batch(f"{prefix}_batch_size", len(scores))
        net.notify("on_batch_end", loss=loss, y_pred=scores, **arguments)
        return loss

    def _notify_gradients(self, batch: Batch) -> None:
        self.net.notify(
            "on_grad_computed",
            named_parameters=list(self.net.module_.named_parameters()),
            batch=_to_callback_batch(batch),
        )

    def _end_epoch(
        self, train: CallbackDataset | None, valid: CallbackDataset | None
    ) -> bool:
        """Notify the callbacks, and return whether one of them stopped training."""
        try:
            self.net.notify("on_epoch_end", dataset_train=train, dataset_valid=valid)
        except KeyboardInterrupt:
            # EarlyStopping raises KeyboardInterrupt too. Ctrl-C must propagate.
            if any(
                isinstance(callback, EarlyStopping)
                and callback.misses_ >= callback.patience
                for _, callback in self.net.callbacks_
            ):
                return True
            raise
        return False

    def _set_learning_rate(self, rate: float) -> None:
        for group in self.net.optimizer_.param_groups:
            group_rate = rate * group.get("rate_factor", 1)
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(group_rate)
            else:
                group["lr"] = group_rate

    def _check_convergence(self) -> None:
        sums = [p.detach().sum() for p in self.network.get_head().parameters()]
        sums += [p.detach().sum() for p in self.network.encoder.parameters()]
        self._check_loss(float(torch.stack(sums).sum().abs()), math.inf)
        if not self.config.is_rate_constant:
            losses = self.net.history[-1, "batches", :, "train_loss"]
            self._check_loss(float(np.median(losses)), _MAX_FINAL_LOSS)

    def _check_loss(self, loss: float, limit: float) -> None:
        if not loss < limit:
            raise FloatingPointError(
                "Training diverged at a learning rate of "
                f"{self.config.learning_rate:g}. Lower `learning_rate`, or narrow the "
                "range of the exponents or of the augmentation."
            )


def _to_callback_batch(
    batch: Batch,
) -> tuple[dict[str, Tensor | None], np.ndarray | Tensor]:
    inputs = {"X": batch.values, "sample_weight": batch.weights}
    return inputs, to_callback_targets(batch.get_targets())
