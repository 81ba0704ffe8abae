"""Session numbers: how a coordinator tells a fresh message from a replayed one, and one running agent from its twin."""

from typing import Literal

Verdict = Literal["fresh", "joined", "replayed", "rejoin", "superseded"]


class SessionNumbers:
    """Session numbers grow with each `Hello`. Each term starts them at random, so that it knows no other's.

    A member's newest session wins once it is used. A replayed `Hello` thus costs nothing: nobody uses its answer.
    """

    def __init__(self, start: int) -> None:
        self._first = self._last = start
        self._current: dict[str, tuple[int, int]] = {}

    def open(self) -> int:
        self._last += 1
        return self._last

    def admit(self, name: str, session: int, serial: int) -> Verdict:
        if not self._first < session <= self._last:
            return "rejoin"
        current, last_serial = self._current.get(name, (0, 0))
        if session < current:
            return "superseded"
        if session == current and serial <= last_serial:
            return "replayed"
        self._current[name] = session, serial
        return "fresh" if session == current else "joined"
