"""A device's optional log of its own offloads, which `hushmatch simulate` replays. It holds raw contexts."""

import contextlib
import csv
import os
from pathlib import Path

from hushmatch.agents.errors import ConfigError
from hushmatch.mechanisms.grid import Context, Grid


class OffloadLog:
    def __init__(self, path: Path, grid: Grid) -> None:
        self._grid = grid
        header = [*(f"x{n + 1}" for n in range(len(grid.axes))), "supplier", "server", "price", "reliability"]
        try:
            self._file = open(path, "a+", 1, "utf-8", newline="", opener=lambda p, flags: os.open(p, flags, 0o600))  # noqa: SIM115
            self._file.seek(0)
            first_line = self._file.readline().strip()
        except (OSError, UnicodeError) as error:
            raise ConfigError(f"log: {path} cannot be opened: {error}") from None
        self._writer = csv.writer(self._file, lineterminator="\n")
        if not first_line:
            self._writer.writerow(header)
        elif first_line != ",".join(header):
            self._file.close()
            raise ConfigError(f"log: {path} has other columns than this device writes; choose another file")

    def write(self, context: Context, supplier: str, server: str, price: float, reliability: float) -> None:
        scaled = self._grid.scaled(context)
        rewards = [f"{min(1.0, max(0.0, reward)):.4f}" for reward in (price, reliability)]
        self._writer.writerow([*(f"{x:.4f}" for x in scaled), supplier, server, *rewards])

    def abort(self, cause: BaseException) -> bool:
        with contextlib.suppress(OSError):
            self._file.close()
        return False
