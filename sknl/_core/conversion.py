"""Conversion of the containers that users pass as X to arrays."""

import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TypeGuard, cast

import numpy as np

from sknl._core.containers import Ragged, Rows
from sknl._core.labels import is_missing
from sknl._core.windows import Windows

if TYPE_CHECKING:
    import narwhals as nw
    from narwhals.typing import IntoDataFrame


def to_rows(X: object) -> tuple[Rows, tuple[str, ...] | None]:
    """Return X as an array, Windows or Ragged, with the names of its second axis."""
    if isinstance(X, Windows):
        return X, X.sensor_names
    if isinstance(X, Ragged):
        return X, None
    if (frame := to_frame(X)) is None:
        return _stack_items(list(X)) if is_nested(X) else to_numeric_array(X, "X"), None
    is_text = [isinstance(name, str) for name in frame.columns]
    if any(is_text) and not all(is_text):
        raise TypeError("The column names of X must be all strings, or none.")
    names = tuple(frame.columns) if any(is_text) else None
    if (cases := read_nested_frame(frame)) is not None:
        return _stack_items(cases), names
    return get_frame_values(frame, frame.columns), names


def to_frame(X: object) -> "nw.DataFrame | None":
    """Return X as a narwhals DataFrame, or None if it is not a data frame."""
    if not hasattr(X, "columns"):
        return None
    import narwhals as nw  # Deferred, because arrays do not need it.

    return nw.from_native(cast("IntoDataFrame", X), eager_only=True)


def is_nested(values: object) -> TypeGuard[Iterable[object]]:
    """Return whether `values` is a list, Series or object array of sequences."""
    is_series = hasattr(values, "to_list") and len(getattr(values, "shape", ())) == 1
    is_object_vector = (
        isinstance(values, np.ndarray) and values.dtype == object and values.ndim == 1
    )
    if not (is_series or is_object_vector or isinstance(values, list | tuple)):
        return False
    first = next(iter(cast("Iterable[object]", values)), None)
    return hasattr(first, "__len__") and not isinstance(first, str | bytes | dict)


def read_nested_frame(frame: "nw.DataFrame") -> list[np.ndarray] | None:
    """Return one (sensors, time) array per row, or None if no cell holds a series."""
    first_row = frame.head(1)
    is_series = {
        name: is_nested(first_row.get_column(name).to_list())
        for name, dtype in frame.schema.items()
        if not dtype.is_numeric()
    }
    if not any(is_series.values()):
        return None
    if scalars := [name for name in frame.columns if not is_series.get(name)]:
        raise ValueError(
            f"X holds a series in each cell, except in the columns {scalars}. Drop "
            "these columns."
        )
    columns = [frame.get_column(name).to_numpy() for name in frame.columns]
    cases = []
    for row, cells in enumerate(zip(*columns, strict=True)):
        series = [to_numeric_array(cell, f"Row {row} of X") for cell in cells]
        shapes = [values.shape for values in series]
        if len(set(shapes)) > 1 or len(shapes[0]) != 1:
            raise ValueError(
                f"The cells of a row must be series of one length, but those in row "
                f"{row} of X have the shapes {shapes}."
            )
        cases.append(np.stack(series))
    return cases


def get_frame_values(frame: "nw.DataFrame", columns: Sequence[str]) -> np.ndarray:
    """Return `columns` as a matrix of floats. The error for text names its column."""
    parts = [frame.get_column(name) for name in columns]
    is_narrow = all(str(part.dtype) in ("Float16", "Float32") for part in parts)
    values = np.empty((len(frame), len(parts)), np.float32 if is_narrow else np.float64)
    for target, part in zip(values.T, parts, strict=True):
        target[:] = to_numeric_array(part.to_numpy(), f"The column {part.name!r}")
    return values


def to_numeric_array(values: object, name: str) -> np.ndarray:
    """Return an array of real numbers, without a copy if `values` is one."""
    if hasattr(values, "toarray") or getattr(values, "is_sparse", False) is True:
        raise TypeError(f"{name} is sparse, but dense data is required.")
    torch = sys.modules.get("torch")
    if torch and isinstance(values, torch.Tensor):
        tensor = values.detach().cpu()
        values = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(float), np.nan)
    array = np.asarray(values)
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must be real.")
    if array.dtype.kind in "Mm":
        raise ValueError(f"{name} holds times, which are not sensor values.")
    if array.dtype.kind in "biuf":
        return array
    try:
        return np.where(is_missing(array), np.nan, array.astype(object)).astype(float)
    except TypeError as error:
        raise TypeError(f"{name} holds values that are not numbers: {error}") from None
    except ValueError as error:
        raise ValueError(f"{name} holds text instead of numbers: {error}") from None


def _stack_items(items: Sequence[object]) -> Rows:
    """Stack the rows of X, or return a Ragged if they are series of unequal length."""
    if hasattr(items[0], "columns"):
        raise ValueError("X is a list of tables; convert it with make_windows.")
    arrays = [to_numeric_array(item, f"X[{index}]") for index, item in enumerate(items)]
    if len({array.shape for array in arrays}) == 1:
        return np.stack(arrays)
    for index, array in enumerate(arrays):
        if (
            array.ndim not in (1, 2)
            or array.shape[:-1] != arrays[0].shape[:-1]
            or not array.size
        ):
            raise ValueError(
                f"X[{index}] has shape {array.shape} and X[0] has {arrays[0].shape}. "
                "Series must be (sensors, time), may differ only in length and cannot "
                "be empty; images must have one size."
            )
    dtype = np.result_type(np.float32, *{array.dtype for array in arrays})
    return Ragged([np.atleast_2d(array) for array in arrays], dtype)
