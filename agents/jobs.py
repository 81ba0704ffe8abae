"""A supplier's servers, and the life of each task on them: granted, received, run once, answered."""

import asyncio
import inspect
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from hushmatch.agents.batching import batches
from hushmatch.agents.reporter import Filling
from hushmatch.agents.user_code import Function, as_payload, describe
from hushmatch.protocol import limits, transfer
from hushmatch.protocol.envelope import Peer
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.messages import Chunk, Fetch
from hushmatch.protocol.offloading import Entry, Failure, Progress, Results, Tasks
from hushmatch.protocol.values import pack, unpack

if TYPE_CHECKING:
    from hushmatch.agents.actor import Actor

MAX_JOBS_PER_DEVICE = 16_384
MAX_HELD_BYTES_PER_DEVICE = 2 * limits.MAX_PAYLOAD_BYTES
LINGER_S = 5.0  # how long past its deadline a task is remembered

State = Literal["granted", "fetching", "running", "finished", "failed", "lost"]


@dataclass(slots=True, eq=False)
class LiveServer:
    name: str
    slots: int
    price: int
    handlers: dict[str, Function]
    reserved: int = 0
    occupied: int = 0

    @property
    def free(self) -> int:
        return max(0, self.slots - self.reserved - self.occupied)


@dataclass(slots=True, eq=False, repr=False)
class Job:
    id: int
    state: State
    expires_at: float
    entry: Entry = None  # type: ignore[assignment]  # None, like `server`, only for a task lost in a restart
    server: LiveServer = None  # type: ignore[assignment]
    rounds: tuple[int, ...] = ()
    granted_at: float = 0.0
    reserving: bool = False
    device: Peer = None  # type: ignore[assignment]  # known once the task arrives
    epsilon_milli: int = 0  # what its outcome may cost the device; 0 unless it may be learned from by label
    began_at: float = 0.0
    data: bytes = b""  # the task, then the result
    reason: str = ""
    filling: Filling | None = None
    runner: asyncio.Task[None] | None = None
    wanted: bool = True


@dataclass(slots=True)
class Account:
    """One device's jobs."""

    jobs: dict[int, Job] = field(default_factory=dict)
    held_bytes: int = 0
    lapsed: bool = False  # it let a slot go unused, so none is held for it until it next sends a task


class Jobs:
    """`on_start` and `on_finish` tell the supplier's learning of each task, before and after it runs."""

    def __init__(
        self,
        agent: "Actor[Any]",
        servers: dict[str, LiveServer],
        on_start: Callable[[list[Job]], None],
        on_finish: Callable[[Job], None],
    ) -> None:
        self._agent, self.servers, self._on_start, self._on_finish = agent, servers, on_start, on_finish
        self.accounts: defaultdict[str, Account] = defaultdict(Account)
        self.downloads = transfer.Downloads[Peer](agent.send)
        self._leases: deque[tuple[float, str, list[Job]]] = deque()
        self._ended: list[Job] = []
        self._swept = False
        self._async = {
            h for server in servers.values() for h in server.handlers.values() if inspect.iscoroutinefunction(h)
        }
        clock_s = agent.ledger.clock.now_s()
        for expires_s, device, ids in agent.store.query("SELECT * FROM started WHERE expires_s > ?", clock_s):
            for id in unpack(ids):
                self.accounts[device].jobs[id] = Job(id, "lost", agent.now + expires_s - clock_s)

    def grant(self, round: int, entry: Entry) -> None:
        now, server, account = self._agent.now, self.servers[entry.server], self.accounts[entry.device]
        jobs, reserving, granted = account.jobs, not account.lapsed, []
        for id in entry.ids:
            if job := jobs.get(id):  # the device asked twice; it may cite either round, and the task runs once
                job.rounds = (*job.rounds[-7:], round)
                if job.state == "granted" and job.entry.kind != entry.kind:  # which handler is meant is now in doubt
                    self._unreserve(job)
                    job.state = "lost"
            elif len(jobs) < MAX_JOBS_PER_DEVICE:
                jobs[id] = job = Job(id, "granted", now + limits.GRANT_S, entry, server, (round,), now, reserving)
                granted.append(job)
        if reserving:
            server.reserved += len(granted)
            self._leases.append((now + limits.LEASE_S, entry.device, granted))

    def receive(self, device: Peer, round: int, tasks: Tasks) -> None:
        if not len(tasks.ids) == len(set(tasks.ids)) == len(tasks.sizes) == len(tasks.data):
            raise Violation("malformed", "tasks do not pair up with their ids")
        whole = list(map(transfer.is_whole, tasks.sizes, tasks.data))
        account, now, learn = self.accounts[device.name], self._agent.now, set(tasks.learn)
        account.lapsed = False
        expires_at = now + min(tasks.deadline_ms / 1000, limits.MAX_DEADLINE_S) + LINGER_S
        closed = self._agent.leaving or account.held_bytes > MAX_HELD_BYTES_PER_DEVICE
        ready, others = [], []
        for id, size, data, is_whole in zip(tasks.ids, tasks.sizes, tasks.data, whole, strict=True):
            job = account.jobs.get(id)
            if job is None or job.state != "granted" or round not in job.rounds:
                others.append(id)
                continue
            self._unreserve(job)
            if closed or job.server.occupied >= job.server.slots:
                del account.jobs[id]
                others.append(id)
                continue
            job.server.occupied += 1
            job.device, job.data, job.expires_at = device, data, expires_at
            job.epsilon_milli = tasks.epsilon if id in learn else 0
            if is_whole:
                ready.append(job)
            else:
                job.state = "fetching"
                self.downloads.start(device, id, size, now)
        self._start(device, ready)
        if others:
            self.report(device, round, others)

    def receive_chunk(self, device: Peer, chunk: Chunk) -> None:
        if (data := self.downloads.receive(device, chunk, self._agent.now)) is not None:
            job = self.accounts[device.name].jobs[chunk.id]
            job.data = data
            self._start(device, [job])

    def serve(self, device: Peer, fetch: Fetch) -> None:
        job = self.accounts[device.name].jobs.get(fetch.id)
        if job and job.state == "finished":
            self._agent.send_chunks(device, fetch, job.data)

    def report(self, device: Peer, round: int, ids: list[int]) -> None:
        """Say where tasks stand, repeating any answer that they have."""
        jobs, answered = self.accounts[device.name].jobs, []
        states: defaultdict[Any, list[int]] = defaultdict(list)
        for id in dict.fromkeys(ids):
            job = jobs.get(id)
            if job is None or (job.state == "granted" and round not in job.rounds):
                states["refused"].append(id)
            elif job.state in ("finished", "failed"):
                answered.append(job)
            else:
                states[{"granted": "missing", "lost": "lost"}.get(job.state, "running")].append(id)
        for state, same in states.items():
            self._agent.send(device, Progress(round=round, ids=same, state=state))
        self._answer(answered)

    def drop(self, device: str, ids: list[int], only_granted: bool = False) -> None:
        account = self.accounts[device]
        for id in ids:
            if (job := account.jobs.get(id)) is None or (only_granted and job.state != "granted"):
                continue
            del account.jobs[id]
            if job.state == "finished":
                account.held_bytes -= len(job.data)
            elif job.state == "granted":
                self._unreserve(job)
            elif job.state == "fetching":
                job.server.occupied -= 1
                self.downloads.cancel(job.device, id, self._agent.now)
            elif job.state == "running":
                job.wanted = False
                if job.runner:
                    self._agent.loop.call_soon(job.runner.cancel)  # once it has begun, so that it still ends itself

    def expire_leases(self) -> None:
        while self._leases and self._leases[0][0] <= self._agent.now:
            _, device, jobs = self._leases.popleft()
            for job in jobs:
                if job.reserving:
                    self._unreserve(job)
                    self.accounts[device].lapsed = True

    def sweep(self) -> None:
        now = self._agent.now
        for device, account in list(self.accounts.items()):
            self.drop(device, [id for id, job in account.jobs.items() if job.expires_at <= now])
            if not account.jobs:
                del self.accounts[device]
        self._swept = True

    def flush(self) -> None:
        """Answer for all that has ended since the last turn, and note what is owed."""
        ended, self._ended = self._ended, []
        owed: defaultdict[tuple[int, str, LiveServer, str], int] = defaultdict(int)
        for job in ended:
            if job.state == "finished":
                owed[job.rounds[0], job.device.name, job.server, job.entry.kind] += 1
        for (round, device, server, kind), count in owed.items():
            self._agent.ledger.receipt(round, device, server.name, kind, count, server.price)
        self._answer(ended)

    def _unreserve(self, job: Job) -> None:
        if job.reserving:
            job.reserving = False
            job.server.reserved -= 1

    def _start(self, device: Peer, jobs: list[Job]) -> None:
        if not jobs:
            return
        agent = self._agent
        for job in jobs:
            job.state = "running"
            # The trip from the device depends on where it is, so it counts only in outcomes that the device paid for.
            job.began_at = job.granted_at if job.epsilon_milli else agent.now
        clock_s = agent.ledger.clock.save()
        row = clock_s + jobs[0].expires_at - agent.now, device.name, pack([job.id for job in jobs])
        agent.store.execute("INSERT INTO started VALUES (?, ?, ?)", row)
        if self._swept:
            self._swept = False
            agent.store.execute("DELETE FROM started WHERE expires_s <= ?", (clock_s,))
        agent.counters["tasks"] += len(jobs)
        self._on_start(jobs)
        agent.once_stored(partial(self._run, jobs))

    def _run(self, jobs: list[Job]) -> None:
        agent = self._agent
        for job in jobs:
            handler, data, job.data = job.server.handlers[job.entry.kind], job.data, b""
            if handler in self._async:
                job.runner = agent.spawn(self._await(job, partial(handler, data)))
            else:
                agent.workers.submit(handler, (data,), partial(self._returned, job))

    def _returned(self, job: Job, result: object, error: BaseException | None) -> None:
        if type(result) is not bytes and inspect.isawaitable(result) and self._agent.running:
            job.runner = self._agent.spawn(self._await(job, lambda: result))
        else:
            self._end(job, result, error)

    async def _await(self, job: Job, begin: Callable[[], Awaitable[object]]) -> None:
        try:
            result = await begin()
        except (Exception, asyncio.CancelledError) as error:
            self._end(job, None, error)
        else:
            self._end(job, result, None)

    def _end(self, job: Job, result: object, error: BaseException | None) -> None:
        agent = self._agent
        if not agent.running:
            return
        job.server.occupied -= 1
        job.runner, job.state = None, "failed"
        if error is None:
            try:
                job.data, job.state = as_payload(result, "a handler's result"), "finished"
            except (TypeError, ValueError) as wrong:
                error = wrong
        if error is not None and job.wanted:
            job.reason = f"{type(error).__name__}: {error}".encode(errors="replace").decode()[:500]
            agent.warn(
                f"handler {job.entry.kind}", "has a handler for %r that failed: %s", job.entry.kind, describe(error)
            )
        self._on_finish(job)
        if job.wanted:
            self.accounts[job.device.name].held_bytes += len(job.data)
            self._ended.append(job)
        agent.wake()

    def _answer(self, jobs: list[Job]) -> None:
        results: defaultdict[tuple[Peer, LiveServer], dict[int, bytes]] = defaultdict(dict)
        for job in jobs:
            if job.state == "finished":
                results[job.device, job.server][job.id] = job.data
            else:
                self._agent.send(job.device, Failure(id=job.id, reason=job.reason))
        for (device, server), payloads in results.items():
            for ids, sizes, data, size in batches(payloads):
                message = Results(server=server.name, price=server.price, ids=ids, sizes=sizes, data=data)
                self._agent.send(device, message, size)
