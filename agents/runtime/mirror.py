"""Keeps a standby's copy of what its leader has learned about a second behind. Round logs are not copied."""

import math
from collections.abc import Collection, Hashable, Iterable
from typing import NamedTuple

import msgpack

from hushmatch.agents.runtime.store import Store
from hushmatch.protocol import limits
from hushmatch.protocol.envelope import Envelope
from hushmatch.protocol.records import Urgency
from hushmatch.protocol.rounds.chain import Chain
from hushmatch.protocol.sessions.tallies import TALLIES, Tallies, Totals
from hushmatch.protocol.succession.messages import Beacon, Copy, CopyRequest, Handover, MemberTally
from hushmatch.protocol.succession.office import Office
from hushmatch.protocol.values import pack

REMEMBERED_CHANGES = 2**18  # A standby that is further behind is sent everything.
PIECE_BYTES = 48_000  # This fits the smallest packet, since fragments from two machines would mix on one topic.
HANDED_TOTALS = 256  # So do these.


class Snapshot(NamedTuple):
    term: bytes
    since: int
    upto: int
    rows: bytes


class Original:
    """The leader's end. A copy holds the rows of these shelves that have changed."""

    def __init__(self, shelves: Collection[str], office: Office, chain: Chain, store: Store) -> None:
        self._shelves, self._office, self._chain, self._store = shelves, office, chain, store
        self._changes = self._known_since = 1
        self._changed_in: dict[tuple[str, Hashable], int] = {}  # The latest change is last.
        self._sending: dict[str, Snapshot] = {}

    def on_request(self, envelope: Envelope, request: CopyRequest) -> None:
        snapshot = self._sending.pop(request.name, None)
        if not request.term or request.term != self._chain.term or request.since == self._changes:
            return
        if self._committed not in self._store.on_commit:  # A first copy is whole, so nothing was noted before it.
            self._store.on_commit.append(self._committed)
        if not snapshot or snapshot[:2] != (request.term, request.since):
            snapshot = Snapshot(request.term, request.since, self._changes, pack(self._rows(request.since)))
        self._sending[request.name] = snapshot
        data = snapshot.rows[request.offset : request.offset + PIECE_BYTES]
        self._office.tell_the_others(Copy(request=request, upto=snapshot.upto, size=len(snapshot.rows), data=data))

    def _committed(self, keys: Iterable[tuple[str, Hashable]], urgency: Urgency) -> None:
        for key in keys:
            if key[0] in self._shelves:
                self._changed_in.pop(key, None)
                self._changed_in[key] = self._changes = self._changes + 1
        if len(self._changed_in) > REMEMBERED_CHANGES:
            self._changed_in = dict([*self._changed_in.items()][REMEMBERED_CHANGES // 2 :])
            self._known_since = next(iter(self._changed_in.values()))

    def _rows(self, since: int) -> list[tuple[str, bytes, bytes | None]]:
        if since < self._known_since:
            return [(shelf, key, value) for shelf in self._shelves for key, value in self._store.packed_items(shelf)]
        rows = []
        for (shelf, key), change in reversed(self._changed_in.items()):
            if change <= since:
                break
            rows.append((shelf, pack(key), self._store.packed(shelf, pack(key))))
        return rows


class Mirror:
    """A standby's end. A copy is stored whole or not at all, and lowers no tally."""

    def __init__(self, office: Office, tallies: Tallies, store: Store) -> None:
        self._office, self._tallies, self._store = office, tallies, store
        self._term, self._since, self._upto, self._received = b"", 0, 0, bytearray()
        self._asked_at = -math.inf
        self._ahead: dict[bytes, Totals] = {}  # The leader lacks these totals, by its last copy.

    def on_beacon(self, envelope: Envelope, beacon: Beacon) -> None:
        if not beacon.term or self._office.leads or beacon.name == self._office.name:
            return
        if beacon.term != self._term:
            self._term, self._since, self._received, self._ahead = beacon.term, 0, bytearray(), {}
        if envelope.received_at - self._asked_at >= limits.BEACON_S / 2:
            self._hand_over()
            self._ask(envelope.received_at)

    def on_copy(self, envelope: Envelope, copy: Copy) -> None:
        if self._office.leads or copy.request != self._request():
            return
        if self._received and copy.upto != self._upto:
            self._received.clear()
            return
        self._upto = copy.upto
        self._received += copy.data
        if len(self._received) < copy.size:
            return self._ask(envelope.received_at)
        self._store_copy(msgpack.unpackb(self._received))
        self._since, self._received = copy.upto, bytearray()

    def _store_copy(self, rows: list[tuple[str, bytes, bytes | None]]) -> None:
        theirs: dict[bytes, Totals] = {} if self._since else {member: {} for member in self._store.keys(TALLIES)}
        for shelf, key, value in rows:
            if shelf == TALLIES.name and value:
                theirs[msgpack.unpackb(key)] = msgpack.unpackb(value)
            else:
                self._store.put_packed(shelf, key, value)
        for member, totals in theirs.items():
            self._ahead.pop(member, None)
            if ahead := self._tallies.take_leaders(member, totals):
                self._ahead[member] = ahead

    def _hand_over(self) -> None:
        tallies, room = [], HANDED_TOTALS
        for member, totals in self._ahead.items():
            tallies.append(MemberTally(member=member, totals=dict([*totals.items()][-room:])))
            if (room := room - len(totals)) <= 0:
                break
        if tallies:
            self._office.tell_the_others(Handover(tallies=tallies))

    def _request(self) -> CopyRequest:
        return CopyRequest(name=self._office.name, term=self._term, since=self._since, offset=len(self._received))

    def _ask(self, now: float) -> None:
        self._asked_at = now
        self._office.tell_the_others(self._request())
