"""Watches the site's file of revocations."""

from collections.abc import Callable
from pathlib import Path

from hushmatch.protocol.envelope import Codec
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.output import Output
from hushmatch.protocol.revocations import take_revocations

CHECK_EVERY_S = 0.5


class RevocationFile:
    def __init__(
        self,
        path: Path | None,
        codec: Codec,
        out: Output,
        on_news: Callable[[float], None],
        may_be_absent: bool = False,
    ) -> None:
        self._path, self._codec, self._out, self._on_news = path, codec, out, on_news
        self._may_be_absent, self._check_at = may_be_absent, 0.0
        self._stamp: object = None

    def tick(self, now: float) -> None:
        if now >= self._check_at - 1e-6:
            self._check_at = now + CHECK_EVERY_S
            if self._path and self._read(self._path):
                self._on_news(now)
        self._out.wake_at(self._check_at)

    def _read(self, path: Path) -> bool:
        try:
            if (stamp := ((status := path.stat()).st_mtime_ns, status.st_ino)) == self._stamp:
                return False
            self._stamp = stamp
            return take_revocations(self._codec, self._out.writes, path.read_bytes())
        except (OSError, Violation) as error:
            if not (self._may_be_absent and isinstance(error, FileNotFoundError)):
                self._out.warn("revocations", "cannot read the site's revocations from %s: %s", path, error)
            return False
