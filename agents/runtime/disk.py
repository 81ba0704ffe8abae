"""Warns while there is still room on the disk that holds a store."""

import math
import shutil
from pathlib import Path

from hushmatch.protocol.output import Output

LOW_SHARE, LOW_BYTES = 0.1, 5 * 10**9  # A disk is nearly full when it has less than both of these free.
CHECK_EVERY_S = 60.0
WARN_EVERY_S = 3600.0
MAKE_ROOM = "make room, since an agent that cannot write sends nothing"


def shortage(folder: Path) -> str | None:
    """Says how full the folder's disk is, if it is nearly full."""
    try:
        total, _, free = shutil.disk_usage(folder)
    except OSError:
        return None
    if free >= min(LOW_SHARE * total, LOW_BYTES):
        return None
    return f"the disk that holds {folder} is nearly full, with {free / 1e6:,.0f} MB free of {total / 1e6:,.0f}"


class DiskWatch:
    """It asks for no tick of its own, so an idle agent sleeps on."""

    def __init__(self, folder: Path, out: Output) -> None:
        self._folder, self._out, self._check_at = folder, out, -math.inf

    def tick(self, now: float) -> None:
        if now >= self._check_at:
            if problem := shortage(self._folder):
                self._out.warn("disk", "finds that %s; %s", problem, MAKE_ROOM)
            self._check_at = now + (WARN_EVERY_S if problem else CHECK_EVERY_S)
