"""The supplier's rows of the offload's table: it admits each attempt, has it run once, and answers for it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Protocol

from hushmatch.protocol import limits
from hushmatch.protocol.connection import Connection
from hushmatch.protocol.envelope import Envelope, Peer
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.messages import Chunk, Echo, Fetch
from hushmatch.protocol.offloading.lanes import CONFIRM_ABOVE_BYTES
from hushmatch.protocol.offloading.memory import Memory
from hushmatch.protocol.offloading.messages import (
    Done,
    Failure,
    Lesson,
    Pass,
    Poll,
    Progress,
    Pull,
    Results,
    Room,
    Tasks,
)
from hushmatch.protocol.offloading.numbers import Seen, Span
from hushmatch.protocol.offloading.slots import Caller, Slots
from hushmatch.protocol.offloading.streams import Outflow
from hushmatch.protocol.offloading.table import OFFLOAD
from hushmatch.protocol.output import Output
from hushmatch.protocol.state_machine import StateMachine
from hushmatch.protocol.transfers.core import Transfers
from hushmatch.protocol.transfers.downloads import is_whole
from hushmatch.protocol.transfers.path import Mark, Path
from hushmatch.protocol.values import MAX_INTEGER

TICK_S = 0.25
SWEEP_S = 0.5
IDLE_S = 600.0  # After this long, all that is kept of a device is its stored span of ids.
LINGER_S = 0.5  # A task is ended this long after its deadline, if its device has not said so.
UNHEARD_S = 60.0  # After this much silence from its device a stream is ended, and so is an upload that is in the way.
FETCHING_S = 5.0  # A supplier that is leaving waits for a result's device, if it was heard this lately.
MAX_JOBS_PER_DEVICE = 16_384


class Permit(NamedTuple):
    """A pass that a supplier has verified, with the round that granted it and the time at which it runs out."""

    granted: Pass
    round: int
    until_s: float


@dataclass(slots=True, eq=False, repr=False)
class Account:
    """One device's attempts that are not over."""

    device: Peer
    seen: Seen
    heard_at: float = 0.0
    jobs: dict[int, Job] = field(default_factory=dict)
    held_bytes: int = 0


@dataclass(slots=True, eq=False, repr=False)
class Job:
    """One attempt. It has no `server` or `permit` if it was refused."""

    id: int
    account: Account
    deadline_at: float
    direct: bool  # This is the route on which it was last heard of, and so is answered.
    came_direct: bool
    server: Slots = None  # type: ignore[assignment]
    permit: Permit = None  # type: ignore[assignment]
    lesson: Lesson | None = None
    task_id: bytes = b""
    attempt: int = 1
    params: str = ""
    alone: bool = False
    outflow: Outflow | None = None
    data: bytes = b""  # This is the task, and then the result.
    packed: bool = False
    size: int = 0
    held_bytes: int = 0
    has_slot: bool = False
    state: str = "unseen"
    began_at: float = 0.0
    time_s: float = 0.0
    failure: Failure | None = None
    in_chunks: bool = False  # Its result did not travel inline.
    mark: Mark | None = None  # This is where its answer was last sent.


class Workshop(Protocol):
    """What the table needs of the supplier around it."""

    def permit(self, envelope: Envelope, tasks: Tasks) -> Permit | None:
        """None if the tasks need their ticket. Raises a `Violation` if their pass does not hold."""

    def run(self, jobs: list[Job]) -> None:
        """Start these jobs of one message, once this turn is stored, and give each to `Jobs.ended`."""

    def cancel(self, job: Job) -> None:
        """Have a job end soon, if it can."""

    def resume(self, job: Job) -> None:
        """Let a stream's handler go on, as far as its outflow now allows."""


class Jobs:
    """`finished` gathers the jobs that are owed for. While `closed`, every new attempt is answered as busy."""

    def __init__(
        self,
        servers: Mapping[str, Slots],
        memory: Memory,
        workshop: Workshop,
        stored: Callable[[bytes], Span | None],
        connection: Connection,
        transfers: Transfers,
        out: Output,
    ) -> None:
        self.finished: list[Job] = []
        self.closed = False
        self._servers, self._workshop, self._stored, self._out = servers, workshop, stored, out
        self._memory = memory
        self._to_flow: dict[Job, None] = {}
        self._accounts: dict[bytes, Account] = {}
        self._connection, self._uploads, self._downloads = connection, transfers.uploads, transfers.downloads
        self._asked_after: set[Job] = set()
        self._to_run: list[Job] = []
        self._to_answer: dict[Job, None] = {}
        self._now, self._sweep_at = 0.0, -math.inf
        actions: dict[str, Callable[[Job], None]] = {
            "take a slot": self._take_a_slot,
            "free the slot": self._free_the_slot,
            "run it": self._to_run.append,
            "fetch it": lambda job: self._downloads.start(
                self._path(job), job.id, job.size, partial(self._fetched, job), self._now
            ),
            "stop fetching": lambda job: self._downloads.cancel(job.account.device, job.id, self._now),
            "keep the answer": self._keep_the_answer,
            "answer": self._to_answer.setdefault,
            "send parts": self._to_flow.setdefault,
            "let its handler go on": workshop.resume,
            "cancel its handler": workshop.cancel,
            "forget it": self._forget,
        }
        self._fire = StateMachine(OFFLOAD, "supplier", actions).fire

    # Events

    def on_tasks(self, envelope: Envelope, tasks: Tasks) -> None:
        lists = set(tasks.ids), tasks.sizes, tasks.data, tasks.jobs, tasks.tries, tasks.deadlines_ms
        if set(map(len, lists)) != {len(tasks.ids)}:
            raise Violation("malformed", "tasks do not pair up with their ids")
        whole = list(map(is_whole, tasks.sizes, tasks.data, strict=False))
        account = self._account(envelope)
        if tasks.floor > account.seen.floor:
            account.seen.raise_floor(tasks.floor)
            self._close([job for id, job in account.jobs.items() if id < tasks.floor])
        new = [place for place, id in enumerate(tasks.ids) if account.seen.is_new(id)]
        if new and len(account.jobs) < MAX_JOBS_PER_DEVICE:
            self._admit(envelope, tasks, [(place, whole[place]) for place in new])
        if len(new) < len(tasks.ids):
            fresh = {tasks.ids[place] for place in new}
            self._report(envelope, [id for id in tasks.ids if id not in fresh])

    def on_poll(self, envelope: Envelope, poll: Poll) -> None:
        if poll.ids:
            self._report(envelope, dict.fromkeys(poll.ids))
        else:
            self._progress((envelope.sender, envelope.direct), [], "running")

    def on_done(self, envelope: Envelope, done: Done) -> None:
        account = self._account(envelope)
        for id in done.ids:
            if job := account.jobs.get(id):
                self._fire(job, "it is over", job)
            elif account.seen.is_new(id):  # It overtook its task, which must now never start.
                account.seen.add(id)
                account.seen.save()
        for server in () if done.ids else self._servers.values():
            server.release((envelope.sender, envelope.direct))

    def on_life(self, envelope: Envelope, message: Chunk | Echo) -> None:
        if account := self._accounts.get(envelope.sender.sign_key):
            account.heard_at = envelope.received_at

    def on_fetch(self, envelope: Envelope, fetch: Fetch) -> None:
        if (job := self._account(envelope).jobs.get(fetch.id)) and job.state == "answered":
            self._uploads.answer(envelope, fetch, job.data)

    def on_pull(self, envelope: Envelope, pull: Pull) -> None:
        if (job := self._account(envelope).jobs.get(pull.id)) and job.outflow and job.state in ("running", "answered"):
            self._reroute(job, envelope.direct)
            if job.outflow.pulled(pull, self._path(job)):
                self._uploads.lost(self._path(job), self._now)
            self._hold(job, job.size * (job.state == "running") + len(job.outflow.unconfirmed))
            self._fire(job, "Pull", job)

    def yielded(self, job: Job, data: bytes, packed: bool) -> None:
        if job.outflow and job.state == "running":
            job.outflow.add(data, packed)
            self._hold(job, job.size + len(job.outflow.unconfirmed))
            self._fire(job, "its handler yields", job)

    def ended(self, job: Job) -> None:
        """A handler has put its result or its failure, and its time, in the job."""
        self._fire(job, "its handler ends", job)

    def tick(self, now: float) -> None:
        self._now = now
        if now >= self._sweep_at:
            self._sweep_at = now + SWEEP_S
            for key, account in list(self._accounts.items()):
                if account.jobs:
                    self._sweep(account, now)
                elif now - account.heard_at > IDLE_S:
                    del self._accounts[key]
        if self._is_waiting_on_the_hub():
            self._connection.watch(now)
        if self._accounts:
            self._out.wake_at(now + TICK_S)

    def step(self, now: float) -> None:
        while self._to_flow:
            job, _ = self._to_flow.popitem()
            if job.outflow and job.outflow.unsent_bytes:
                self._uploads.add(self._path(job), job.id, job.outflow, now)
        if self._to_answer:
            self._answer(now)
        for server in self._servers.values():
            for (device, direct), slots in server.offers(now) if server.in_demand and not self.closed else ():
                self._out.send(device, Room(server=server.name, slots=slots), 64, direct)

    @property
    def is_idle(self) -> bool:
        return not any(server.taken for server in self._servers.values())

    def working(self, now: float) -> bool:
        """Whether a task is running, or its device has yet to fetch its result."""
        return any(
            (job.state in ("fetching", "running") and not (job.outflow and now - account.heard_at > 2 * FETCHING_S))
            or ((job.held_bytes if job.outflow else job.in_chunks) and now - account.heard_at < FETCHING_S)
            for account in self._accounts.values()
            for job in account.jobs.values()
        )

    def unfinished(self, device: Peer, direct: bool) -> list[int]:
        """Of the attempts that came by one route, those that may yet be owed for."""
        return [job.id for job in self._came_by(device, direct) if job.state in ("fetching", "running")]

    def undelivered(self, device: Peer, direct: bool) -> list[int]:
        """Those, and the ones whose results may not have arrived. The floor has no say, as both routes move it."""
        return self.unfinished(device, direct) + [
            job.id
            for job in self._came_by(device, direct)
            if job.state == "answered"
            and job.failure is None
            and (len(job.data) > CONFIRM_ABOVE_BYTES or not (job.mark and job.mark.has_passed))
        ]

    def drain(self, now: float) -> None:
        self.closed = True

    def closing(self, now: float) -> None:
        """Devices are told at once of the tasks that will now never end."""
        for account in self._accounts.values():
            for job in [job for job in account.jobs.values() if job.state in ("fetching", "running")]:
                self._fire(job, "it is over", job)
                self._progress((account.device, job.direct), [job.id], "lost")

    def _came_by(self, device: Peer, direct: bool) -> list[Job]:
        account = self._accounts.get(device.sign_key)
        return [job for job in account.jobs.values() if job.came_direct == direct] if account else []

    def _is_waiting_on_the_hub(self) -> bool:
        """The hub sees each probe, so direct jobs have no part in this."""
        jobs = (job for account in self._accounts.values() for job in account.jobs.values())
        is_fetching = any(not path.direct for path in self._downloads.inbound)
        return not (self.is_idle or is_fetching) and any(job.has_slot and not job.direct for job in jobs)

    def _sweep(self, account: Account, now: float) -> None:
        """A device that has gone may come back for its results, but must not keep others out meanwhile."""
        silent_s, is_short = now - account.heard_at, 2 * self._memory.held_bytes > self._memory.most_bytes
        for job in list(account.jobs.values()):
            is_in_the_way = is_short and silent_s > IDLE_S and job.state == "answered"
            if job.deadline_at + LINGER_S <= now or is_in_the_way or (job.outflow and silent_s > UNHEARD_S):
                self._fire(job, "it is over", job)
            elif job.state == "fetching" and silent_s > UNHEARD_S and (is_short or not job.server.free):
                self._fire(job, "its device has gone silent", job)

    def _account(self, envelope: Envelope) -> Account:
        self._now, key = envelope.received_at, envelope.sender.sign_key
        if (account := self._accounts.get(key)) is None:
            account = self._accounts[key] = Account(envelope.sender, Seen(key, self._stored(key), self._out.writes))
            self._out.wake_at(self._now + TICK_S)
        account.heard_at = self._now
        return account

    def _admit(self, envelope: Envelope, tasks: Tasks, new: list[tuple[int, bool]]) -> None:
        """`new` holds each unseen attempt's place in the message, and whether it came whole."""
        account, caller, free = self._account(envelope), (envelope.sender, envelope.direct), 0
        try:
            if (permit := self._workshop.permit(envelope, tasks)) is None:
                return self._progress(caller, [tasks.ids[place] for place, _ in new], "missing")
            server = self._servers[tasks.server]
            server.release(caller)
            free = 0 if self.closed else server.free
            if free < len(new):
                server.turn_away(caller, self._now)
        except Violation as violation:
            permit = None
            self._out.dropped(envelope.sender.name, violation)
        for place, whole in new:
            account.seen.add(id := tasks.ids[place])
            deadline_at = self._now + min(tasks.deadlines_ms[place] / 1000, limits.MAX_DEADLINE_S)
            job = account.jobs[id] = Job(id, account, deadline_at, envelope.direct, envelope.direct)
            if permit and free > 0 and self._memory.fits(tasks.sizes[place], account.held_bytes):
                free -= 1
                job.task_id, job.attempt, job.params = tasks.jobs[place], tasks.tries[place], tasks.params
                job.packed, job.alone, job.outflow = tasks.packed, tasks.alone, Outflow(id) if tasks.stream else None
                job.server, job.permit, job.lesson = server, permit, tasks.lesson
                job.data, job.size = tasks.data[place], tasks.sizes[place]
                self._fire(job, "it comes whole" if whole else "it is announced", job)
            else:
                self._fire(job, "there is no room" if permit else "its pass does not hold", job)
        account.seen.save()
        self._run()

    def _run(self) -> None:
        if self._to_run:
            jobs = self._to_run.copy()
            self._to_run.clear()
            self._workshop.run(jobs)

    def _path(self, job: Job) -> Path:
        return self._out.path(job.account.device, job.direct)

    def _reroute(self, job: Job, direct: bool) -> None:
        if direct != job.direct:
            job.direct = direct
            self._uploads.stop(job.account.device, job.id)
            self._downloads.move(self._path(job), job.id, self._now)

    def _fetched(self, job: Job, data: bytes, now: float) -> None:
        job.data, self._now = data, now
        self._fire(job, "it comes whole", job)
        self._run()

    def _close(self, jobs: list[Job]) -> None:
        for job in jobs:
            self._fire(job, "it is over", job)

    def _report(self, envelope: Envelope, ids: Iterable[int]) -> None:
        account, unknown = self._account(envelope), defaultdict[str, list[int]](list)
        for id in ids:
            if job := account.jobs.get(id):
                self._reroute(job, envelope.direct)
                self._asked_after.add(job)
                self._fire(job, "it is asked after", job)
            else:
                unknown[
                    "missing" if account.seen.is_new(id) else "stale" if id < account.seen.floor else "lost"
                ].append(id)
        for state, same in unknown.items():
            above = max(account.seen.floor, account.seen.highest) + 1 if state == "stale" else 0
            self._progress((envelope.sender, envelope.direct), same, state, above)

    # Actions

    def _take_a_slot(self, job: Job) -> None:
        job.server.taken, job.has_slot = job.server.taken + 1, True
        self._hold(job, job.size)

    def _free_the_slot(self, job: Job) -> None:
        job.server.taken, job.has_slot = job.server.taken - 1, False
        self._hold(job, 0)

    def _keep_the_answer(self, job: Job) -> None:
        self._hold(job, len(job.outflow.unconfirmed if job.outflow else job.data))
        if job.failure is None:
            self.finished.append(job)

    def _forget(self, job: Job) -> None:
        del job.account.jobs[job.id]
        self._to_answer.pop(job, None)
        self._to_flow.pop(job, None)
        self._uploads.stop(job.account.device, job.id)
        self._hold(job, job.size if job.has_slot else 0)  # A handler that has yet to stop still holds its task.

    def _hold(self, job: Job, size: int) -> None:
        job.account.held_bytes += size - job.held_bytes
        self._memory.held_bytes += size - job.held_bytes
        job.held_bytes = size

    def _answer(self, now: float) -> None:
        results: defaultdict[tuple[Caller, Slots, bool], dict[int, Job]] = defaultdict(dict)
        others: defaultdict[tuple[Caller, str], list[int]] = defaultdict(list)
        for job in self._to_answer:
            caller = job.account.device, job.direct
            if job.state != "answered":
                others[caller, "running" if job.state == "fetching" else job.state].append(job.id)
            elif job.outflow and job.outflow.unconfirmed:
                if job in self._asked_after:
                    others[caller, "running"].append(job.id)
            elif job.mark and job.mark.path.direct == job.direct and not job.mark.has_passed:
                others[caller, "answered"].append(job.id)
            elif job.failure is None:
                results[caller, job.server, job.packed][job.id] = job
            else:
                self._out.send(caller[0], job.failure, 600, job.direct)
        self._to_answer.clear()
        self._asked_after.clear()
        for ((device, direct), server, packed), jobs in results.items():
            payloads, repeated = {id: job.data for id, job in jobs.items()}, {id for id, j in jobs.items() if j.mark}
            for ids, sizes, data, size in self._uploads.batches(
                self._out.path(device, direct), payloads, now, repeated
            ):
                times_us = [int(1e6 * jobs[id].time_s) for id in ids]
                message = Results(
                    server=server.name,
                    price=server.price,
                    ids=ids,
                    sizes=sizes,
                    data=data,
                    packed=packed,
                    times_us=times_us,
                )
                mark = self._out.send(device, message, size, direct).mark()
                for id, inline in zip(ids, data, strict=True):
                    jobs[id].mark, jobs[id].in_chunks = mark, inline is not jobs[id].data
        for (caller, state), ids in others.items():
            for start in range(0, len(ids), limits.MAX_WAITING):
                self._progress(caller, ids[start : start + limits.MAX_WAITING], state)

    def _progress(self, caller: Caller, ids: list[int], state: Any, above: int = 0) -> None:
        self._out.send(caller[0], Progress(ids=ids, state=state, next=min(above, MAX_INTEGER)), 9 * len(ids), caller[1])
