"""Conversion of one pushed sample to an array in the model's sensor order."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from sknl._core.conversion import to_numeric_array
from sknl._core.input_spec import InputSpec
from sknl._core.missing import parse_reading


class SampleReader:
    """Reads arrays by position, and dicts, Series and named tuples by sensor name."""

    def __init__(self, spec: InputSpec) -> None:
        self._shape = (spec.channel_count,)
        self._sensors: Sequence[Hashable] | None = spec.feature_names
        self._column_ids = spec.column_ids if spec.layout.is_tabular else None
        # The keys of a stream rarely change, so their last positions are cached.
        self._cached_keys: list[Hashable] | None = None
        self._cached_positions: list[int] = []

    def read_sample(self, sample: object) -> np.ndarray:
        """Return a new float64 array with one reading of each sensor."""
        if isinstance(sample, Mapping):
            sample = self._select_readings(list(sample), list(sample.values()))
        elif hasattr(sample, "keys") and hasattr(sample, "tolist"):  # A Series.
            sample = self._select_readings(sample.keys().tolist(), sample.tolist())
        elif isinstance(sample, Sequence) and hasattr(sample, "keys"):  # A SQL row.
            sample = self._select_readings(list(sample.keys()), sample)
        elif isinstance(sample, tuple) and self._sensors and hasattr(sample, "_fields"):
            sample = self._select_readings(list(sample._fields), sample, renamed=True)
        array = np.asanyarray(sample)
        if array.dtype.kind in "OU":  # Status text such as "Bad" is a missing reading.
            array = np.vectorize(parse_reading, [float])(np.array(sample, object))
        values = np.array(to_numeric_array(array, "The sample"), float, ndmin=1)
        if values.shape != self._shape:
            raise ValueError(
                f"A sample must have shape {self._shape}, but has {values.shape}."
            )
        return values

    def _select_readings(
        self, keys: list[Hashable], readings: Sequence[object], renamed: bool = False
    ) -> list[object]:
        if keys != self._cached_keys:
            names = self._restore_field_names(keys) if renamed else keys
            self._cached_positions = self._find_positions(names)
            self._cached_keys = keys
        return [readings[position] for position in self._cached_positions]

    def _find_positions(self, keys: list[Hashable]) -> list[int]:
        sensors = self._sensors or self._column_ids
        if sensors is None:
            raise ValueError(
                "This model has no sensor names; pass the values in order."
            )
        names: list[Hashable] = [str(key) if self._sensors else key for key in keys]
        if absent := [sensor for sensor in sensors if sensor not in names]:
            raise ValueError(f"The sample lacks the sensors {absent}.")
        if repeated := [sensor for sensor in sensors if names.count(sensor) > 1]:
            raise ValueError(f"The sample has the sensors {repeated} more than once.")
        return [names.index(sensor) for sensor in sensors]

    def _restore_field_names(self, fields: list[Hashable]) -> list[Hashable]:
        """Undo the renaming of a non-identifier to "_1", if it is unambiguous."""
        renamed = [field for field in fields if str(field).startswith("_")]
        absent = [sensor for sensor in self._sensors or () if sensor not in fields]
        if not renamed or not absent:
            return fields
        if len(renamed) == len(absent) == 1:
            return [absent[0] if field in renamed else field for field in fields]
        raise ValueError(
            f"The named tuple does not identify the sensors {absent}: itertuples() "
            f"replaces names that are not identifiers, here by {renamed}. Pass dicts, "
            "as from frame.to_dict('records'), or plain tuples in the order of "
            "sensor_names."
        )
