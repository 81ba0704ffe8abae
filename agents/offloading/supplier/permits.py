"""Decides whether a device's pass holds at this supplier. That needs no manager, and no hub."""

from bisect import bisect_right
from collections import defaultdict, deque
from typing import NamedTuple

from hushmatch.agents.runtime.clock import Clock
from hushmatch.agents.runtime.store import Store
from hushmatch.protocol import limits
from hushmatch.protocol.envelope import Codec, Envelope
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.gossip import Gossip
from hushmatch.protocol.hashing import root_from
from hushmatch.protocol.identity import verify
from hushmatch.protocol.messages import Header
from hushmatch.protocol.offloading.jobs import Permit
from hushmatch.protocol.offloading.messages import Tasks, Ticket
from hushmatch.protocol.records import Record
from hushmatch.protocol.rounds.history import History

MARK_EVERY_S = 600.0
REMEMBERED_VOTES = 4096
REMEMBERED_PERMITS, REMEMBERED_FOR_A_DEVICE = 30_000, 32  # A device is asked to show one that was forgotten.


class Votes(NamedTuple):
    """When this supplier voted on a manager's rounds, noted now and then. A round dates from the last one up to it."""

    manager: bytes
    rounds: list[tuple[bytes, int]]  # Each is a term and a round in it.
    clocks_s: list[float]


VOTES = Record("supplier", "votes", Votes)


class Permits:
    """A ticket carries this supplier's own acknowledgement, which shows that it once checked the record."""

    def __init__(self, codec: Codec, history: History, gossip: Gossip, clock: Clock, store: Store) -> None:
        self._codec, self._history, self._gossip, self._clock, self._store = codec, history, gossip, clock, store
        self._votes = store.load(VOTES) or Votes(b"", [], [])
        self._recent: dict[bytes, float] = {}  # These are the latest records voted on, and when.
        self._permits: dict[tuple[bytes, bytes], Permit] = {}
        self._latest: defaultdict[bytes, deque[tuple[bytes, bytes]]] = defaultdict(deque)  # These are by device.
        self._used: dict[tuple[bytes, bytes], float] = {}

    def any_may_hold(self) -> bool:
        return bool(self._votes.clocks_s) and self._clock.now_s() - self._votes.clocks_s[-1] < limits.PASS_S

    def voted(self, header: Header, manager: bytes) -> None:
        now_s = self._recent[header.hash()] = self._clock.now_s()
        if len(self._recent) > REMEMBERED_VOTES:
            self._recent = dict(list(self._recent.items())[REMEMBERED_VOTES // 2 :])
        if self._votes.manager != manager:
            self._votes, self._permits = Votes(manager, [], []), {}
        _, rounds, clocks_s = self._votes
        round = header.term, header.round
        if not rounds or (now_s - clocks_s[-1] >= MARK_EVERY_S and round >= rounds[-1]):
            kept = bisect_right(clocks_s, now_s - limits.PASS_S)
            self._votes = Votes(manager, [*rounds[kept:], round], [*clocks_s[kept:], self._clock.save()])
            self._store.save(VOTES, self._votes)

    def permit(self, envelope: Envelope, tasks: Tasks) -> Permit | None:
        key, manager = (envelope.sender.sign_key, tasks.under), self._history.trusted
        if not manager or manager.sign_key != self._votes.manager:
            raise Violation("pass", "its manager is not one that this supplier follows")
        if (permit := self._permits.get(key)) is None:
            if not tasks.ticket:
                return None
            self._remember(key, permit := self._verified(envelope, tasks.under, tasks.ticket))
        if tasks.ticket:
            self._gossip.compare(envelope, permit.granted.revocations)
        if self._clock.now_s() >= permit.until_s:
            raise Violation("pass", "it has run out")
        if permit.granted.once and (key in self._used or len(tasks.ids) > 1):
            raise Violation("pass", "it is good for one task")
        return permit

    def use_up(self, device: bytes, permit: Permit) -> None:
        """Note that a pass for one task has had it."""
        now_s = self._clock.now_s()
        while self._used and self._used[oldest := next(iter(self._used))] <= now_s:
            del self._used[oldest]
        self._used[device, permit.granted.id] = permit.until_s

    def _remember(self, key: tuple[bytes, bytes], permit: Permit) -> None:
        if len(self._permits) >= REMEMBERED_PERMITS:
            self._permits = dict(list(self._permits.items())[REMEMBERED_PERMITS // 2 :])
            self._latest.clear()
        self._permits[key] = permit
        (latest := self._latest[key[0]]).append(key)
        if len(latest) > REMEMBERED_FOR_A_DEVICE:
            self._permits.pop(latest.popleft(), None)

    def _verified(self, envelope: Envelope, id: bytes, ticket: Ticket) -> Permit:
        granted, (header, record) = ticket.granted, self._history.verified(ticket.commit)
        if (granted.device, granted.id) != (envelope.sender.name, id) or root_from(
            granted.leaf(), ticket.proof
        ) != header.outcome:
            raise Violation("pass", "it is not this device's, or not part of the committed round")
        if (voted_s := self._recent.get(record)) is None:
            verify(self._codec.me.sign_key, "ack", record, ticket.ack)
            mark = bisect_right(self._votes.rounds, (header.term, header.round))
            if granted.once or not mark:  # Which of those have been used is not stored.
                raise Violation("pass", "it has run out")
            voted_s = self._votes.clocks_s[mark - 1]
        return Permit(granted, header.round, voted_s + (limits.SINGLE_PASS_S if granted.once else limits.PASS_S))
