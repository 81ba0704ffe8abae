"""Watches the site's file of revocations."""

import base64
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
        self._filed = b""

    def tick(self, now: float) -> None:
        if now >= self._check_at - 1e-6:
            self._check_at = now + CHECK_EVERY_S
            if self._path and self._read(self._path):
                self._on_news(now)
        self._out.wake_at(self._check_at)

    def unfiled(self) -> str:
        """The agent's revocations in base64, if the file lacks them. So might a site that has been restored."""
        signed = self._codec.signed_revocations
        return "" if signed == self._filed else base64.b64encode(signed).decode()

    def _read(self, path: Path) -> bool:
        try:
            if (stamp := ((status := path.stat()).st_mtime_ns, status.st_ino)) == self._stamp:
                return False
            self._stamp = stamp
            self._filed = path.read_bytes()
            return take_revocations(self._codec, self._out.writes, self._filed)
        except (OSError, Violation) as error:
            if not (self._may_be_absent and isinstance(error, FileNotFoundError)):
                self._out.warn("revocations", "cannot read the site's revocations from %s: %s", path, error)
            return False
