"""The kit's script for devices."""

import asyncio
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from scipy.special import chdtrc

from hushmatch.conformance.leader import TERMS, Record
from hushmatch.conformance.member_script import MemberScript
from hushmatch.conformance.stage import QUIET_S, Heard, Stage, require
from hushmatch.conformance.tally_checks import TallyKeeper
from hushmatch.conformance.transfer_checks import LARGE_BYTES, Download, push
from hushmatch.protocol import limits
from hushmatch.protocol.messages import Commit, Header
from hushmatch.protocol.offloading.messages import (
    Contact,
    Done,
    Failure,
    OffloadRoster,
    Pass,
    Passes,
    Poll,
    Progress,
    Request,
    Requests,
    Results,
    Room,
    Table,
    TableRequest,
    Tasks,
    Ticket,
    Waiting,
)
from hushmatch.protocol.offloading.passes import in_order, tree_of

TEXT = b"hello from the kit"
LARGE_TEXT = b" ".join(b"%d" % number for number in range(LARGE_BYTES // 4))[:LARGE_BYTES]
LONG_NOTE = "x" * limits.LEAST_PACKET_BYTES  # With this in its params, a task cannot be announced in one message.
CONTEXT, CELL = [0.2, 0.7], 3 * 16 + 11
OWN_ROW, OTHER_ROW = [12, 5, 3], [3, 5, 12]
IN_FLIGHT = 20
LABELS_SAMPLED = 400
FALSE_ALARM = 1e-6


class Sent(NamedTuple):
    """One attempt."""

    supplier: str
    id: int
    job: bytes
    tries: int
    alone: bool


def _good_table(kind: str) -> Table:
    weights = [OWN_ROW if cell == CELL else OTHER_ROW for cell in range(256)]
    return Table(id=kind.encode(), kind=kind, edition=1, shape=[16, 16], weights=weights)


class DeviceScript(MemberScript):
    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self.suppliers = {name: stage.puppet("supplier", name) for name in ("kit-supplier-0", "kit-supplier-1")}
        self.far = stage.puppet("supplier", "kit-far-supplier")  # It alone runs the kind `large`.
        self.kind = ""  # Only this one is served.
        self.table: Table | None = None
        self.serving = self.answering = True
        self.holding = False  # Polls are then told that their tasks are running.
        self.tallies = TallyKeeper(self)
        self._tickets: dict[tuple[str, bytes], Ticket] = {}
        self._shown: set[tuple[str, bytes]] = set()
        self._answered: set[tuple[str, int]] = set()
        stage.on_heard.append(self._respond)

    def _respond(self, heard: Heard) -> None:
        message = heard.message
        if isinstance(message, TableRequest) and message.kind != self.kind:
            self.boss.send(Waiting(kind=message.kind, reason="no_server"))
        elif isinstance(message, TableRequest) and self.table:
            self.boss.send(self.table)
        elif isinstance(message, Requests):
            for kind in sorted({request.kind for request in message.requests}):
                requests, is_served = (
                    [r for r in message.requests if r.kind == kind],
                    self.serving and kind == self.kind,
                )
                self.boss.send(self.passes(requests) if is_served else Waiting(kind=kind, reason="no_server"))
        elif isinstance(message, Poll) and (self.holding or not message.ids):
            self.stage.puppets[heard.to].send(Progress(ids=message.ids, state="running", next=0))
        elif isinstance(message, Tasks) and heard.to in self.suppliers:
            self._judge(heard.to, message)
            if self.answering:
                self.answer(heard.to, message.ids)

    def answer(self, supplier: str, ids: list[int]) -> None:
        self._answered.update((supplier, id) for id in ids)
        sizes, data, times_us = [len(TEXT)] * len(ids), [TEXT] * len(ids), [1000] * len(ids)
        self.suppliers[supplier].send(
            Results(server="main", price=10**6, ids=ids, sizes=sizes, data=data, packed=False, times_us=times_us)
        )

    def _judge(self, supplier: str, tasks: Tasks) -> None:
        key = supplier, tasks.under
        with self.stage.checking("DEV-5"):
            require(
                tasks.ticket == self._tickets.get(key) if tasks.ticket else key in self._shown,
                "it lacks the right ticket",
            )
            self._shown.add(key)
            require(tasks.server == "main", "it names a server that is not in its pass")
            require(
                tasks.data == [TEXT] * len(tasks.ids) and set(tasks.sizes) == {len(TEXT)}, "it is not the job's text"
            )
            lists = tasks.sizes, tasks.jobs, tasks.tries, tasks.deadlines_ms
            require(all(len(each) == len(tasks.ids) for each in lists), "its lists do not pair up with its ids")
            require(all(id >= tasks.floor for id in tasks.ids), "an id is below its own floor")
            require(self._answered.isdisjoint((supplier, id) for id in tasks.ids), "it uses an id again")

    def passes(self, requests: Sequence[Request]) -> Passes:
        """The requests are all of one kind."""
        suppliers = self.suppliers if requests[0].kind == "echo" else {self.far.name: self.far}
        order = in_order({f"{name}/main": 900_000 - number for number, name in enumerate(suppliers)})
        terms: dict[str, Any] = {"terms": TERMS.default, "revocations": 0, "once": False, "order": order.hash()}
        own = [Pass(**vars(request) | terms, device=self.stage.name) for request in requests]
        others = [own[0].model_copy(update={"device": f"other-{n}"}) for n in range(4)]
        tree = tree_of([*others, *own])
        header = self.header(Record(OffloadRoster(offers=[]), OffloadRoster(offers=[]), tree.root))
        commit, proofs, contacts = (
            self.signed_commit(header),
            [tree.proof(len(others) + n) for n in range(len(own))],
            [],
        )
        for name, supplier in suppliers.items():
            ack = supplier.codec.signer.sign("ack", header.hash())
            contacts.append(Contact(credential=supplier.codec.credential, ack=ack, slots={"main": 128}, edge=b""))
            for granted, proof in zip(own, proofs, strict=True):
                self._tickets.setdefault(
                    (name, granted.id), Ticket(granted=granted, proof=proof, commit=commit, ack=ack)
                )
        return Passes(
            commit=commit,
            passes=own,
            proofs=proofs,
            orders=[order],
            suppliers=contacts,
            view=0,
            editions={"echo": 1},
            maps={},
        )

    def show_commit(self, header: Header) -> None:
        commit = self.boss.codec.sign(Commit(header=header))
        self.boss.send(
            Passes(commit=commit, passes=[], proofs=[], orders=[], suppliers=[], view=0, editions={}, maps={})
        )

    async def market(self) -> None:
        await self.large_task()
        await self.labels()
        await self.unanswered()
        await self.unproven()
        began = self.stage.mark()
        turned_away_at = await self.silent_and_busy()
        await self.failures(began, turned_away_at)
        self.holding = True

    async def terms(self) -> None:
        self.serving = False  # Nothing else may move the chain meanwhile.
        await super().terms()
        self.serving = True

    async def spending(self) -> None:
        await self.tallies.lose_them()
        await self.tallies.raise_them(self.draws_a_label)

    async def draws_a_label(self) -> bool:
        """End every task, and see whether those that follow come under fresh labels."""
        stage = self.stage
        await asyncio.sleep(QUIET_S)
        mark, asked = stage.mark(), {request.id for sent in stage.since(0, Requests) for request in sent.requests}
        for sent in self.attempts(0):
            if (sent.supplier, sent.id) not in self._answered:
                self.answer(sent.supplier, [sent.id])
        await stage.expect(mark, Tasks, "new tasks, once the last were answered")
        return any(r.fresh and r.id not in asked for sent in stage.since(mark, Requests) for r in sent.requests)

    async def labels(self) -> None:
        stage, cells = self.stage, range(256)
        bad_tables = {
            b"too sharp": ([16, 16], [[8, 1] if cell == CELL else [1, 8] for cell in cells]),
            b"unequal rows": ([16, 16], [[2, 1] if cell == CELL else [1, 1] for cell in cells]),
            b"another grid": ([32, 8], [[1, 1] for _ in cells]),
        }
        self.kind, self.table = "echo", None
        with stage.checking("DEV-1", vital=True):
            mark = stage.mark()
            for id, (shape, weights) in bad_tables.items():
                await stage.expect(mark, TableRequest, "a TableRequest", lambda sent: sent.kind == "echo", within_s=5)
                mark = stage.mark()
                self.boss.send(Table(id=id, kind="echo", edition=1, shape=shape, weights=weights))
                await stage.forbid(
                    mark,
                    Requests,
                    f"under the table {id.decode()!r}",
                    lambda sent: any(a.table in bad_tables for a in sent.requests),
                )
        self.table = _good_table("echo")
        self.boss.send(self.table)
        with stage.checking("DEV-2", vital=True):
            drawn: dict[bytes, Request] = {}
            while sum(request.fresh for request in drawn.values()) < LABELS_SAMPLED:
                await stage.expect(
                    mark,
                    Requests,
                    "requests under fresh labels",
                    lambda sent: any(a.fresh for a in sent.requests),
                    within_s=8,
                )
                fresh = [
                    a
                    for sent in stage.since(mark, Requests)
                    for a in sent.requests
                    if a.fresh and a.table == self.table.id
                ]
                drawn |= {request.id: request for request in fresh}
                require(fresh, "its fresh labels do not name the table")
                mark = stage.mark()
            counts = Counter[int](request.label for request in drawn.values() for _ in range(request.fresh))
            expected = [counts.total() * weight / sum(OWN_ROW) for weight in OWN_ROW]
            misfit = (
                sum((counts[label] - mean) ** 2 / mean for label, mean in enumerate(expected))
                if set(counts) <= {0, 1, 2}
                else math.inf
            )
            require(
                chdtrc(2, misfit) > FALSE_ALARM,
                f"it drew {dict(sorted(counts.items()))}, where about {[round(n) for n in expected]} was due",
            )

    async def large_task(self) -> None:
        stage, far, mark = self.stage, self.far, self.stage.mark()
        self.kind, self.table, far.stalled = "large", _good_table("large"), True
        with stage.checking("DEV-5", vital=True):
            tasks = await stage.expect(mark, Tasks, "the task of the kind `large`", to=far.name, within_s=8)
            require(tasks.sizes == [LARGE_BYTES] and LONG_NOTE in tasks.params, "it is not the job's text and params")
            [id], running = tasks.ids, Progress(ids=tasks.ids, state="running", next=0)
            data = await Download(far, id, LARGE_BYTES, mark).over_a_slow_link(running)
            require(data == LARGE_TEXT, "its chunks do not add up to the job's text")
        mark, result = stage.mark(), data[: LARGE_BYTES // 4]
        far.send(Results(server="main", price=0, ids=[id], sizes=[len(result)], data=[b""], packed=False, times_us=[1]))
        await push(far, id, result, mark)
        with stage.checking("LNK-6"):
            await stage.expect(mark, Done, "a Done once the result is whole", lambda done: id in done.ids, to=far.name)

    async def unanswered(self) -> None:
        stage, self.serving = self.stage, False
        with stage.checking("DEV-3", vital=True):
            first = await self.next_request()
            again = await stage.expect(
                stage.mark(),
                Requests,
                "its unanswered request again",
                lambda sent: first.id in [r.id for r in sent.requests],
            )
            require(first in again.requests, "a repeated request has changed")

    async def next_request(self) -> Request:
        """One that has just been sent and has had no pass, so that the device still waits for it."""

        def unserved(sent: Requests) -> list[Request]:
            served = {id for _, id in self._tickets}
            return [request for request in sent.requests if request.fresh and request.id not in served]

        return unserved(
            await self.stage.expect(self.stage.mark(), Requests, "a request under a fresh label", unserved, within_s=5)
        )[0]

    async def unproven(self) -> None:
        with self.stage.checking("DEV-4", vital=True):
            altered = self.passes([await self.next_request()])
            altered.passes[0].revocations += 1
            await self._unused(altered, "under a pass that is not in the record")
            forged = self.passes([await self.next_request()])
            forged.commit = self.suppliers["kit-supplier-0"].codec.sign(Commit(header=self.last_header))
            await self._unused(forged, "on a commit that a supplier signed")
        self._tickets = {
            key: ticket
            for key, ticket in self._tickets.items()
            if key[1] not in (altered.passes[0].id, forged.passes[0].id)
        }

    async def _unused(self, passes: Passes, what: str) -> None:
        mark = self.stage.mark()
        self.boss.send(passes)
        await self.stage.forbid(mark, Tasks, what, lambda tasks: tasks.under == passes.passes[0].id)

    async def silent_and_busy(self) -> int:
        """Returns the mark at which every attempt was turned away."""
        stage, began = self.stage, self.stage.mark()
        self.serving, self.answering = True, False
        with stage.checking("DEV-6", vital=True):
            await stage.expect(began, Tasks, "tasks")
            await stage.expect(began, Poll, "a Poll", lambda poll: poll.ids)
            await asyncio.sleep(2.5)
            held = {(sent.supplier, sent.id) for sent in self.attempts(began)}
            require(len(held) <= IN_FLIGHT, "it moved a task too soon")
            mark = stage.mark()
        with stage.checking("DEV-7"):
            for name, supplier in self.suppliers.items():
                busy = Progress(ids=sorted(id for to, id in held if to == name), state="busy", next=0)
                supplier.send(busy, Room(server="main", slots=IN_FLIGHT))
            await stage.expect(mark, Tasks, "the tasks again")
            await asyncio.sleep(QUIET_S)
            again = {(sent.supplier, sent.id) for sent in self.attempts(mark)}
            require(held.isdisjoint(again), "it sent a task again under an id that was turned away")
        return mark

    def attempts(self, mark: int, until: int | None = None) -> list[Sent]:
        """Each is listed once, however often it was sent."""
        found = (
            Sent(heard.to, id, job, tries, tasks.alone)
            for heard in self.stage.heard[mark:until]
            if isinstance(tasks := heard.message, Tasks) and heard.to in self.suppliers
            for id, job, tries in zip(tasks.ids, tasks.jobs, tasks.tries, strict=False)
        )
        return list(dict.fromkeys(found))

    async def failures(self, began: int, turned_away_at: int) -> None:
        stage, first = self.stage, self.attempts(0, turned_away_at)
        held = {sent.job for sent in self.attempts(began, turned_away_at)}

        def returned() -> list[Sent]:
            return [sent for sent in self.attempts(turned_away_at) if sent.job in held and sent not in first]

        with stage.checking("DEV-13", vital=True):
            require(len({sent.job for sent in first}) == len(first), "two tasks share a job id, or a task's changed")
            what = "the tasks that were turned away again, under their job ids"
            await stage.expect(turned_away_at, Tasks, what, lambda _: len(returned()) >= 2)
            again = returned()
            require(all(sent.tries == 1 for sent in first + again), "`tries` is not 1, though nothing had started")
        rejected, crashed, mark = again[0], again[-1], stage.mark()
        self.answering = True  # A second attempt must not wait behind tasks that never end.
        self.suppliers[rejected.supplier].send(Failure(id=rejected.id, reason="bad input", again="never", alone=False))
        self.suppliers[crashed.supplier].send(Failure(id=crashed.id, reason="a crash", again="elsewhere", alone=True))

        def after(failed: Sent) -> list[Sent]:
            return [sent for sent in self.attempts(mark) if sent.job == failed.job and sent != failed]

        with stage.checking("DEV-13", vital=True):
            await stage.expect(mark, Tasks, "the failed task again, under its job id", lambda _: after(crashed))
            second = after(crashed)[0]
            require(second.tries == 2, f"`tries` is {second.tries} in a second attempt")
        with stage.checking("DEV-14"):
            require(second.supplier != crashed.supplier, "it went back to the server that failed")
            require(second.alone, "the next attempt does not say `alone`")
        with stage.checking("DEV-12"):
            await stage.forbid(mark, Tasks, "for a task whose input was rejected", lambda _: after(rejected))
        self.answering = False
