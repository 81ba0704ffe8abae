"""One member, as its coordinator knows it."""

from typing import Any

from hushmatch.protocol.attendance import Allowance, Attendance
from hushmatch.protocol.envelope import Peer


class Seat(Attendance):
    def __init__(self, peer: Peer) -> None:
        super().__init__()
        self.peer = peer
        self.session = 0
        self.standing: Any = None
        self.allowance = Allowance()
