"""The updates of the fitted state in `partial_fit`."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sknl._estimators.state import NetworkState
from sknl._models.tasks import ClassificationTask
from sknl._training.class_insertion import (
    MIN_NEW_CLASS_STEP_COUNT,
    insert_classes,
)
from sknl._training.dataset import WeightedDataset
from sknl._training.stages import Stage, TrainingRun, fit_sensor_guard
from sknl._training.targets import (
    TargetSpec,
)
from sknl._training.warm_up import WarmUp

# A stream keeps this many of its latest calls in the history.
_MAX_STREAM_HISTORY_LENGTH = 1000


def train_on_stream(
    state: NetworkState, run: TrainingRun, stages: Sequence[Stage]
) -> NetworkState:
    """Run `stages` with the warm-up and the replay, and return the next state."""
    fit_sensor_guard(run)
    warm_up = WarmUp() if run.is_initial_fit else state.warm_up
    warm_up = warm_up and warm_up.append_rows(run)
    next_state = record_rows(state, run)
    task, seen = run.network.task, state.replay_memory.classes
    has_new_class = isinstance(task, ClassificationTask) and any(
        (index,) not in seen and index in run.dataset.targets
        for index in task.config.inserted_classes
    )
    # A long cycle on a few rows would erase every class that it does not replay.
    position = math.inf if has_new_class else next_state.trained_row_count
    replay = next_state.replay_memory.create_transforms(position, run.rng, run.device)
    run.config = replace(run.config, transforms=[*replay, *run.config.transforms])
    if has_new_class:
        batch_count = math.ceil(len(run.dataset) / run.config.batch_size)
        epoch_count = math.ceil(MIN_NEW_CLASS_STEP_COUNT / batch_count)
        run.config = replace(
            run.config, epoch_count=epoch_count, is_rate_constant=False
        )
    for stage in stages:
        stage(run)
    run.network.discount(state.trained_row_count / next_state.trained_row_count)
    del run.net.history[:-_MAX_STREAM_HISTORY_LENGTH]
    return replace(next_state, warm_up=warm_up)


def record_rows(state: NetworkState, run: TrainingRun) -> NetworkState:
    """Return `state` with the rows of `run` counted and sampled for replay."""
    row_count = state.trained_row_count + len(run.dataset)
    # A separate generator keeps the batches independent of the memory.
    rng = np.random.default_rng([state.seed, state.fit_call_count, 1])
    memory = state.replay_memory
    if run.network.head is not None:
        memory = memory.add_rows(run.dataset, row_count, rng, run.device)
    return replace(state, trained_row_count=row_count, replay_memory=memory)


def add_classes(
    state: NetworkState, spec: TargetSpec, dataset: WeightedDataset
) -> NetworkState:
    """Return `state` with a network for the extended classes of `spec`."""
    indices = np.flatnonzero(~np.isin(spec.classes[0], state.classes[0])).tolist()
    memory, warm_up = state.replay_memory, state.warm_up
    if not memory.classes and np.isin(dataset.targets, indices).all():
        raise ValueError(
            "This model was saved by sknl 0.1.0 and stores no rows to replay. To add a "
            f"class, y must also hold its classes, {state.classes[0].tolist()}."
        )
    for index in indices:
        memory = memory.insert_class(index)
        warm_up = warm_up and warm_up.insert_class(index)
    rng = np.random.default_rng([state.seed, state.fit_call_count, 2])
    net = insert_classes(state.net, indices, dataset, rng)
    return replace(
        state, target_spec=spec, net=net, replay_memory=memory, warm_up=warm_up
    )
