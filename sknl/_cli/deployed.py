"""An exported model together with the settings that read a log for it."""

from argparse import Namespace
from collections.abc import Sequence
from typing import Literal

import numpy as np

from sknl import OnnxClassifier, load_onnx
from sknl._cli.csv_rows import CsvFormat


class DeployedModel:
    """The predictor in ``options.model``; other options override its settings."""

    def __init__(self, options: Namespace, thread_count: int | None = None) -> None:
        self.predictor = predictor = load_onnx(options.model, n_threads=thread_count)
        self.csv_format = CsvFormat.from_options(
            options, predictor.user_metadata.get("csv")
        )
        spec = predictor.input_spec
        if spec.layout.is_image or spec.has_variable_length:
            raise ValueError(
                f"{options.model}: the model takes images or series of any length, not "
                "windows of a log."
            )
        self.length: int = spec.shape[-1] if spec.layout.is_series else 1
        self.sensors: list[str] = list(options.sensors or predictor.sensor_names or ())
        if len(self.sensors) != spec.channel_count:
            raise ValueError(
                f"{options.model}: pass the {spec.channel_count} sensor columns of the "
                "model, in order, as --sensors."
            )
        names = predictor.sensor_names or ()
        self.sensors = list(names) if set(names) == set(self.sensors) else self.sensors

        settings = spec.window_settings  # None for a model that was fitted on arrays.
        self.time: str | None = options.time or getattr(settings, "time_column", None)
        self.run: str | None = options.run or getattr(settings, "run_column", None)
        self.time_format: str | None = options.time_format or getattr(
            settings, "time_format", None
        )
        self.missing: Literal["error", "hold", "drop", "impute"] = (
            options.missing or getattr(settings, "missing", "error")
        )
        self.tag: str | None = getattr(settings, "tag_column", None)
        self.value: str | None = getattr(settings, "value_column", None)
        self.period: float | None = getattr(settings, "resampling_period", None)
        self.max_gap: float | None = getattr(settings, "max_gap", None)
        self.hold_limits: Sequence[int] | None = getattr(settings, "hold_limits", None)
        self._is_run_required = options.run is not None

    @property
    def columns(self) -> list[str]:
        """The time, run and reading columns of the model."""
        readings = self.sensors if self.tag is None else [self.tag, self.value]
        names = dict.fromkeys([self.time, self.run, *readings])
        return [name for name in names if name is not None]

    @property
    def classes(self) -> list[np.ndarray]:
        """The classes of each label column; empty unless the model is a classifier."""
        if not isinstance(self.predictor, OnnxClassifier):
            return []
        classes = self.predictor.classes_
        return classes if isinstance(classes, list) else [classes]

    def get_output_names(self, count: int) -> list[str]:
        """Return the names of the `count` label columns or regression targets."""
        stem = "target" if self.predictor.task_type == "regression" else "label"
        if stem == "label" and count == 1:
            return [stem]
        default = [f"{stem}_{index}" for index in range(count)] if count > 1 else [stem]
        return list(self.predictor.target_names or default)

    def select_columns(self, columns: Sequence[str], source: str) -> list[str]:
        """Return the columns that the model reads, or raise if `source` lacks one."""
        has_run = self._is_run_required or self.run in columns
        selected = [name for name in self.columns if has_run or name != self.run]
        if absent := [name for name in selected if name not in columns]:
            raise ValueError(
                f"{source}: the header lacks the columns {absent}; it has "
                f"{list(columns)}. Pass --skip-rows if that is not the header line."
            )
        return selected
