"""The monitor command: CSV rows from stdin, JSON lines to stdout."""

import json
import math
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

import numpy as np

from sknl import Diagnosis, LiveMonitor
from sknl._cli.csv_rows import CsvReader
from sknl._cli.deployed import DeployedModel
from sknl._cli.messages import print_message
from sknl._cli.sampler import Sampler

#: The number of runs whose windows stay in memory; the least recent one is dropped.
MAX_ACTIVE_RUNS = 256


def run_command(options: Namespace) -> int:
    """Diagnose the rows of stdin. A bad row is reported, skipped, and sets status 1."""
    model = DeployedModel(options, thread_count=1)
    reader = CsvReader(sys.stdin.buffer, "stdin", model.csv_format, model.columns)
    model.select_columns(reader.columns, "stdin")
    runs: dict[str | None, _RunMonitor] = {}
    status = 0
    for line, cells in reader:
        if not "".join(cells).strip() and (
            model.time or len(cells) > len(model.sensors)
        ):
            continue
        prefix = ""
        try:
            cells = reader.align_cells(line, cells)
            prefix = f"stdin: line {line}: "
            row = dict(zip(reader.columns, map(str.strip, cells), strict=True))
            name = row.get(model.run or "")
            runs[name] = runs.pop(name) if name in runs else _RunMonitor(model, name)
            if len(runs) > MAX_ACTIVE_RUNS:
                del runs[next(iter(runs))]
            _print_records(runs[name].push_row(row))
        except ValueError as error:
            print_message("error", f"{prefix}{error}")
            status = 1
    for run in runs.values():
        _print_records(run.finish())
    return status


def _print_records(records: Iterator[dict[str, object]]) -> None:
    for record in records:
        print(json.dumps(record, allow_nan=False), flush=True)


class _RunMonitor:
    """The LiveMonitor of one run, preceded by a Sampler if the model needs one."""

    def __init__(self, model: DeployedModel, name: str | None) -> None:
        self._model, self._name = model, name
        self._row_count = 0
        self._previous_row: dict[str, str] = {}
        is_resampled = model.period is not None
        self._sampler = Sampler(model) if is_resampled or model.tag else None
        self._monitor = LiveMonitor(
            model.predictor,
            # The sampler has held the readings, and skips a grid point at every gap.
            missing="drop"
            if is_resampled and model.missing == "hold"
            else model.missing,
            max_gap=model.period and 1.5 * model.period,
        )

    def push_row(self, row: dict[str, str]) -> Iterator[dict[str, object]]:
        """Yield a record for every window that `row` completes."""
        model, normalize = self._model, self._model.csv_format.normalize_number
        self._row_count += 1
        if model.time is not None and row == self._previous_row:
            return
        self._previous_row = row
        if model.tag is None or model.value is None:
            readings = {sensor: normalize(row[sensor]) for sensor in model.sensors}
        else:
            readings = {row[model.tag]: normalize(row[model.value])}
        if model.time is None:
            yield from self._push_sample(list(readings.values()), None, self._row_count)
            return
        time = self._parse_time(row[model.time])
        if self._sampler is None:
            position = time if isinstance(time, float) else row[model.time]
            yield from self._push_sample(list(readings.values()), time, position)
            return
        for sample, sample_time in self._sampler.add_readings(readings, time):
            yield from self._push_sample(sample, sample_time, sample_time)

    def finish(self) -> Iterator[dict[str, object]]:
        """Yield the record of a sample that waited for further tags."""
        # The stream may end in the middle of a sample, which is not an error.
        with suppress(ValueError):
            for sample, time in self._sampler.flush() if self._sampler else ():
                yield from self._push_sample(sample, time, time)

    def _parse_time(self, text: str) -> float | datetime:
        time_format = self._model.time_format
        if time_format is not None:
            return datetime.strptime(text, time_format)
        with suppress(ValueError):
            return float(self._model.csv_format.normalize_number(text))
        try:
            return datetime.fromisoformat(text.replace("/", "-"))
        except ValueError:
            raise ValueError(
                f"The time {text!r} is not ISO 8601. Pass its --time-format."
            ) from None

    def _push_sample(
        self, sample: list[str], time: float | datetime | None, position: object
    ) -> Iterator[dict[str, object]]:
        diagnosis = self._monitor.push(sample, time)
        if diagnosis is not None:
            record: dict[str, object] = (
                {} if self._name is None else {"run": self._name}
            )
            position = (
                position.isoformat() if isinstance(position, datetime) else position
            )
            record["row" if time is None else "time"] = position
            yield record | _to_record(self._model, diagnosis)


def _to_record(model: DeployedModel, diagnosis: Diagnosis) -> dict[str, object]:
    """Return the fields of `diagnosis` that apply, as JSON values."""
    record: dict[str, object] = {}
    if diagnosis.prediction is not None:
        values = np.atleast_1d(diagnosis.prediction).tolist()
        for name, value in zip(
            model.get_output_names(len(values)), values, strict=True
        ):
            record[name] = value if math.isfinite(value) else None
    elif diagnosis.probabilities is None:
        record["label"] = diagnosis.label
    else:
        names = model.get_output_names(len(model.classes))
        labels = (
            diagnosis.label if isinstance(diagnosis.label, tuple) else [diagnosis.label]
        )
        for name, label in zip(names, labels, strict=True):
            record[name] = label if diagnosis.valid else None
        columns = diagnosis.probabilities
        probabilities = [
            dict(zip(map(str, classes.tolist()), column.tolist(), strict=True))
            for classes, column in zip(
                model.classes,
                columns if isinstance(columns, list) else [columns],
                strict=True,
            )
        ]
        record["probabilities"] = (
            probabilities[0]
            if len(names) == 1
            else dict(zip(names, probabilities, strict=True))
        )
        if diagnosis.unknown is not None:
            record["unknown"] = diagnosis.unknown
    if diagnosis.score is not None:
        record["score"] = diagnosis.score if math.isfinite(diagnosis.score) else None
    if diagnosis.alarm is not None:
        record["alarm"] = diagnosis.alarm
    sensors = model.predictor.sensor_names or range(len(model.sensors))
    record["failed_sensors"] = [
        column
        for sensor, column in zip(sensors, model.sensors, strict=True)
        if sensor in diagnosis.failed_sensors
    ]
    return record
