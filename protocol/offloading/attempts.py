"""The device's rows of the offload's table: it sends each attempt, polls for it, and takes its answer."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

from hushmatch.protocol import limits
from hushmatch.protocol.connection import Connection
from hushmatch.protocol.envelope import Envelope, Peer
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.messages import Chunk, Echo, Fetch
from hushmatch.protocol.offloading.lanes import CONFIRM_ABOVE_BYTES, Lane
from hushmatch.protocol.offloading.messages import (
    Done,
    Failure,
    Lesson,
    Parts,
    Poll,
    Progress,
    Pull,
    Results,
    Room,
    Tasks,
    Ticket,
)
from hushmatch.protocol.offloading.numbers import Numbers
from hushmatch.protocol.offloading.streams import Inflow
from hushmatch.protocol.offloading.table import OFFLOAD
from hushmatch.protocol.output import Output
from hushmatch.protocol.state_machine import StateMachine
from hushmatch.protocol.transfers.core import Transfers
from hushmatch.protocol.transfers.downloads import is_whole
from hushmatch.protocol.transfers.path import Mark

TICK_S = 0.25
POLLS_BEFORE_DOUBT = 2  # New tasks then avoid the supplier, though this one stays.
SHORT_POLL = 32  # A longer list of ids is not sent while the last may be on its way.


class Form(NamedTuple):
    """What the tasks of one message have in common. `Tasks` explains each."""

    packed: bool = False
    params: str = ""
    stream: bool = False
    alone: bool = False


class Work(Protocol):
    """The offload that an attempt belongs to."""

    id: bytes
    data: bytes
    form: Form
    deadline_at: float
    inflow: Inflow | None


@dataclass(slots=True, eq=False)
class Address:
    """A server on one route, with the ticket that admits the device there. Attempts that share one share a message."""

    lane: Lane
    server: str
    name: str  # This is SUPPLIER/SERVER.
    round: int
    ticket: Ticket
    lesson: Lesson | None
    on_leave: Callable[[], object]  # This is called as each attempt ends.


@dataclass(slots=True, eq=False, repr=False)
class Attempt[W: Work]:
    """`ending` is a `Progress` state, "failed" or "silent", once there is one. A silent attempt is still polled."""

    id: int
    work: W
    to: Address
    sent_at: float
    polled_at: float
    crowd: int  # The device had this many tasks at the server, when it began or when it ended.
    number: int = 1  # It is this attempt at its task.
    state: str = "unsent"
    ending: str = ""
    answer: bytes = b""
    packed: bool = False
    failure: Failure | None = None
    server: str = ""  # This, the price and the time are as the supplier gives them.
    price: int = 0
    time_s: float = 0.0
    flowed_at: float = math.inf  # This is when its stream began.
    size: int = 0
    unanswered: int = 0  # This counts polls in a row.
    proven: int = 0  # Of those, the device's own link is known to have carried this many.
    resent: bool = False  # The task was sent again, or its answer asked for again, since the last poll.
    mark: Mark | None = None  # This is where the task was last sent.
    shown: bool = False  # Its ticket went with it.
    continued: bool = False  # It began on its supplier's other route.


class Listener[W: Work](Protocol):
    def succeeded(self, attempts: list[Attempt[W]], now: float) -> None:
        """These have their results."""

    def flowed(self, attempt: Attempt[W], now: float) -> None:
        """More of its stream has come. No other attempt may then go on."""

    def setback(self, attempt: Attempt[W], now: float) -> None:
        """An attempt has an `ending`, and its task needs another server or an error."""


class Attempts[W: Work]:
    """A direct device is `impatient`: it also gives up on a hub attempt when its own link to the hub is silent."""

    def __init__(
        self,
        numbers_for: Callable[[Peer], Numbers],
        impatient: bool,
        connection: Connection,
        transfers: Transfers,
        out: Output,
    ) -> None:
        self.listener: Listener[W]
        self.on_send: Callable[[Address, int, float], None]  # This is told how many attempts are about to go.
        self.silence_at = -math.inf  # This is when a supplier last went silent on the hub.
        self._numbers_for, self._impatient, self._connection, self._out = numbers_for, impatient, connection, out
        self._lanes: dict[tuple[bytes, bool], Lane] = {}
        self._open: defaultdict[Lane, dict[int, Attempt[W]]] = defaultdict(dict)
        self._transfers, self._uploads, self._downloads = transfers, transfers.uploads, transfers.downloads
        self._to_poll: defaultdict[Lane, list[int]] = defaultdict(list)
        self._to_send: defaultdict[Address, dict[int, Attempt[W]]] = defaultdict(dict)
        self._to_confirm: dict[Lane, None] = {}
        self._to_pull: dict[Attempt[W], None] = {}
        self._offered: dict[Lane, None] = {}
        self._results: list[Attempt[W]] = []
        self._now = 0.0
        actions: dict[str, Callable[[Attempt[W]], None]] = {
            "send it": self._send_it,
            "fetch the result": lambda attempt: self._downloads.start(
                attempt.to.lane.path, attempt.id, attempt.size, partial(self._fetched, attempt), self._now
            ),
            "stop fetching": lambda attempt: self._downloads.cancel(attempt.to.lane.supplier, attempt.id, self._now),
            "poll again": lambda attempt: self._to_poll[attempt.to.lane].append(attempt.id),
            "send Pull": self.pull,
            "take the result": self._take_the_result,
            "end it": self._end_it,
            "close it": self._close_it,
            "give up on it": self._give_up,
            "choose again": lambda attempt: self.listener.setback(attempt, self._now),
            "send Done now": lambda attempt: self._to_confirm.setdefault(attempt.to.lane),
        }
        self._fire = StateMachine(OFFLOAD, "device", actions).fire

    def lane(self, supplier: Peer, direct: bool) -> Lane:
        if (lane := self._lanes.get((supplier.sign_key, direct))) is None:
            other = self._lanes.get((supplier.sign_key, not direct))
            lane = Lane(self._out.path(supplier, direct), other.numbers if other else self._numbers_for(supplier))
            self._lanes[supplier.sign_key, direct] = lane
        return lane

    def in_use(self, lane: Lane) -> bool:
        return lane in self._open

    def awaited(self, supplier: Peer, direct: bool) -> list[int]:
        """The ids of this run whose results may yet come by one route."""
        lane = self._lanes.get((supplier.sign_key, direct))
        return [id for id in self._open.get(lane, ()) if id >= lane.numbers.first] if lane else []

    # What the device does

    def begin(self, work: W, to: Address, now: float, id: int | None = None) -> Attempt[W]:
        """Give an `id` to go on with an attempt that was begun on the supplier's other route."""
        crowd = to.lane.loads[to.server] = to.lane.loads[to.server] + 1
        attempt = Attempt(to.lane.numbers.open() if id is None else id, work, to, now, now, crowd)
        attempt.continued = id is not None
        self._open[to.lane][attempt.id] = attempt
        self._fire(attempt, "a server is chosen", attempt)
        return attempt

    def close(self, attempt: Attempt[W], now: float) -> None:
        self._now = now
        if attempt.state != "over":
            self._fire(attempt, "the offload is over", attempt)

    def pull(self, attempt: Attempt[W]) -> None:
        self._to_pull[attempt] = None

    def ping(self, lane: Lane, now: float) -> None:
        if now - lane.pinged_at >= limits.RESEND_S:
            if lane.pinged_at <= lane.heard_at:
                lane.asked_since = now
            lane.pinged_at = now
            self._send(lane, Poll(ids=[]))

    def step(self, now: float) -> None:
        if self._to_send:
            for to, attempts in self._to_send.items():
                self._send_tasks(to, attempts, now)
                self.on_send(to, len(attempts), now)
            self._to_send.clear()
            self._out.wake_at(now + TICK_S)
        while self._to_pull:
            attempt, _ = self._to_pull.popitem()
            if attempt.state == "sent" and attempt.work.inflow:
                self._send(attempt.to.lane, attempt.work.inflow.pull(attempt.id))
        while self._to_poll:
            self._poll(*self._to_poll.popitem())
        while self._to_confirm:
            lane, _ = self._to_confirm.popitem()
            self._confirm(lane, lane.unconfirmed)
        while self._offered:  # No task came for the room.
            self._send(self._offered.popitem()[0], Done(ids=[]))

    def tick(self, now: float) -> None:
        self._now, probe = now, False
        for lane, attempts in list(self._open.items()):
            since = now - lane.path.resend_s(now) + 1e-6
            due = [attempt for attempt in attempts.values() if attempt.polled_at <= since]
            for attempt in due:
                if lane.heard_at > attempt.polled_at:  # The answer to its poll may be behind what has come.
                    attempt.unanswered = attempt.proven = 0
                if lane.direct or (self._impatient and (self._connection.problem or self._connection.in_doubt(now))):
                    self._judge(attempt, attempt.unanswered + 1)
                attempt.polled_at, attempt.resent, attempt.unanswered = now, False, attempt.unanswered + 1
            if ids := [attempt.id for attempt in due if attempt.state in ("sent", "fetching")]:
                self._poll(lane, ids)
                probe |= not lane.direct
        if probe:
            self._connection.probe(now)
        if self._open:
            self._out.wake_at(now + TICK_S)

    def echoed(self, sent_at: float, now: float) -> None:
        """The probe left after the polls of that time, so their silence is not the device's own."""
        self._now = now
        for attempts in [attempts for lane, attempts in self._open.items() if not lane.direct]:
            for attempt in [each for each in attempts.values() if each.polled_at == sent_at and each.unanswered]:
                attempt.proven += 1
                self._judge(attempt, attempt.proven)

    def connected(self, now: float) -> None:
        for lane, attempts in self._open.items():
            for attempt in () if lane.direct else attempts.values():
                attempt.unanswered = attempt.proven = 0

    def leave(self, now: float) -> None:
        self._to_confirm |= dict.fromkeys(self._lanes.values())

    # What suppliers say

    def on_results(self, envelope: Envelope, results: Results) -> None:
        if not len(results.ids) == len(results.sizes) == len(results.data) == len(results.times_us):
            raise Violation("malformed", "results do not pair up with their ids")
        whole = list(map(is_whole, results.sizes, results.data, strict=False))
        attempts = self._heard(envelope)
        for place, id in enumerate(results.ids):
            if (attempt := self._heard_of(attempts, id)) and attempt.state == "sent":
                attempt.server, attempt.price, attempt.time_s = (
                    results.server,
                    results.price,
                    results.times_us[place] / 1e6,
                )
                attempt.answer, attempt.size, attempt.packed = results.data[place], results.sizes[place], results.packed
                self._fire(attempt, "the result comes whole" if whole[place] else "the result is announced", attempt)
        self._hand_over()

    def on_parts(self, envelope: Envelope, parts: Parts) -> None:
        self._transfers.got_piece(envelope, len(parts.data))
        attempt = self._heard_of(self._heard(envelope), parts.id)
        if attempt and attempt.state == "sent" and (inflow := attempt.work.inflow):
            before = inflow.received
            inflow.take(parts)
            self._fire(attempt, "Parts", attempt)
            if inflow.received > before:
                self.listener.flowed(attempt, self._now)

    def on_chunk(self, envelope: Envelope, chunk: Chunk) -> None:
        self._heard_of(self._heard(envelope), chunk.id)

    def on_echo(self, envelope: Envelope, echo: Echo) -> None:
        attempts = self._heard(envelope)
        for attempt in attempts.values() if echo.wanted else ():
            self.pull(attempt)

    def on_fetch(self, envelope: Envelope, fetch: Fetch) -> None:
        if attempt := self._heard_of(self._heard(envelope), fetch.id):
            self._uploads.answer(envelope, fetch, attempt.work.data)

    def on_failure(self, envelope: Envelope, failure: Failure) -> None:
        if attempt := self._heard_of(self._heard(envelope), failure.id):
            attempt.ending, attempt.failure = "lost" if failure.again == "anywhere" else "failed", failure
            self._fire(attempt, "Failure, or lost", attempt)

    def on_progress(self, envelope: Envelope, progress: Progress) -> None:
        attempts, state = self._heard(envelope), progress.state
        if not (lane := self._lanes.get((envelope.sender.sign_key, envelope.direct))):
            return
        if not progress.ids and lane.pinged_at > lane.timed_at:
            lane.trip_s, lane.timed_at = self._now - lane.pinged_at, self._now
        for id in progress.ids:
            if not (attempt := self._heard_of(attempts, id)):
                continue
            if state == "running":
                self.pull(attempt)  # The end of what its stream has sent may be lost.
            elif state == "answered":  # The answer went ahead of this, so it is lost if it has not come.
                if attempt.state == "sent" and not attempt.resent:
                    attempt.resent = True
                    self._fire(attempt, "answered", attempt)
            elif state == "lost" or attempt.state == "fetching":
                if state != "missing":  # That answers a poll from before the task arrived.
                    attempt.ending = "lost"
                    self._fire(attempt, "Failure, or lost", attempt)
            elif state != "missing":
                attempt.ending = "refused" if state == "stale" and not lane.numbers.skip_to(progress.next) else state
                self._fire(attempt, "busy, refused or stale", attempt)
                if state == "busy":
                    lane.turned_away(attempt.to.server, self._now)
                elif attempt.ending == "refused":
                    lane.refused.append(attempt.to.ticket.granted.id)
            elif not attempt.resent and (not attempt.mark or attempt.mark.has_passed):
                if attempt.shown:  # Otherwise the supplier may only want the ticket.
                    self._uploads.lost(lane.path, self._now)
                attempt.resent = True
                lane.may_have_forgotten()
                self._fire(attempt, "missing", attempt)

    def on_room(self, envelope: Envelope, room: Room) -> None:
        self._heard(envelope)
        if lane := self._lanes.get((envelope.sender.sign_key, envelope.direct)):
            lane.given_room(room.server, room.slots, self._now)
            self._offered[lane] = None

    def _heard(self, envelope: Envelope) -> dict[int, Attempt[W]]:
        self._now = envelope.received_at
        if lane := self._lanes.get((envelope.sender.sign_key, envelope.direct)):
            lane.hear(self._now)
            return self._open.get(lane, {})
        return {}

    def _heard_of(self, attempts: dict[int, Attempt[W]], id: int) -> Attempt[W] | None:
        if attempt := attempts.get(id):
            attempt.unanswered = attempt.proven = 0
            attempt.ending = ""
        return attempt

    def _judge(self, attempt: Attempt[W], polls: int) -> None:
        """This many polls, the last of which is only just on its way, have had no answer."""
        if polls > POLLS_BEFORE_DOUBT and self._now - attempt.to.lane.heard_at > limits.RESEND_S:
            if not (attempt.to.lane.silent or attempt.to.lane.direct):
                self.silence_at = attempt.sent_at
            attempt.to.lane.silent = True
        if polls > limits.SILENT_POLLS and not attempt.ending and attempt.state in ("sent", "fetching"):
            self._fire(attempt, "too many silent polls", attempt)

    def _poll(self, lane: Lane, ids: list[int]) -> None:
        if len(ids) > SHORT_POLL and lane.last_poll and not lane.last_poll.has_passed:
            return self._out.nudge(lane.path)
        for start in range(0, len(ids), limits.MAX_WAITING):
            self._send(lane, Poll(ids=ids[start : start + limits.MAX_WAITING]))
        lane.last_poll = lane.path.mark()

    def _fetched(self, attempt: Attempt[W], data: bytes, now: float) -> None:
        attempt.answer, self._now = data, now
        self._fire(attempt, "the result comes whole", attempt)
        self._hand_over()

    def _hand_over(self) -> None:
        if results := self._results:
            self._results = []
            self.listener.succeeded(results, self._now)

    # Actions

    def _send_it(self, attempt: Attempt[W]) -> None:
        self._to_send[attempt.to][attempt.id] = attempt

    def _take_the_result(self, attempt: Attempt[W]) -> None:
        to = attempt.to
        self._end_it(attempt)
        to.lane.has_seen(to.ticket.granted.id)
        to.lane.served(to.server, 1, self._now)
        if attempt.size > CONFIRM_ABOVE_BYTES:
            self._to_confirm[to.lane] = None
        self._results.append(attempt)

    def _end_it(self, attempt: Attempt[W]) -> None:
        """Nothing more is awaited. Its id stays open, so that the supplier still knows it on the other route."""
        lane, server = attempt.to.lane, attempt.to.server
        attempt.crowd = max(attempt.crowd, load := lane.loads[server])
        lane.loads[server] = load - 1
        attempt.to.on_leave()
        self._uploads.stop(lane.supplier, attempt.id)
        del (attempts := self._open[lane])[attempt.id]
        if not attempts:
            del self._open[lane]

    def _close_it(self, attempt: Attempt[W]) -> None:
        attempt.to.lane.numbers.close(attempt.id)
        attempt.to.lane.unconfirmed.append(attempt.id)

    def _give_up(self, attempt: Attempt[W]) -> None:
        attempt.ending = "silent"

    def _send_tasks(self, to: Address, attempts: dict[int, Attempt[W]], now: float) -> None:
        lane, pass_id = to.lane, to.ticket.granted.id
        alike: defaultdict[Form, dict[int, bytes]] = defaultdict(dict)
        for id, attempt in attempts.items():
            if attempt.state == "sent":
                alike[attempt.work.form][id] = attempt.work.data
        if not alike:
            return
        floor = lane.numbers.floor
        if lane in self._to_confirm:
            self._confirm(lane, lane.unconfirmed)
        elif lane.unconfirmed:
            # The floor confirms the rest. What a message to the hub lists must not depend on direct attempts.
            lowest = floor if lane.direct else next(iter(self._open[lane]))
            self._confirm(lane, [id for id in lane.unconfirmed if id > lowest])
        for form, payloads in alike.items():
            for ids, sizes, data, size in self._uploads.batches(lane.path, payloads, now):
                batch = [attempts[id] for id in ids]
                tasks = Tasks(
                    under=pass_id,
                    ticket=None if lane.knows(pass_id, now) else to.ticket,
                    server=to.server,
                    floor=floor,
                    ids=ids,
                    sizes=sizes,
                    data=data,
                    jobs=[attempt.work.id for attempt in batch],
                    tries=[attempt.number for attempt in batch],
                    deadlines_ms=[max(0, math.ceil(1000 * (attempt.work.deadline_at - now))) for attempt in batch],
                    packed=form.packed,
                    params=form.params,
                    stream=form.stream,
                    alone=form.alone,
                    lesson=to.lesson,
                )
                size += len(form.params) + (1024 if tasks.ticket else 256)
                mark = self._out.send(lane.supplier, tasks, size, lane.direct).mark()
                for attempt in batch:
                    attempt.mark, attempt.shown = mark, bool(tasks.ticket)
        self._offered.pop(lane, None)

    def _confirm(self, lane: Lane, ids: list[int]) -> None:
        lane.unconfirmed = []
        for start in range(0, len(ids), limits.MAX_WAITING):
            self._send(lane, Done(ids=ids[start : start + limits.MAX_WAITING]))

    def _send(self, lane: Lane, message: Done | Poll | Pull) -> None:
        self._out.send(lane.supplier, message, 64 if isinstance(message, Pull) else 9 * len(message.ids), lane.direct)
