"""Writes CSV that a spreadsheet will not mistake for formulas."""

import csv
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TextIO


def write_rows(file: TextIO, rows: Iterable[Sequence[object]]) -> None:
    csv.writer(file, lineterminator="\n").writerows([_text(c) if type(c) is str else c for c in row] for row in rows)


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        write_rows(file, rows)


@lru_cache(4096)
def _text(cell: str) -> str:
    risky = cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
    return f"'{cell}" if risky and not re.fullmatch(r"[-+]?[\d.]+", cell) else cell
