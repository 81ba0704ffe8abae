"""The kit's scripts for devices and suppliers."""

import asyncio
import math
import os
from collections import Counter
from collections.abc import Sequence

from scipy.special import chdtrc

from hushmatch.conformance.member_script import MemberScript, Record, VoterScript
from hushmatch.conformance.stage import Heard, Stage, require
from hushmatch.protocol import limits, transfer
from hushmatch.protocol.messages import Chunk, Commit, Fetch, Header
from hushmatch.protocol.offloading.messages import (
    NO_TABLE,
    Ask,
    Assignment,
    Done,
    Entry,
    Filed,
    Offer,
    Offered,
    OffloadBody,
    OffloadRoster,
    Poll,
    Report,
    Requests,
    Results,
    Scored,
    Server,
    Table,
    TableRequest,
    Tasks,
    Waiting,
)
from hushmatch.protocol.offloading.selection import Fleet, tree_of
from hushmatch.protocol.values import Released

TEXT = b"hello from the kit"
CONTEXT, CELL = [0.2, 0.7], 3 * 16 + 11
OWN_ROW, OTHER_ROW = [12, 5, 3], [3, 5, 12]
LABELS_SAMPLED = 400
FALSE_ALARM = 1e-6


class DeviceScript(MemberScript):
    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self.supplier = stage.puppet("supplier", "kit-supplier")
        self.table: Table | None = None
        self.serving = False
        self.held: int | None = None  # This request's task is left unanswered.
        stage.on_heard.append(self._respond)

    def _respond(self, heard: Heard) -> None:
        message = heard.message
        if isinstance(message, TableRequest) and self.table:
            self.boss.send(self.table)
        elif isinstance(message, Requests) and not self.serving:
            self.boss.send(Waiting(kind="echo", reason="busy"))
        elif isinstance(message, Requests) and (entries := self.entries(message.asks)):
            self.boss.send(self.assignment(entries))
        elif isinstance(message, Tasks) and self.held not in message.ids:
            self.answer(message)

    def entries(self, asks: Sequence[Ask]) -> list[Entry]:
        name = self.stage.name
        return [
            Entry(
                device=name,
                kind=a.kind,
                table=a.table,
                label=a.label,
                ids=a.ids,
                supplier=self.supplier.name,
                server="main",
                score=900_000,
            )
            for a in asks
            if a.ids
        ]

    def assignment(self, entries: list[Entry]) -> Assignment:
        others = [entries[0].model_copy(update={"device": f"other-{n}"}) for n in range(4)]
        tree = tree_of([*others, *entries])
        commit = self.signed_commit(self.header(Record(OffloadRoster(offers=[]), OffloadRoster(offers=[]), tree.root)))
        proofs = [tree.proof(len(others) + n) for n in range(len(entries))]
        return Assignment(
            commit=commit,
            entries=entries,
            proofs=proofs,
            suppliers=[self.supplier.codec.credential],
            editions={"echo": 1},
        )

    def answer(self, tasks: Tasks) -> None:
        self.supplier.send(Results(server="main", price=10**6, ids=tasks.ids, sizes=tasks.sizes, data=tasks.data))

    def show_commit(self, header: Header) -> None:
        commit = self.boss.codec.sign(Commit(header=header))
        self.boss.send(Assignment(commit=commit, entries=[], proofs=[], suppliers=[], editions={}))

    async def market(self) -> None:
        await self.labels()
        ask = await self.unanswered()
        await self.unproven(ask)
        await self.accepted(ask)

    async def labels(self) -> None:
        stage, cells = self.stage, range(256)
        bad_tables = {
            b"too sharp": ([16, 16], [[8, 1] if cell == CELL else [1, 8] for cell in cells]),
            b"unequal rows": ([16, 16], [[2, 1] if cell == CELL else [1, 1] for cell in cells]),
            b"another grid": ([32, 8], [[1, 1] for _ in cells]),
        }
        self.serving = True
        with stage.checking("DEV-1", vital=True):
            mark = 0
            for id, (shape, weights) in bad_tables.items():
                await stage.expect(mark, TableRequest, "a TableRequest", within_s=5)
                mark = stage.mark()
                self.boss.send(Table(id=id, kind="echo", edition=1, shape=shape, weights=weights))
                await stage.forbid(
                    mark,
                    Requests,
                    f"under the table {id.decode()!r}",
                    lambda sent: any(a.table in bad_tables for a in sent.asks),
                )
        self.table = Table(
            id=b"good",
            kind="echo",
            edition=1,
            shape=[16, 16],
            weights=[OWN_ROW if c == CELL else OTHER_ROW for c in cells],
        )
        self.boss.send(self.table)
        with stage.checking("DEV-2", vital=True):
            drawn: dict[int, int] = {}
            while len(drawn) < LABELS_SAMPLED:
                await stage.expect(
                    mark,
                    Requests,
                    "requests under fresh labels",
                    lambda sent: any(a.fresh for a in sent.asks),
                    within_s=8,
                )
                fresh = [
                    a for sent in stage.since(mark, Requests) for a in sent.asks if a.fresh and a.table == self.table.id
                ]
                drawn |= {id: ask.label for ask in fresh for id in ask.ids}
                require(fresh, "its fresh labels do not name the table")
                mark = stage.mark()
            counts = Counter(drawn.values())
            expected = [len(drawn) * weight / sum(OWN_ROW) for weight in OWN_ROW]
            misfit = (
                sum((counts[label] - mean) ** 2 / mean for label, mean in enumerate(expected))
                if set(counts) <= {0, 1, 2}
                else math.inf
            )
            require(
                chdtrc(2, misfit) > FALSE_ALARM,
                f"it drew {dict(sorted(counts.items()))}, where about {[round(n) for n in expected]} was due",
            )

    async def unanswered(self) -> Ask:
        stage = self.stage
        self.serving = False
        await asyncio.sleep(0.1)
        with stage.checking("DEV-3", vital=True):
            again = await stage.expect(
                stage.mark(), Requests, "its unanswered requests again", lambda sent: sent.replace and sent.asks
            )
            first = {
                id: (a.table, a.label) for sent in reversed(stage.since(0, Requests)) for a in sent.asks for id in a.ids
            }
            again = await stage.expect(
                stage.mark(), Requests, "its unanswered requests again", lambda sent: sent.replace and sent.asks
            )
            for ask in again.asks:
                require(not ask.fresh, "a repeated request is marked fresh")
                require(
                    all(first.get(id) == (ask.table, ask.label) for id in ask.ids),
                    "a repeated request has another label",
                )
        self.held = again.asks[0].ids[0]
        return again.asks[0].model_copy(update={"ids": again.asks[0].ids[:1]})

    async def unproven(self, ask: Ask) -> None:
        stage = self.stage
        with stage.checking("DEV-4", vital=True):
            altered, forged = (self.assignment(self.entries([ask])) for _ in range(2))
            altered.entries[0].score += 1
            forged.commit = self.supplier.codec.sign(Commit(header=self.last_header))
            for assignment, what in (
                (altered, "for an entry that is not in the record"),
                (forged, "on a commit that a supplier signed"),
            ):
                mark = stage.mark()
                self.boss.send(assignment)
                await stage.forbid(mark, Tasks, what, lambda tasks: ask.ids[0] in tasks.ids)

    async def accepted(self, ask: Ask) -> None:
        stage, id, mark = self.stage, ask.ids[0], self.stage.mark()
        self.boss.send(self.assignment(self.entries([ask])))
        with stage.checking("DEV-5", vital=True):
            tasks = await stage.expect(mark, Tasks, "the task", lambda tasks: id in tasks.ids, to=self.supplier.name)
            require(tasks.commit == self.last_commit, "it does not cite the commit, byte for byte")
            require((tasks.sizes, tasks.data) == ([len(TEXT)], [TEXT]), "it is not the job's text")
        with stage.checking("DEV-6"):
            mark, until = stage.mark(), stage.loop.time() + 3.5
            await stage.expect(mark, Poll, "a Poll", lambda poll: id in poll.ids and poll.commit == tasks.commit)
            await asyncio.sleep(until - stage.loop.time() - 0.5)
            await stage.forbid(
                mark,
                Requests,
                "for the task again, too soon",
                lambda sent: any(id in a.ids and a.avoid for a in sent.asks),
            )
        with stage.checking("DEV-5"):
            self.answer(tasks)
            await stage.expect(mark, Done, "Done for the result", lambda done: id in done.ids, to=self.supplier.name)


class SupplierScript(VoterScript):
    standing_type = Offer

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self.device = stage.puppet("device", "kit-device")
        self.epoch = 0

    async def record(
        self, kind: str, ids: list[int], *, extra_slots: int = 0, extra_kind: bool = False, cheat: bool = False
    ) -> Record:
        beat, name = await self.roll_call(), self.stage.name
        servers = self.stage.since(0, Offer)[-1].servers
        if extra_kind:
            servers = [Server(name=server.name, kinds=[*server.kinds, "never offered"]) for server in servers]
        rival = Offered(supplier="a-rival", owner="a-rival", servers=[Server(name="main", kinds=[kind])])
        roster = OffloadRoster(offers=[rival, Offered(supplier=name, owner=name, servers=servers)])
        free = [1000, *(beat.free.get(server.name, 0) + extra_slots for server in servers)]
        ask = Ask(kind=kind, psi=50, table=NO_TABLE, label=Released(0), fresh=False, avoid=[], ids=ids)
        request = Scored(device=self.device.name, ask=ask, scores=[100, *[200] * len(servers)])
        entries = list(Fleet(roster).serve(request, list(free)))
        if cheat:
            entries[0].supplier, entries[0].score = rival.supplier, 100
        return Record(
            roster,
            OffloadBody(free=free, requests=[request], epochs={kind: self.epoch}, left_out=[]),
            tree_of(entries).root,
        )

    def send_tasks(self, commit: bytes, ids: list[int], data: bytes = TEXT) -> int:
        mark, count = self.stage.mark(), len(ids)
        tasks = Tasks(
            commit=commit,
            ids=ids,
            sizes=[len(data)] * count,
            data=[transfer.inline(data)] * count,
            deadline_ms=30_000,
            learn=[],
            epsilon=1000,
        )
        self.device.send(tasks)
        return mark

    async def result(self, mark: int, id: int) -> tuple[int, bytes]:
        results = await self.stage.expect(mark, Results, "the result", lambda sent: id in sent.ids, to=self.device.name)
        return results.sizes[results.ids.index(id)], results.data[results.ids.index(id)]

    async def market(self) -> None:
        stage = self.stage
        right, other = await self.record("echo", [1]), await self.record("echo", [1])
        vars(other.body)["left_out"] = ["nobody"]
        await self.refuses(
            "RND-2", [("whose body is not the one in its header", lambda: self.propose(right, other.body))]
        )
        slots, kinds = await self.record("echo", [1], extra_slots=7), await self.record("echo", [1], extra_kind=True)
        await self.refuses(
            "RND-3",
            [
                ("that overstates its slots", lambda: self.propose(slots)),
                ("that alters its offer", lambda: self.propose(kinds)),
            ],
        )
        cheated = await self.record("echo", [1], cheat=True)
        await self.refuses("RND-4", [("that picks the lower score", lambda: self.propose(cheated))])
        with stage.checking("RND-5"):
            header = await self.agreed(await self.record("echo", [2]))
            await stage.forbid(
                self.send_tasks(self.device.codec.sign(Commit(header=header)), [2]),
                Results,
                "on a commit that a device signed",
            )
            unseen = self.signed_commit(self.header(await self.record("echo", [3])))
            await stage.forbid(self.send_tasks(unseen, [3]), Results, "on a record that it never checked")
        await self.runs()
        await self.chunks()
        await self.reports()

    async def granted(self, kind: str, ids: list[int]) -> bytes:
        return self.commit(await self.agreed(await self.record(kind, ids)))

    async def runs(self) -> None:
        stage = self.stage
        with stage.checking("SUP-1", vital=True):
            result = await self.result(self.send_tasks(await self.granted("echo", [10]), [10]), 10)
            require(result == (len(TEXT), TEXT), "the result of `echo` is not its task")
        with stage.checking("SUP-2"):
            commit = await self.granted("random", [11])
            first = await self.result(self.send_tasks(commit, [11]), 11)
            require(
                await self.result(self.send_tasks(commit, [11]), 11) == first, "a task that was sent again ran again"
            )
            mark = stage.mark()
            self.device.send(Poll(commit=commit, ids=[11]))
            require(await self.result(mark, 11) == first, "a Poll got another result")

    async def chunks(self) -> None:
        stage, task = self.stage, os.urandom(2 * limits.CHUNK_BYTES + 17)

        def serve(heard: Heard) -> None:
            for chunk in transfer.chunks(heard.message, task) if isinstance(heard.message, Fetch) else ():
                self.device.send(chunk)

        stage.on_heard.append(serve)
        with stage.checking("SUP-3"):
            mark = self.send_tasks(await self.granted("echo", [12]), [12], task)
            require(
                await self.result(mark, 12) == (len(task), b""), "a large result must be announced by its size alone"
            )
            self.device.send(Fetch(id=12, offsets=(offsets := list(range(0, len(task), limits.CHUNK_BYTES)))))
            await stage.expect(mark, Chunk, "every chunk", lambda _: len(stage.since(mark, Chunk)) >= len(offsets))
            pieces = {chunk.offset: chunk.data for chunk in stage.since(mark, Chunk)}
            require(
                b"".join(pieces.get(offset, b"") for offset in offsets) == task,
                "the chunks do not add up to the result",
            )

    async def reports(self) -> None:
        stage, mark = self.stage, self.stage.mark()
        with stage.checking("SUP-4"):
            require(not stage.since(0, Report), "it released a block before its epoch ended")
            self.epoch += 8
            await self.granted("echo", [13])
            report = await stage.expect(mark, Report, "a Report", within_s=12)
            again = await stage.expect(stage.mark(), Report, "the Report again")
            require(again == report, "the repeated report differs, so its noise was drawn twice")
            require(
                sum(block.count for block in report.blocks if block.kind == "echo") in (1, 2),
                "its blocks do not count the tasks that ran",
            )
            self.boss.send(Filed(id=report.id))
