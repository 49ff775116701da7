"""Conversion of labels from any container, preserving types and missing values."""

import sys
import unicodedata
from collections.abc import Hashable

import numpy as np


def to_label_array(values: object) -> np.ndarray:
    """Return an array, of objects if labels are missing or mix text and numbers.

    NumPy alone would convert NaN among text to "nan", and nullable integers to floats.
    """
    dtype = getattr(values, "dtype", None)
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    elif isinstance(dtype, np.dtype) and dtype.kind != "O":
        return np.asarray(values)
    cells = np.array(values.to_list() if hasattr(values, "to_list") else values, object)
    is_text = {issubclass(cell_type, str) for cell_type in set(map(type, cells.flat))}
    # Text from a typed container stays in an object array, as predictions then do.
    is_object_text = True in is_text and dtype is not None
    if is_missing(cells).any() or len(is_text) > 1 or is_object_text:
        return cells
    return np.array(cells.tolist())


def is_missing(values: np.ndarray) -> np.ndarray:
    """Return where an array holds None, NaN, NaT or pandas' NA."""
    if pandas := sys.modules.get("pandas"):
        return np.asarray(pandas.isna(values))
    if values.dtype != object:
        return np.asarray(values != values)
    return np.asarray((values != values) | (values == np.array(None)))


def validate_labels(labels: np.ndarray, name: str) -> None:
    """Raise ValueError if a label is missing, or if text and numbers are mixed."""
    if (missing := is_missing(labels)).any():
        row = int(missing.argmax())
        raise ValueError(
            f"Input {name} contains NaN or no label: row {row} holds {labels[row]}."
        )
    if labels.dtype == object:
        is_text = [isinstance(label, str) for label in labels]
        if any(is_text) and not all(is_text):
            row = is_text.index(False)
            raise ValueError(f"{name} is text, but row {row} holds {labels[row]!r}.")


def normalize_label(label: object) -> object:
    """Return the key under which spellings such as "Leak" and "leak " are equal."""
    if not isinstance(label, str):
        return label
    return unicodedata.normalize("NFC", " ".join(label.split())).casefold()


def factorize(values: np.ndarray) -> tuple[list[Hashable], np.ndarray]:
    """Return the distinct values in order of appearance, and the index of every row."""
    cells = (values.astype("M8[us]") if values.dtype.kind == "M" else values).tolist()
    codes = {cell: index for index, cell in enumerate(dict.fromkeys(cells))}
    return list(codes), np.fromiter(map(codes.__getitem__, cells), int, len(cells))
