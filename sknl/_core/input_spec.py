"""The description of the input that a fitted model accepts."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from sknl._core.window_settings import Document, WindowSettings

#: A column label that is not a string: an integer, or a tuple of a MultiIndex.
ColumnId = int | tuple[int | str, ...]


class Layout(StrEnum):
    """The meaning of the axes of X. The values are stored in files."""

    #: (rows, features), from an array.
    VECTOR = "vector"
    #: (rows, sensors), from a frame with named columns: one time step per row.
    TABLE = "table"
    #: (rows, time).
    UNIVARIATE = "univariate"
    #: (rows, sensors, time).
    SERIES = "series"
    #: (rows, channels, height, width).
    IMAGE = "image"
    #: (rows, height, width, channels).
    IMAGE_CHANNELS_LAST = "image_last"

    @property
    def is_image(self) -> bool:
        """Whether a row has two spatial axes."""
        return self in (Layout.IMAGE, Layout.IMAGE_CHANNELS_LAST)

    @property
    def is_series(self) -> bool:
        """Whether a row has a time axis."""
        return self in (Layout.UNIVARIATE, Layout.SERIES)

    @property
    def is_tabular(self) -> bool:
        """Whether a row holds one value per feature."""
        return self in (Layout.VECTOR, Layout.TABLE)


@dataclass(frozen=True)
class InputSpec:
    """The layout, shape and names of the training input.

    Attributes
    ----------
    layout : Layout
    shape : tuple
        The shape of one row, with None for a variable length.
    dtype : str
        The narrowest of uint8, float32 and float64 that holds the input.
    feature_names : tuple of str or None
        The names along the second axis.
    pixel_max : int or None
        The value of a white pixel, 1 or 255, if the images are in either range.
    column_ids : tuple or None
        The column labels of a frame, if they are not strings.
    sampling_period : float or None
        The time between the samples of training windows, in seconds for datetimes.
    window_settings : WindowSettings or None
        How the training windows were made, if the input was a ``Windows``.
    """

    layout: Layout
    shape: tuple[Any, ...]
    dtype: str
    feature_names: tuple[str, ...] | None = None
    pixel_max: int | None = None
    column_ids: tuple[ColumnId, ...] | None = None
    sampling_period: float | None = field(default=None, compare=False)
    window_settings: WindowSettings | None = field(default=None, compare=False)

    @property
    def channel_count(self) -> int:
        """The number of sensors, features or colour channels."""
        if self.layout is Layout.UNIVARIATE:
            return 1
        return self.shape[-1 if self.layout is Layout.IMAGE_CHANNELS_LAST else 0]

    @property
    def has_variable_length(self) -> bool:
        """Whether series of any length are accepted."""
        return self.shape[-1] is None

    def to_document(self) -> dict[str, object]:
        """Return the JSON object that saved models and ONNX metadata store."""
        settings = self.window_settings
        return {
            "layout": self.layout.value,
            "shape": self.shape,
            "dtype": self.dtype,
            "feature_names": self.feature_names,
            "pixel_max": self.pixel_max,
            "column_ids": self.column_ids,
            "sampling_period": self.sampling_period,
            "window_settings": None if settings is None else settings.to_document(),
        }

    @classmethod
    def from_document(cls, document: Document) -> "InputSpec":
        """Invert :meth:`to_document`."""
        names, column_ids = document["feature_names"], document["column_ids"]
        settings = document["window_settings"]
        if column_ids is not None:
            column_ids = tuple(
                label if isinstance(label, int) else tuple(label)
                for label in column_ids
            )
        return cls(
            layout=Layout(document["layout"]),
            shape=tuple(document["shape"]),
            dtype=document["dtype"],
            feature_names=None if names is None else tuple(names),
            pixel_max=document["pixel_max"],
            column_ids=column_ids,
            sampling_period=document["sampling_period"],
            window_settings=(
                None if settings is None else WindowSettings.from_document(settings)
            ),
        )
