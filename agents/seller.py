"""The seller: ranks tasks, checks that each matching is stable as far as it is concerned, and delivers data."""

import asyncio
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hushmatch.agents import user_code
from hushmatch.agents.config import SellerConfig
from hushmatch.agents.config_file import ConfigSource
from hushmatch.agents.errors import ConfigError
from hushmatch.agents.host import Host
from hushmatch.agents.store import Urgency
from hushmatch.agents.task import Task, to_millionths
from hushmatch.agents.trade_records import body_of, market_of
from hushmatch.agents.user_code import Function
from hushmatch.agents.voter import Voter
from hushmatch.protocol import limits, transfer
from hushmatch.protocol.envelope import Envelope, Peer
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.messages import Fetch, Header, Proposal
from hushmatch.protocol.trading import Deliver, Listing, Preferences, Published, Receipt

Share = list[tuple[Published, Listing]]

MAX_UNANSWERED = 4096  # for one buyer
KEEP_OFFERING_S = 3600.0  # past the task's own deadline, in case the buyer was down
SLOWEST_RESEND_S = 8.0


@dataclass(slots=True, repr=False)
class Outgoing:
    """A delivery that its buyer has not answered."""

    credential: bytes
    commit: bytes
    round: int
    task: str
    name: str
    price: int
    data: bytes | None
    expires_s: float
    resend_at: float = -math.inf
    wait_s: float = limits.RESEND_S


class Seller(Voter[SellerConfig, Preferences, Share]):
    """`collectors` maps task names, best first, to functions from a `Task` to bytes, plain or async."""

    role = "seller"

    def __init__(
        self, config: ConfigSource, collectors: Mapping[str, Function] | None = None, *, host: Host | None = None
    ) -> None:
        super().__init__(config, host=host)
        self._collectors = user_code.gather(self.config, "collectors", self.config.collectors, collectors)
        if not self._collectors:
            raise ConfigError(
                f"{self.config.source}: collectors: a seller needs at least one; "
                'add a line such as  load = ["cat", "/proc/loadavg"]  under [collectors]'
            )

    def prefer(
        self, tasks: Sequence[str] | None = None, *, min_price: float | None = None, capacity: int | None = None
    ) -> None:
        """Change what this seller accepts, from the next round on. `tasks` holds names or "BUYER/NAME", best first."""
        self.check_running()
        assert self.standing
        if isinstance(tasks, str):
            raise TypeError("tasks must be a list of names")
        for name in tasks or ():
            if name not in self._collectors and name.partition("/")[2] not in self._collectors:
                raise ValueError(f"{self.name} has no collector for {name!r}")
        self._prefer(
            self.standing.tasks if tasks is None else list(tasks),
            self.standing.min_price if min_price is None else to_millionths(min_price),
            self.standing.capacity if capacity is None else capacity,
        )
        self.wake()

    def _prefer(self, tasks: list[str], min_price: int, capacity: int) -> None:
        self.stand(
            Preferences(version=0, salt=self.host.token(32), tasks=tasks, min_price=min_price, capacity=capacity)
        )

    def restore(self) -> None:
        super().restore()
        self._outgoing = {id: Outgoing(*fields) for id, fields in self.store.items("outgoing")}
        self._owed = Counter(outgoing.credential for outgoing in self._outgoing.values())
        self._collecting = 0
        self._last_id = self.host.number(52)
        self._prefer(list(self._collectors), to_millionths(self.config.min_price), self.config.capacity)

    def check(self, proposal: Proposal) -> tuple[Share, Mapping[str, int]] | None:
        market = market_of(proposal)
        if (number := market.seller_numbers.get(self.name)) is None:
            return None
        committed_to = market.roster.commitments[number]
        preferences = next((p for p in self.recent_inputs() if p.commitment() == committed_to), None)
        if preferences is None:
            raise Violation("input", "the record does not hold this seller's preferences")
        share = [market.tasks[task] for task in market.check_seller(body_of(market, proposal), number, preferences)]
        for buyer, _ in share:
            peer = self.codec.peer(buyer.credential)
            if (peer.role, peer.name) != ("buyer", buyer.buyer):
                raise Violation("record", f"the credential shown for {buyer.buyer} is not that buyer's")
        return share, {}

    def act(self, header: Header, share: Share, signed_commit: bytes) -> None:
        for buyer, listing in share:
            if self._owed[buyer.credential] >= MAX_UNANSWERED:
                self.warn(f"owed {buyer.buyer}", "sends %s nothing more until it answers what it has", buyer.buyer)
            elif not self.codec.is_revoked(self.codec.peer(buyer.credential)):
                self._owed[buyer.credential] += 1
                self._collecting += 1
                self.spawn(self._collect(buyer, listing, header.round, signed_commit))

    async def _collect(self, buyer: Published, listing: Listing, round: int, signed_commit: bytes) -> None:
        data = None
        try:
            task = Task.listed(listing, buyer.buyer)
            collector = self._collectors.get(f"{buyer.buyer}/{listing.name}") or self._collectors[listing.name]
            async with asyncio.timeout(task.deliver_within_s):
                data = user_code.as_payload(await self.workers.call(collector, task), "a collector's result")
        except (Exception, asyncio.CancelledError) as error:
            if not self.running:
                raise
            self.counters["collector_errors"] += 1
            self.warn(
                f"collector {listing.name}",
                "has a collector for %r that failed: %s",
                listing.name,
                user_code.describe(error),
            )
        self._collecting -= 1
        self._last_id += 1
        expires_s = self.ledger.clock.save() + listing.deliver_ms / 1000 + KEEP_OFFERING_S
        fields = buyer.credential, signed_commit, round, listing.id, listing.name, listing.price, data, expires_s
        self.store.put("outgoing", self._last_id, fields, Urgency.WRITTEN)
        self._outgoing[self._last_id] = Outgoing(*fields)
        self._offer(self._last_id)
        self.wake()

    def _offer(self, id: int) -> None:
        outgoing = self._outgoing[id]
        outgoing.resend_at = self.loop.time() + outgoing.wait_s
        outgoing.wait_s = min(1.5 * outgoing.wait_s, SLOWEST_RESEND_S)
        data = outgoing.data or b""
        inline = transfer.inline(data)
        deliver = Deliver(
            id=id, commit=outgoing.commit, task=outgoing.task, failed=outgoing.data is None, size=len(data), data=inline
        )
        self.send(self.codec.peer(outgoing.credential), deliver, len(inline))

    def _owed_to(self, buyer: Peer, id: int) -> Outgoing | None:
        outgoing = self._outgoing.get(id)
        return outgoing if outgoing and outgoing.credential == buyer.credential else None

    def on_fetch(self, envelope: Envelope, fetch: Fetch) -> None:
        if outgoing := self._owed_to(envelope.sender, fetch.id):
            self.send_chunks(envelope.sender, fetch, outgoing.data or b"")

    def on_receipt(self, envelope: Envelope, receipt: Receipt) -> None:
        stored = set(receipt.stored)
        for id in (*receipt.stored, *receipt.refused):
            if outgoing := self._owed_to(envelope.sender, id):
                self._drop(id)
                if id in stored:
                    self.counters["deliveries"] += 1
                    self.ledger.receipt(
                        outgoing.round, envelope.sender.name, outgoing.task, outgoing.name, 1, outgoing.price
                    )

    def _drop(self, id: int) -> None:
        self._owed[self._outgoing.pop(id).credential] -= 1
        self.store.delete("outgoing", id, Urgency.WRITTEN)

    def tick(self) -> None:
        clock_s = self.ledger.clock.now_s()
        for id, outgoing in list(self._outgoing.items()):
            if outgoing.expires_s < clock_s or self.codec.is_revoked(self.codec.peer(outgoing.credential)):
                self._drop(id)
            elif outgoing.resend_at <= self.now and not self.link_problem:
                self._offer(id)
        super().tick()

    def busy(self) -> bool:
        """Wait for collectors, and for receipts that should be on their way."""
        return bool(self._collecting) or any(o.wait_s <= 1.5 * limits.RESEND_S for o in self._outgoing.values())
