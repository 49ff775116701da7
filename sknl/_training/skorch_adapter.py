"""The skorch net that holds a network, its optimizer, its history and callbacks."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import torch
from skorch import NeuralNet, NeuralNetClassifier, NeuralNetRegressor
from skorch.callbacks import EpochScoring, PrintLog
from skorch.dataset import Dataset
from skorch.history import History
from torch import Tensor, nn

from sknl._core.containers import InputData
from sknl._core.validation import validate_fit_input
from sknl._models.batch import Batch
from sknl._models.components import ParameterGroup
from sknl._models.network import Network
from sknl._models.tasks import ClassificationTask
from sknl._training.dataset import WeightedDataset
from sknl._training.device import is_device_available

#: The AdamW state of each parameter that has been trained, by parameter name.
OptimizerState = dict[str, dict[str, Tensor]]


class CallbackDataset(Dataset):
    """A :class:`WeightedDataset` in the form that skorch's callbacks expect."""

    def __init__(self, dataset: WeightedDataset, device: str) -> None:
        labels = to_callback_targets(dataset.targets)
        super().__init__(dataset.index, labels)
        self.X, self.device = dataset, device

    def __getitem__(self, position: int) -> tuple[Tensor, np.ndarray]:
        batch = self.X.get_batch(np.array([position]), self.device)
        return batch.values[0].cpu(), self.y[position]


def to_callback_targets(targets: np.ndarray | Tensor) -> np.ndarray | Tensor:
    """Return (rows, columns) targets, without the second axis for a single column."""
    return targets[:, 0] if targets.shape[1] == 1 else targets


class NetAdapter(NeuralNet):
    """The public ``net_``. :mod:`sknl._training.trainer` runs the training loop."""

    module_: Network
    optimizer_: torch.optim.Optimizer
    device: str
    callbacks: list[object] | None
    callbacks_: list[tuple[str, object]]
    batch_size: int

    def get_default_callbacks(self) -> list[tuple[str, object]]:
        # Accuracy is defined for a single label column only.
        is_single_output = len(self.module_.task.output_sizes) == 1
        excluded = PrintLog if is_single_output else (PrintLog, EpochScoring)
        defaults = super().get_default_callbacks()
        return [pair for pair in defaults if not isinstance(pair[1], excluded)]

    def on_epoch_begin(self, net: NeuralNet, **kwargs: object) -> None:
        # The history of a stream is truncated, so its length is not the epoch number.
        epoch = self.history[-1]["epoch"] + 1 if self.history else 1
        self.history.new_epoch()
        self.history.record("epoch", epoch)

    def get_dataset(
        self, X: InputData | WeightedDataset, y: object = None
    ) -> WeightedDataset:
        if isinstance(X, CallbackDataset):
            return X.X
        if isinstance(X, WeightedDataset):
            return X
        rows = validate_fit_input(X)[0]
        index = np.arange(len(rows))
        return WeightedDataset(rows, index, index[:, None], np.ones(len(rows)), None)

    def get_iterator(
        self, dataset: WeightedDataset, training: bool = False
    ) -> Iterator[tuple[Batch, None]]:
        dataset = self.get_dataset(dataset)
        for start in range(0, len(dataset), self.batch_size):
            positions = slice(start, start + self.batch_size)
            yield dataset.get_batch(positions, self.device), None

    def infer(self, x: Batch, **fit_params: object) -> Tensor:
        return self.module_(x).scores

    def set_parameter_groups(self, groups: Sequence[ParameterGroup]) -> None:
        """Train exactly the parameters in `groups`, keeping their optimizer state."""
        state = self.optimizer_.state
        self.optimizer_ = torch.optim.AdamW(
            [
                {
                    "params": group.parameters,
                    "weight_decay": group.weight_decay,
                    "rate_factor": group.rate_factor,
                    "l1_penalty": group.l1_penalty,
                }
                for group in groups
                if group.parameters and group.rate_factor
            ],
            fused=True,
        )
        self.optimizer_.state = state
        self.module_.requires_grad_(False)
        for group in self.optimizer_.param_groups:
            for parameter in group["params"]:
                parameter.requires_grad_(True)

    def get_optimizer_state(self) -> OptimizerState:
        """Return the optimizer state by parameter name, without a copy."""
        state = self.optimizer_.state
        parameters = self.module_.named_parameters()
        return {name: state[value] for name, value in parameters if state.get(value)}

    def set_optimizer_state(self, state: Mapping[str, Mapping[str, Tensor]]) -> None:
        """Replace the optimizer state, and move it to the device of the network."""
        self.optimizer_.state.clear()
        for name, tensors in state.items():
            self.optimizer_.state[self.module_.get_parameter(name)] = {
                key: tensor.to(self.device) for key, tensor in tensors.items()
            }

    def move_to(self, device: str) -> None:
        """Move the network and the optimizer state to `device`."""
        if device != self.device:
            state, self.device = self.get_optimizer_state(), device
            self.module_.to(device)
            self.set_optimizer_state(state)

    def create_checkpoint(self) -> Callable[[], None]:
        """Return a function that restores the network, its optimizer and history."""
        # A module holds its tensors and children in dicts, which stages modify.
        attributes = [
            (
                module,
                {
                    k: v.copy() if isinstance(v, dict) else v
                    for k, v in vars(module).items()
                },
            )
            for module in self.module_.modules()
        ]
        tensors = [*self.module_.parameters(), *self.module_.buffers()]
        values = [tensor.detach().clone() for tensor in tensors]
        optimizer_state = {
            parameter: {key: value.clone() for key, value in state.items()}
            for parameter, state in self.optimizer_.state.items()
        }
        history, device = list(self.history), self.device

        def restore() -> None:
            for module, saved in attributes:
                module.__dict__ = saved
            for tensor, value in zip(tensors, values, strict=True):
                tensor.data = value
            self.optimizer_.state.clear()
            self.optimizer_.state.update(optimizer_state)
            self.history[:], self.device = history, device

        return restore

    def __reduce__(self) -> tuple[Callable[..., "NetAdapter"], tuple[object, ...]]:
        """Pickle CPU tensors, without the ``torch.load`` call of skorch's method."""
        network = self.module_
        if self.device != "cpu":
            network = copy.deepcopy(network).cpu()
        optimizer_state = {
            name: {key: tensor.cpu() for key, tensor in state.items()}
            for name, state in self.get_optimizer_state().items()
        }
        return restore_net, (network, optimizer_state, list(self.history), self.device)


class ClassifierAdapter(NetAdapter, NeuralNetClassifier):
    """The ``net_`` of a classifier. Its labels are class indices."""


class RegressorAdapter(NetAdapter, NeuralNetRegressor):
    """The ``net_`` of a regressor."""


def create_net(network: Network, device: str) -> NetAdapter:
    """Return an initialized net for `network`, and move it to `device`."""
    task = network.task
    arguments = {
        "optimizer": _create_empty_optimizer,
        "train_split": None,
        "device": device,
        "verbose": 0,
    }
    net: NetAdapter
    if isinstance(task, ClassificationTask):
        net = ClassifierAdapter(
            network,
            classes=np.arange(task.output_count),
            predict_nonlinearity=task.activate,
            **arguments,
        )
    else:
        net = RegressorAdapter(
            network, predict_nonlinearity=task.to_float64_predictions, **arguments
        )
    # skorch reads module_ for the callbacks before it initializes that attribute.
    object.__setattr__(net, "module_", network)
    return net.initialize()


def restore_net(
    network: Network,
    optimizer_state: OptimizerState,
    history: list[dict[str, object]],
    device: str,
) -> NetAdapter:
    """Return a net with this state, on the CPU if `device` is unavailable."""
    net = create_net(network, device if is_device_available(device) else "cpu")
    net.set_optimizer_state(optimizer_state)
    net.history = History(history)
    return net


def _create_empty_optimizer(
    parameters: list[nn.Parameter], lr: float
) -> torch.optim.Optimizer:
    """Return an optimizer that holds state alone; each stage sets its own groups."""
    return torch.optim.AdamW([{"params": []}], lr)
