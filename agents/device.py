"""The device: asks for servers under a noised label, checks its entry in each round, and sends its tasks."""

import asyncio
import contextlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

from hushmatch.agents import errors
from hushmatch.agents.batching import batches
from hushmatch.agents.config import DeviceConfig
from hushmatch.agents.labeller import Label, Labeller
from hushmatch.agents.member import Member
from hushmatch.agents.offload_log import OffloadLog
from hushmatch.agents.offloads import REFUSALS, Grant, Offload, Result
from hushmatch.agents.user_code import as_payload
from hushmatch.mechanisms.grid import Context
from hushmatch.mechanisms.noise import to_milli
from hushmatch.mechanisms.outcomes import price_reward, reliability_reward
from hushmatch.protocol import limits, offloading, transfer
from hushmatch.protocol.envelope import Envelope, Peer
from hushmatch.protocol.errors import HushmatchError, Violation
from hushmatch.protocol.hashing import root_from
from hushmatch.protocol.messages import Chunk, Fetch, Terms
from hushmatch.protocol.offloading import Ask, Assignment, Entry, Failure, Progress, Results, Table, Waiting
from hushmatch.protocol.values import Secret

__all__ = ["Device", "Result"]

MAX_PENDING = 100_000
TICK_S = 0.125
MANAGER_SILENT_S = 4 * limits.RESEND_S


class Device(Member[DeviceConfig]):
    role = "device"
    heartbeat_s = limits.DEVICE_HEARTBEAT_S
    _next_deadline_at: float

    @property
    def epsilon_spent(self) -> float:
        """Over the device's whole life. Infinite once it has taken part in a bidding policy."""
        if not hasattr(self, "ledger"):
            raise errors.Stopped(f"{self.name} has not been started; `hushmatch budget` reads a ledger at rest")
        return math.inf if self.ledger.totals.unbounded else self.ledger.totals.epsilon_milli / 1000

    async def offload(
        self,
        kind: str,
        data: bytes,
        context: Context | None = None,
        *,
        deadline_s: float | None = None,
        min_score: float | None = None,
        local: Callable[[bytes], Any] | None = None,
    ) -> Result:
        """Run a task on the best server on offer, or raise a specific error by the deadline.

        With no context, here or in the config, the last label is used and nothing is spent. An offer that scores
        below `min_score` is declined: `local` then runs instead, or `Declined` is raised.
        """
        self.check_running()
        config = self.config
        if not (type(kind) is str and 0 < len(kind) <= 100):
            raise errors.UnknownKind("a kind of task is named by 1 to 100 characters")
        deadline_s = config.deadline_s if deadline_s is None else deadline_s
        if not 0 < deadline_s <= limits.MAX_DEADLINE_S:
            raise ValueError(f"deadline_s must be above 0 and at most {limits.MAX_DEADLINE_S:g}")
        if len(self._offloads) >= MAX_PENDING:
            raise errors.Busy(f"{self.name} already has {MAX_PENDING:,} offloads in flight")
        data = as_payload(data, "a task")
        context = config.context if context is None else context
        if self._log and context is not None:
            context = self._labeller.grid.in_order(context)
        cell = None if context is None else self._labeller.grid.cell(context)
        self._last_id += 1
        least = config.min_score if min_score is None else min_score
        offload = Offload(
            self._last_id, kind, data, cell, least, self.loop.time() + deadline_s, self.loop.create_future()
        )
        if self._log and context is not None:
            offload.context = Secret(context)
        self._offloads[offload.id] = self._unsent[offload.id] = offload
        if offload.deadline_at < self._next_deadline_at:
            self._next_deadline_at = offload.deadline_at
            self.tick_in(min(deadline_s, TICK_S))
        self.wake()
        try:
            return await offload.future
        except errors.Declined:
            if local is None:
                raise
        finally:
            if offload.id in self._offloads:  # the caller was cancelled
                self._forget(offload)
        try:
            async with asyncio.timeout_at(offload.deadline_at) as limit:
                return Result(as_payload(await self.workers.call(local, data), "a result"), None, None, 0.0)
        except TimeoutError:
            if limit.expired():
                raise errors.DeadlineExceeded(f"the local function for {kind!r} passed the deadline") from None
            raise

    def restore(self) -> None:
        super().restore()
        self._labeller = Labeller(self.config, self.store, self.ledger, self.noise, self.tell)
        self._log = OffloadLog(self.config.log, self._labeller.grid) if self.config.log else None
        self._terms: Terms | None = None
        self._last_id = self.host.number(52)
        self._offloads: dict[int, Offload] = {}
        self._unsent: dict[int, Offload] = {}  # not yet asked for, or to be asked for again
        self._waiting: dict[int, Offload] = {}  # asked for, and not yet granted
        self._grants: dict[tuple[Peer, int, str], Grant] = {}
        self._over: defaultdict[Peer, list[int]] = defaultdict(list)
        self._downloads = transfer.Downloads[Peer](self.send)
        self._reasons: dict[str, str] = {}
        self._repeat_at = self._next_deadline_at = math.inf
        self._unanswered_since = math.inf

    def joined(self, terms: Terms | None) -> None:
        if terms is None:
            raise Violation("malformed", "the manager sent no terms")
        self.require_consent(terms, self.config.policy)
        if terms.bidding:
            self.ledger.unbounded()
        self._terms = terms
        self._labeller.start_session(bool(terms.bidding))
        self._unanswered_since = math.inf
        if self._waiting:
            self._ask(self._waiting.values(), replace=True)

    # Asking

    def step(self) -> None:
        if not (self._unsent and self.session) or self.link_problem:
            return
        ready: list[Offload] = []
        clock_s = self.ledger.clock.now_s()
        room = limits.MAX_WAITING - len(self._waiting)
        for offload in self._unsent.values():
            if len(ready) >= room:
                break
            if offload.label is None:
                if not (labelled := self._labeller.label(offload.kind, offload.cell, self.now, clock_s)):
                    self._unanswered_since = min(self._unanswered_since, self.now)
                    continue
                offload.label, offload.fresh = labelled
                offload.learnable = offload.fresh
            ready.append(offload)
        self._labeller.charge()
        if ready:
            if not self._waiting:
                self._repeat_at = self.now + limits.RESEND_S
            for offload in ready:
                self._waiting[offload.id] = self._unsent.pop(offload.id)
            self._ask(ready, replace=False)

    def _ask(self, offloads: Iterable[Offload], replace: bool) -> None:
        alike: defaultdict[tuple[str, Label | None, bool, tuple[str, ...], int], list[int]] = defaultdict(list)
        bidding = self._labeller.bidding  # every request is then bid for on its own
        for offload in offloads:
            alike[offload.kind, offload.label, offload.fresh, offload.unwanted(), bidding and offload.id].append(
                offload.id
            )
            offload.fresh = False
        psi, blocked = self._labeller.psi, self.config.block
        asks = [
            Ask(kind=kind, psi=psi, table=label[0], label=label[1], fresh=fresh, avoid=[*blocked, *avoid], ids=ids)
            for (kind, label, fresh, avoid, _), ids in alike.items()
            if label
        ]
        self.tell(offloading.Requests(asks=asks, replace=replace))
        self._unanswered_since = min(self._unanswered_since, self.now)
        if replace:
            self._repeat_at = self.now + limits.RESEND_S

    def on_table(self, envelope: Envelope, table: Table) -> None:
        self._unanswered_since = math.inf
        self._labeller.take(table, self.now)

    def on_waiting(self, envelope: Envelope, waiting: Waiting) -> None:
        self._unanswered_since = math.inf
        if len(self._reasons) > limits.MAX_KINDS:
            self._reasons.clear()
        self._reasons[waiting.kind] = waiting.reason
        if waiting.reason == "no_server":  # a supplier that refuses is better than none
            for offload in self._waiting.values():
                offload.refused_by = ()

    # Accepting or declining

    def on_assignment(self, envelope: Envelope, assignment: Assignment) -> None:
        header, _ = self.verified(assignment.commit)
        suppliers = {peer.name: peer for peer in map(self.codec.peer, assignment.suppliers) if peer.role == "supplier"}
        if len(assignment.proofs) != len(assignment.entries):
            raise Violation("record", "the entries and proofs do not pair up")
        for entry, proof in zip(assignment.entries, assignment.proofs, strict=True):
            if (
                entry.device != self.name
                or entry.supplier not in suppliers
                or root_from(entry.leaf(), proof) != header.outcome
            ):
                raise Violation("record", "an entry is not part of the committed round")
        self._unanswered_since = math.inf
        accepted: defaultdict[Grant, list[Offload]] = defaultdict(list)
        for entry in assignment.entries:
            supplier = suppliers[entry.supplier]
            if offloads := self._accept(entry, supplier):
                key = supplier, header.round, entry.server
                if key not in self._grants:
                    self._grants[key] = Grant(supplier, entry.server, header.round, assignment.commit, self.now)
                accepted[self._grants[key]] += offloads
        for grant, offloads in accepted.items():
            for offload in offloads:
                offload.grants += (grant,)
                grant.ids.add(offload.id)
                if offload.learnable:  # one label pays for one outcome, at one supplier
                    offload.learnable, offload.learning_at = False, grant.supplier
            self._send_tasks(grant, offloads)
        for kind, edition in assignment.editions.items():
            self._reasons.pop(kind, None)
            self._labeller.note_edition(kind, edition, self.now)

    def _accept(self, entry: Entry, supplier: Peer) -> list[Offload]:
        """The entry's requests that are to run there. The choice rests on the released label's score alone."""
        accepted, declined = [], []
        label, score = (entry.table, entry.label), entry.score / limits.SCORE_SCALE
        barred = self.codec.is_revoked(supplier) or not {supplier.name, supplier.owner}.isdisjoint(self.config.block)
        for id in entry.ids:
            if (offload := self._waiting.get(id)) is None:
                if (known := self._offloads.get(id)) is None or all(g.supplier is not supplier for g in known.grants):
                    declined.append(id)
            elif barred or offload.label != label or offload.kind != entry.kind or supplier.name in offload.avoid:
                self.refuse("manager", Violation("record", "an entry does not answer the request that was made"))
                declined.append(id)
            elif offload.min_score and score < offload.min_score:
                declined.append(id)
                self.counters["declined"] += 1
                self._fail(offload, errors.Declined(f"the best offer scored {score:.3f}, below {offload.min_score:g}"))
            else:
                accepted.append(self._waiting.pop(id))
        if declined:
            self.send(supplier, offloading.Decline(ids=declined))
        return accepted

    def _send_tasks(self, grant: Grant, offloads: list[Offload]) -> None:
        grant.polled_at = self.now
        deadline_ms = max(0, math.ceil(1000 * (max(offload.deadline_at for offload in offloads) - self.now)))
        learn = {offload.id for offload in offloads if offload.learning_at is grant.supplier}
        for ids, sizes, data, size in batches({offload.id: offload.data for offload in offloads}):
            tasks = offloading.Tasks(
                commit=grant.commit,
                ids=ids,
                sizes=sizes,
                data=data,
                deadline_ms=deadline_ms,
                learn=[id for id in ids if id in learn],
                epsilon=to_milli(self.config.outcome_epsilon),
            )
            self.send(grant.supplier, tasks, size)
        self._confirm(grant.supplier)

    # Hearing from suppliers

    def _placed(self, supplier: Peer, id: int) -> tuple[Offload, Grant] | None:
        """An offload that was sent to this supplier, which is thereby heard from."""
        if offload := self._offloads.get(id):
            for grant in offload.grants:
                if grant.supplier is supplier:
                    grant.silent_polls = grant.probe = 0
                    return offload, grant
        return None

    def on_fetch(self, envelope: Envelope, fetch: Fetch) -> None:
        if placed := self._placed(envelope.sender, fetch.id):
            self.send_chunks(envelope.sender, fetch, placed[0].data)

    def on_results(self, envelope: Envelope, results: Results) -> None:
        supplier = envelope.sender
        if not len(results.ids) == len(results.sizes) == len(results.data):
            raise Violation("malformed", "results do not pair up with their ids")
        whole = []
        for id, size, data in zip(results.ids, results.sizes, results.data, strict=True):
            if not (placed := self._placed(supplier, id)):
                continue
            if transfer.is_whole(size, data):
                whole.append((*placed, data))
            elif placed[0].announced is None or placed[0].announced[0] is not supplier:
                placed[0].announced = supplier, results.server, results.price
                self._downloads.start(supplier, id, size, self.now)
        self._succeed(whole, results.server, results.price)

    def on_chunk(self, envelope: Envelope, chunk: Chunk) -> None:
        placed = self._placed(envelope.sender, chunk.id)
        data = self._downloads.receive(envelope.sender, chunk, self.now)
        if placed and data is not None and (announced := placed[0].announced):
            self._succeed([(*placed, data)], *announced[1:])

    def on_failure(self, envelope: Envelope, failure: Failure) -> None:
        if placed := self._placed(envelope.sender, failure.id):
            offload, grant = placed
            self._write_log(offload, grant, 0, math.inf)
            reason = "".join(c if c.isprintable() else " " for c in failure.reason)
            self._fail(
                offload,
                errors.HandlerError(f"{offload.kind!r} failed at {grant.supplier.name}/{grant.server}: {reason}"),
            )

    def on_progress(self, envelope: Envelope, progress: Progress) -> None:
        missing: defaultdict[Grant, list[Offload]] = defaultdict(list)
        for id in progress.ids:
            if not (placed := self._placed(envelope.sender, id)) or placed[1].round != progress.round:
                continue
            offload, grant = placed
            if progress.state == "missing":
                missing[grant].append(offload)
            elif progress.state != "running":
                self._release(offload, grant)
                offload.learning_at = None
                if progress.state == "refused":
                    self._refused(offload, grant)
                if not grant.given_up:
                    self._ask_again(offload, avoid=grant.supplier.name if progress.state == "lost" else None)
        for grant, offloads in missing.items():
            self._send_tasks(grant, offloads)

    def _refused(self, offload: Offload, grant: Grant) -> None:
        name = grant.supplier.name
        if grant.given_up:  # the task never ran there, so the supplier may have it after all
            offload.avoid = tuple(other for other in offload.avoid if other != name)
        offload.refused_by = (*offload.refused_by[-63:], name)
        if offload.refused_by.count(name) == REFUSALS:
            self.tell(offloading.Complaint(supplier=name, server=grant.server))

    def _ask_again(self, offload: Offload, avoid: str | None) -> None:
        if avoid:
            offload.avoid = (*offload.avoid[-63:], avoid)
            self.counters["failovers"] += 1
        if offload.id not in self._waiting:
            self._unsent[offload.id] = offload

    # Time

    def tick(self) -> None:
        if self.session and self.now - self._unanswered_since > MANAGER_SILENT_S and not self.link_problem:
            self._unanswered_since = math.inf
            self.rejoin()  # the manager may have come back under a new key
        if self._waiting and self.now >= self._repeat_at:
            self._ask(self._waiting.values(), replace=True)
        for grant in self._grants.values():
            if self.now - grant.polled_at >= limits.RESEND_S:
                grant.polled_at = self.now
                self.send(grant.supplier, offloading.Poll(commit=grant.commit, ids=list(grant.ids)))
                grant.probe = -1
        if polled := [grant for grant in self._grants.values() if grant.probe < 0]:
            self.once_stored(lambda: self._probe_for(polled))
        self._downloads.retry(self.now)
        for supplier in list(self._over):
            self._confirm(supplier)
        super().tick()
        self._expire()

    def stalled(self) -> None:
        self._expire()

    def _expire(self) -> None:
        if self.now >= self._next_deadline_at - 1e-3:
            for offload in [o for o in self._offloads.values() if o.deadline_at <= self.now + 1e-3]:
                self._fail(offload, self._overdue(offload))
            self._next_deadline_at = min((o.deadline_at for o in self._offloads.values()), default=math.inf)
        if self._offloads:
            self.tick_in(min(TICK_S, max(0.01, self._next_deadline_at - self.now)))
        else:
            self._next_deadline_at = math.inf

    def _probe_for(self, grants: list[Grant]) -> None:
        number = self.probe()
        for grant in grants:
            grant.probe = number

    def echoed(self, number: int) -> None:
        for grant in [grant for grant in self._grants.values() if grant.probe == number]:
            grant.probe, grant.silent_polls = 0, grant.silent_polls + 1
            if grant.silent_polls > limits.SILENT_POLLS and not grant.given_up:
                grant.given_up = True  # but still polled: its result is as good as any, should it come first
                name = grant.supplier.name
                self.warn(f"silent {name}", "is moving tasks away from %s/%s, which is silent", name, grant.server)
                self.tell(offloading.Complaint(supplier=name, server=grant.server))
                for id in grant.ids:
                    self._ask_again(self._offloads[id], avoid=name)

    def connected(self) -> None:
        super().connected()
        self._repeat_at, self._unanswered_since = self.now, math.inf
        for grant in self._grants.values():
            grant.silent_polls = grant.probe = 0

    def _overdue(self, offload: Offload) -> HushmatchError:
        kind, reason = offload.kind, self._reasons.get(offload.kind)
        if self.storage_problem:
            return self.storage_problem
        if self.link_problem:
            return errors.BrokerUnreachable(f"{self.name} cannot reach its broker: {self.link_problem}")
        if grant := next((grant for grant in offload.grants if not grant.given_up), None):
            self._write_log(offload, grant, 0, math.inf)
            if self._terms and 1000 * (self.now - grant.sent_at) >= self._terms.of(kind).max_latency_ms:
                self.tell(offloading.Complaint(supplier=grant.supplier.name, server=grant.server))
            return errors.DeadlineExceeded(
                f"{kind!r} was still with {grant.supplier.name}/{grant.server} at the deadline"
            )
        if offload.avoid:
            return errors.TaskLost(
                f"{offload.avoid[-1]} restarted or went silent with {kind!r}, and no other supplier took it"
            )
        if not self.session or self.now - self.coordinator_heard_at > 2 * limits.RESEND_S:
            return errors.ManagerUnreachable("the manager did not answer; start it with `hushmatch run`")
        if reason == "unknown_kind":
            return errors.UnknownKind(f"no supplier offers tasks of the kind {kind!r}")
        if reason == "no_server":
            return errors.NoServer(f"no server for {kind!r} is up, or this device blocks those that are")
        if reason == "busy":
            return errors.Busy(f"every server for {kind!r} stayed busy until the deadline")
        return errors.DeadlineExceeded(f"{kind!r} was not given a server before the deadline")

    # Endings

    def _succeed(self, finished: list[tuple[Offload, Grant, bytes]], server: str, price: int) -> None:
        counts: defaultdict[tuple[Grant, str], int] = defaultdict(int)
        settled = []
        for offload, grant, data in finished:
            if offload.id in self._offloads and self._terms:
                owed = min(
                    price, self._terms.of(offload.kind).max_price
                )  # the device agreed to no more than the ceiling
                counts[grant, offload.kind] += 1
                if self._log:
                    self._write_log(offload, grant, owed, self.now - grant.sent_at)
                self._forget(offload)
                settled.append((offload.future, Result(data, grant.supplier.owner, server, owed / limits.PRICE_SCALE)))
        for (grant, kind), count in counts.items():
            assert self._terms
            owed = min(price, self._terms.of(kind).max_price)
            self.ledger.receipt(grant.round, grant.supplier.name, server, kind, count, owed)
        self.counters["offloads"] += len(settled)
        for future, result in settled:  # callers resume only after this turn's commit
            if not future.done():
                future.set_result(result)

    def _fail(self, offload: Offload, error: BaseException) -> None:
        self._forget(offload)
        if not offload.future.done():
            offload.future.set_exception(error)

    def _forget(self, offload: Offload) -> None:
        id = offload.id
        del self._offloads[id]
        if self._unsent.pop(id, None) is None:
            self._waiting.pop(id, None)
        for grant in offload.grants:
            self._release(offload, grant)
            self._over[grant.supplier].append(id)

    def _release(self, offload: Offload, grant: Grant) -> None:
        offload.grants = () if len(offload.grants) == 1 else tuple(g for g in offload.grants if g is not grant)
        grant.ids.remove(offload.id)
        if not grant.ids:
            del self._grants[grant.supplier, grant.round, grant.server]
        if offload.announced:
            self._downloads.cancel(grant.supplier, offload.id, self.now)

    def _confirm(self, supplier: Peer) -> None:
        over = iter(self._over.pop(supplier, ()))
        while ids := list(islice(over, limits.MAX_WAITING)):
            self.send(supplier, offloading.Done(ids=ids))

    def _write_log(self, offload: Offload, grant: Grant, price: int, latency_s: float) -> None:
        if self._log and offload.context and self._terms:
            terms = self._terms.of(offload.kind)
            rewards = price_reward(price, terms) if latency_s < math.inf else 0.0, reliability_reward(latency_s, terms)
            try:
                self._log.write(offload.context.reveal(), grant.supplier.owner, grant.server, *rewards)
            except OSError as error:
                self.warn("log", "cannot write its offload log: %s", error)

    def leave(self) -> None:
        super().leave()
        for offload in list(self._offloads.values()):
            self._fail(offload, errors.Stopped(f"{self.name} was stopped"))
        for supplier in list(self._over):
            self._confirm(supplier)

    def abort(self, error: BaseException) -> bool:
        waiting = list(self._offloads.values())
        for offload in waiting:
            self._fail(offload, error)
        if self._log:
            with contextlib.suppress(OSError):
                self._log.close()
        return bool(waiting)
