"""Resampling and pivoting of a stream: the causal form of `period` and `tag`."""

import math
from collections import deque
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from statistics import median

from sknl._cli.deployed import DeployedModel

#: The readings of all sensors, as text, and their time.
Sample = tuple[list[str], float | datetime]

#: Without a stored max_gap, a step of more than this many usual steps is a gap.
GAP_STEP_COUNT = 5
#: A time within this fraction of a period of a grid point is on it.
GRID_TOLERANCE = 1e-4

_EPOCH = datetime(1970, 1, 1)


class Sampler:
    """Collects readings, and emits a sample as soon as no later row can change it."""

    def __init__(self, model: DeployedModel) -> None:
        self._model = model
        #: Per sensor, the latest reading and its grid index.
        self._readings: dict[str, tuple[str, int]] = {}
        self._steps: deque[float] = deque(maxlen=255)
        self._time: float | datetime | None = None
        self._first_index = self._next_index = 0

    def add_readings(
        self, readings: Mapping[str, str], time: float | datetime
    ) -> list[Sample]:
        """Return the samples that are complete after `readings`, taken at `time`."""
        model, seconds = self._model, _to_seconds(time)
        if not math.isfinite(seconds):
            raise ValueError(f"The time must be finite; got {time}.")
        readings = {
            sensor: cell
            for sensor, cell in readings.items()
            if sensor in model.sensors
            and (model.tag or cell.lower() not in ("", "nan"))
        }
        if model.tag and not readings:
            return []
        step = math.inf if self._time is None else seconds - _to_seconds(self._time)
        if model.period is None:
            samples, index = self.flush() if step else [], 0
        else:
            index = math.ceil(seconds / model.period - GRID_TOLERANCE)
            usual_step = max(model.period, median(self._steps or [math.inf]))
            limit = max(model.max_gap or GAP_STEP_COUNT * usual_step, model.period)
            # The first step has no usual step, so the hold limits bound it.
            limit = min(limit, (max(model.hold_limits or [0]) + 1) * model.period)
            if abs(step) > 1.001 * limit:
                samples = self.flush()
                self._readings.clear()
                self._first_index = self._next_index = index
            elif step < 0:
                raise ValueError(
                    f"The time {time} is before the last one, {self._time}."
                )
            else:
                samples = self._emit_samples(index)
            if 0 < step < math.inf:
                self._steps.append(step)
        self._time = time
        self._readings.update(
            (sensor, (cell, index)) for sensor, cell in readings.items()
        )
        return samples if model.tag else samples + self.flush()

    def flush(self) -> list[Sample]:
        """Return the remaining samples up to the time of the last reading."""
        if self._time is None:
            return []
        if (period := self._model.period) is not None:
            last_index = math.floor(_to_seconds(self._time) / period + GRID_TOLERANCE)
            return self._emit_samples(last_index + 1)
        cells = [self._readings.pop(name, ("", 0))[0] for name in self._model.sensors]
        return [(cells, self._time)]

    def _emit_samples(self, stop_index: int) -> list[Sample]:
        """Return the samples at the grid points before `stop_index`."""
        model, samples = self._model, list[Sample]()
        assert model.period is not None
        assert model.hold_limits is not None
        for index in range(self._next_index, stop_index):
            cells, is_incomplete = [], False
            for sensor, limit in zip(model.sensors, model.hold_limits, strict=True):
                cell, reading_index = self._readings.get(
                    sensor, (None, self._first_index)
                )
                is_current = index - reading_index <= limit
                is_incomplete |= cell is None and is_current
                cells.append(cell if cell is not None and is_current else "")
            if not is_incomplete:
                samples.append((cells, self._to_time(index * model.period)))
        self._next_index = max(self._next_index, stop_index)
        return samples

    def _to_time(self, seconds: float) -> float | datetime:
        """Return `seconds` in the type of the stream's timestamps."""
        if not isinstance(self._time, datetime):
            return seconds
        epoch = _EPOCH.replace(tzinfo=self._time.tzinfo and UTC)
        return epoch + timedelta(seconds=seconds)


def _to_seconds(time: float | datetime) -> float:
    if not isinstance(time, datetime):
        return time
    return (time - _EPOCH.replace(tzinfo=time.tzinfo and UTC)).total_seconds()
