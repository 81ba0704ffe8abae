"""The kit's script for suppliers."""

import asyncio
import os
from collections.abc import Callable

from hushmatch.conformance.device_script import TEXT
from hushmatch.conformance.leader import TERMS, Record
from hushmatch.conformance.member_script import PACKED_NIL
from hushmatch.conformance.stage import QUIET_S, Puppet, Stage, require
from hushmatch.conformance.stream_reader import StreamReader
from hushmatch.conformance.transfer_checks import LARGE_BYTES, Download, push
from hushmatch.conformance.voter_script import VoterScript
from hushmatch.protocol import limits
from hushmatch.protocol.messages import Commit, Fetch, Header, Proposal
from hushmatch.protocol.offloading.messages import (
    NO_TABLE,
    Done,
    Failure,
    Filed,
    Offer,
    Offered,
    OffloadBody,
    OffloadRoster,
    Parts,
    Pass,
    Poll,
    Progress,
    Report,
    Results,
    Server,
    SupplierProposal,
    Tasks,
    Ticket,
)
from hushmatch.protocol.offloading.passes import Fleet, in_order, tree_of
from hushmatch.protocol.values import Released, pack

SHORT_COUNT = 50  # These lines fit in a stream's window, however they are cut into parts.
LONG_COUNT = 4_000_000  # These overfill it, even on the longest link.
OVERDUE_S = 2.0


class SupplierScript(VoterScript):
    standing_type = Offer

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self.device = stage.puppet("device", "kit-device")
        self.far = stage.puppet("device", "kit-far-device")  # The subject has yet to measure the way there.
        self.epoch = 0

    def proposal(self, header: Header, record: Record) -> SupplierProposal:
        roster, body = pack(record.roster), pack(record.body)
        return SupplierProposal(header=header, last_commit=self.last_commit, roster=roster, body=body)

    def record(self, kind: str, cheat: str = "", device: str = "kit-device") -> Record:
        name, servers, terms = self.stage.name, self.stage.since(0, Offer)[-1].servers, TERMS.default
        if cheat == "offer":
            servers = [server.model_copy(update={"slots": server.slots + 7}) for server in servers]
        if cheat == "ceiling":
            terms = terms.model_copy(update={"max_price": 1})
        rival = Offered(supplier="a-rival", owner="a-rival", servers=[Server(name="main", kinds=[kind], slots=1)])
        roster = OffloadRoster(offers=[rival, Offered(supplier=name, owner=name, servers=servers)])
        running = Fleet(roster).running[kind]
        order = in_order(
            {server: 100 * number for number, server in enumerate(running[:1] if cheat == "absence" else running)}
        )
        if cheat == "order":
            order.servers, order.scores = order.servers[::-1], order.scores[::-1]
        granted = Pass(
            id=os.urandom(16),
            kind=kind,
            psi=50,
            table=NO_TABLE,
            label=Released(0),
            fresh=0,
            device=device,
            terms=terms,
            revocations=0,
            once=False,
            order=order.hash(),
        )
        body = OffloadBody(passes=[granted], orders=[order], epochs={kind: self.epoch}, left_out=[])
        return Record(roster, body, tree_of([granted]).root)

    async def right_record(self) -> Record:
        return self.record("echo")

    async def acts_on(self, record: Record, commit: bytes, mark: int) -> bool:
        self.send_tasks(self.ticket(record, commit), [id := 20_000])
        return await self.stage.comes(mark, Results, lambda sent: id in sent.ids)

    def ticket(self, record: Record, commit: bytes) -> Ticket:
        return Ticket(granted=vars(record.body)["passes"][0], proof=[], commit=commit, ack=self.last_ack)

    async def granted(self, kind: str, device: str = "kit-device") -> Ticket:
        record = self.record(kind, device=device)
        return self.ticket(record, self.commit(await self.agreed(record)))

    def send_tasks(
        self,
        ticket: Ticket,
        ids: list[int],
        data: bytes = TEXT,
        *,
        deadline_ms: int = 30_000,
        packed: bool = False,
        stream: bool = False,
        device: Puppet | None = None,
    ) -> int:
        mark, count = self.stage.mark(), len(ids)
        tasks = Tasks(
            under=ticket.granted.id,
            ticket=ticket,
            server="main",
            floor=0,
            ids=ids,
            sizes=[len(data)] * count,
            data=[data if len(data) <= limits.LEAST_CHUNK_BYTES else b""] * count,
            jobs=[id.to_bytes(16) for id in ids],
            tries=[1] * count,
            deadlines_ms=[deadline_ms] * count,
            packed=packed,
            params="",
            stream=stream,
            alone=False,
            lesson=None,
        )
        (device or self.device).send(tasks)
        return mark

    async def result(self, mark: int, id: int) -> tuple[int, bytes]:
        results = await self.stage.expect(mark, Results, "the result", lambda sent: id in sent.ids, to=self.device.name)
        return results.sizes[results.ids.index(id)], results.data[results.ids.index(id)]

    async def market(self) -> None:
        def cheating(cheat: str) -> Callable[[], Proposal]:
            return lambda: self.propose(self.record("echo", cheat))

        stage = self.stage
        right = self.record("echo")
        other = Record(right.roster, right.body.model_copy(update={"left_out": ["nobody"]}), right.outcome)
        await self.refuses("RND-2", [("whose body is not the one in its header", lambda: self.propose(right, other))])
        await self.refuses(
            "RND-3", [("that alters its offer", cheating("offer")), ("that lowers the ceiling", cheating("ceiling"))]
        )
        await self.refuses(
            "RND-4",
            [
                ("that puts the lower score first", cheating("order")),
                ("whose order lacks its server", cheating("absence")),
            ],
        )
        with stage.checking("RND-5"):
            header = await self.agreed(record := self.record("echo"))
            forged = self.ticket(record, self.device.codec.sign(Commit(header=header)))
            await stage.forbid(self.send_tasks(forged, [2]), Results, "on a commit that a device signed")
            unseen = self.ticket(record := self.record("echo"), self.signed_commit(self.header(record)))
            await stage.forbid(self.send_tasks(unseen, [3]), Results, "on a record that it never checked")
        with stage.checking("SUP-5"):
            await stage.forbid(
                self.send_tasks(await self.granted("echo", "another"), [4]), Results, "under another device's pass"
            )
        await self.runs()
        await self.chunks()
        await self.reports()
        await self.fills_up()
        await self.rejects()
        overdue_at = await self.leave_a_task(10_001)
        await self.streams()
        await self.pauses()
        await self.ends_it(10_001, overdue_at)

    async def runs(self) -> None:
        stage = self.stage
        with stage.checking("SUP-1", vital=True):
            result = await self.result(self.send_tasks(await self.granted("echo"), [10]), 10)
            require(result == (len(TEXT), TEXT), "the result of `echo` is not its task")
        with stage.checking("SUP-2"):
            await self._runs_once()
            await self._repeats_no_data()

    async def _runs_once(self) -> None:
        stage, ticket = self.stage, await self.granted("random")
        self.device.stalled = True
        try:
            first = await self.result(self.send_tasks(ticket, [11]), 11)
            mark = stage.mark()
            self.device.send(Poll(ids=[11]))
            what = "`answered`, since the result may be on its way"
            await stage.expect(mark, Progress, what, lambda sent: (sent.ids, sent.state) == ([11], "answered"))
            require(not stage.since(mark, Results), "it repeated a result that might still have been on its way")
        finally:
            self.device.catch_up()
        require(await self.result(self.send_tasks(ticket, [11]), 11) == first, "a task that was sent again ran again")
        mark = stage.mark()
        self.device.send(Poll(ids=[11]))
        require(await self.result(mark, 11) == first, "a Poll got another result")

    async def _repeats_no_data(self) -> None:
        stage, task = self.stage, os.urandom(limits.TINY_BYTES + 1)
        await self.result(self.send_tasks(await self.granted("echo"), [12], task), 12)
        mark = stage.mark()
        self.device.send(Poll(ids=[12]))
        require(await self.result(mark, 12) == (len(task), b""), "a repeated result must have its size and no data")
        self.device.send(Fetch(id=12, missing=[[0, len(task)]]))
        fetched = await Download(self.device, 12, len(task), mark).whole()
        require(fetched == task, "a Fetch got another result")

    async def chunks(self) -> None:
        stage, far, task = self.stage, self.far, os.urandom(LARGE_BYTES)
        mark = self.send_tasks(await self.granted("echo", far.name), [13], task, device=far)
        await push(far, 13, task, mark)
        far.stalled = True
        with stage.checking("SUP-3"):
            results = await stage.expect(mark, Results, "the result", to=far.name)
            require((results.sizes, results.data) == ([len(task)], [b""]), "it must be announced by its size alone")
            result = await Download(far, 13, len(task), mark).over_a_slow_link(Poll(ids=[13]))
            require(result == task, "the chunks do not add up to the result")
        far.send(Done(ids=[13]))

    async def reports(self) -> None:
        stage, mark = self.stage, self.stage.mark()
        with stage.checking("SUP-4"):
            require(not stage.since(0, Report), "it released a block before its epoch ended")
            self.epoch += 8
            await self.granted("echo")
            report = await stage.expect(mark, Report, "a Report", within_s=12)
            again = await stage.expect(stage.mark(), Report, "the Report again")
            require(again == report, "the repeated report differs, so its noise was drawn twice")
            require(
                sum(block.count for block in report.blocks if block.kind == "echo") in (1, 2, 3),
                "its blocks do not count the tasks that ran",
            )
            self.boss.send(Filed(id=report.id, epochs={}))

    async def fills_up(self) -> None:
        """Large tasks whose chunks never come take the slots."""
        stage, ticket = self.stage, await self.granted("echo")
        ids = list(range(100, 100 + stage.since(0, Offer)[-1].servers[0].slots))
        with stage.checking("SUP-6"):
            self.send_tasks(ticket, ids, bytes(limits.CHUNK_BYTES + 1))
            mark = self.send_tasks(ticket, late := [ids[-1] + 1])
            await stage.expect(mark, Progress, "busy", lambda sent: (sent.ids, sent.state) == (late, "busy"))
            self.device.send(Done(ids=ids))
            await stage.forbid(self.send_tasks(ticket, late), Results, "for an attempt that it had turned away")

    async def rejects(self) -> None:
        with self.stage.checking("SUP-16"):
            mark = self.send_tasks(await self.granted("echo"), [10_000], PACKED_NIL, packed=True)
            failure = await self.stage.expect(mark, Failure, "a Failure for a packed nil", lambda f: f.id == 10_000)
            require(failure.again == "never", f"its `again` is {failure.again}")

    async def leave_a_task(self, id: int) -> float:
        """Announce a task whose chunks never come, and return when it must be over. Other checks use the wait."""
        self.send_tasks(await self.granted("echo"), [id], bytes(limits.CHUNK_BYTES + 1), deadline_ms=100)
        return self.stage.loop.time() + OVERDUE_S

    async def ends_it(self, id: int, overdue_at: float) -> None:
        stage = self.stage
        await asyncio.sleep(overdue_at - stage.loop.time())
        with stage.checking("SUP-15"):
            mark = stage.mark()
            self.device.send(Poll(ids=[id]))
            progress = await stage.expect(mark, Progress, "an answer to the Poll", lambda sent: id in sent.ids)
            require(progress.state == "lost", f"an attempt is {progress.state} {OVERDUE_S:g} s after its deadline")

    async def streams(self) -> None:
        stage, stream = self.stage, StreamReader(self.device, 10_002, confirming=False)
        lines = b"".join(b"%d\n" % number for number in range(1, SHORT_COUNT + 1))
        with stage.checking("SUP-11", vital=True):
            self.device.stalled = True
            began = self.send_tasks(await self.granted("count"), [stream.id], b"%d" % SHORT_COUNT, stream=True)
            await stage.expect(began, Parts, "every part", lambda _: sum(map(len, stream.parts())) >= len(lines))
            require(b"".join(stream.parts()) == lines, "the parts do not add up to the lines of `count`")
        with stage.checking("SUP-13"):
            await self._resends(stream)
        self.device.catch_up()
        with stage.checking("SUP-14"):
            early = stage.since(began, Results, lambda sent: stream.id in sent.ids)
            require(not early, "it answered before its parts were confirmed")
            mark = stage.mark()
            stream.take_all()
            require(await self.result(mark, stream.id) == (0, b""), "a stream's result must be empty")

    async def _resends(self, stream: StreamReader) -> None:
        stage, mark, half = self.stage, self.stage.mark(), len(stream.data) // 2

        def rest() -> bytes:
            return b"".join(sent.data for sent in stage.since(mark, Parts, lambda sent: sent.id == stream.id))

        stream.pull(half)
        self.device.send(Poll(ids=[stream.id]))
        await asyncio.sleep(limits.RESEND_S + QUIET_S)
        require(not stream.has_repeats, "it repeated bytes that might still have been on their way")
        await stage.expect(mark, Progress, "`running`", lambda sent: (sent.ids, sent.state) == ([stream.id], "running"))
        self.device.catch_up()
        stream.pull(half, [half + 10, len(stream.data)])
        await stage.expect(mark, Parts, "the bytes that were lost", lambda _: len(rest()) >= 10)
        require(rest() == stream.data[half : half + 10], "it did not send exactly the bytes that were lost")

    async def pauses(self) -> None:
        """Every byte is confirmed, so only the caller's pace can hold the stream back."""
        stage, stream = self.stage, StreamReader(self.device, 10_003, confirming=True)
        with stage.checking("SUP-12"):
            mark = self.send_tasks(await self.granted("count"), [stream.id], b"%d" % LONG_COUNT, stream=True)
            await stage.expect(mark, Parts, "a part", lambda _: stream.data)
            received = 0
            while received < (received := len(stream.data)):
                await asyncio.sleep(QUIET_S)
                sizes = list(map(len, stream.parts()))
                require(max(sizes, default=0) <= limits.CHUNK_BYTES, "a part of `count` is larger than a chunk")
                fill_bytes = limits.MOST_WINDOW_BYTES if len(stream.data) > limits.TINY_BYTES * len(sizes) else 0
                require(
                    (fill_bytes or len(sizes) <= limits.STREAM_PARTS)
                    and sum(sizes[:-1]) < limits.STREAM_BYTES + fill_bytes,
                    f"it ran {len(sizes):,} parts and {sum(sizes):,} bytes ahead of its caller",
                )
            stream.take_all()
            await stage.expect(mark, Parts, "more parts once those were taken", lambda _: len(stream.data) > received)
        self.device.send(Done(ids=[stream.id]))
