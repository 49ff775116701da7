"""The predict command: batch prediction on logs of any size."""

import re
from argparse import Namespace
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from sknl._cli.chunks import RunResult, UnorderedLogError, predict_log
from sknl._cli.deployed import DeployedModel
from sknl._cli.frames import LogFile
from sknl._cli.output import open_output, validate_output_path

#: A spreadsheet evaluates a cell that starts with one of these, unless it is a number.
_FORMULA_START = r"^[=+\-@\t\r]"


def run_command(options: Namespace) -> int:
    """Write the predictions for ``options.files``, and return the exit status."""
    if options.output is not None:
        validate_output_path(options.output, [options.model, *options.files])
        if options.output.suffix.lower() == ".parquet":
            raise ValueError(f"{options.output}: the output format is CSV.")
    model = DeployedModel(options)
    text_columns = [model.run, model.tag, model.time if model.time_format else None]
    with open_output(options.output) as output:
        header: list[str] = []
        for path in options.files:
            file = LogFile(path, model.csv_format, text_columns, model.columns)
            file_name = path if len(options.files) > 1 else None
            position = output.tell()
            try:
                _write_log(output, header, model, file, file_name, is_chunked=True)
            except UnorderedLogError:
                output.seek(position)
                output.truncate()
                _write_log(output, header, model, file, file_name, is_chunked=False)
    return 0


def _write_log(
    output: IO[bytes],
    header: list[str],
    model: DeployedModel,
    file: LogFile,
    file_name: Path | None,
    is_chunked: bool,
) -> None:
    """Append the rows for `file`. The first rows of the output fill `header`."""
    for result in predict_log(model, file, is_chunked):
        frame = _to_frame(model, result, file_name)
        header[:] = header or frame.columns
        if frame.columns != header:
            raise ValueError(
                f"{file.path}: its time or run column differs from the first file's."
            )
        output.write(frame.write_csv(include_header=not output.tell()).encode())


def _to_frame(
    model: DeployedModel, result: RunResult, file_name: Path | None
) -> pl.DataFrame:
    """Return the output rows of one part of a run."""
    outputs, row_count = result.outputs, len(result.positions)
    columns = [
        pl.Series(name, [str(value)] * row_count)
        for name, value in [("file", file_name), ("run", result.run_name)]
        if value is not None
    ]
    columns.append(pl.Series("time" if result.has_times else "row", result.positions))
    values = outputs.get("predictions", outputs.get("label"))
    values = np.reshape(values, (row_count, -1))  # type: ignore[arg-type]
    names = model.get_output_names(values.shape[1])
    is_invalid = pl.Series(~outputs["valid"] & (model.predictor.task_type != "novelty"))
    for name, column in zip(names, values.T, strict=True):
        columns.append(pl.Series(name, column.tolist()).set(is_invalid, None))
    if model.classes:
        prefixes = [f"{name}_" for name in names] if len(names) > 1 else [""]
        class_names = [
            f"probability_{prefix}{label}"
            for prefix, classes in zip(prefixes, model.classes, strict=True)
            for label in classes.tolist()
        ]
        columns += map(pl.Series, class_names, outputs["probabilities"].T)
    columns += [
        pl.Series(key, outputs[key]) for key in ("score", "alarm") if key in outputs
    ]
    if model.classes and "unknown" in outputs:
        columns.append(pl.Series("unknown", outputs["unknown"]))
    patterns, index = np.unique(outputs["failed_sensors"], axis=0, return_inverse=True)
    failed = [", ".join(np.array(model.sensors)[mask]) or None for mask in patterns]
    columns.append(pl.Series("failed_sensors", failed, pl.String).gather(index.ravel()))
    escaped: dict[str, pl.Series] = {}
    for series in columns:
        name = re.sub(_FORMULA_START, r"'\g<0>", series.name)
        while name in escaped:  # A target may be named like another output column.
            name += "_"
        escaped[name] = _escape_formulas(series)
    return pl.DataFrame(escaped)


def _escape_formulas(series: pl.Series) -> pl.Series:
    """Prefix an apostrophe to text that a spreadsheet would evaluate."""
    if series.dtype != pl.String:
        return series
    is_text = series.cast(pl.Float64, strict=False).is_null()
    return series.str.replace(_FORMULA_START, "'$0").zip_with(is_text, series)
