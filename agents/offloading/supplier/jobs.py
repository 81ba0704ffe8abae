"""The life of each task at a supplier: granted, received, run once, answered."""

import math
from collections import defaultdict, deque
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from hushmatch.agents.offloading.supplier.handlers import HandlerRunner
from hushmatch.agents.offloading.supplier.outcomes import Outcomes
from hushmatch.agents.offloading.supplier.servers import Job, LiveServer
from hushmatch.agents.runtime.ledger import Ledger
from hushmatch.agents.runtime.life import Life
from hushmatch.agents.runtime.store import Store
from hushmatch.agents.runtime.turns import Turns
from hushmatch.agents.runtime.workers import Workers
from hushmatch.protocol import limits, transfer
from hushmatch.protocol.batching import batches
from hushmatch.protocol.envelope import Envelope, Peer
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.messages import Chunk, Fetch
from hushmatch.protocol.offloading.messages import Decline, Done, Entry, Failure, Progress, Results, Tasks
from hushmatch.protocol.output import Output
from hushmatch.protocol.values import pack, unpack

TICK_S = 0.25
SWEEP_S = 2.0
MAX_JOBS_PER_DEVICE = 16_384
MAX_HELD_BYTES_PER_DEVICE = 2 * limits.MAX_PAYLOAD_BYTES
LINGER_S = 5.0  # A task is remembered for this long past its deadline.


@dataclass(slots=True)
class Account:
    """One device's jobs."""

    jobs: dict[int, Job] = field(default_factory=dict)
    held_bytes: int = 0
    lapsed: bool = False  # It let a slot go unused, so none is held for it until it next sends a task.


class Jobs:
    def __init__(
        self,
        servers: dict[str, LiveServer],
        outcomes: Outcomes,
        store: Store,
        ledger: Ledger,
        workers: Workers,
        life: Life,
        turns: Turns,
        out: Output,
    ) -> None:
        self.servers = servers
        self.accounts: defaultdict[str, Account] = defaultdict(Account)
        self._outcomes, self._store, self._ledger = outcomes, store, ledger
        self._life, self._turns, self._out = life, turns, out
        self._handlers = HandlerRunner(workers, life, out, self._end)
        self._downloads = transfer.Downloads[Peer](out.send)
        self._leases: deque[tuple[float, str, list[Job]]] = deque()
        self._ended: list[Job] = []
        self._swept, self._swept_at = False, -math.inf
        clock_s = ledger.clock.now_s()
        for expires_s, device, ids in store.query("SELECT * FROM started WHERE expires_s > ?", clock_s):
            for id in unpack(ids):
                self.accounts[device].jobs[id] = Job(id, "lost", turns.now + expires_s - clock_s)

    def grant(self, round: int, entry: Entry) -> None:
        now, server, account = self._turns.now, self.servers[entry.server], self.accounts[entry.device]
        jobs, reserving, granted = account.jobs, not account.lapsed, []
        for id in entry.ids:
            if job := jobs.get(id):  # The device asked twice. It may cite either round, and the task runs once.
                job.rounds = (*job.rounds[-7:], round)
                if (
                    job.state == "granted" and job.entry.kind != entry.kind
                ):  # It is no longer clear which handler is meant.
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
        account, now, learn = self.accounts[device.name], self._turns.now, set(tasks.learn)
        account.lapsed = False
        expires_at = now + min(tasks.deadline_ms / 1000, limits.MAX_DEADLINE_S) + LINGER_S
        closed = self._life.leaving or account.held_bytes > MAX_HELD_BYTES_PER_DEVICE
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
                self._downloads.start(device, id, size, now)
        self._start(device, ready)
        if others:
            self.report(device, round, others)

    def on_chunk(self, envelope: Envelope, chunk: Chunk) -> None:
        if (data := self._downloads.receive(envelope.sender, chunk, envelope.received_at)) is not None:
            job = self.accounts[envelope.sender.name].jobs[chunk.id]
            job.data = data
            self._start(envelope.sender, [job])

    def on_fetch(self, envelope: Envelope, fetch: Fetch) -> None:
        job = self.accounts[envelope.sender.name].jobs.get(fetch.id)
        if job and job.state == "finished":
            self._out.send_chunks(envelope.sender, fetch, job.data)

    def on_decline(self, envelope: Envelope, decline: Decline) -> None:
        self.drop(envelope.sender.name, decline.ids, only_granted=True)

    def on_done(self, envelope: Envelope, done: Done) -> None:
        self.drop(envelope.sender.name, done.ids)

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
            self._out.send(device, Progress(round=round, ids=same, state=state))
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
                self._downloads.cancel(job.device, id, self._turns.now)
            elif job.state == "running":
                job.wanted = False
                if job.runner:
                    # The cancellation waits until the runner has begun, so that the runner still ends the job.
                    self._turns.loop.call_soon(job.runner.cancel)

    def tick(self, now: float) -> None:
        while self._leases and self._leases[0][0] <= now:
            _, device, jobs = self._leases.popleft()
            for job in jobs:
                if job.reserving:
                    self._unreserve(job)
                    self.accounts[device].lapsed = True
        self._downloads.retry(now)
        if now - self._swept_at >= SWEEP_S:
            self._swept, self._swept_at = True, now
            for device, account in list(self.accounts.items()):
                self.drop(device, [id for id, job in account.jobs.items() if job.expires_at <= now])
                if not account.jobs:
                    del self.accounts[device]
        if self.accounts:
            self._out.wake_at(now + TICK_S)

    def busy(self, now: float) -> bool:
        return any(server.occupied for server in self.servers.values())

    def step(self, now: float) -> None:
        """Answer for all that has ended since the last turn, and note what is owed."""
        if not self._ended:
            return
        ended, self._ended = self._ended, []
        owed: defaultdict[tuple[int, str, LiveServer, str], int] = defaultdict(int)
        for job in ended:
            if job.state == "finished":
                owed[job.rounds[0], job.device.name, job.server, job.entry.kind] += 1
        for (round, device, server, kind), count in owed.items():
            self._ledger.receipt(round, device, server.name, kind, count, server.price)
        self._answer(ended)

    def _unreserve(self, job: Job) -> None:
        if job.reserving:
            job.reserving = False
            job.server.reserved -= 1

    def _start(self, device: Peer, jobs: list[Job]) -> None:
        if not jobs:
            return
        now = self._turns.now
        for job in jobs:
            job.state = "running"
            # The trip from the device depends on where it is, so it counts only in outcomes that the device paid for.
            job.began_at = job.granted_at if job.epsilon_milli else now
        clock_s = self._ledger.clock.save()
        row = clock_s + jobs[0].expires_at - now, device.name, pack([job.id for job in jobs])
        self._store.execute("INSERT INTO started VALUES (?, ?, ?)", row)
        if self._swept:
            self._swept = False
            self._store.execute("DELETE FROM started WHERE expires_s <= ?", (clock_s,))
        self._out.counters["tasks"] += len(jobs)
        self._outcomes.started(jobs)
        self._turns.once_stored(partial(self._handlers.run, jobs))

    def _end(self, job: Job) -> None:
        job.server.occupied -= 1
        self._outcomes.finished(job, self._turns.loop.time())
        if job.wanted:
            self.accounts[job.device.name].held_bytes += len(job.data)
            self._ended.append(job)
        self._turns.soon()

    def _answer(self, jobs: list[Job]) -> None:
        results: defaultdict[tuple[Peer, LiveServer], dict[int, bytes]] = defaultdict(dict)
        for job in jobs:
            if job.state == "finished":
                results[job.device, job.server][job.id] = job.data
            else:
                self._out.send(job.device, Failure(id=job.id, reason=job.reason))
        for (device, server), payloads in results.items():
            for ids, sizes, data, size in batches(payloads):
                message = Results(server=server.name, price=server.price, ids=ids, sizes=sizes, data=data)
                self._out.send(device, message, size)
