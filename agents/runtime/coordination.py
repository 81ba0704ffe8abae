"""Puts a coordinator's terms, sessions and rounds on the driver."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from hushmatch.agents.config.base import CoordinatorConfig
from hushmatch.agents.runtime import store_files
from hushmatch.agents.runtime.disk import shortage
from hushmatch.agents.runtime.mirror import Mirror, Original
from hushmatch.agents.runtime.retention import Retention
from hushmatch.agents.runtime.revocation_file import RevocationFile
from hushmatch.agents.runtime.round_log import RoundLog
from hushmatch.agents.runtime.status import MarketStatus
from hushmatch.agents.runtime.wiring import Services, Wiring
from hushmatch.protocol.envelope import Envelope, read_commit
from hushmatch.protocol.errors import Revoked, Violation
from hushmatch.protocol.messages import Ack, Goodbye, Heartbeat, Hello, Inquiry, Refusal, RevocationList, Tally, Terms
from hushmatch.protocol.revocations import take_revocations
from hushmatch.protocol.rounds.chain import Chain
from hushmatch.protocol.rounds.coordinator import Rounds
from hushmatch.protocol.rounds.drafts import CoordinatorMarket
from hushmatch.protocol.sessions.coordinator import Members
from hushmatch.protocol.sessions.tallies import TALLIES, Tallies
from hushmatch.protocol.succession.messages import Beacon, Copy, CopyRequest, Handover
from hushmatch.protocol.succession.office import KNOWN, Known, Office

RECALLED_ROUNDS = 64


class Coordination:
    """A market is built on `members` and `office`, and then given to `run`."""

    def __init__(self, services: Services, config: CoordinatorConfig, terms: Terms | None) -> None:
        self._services, self._config, self._log = services, config, RoundLog(services.store)
        store, codec, out, host = services.store, services.codec, services.out, services.host
        self._chain, self._tallies = self._resume(), Tallies(partial(store.get, TALLIES), out)
        known = store.load(KNOWN) or Known()
        self.office = Office(config.name, known, self._chain, codec, services.connection, out, host.token)
        self.members = Members(codec, out, self._tallies, terms, host.wall_s)

    def run(
        self, market: CoordinatorMarket[Any], describe: Callable[[], dict[str, object]], learned: Collection[str] = ()
    ) -> Wiring:
        """`describe` adds the market's own figures to the status. Standbys are sent the shelves named in `learned`."""
        services, members, office, config = self._services, self.members, self.office, self._config
        codec, out, own_topic = services.codec, services.out, self._config.topics().probe
        self.rounds = rounds = Rounds(
            market,
            self._chain,
            self._log.append,
            members.is_only_one,
            self._config.deadline_s,
            codec,
            services.connection,
            out,
        )
        revocations = RevocationFile(config.revocations, codec, out, self._drop_revoked, bool(config.standby))
        retention = Retention(config, self._log, services.ledger.clock, out)

        def figures() -> dict[str, object]:
            return describe() | {"disk": shortage(config.store.parent), "revocations": revocations.unfiled()}

        self.status = MarketStatus(office, members, rounds, figures, services.host.wall_s, out)
        original = Original([TALLIES.name, *learned], office, self._chain, services.store)
        mirror = Mirror(office, self._tallies, services.store)
        members.on_departure.append(rounds.departed)
        office.on_term.append(self._change_term)
        office.on_rival.append(members.call_voters)
        revocations.tick(services.turns.now)
        return Wiring(
            handlers=[
                (Hello, self._on_hello),
                (Heartbeat, members.on_heartbeat),
                (Heartbeat, rounds.commits.on_heartbeat),
                (Goodbye, members.on_goodbye),
                (Tally, self._tallies.on_tally),
                (RevocationList, self._on_revocation_list),
                (Ack, rounds.on_ack),
                (Refusal, rounds.on_refusal),
                (Inquiry, self.status.on_inquiry),
                (Beacon, office.on_beacon),
                (Beacon, mirror.on_beacon),
                (CopyRequest, original.on_request),
                (Handover, self._tallies.on_handover),
                (Copy, mirror.on_copy),
            ],
            hears=[lambda topic: office.leads or topic == own_topic],
            admit=[members.admit],
            from_revoked=[members.from_revoked],
            unreadable=[members.unreadable],
            wills=[members.on_will],
            connected=[office.connected, members.connected, rounds.connected],
            echoed=[office.echoed, rounds.echoed],
            tick=[office.tick, revocations.tick, members.tick, self._tallies.tick, rounds.tick, retention.tick],
            step=[rounds.step],
            leave=[rounds.leave],
            busy=[rounds.busy],
        )

    def _on_hello(self, envelope: Envelope, hello: Hello) -> None:
        if self.office.may_welcome(envelope, hello):
            self.rounds.commits.on_hello(envelope, hello)
            self.members.on_hello(envelope, hello)

    def _change_term(self, term: bytes, now: float) -> None:
        if term:
            last = self._log.span()[1]
            self.rounds.commits.begin(self._log.last_commits(last - RECALLED_ROUNDS + 1, last))
            self.members.begin(term, self._services.host.number(52), now)
        else:
            self.rounds.term_ended(now)
            self.members.dismiss(now)
            self._tallies.forget()

    def _on_revocation_list(self, envelope: Envelope, revocations: RevocationList) -> None:
        if revocations.signed and take_revocations(self._services.codec, self._services.store, revocations.signed):
            self._services.out.note("has taken newer revocations from %s", envelope.sender.name)
            self._drop_revoked(envelope.received_at)

    def _drop_revoked(self, now: float) -> None:
        if (codec := self._services.codec).is_revoked(codec.me):
            raise Revoked(f"{self._config.name} has been revoked; enroll it again")
        self.members.drop_revoked(now)

    def _resume(self) -> Chain:
        if not (last_commit := self._log.last_commit()):
            return Chain()
        try:
            header = read_commit(last_commit, self._services.codec.me.sign_key)
        except Violation:
            raise store_files.of_another_key(self._log.store.path) from None
        return Chain(header.round, header.hash(), last_commit)
