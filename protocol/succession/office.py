"""Runs the table of succession for one coordinator."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from hushmatch.protocol import limits
from hushmatch.protocol.connection import Connection
from hushmatch.protocol.envelope import Codec, Envelope, read_commit
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.messages import Header, Hello, Message, RevocationList
from hushmatch.protocol.output import Output
from hushmatch.protocol.records import Record
from hushmatch.protocol.rounds.chain import Chain
from hushmatch.protocol.state_machine import StateMachine
from hushmatch.protocol.succession.messages import Beacon
from hushmatch.protocol.succession.table import SUCCESSION
from hushmatch.protocol.succession.term import number_of, read_term, term_after

ALONE_S = 0.02  # One that knows of no standby listens only about as long as a leader's answer would take.
PROBE_GAP_S = 2.5 * limits.BEACON_S  # A longer gap between echoes means that the link did not work all along.
LEAST_BEACON_GAP_S = 0.05


class Known(NamedTuple):
    """The latest term that this store has heard of, the last that it led, and whether it has heard another's beacon."""

    latest: bytes = b""
    led: bytes = b""
    has_company: bool = False


KNOWN = Record("agent", "terms", Known)


class Office:
    """`name` is the role, unless this was enrolled as a standby. `others` has when each of the others was last heard.

    `on_term` is told each term that this coordinator begins, and an empty one when that ends.
    """

    def __init__(
        self,
        name: str,
        known: Known,
        chain: Chain,
        codec: Codec,
        connection: Connection,
        out: Output,
        random_bytes: Callable[[int], bytes],
    ) -> None:
        is_standby = name != codec.me.name
        self.name, self.state = name, "standing by" if is_standby else "listening"
        self.others: dict[str, float] = {}
        self.on_term: list[Callable[[bytes, float], None]] = []
        self.on_rival: list[Callable[[float], None]] = []
        self._known = known._replace(has_company=known.has_company or is_standby)
        self._chain, self._codec, self._connection, self._out = chain, codec, connection, out
        self._random_bytes = random_bytes
        self._quiet_since, self._has_led = math.inf, False
        self._echoed_at = self._beacon_at = self._beaconed_at = -math.inf
        actions: dict[str, Callable[..., None]] = {
            "begin a term": partial(self._begin, False),
            "take over": partial(self._begin, True),
            "end its term": self._end,
            "stand by": lambda now: out.note("stands by, since another %s is ahead of it", codec.me.role),
            "call the voters": self._call_the_voters,
        }
        self._machine = StateMachine(SUCCESSION, "coordinator", actions)

    @property
    def leads(self) -> bool:
        return self.state == "leading"

    def tell_the_others(self, message: Message) -> None:
        """It comes back to this coordinator too."""
        codec = self._codec
        self._out.send_whole(codec.me.name, codec.seal(codec.peer(codec.credential), [message]))

    def may_welcome(self, envelope: Envelope, hello: Hello) -> bool:
        """Learn what a member knows. It proves only that a term once began, so this coordinator listens again."""
        try:
            term = read_term(hello.term, self._codec.me.sign_key) if hello.term else b""
        except Violation:
            return self.leads  # It followed this role's earlier key.
        if self.leads and term > self._chain.term:
            self._hear_of(term)
            text = "ends term %d, since %s has been in term %d"
            self._out.note(text, number_of(self._chain.term), envelope.sender.name, number_of(term))
            self._machine.fire(self, "a Hello with a later term", envelope.received_at)
        if (header := self._later_round(hello.last_commit)) and self.leads:
            text = "goes on from round %d, which %s knows; its own log has a gap before that"
            self._out.warn("gap", text, header.round, envelope.sender.name)
        return self.leads

    def on_beacon(self, envelope: Envelope, beacon: Beacon) -> None:
        if beacon.name == self.name:
            return
        now = self.others[beacon.name] = envelope.received_at
        self._hear_of(beacon.term, has_company=True)
        is_ahead = beacon.latest > self._known.latest and not self.leads
        if beacon.term and self.leads:
            later = beacon.term > self._chain.term
            self._machine.fire(self, "a later, live term" if later else "an earlier, live term", now)
        elif beacon.term:
            self._machine.fire(self, "a live term", now)
        elif is_ahead:  # It has learned more, so it should be the one to lead.
            self._machine.fire(self, "another knows a later term", now)
        if beacon.term or is_ahead:
            self._quiet_since = now
        self._later_round(beacon.last_commit)
        if beacon.revocations < self._codec.revocations.version:
            self.tell_the_others(RevocationList(signed=self._codec.signed_revocations))
        if self.leads:
            self._beacon_soon(max(now, self._beaconed_at + LEAST_BEACON_GAP_S))

    def connected(self, now: float) -> None:
        self._quiet_since = self._echoed_at = now
        self._beacon_soon(now)

    def echoed(self, sent_at: float, now: float) -> None:
        """An echo queues behind every beacon that the broker holds, so only then does silence mean anything."""
        if sent_at - self._echoed_at > PROBE_GAP_S:
            self._quiet_since = max(self._quiet_since, sent_at)
        self._echoed_at = max(self._echoed_at, sent_at)
        if not self.leads and sent_at - self._quiet_since >= self._patience_s() - 1e-6:
            self._machine.fire(self, "a short silence" if self.state == "listening" else "a long silence", now)

    def tick(self, now: float) -> None:
        if now >= self._beacon_at - 1e-6:
            self._beacon_at = now + limits.BEACON_S if self._known.has_company or not self.leads else math.inf
            if not self._connection.problem:
                self._send_beacon(now)
        self._out.wake_at(self._beacon_at)

    def _patience_s(self) -> float:
        if self.state == "standing by":
            return limits.TAKE_OVER_S
        return limits.LISTEN_S if self._known.has_company or self._has_led else ALONE_S

    def _send_beacon(self, now: float) -> None:
        chain, self._beaconed_at = self._chain, now
        revocations = self._codec.revocations.version
        self.tell_the_others(
            Beacon(
                name=self.name,
                term=chain.term,
                latest=self._known.latest,
                last_commit=chain.last_commit,
                revocations=revocations,
            )
        )
        if not self.leads:
            self._connection.probe(now)
            if now < (enough_at := self._quiet_since + self._patience_s()) - 1e-6:
                self._beacon_at = min(self._beacon_at, enough_at)

    def _beacon_soon(self, at: float) -> None:
        self._beacon_at = min(self._beacon_at, at)
        self._out.wake_at(self._beacon_at)

    def _later_round(self, signed_commit: bytes) -> Header | None:
        """Go on from a commit, if it is later than any known and this term has no record yet."""
        if not signed_commit or signed_commit == self._chain.last_commit or not self._chain.may_skip:
            return None
        try:
            header = read_commit(signed_commit, self._codec.me.sign_key)
        except Violation:
            return None
        return header if self._chain.skip_to(header, signed_commit) else None

    def _hear_of(self, term: bytes, has_company: bool = False) -> None:
        latest, led, had_company = self._known
        self._remember(Known(max(latest, term), led, had_company or has_company))

    def _remember(self, known: Known) -> None:
        if known != self._known:
            self._known = known
            self._out.writes.save(KNOWN, known)

    # Actions

    def _begin(self, takes_over: bool, now: float) -> None:
        term = term_after(self._known.latest, takes_over, self._random_bytes)
        self._remember(self._known._replace(latest=term, led=term))
        self._out.note("leads term %d, after round %d", number_of(term), self._chain.round)
        self._out.counters["terms"] += 1
        self._change(term, now)

    def _end(self, now: float) -> None:
        self._quiet_since, self._echoed_at, self._has_led = now, now, True
        self._change(b"", now)

    def _change(self, term: bytes, now: float) -> None:
        for listener in self.on_term:
            listener(term, now)
        self._chain.begin(term)
        self._beacon_soon(now)

    def _call_the_voters(self, now: float) -> None:
        for listener in self.on_rival:
            listener(now)
