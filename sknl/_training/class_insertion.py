"""The addition of classes to a fitted classifier."""

import copy
from dataclasses import replace

import numpy as np
import torch

from sknl._models.nlcnn import NLCNNEncoder
from sknl._models.tasks import ClassificationTask
from sknl._training.dataset import WeightedDataset
from sknl._training.skorch_adapter import NetAdapter, restore_net
from sknl._training.stages import attach_imputer
from sknl._training.targets import TargetColumns, TargetSpec

#: A call of `partial_fit` with rows of a new class runs one cycle of this many steps.
MIN_NEW_CLASS_STEP_COUNT = 150


def extend_classes(spec: TargetSpec, *targets: TargetColumns | None) -> TargetSpec:
    """Return `spec` with the labels of `targets` that it lacks, for one column."""
    if len(spec.classes) != 1:
        return spec
    (classes,) = spec.classes
    labels = {label for t in targets if t for label in t.columns[0].tolist()}
    if not (new_labels := list(labels - set(classes.tolist()))):
        return spec
    if isinstance(new_labels[0], str) != isinstance(classes.tolist()[0], str):
        raise ValueError(
            f"The label {new_labels[0]!r} is not among the model's classes, "
            f"{classes.tolist()}, and has another type."
        )
    extended = np.array(new_labels, object if classes.dtype == object else None)
    return replace(spec, classes=(np.union1d(classes, extended),))


@torch.no_grad()
def insert_classes(
    net: NetAdapter,
    indices: list[int],
    dataset: WeightedDataset,
    rng: np.random.Generator,
) -> NetAdapter:
    """Return a copy of `net` with new classes at the ascending `indices`.

    The targets of `dataset` are indices into the extended classes.
    """
    network = copy.deepcopy(net.module_)
    if network.guard is not None:
        dataset = attach_imputer(network.guard, dataset)
    if isinstance(encoder := network.encoder, NLCNNEncoder):
        # Dropout rescales the levels. The scaling is centered on the old classes, so
        # that would shift the boundary between a new class and its neighbor.
        encoder.config = replace(encoder.config, channel_dropout=0.0)
    for index in indices:
        rows, features = dataset.select(dataset.targets[:, 0] == index), None
        if len(rows):
            positions = rng.permutation(len(rows))[:256]
            features = network.encoder(rows.get_batch(positions, net.device))
        network.get_head().insert_output(index, features, rng)
        assert isinstance(network.task, ClassificationTask)
        network.task = network.task.insert_class(index)
    optimizer_state = {
        name: copy.deepcopy(state)
        for name, state in net.get_optimizer_state().items()
        if state["exp_avg"].shape == network.get_parameter(name).shape
    }
    return restore_net(network, optimizer_state, list(net.history), net.device)
