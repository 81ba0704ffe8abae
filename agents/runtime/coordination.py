"""Puts a coordinator's sessions and rounds on the driver."""

import contextlib
from collections.abc import Callable
from typing import Any

from hushmatch.agents.config.base import CoordinatorConfig
from hushmatch.agents.errors import StorageError
from hushmatch.agents.runtime.revocation_file import RevocationFile
from hushmatch.agents.runtime.round_log import RoundLog
from hushmatch.agents.runtime.status import MarketStatus
from hushmatch.agents.runtime.wiring import Services, Wiring
from hushmatch.protocol.envelope import read_commit
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.messages import Ack, Goodbye, Heartbeat, Hello, Inquiry, Refusal, Terms
from hushmatch.protocol.records import Record
from hushmatch.protocol.rounds.chain import Chain
from hushmatch.protocol.rounds.coordinator import Rounds
from hushmatch.protocol.rounds.drafts import CoordinatorMarket
from hushmatch.protocol.sessions.coordinator import Members

RECALLED_ROUNDS = 64

BOOTS = Record("agent", "boot", int)


class Coordination:
    """A market is built on `members`, and then given to `run`."""

    def __init__(self, services: Services, config: CoordinatorConfig, terms: Terms | None) -> None:
        self._services, self._config = services, config
        boot = (services.store.load(BOOTS) or 0) + 1
        services.store.save(BOOTS, boot)
        self.members = Members(services.codec, services.out, boot, terms, services.host.wall_s)

    def run(self, market: CoordinatorMarket[Any], describe: Callable[[], dict[str, object]]) -> Wiring:
        """`describe` adds the market's own figures to the status."""
        services, members, log = self._services, self.members, RoundLog(self._services.store)
        codec, out = services.codec, services.out
        self.rounds = rounds = Rounds(
            market,
            self._resume(log),
            log.append,
            members.is_only_one,
            self._config.deadline_s,
            codec,
            services.connection,
            out,
        )
        self.status = MarketStatus(members, rounds, describe, services.host.wall_s, out)
        members.on_departure.append(rounds.departed)
        revocations = RevocationFile(self._config.revocations, codec, out, members.drop_revoked)
        revocations.tick(services.turns.now)
        return Wiring(
            handlers=[
                (Hello, members.on_hello),
                (Heartbeat, members.on_heartbeat),
                (Heartbeat, rounds.commits.on_heartbeat),
                (Goodbye, members.on_goodbye),
                (Ack, rounds.on_ack),
                (Refusal, rounds.on_refusal),
                (Inquiry, self.status.on_inquiry),
            ],
            admit=[members.admit],
            from_revoked=[members.from_revoked],
            unreadable=[members.unreadable],
            wills=[members.on_will],
            connected=[members.connected, rounds.connected],
            echoed=[rounds.echoed],
            tick=[revocations.tick, members.tick, rounds.tick],
            step=[rounds.step],
            leave=[rounds.leave],
            busy=[rounds.busy],
        )

    def recall_commits(self) -> None:
        """For a market that sends commits only to voters, who may have missed the last before a restart."""
        log = RoundLog(self._services.store)
        last = log.span()[1]
        for logged in log.rounds(last - RECALLED_ROUNDS + 1, last):
            with contextlib.suppress(Violation):  # Damage is for the audit to report.
                self.rounds.commits.recall(logged.signatures(), logged.round, logged.signed_commit)

    def _resume(self, log: RoundLog) -> Chain:
        if not (last_commit := log.last_commit()):
            return Chain()
        try:
            header = read_commit(last_commit, self._services.codec.me.sign_key)
        except Violation:
            raise StorageError(f"{log.store.path}: its last round was not signed with this agent's key") from None
        return Chain(header.round, header.hash(), last_commit)
