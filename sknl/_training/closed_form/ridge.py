"""Ridge regression in dual form, with the penalty chosen on held-out folds."""

import torch
from torch import Tensor

from sknl._models.closed_form.heads import RidgeHead
from sknl._models.linalg import solve_ridge
from sknl._training.closed_form.evidence import Sample
from sknl._training.closed_form.features import fit_standardizer

# A constant feature with this square gives an intercept with almost no penalty.
_INTERCEPT_VARIANCE = 1000.0
_PENALTIES = tuple(10 ** (index / 2) for index in range(-6, 3))


def fit_ridge(
    head: RidgeHead,
    features: Tensor,
    feature_weights: Tensor,
    sample: Sample,
) -> Tensor:
    """Fit `head`, and return its estimates for the held-out rows of `sample`.

    `features` is overwritten. `feature_weights` sums to 1, and holds the contribution
    of each standardized feature to the Gram matrix.
    """
    feature_scale, row_scale = feature_weights.sqrt(), sample.weights.sqrt()[:, None]
    design = fit_standardizer(head.standardizer, features)
    design.mul_(feature_scale).mul_(row_scale)
    gram = (design @ design.T).double()
    row_scale = row_scale.double()
    gram.addmm_(row_scale, row_scale.T, alpha=_INTERCEPT_VARIANCE)
    mean = sample.get_mean_target()
    targets = (sample.targets - mean) * row_scale
    penalty, residuals = _PENALTIES[len(_PENALTIES) // 2], targets[:0]
    if sample.folds:
        penalty, residuals = _select_penalty(gram, targets, sample)
    dual = solve_ridge(gram, targets, penalty)
    head.weight = (design.T @ dual.float()) * feature_scale[:, None]
    head.bias = mean + _INTERCEPT_VARIANCE * (row_scale * dual).sum(0).float()
    held_out = sample.held_out_rows
    return sample.targets[held_out] - (residuals / row_scale[held_out]).float()


def _select_penalty(
    gram: Tensor, targets: Tensor, sample: Sample
) -> tuple[float, Tensor]:
    """Return the penalty with the least held-out error, and its held-out residuals.

    With H the inverse of the penalized Gram matrix, a model that is fitted without
    the rows S has the residuals ``solve(H[S, S], (H @ targets)[S])`` on them.
    """
    rows = sample.evidence_rows
    values, vectors = torch.linalg.eigh(gram[rows][:, rows])
    inverse_values = 1 / (values.clamp(min=0) + values.new_tensor(_PENALTIES)[:, None])
    projected_targets = vectors.T @ targets[rows]
    parts = []
    for train, test in sample.folds:
        # The gap between the training rows and the test rows is left out too.
        is_excluded = ~torch.isin(rows, train)
        basis = vectors[is_excluded]
        scaled_basis = basis * inverse_values[:, None]
        residuals = torch.linalg.solve(
            scaled_basis @ basis.T, scaled_basis @ projected_targets
        )
        parts.append(residuals[:, torch.isin(rows[is_excluded], test)])
    residuals = torch.cat(parts, 1)
    best = int(residuals.square().sum((1, 2)).argmin())
    return _PENALTIES[best], residuals[best]
