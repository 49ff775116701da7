"""The features of a frozen encoder, kept in memory or in a cache directory."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import joblib
import numpy as np
import torch
from sklearn.utils.validation import check_memory
from torch import Tensor

from sknl._models.batch import Batch
from sknl._models.network import Network
from sknl._models.pretrained import PretrainedEncoder
from sknl._training.dataset import WeightedDataset
from sknl._training.inference import evaluate_rows, get_prediction_model

Memory: TypeAlias = str | os.PathLike[str] | joblib.Memory | None

# The maximum row_count * feature_count to store (268 MB in float32). Above it, the
# features of an NLCNN encoder are recomputed per batch; such fits have few epochs.
MAX_STORED_ELEMENTS = 2**26


@dataclass(frozen=True)
class _LazyFeatures:
    compute: Callable[[np.ndarray], np.ndarray]
    shape: tuple[int, int]

    def __getitem__(self, index: np.ndarray) -> np.ndarray:
        return self.compute(index)


def compute_feature_dataset(
    dataset: WeightedDataset, network: Network, device: str, memory: Memory
) -> WeightedDataset:
    """Return `dataset` with the output of the encoder of `network` as its rows."""
    if network.encoder.is_identity:
        return dataset
    network = get_prediction_model(network)
    encode = create_feature_function(network, memory)

    def encode_values(values: Tensor) -> dict[str, Tensor]:
        batch = Batch(values)
        return {
            "features": encode(dataset.imputer(batch) if dataset.imputer else batch)
        }

    def compute(positions: np.ndarray) -> np.ndarray:
        return evaluate_rows(
            encode_values,
            dataset.get_rows(),
            network.max_batch_elements,
            device,
            dataset.index[positions],
        )["features"]

    index = np.arange(len(dataset))
    shape = len(dataset), network.encoder.feature_count
    if network.encoder.is_trained_from_scratch and (
        math.prod(shape) > MAX_STORED_ELEMENTS
    ):
        return replace(
            dataset, rows=_LazyFeatures(compute, shape), index=index, imputer=None
        )
    return replace(dataset, rows=compute(index), index=index, imputer=None)


def create_feature_function(
    network: Network, memory: Memory
) -> Callable[[Batch], Tensor]:
    """Return the encoder of `network`, cached in `memory` if it is pretrained."""
    encoder = network.encoder
    if memory is None or not isinstance(encoder, PretrainedEncoder):
        return encoder
    location = memory if isinstance(memory, joblib.Memory) else os.fspath(memory)
    compute = check_memory(location).cache(_encode_array, ignore=["encoder", "device"])
    weights = [tensor.cpu().numpy() for tensor in encoder.state_dict().values()]
    weights_key = joblib.hash([repr(encoder.config), weights])
    keys_by_shape: dict[torch.Size, str] = {}

    def encode(batch: Batch) -> Tensor:
        values = batch.values
        if (shape := values.shape[1:]) not in keys_by_shape:
            # The output for a fixed input identifies the code of the module.
            probe = np.random.default_rng(0).random((2, *shape), np.float32)
            probe *= encoder.config.pixel_max or 1
            output = _encode_array("", probe, encoder, values.device)
            keys_by_shape[shape] = joblib.hash([weights_key, output.astype(np.float16)])
        array = values.cpu().numpy()
        features = compute(keys_by_shape[shape], array, encoder, values.device)
        return torch.tensor(features, device=values.device)

    return encode


def _encode_array(
    key: str, values: np.ndarray, encoder: PretrainedEncoder, device: torch.device
) -> np.ndarray:
    return encoder(Batch(torch.tensor(values, device=device))).cpu().numpy()
