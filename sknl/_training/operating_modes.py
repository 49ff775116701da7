"""Division of healthy samples into operating modes."""

import numpy as np
from numpy.typing import NDArray

MAX_MODE_COUNT = 12
# Two modes are distinct if the density between them is lower than both peaks by this
# factor. A drift has a nearly uniform density, so it is not split.
_MIN_DENSITY_RATIO = 12.0
_MIN_ROUGHNESS = 0.2
# The fraction of a cluster's samples, and their minimum number, per density estimate.
_BANDWIDTH_FRACTION = 0.04
_MIN_BANDWIDTH = 10
_MAX_PRINCIPAL_COMPONENT_COUNT = 64


def find_operating_modes(
    segments: NDArray[np.float64],
    min_duration: int,
    min_sample_count: int,
    rng: np.random.Generator,
) -> NDArray[np.intp]:
    """Return the mode index of the last sample of every segment.

    Clusters are split recursively at a minimum of the density along a sensor or a
    principal component.

    Parameters
    ----------
    segments : ndarray of shape (samples, sensors, time)
        Consecutive scaled samples.
    min_duration : int
        The minimum mean number of consecutive samples in a mode. Faster switching is
        part of the signal.
    min_sample_count : int
        The minimum number of segments in a mode.
    rng : Generator
    """
    # Dithering by the resolution keeps quantization levels from becoming modes.
    steps = np.diff(np.sort(segments[..., -1], axis=0), axis=0)
    resolution = np.where(steps > 0, steps, np.inf).min(axis=0, initial=np.inf)
    dither = rng.uniform(-0.5, 0.5, segments.shape[:2])
    dither *= np.where(np.isfinite(resolution), resolution, 0)
    endpoints = segments[..., [0, -1]] + dither[..., None]
    # A mode of this duration has this fraction of its segments across a boundary.
    max_switch_rate = 2 * (segments.shape[2] - 1) / min_duration

    modes = np.zeros(len(segments), np.intp)
    pending_modes, mode_count = [0], 1
    while pending_modes and mode_count < MAX_MODE_COUNT:
        mode = pending_modes.pop(0)
        members = np.flatnonzero(modes == mode)
        is_upper = _split_cluster(endpoints[members], max_switch_rate, min_sample_count)
        if is_upper is not None:
            modes[members[is_upper]] = mode_count
            pending_modes += [mode, mode_count]
            mode_count += 1
    return modes


def _split_cluster(
    endpoints: NDArray[np.float64], max_switch_rate: float, min_sample_count: int
) -> NDArray[np.bool_] | None:
    """Return the mask of one side of the most distinct valid split, if there is one."""
    sample_count = len(endpoints)
    bandwidth = max(int(_BANDWIDTH_FRACTION * sample_count), _MIN_BANDWIDTH)
    if sample_count < max(3 * bandwidth + 1, 2 * min_sample_count):
        return None
    first, last = _project_samples(endpoints)
    ordered = np.sort(last, axis=0)
    # The width of an interval that holds `bandwidth` samples is an inverse density.
    widths = ordered[bandwidth:] - ordered[:-bandwidth]
    lower_peak = np.minimum.accumulate(widths, axis=0)[: -2 * bandwidth]
    upper_peak = np.minimum.accumulate(widths[::-1], axis=0)[::-1][2 * bandwidth :]
    ratios = widths[bandwidth:-bandwidth] / (np.maximum(lower_peak, upper_peak) + 1e-12)
    max_ratios = ratios.max(axis=0)
    for column in np.argsort(-max_ratios):
        if max_ratios[column] < _MIN_DENSITY_RATIO:
            break
        start = bandwidth + ratios[:, column].argmax()
        boundary = ordered[[start, start + bandwidth], column].mean()
        is_upper = last[:, column] > boundary
        minority_count = min(is_upper.sum(), (~is_upper).sum())
        is_switch = is_upper != (first[:, column] > boundary)
        roughness = _compute_roughness(first[:, column], last[:, column], is_upper)
        if (
            minority_count >= min_sample_count
            and is_switch.sum() <= max_switch_rate * minority_count
            and max_ratios[column] * roughness >= _MIN_DENSITY_RATIO
        ):
            return is_upper
    return None


def _compute_roughness(
    first: NDArray[np.float64], last: NDArray[np.float64], is_upper: NDArray[np.bool_]
) -> float:
    """Return about ``sqrt(1 - autocorrelation)`` within the two sides of a split.

    A smooth series has few independent samples, so it has density minima by chance.
    """
    step = np.abs(last - first).mean()
    if step == 0:  # Vectors have no time axis.
        return 1.0
    side_means = np.where(is_upper, last[is_upper].mean(), last[~is_upper].mean())
    deviation = np.sqrt(2) * np.abs(last - side_means).mean()
    return float(np.clip(step / max(deviation, 1e-12), _MIN_ROUGHNESS, 1))


def _project_samples(endpoints: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return (2, samples, directions): the sensors and their principal components."""
    last = endpoints[..., -1]
    scale = np.maximum(last.std(axis=0), 1e-9)
    standardized = (endpoints.transpose(2, 0, 1) - last.mean(axis=0)) / scale
    components = np.linalg.svd(standardized[-1], full_matrices=False).Vh
    projections = standardized @ components[:_MAX_PRINCIPAL_COMPONENT_COUNT].T
    return np.concatenate([standardized, projections], axis=2)
