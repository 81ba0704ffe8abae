"""Shows an agent's certificates to its site's portal, which answers with new ones when they are due.

Only the site reads their dates, so a wrong clock here does no harm. Neither message is secret or needs a signature.
"""

import math
from collections.abc import Callable
from pathlib import Path

from hushmatch.agents.config.base import AgentConfig
from hushmatch.broker.edge import EdgeTls
from hushmatch.broker.settings import BrokerSettings
from hushmatch.protocol.output import Output
from hushmatch.protocol.topics import RENEWALS
lazy from hushmatch.broker import certificates
lazy from hushmatch.broker.files import flush_folder, write_private

FIRST_BYTES = b"-----BEGIN CERTIFICATE-----"
LEAST_GAP_S, GAP_S = 600.0, 6 * 3600.0


class Renewal:
    """It changes the loaded config too, from which each new connection takes its certificate."""

    def __init__(self, config: AgentConfig, publish: Callable[[str, bytes], None], out: Output) -> None:
        tables: list[BrokerSettings | EdgeTls | None] = [config.broker, getattr(config, "edge_tls", None)]
        self._tables = [table for table in tables if table and table.certificate and table.ca]
        self._saved = [table.certificate or "" for table in self._tables]  # The site warns by these.
        self._path, self._topic = config.source, config.topics().to(RENEWALS)
        self._publish, self._out = publish, out
        self._shown_at = -math.inf

    def connected(self, now: float) -> None:
        if now - self._shown_at >= LEAST_GAP_S:
            self._show(now)

    def tick(self, now: float) -> None:
        if self._shown_at > -math.inf and now - self._shown_at >= GAP_S:
            self._show(now)

    def take(self, payload: bytes) -> None:
        fresh = certificates.only_certificates(payload.decode(errors="replace"))
        for number, table in enumerate(self._tables):
            if certificates.renews(fresh, self._saved[number], table.ca or ""):
                table.certificate = fresh
                try:
                    _replace(Path(self._path).resolve(), self._saved[number], fresh)
                except (OSError, ValueError) as error:
                    text = "has a new certificate, but cannot save it in %s, and will lose it when it stops: %s"
                    return self._out.warn("renewal", text, self._path, error)
                self._saved[number] = fresh
                self._out.note("has renewed its certificate, until %s", certificates.expiry(fresh).date())
                self._publish(self._topic, fresh.encode())

    def _show(self, now: float) -> None:
        self._shown_at = now
        for certificate in self._saved:
            self._publish(self._topic, certificate.encode())


def _replace(path: Path, old: str, fresh: str) -> None:
    text, status = path.read_text("utf-8-sig"), path.stat()
    if old.strip() not in text:
        raise ValueError("it no longer holds the old one")
    write_private(path, text.replace(old.strip(), fresh.strip()), like=status)
    flush_folder(path.parent)
