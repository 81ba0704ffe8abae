"""Where and when a fleet's devices make requests, as read from a user's CSV file."""

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from hushmatch.lab.worlds.tables import Table, numbered, read_table, read_text
from hushmatch.lab.worlds.world import Indexes, WorldError, scaled_to_fit
from hushmatch.mechanisms.channel_design import Array
from hushmatch.protocol.limits import MAX_FEATURES

LATEST_S = 1e11  # As seconds since 1970 this is the year 5138, so a larger time is in some smaller unit.
STRAY_SPANS = 16  # A grid has this many cells along a feature.
SPREADSHEET_DAYS = 36_526, 54_789  # These are the years 2000 to 2050.


@dataclass(frozen=True)
class Tracks:
    """Each array has an entry for each request, in time order."""

    name: str
    features: list[str]
    times_s: Array
    devices: Indexes  # These count from 0.
    contexts: Array  # These are by request and feature, and lie in [0, 1].
    notes: tuple[str, ...] = ()  # These say how the file was read.

    @classmethod
    def in_order(cls, name: str, features: list[str], times_s: Array, devices: Indexes, contexts: Array) -> Tracks:
        order = np.argsort(times_s, kind="stable")
        return cls(name, features, times_s[order] - times_s.min(), devices[order], contexts[order])

    @property
    def device_count(self) -> int:
        return int(self.devices.max()) + 1

    def describe(self) -> str:
        devices = f"{self.device_count:,} device{'s' * (self.device_count > 1)}"
        requests = f"{len(self.devices):,} requests in {self.times_s[-1] / 3600:,.1f} hours"
        context = f"with the context ({', '.join(self.features)})"
        return "\n  ".join([f"{self.name}: {devices}, {requests}, {context}", *self.notes])


def read_tracks(path: Path) -> Tracks:
    expected = f"time, device and 1 to {MAX_FEATURES} of context"
    table = read_table(path, read_text(path), lambda cells: {"time", "device"} <= cells, expected)
    others = [name for name in table.header if name not in ("time", "device", "")]
    features = [name for name in others if table.has_number(name) or _has_bearing(table, name)]
    if not 1 <= len(features) <= MAX_FEATURES:
        found = f"these have {len(features)} ({', '.join(features)})" if features else "these have none"
        raise WorldError(f"{path}: tracks need 1 to {MAX_FEATURES} columns of numbers besides time and device; {found}")
    if sorted(features) == [f"x{n}" for n in range(1, len(features) + 1)]:
        features.sort()
    columns = {name: table.numbers(name) for name in features}
    notes = [f"{name} holds no numbers, and is ignored" for name in others if name not in columns]
    for name, values in columns.items():
        if values.min() < 0 or values.max() > 1:
            _refuse_strays(table, name, values)
            notes.append(f"{name} is scaled from {values.min():g} to {values.max():g}")
    contexts = scaled_to_fit(np.stack(list(columns.values()), axis=1))
    tracks = Tracks.in_order(path.name, features, _times_s(table), numbered(table.names("device"))[1], contexts)
    return replace(tracks, notes=tuple(notes))


def _has_bearing(table: Table, name: str) -> bool:
    """A column such as 52.4N is meant as a number, so it is refused rather than ignored."""
    return bool(re.fullmatch(r"\d+[.,]\d+ ?°? ?[NSEW]?", table.rows[0][table.header.index(name)].strip()))


def _refuse_strays(table: Table, name: str, values: Array) -> None:
    """Scaling to fit a lost GPS fix at 0, 0 would put every other row in one cell."""
    low, high = np.quantile(values, [0.01, 0.99], method="nearest")
    if 0 < STRAY_SPANS * (high - low) < np.ptp(values):
        row = int(np.abs(values - np.median(values)).argmax())
        usual = f"nearly all lie from {low:g} to {high:g}, and scaling would squeeze them together"
        raise table.error(row, f"{name} is {values[row]:g}, but {usual}; remove such rows, or scale the column to 0..1")


def _times_s(table: Table) -> Array:
    """The first row settles whether times are seconds or dates, and whether dates have a zone."""
    cells = table.texts("time")
    if not table.has_number("time", within_rows=1):
        moments = [_moment(table, row, cell) for row, cell in enumerate(cells)]
        for row, moment in enumerate(moments):
            if (moment.tzinfo is None) != (moments[0].tzinfo is None):
                raise table.error(row, f"time is {cells[row]}, but the first is {cells[0]}; give all a zone, or none")
        return np.array([(moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp() for moment in moments])
    times_s = table.numbers("time")
    if abs(times_s[row := int(np.abs(times_s).argmax())]) > LATEST_S:
        raise table.error(row, f"time is {cells[row]}, which is too large to be in seconds; convert the column")
    dotted = [row for row, cell in enumerate(cells) if "." in cell]
    if dotted and table.separator == ";" and any("," in cell for cell in table.rows[dotted[0]]):
        problem = f"time is {cells[dotted[0]]}, where the dot may mark thousands; write it without them"
        raise table.error(dotted[0], problem)
    low, high = SPREADSHEET_DAYS
    if low < times_s.min() and times_s.max() < high and any(re.search(r"[.,]\d{7}", cell) for cell in cells):
        raise table.error(0, f"time is {cells[0]}, which looks like a spreadsheet's count of days; use ISO 8601")
    return times_s


def _moment(table: Table, row: int, cell: str) -> datetime:
    try:
        return datetime.fromisoformat(cell.upper().replace(" UTC", "Z"))
    except ValueError:
        problem = f"time is {cell!r}; write every time in ISO 8601, as 2024-12-31T23:59:00, or every one in seconds"
        raise table.error(row, problem) from None
