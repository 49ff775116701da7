"""The tuned values of the regressors, and the rule that sizes the lag model.

They were selected on C-MAPSS FD001, a debutanizer column and FloodModeling1.
"""

import math
from dataclasses import dataclass

from sknl._core.input_spec import InputSpec
from sknl._models.lag_model import LagConfig


@dataclass(frozen=True)
class LinearSettings:
    """The candidates of the linear regression.

    Attributes
    ----------
    penalties : tuple of float
        In descending order, relative to the mean variance of a component.
    autocorrelations : tuple of float
        The coefficients with which rows are prewhitened, if the residuals of
        consecutive rows have a correlation of at least `min_autocorrelation`.
    huber_threshold, max_residual_ratio : float
        The residuals beyond which a row loses weight in the fit, and its held-out
        error stops growing, in multiples of the median absolute residual.
    min_relevance : float
        The lower bound on the relative prior variance of a component or a moment.
    error_tolerance : float
        A candidate whose held-out error exceeds the lowest by this fraction has 1/e of
        the weight of the best.
    """

    penalties: tuple[float, ...] = (1e3, 3, 1, 0.3, 0.1, 0.03, 0.01, 1e-3, 1e-5, 1e-9)
    default_penalty: float = 0.01
    autocorrelations: tuple[float, ...] = (0.9, 0.97)
    min_autocorrelation: float = 0.5
    huber_threshold: float = 2.0
    max_residual_ratio: float = 10.0
    min_relevance: float = 0.01
    error_tolerance: float = 0.03


@dataclass(frozen=True)
class PerceptronSettings:
    """The training of the perceptrons.

    Attributes
    ----------
    epoch_factor : int
        An integer `max_epochs` limits the perceptrons to this multiple of it.
    input_noise : float
        In standard deviations of the inputs, times the square root of the row count.
    """

    epoch_factor: int = 6
    batch_size: int = 128
    learning_rate: float = 0.01
    weight_decay: float = 0.1
    l1_penalty: float = 0.05
    input_noise: float = 2.0


@dataclass(frozen=True)
class RegressionSettings:
    """The constants of the regression stages.

    Attributes
    ----------
    max_sample_elements : int
        The lag model is fitted on at most this many feature values.
    network_step_fraction : float
        The default step count of the convolutional network, relative to a classifier.
    refit_epoch_fraction : float
        The fraction of the epochs that follow the evaluation, and use all rows.
    prior_weight, prior_deviation : float
        The normal prior on the weight of the network.
    min_refit_weight : float
        A network with a lower weight is not trained on the held-out rows.
    max_refit_row_count : int
        With more rows, neither is a network that has a closed-form ensemble.
    min_saturated_fraction : float
        A target saturates if at least this fraction of the rows equal its extreme.
    stream_memory : int
        The number of rows over which a stream averages the errors of the two members.
    """

    linear: LinearSettings = LinearSettings()
    perceptron: PerceptronSettings = PerceptronSettings()
    fold_count: int = 5
    max_sample_elements: int = 2**22
    network_step_fraction: float = 0.4
    refit_epoch_fraction: float = 0.25
    prior_weight: float = 0.3
    prior_deviation: float = 0.25
    min_refit_weight: float = 0.3
    max_refit_row_count: int = 1000
    min_saturated_fraction: float = 0.05
    stream_memory: int = 256


SETTINGS = RegressionSettings()

# The linear regression takes time cubic in the number of its features.
_MAX_LINEAR_SIZE, _MAX_COSINE_COUNT, _MAX_BIN_COUNT = 512, 256, 512
_PROJECTED_COMPONENT_COUNT, _MAX_LATEST_COUNT, _MAX_POOL_COUNT = 256, 2, 6
_TREND_MOMENT_COUNT, _DELAY_MOMENT_COUNT, _HIDDEN_SIZE = 2, 16, 48


def get_perceptron_step_count(row_count: int, max_epochs: int | None) -> int:
    """Return the step count for `row_count` rows; None stands for "auto"."""
    settings = SETTINGS.perceptron
    step_count = min(max(round(35 * row_count**0.5), 200), 1200)
    if max_epochs is None:
        return step_count
    batch_count = math.ceil(row_count / settings.batch_size)
    return min(step_count, settings.epoch_factor * max_epochs * batch_count)


def plan_lag_model(spec: InputSpec, length: int, has_perceptrons: bool) -> LagConfig:
    """Return the sizes of a lag model that covers the latest `length` samples."""
    component_count = spec.channel_count
    if component_count > _MAX_LINEAR_SIZE:
        component_count = _PROJECTED_COMPONENT_COUNT
    bin_size = math.ceil(length / _MAX_BIN_COUNT)
    bin_count = math.ceil(length / bin_size)
    max_moment_count = _MAX_LINEAR_SIZE // component_count
    latest_count = min(_MAX_LATEST_COUNT, length - 1, max_moment_count // 3)
    cosine_count = min(bin_count, max_moment_count - latest_count, _MAX_COSINE_COUNT)
    # The widths are in geometric progression from 1 to half of the length.
    octave_count = max(length.bit_length() - 2, 0)
    stride = max(math.ceil(octave_count / _MAX_POOL_COUNT), 1)
    pool_sizes = tuple(2**octave for octave in range(0, octave_count, stride))
    trend_count = min(_TREND_MOMENT_COUNT, cosine_count)
    views = {
        (trend_count, False),
        (min(_DELAY_MOMENT_COUNT, cosine_count), False),
        (trend_count, bool(pool_sizes)),
    }
    return LagConfig(
        layout=spec.layout,
        channel_count=spec.channel_count,
        component_count=component_count,
        bin_count=bin_count,
        bin_size=bin_size,
        cosine_count=cosine_count,
        latest_count=latest_count,
        pool_sizes=pool_sizes if has_perceptrons else (),
        views=tuple(sorted(views)) if has_perceptrons else (),
        fold_count=SETTINGS.fold_count,
        hidden_size=_HIDDEN_SIZE,
    )
