"""The formula that combines standard scores into a novelty score."""

import torch
from torch import Tensor

# Bounds the fourth powers well within the range of float32.
_MAX_STANDARD_SCORE = 1e6
_FAILED_SENSOR_FACTOR = 1.05


def compute_novelty_terms(standard_scores: Tensor, saturation: float) -> Tensor:
    """Return ``(standard_scores / saturation) ** 4``, elementwise."""
    ratios = (
        standard_scores.clamp(-_MAX_STANDARD_SCORE, _MAX_STANDARD_SCORE) / saturation
    )
    squares = ratios * ratios
    return squares * squares


def combine_novelty_terms(terms: Tensor, saturation: float) -> Tensor:
    """Return the score ``-saturation * sum(log(1 + terms)) ** 0.25`` of every row.

    For standard scores below `saturation` it is about minus their 4-norm, which
    responds to a single deviating sensor. Above, it grows with the number of deviating
    sensors more than with the size of one deviation.
    """
    # ONNX has no log1p, and log(1 + x) loses the digits of a small x.
    series = terms * (1 - terms * (0.5 - terms / 3))
    total = torch.where(terms < 0.01, series, (1 + terms).log()).sum(-1)
    return -saturation * total.sqrt().sqrt()


def flag_failed_rows(
    score: Tensor, threshold: Tensor, failed_sensors: Tensor
) -> Tensor:
    """Return `score`, lowered below `threshold` in the rows with a failed sensor.

    A process trip can look like a failed sensor, so imputation must not hide it.
    """
    alarm_score = score.minimum(_FAILED_SENSOR_FACTOR * threshold.to(score))
    return torch.where(failed_sensors.any(1), alarm_score, score)
