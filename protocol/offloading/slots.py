"""A server's slots. Devices that were turned away get the next free ones in turn, so none can crowd out the rest."""

from collections.abc import Iterator

from hushmatch.protocol import limits
from hushmatch.protocol.envelope import Peer

Caller = tuple[Peer, bool]
"""A device, and whether it came through the edge."""

IN_LINE_S = 4 * limits.HOLD_S  # A device that still wants a slot has asked again by then.


class Slots:
    def __init__(self, name: str, size: int, price: int) -> None:
        self.name, self.size, self.price = name, size, price
        self.taken = 0
        self._line: dict[Caller, float] = {}
        self._held: dict[Caller, tuple[int, float]] = {}

    @property
    def free(self) -> int:
        return self.size - self.taken - (sum(count for count, _ in self._held.values()) if self._held else 0)

    @property
    def in_demand(self) -> bool:
        return bool(self._line or self._held)

    def release(self, caller: Caller) -> None:
        """Stop holding slots for a device, which has come for them or has turned them down."""
        self._held.pop(caller, None)

    def turn_away(self, caller: Caller, now: float) -> None:
        self._line[caller] = now

    def offers(self, now: float) -> Iterator[tuple[Caller, int]]:
        """Share out what is free among those in line, and hold it for them."""
        self._held = {caller: held for caller, held in self._held.items() if held[1] > now}
        free = self.free
        while free > 0 and self._line:
            share, caller = max(1, free // len(self._line)), next(iter(self._line))
            if now - self._line.pop(caller) < IN_LINE_S:
                self._held[caller] = share, now + limits.HOLD_S
                free -= share
                yield caller, share
