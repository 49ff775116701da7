"""Batched evaluation of a model on validated rows."""

import copy
from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from sknl._core.batching import map_batches
from sknl._core.containers import Rows
from sknl._models.network import InferenceModel
from sknl._training.dataset import to_tensor
from sknl._training.device import use_torch_defaults
from sknl.nn._precision import disable_tf32

Model = TypeVar("Model", bound=InferenceModel)


def evaluate_rows(
    function: Callable[[Tensor], Mapping[str, Tensor]],
    rows: Rows,
    max_elements: int,
    device: str,
    index: np.ndarray | None = None,
) -> dict[str, np.ndarray]:
    """Apply `function` to unpadded batches of ``rows[index]``, without gradients."""

    def evaluate_batch(values: np.ndarray) -> dict[str, np.ndarray]:
        outputs = function(to_tensor(values, device))
        return {name: output.cpu().numpy() for name, output in outputs.items()}

    with torch.inference_mode(), use_torch_defaults(), disable_tf32():
        return map_batches(evaluate_batch, rows, max_elements, index)


def copy_for_inference(model: Model) -> Model:
    """Return a copy of `model` with the layers that prediction and export use."""
    with torch.inference_mode(False), use_torch_defaults():
        model = copy.deepcopy(model).eval().requires_grad_(False)
        model.prepare_for_inference()
    return model


def get_prediction_model(model: Model) -> Model:
    """Return `model`, or a prepared copy if its layers depend on the batch."""
    return copy_for_inference(model) if model.needs_preparation() else model
