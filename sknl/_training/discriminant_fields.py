"""Receptive fields along the discriminant directions, for neurons that do not train.

In many dimensions, an isotropic distance is dominated by directions that do not
separate the classes, and the output layer cannot remove them.
"""

import math
import warnings

import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn import functional

from sknl._models.hyper_basis_head import HyperBasisHead
from sknl._training.dataset import WeightedDataset
from sknl._training.stages import TrainingRun

_MAX_ELEMENTS = 2**25
# The inverse L2 penalty of the logistic regression times the number of features.
_INVERSE_PENALTY = 5.0
# A typical row of a class adds this to d² through all directions of its neurons.
_DIRECTION_DISTANCE = 0.3
# The factor on the isotropic part of d², which is 1 for a typical row before.
_ISOTROPIC_DISTANCE = 0.3
_RELATIVE_RIDGE_PENALTY = 3e-4


@torch.no_grad()
def fit_discriminant_fields(
    run: TrainingRun, head: HyperBasisHead, features: WeightedDataset
) -> None:
    """Set the directions of each field, and solve for the output layer again.

    They are the logistic regression weights of the class of the neuron, relative to
    their mean and to those of the most similar other classes.
    """
    factor = head.basis.factor
    if factor is None or features.strata is None or features.targets.shape[1] > 1:
        return
    row_count = _MAX_ELEMENTS // head.config.feature_count
    batch = features.get_batch(
        run.rng.permutation(len(features))[:row_count], run.device
    )
    z, targets = head.embed_features(batch.values), batch.get_targets()
    labels = targets[:, 0].unique(return_inverse=True)[1]
    if labels.max() == 0:
        return
    coefficients, intercepts = _fit_logistic_regression(z, labels)
    scores = head.basis.centres @ coefficients.T + intercepts
    ranking = scores.argsort(1, descending=True)[:, : factor.shape[1]]
    directions = coefficients[ranking[:, :1]] - coefficients[ranking]
    directions[:, 0] = coefficients[ranking[:, 0]]
    membership = functional.one_hot(labels).float()
    residuals = z - (membership.T @ z / membership.sum(0)[:, None])[labels]
    covariance = residuals.T @ residuals / len(z)
    variances = (directions @ covariance * directions).sum(2, keepdim=True)
    scale = math.sqrt(_DIRECTION_DISTANCE / ranking.shape[1])
    factor[:, : ranking.shape[1]] = scale * directions / (variances + 1e-12).sqrt()
    head.basis.log_diagonal.add_(math.log(_ISOTROPIC_DISTANCE))
    head.initialize_output(z, batch, run.network.task, _RELATIVE_RIDGE_PENALTY)


def _fit_logistic_regression(z: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return the coefficients and the intercept of each class, which sum to zero."""
    model = LogisticRegression(C=_INVERSE_PENALTY / z.shape[1], max_iter=60)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        model.fit(z.numpy(force=True), labels.numpy(force=True))
    weights = torch.cat(
        [z.new_tensor(model.coef_), z.new_tensor(model.intercept_)[:, None]], 1
    )
    if len(weights) == 1:
        weights = torch.cat([-weights, weights]) / 2
    return weights[:, :-1], weights[:, -1]
