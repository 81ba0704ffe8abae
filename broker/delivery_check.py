"""Finds a connection whose broker answers pings but has stopped delivering, as one may after a node of it has died."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

CHECK = b"?"
FIRST_GAP_S, BUSY_GAP_S, LONGEST_GAP_S = 2.0, 60.0, 900.0
WAITS = 2, 1, 2, 4  # In units of patience. A check goes out between each two.
PATIENCE_S, MOST_PATIENCE_S = 1.0, 8.0


class DeliveryCheck:
    """Checks ever more seldom while nothing comes, and soon after anything is published to the link's own topic.

    A wait begins once the broker has confirmed the check, so a slow link is never taken for a deaf one.
    """

    def __init__(self, own_topic: str) -> None:
        self.own_topic, self.delivered, self.expected = own_topic, False, asyncio.Event()
        self._patience_s = PATIENCE_S

    async def until_deaf(self, send_confirmed: Callable[[str, bytes], Awaitable[None]]) -> None:
        gap_s = FIRST_GAP_S
        while True:
            self.delivered = False
            self.expected.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(gap_s):
                    await self.expected.wait()
            if self.delivered and not self.expected.is_set():
                gap_s = min(4 * gap_s, BUSY_GAP_S)
                continue
            self.delivered = False
            gap_s = min(4 * gap_s, BUSY_GAP_S if self.expected.is_set() else LONGEST_GAP_S)
            if not await self._delivers(send_confirmed):
                self._patience_s = min(2 * self._patience_s, MOST_PATIENCE_S)  # The broker may only be overloaded.
                return
            self._patience_s = max(0.9 * self._patience_s, PATIENCE_S)

    async def _delivers(self, send_confirmed: Callable[[str, bytes], Awaitable[None]]) -> bool:
        for tries, wait in enumerate(WAITS):
            if tries:
                await send_confirmed(self.own_topic, CHECK)
            await asyncio.sleep(wait * self._patience_s)
            if self.delivered:
                return True
        return False
