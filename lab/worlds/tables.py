"""Reads CSV files as people really save them: any common separator, a title above the header, empty rows."""

import csv
import gzip
import math
import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from hushmatch.lab.worlds.world import Indexes, WorldError
from hushmatch.mechanisms.channel_design import Array

MAX_BYTES = 2**30
HEADER_WITHIN_LINES = 50
SEPARATORS = ",;\t|"
TRUTHS = {"true": "1", "false": "0", "yes": "1", "no": "0"}


def read_text(path: Path) -> str:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            text: str = file.read(MAX_BYTES + 1)
    except UnicodeDecodeError:
        raise WorldError(f'{path}: the file is not UTF-8 text; save it as UTF-8 ("CSV UTF-8" in Excel)') from None
    except (OSError, EOFError) as error:
        raise WorldError(f"{path}: cannot be read: {error}") from None
    if len(text) > MAX_BYTES:
        raise WorldError(f"{path}: the file holds more than {MAX_BYTES >> 20} MiB of text; use a sample of it")
    return text


@dataclass(frozen=True)
class Table:
    """The rows beneath a header. Column names are in lower case."""

    path: Path
    separator: str
    header: list[str]
    rows: list[list[str]]
    lines: list[int]

    def texts(self, column: str) -> list[str]:
        index = self.header.index(column)
        cells = [row[index].strip() for row in self.rows]
        if "" in cells:
            raise self.error(cells.index(""), f"{column} is empty; fill it in or delete the row")
        return cells

    def names(self, column: str) -> list[str]:
        """Names that differ only in letter case or spacing are one name, spelled as it first appears."""
        cells = self.texts(column)
        first: dict[str, str] = {}
        spelling = {cell: first.setdefault(folded(cell), cell) for cell in dict.fromkeys(cells)}
        return [spelling[cell] for cell in cells]

    def numbers(self, column: str, low: float = -math.inf, high: float = math.inf) -> Array:
        cells = self.texts(column)
        values = {cell: _number(cell) for cell in dict.fromkeys(cells)}
        for cell, value in values.items():
            if self.separator != ";" and math.isinf(high) and re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell):
                raise self.error(
                    cells.index(cell), f"{column} is {cell}, where the comma may mark decimals or thousands; use a dot"
                )
            if not math.isfinite(value):
                raise self.error(cells.index(cell), f"{column} is {cell!r}, which is not a number")
            if not low <= value <= high:
                raise self.error(
                    cells.index(cell), f"{column} is {cell}; scale the column to lie from {low:g} to {high:g}"
                )
        return np.array([values[cell] for cell in cells])

    def has_number(self, column: str, within_rows: int | None = None) -> bool:
        index = self.header.index(column)
        return any(math.isfinite(_number(row[index])) for row in islice(self.rows, within_rows))

    def error(self, row: int, problem: str) -> WorldError:
        return WorldError(f"{self.path}, line {self.lines[row]}: {problem}")


def read_table(path: Path, text: str, is_header: Callable[[set[str]], bool], expected: str) -> Table:
    """Find the header, and with it the separator. `expected` describes the header for an error message."""
    lines = text.splitlines(keepends=True)
    for start, line in enumerate(islice(lines, HEADER_WITHIN_LINES)):
        for separator in SEPARATORS:
            header = [cell.strip().lower() for cell in next(_reader([line[:10_000]], separator), [])]
            if is_header(set(header)):
                return _rows(path, separator, header, _reader(lines[start + 1 :], separator), start + 1)
    first = next((line.strip() for line in lines if line.strip()), "")
    raise WorldError(
        f"{path}: no header in the first {HEADER_WITHIN_LINES} lines; it needs the columns {expected}, "
        f"and the first line is {first[:100]!r}"
    )


def _reader(lines: list[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _rows(path: Path, separator: str, header: list[str], reader: Iterator[list[str]], header_line: int) -> Table:
    while not header[-1]:
        header.pop()
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise WorldError(f"{path}, line {header_line}: the column {repeated[0]} appears twice; keep one")
    table, width, line = Table(path, separator, header, [], []), len(header), header_line
    try:
        for line, row in enumerate(reader, header_line + 1):
            if not "".join(row).strip() or (row[0].startswith("#") and not "".join(row[1:]).strip()):
                continue
            if row[0].strip().lower() == header[0] and [cell.strip().lower() for cell in row[:width]] == header:
                continue  # Files joined end to end repeat their header.
            if len(row) > width and "".join(row[width:]).strip():
                problem = f"{len(row)} fields under a header of {width}; quote any value that holds the separator"
                raise WorldError(f"{path}, line {line}: {problem}")
            table.rows.append(row if len(row) >= width else row + [""] * (width - len(row)))
            table.lines.append(line)
    except csv.Error as error:
        raise WorldError(f"{path}, line {line + 1}: {error}; look for a quote that is never closed") from None
    if not table.rows:
        raise WorldError(f"{path}: there are no rows beneath the header")
    return table


def numbered(names: list[str]) -> tuple[list[str], Indexes]:
    numbers: dict[str, int] = {}
    each = np.array([numbers.setdefault(name, len(numbers)) for name in names])
    return list(numbers), each


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _number(cell: str) -> float:
    """A comma counts as a decimal mark."""
    text = TRUTHS.get(folded(cell), folded(cell)).replace("−", "-").replace(",", ".")
    if match := re.fullmatch(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(%?)", text):
        return float(match[1]) / (100 if match[2] else 1)
    return math.nan
