"""The answerer's rows of the table: it queues each question once, and stores its answer before sending it."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from hushmatch.protocol import limits
from hushmatch.protocol.asks import messages
from hushmatch.protocol.asks.messages import Answers, Ending, Introduction, Lookup, Outstanding, Questions, Reminder
from hushmatch.protocol.asks.table import ASK
from hushmatch.protocol.envelope import Codec, Envelope, Peer
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.messages import Fetch
from hushmatch.protocol.output import Output
from hushmatch.protocol.records import Shelf, Urgency
from hushmatch.protocol.state_machine import StateMachine
from hushmatch.protocol.transfers.core import Transfers
from hushmatch.protocol.transfers.downloads import is_whole
from hushmatch.protocol.transfers.path import Mark

TICK_S = 0.25
SWEEP_S = 600.0
MAX_KEPT_BYTES = 2 * limits.MAX_PAYLOAD_BYTES  # This bounds one asker's questions and answers.
MAX_QUEUED_BYTES = 4 * limits.MAX_PAYLOAD_BYTES  # This bounds all askers' questions that wait for their turn.
OVERHEAD_BYTES = 512  # Each question counts for this much more than its data.


class Floor(NamedTuple):
    """An asker's latest run, and the lowest id that it still waits for. Every question before that is over."""

    run: int
    id: int


class StoredAnswer(NamedTuple):
    id: int
    outcome: Ending
    type: str
    data: bytes


class BatchId(NamedTuple):
    asker: str
    first_id: int


FLOORS = Shelf("askers", str, Floor)
ANSWERS = Shelf("answers", BatchId, list[StoredAnswer])
"""An answer is also the mark that its question has been handled. One turn's answers to one asker share a row."""


@dataclass(slots=True, eq=False, repr=False)
class Account:
    """One asker's questions that are not over. `rows` holds the highest id in each of its stored rows."""

    name: str
    floor: Floor
    heard_at: float
    peer: Peer | None = None
    kept: dict[int, Received] = field(default_factory=dict)
    kept_bytes: int = 0
    answer_bytes: int = 0
    held_back: list[Received] = field(default_factory=list)
    rows: dict[int, int] = field(default_factory=dict)
    open_row: list[StoredAnswer] = field(default_factory=list)


@dataclass(slots=True, eq=False, repr=False)
class Received:
    id: int
    account: Account
    type: str = ""
    data: bytes = b""
    size: int = 0
    deadline_at: float = 0.0
    state: str = "unseen"
    answer: StoredAnswer | None = None
    mark: Mark | None = None  # This is where its answer was last sent.


class Answerer:
    def __init__(
        self,
        codec: Codec,
        floors: Iterable[tuple[str, Floor]],
        answers: Iterable[tuple[BatchId, list[StoredAnswer]]],
        transfers: Transfers,
        out: Output,
        now: float,
    ) -> None:
        self.queue: deque[Received] = deque()
        self._codec, self._out = codec, out
        self._accounts = {name: Account(name, stored, now) for name, stored in floors}
        self._queued_bytes, self._swept_at = 0, now
        self._uploads, self._downloads = transfers.uploads, transfers.downloads
        self._fetching: dict[Received, Peer] = {}
        self._to_send: dict[Account, dict[Received, StoredAnswer]] = {}
        for (name, first_id), row in answers:
            account = self._accounts[name]
            account.rows[first_id] = max(answer.id for answer in row)
            for answer in row:
                account.kept[answer.id] = Received(
                    answer.id, account, size=len(answer.data), state="answered", answer=answer
                )
                account.kept_bytes += len(answer.data)
                account.answer_bytes += len(answer.data)
        actions: dict[str, Callable[..., None]] = {
            "queue it": self._queue,
            "fetch it": self._fetch,
            "stop fetching": self._stop_fetching,
            "store the answer": self._store_the_answer,
            "send the answer": self._send_the_answer,
            "forget it": self._forget,
        }
        self._machine = StateMachine(ASK, "answerer", actions)

    # The handlers' side

    def next_question(self, now: float) -> Received | None:
        """The next one to handle. One whose asker has stopped waiting, or has been revoked, never starts."""
        while self.queue:
            question = self.queue.popleft()
            self._queued_bytes -= OVERHEAD_BYTES + len(question.data)
            if question.state != "queued":
                continue
            if question.deadline_at <= now or ((peer := question.account.peer) and self._codec.is_revoked(peer)):
                self._machine.fire(question, "it is over", question, now)
            elif question.account.answer_bytes >= MAX_KEPT_BYTES and question.id != question.account.floor.id:
                question.account.held_back.append(question)  # It waits until its asker has taken some answers.
            else:
                self._machine.fire(question, "its turn comes")
                return question
        return None

    def answer(self, question: Received, outcome: Ending, type: str, data: bytes, now: float) -> None:
        """The caller adds the handler's changes to the same commit."""
        question.answer, question.data = StoredAnswer(question.id, outcome, type, data), b""
        self._machine.fire(question, "its handler ends", question, now)

    # The asker's side

    def on_lookup(self, envelope: Envelope, lookup: Lookup) -> None:
        account, revocations = self._accounts.get(envelope.sender.name), self._codec.revocations.version
        run = account.floor.run if account else 0
        self._out.send(envelope.sender, Introduction(revocations=revocations, nonce=lookup.nonce, run=run))

    def on_questions(self, envelope: Envelope, questions: Questions) -> None:
        account, now, fire = self._advance(envelope, questions), envelope.received_at, self._machine.fire
        for id, type, deadline_ms, size, data in questions.rows():
            if known := account.kept.get(id):
                fire(known, "it is asked after", known, now)
            elif id >= account.floor.id and self._has_room(account, id):
                event = "it comes whole" if is_whole(size, data) else "it is announced"
                deadline_at = now + min(deadline_ms / 1000, limits.MAX_DEADLINE_S)
                question = account.kept[id] = Received(id, account, type, data, size, deadline_at)
                account.kept_bytes += size
                fire(question, event, question, now)

    def on_reminder(self, envelope: Envelope, reminder: Reminder) -> None:
        account, unknown = self._advance(envelope, reminder), []
        for id in reminder.ids:
            if known := account.kept.get(id):
                self._machine.fire(known, "it is asked after", known, envelope.received_at)
            elif id >= account.floor.id:
                unknown.append(id)
        if reminder.ids:
            missing = [id for id in unknown if self._has_room(account, id)]
            self._out.send(envelope.sender, Outstanding(run=reminder.run, missing=missing, busy=missing != unknown))

    def on_fetch(self, envelope: Envelope, fetch: Fetch) -> None:
        question = self._kept(envelope, fetch.id // 2)
        if question and question.answer and fetch.id == messages.answer_transfer(question.id):
            self._uploads.answer(envelope, fetch, question.answer.data)

    # Time

    def step(self, now: float) -> None:
        to_send, self._to_send = self._to_send, {}
        for account, answers in to_send.items():
            account.open_row = []
            if account.peer and not self._codec.is_revoked(account.peer):
                self._send_answers(account.peer, account.floor.run, answers, now)

    def tick(self, now: float) -> None:
        for question in [question for question in self._fetching if question.deadline_at <= now]:
            self._machine.fire(question, "it is over", question, now)
        if self._fetching:
            self._out.wake_at(now + TICK_S)
        if now - self._swept_at >= SWEEP_S:
            self._swept_at = now
            for account in self._accounts.values():
                if account.kept and now - account.heard_at > limits.MAX_DEADLINE_S:  # Nobody can be waiting any more.
                    self._raise_floor(account, Floor(account.floor.run, max(account.kept) + 1), now)

    def _send_answers(self, peer: Peer, run: int, to_send: dict[Received, StoredAnswer], now: float) -> None:
        answers, questions = {answer.id: answer for answer in to_send.values()}, {q.id: q for q in to_send}
        payloads, repeated = {id: answer.data for id, answer in answers.items()}, {q.id for q in to_send if q.mark}
        batches = self._uploads.batches(self._out.path(peer), payloads, now, repeated, messages.answer_transfer)
        for ids, sizes, data, size in batches:
            message = Answers(
                revocations=self._codec.revocations.version,
                run=run,
                ids=ids,
                outcomes=[answers[id].outcome for id in ids],
                types=[answers[id].type for id in ids],
                sizes=sizes,
                data=data,
            )
            mark = self._out.send(peer, message, size).mark()
            for id in ids:
                questions[id].mark = mark

    def _kept(self, envelope: Envelope, id: int) -> Received | None:
        account = self._accounts.get(envelope.sender.name)
        return account.kept.get(id) if account else None

    def _has_room(self, account: Account, id: int) -> bool:
        """An asker's oldest question is not refused for what it holds here, since only its end frees that."""
        own_room = len(account.kept) < limits.MAX_KEPT_QUESTIONS and account.kept_bytes < MAX_KEPT_BYTES
        return (own_room or id == account.floor.id) and self._queued_bytes < MAX_QUEUED_BYTES

    def _advance(self, envelope: Envelope, message: Questions | Reminder) -> Account:
        name, now = envelope.sender.name, envelope.received_at
        account = self._accounts.get(name) or self._accounts.setdefault(name, Account(name, Floor(-1, 0), now))
        if message.run < account.floor.run:
            raise Violation("replayed", f"an envelope is from an earlier run of {name}")
        account.peer, account.heard_at = envelope.sender, now
        if (floor := Floor(message.run, message.floor)) > account.floor:
            self._raise_floor(account, floor, now)
        return account

    def _raise_floor(self, account: Account, floor: Floor, now: float) -> None:
        """These writes are lazy. They reach the disk together, and no later than the next answer or change of state."""
        new_run, account.floor, writes = floor.run > account.floor.run, floor, self._out.writes
        writes.put(FLOORS, account.name, floor, Urgency.LAZY)
        for question in [question for id, question in account.kept.items() if new_run or id < floor.id]:
            self._machine.fire(question, "it is over", question, now)
        for first_id in [first_id for first_id, last in account.rows.items() if new_run or last < floor.id]:
            del account.rows[first_id]
            writes.delete(ANSWERS, BatchId(account.name, first_id), Urgency.LAZY)
        held_back, account.held_back, account.open_row = account.held_back, [], []
        for question in held_back:
            self._queue(question, now)
        if new_run:
            self._to_send.pop(account, None)

    # Actions

    def _queue(self, question: Received, now: float) -> None:
        self.queue.append(question)
        self._queued_bytes += OVERHEAD_BYTES + len(question.data)

    def _fetch(self, question: Received, now: float) -> None:
        assert question.account.peer
        self._fetching[question] = question.account.peer
        path, id = self._out.path(question.account.peer), messages.question_transfer(question.id)
        self._downloads.start(path, id, question.size, partial(self._fetched, question), now)
        self._out.wake_at(now + TICK_S)

    def _fetched(self, question: Received, data: bytes, now: float) -> None:
        del self._fetching[question]
        question.data = data
        self._machine.fire(question, "it comes whole", question, now)

    def _stop_fetching(self, question: Received, now: float) -> None:
        self._downloads.cancel(self._fetching.pop(question), messages.question_transfer(question.id), now)

    def _store_the_answer(self, question: Received, now: float) -> None:
        account, answer = question.account, question.answer
        assert answer
        account.kept_bytes += len(answer.data) - question.size
        account.answer_bytes += len(answer.data)
        question.size = len(answer.data)
        account.open_row.append(answer)
        first_id = account.open_row[0].id
        account.rows[first_id] = max(answer.id, account.rows.get(first_id, 0))
        self._out.writes.put(ANSWERS, BatchId(account.name, first_id), account.open_row)

    def _send_the_answer(self, question: Received, now: float) -> None:
        assert question.answer
        if not (mark := question.mark) or mark.has_passed or mark.path.peer is not question.account.peer:
            self._to_send.setdefault(question.account, {})[question] = question.answer

    def _forget(self, question: Received, now: float) -> None:
        del question.account.kept[question.id]
        if question.mark:
            self._uploads.stop(question.mark.path.peer, messages.answer_transfer(question.id))
        question.account.kept_bytes -= question.size
        question.account.answer_bytes -= question.size if question.answer else 0
