"""Validation of X. The ONNX runtime shares it, so it needs only NumPy."""

from collections.abc import Hashable, Sequence

import numpy as np

from sknl._core.batching import MAX_CHUNK_ELEMENTS, iterate_unpadded_batches
from sknl._core.containers import InputData, Ragged, Rows
from sknl._core.conversion import to_rows
from sknl._core.input_spec import ColumnId, InputSpec, Layout
from sknl._core.time import validate_sampling_period
from sknl._core.windows import Windows

#: The channel counts of greyscale, RGB and RGBA images.
IMAGE_CHANNEL_COUNTS = (1, 3, 4)


def validate_fit_input(
    X: InputData, array_layout: Layout = Layout.UNIVARIATE
) -> tuple[Rows, InputSpec]:
    """Validate and describe training input. A 2-D array gets `array_layout`."""
    rows, names = to_rows(X)
    if rows.ndim < 2:
        raise ValueError(
            f"X must have a row for each sample, but has shape {rows.shape}. Reshape "
            "your data to (n, time), (n, sensors, time) or (n, channels, h, w)."
        )
    if rows.ndim > 4:
        raise ValueError(f"X must have 2 to 4 axes, but has shape {rows.shape}.")
    _validate_values(rows, names)
    shape, column_ids = rows.shape[1:], _get_column_ids(X)
    dtype = "float32" if rows.dtype in (np.float16, np.float32) else "float64"
    if isinstance(rows, Windows):
        return rows, InputSpec(
            Layout.SERIES,
            shape,
            dtype,
            names,
            sampling_period=rows.sampling_period,
            window_settings=rows.settings,
        )
    if isinstance(rows, Ragged):
        return rows, InputSpec(
            Layout.SERIES, (shape[0], None), dtype, names, column_ids=column_ids
        )
    if rows.ndim < 4:
        layout = (
            Layout.SERIES if rows.ndim == 3 else Layout.TABLE if names else array_layout
        )
        return rows, InputSpec(layout, shape, dtype, names, column_ids=column_ids)
    is_channels_last = shape[0] > 4 and shape[2] in IMAGE_CHANNEL_COUNTS
    pixel_max = None
    if shape[2 if is_channels_last else 0] in IMAGE_CHANNEL_COUNTS and rows.min() >= 0:
        pixel_max = _infer_pixel_max(rows)
    dtype = "uint8" if rows.dtype == np.uint8 else dtype
    layout = Layout.IMAGE_CHANNELS_LAST if is_channels_last else Layout.IMAGE
    return rows, InputSpec(layout, shape, dtype, None, pixel_max)


def validate_predict_input(
    X: InputData, spec: InputSpec, owner: str, allow_nan: bool = False
) -> Rows:
    """Validate input against the `spec` that the model named `owner` was fitted on."""
    rows, names = to_rows(X)
    if spec.shape == (1, None) and isinstance(rows, np.ndarray) and rows.ndim == 2:
        rows = rows[:, None]
    validate_feature_names(names, spec.feature_names)
    if spec.column_ids and (column_ids := _get_column_ids(X)):
        # Other integers may be the default labels of a frame made from an array.
        has_tuples = isinstance(column_ids[0], tuple) and isinstance(
            spec.column_ids[0], tuple
        )
        if has_tuples or set(column_ids) == set(spec.column_ids):
            validate_feature_names(column_ids, spec.column_ids)
    if isinstance(rows, Windows):
        validate_sampling_period(rows.sampling_period, spec.sampling_period, owner)
    _validate_shape(rows, spec, owner)
    _validate_values(rows, names or spec.feature_names, allow_nan)
    if spec.pixel_max and isinstance(rows, np.ndarray):
        _validate_pixel_range(rows, spec.pixel_max, owner)
    return rows


def validate_feature_names(
    names: Sequence[Hashable] | None, fitted: tuple[Hashable, ...] | None
) -> None:
    """Raise scikit-learn's ValueError if both sets of names exist and differ."""
    if names is None or fitted is None or tuple(names) == fitted:
        return
    message = "The feature names should match those that were passed during fit.\n"
    for heading, difference in [
        ("unseen at fit time", set(names) - set(fitted)),
        ("seen at fit time, yet now missing", set(fitted) - set(names)),
    ]:
        if difference:
            lines = "".join(f"- {name}\n" for name in sorted(map(str, difference))[:10])
            message += f"Feature names {heading}:\n{lines}"
    if set(names) == set(fitted):
        message += "Feature names must be in the same order as they were in fit.\n"
    raise ValueError(message)


def _get_column_ids(X: InputData) -> tuple[ColumnId, ...] | None:
    """Return the column labels of a frame as JSON values, unless they are strings."""
    columns = list(getattr(X, "columns", ()))
    if not columns or isinstance(columns[0], str):
        return None
    if all(isinstance(column, int | np.integer) for column in columns):
        return tuple(map(int, columns))
    return tuple(
        tuple(
            int(part) if isinstance(part, int | np.integer) else str(part)
            for part in (column if isinstance(column, tuple) else (column,))
        )
        for column in columns
    )


def _validate_shape(rows: Rows, spec: InputSpec, owner: str) -> None:
    expected, actual = spec.shape, rows.shape
    is_variable = spec.has_variable_length
    if is_variable and rows.ndim == 3 and actual[1] == expected[0]:
        return
    if actual[1:] == expected and not isinstance(rows, Ragged):
        return
    if isinstance(rows, Ragged) and not is_variable:
        hint = "Its series differ in length, and those in training did not."
    elif actual == expected or (is_variable and rows.ndim == 2):
        hint = "Reshape your data: one sample needs a batch axis, as in X[None]."
    elif rows.ndim == len(expected) + 1 > 2 and (
        actual[2] == expected[0]
        if is_variable
        else sorted(actual[1:]) == sorted(expected)
    ):
        axis = "channels" if rows.ndim == 4 else "sensors"
        is_last = spec.layout is Layout.IMAGE_CHANNELS_LAST
        position = "last" if is_last else "directly after the batch axis"
        hint = f"X looks transposed: the {axis} go {position}."
    elif rows.ndim == len(expected) + 1 and actual[1] != expected[0]:
        hint = (
            f"X has {actual[1]} features, but {owner} is expecting {expected[0]} "
            "features as input."
        )
    elif rows.ndim == 2 and spec.layout is Layout.SERIES:
        hint = (
            "Reshape your data: cut a log of shape (time, sensors) into windows with "
            f"make_windows(log, length={expected[-1]})."
        )
    else:
        hint = "Reshape your data to match."
    sizes = ", ".join("any" if size is None else str(size) for size in expected)
    raise ValueError(f"X has shape {actual}, but {owner} takes (n, {sizes}). {hint}")


def _validate_values(
    rows: Rows, names: tuple[str, ...] | None, allow_nan: bool = False
) -> None:
    if 0 in rows.shape:
        noun = "sample(s)" if len(rows) == 0 else "feature(s)"
        raise ValueError(
            f"X has 0 {noun} (shape={rows.shape}) while a minimum of 1 is required."
        )
    # make_windows has applied its policy for missing values.
    if isinstance(rows, Windows) or rows.dtype.kind != "f":
        return
    for positions, batch in iterate_unpadded_batches(rows, MAX_CHUNK_ELEMENTS):
        is_valid = ~np.isinf(batch) if allow_nan else np.isfinite(batch)
        if not is_valid.all():
            row, *inner = map(int, np.unravel_index(is_valid.argmin(), is_valid.shape))
            value = "NaN" if np.isnan(batch[row][tuple(inner)]) else "infinity"
            index = [int(np.arange(len(rows))[positions][row]), *inner]
            sensor = f" (sensor {names[inner[0]]!r})" if names else ""
            raise ValueError(f"X contains {value}, first at X{index}{sensor}.")


def _infer_pixel_max(images: np.ndarray) -> int | None:
    """Return 1 or 255 if non-negative `images` have that pixel range, else None."""
    maximum = images.max()
    if images.dtype != np.uint8 and maximum <= 1.001:
        return 1
    is_integral = images.dtype.kind != "f" or not (images[:8] % 1).any()
    return 255 if maximum <= 255 and (is_integral or maximum > 128) else None


def _validate_pixel_range(images: np.ndarray, pixel_max: int, owner: str) -> None:
    if images.min() < 0 or _infer_pixel_max(images) in (pixel_max, None):
        return
    # A black image, or a mask of 0 and 1, is valid in both ranges.
    if images.max() > 1 or (images % 1).any():
        raise ValueError(
            f"{owner} was fitted on pixels from 0 to {pixel_max}, but these look like "
            f"pixels from 0 to {256 - pixel_max}. Scale them as in training."
        )
