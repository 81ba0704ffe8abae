"""Replays a coordinator's log: the chain, every signature, and every outcome worked out afresh."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

from hushmatch.agents.config.base import AgentConfig, CoordinatorConfig
from hushmatch.agents.config.file import load_config
from hushmatch.agents.errors import ConfigError, StorageError
from hushmatch.agents.runtime.checkpoints import Checkpoint, Pruner
from hushmatch.agents.runtime.pruning import CHECKPOINT
from hushmatch.agents.runtime.round_log import LoggedRound, RoundLog
from hushmatch.agents.runtime.store import Store
from hushmatch.agents.site import Site
from hushmatch.lab.audits.continuity import Continuity
from hushmatch.lab.audits.trades import TradeAudit, Voters
from hushmatch.lab.audits.version_1 import Selection
from hushmatch.protocol.envelope import read_commit
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.hashing import NOTHING, digest
from hushmatch.protocol.identity import Credential, verify
from hushmatch.protocol.messages import Header
from hushmatch.protocol.offloading.messages import OffloadBody, OffloadRoster
from hushmatch.protocol.offloading.passes import Fleet
from hushmatch.protocol.rounds.history import FOLLOWED, FORKS
from hushmatch.protocol.sessions.coordinator import CREDENTIALS
from hushmatch.protocol.succession.office import KNOWN, Known
from hushmatch.protocol.topics import BROADCAST, COORDINATOR, VOTERS
from hushmatch.protocol.values import parse, unpack, validate


@dataclass(frozen=True)
class Verdict:
    zone: str
    coordinator: str
    first_round: int
    last_round: int
    bad_round: int | None = None
    problem: str | None = None
    gaps: list[str] = field(default_factory=list)  # These lie between terms, overlaps among them, and prove nothing.
    pruned_by: Pruner | None = None


class LogAudit:
    def __init__(self, config: AgentConfig, store: Store) -> None:
        self._me, self._site_key = config.identity.codec().me, config.identity.site_key
        self.log = RoundLog(store)
        self.pruned_by: Pruner | None = None
        self._fleet = lru_cache(8)(lambda hash: Fleet(parse(OffloadRoster, self._roster(hash))))
        self._trades = TradeAudit(self.log, self._roster, self._has_waived)
        self._keys: defaultdict[tuple[str, str], list[bytes]] = defaultdict(list)

    def run(
        self, witnessed: Sequence[tuple[str, bytes]] = (), progress: Callable[[int, int], None] = lambda *_: None
    ) -> Verdict:
        """`witnessed` holds commits that members kept, read before this call. They expose a log that was cut short."""
        me, last = self._me, self.log.span()[1]
        first, chain = 1, Continuity(0, NOTHING)
        try:
            checkpoint = self._checkpoint()
            first, last = checkpoint.round + 1, max(last, checkpoint.round)
            chain = Continuity(checkpoint.round, checkpoint.record)
            self._read_credentials()
            for name, signed in witnessed:
                chain.witness(name, read_commit(signed, me.sign_key), signed)
            for logged in self.log.rounds(first, last):
                chain.reach(header := self._header(logged))
                self._check(logged, header)
                chain.take(header)
                progress(logged.round - first + 1, last - first + 1)
            if chain.round < last or 0 < checkpoint.round == chain.round:
                raise Violation("missing", "the round is not in the log")
            chain.end((self.log.store.load(KNOWN) or Known()).led)
        except (Violation, StorageError) as error:
            return Verdict(me.zone, me.role, first, last, chain.round + 1, str(error), chain.gaps)
        return Verdict(me.zone, me.role, first, last, gaps=chain.gaps)

    def header(self, round: int) -> Header:
        return read_commit(next(self.log.rounds(round, round)).signed_commit, self._me.sign_key)

    def _checkpoint(self) -> Checkpoint:
        if not (signed := self.log.store.load(CHECKPOINT)):
            return Checkpoint(coordinator=self._me.sign_key, round=0, record=NOTHING)
        checkpoint, self.pruned_by = Checkpoint.read(signed, self._site_key, self._me.sign_key)
        return checkpoint

    def _read_credentials(self) -> None:
        for _, signed in self.log.store.items(CREDENTIALS):
            if (credential := Credential.read(signed, self._site_key)).zone == self._me.zone:
                self._keys[credential.role, credential.name].append(credential.sign_key)

    def _header(self, logged: LoggedRound) -> Header:
        if not all(isinstance(part, bytes) for part in (logged.signed_commit, logged.body, logged.acks)):
            raise Violation("malformed", "the stored round is damaged")
        header = read_commit(logged.signed_commit, self._me.sign_key)
        if header.round != logged.round:
            raise Violation("chain", "it does not follow the round before")
        return header

    def _check(self, logged: LoggedRound, header: Header) -> None:
        if digest("body", logged.body) != header.body:
            raise Violation("record", "its inputs are not those that were signed")
        voters = (self._offloading if self._me.role == "manager" else self._trades.check)(header, logged.body)
        record, acks = header.hash(), logged.signatures()
        if len(acks) != len(voters):
            raise Violation("unacknowledged", "it does not have one acknowledgement from each voter")
        for voter in voters:
            if not any(_signs(key, "ack", record, acks.get(voter[1])) for key in self._keys[voter]):
                raise Violation("unacknowledged", f"{voter[1]} did not acknowledge it")

    def _offloading(self, header: Header, body: bytes) -> Voters:
        if isinstance(fields := unpack(body), dict) and "free" in fields:
            return [
                ("supplier", name) for name in validate(Selection, fields).check(header, self._roster(header.roster))
            ]
        fleet = self._fleet(header.roster)
        fleet.check(header, validate(OffloadBody, fields))
        return [("supplier", offer.supplier) for offer in fleet.roster.offers]

    def _has_waived(self, seller: str, commitment: bytes, waiver: bytes) -> bool:
        return any(_signs(key, "waiver", commitment, waiver) for key in self._keys["seller", seller])

    def _roster(self, hash: bytes) -> bytes:
        if not isinstance(roster := self.log.input(hash), bytes) or digest("roster", roster) != hash:
            raise Violation("record", "its roster is missing or altered")
        return roster


def audit_site(site: Site, progress: Callable[[int, int], None] = lambda *_: None) -> list[Verdict]:
    return [audit_log(site, config, progress) for config in coordinators(site)]


def audit_log(site: Site, config: CoordinatorConfig, progress: Callable[[int, int], None] = lambda *_: None) -> Verdict:
    if not Store.has_existed(config.store):
        return Verdict(config.topics().zone, config.name, 1, 0)
    witnessed = list(_witnessed(site, config))
    with contextlib.closing(Store.inspect(config.store)) as store:
        while True:
            checkpoint = store.load(CHECKPOINT)
            verdict = (audit := LogAudit(config, store)).run(witnessed, progress)
            # A running coordinator may have pruned the rounds that were about to be read.
            if not verdict.problem or store.load(CHECKPOINT) == checkpoint:
                return replace(verdict, coordinator=config.name, pruned_by=audit.pruned_by)


def coordinators(site: Site) -> list[CoordinatorConfig]:
    """Every coordinator, and those of its standbys that have run on this machine."""
    paths = (
        path
        for zone in site.zones()
        for role in BROADCAST
        for path in dict.fromkeys([site.path(role, zone), *site.coordinator_paths(role, zone)])
    )
    configs = [config for path in paths if isinstance(config := load_config(path), CoordinatorConfig)]
    return [config for config in configs if not config.standby or Store.has_existed(config.store)]


def _witnessed(site: Site, coordinator: AgentConfig) -> Iterator[tuple[str, bytes]]:
    """The last commits, and proofs of forks, of those voters whose stores are on this machine."""
    me = coordinator.identity.codec().me
    for agent in site.register():
        if agent.zone == me.zone and agent.role in VOTERS and COORDINATOR[agent.role] == me.role:
            with (
                contextlib.suppress(ConfigError, StorageError),
                contextlib.closing(Store.inspect(load_config(site.path(agent.name)).store)) as store,
            ):
                credential, last, _ = store.load(FOLLOWED) or (b"", b"", b"")
                commits = [last] if last and credential == coordinator.identity.credential else []
                yield from ((agent.name, commit) for commit in (*commits, *(store.get(FORKS, me.sign_key) or ())))


def _signs(key: bytes, purpose: str, data: bytes, signature: object) -> bool:
    with contextlib.suppress(Violation):
        if isinstance(signature, bytes) and len(signature) == 64:
            verify(key, purpose, data, signature)
            return True
    return False
