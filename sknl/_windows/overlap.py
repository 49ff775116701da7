"""Detection of overlapping windows among the rows of a plain array."""

import math

import numpy as np

#: The number of row triples that estimate_overlap_rows reads.
SAMPLE_COUNT = 128
#: The number of changes in a column that distinguishes a repetition from chance.
MIN_CHANGE_COUNT = 8
#: The sample size of has_serial_dependence.
MAX_PAIR_COUNT, MAX_COLUMN_COUNT, MAX_COMPONENT_COUNT = 1024, 128, 16
#: With this many pairs per component, chance gives canonical correlations near 0.45.
PAIRS_PER_COMPONENT = 20
MIN_CANONICAL_CORRELATION = 0.7


def estimate_overlap_rows(rows: np.ndarray) -> int:
    """Return the distance in rows at which two windows share no sample.

    A window repeats its predecessor with a shift of columns, and so do the signs of the
    differences between rows. The signs survive scaling and a few augmented rows.
    """
    if len(rows) < MIN_CHANGE_COUNT + 2:
        return 1
    index = np.unique(np.linspace(0, len(rows) - 3, SAMPLE_COUNT).astype(int))
    first, second, third = (rows[index + i].reshape(len(index), -1) for i in range(3))
    first_signs = (second > first) * 1.0 - (second < first)
    second_signs = (third > second) * 1.0 - (third < second)
    # Tables of lagged values often have the newest column first.
    return max(
        _estimate_from_signs(first_signs, second_signs),
        _estimate_from_signs(first_signs[:, ::-1], second_signs[:, ::-1]),
    )


def has_serial_dependence(
    rows: np.ndarray, index: np.ndarray, strata: np.ndarray
) -> bool:
    """Return whether a row of ``rows[index]`` linearly predicts the next one.

    The statistic is the largest canonical correlation between consecutive rows, after
    subtracting the stratum means. A linear map of the columns does not change it.
    """
    if len(index) <= PAIRS_PER_COMPONENT:
        return False
    pairs = np.unique(np.linspace(0, len(index) - 2, MAX_PAIR_COUNT).astype(int))
    positions = np.concatenate([pairs, pairs + 1])
    values = rows[index[positions], :MAX_COLUMN_COUNT].astype(float)
    values[~np.isfinite(values)] = 0
    values /= np.maximum(np.abs(values).max(axis=0), np.finfo(float).tiny)
    for stratum in np.unique(strata[positions]):
        in_stratum = strata[positions] == stratum
        values[in_stratum] -= values[in_stratum].mean(axis=0)
    components, singular_values, _ = np.linalg.svd(values, full_matrices=False)
    component_count = min(MAX_COMPONENT_COUNT, len(pairs) // PAIRS_PER_COMPONENT)
    components = components[:, singular_values > 1e-9][:, :component_count]
    if not components.size:
        return False
    correlation = 2 * components[: len(pairs)].T @ components[len(pairs) :]
    return bool(np.linalg.norm(correlation, 2) > MIN_CANONICAL_CORRELATION)


def _estimate_from_signs(first_signs: np.ndarray, second_signs: np.ndarray) -> int:
    """Return the overlap in rows, given the signs of two consecutive differences."""
    width, varying_count = first_signs.shape[1], np.count_nonzero(first_signs.any(0))
    if width < 2:
        return 1
    spectrum = (
        np.fft.rfft(first_signs, 2 * width)
        * np.fft.rfft(second_signs, 2 * width).conj()
    )
    shift = 1 + int(np.fft.irfft(spectrum.sum(0))[1:width].argmax())
    first_signs, second_signs = first_signs[:, shift:], second_signs[:, :-shift]
    counts = np.count_nonzero(first_signs * second_signs, axis=0)
    # Both differences use the middle row, so independent rows give a mean of up to 1/3.
    threshold = np.minimum(counts / 3 + 2.5 * np.sqrt(counts), counts)
    is_repeated = ((first_signs * second_signs).sum(0) >= threshold) & (
        counts >= MIN_CHANGE_COUNT
    )
    if is_repeated.sum() <= 0.2 * varying_count:
        return 1
    # The window length is the longest sequence of repeated or constant columns.
    change_counts = np.maximum(np.abs(first_signs).sum(0), np.abs(second_signs).sum(0))
    is_varying = change_counts >= MIN_CHANGE_COUNT
    segment = np.cumsum(is_varying & ~is_repeated)
    sizes = np.bincount(segment[is_repeated | ~is_varying])
    return 1 + math.ceil(sizes[segment[is_repeated]].max() / shift)
