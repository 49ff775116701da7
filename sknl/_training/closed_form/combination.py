"""Temperatures, weights and the shift radius, from held-out estimates."""

import numpy as np
import torch
from torch import Tensor

from sknl._models.closed_form.ensemble import ShiftDetector, apply_softmax
from sknl._training.closed_form.evidence import Sample
from sknl._training.closed_form.features import fit_standardizer

_INVERSE_TEMPERATURES = tuple(np.geomspace(0.25, 40, 32).tolist())
_DEFAULT_INVERSE_TEMPERATURE = 4.0
# The error of a member is increased by this, and by the error of one held-out row.
_ERROR_FLOOR = 0.1
# A weight is inversely proportional to this power of the error.
_ERROR_EXPONENT = 4.0
# The radius is this quantile of the distances of held-out rows to the training rows.
_RADIUS_QUANTILE, _MIN_RADIUS = 0.9, 1.0


def fit_inverse_temperatures(
    estimates: Tensor, sample: Sample, class_counts: tuple[int, ...]
) -> Tensor:
    """Return the factors, (output_count,), that minimize the held-out cross-entropy."""
    rows = sample.held_out_rows
    if not len(rows):
        return estimates.new_full(estimates.shape[1:], _DEFAULT_INVERSE_TEMPERATURE)
    candidates, factors = estimates.new_tensor(_INVERSE_TEMPERATURES), []
    for scores, targets in zip(
        estimates.split(list(class_counts), 1),
        sample.targets[rows].split(list(class_counts), 1),
        strict=True,
    ):
        # One pseudo-observation of a random class keeps the optimum finite.
        smoothed = (len(rows) * targets + 1 / targets.shape[1]) / (len(rows) + 1)
        smoothed = smoothed * sample.weights[rows, None]
        losses = [-(smoothed * (c * scores).log_softmax(1)).sum() for c in candidates]
        factors.append(candidates[torch.stack(losses).argmin()].expand(scores.shape[1]))
    return torch.cat(factors)


def compute_relative_weights(
    estimates: Tensor,
    inverse_temperatures: Tensor,
    sample: Sample,
    class_counts: tuple[int, ...],
) -> Tensor:
    """Return (members, output_count) weights, which are 1 for the best member.

    `estimates` has the shape (members, held-out rows, output_count).
    """
    rows = sample.held_out_rows
    if class_counts:
        estimates = apply_softmax(
            estimates * inverse_temperatures[:, None], class_counts
        )
    weights = sample.weights[rows]
    errors = (weights / weights.sum()) @ (estimates - sample.targets[rows]).square()
    if class_counts:
        blocks = errors.split(list(class_counts), 1)
        errors = torch.cat([b.sum(1, keepdim=True).expand_as(b) for b in blocks], 1)
    errors = errors + _ERROR_FLOOR + 1 / max(len(rows), 1)
    return (errors.amin(0) / errors) ** _ERROR_EXPONENT


def fit_shift_detector(
    detector: ShiftDetector,
    level_features: Tensor,
    sample: Sample,
    rng: np.random.Generator,
) -> None:
    """Select features and prototypes, and set the radius from the held-out rows."""
    device = level_features.device
    rows, columns = (
        torch.as_tensor(rng.permutation(total)[:count], device=device)
        for total, count in zip(
            level_features.shape, detector.prototypes.shape, strict=True
        )
    )
    points = fit_standardizer(detector.standardizer, level_features[:, columns])
    detector.feature_index, detector.prototypes = columns, points[rows]
    # The same number of training rows as prototypes gives comparable distances.
    distances = [
        torch.cdist(points[test], points[rng.permutation(train.cpu())[: len(rows)]])
        for train, test in sample.folds
    ]
    # Without folds, the radius is the largest possible distance.
    radius = points.new_tensor(2 * detector.standardizer.limit * len(columns) ** 0.5)
    if distances:
        radius = torch.cat([d.amin(1) for d in distances]).quantile(_RADIUS_QUANTILE)
    detector.radius = radius.clamp(min=_MIN_RADIUS)
