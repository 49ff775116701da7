"""Reflections of the classes that deviate to both sides of the baseline.

One run of a slow drift contains only some directions. A plant is nearly linear around
its operating point, so the opposite drift is equally likely.
"""

import numpy as np
import torch
from torch import Generator

from sknl._models.batch import Batch
from sknl._models.nlcnn import NLCNNEncoder
from sknl._models.scaling import compute_asinh, get_float_dtype
from sknl._models.two_branch_head import compute_within_class_correlation
from sknl._training.config import BatchTransform
from sknl._training.dataset import WeightedDataset
from sknl._training.device import create_generator

#: The total weight of the reflections of a class, relative to the smallest class.
#: Where reflections coincide with another class, its rows therefore dominate.
REFLECTION_WEIGHT = 0.15
#: A class must have this multiple of the energy of the class nearest to the baseline.
MIN_ENERGY_RATIO = 4
#: A class with fewer rows is not reflected.
MIN_ROW_COUNT = 16
#: Series with a higher correlation within classes are aligned, and have a fixed sign.
MAX_WITHIN_CLASS_CORRELATION = 0.05


def build_reflection_transforms(
    encoder: NLCNNEncoder,
    dataset: WeightedDataset,
    rng: np.random.Generator,
    device: str,
) -> list[BatchTransform]:
    """Return the transform that reflects rows, or nothing if no class qualifies."""
    dynamics = encoder.dynamics
    if dynamics is None or not dynamics.config.is_joint or dataset.targets.shape[1] > 1:
        return []
    sample = dataset.draw_batch(rng, device, MIN_ROW_COUNT)
    labels = sample.get_targets()[:, 0]
    z = encoder.scaler(sample.get_nan_padded_values()) - dynamics.baseline_mean
    correlation = compute_within_class_correlation(z.nan_to_num(), labels)
    if correlation > MAX_WITHIN_CLASS_CORRELATION:
        return []
    level = compute_asinh(z.nanmean(2))
    statistics = torch.cat([level, z.diff().nanmean(2).nan_to_num().float()], 1)
    classes = labels.unique().tolist()
    energies = {label: level[labels == label].square().mean() for label in classes}
    min_energy = MIN_ENERGY_RATIO * min(energies.values())
    class_weights = np.bincount(dataset.targets[:, 0], dataset.weights)
    reflection_weight = REFLECTION_WEIGHT * class_weights[classes].min()
    probabilities = torch.zeros(len(class_weights), device=device)
    for label in classes:
        rows = statistics[labels == label]
        is_one_sided = (rows.mean(0).abs() > 2 * rows.std(0, correction=0) + 1e-6).any()
        if (
            energies[label] > min_energy
            and not is_one_sided
            and len(rows) >= MIN_ROW_COUNT
        ):
            probabilities[label] = reflection_weight / class_weights[label]
    if not probabilities.any():
        return []
    center = encoder.scaler.unscale(dynamics.baseline_mean[None])

    def reflect_rows(batch: Batch, generator: Generator) -> Batch:
        x, targets = batch.values, batch.get_targets()[:, 0]
        uniform = torch.rand(len(x), generator=generator, device=x.device)
        is_selected = (uniform < probabilities[targets])[:, None, None]
        reflected = 2 * center.to(get_float_dtype(x)) - x
        return batch._replace(values=torch.where(is_selected, reflected, x))

    return [BatchTransform(reflect_rows, create_generator(rng, device))]
