"""The distance of features from the training classes."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sknl._models.novelty_score import combine_novelty_terms, compute_novelty_terms
from sknl.nn._hyper_basis import compute_diagonal_distances

# The effective number of rows per class in the running statistics.
_MAX_EFFECTIVE_COUNT = 2048
# The change of the logarithm of a squared distance threshold per excess alarm in a
# stream, and its bound per call.
_THRESHOLD_STEP, _MAX_THRESHOLD_STEP = 0.02, 0.2
# A stream targets this fraction of the false alarm rate, because the rate fluctuates.
_STREAM_RATE_FACTOR = 0.8


@dataclass(frozen=True)
class NoveltyConfig:
    """The constants of :class:`NoveltyScorer`.

    Attributes
    ----------
    pooled_variance_weight, variance_floor : float
        The variance of a class is raised by this multiple of the mean over the classes,
        and by this constant.
    saturation : float or None
        The parameter of :func:`combine_novelty_terms`. With None, as in format 1, the
        score is the negated mean squared standard score.
    """

    class_count: int
    pooled_variance_weight: float
    variance_floor: float
    saturation: float | None


class NoveltyScorer(nn.Module):
    """The novelty score of the standard scores of features, for the nearest class.

    Training widens the receptive fields along directions that do not separate the
    known classes, so this module keeps a separate mean and variance for each class.

    Attributes
    ----------
    threshold : Tensor
        Rows that score below it are unknown.
    calibrated_threshold, calibrated_variance : Tensor
        The values at the last calibration on held-out rows, or 0. A stream cannot make
        the model stricter than that, because its rows vary less than new runs do.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor
    threshold: Tensor
    calibrated_threshold: Tensor
    calibrated_variance: Tensor

    def __init__(self, feature_count: int, config: NoveltyConfig) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("count", torch.zeros(config.class_count, 1))
        self.register_buffer("mean", torch.zeros(config.class_count, feature_count))
        self.register_buffer("variance", torch.ones(config.class_count, feature_count))
        initial_threshold = self.combine_standard_scores(torch.ones(feature_count))
        self.register_buffer("threshold", initial_threshold)
        self.register_buffer("calibrated_threshold", torch.zeros(()))
        self.register_buffer("calibrated_variance", torch.zeros_like(self.variance))

    def forward(self, z: Tensor) -> Tensor:
        if self.config.saturation is None:  # This keeps the rounding of format 1.
            precision = self._compute_precision() / z.shape[1]
            return -self._compute_distances(z, precision).amin(1)
        return self.combine_standard_scores(self.compute_standard_scores(z))

    def compute_standard_scores(
        self, z: Tensor, excluded_labels: Tensor | None = None
    ) -> Tensor:
        """Standardize every row by its nearest class other than its excluded one."""
        precision = self._compute_precision()
        distances = self._compute_distances(z, precision)
        if excluded_labels is not None:
            distances = distances.scatter(1, excluded_labels[:, None], torch.inf)
        nearest = distances.argmin(1)
        inverse_scale = precision.sqrt().index_select(0, nearest)
        return (z - self.mean.index_select(0, nearest)) * inverse_scale

    def combine_standard_scores(self, standard_scores: Tensor) -> Tensor:
        """Reduce the last axis to a score."""
        if (saturation := self.config.saturation) is None:
            return -(standard_scores * standard_scores).mean(-1)
        terms = compute_novelty_terms(standard_scores, saturation)
        return combine_novelty_terms(terms, saturation)

    def set_threshold(self, threshold: float) -> None:
        """Store a threshold that was estimated from held-out rows."""
        self.threshold.fill_(threshold)
        self.calibrated_threshold.fill_(threshold)
        self.calibrated_variance.copy_(self._get_variance() * (self.count > 0))

    def reset_statistics(self, z: Tensor, labels: Tensor) -> None:
        """Replace the statistics of the classes by those of `z`."""
        self.count.zero_()
        self.calibrated_variance.zero_()
        self._merge_statistics(z, labels)

    def update_statistics(
        self, z: Tensor, labels: Tensor, false_alarm_rate: float
    ) -> None:
        """Update the threshold and the statistics with the next rows of a stream."""
        is_seen = self.count[labels, 0] > 0
        is_alarm = (self(z) < self.threshold).float()
        excess = ((is_alarm - _STREAM_RATE_FACTOR * false_alarm_rate) * is_seen).sum()
        step = (_THRESHOLD_STEP * excess).clamp(
            -_MAX_THRESHOLD_STEP, _MAX_THRESHOLD_STEP
        )
        if self.config.saturation is not None:  # The score is not a squared distance.
            step = step / 2
        threshold = self.threshold * step.exp()
        self.threshold.copy_(threshold.minimum(self.calibrated_threshold))
        self._merge_statistics(z, labels)

    def _get_variance(self) -> Tensor:
        return self.variance.maximum(self.calibrated_variance)

    def _compute_precision(self) -> Tensor:
        variance, is_seen = self._get_variance(), (self.count > 0).float()
        pooled = (variance * is_seen).sum(0) / is_seen.sum().clamp(min=1)
        variance = variance + self.config.pooled_variance_weight * pooled
        return 1 / (variance + self.config.variance_floor)

    def _compute_distances(self, z: Tensor, precision: Tensor) -> Tensor:
        """Return the (rows, classes) squared distances; 1e30 for an unseen class."""
        is_unseen = (self.count == 0).float()
        return compute_diagonal_distances(z, self.mean, precision) + 1e30 * is_unseen.T

    def _merge_statistics(self, z: Tensor, labels: Tensor) -> None:
        membership = nn.functional.one_hot(labels, len(self.count)).T.float()
        count = membership.sum(1, keepdim=True)
        mean = membership @ z / count.clamp(min=1)
        variance = membership @ (z - mean[labels]).square() / count.clamp(min=1)
        weight = count / (self.count + count).clamp(min=1)
        shift = mean - self.mean
        self.variance.lerp_(variance, weight).add_(weight * (1 - weight) * shift**2)
        self.mean.lerp_(mean, weight)
        self.count.add_(count).clamp_(max=_MAX_EFFECTIVE_COUNT)
