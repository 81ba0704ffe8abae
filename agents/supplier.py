"""The supplier: offers its servers, re-runs each round's selection, runs tasks, and releases noised outcomes."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING

from hushmatch.agents import user_code
from hushmatch.agents.config import SupplierConfig
from hushmatch.agents.config_file import ConfigSource
from hushmatch.agents.errors import ConfigError
from hushmatch.agents.host import Host
from hushmatch.agents.jobs import Job, Jobs, LiveServer
from hushmatch.agents.reporter import Reporter
from hushmatch.agents.task import to_millionths
from hushmatch.agents.user_code import Function
from hushmatch.agents.voter import Voter
from hushmatch.mechanisms.noise import to_milli
from hushmatch.mechanisms.outcomes import BlockKey, price_reward, reliability_reward
from hushmatch.protocol import limits
from hushmatch.protocol.envelope import Envelope
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.messages import Call, Chunk, Fetch, Header, Proposal, Terms
from hushmatch.protocol.offloading import (
    NO_TABLE,
    Decline,
    Done,
    Entry,
    Filed,
    Offer,
    OffloadBody,
    OffloadRoster,
    Poll,
    Server,
    Tasks,
)
from hushmatch.protocol.selection import Fleet
from hushmatch.protocol.values import parse

if TYPE_CHECKING:
    from hushmatch.agents.bidder import Bidder

Share = tuple[list[Entry], dict[str, int]]  # this supplier's entries, and the round's epochs

TICK_S = 0.25
SWEEP_S = 2.0


class Supplier(Voter[SupplierConfig, Offer, Share]):
    """`handlers` maps each kind of task to a function from bytes to bytes, plain or async."""

    role = "supplier"

    def __init__(
        self, config: ConfigSource, handlers: Mapping[str, Function] | None = None, *, host: Host | None = None
    ) -> None:
        super().__init__(config, host=host)
        shared = user_code.gather(self.config, "handlers", self.config.handlers, handlers)
        self._handlers_by_server: dict[str, dict[str, Function]] = {}
        for number, server in enumerate(self.config.servers, 1):
            key = f"servers[{number}]"
            own = shared | user_code.gather(self.config, f"{key}.handlers", server.handlers, None)
            if missing := [kind for kind in server.kinds or () if kind not in own]:
                raise ConfigError(
                    f"{self.config.source}: {key}.kinds: {missing[0]!r} has no handler; add it to [handlers]"
                )
            if not own or len(own) > limits.MAX_KINDS:
                raise ConfigError(
                    f"{self.config.source}: handlers: a supplier needs 1 to {limits.MAX_KINDS}; "
                    'add a line such as  gzip = ["gzip"]  under [handlers]'
                )
            self._handlers_by_server[server.name] = own if server.kinds is None else {k: own[k] for k in server.kinds}

    def restore(self) -> None:
        super().restore()
        servers = {
            server.name: LiveServer(
                server.name, server.slots, to_millionths(server.price), self._handlers_by_server[server.name]
            )
            for server in self.config.servers
        }
        self._jobs = Jobs(self, servers, self._started, self._finished)
        self._epsilon_milli = to_milli(self.config.epsilon)
        self._reporter = Reporter(self.store, self.ledger, self.noise, self.host, self._epsilon_milli)
        self._bidder: Bidder | None = None
        self._roster: tuple[bytes, Fleet, dict[str, int]] | None = None
        self._reported_at = self._swept_at = -math.inf

    def joined(self, terms: Terms | None) -> None:
        if terms is None:
            raise Violation("malformed", "the manager sent no terms")
        self.require_consent(terms, self.config.policy)
        if terms.bidding and not self._bidder:
            from hushmatch.agents.bidder import Bidder

            self._bidder = Bidder(self.config, terms, self.store, self.host)
            self.ledger.unbounded()
        self._terms, self._roster, self._reported_at = terms, None, -math.inf
        offered = []
        for server in self._jobs.servers.values():
            kinds = [kind for kind in server.handlers if server.price <= terms.of(kind).max_price]
            if dear := server.handlers.keys() - kinds:
                self.warn(
                    server.name,
                    "does not offer %s on %s: its price is above the manager's max_price",
                    sorted(dear),
                    server.name,
                )
            offered.append(Server(name=server.name, kinds=kinds))
        self.standing = None
        super().joined(terms)
        self.stand(Offer(version=0, servers=offered))

    def free(self) -> dict[str, int]:
        return {name: server.free for name, server in self._jobs.servers.items()}

    # Rounds

    def on_call(self, envelope: Envelope, call: Call) -> None:
        if self._bidder and self._terms.bidding and self.standing:
            servers_for = defaultdict(list)
            for server in self.standing.servers:
                for kind in server.kinds if self._jobs.servers[server.name].free else ():
                    servers_for[kind].append(server.name)
            self.tell(self._bidder.bids(call, servers_for))
        super().on_call(envelope, call)

    def check(self, proposal: Proposal) -> tuple[Share, Mapping[str, int]] | None:
        if not self._roster or self._roster[0] != proposal.roster:
            fleet = Fleet(parse(OffloadRoster, proposal.roster))
            mine = [offer for offer in fleet.roster.offers if offer.supplier == self.name]
            if not mine or not self.standing:
                return None
            if len(mine) > 1 or mine[0].servers != self.standing.servers or mine[0].owner != self.codec.me.owner:
                raise Violation("input", "the record does not hold this supplier's offer")
            numbers = {server.name: fleet.numbers[self.name, server.name] for server in mine[0].servers}
            self._roster = proposal.roster, fleet, numbers
        _, fleet, numbers = self._roster
        body = parse(OffloadBody, proposal.body)
        entries = [entry for entry in fleet.check(proposal.header, body) if entry.supplier == self.name]
        if {name: body.free[number] for name, number in numbers.items()} not in self.recent_allowances():
            raise Violation("input", "the record does not hold this supplier's free slots")
        if self._bidder and self._terms.bidding:
            self._bidder.check(body, numbers)
        taken: Counter[str] = Counter()
        for entry in entries:
            taken[entry.server] += len(entry.ids)
        return (entries, body.epochs), taken

    def act(self, header: Header, share: Share, signed_commit: bytes) -> None:
        entries, epochs = share
        for kind, epoch in epochs.items():
            if self._reporter.note_epoch(kind, epoch, self.now, self._terms.of(kind)):
                self.tick_in(self._reporter.next_release_at() - self.now)
        for entry in entries:
            self._jobs.grant(header.round, entry)

    # Tasks

    def on_tasks(self, envelope: Envelope, tasks: Tasks) -> None:
        self._jobs.receive(envelope.sender, self.settle(tasks.commit).round, tasks)

    def on_poll(self, envelope: Envelope, poll: Poll) -> None:
        self._jobs.report(envelope.sender, self.settle(poll.commit).round, poll.ids)

    def on_chunk(self, envelope: Envelope, chunk: Chunk) -> None:
        self._jobs.receive_chunk(envelope.sender, chunk)

    def on_fetch(self, envelope: Envelope, fetch: Fetch) -> None:
        self._jobs.serve(envelope.sender, fetch)

    def on_decline(self, envelope: Envelope, decline: Decline) -> None:
        self._jobs.drop(envelope.sender.name, decline.ids, only_granted=True)

    def on_done(self, envelope: Envelope, done: Done) -> None:
        self._jobs.drop(envelope.sender.name, done.ids)

    # Learning

    def _started(self, jobs: list[Job]) -> None:
        if self._terms.bidding:
            return
        alike: defaultdict[tuple[int, int, LiveServer], list[Job]] = defaultdict(list)
        for job in jobs:
            alike[id(job.entry), job.epsilon_milli, job.server].append(job)
        for (_, device_milli, server), same in alike.items():
            entry = same[0].entry
            if device_milli and entry.table != NO_TABLE:
                key = BlockKey(
                    entry.kind, server.name, entry.table, entry.label, min(device_milli, self._epsilon_milli)
                )
            else:
                key = BlockKey(entry.kind, server.name, NO_TABLE, 0, self._epsilon_milli)
            filling = self._reporter.enter(
                key, self._terms.of(entry.kind), server.price, {job: job.began_at for job in same}
            )
            for job in same:
                job.filling = filling

    def _finished(self, job: Job) -> None:
        failed, now = job.state == "failed", self.loop.time()
        if failed and not job.wanted:  # the device gave up, which says nothing against the server
            return
        if job.filling:
            self._reporter.finish(job.filling, job, now, failed)
        elif self._bidder:
            terms = self._terms.of(job.entry.kind)
            reliability = 0.0 if failed else reliability_reward(now - job.granted_at, terms)
            self._bidder.observe(
                job.entry.kind, job.entry.label, job.server.name, price_reward(job.server.price, terms), reliability
            )

    def on_filed(self, envelope: Envelope, filed: Filed) -> None:
        if self._reporter.filed(filed.id):
            self._reported_at = -math.inf

    # Time

    def tick(self) -> None:
        self._jobs.expire_leases()
        self._jobs.downloads.retry(self.now)
        self._reporter.release(self.now)
        if self.now - self._swept_at >= SWEEP_S:
            self._swept_at = self.now
            self._jobs.sweep()
            if self._bidder:
                self._bidder.save()
        super().tick()
        self.tick_in(min(TICK_S if self._jobs.accounts else math.inf, self._reporter.next_release_at() - self.now))

    def step(self) -> None:
        self._jobs.flush()
        self.update_allowance()
        if (
            self._reporter.unfiled
            and self.session
            and self.now - self._reported_at >= limits.RESEND_S
            and not self.leaving
        ):
            self._reported_at = self.now
            self.tell(self._reporter.unfiled[0][1])

    def busy(self) -> bool:
        if self._bidder:
            self._bidder.save()
        return any(server.occupied for server in self._jobs.servers.values())
