"""The asker's rows of the table: it finds the other agent, sends its questions, and asks after them until they end."""

import math
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial

from hushmatch.protocol import limits
from hushmatch.protocol.asks import messages
from hushmatch.protocol.asks.messages import Answers, Introduction, Lookup, Outstanding, Questions, Reminder
from hushmatch.protocol.asks.questions import Answer, Caller, Contact, Question, Unanswered
from hushmatch.protocol.asks.table import ASK
from hushmatch.protocol.envelope import Codec, Envelope, Peer
from hushmatch.protocol.messages import Chunk, Echo, Fetch
from hushmatch.protocol.output import Output
from hushmatch.protocol.records import Shelf
from hushmatch.protocol.state_machine import StateMachine
from hushmatch.protocol.transfers.core import Transfers
from hushmatch.protocol.transfers.downloads import is_whole
from hushmatch.protocol.values import MAX_INTEGER

RUNS = Shelf("runs", str, int)
"""For each agent ever asked, the number of this agent's latest run with it."""

TICK_S = 0.25
FIRST_LOOKUP_GAP_S = 0.02
SILENT_S = 3 * limits.RESEND_S  # After this long the other agent is looked up again, in case it has a new key.
SHORT_REMINDER = 32
WINDOW_BYTES = 8 * 2**20  # With `MAX_WAITING`, this bounds what is sent to one agent and not yet answered.


class Asker:
    def __init__(
        self,
        codec: Codec,
        runs: Mapping[str, int],
        transfers: Transfers,
        out: Output,
        random_bytes: Callable[[int], bytes],
    ) -> None:
        self.waiting = 0
        self._codec, self._earlier_runs, self._out, self._random_bytes = codec, runs, out, random_bytes
        self._last_id = int.from_bytes(random_bytes(6))
        self._contacts: dict[str, Contact] = {}
        self._active: dict[str, Contact] = {}  # These have open questions, or a floor that they have not been told.
        self._changed: dict[str, Contact] = {}
        self._uploads, self._downloads = transfers.uploads, transfers.downloads
        self._earliest_at = math.inf
        self._leaving = False
        actions: dict[str, Callable[..., None]] = {
            "send it": self._send,
            "fetch the answer": self._fetch,
            "stop fetching": self._stop_fetching,
            "tell the caller": self._tell_the_caller,
        }
        self._machine = StateMachine(ASK, "asker", actions)

    # The program's side

    def ask(self, name: str, type: str, data: bytes, deadline_at: float, caller: Caller, now: float) -> Question:
        contact = self._contacts.get(name) or self._contacts.setdefault(name, Contact(name))
        if not contact.open:
            if not contact.heard_at < contact.waiting_since < now:  # Silence adds up over asks that end unanswered.
                contact.waiting_since = now
            self._active[name] = contact
            self._out.wake_at(now + TICK_S)
        self._last_id += 1
        self.waiting += 1
        question = contact.open[self._last_id] = Question(self._last_id, contact, type, data, deadline_at, caller)
        contact.unsent.append(question)
        self._changed[name] = contact
        if deadline_at < self._earliest_at:
            self._earliest_at = deadline_at
            self._out.wake_at(deadline_at)
        return question

    def give_up(self, question: Question, now: float) -> None:
        if question.state != "over":
            self._machine.fire(question, "it is given up", question, Answer(_why_unanswered(question, now)), now)

    def open_questions(self) -> list[Question]:
        return [question for contact in self._active.values() for question in contact.open.values()]

    # The other agent's side

    def on_introduction(self, envelope: Envelope, introduction: Introduction) -> None:
        contact, now = self._contacts.get(envelope.sender.name), envelope.received_at
        if not contact or not contact.nonce or introduction.nonce != contact.nonce:
            return
        if not contact.run or introduction.run > contact.run:
            # What was sent under an earlier run may have been handled, so it is not sent again under this one.
            for question in [question for question in contact.open.values() if question.state != "unsent"]:
                self.give_up(question, now)
            contact.run = min(MAX_INTEGER, max(self._earlier_runs.get(contact.name, 0), introduction.run) + 1)
            self._out.writes.put(RUNS, contact.name, contact.run)
        for question in contact.open.values():
            if question.state == "fetching" and question.source is not envelope.sender:
                self._machine.fire(question, "the other has a new key", question, None, now)
        for question in contact.open.values():
            if question.mark and question.mark.path.peer is not envelope.sender:  # It went to an earlier key.
                question.mark.give_up()
        contact.peer, contact.nonce, contact.heard_at = envelope.sender, b"", now
        self._changed[contact.name] = contact

    def on_answers(self, envelope: Envelope, answers: Answers) -> None:
        if not (contact := self._heard(envelope)) or answers.run != contact.run:
            return
        now, fire = envelope.received_at, self._machine.fire
        for id, outcome, type, size, data in answers.rows():
            if (question := contact.open.get(id)) and question.state == "sent":
                if is_whole(size, data):
                    fire(question, "the answer comes whole", question, Answer(outcome, type, data), now)
                else:
                    question.announced = Answer(outcome, type)
                    fire(question, "the answer is announced", question, size, now)

    def on_outstanding(self, envelope: Envelope, outstanding: Outstanding) -> None:
        if (contact := self._heard(envelope)) and outstanding.run == contact.run:
            contact.busy, now = outstanding.busy, envelope.received_at
            for id in outstanding.missing:
                question = contact.open.get(id)
                if question and question.state == "sent" and question.mark and question.mark.has_passed:
                    self._uploads.lost(question.mark.path, now)
                    question.mark = None
                    self._machine.fire(question, "it is reported missing", question, now)

    def on_fetch(self, envelope: Envelope, fetch: Fetch) -> None:
        contact = self._heard(envelope) if fetch.id == messages.question_transfer(id := fetch.id // 2) else None
        if contact and (question := contact.open.get(id)):
            self._uploads.answer(envelope, fetch, question.data)

    def on_life(self, envelope: Envelope, message: Chunk | Echo) -> None:
        if (contact := self._contacts.get(envelope.sender.name)) and contact.peer is envelope.sender:
            contact.heard_at = envelope.received_at

    # Time

    def step(self, now: float) -> None:
        while self._changed:
            _, contact = self._changed.popitem()
            if peer := self._reachable(contact, now):
                self._fill_the_window(contact, now)
                self._send_questions(contact, peer, now)
                if self._leaving and not contact.open:
                    self._remind(contact, peer, now)

    def tick(self, now: float) -> None:
        self.expire(now)
        for contact in list(self._active.values()):
            if (peer := self._reachable(contact, now)) and now - contact.reminded_at >= self._out.path(peer).resend_s(
                now
            ) - 1e-6:
                self._remind(contact, peer, now)
            if not (contact.open or peer):
                del self._active[contact.name]
                if not contact.run:
                    del self._contacts[contact.name]
        if self._active:
            self._out.wake_at(now + TICK_S)

    def expire(self, now: float) -> None:
        if now >= self._earliest_at - 1e-3:
            for question in self.open_questions():
                if question.deadline_at <= now + 1e-3:
                    self.give_up(question, now)
            for contact in self._active.values():
                contact.unsent = deque(question for question in contact.unsent if question.state == "unsent")
            self._earliest_at = min((question.deadline_at for question in self.open_questions()), default=math.inf)
        self._out.wake_at(max(self._earliest_at, now + 0.01))

    def leave(self, now: float) -> None:
        """From now on, tell each agent at once when it may forget its answers."""
        self._leaving = True
        self._changed |= self._active

    def _heard(self, envelope: Envelope) -> Contact | None:
        if (contact := self._contacts.get(envelope.sender.name)) and contact.peer is envelope.sender:
            contact.heard_at, contact.busy = envelope.received_at, False
            self._changed[contact.name] = contact
            return contact
        return None

    def _reachable(self, contact: Contact, now: float) -> Peer | None:
        """The agent's credential, if it is known. One that is unknown or silent is looked up."""
        if contact.peer and self._codec.is_revoked(contact.peer):
            contact.peer = None
        if contact.open and (not contact.peer or _is_silent(contact, now)):
            if not contact.nonce:
                contact.nonce, contact.lookup_at, contact.lookup_gap_s = self._random_bytes(16), now, FIRST_LOOKUP_GAP_S
            if now >= contact.lookup_at - 1e-6:
                lookup = Lookup(revocations=self._codec.revocations.version, nonce=contact.nonce)
                self._out.send_whole(contact.name, self._codec.sign(lookup))
                contact.lookup_at = now + contact.lookup_gap_s
                contact.lookup_gap_s = min(2 * contact.lookup_gap_s, limits.RESEND_S)
            self._out.wake_at(contact.lookup_at)
        return contact.peer

    def _fill_the_window(self, contact: Contact, now: float) -> None:
        while contact.unsent and contact.in_flight < limits.MAX_WAITING and contact.in_flight_bytes < WINDOW_BYTES:
            if (question := contact.unsent.popleft()).state == "unsent":
                contact.in_flight += 1
                contact.in_flight_bytes += min(len(question.data), limits.CHUNK_BYTES)
                self._machine.fire(question, "the other is known and has room", question, now)

    def _send_questions(self, contact: Contact, peer: Peer, now: float) -> None:
        payloads = {question.id: question.data for question in contact.to_send if question.state == "sent"}
        contact.to_send.clear()
        path, transfer_id = self._out.path(peer), messages.question_transfer
        for ids, sizes, data, size in self._uploads.batches(path, payloads, now, (), transfer_id) if payloads else ():
            batch = [contact.open[id] for id in ids]
            questions = Questions(
                revocations=self._codec.revocations.version,
                run=contact.run,
                floor=self._floor(contact),
                ids=ids,
                types=[question.type for question in batch],
                deadlines_ms=[max(0, math.ceil(1000 * (question.deadline_at - now))) for question in batch],
                sizes=sizes,
                data=data,
            )
            mark = self._out.send(peer, questions, size).mark()
            for question in batch:
                question.mark = mark

    def _remind(self, contact: Contact, peer: Peer, now: float) -> None:
        late = [q.id for q in contact.open.values() if q.state == "sent" and now - q.sent_at >= limits.RESEND_S - 1e-6]
        if late or not contact.open:
            contact.reminded_at = now
            reminder = Reminder(run=contact.run, floor=self._floor(contact), ids=late)
            if len(late) > SHORT_REMINDER:
                self._out.send_unless_on_its_way(peer, Reminder, reminder, 9 * len(late))
            else:
                self._out.send(peer, reminder)
        if not contact.open:
            self._active.pop(contact.name, None)

    def _floor(self, contact: Contact) -> int:
        return next(iter(contact.open), self._last_id + 1)

    # Actions

    def _send(self, question: Question, now: float) -> None:
        question.sent_at = now
        question.to.to_send.append(question)

    def _fetch(self, question: Question, size: int, now: float) -> None:
        question.source = question.to.peer
        assert question.source
        path, id = self._out.path(question.source), messages.answer_transfer(question.id)
        self._downloads.start(path, id, size, partial(self._fetched, question), now)

    def _fetched(self, question: Question, data: bytes, now: float) -> None:
        assert question.announced
        self._machine.fire(question, "the answer comes whole", question, question.announced._replace(data=data), now)

    def _stop_fetching(self, question: Question, answer: Answer | None, now: float) -> None:
        assert question.source
        self._downloads.cancel(question.source, messages.answer_transfer(question.id), now)

    def _tell_the_caller(self, question: Question, answer: Answer, now: float) -> None:
        contact = question.to
        del contact.open[question.id]
        self.waiting -= 1
        if question.sent_at < math.inf:
            contact.in_flight -= 1
            contact.in_flight_bytes -= min(len(question.data), limits.CHUNK_BYTES)
        if question.mark:
            self._uploads.stop(question.mark.path.peer, messages.question_transfer(question.id))
        if not contact.open:
            contact.unsent.clear()
        question.data, self._changed[contact.name] = b"", contact
        if not question.caller.done():
            question.caller.set_result(answer)


def _is_silent(contact: Contact, now: float) -> bool:
    return now - max(contact.heard_at, contact.waiting_since) > SILENT_S


def _why_unanswered(question: Question, now: float) -> Unanswered:
    contact = question.to
    if not contact.peer and question.state == "unsent":
        return "unknown"
    if not contact.peer or _is_silent(contact, now):
        return "silent"
    return "busy" if contact.busy or question.state == "unsent" else "late"
