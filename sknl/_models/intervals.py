"""Prediction intervals from held-out errors."""

import math

import numpy as np
import torch
from torch import Tensor, nn

_KNOT_COUNT, _LEVEL_COUNT = 12, 1001
# The error scale at a knot is the mean error of at least this many independent rows.
_MIN_ROWS_PER_KNOT = 30


class IntervalCalibration(nn.Module):
    """Normalized conformal intervals, whose width depends on the predicted value.

    Attributes
    ----------
    knots, scales : Tensor of shape (targets, knots)
        The mean absolute error, as a piecewise linear function of the prediction.
    quantiles : Tensor of shape (targets, levels)
        Equally spaced quantiles of the absolute errors divided by that function.
    row_count : Tensor of shape ()
        The number of held-out rows; 0 without a calibration.
    """

    knots: Tensor
    scales: Tensor
    quantiles: Tensor
    row_count: Tensor

    def __init__(self, target_count: int) -> None:
        super().__init__()
        sizes = {"knots": _KNOT_COUNT, "scales": _KNOT_COUNT, "quantiles": _LEVEL_COUNT}
        for name, size in sizes.items():
            self.register_buffer(name, torch.zeros(target_count, size).double())
        self.register_buffer("row_count", torch.zeros((), dtype=torch.int64))

    def fit_errors(
        self,
        predictions: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray,
        independent_count: float,
    ) -> None:
        """Calibrate on held-out rows of effective sample size `independent_count`."""
        group_count = int(
            np.clip(independent_count / _MIN_ROWS_PER_KNOT, 1, _KNOT_COUNT)
        )
        for column, predicted in enumerate(predictions.T):
            errors = np.abs(targets[:, column] - predicted)
            groups = np.array_split(predicted.argsort(kind="stable"), group_count)
            groups += groups[-1:] * (_KNOT_COUNT - group_count)
            knots, scales = (
                np.array([np.average(values[g], weights=weights[g]) for g in groups])
                for values in (predicted, errors)
            )
            # The floor keeps the ratios finite where every error is zero.
            scales += 0.05 * scales.mean() + np.finfo(float).tiny
            quantiles = np.quantile(
                errors / np.interp(predicted, knots, scales),
                np.linspace(0, 1, _LEVEL_COUNT),
                weights=weights,
                method="inverted_cdf",
            )
            self.knots[column] = torch.from_numpy(knots)
            self.scales[column] = torch.from_numpy(scales)
            self.quantiles[column] = torch.from_numpy(quantiles)
        self.row_count.fill_(len(predictions))

    def get_quantiles(self, coverage: float) -> np.ndarray:
        """Return the normalized error of each target that gives `coverage`."""
        row_count = int(self.row_count)
        if not row_count:
            raise ValueError(
                "predict_interval requires a calibration on held-out rows, and this "
                "model has none. Call fit, with enough rows to hold some out without "
                "overlap; partial_fit does not calibrate."
            )
        rank = math.ceil(round(coverage * (row_count + 1), 9))
        if rank > row_count:
            raise ValueError(
                f"coverage={coverage} requires more than the {row_count} held-out rows "
                f"of this model. Use coverage <= {row_count}/{row_count + 1}, or fit "
                "on more rows."
            )
        level = math.ceil((rank - 0.5) / row_count * (_LEVEL_COUNT - 1))
        return self.quantiles[:, level].numpy(force=True)

    def compute_scales(self, predictions: np.ndarray) -> np.ndarray:
        """Return the error scale for `predictions` of shape (rows, targets)."""
        knots, scales = self.knots.numpy(force=True), self.scales.numpy(force=True)
        return np.stack(list(map(np.interp, predictions.T, knots, scales)), 1)
