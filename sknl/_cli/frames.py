"""Reading of CSV and Parquet logs as data frames, and location of their errors."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import polars as pl

from sknl._cli.csv_rows import NUMBER_PATTERN, CsvFormat, CsvReader

#: A chunk has at most this many cells, which bounds the memory of a reader.
MAX_CHUNK_CELLS = 2**18
#: The column with each row's line in a CSV file, or its number in a Parquet file.
LINE_COLUMN = "<line>"
#: Cells that CSV writers use for a missing value.
NULL_CELLS = ["", "NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null"]

_ROW_REFERENCE = re.compile(r"\brow (\d+)(?: of (['\"])(.+?)\2)?")


@dataclass(frozen=True)
class LogFile:
    """A log, and the columns of it whose text must not be converted to numbers."""

    path: Path
    csv_format: CsvFormat
    text_columns: Collection[str | None]
    expected_columns: Sequence[str] = ()

    @property
    def is_parquet(self) -> bool:
        """Whether the file name has the suffix of a Parquet file."""
        return self.path.suffix.lower() in (".parquet", ".pq")

    def read_frame(self) -> pl.DataFrame:
        """Return all rows."""
        return concatenate_frames(list(self.iterate_chunks()))

    def iterate_chunks(self) -> Iterator[pl.DataFrame]:
        """Yield consecutive frames that have a LINE_COLUMN."""
        is_empty = True
        for chunk in self._read_parquet() if self.is_parquet else self._read_csv():
            is_empty = False
            yield chunk
        if is_empty:
            raise ValueError(f"{self.path}: the file has a header but no rows.")

    def _read_parquet(self) -> Iterator[pl.DataFrame]:
        self.path.open("rb").close()  # Raises OSError with the usual file name.
        try:
            scan = pl.scan_parquet(self.path.resolve(), glob=False)
            # pandas saves an index of row numbers under this name.
            scan = scan.drop(
                pl.selectors.matches("^__index_level_") & pl.selectors.integer()
            )
            size, offset = max(MAX_CHUNK_CELLS // len(scan.collect_schema()), 1), 0
            while len(chunk := scan.slice(offset, size).collect()):
                yield chunk.with_row_index(LINE_COLUMN, offset + 1)
                offset += size
        except pl.exceptions.PolarsError as error:
            raise ValueError(
                f"{self.path}: not a valid Parquet file: {error}"
            ) from None

    def _read_csv(self) -> Iterator[pl.DataFrame]:
        with self.path.open("rb") as stream:
            reader = CsvReader(
                stream, str(self.path), self.csv_format, self.expected_columns
            )
            records = iter(reader)
            size = max(MAX_CHUNK_CELLS // len(reader.columns), 1)
            while batch := list(islice(records, size)):
                rows = [reader.align_cells(line, cells) for line, cells in batch]
                yield pl.DataFrame(
                    [
                        *map(
                            self._parse_column, reader.columns, zip(*rows, strict=True)
                        ),
                        pl.Series(LINE_COLUMN, [line for line, _ in batch]),
                    ]
                )

    def _parse_column(self, name: str, cells: tuple[str, ...]) -> pl.Series:
        """Return numbers if every cell is one, and otherwise text."""
        text = pl.Series(name, cells, pl.String).str.strip_chars()
        if name in self.text_columns:
            return text
        text = text.set(text.is_in(NULL_CELLS), None)
        if self.csv_format.decimal == ",":
            swapped = text.str.replace_many([".", ","], [",", "."])
            text = swapped.zip_with(text.str.contains(NUMBER_PATTERN), text)
        for dtype in (pl.Int64, pl.Float64):
            numbers = text.cast(dtype, strict=False)
            if numbers.null_count() == text.null_count():
                return numbers
        return text


def concatenate_frames(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate chunks; a column that is text in one of them becomes text."""
    return pl.concat(frames, how="vertical_relaxed")


def find_filled_rows(frame: pl.DataFrame) -> pl.Series:
    """Return which rows have at least one cell that is not empty."""
    has_value = [
        (series.fill_null("") != "")
        if series.dtype == pl.String
        else series.is_not_null()
        for series in frame
    ]
    return pl.select(pl.any_horizontal(has_value)).to_series()


@contextmanager
def locate_errors(
    frames: Mapping[str, pl.DataFrame], files: list[LogFile]
) -> Iterator[None]:
    """Rewrite the row indices in a ValueError as file names and line numbers.

    `frames` maps the path of each of `files` to the rows that the block works on.
    """
    units = {str(file.path): "row" if file.is_parquet else "line" for file in files}
    only_path = next(iter(frames)) if len(frames) == 1 else None

    def describe_row(match: re.Match[str]) -> str:
        path = only_path or match[3]
        if path not in frames or int(match[1]) >= len(frames[path]):
            return match[0]
        position = f"{units[path]} {frames[path][LINE_COLUMN][int(match[1])]}"
        return position + ("" if only_path else f" of {path}")

    try:
        yield
    except ValueError as error:
        message = _ROW_REFERENCE.sub(describe_row, str(error))
        message = re.sub(r"sample \d+ \(((?:line|row) [^()]*)\)", r"\1", message)
        if only_path is not None:
            message = f"{only_path}: {message}".replace(f"Run {only_path!r}", "The log")
        raise ValueError(message) from None
