"""The online rule of the hyper basis network: one gradient step per observation.

The gradients are written in NumPy, because at this size the overhead of autograd is
several times the cost of the arithmetic.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from sknl._models.batch import Batch
from sknl._models.components import HeadOutput
from sknl._models.hyper_basis_head import HyperBasisHead
from sknl._models.network import Network
from sknl._models.tasks import ClassificationTask
from sknl._training.steps import StepResult
from sknl.nn._hyper_basis import KERNELS, MAX_LOG_DIAGONAL


class StepSizes(NamedTuple):
    """The step size of gradient descent for each type of parameter."""

    output: float
    centers: float
    widths: float
    directions: float


@dataclass(frozen=True)
class OnlineRule:
    """Updates the output layer, the centers and the fields of `head` jointly.

    A step is shortened if, to first order, it would change the scores by more than
    their error. The weight of the row, divided by `max_weight`, then scales the step
    up to twice that limit. This keeps every stream stable.
    """

    network: Network
    head: HyperBasisHead
    step_sizes: StepSizes
    max_weight: float

    @torch.no_grad()
    def run_step(self, batch: Batch) -> StepResult:
        """Update from each row in order; return the scores from before its update."""
        basis, output, task = self.head.basis, self.head.output, self.network.task
        tensors = [output.weight, output.bias, basis.centres, basis.log_diagonal]
        tensors += [] if basis.factor is None else [basis.factor]
        parameters = [tensor.detach().cpu().numpy() for tensor in tensors]
        z = self.head.embed_features(self.network.encoder(batch))
        expected = task.to_target_matrix(batch.get_targets()).cpu().numpy()
        softmax_slices = []
        if isinstance(task, ClassificationTask) and task.config.loss == "cross_entropy":
            edges = np.cumsum([0, *task.output_sizes]).tolist()
            softmax_slices = list(map(slice, edges, edges[1:]))
            for columns in softmax_slices:
                block = expected[:, columns]
                block += task.config.label_smoothing * (1 / block.shape[1] - block)
        weights = [1.0] * len(z) if batch.weights is None else batch.weights.tolist()
        rows = zip(z.cpu().numpy(), expected, weights, strict=True)
        scores = [self._update(parameters, *row, softmax_slices) for row in rows]
        if z.is_cuda:  # On the CPU, the arrays share memory with the tensors.
            for tensor, array in zip(tensors, parameters, strict=True):
                tensor.copy_(torch.from_numpy(array))
        result = torch.from_numpy(np.array(scores)).to(z.device)
        loss = self.network.compute_loss(HeadOutput(result, (result,)), batch)
        return StepResult(loss, result)

    def _update(
        self,
        parameters: list[np.ndarray],
        x: np.ndarray,
        expected: np.ndarray,
        row_weight: float,
        softmax_slices: list[slice],
    ) -> np.ndarray:
        weight, bias, centers, log_diagonal, *factor = parameters
        kernel = KERNELS[self.head.config.kernel]
        offset = x - centers
        weighted_offset = np.exp(log_diagonal) * offset
        width_terms = weighted_offset * offset
        if self.head.config.field == "spherical":
            width_terms = width_terms.sum(1, keepdims=True)
        if factor:
            projection = factor[0] @ offset[:, :, None]
            weighted_offset += (projection.mT @ factor[0])[:, 0]
        activations = kernel.evaluate((weighted_offset * offset).sum(1))
        scores = weight @ activations + bias
        error = scores.copy()
        for columns in softmax_slices:
            exponentials = np.exp(scores[columns] - scores[columns].max())
            error[columns] = exponentials / exponentials.sum()
        error -= expected
        distance_gradient = (error @ weight * kernel.differentiate(activations))[
            :, None
        ]
        gradients = [
            error[:, None] * activations,
            error,
            -2 * distance_gradient * weighted_offset,
            distance_gradient * width_terms,
        ]
        if factor:
            gradients.append(projection * (2 * distance_gradient * offset)[:, None])
        sizes = (self.step_sizes.output, *self.step_sizes)[: len(gradients)]
        steps = list(zip(parameters, sizes, gradients, strict=True))
        gain = sum(size * float(np.vdot(grad, grad)) for _, size, grad in steps)
        max_step_scale = float(error @ error) / gain if gain > 0 else 0.0
        step_scale = min(
            row_weight / self.max_weight * min(max_step_scale, 1.0), 2 * max_step_scale
        )
        for parameter, size, gradient in steps:
            parameter -= step_scale * size * gradient
        np.clip(log_diagonal, -MAX_LOG_DIAGONAL, MAX_LOG_DIAGONAL, out=log_diagonal)
        return scores
