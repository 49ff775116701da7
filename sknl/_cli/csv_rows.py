"""Streaming access to the rows of a CSV file, for files and for stdin."""

import csv
import io
import re
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import IO

#: The separators among which the header decides.
SEPARATORS = ",;\t|"
#: A cell that consists of digits, points and commas, with a sign and an exponent.
NUMBER_PATTERN = r"^\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*$"

_SWAPPED_MARKS = str.maketrans(".,", ",.")


@dataclass(frozen=True)
class CsvFormat:
    """The options that describe a CSV file. A `separator` of None is detected."""

    separator: str | None = None
    decimal: str = "."
    encoding: str = "utf-8"
    skip_rows: int = 0

    @classmethod
    def from_options(cls, options: Namespace, stored: object) -> "CsvFormat":
        """Take every value from `options`, or else from the `stored` document."""
        keys = cls().to_document()
        explicit = {key: getattr(options, key) for key in keys}
        document = stored if isinstance(stored, Mapping) else {}
        values = {key: document[key] for key in keys if key in document}
        values |= {key: value for key, value in explicit.items() if value is not None}
        return cls(**values)

    def to_document(self) -> dict[str, object]:
        """Return the JSON object that an export stores under the key "csv"."""
        return {
            "separator": self.separator,
            "decimal": self.decimal,
            "encoding": self.encoding,
            "skip_rows": self.skip_rows,
        }

    def normalize_number(self, cell: str) -> str:
        """Return `cell` with a decimal point. A thousands point becomes invalid."""
        if self.decimal == "," and re.match(NUMBER_PATTERN, cell):
            return cell.translate(_SWAPPED_MARKS)
        return cell


class CsvReader:
    """The header, and an iterator over the line numbers and cells of the data rows.

    A header cell that differs only in case from one of `expected_columns` is renamed.
    """

    def __init__(
        self,
        stream: IO[bytes],
        name: str,
        csv_format: CsvFormat,
        expected_columns: Sequence[str] = (),
    ) -> None:
        self.name, self._encoding = name, csv_format.encoding
        lines = enumerate(self._decode_lines(stream), 1)
        lines_after_title = islice(lines, csv_format.skip_rows, None)
        header = next((pair for pair in lines_after_title if pair[1].strip()), None)
        if header is None:
            raise ValueError(f"{name}: the file is empty.")
        self._line_offset, text = header[0] - 1, header[1]
        separator = csv_format.separator or max(
            SEPARATORS, key=lambda mark: len(next(csv.reader([text], delimiter=mark)))
        )
        self._reader = csv.reader(
            chain([text], (line for _, line in lines)),
            delimiter=separator,
            skipinitialspace=True,
            strict=True,
        )
        self._header = next(self._iterate_records())[1]
        self.columns = [
            cell.strip() or f"Unnamed: {index}"
            for index, cell in enumerate(self._header)
        ]
        absent = {c.casefold(): c for c in expected_columns if c not in self.columns}
        self.columns = [
            c if c in expected_columns else absent.get(c.casefold(), c)
            for c in self.columns
        ]
        if repeated := {c for c in self.columns if self.columns.count(c) > 1}:
            raise ValueError(
                f"{name}: the header in line {header[0]} repeats {sorted(repeated)}."
            )

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        """Yield every row that is not blank and not a repetition of the header."""
        for line, cells in self._iterate_records():
            is_blank = len(cells) != len(self.columns) and not "".join(cells).strip()
            if not is_blank and cells != self._header:
                yield line, cells

    def align_cells(self, line: int, cells: list[str]) -> list[str]:
        """Return one cell per column, allowing for trailing separators."""
        width = len(self.columns)
        if len(cells) == width:
            return cells
        if "".join(cells[width:] + self._header[len(cells) :]).strip():
            raise ValueError(
                f"{self.name}: line {line} has {len(cells)} fields, but the header in "
                f"line {self._line_offset + 1} has {width}. If the row is intact, pass "
                "--separator, or --skip-rows for lines above the header."
            )
        return (cells + [""] * width)[:width]

    def _iterate_records(self) -> Iterator[tuple[int, list[str]]]:
        line = self._line_offset + self._reader.line_num + 1
        try:
            for cells in self._reader:
                yield line, cells
                line = self._line_offset + self._reader.line_num + 1
        except csv.Error as error:
            raise ValueError(f"{self.name}: line {line} is not CSV: {error}.") from None

    def _decode_lines(self, stream: IO[bytes]) -> Iterator[str]:
        encoding = "utf-8-sig" if self._encoding == "utf-8" else self._encoding
        try:
            # Invalid bytes become surrogates, so that the error has a line number.
            text = io.TextIOWrapper(stream, encoding, "surrogateescape", newline="")
        except LookupError:
            raise ValueError(f"--encoding {encoding!r} is unknown.") from None
        with text:
            for number, line in enumerate(text, 1):
                if "\0" in line or (
                    not line.isascii() and re.search("[\udc80-\udcff]", line)
                ):
                    raise ValueError(
                        f"{self.name}: line {number} is not {self._encoding} text. "
                        "Pass --encoding, such as cp1252 or utf-16."
                    )
                yield line
