"""Identification of the label of normal operation."""

from collections.abc import Sequence

import numpy as np

from sknl._core.labels import normalize_label


def get_normal_mask(labels: Sequence[object], normal: object) -> np.ndarray:
    """Return which of `labels` equal `normal`, ignoring case and whitespace.

    With ``normal=None``, the normal label is "normal" among text and 0 among numbers.
    """
    if normal is None:
        normal = "normal" if isinstance(labels[0], str) else 0
    key = normalize_label(normal)
    return np.array([normalize_label(label) == key for label in labels])


def make_normal_error(labels: Sequence[object], normal: object) -> ValueError:
    """Return the error for a value of `normal` that is not among `labels`."""
    return ValueError(
        f"`normal` must be one of the labels {list(labels)[:20]}; got "
        f"normal={normal!r}."
    )
