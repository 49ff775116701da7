"""Alarm thresholds that deliver a requested false alarm rate on dependent rows."""

from collections.abc import Mapping
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from sknl._core.containers import Rows
from sknl._core.parameters import require_number
from sknl._core.windows import Windows
from sknl._windows.folds import estimate_independent_row_count

FALSE_ALARM_RATE = require_number(Real, 0, 0.5, open_low=True)
#: No false alarm rate is estimated from fewer independent rows.
MIN_INDEPENDENT_ROW_COUNT = 5
# An empirical quantile is used if this many independent rows exceed it. Its true rate
# then exceeds twice the nominal one with a probability below 1%.
_MIN_EXCEEDANCE_COUNT = 8
# The scores of overlapping windows can decorrelate faster than their samples do.
_MAX_SAMPLE_SIZE_RATIO = 2
# Keeps the threshold away from tied scores, which rounding would put on both sides.
_RELATIVE_MARGIN = 1e-3
_MIN_MAGNITUDE = 1e-3
_MAX_LOG_MAGNITUDE = 40.0


def estimate_effective_sample_size(series: NDArray[np.floating]) -> NDArray[np.float64]:
    """Return the number of independent values per column of a (time, ...) series.

    It is the length divided by the integrated autocorrelation time, which is summed up
    to the first lag without a positive autocorrelation.
    """
    length = len(series)
    centered = series - series.mean(axis=0, dtype=np.float64)
    spectrum = np.fft.rfft(centered, 2 * length, axis=0)
    covariance = np.fft.irfft(np.abs(spectrum) ** 2, axis=0)[: max(length // 2, 1)]
    correlation = covariance / np.maximum(covariance[0], np.finfo(float).tiny)
    is_initial = np.logical_and.accumulate(correlation > 0, axis=0)
    return length / np.maximum(2 * (correlation * is_initial).sum(axis=0) - 1, 1)


def get_time_order(rows: Rows, index: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return the permutation that sorts ``rows[index]`` by run and by time."""
    if isinstance(rows, Windows):
        return np.lexsort([rows.start[index], rows.run[index]])
    return np.argsort(index)


def count_independent_rows(rows: Rows, index: NDArray[np.intp]) -> float:
    """Return the number of rows without overlap; raise if too few for any rate."""
    independent_row_count = estimate_independent_row_count(rows, index)
    if independent_row_count < MIN_INDEPENDENT_ROW_COUNT:
        raise ValueError(
            "X is too short to estimate a false alarm rate: it has "
            f"n_samples={len(index)} usable rows, which hold as much data as "
            f"{independent_row_count:.1f} rows without overlap, and at least "
            f"{MIN_INDEPENDENT_ROW_COUNT} are required. Pass a longer recording, or "
            "use shorter windows."
        )
    return independent_row_count


def calibrate_on_rows(
    rows: Rows,
    outputs: Mapping[str, np.ndarray],
    saturation: float | None,
    false_alarm_rate: float,
) -> float:
    """Return the threshold for the `outputs` of a model on new normal `rows`.

    The score of a row with a failed sensor depends on the previous threshold, so such
    rows are ignored.
    """
    failed_sensors = outputs.get("failed_sensors", np.zeros((len(rows), 1), bool))
    index = np.flatnonzero(~failed_sensors.any(axis=1))
    index = index[get_time_order(rows, index)]
    probabilities = outputs.get("probabilities")
    return estimate_threshold(
        outputs["score"][index],
        saturation,
        false_alarm_rate,
        count_independent_rows(rows, index),
        None if probabilities is None else probabilities[index].argmax(axis=1),
    )


def estimate_threshold(
    scores: NDArray[np.floating],
    saturation: float | None,
    false_alarm_rate: float,
    independent_row_count: float,
    labels: NDArray[np.intp] | None = None,
) -> float:
    """Return the score below which new rows fall at no more than `false_alarm_rate`.

    Parameters
    ----------
    scores : ndarray of shape (rows,)
        Non-positive scores of held-out normal rows, in order of time.
    saturation : float or None
        The parameter of `combine_novelty_terms`, or None for a mean squared distance.
    false_alarm_rate : float
    independent_row_count : float
        The number of rows without overlap. The autocorrelation of `scores` can imply a
        lower number.
    labels : ndarray of shape (rows,) or None
        The class of every row. Differences between classes are not autocorrelation.
    """
    magnitude = np.maximum(-scores.astype(np.float64), _MIN_MAGNITUDE)
    if saturation is None:
        values = np.log(magnitude)
    else:  # log(exp(total) - 1) is the logarithm of a term that dominates the total.
        total = (magnitude / saturation) ** 4
        values = total + np.log(-np.expm1(-total))
    centered = values
    if labels is not None:
        class_means = np.bincount(labels, values) / np.maximum(np.bincount(labels), 1)
        centered = values - class_means[labels]
    sample_size = min(
        float(estimate_effective_sample_size(centered)),
        _MAX_SAMPLE_SIZE_RATIO * independent_row_count,
    )
    sample_size = max(sample_size, MIN_INDEPENDENT_ROW_COUNT)
    quantile = _estimate_upper_quantile(values, false_alarm_rate, sample_size)
    if saturation is None:
        threshold = np.exp(min(quantile, _MAX_LOG_MAGNITUDE))
    else:
        threshold = saturation * np.logaddexp(0, quantile) ** 0.25
    return -float(threshold) * (1 + _RELATIVE_MARGIN)


def _estimate_upper_quantile(
    values: NDArray[np.float64], tail_probability: float, sample_size: float
) -> float:
    """Return the value that a new one exceeds with `tail_probability`.

    If too few independent values lie beyond that quantile, it is extrapolated from a
    less extreme one. The excesses are modelled as exponential, and the quantile is that
    of the predictive (Lomax) distribution, which includes the uncertainty of the scale.
    """
    anchor_probability = tail_probability
    if tail_probability * sample_size < _MIN_EXCEEDANCE_COUNT:
        anchor_count = max(_MIN_EXCEEDANCE_COUNT, sample_size**0.5)
        anchor_probability = min(anchor_count / sample_size, 0.5)
    # A new value exceeds an order statistic more often than the sample does, by 1 / n.
    anchor = float(np.quantile(values, 1 - anchor_probability + 1 / (sample_size + 1)))
    excesses = values[values > anchor] - anchor
    if not excesses.size:
        return anchor
    # The median keeps a single disturbance in the training data from setting the scale.
    scale = float(np.median(excesses)) / np.log(2)
    exceedance_count = anchor_probability * sample_size
    growth = (anchor_probability / tail_probability) ** (1 / exceedance_count) - 1
    return anchor + scale * exceedance_count * growth
