"""Limits how often one network address may try something."""

import ipaddress
import time
from collections.abc import Callable

from starlette.requests import HTTPConnection

REMEMBERED_ADDRESSES = 100_000


class RateLimit:
    """Each address may try `burst` times at once, and then `per_s` times a second."""

    def __init__(self, burst: int, per_s: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._gap_s, self._burst_s, self._clock = 1 / per_s, (burst - 1) / per_s, clock
        self._rested_at: dict[str, float] = {}

    def wait_s(self, client: HTTPConnection) -> float:
        """Counts a try and returns 0, or says how long until one is allowed."""
        now, address = self._clock(), _network(client.client.host if client.client else "")
        rested_at = max(now, self._rested_at.pop(address, now))
        wait_s = max(0, rested_at - self._burst_s - now)
        self._rested_at[address] = rested_at if wait_s else rested_at + self._gap_s
        if len(self._rested_at) > REMEMBERED_ADDRESSES:
            del self._rested_at[next(iter(self._rested_at))]
        return wait_s


def _network(host: str) -> str:
    """One subscriber has a whole /64 of IPv6."""
    try:
        address = ipaddress.IPv6Address(host)
    except ValueError:
        return host
    return str(address.ipv4_mapped or int(address) >> 64)
