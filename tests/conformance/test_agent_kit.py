"""Our agents pass the kit, and for each requirement that it tests, an agent broken on purpose fails."""

import asyncio
import contextlib
import dataclasses
import itertools
import os
from functools import partial
from operator import attrgetter
from typing import NamedTuple
from xml.etree import ElementTree

import pytest
from nacl.bindings import crypto_box_beforenm
from rig import (
    HUSHMATCH,
    around,
    cli,
    driver,
    echo,
    on_receiving,
    on_sending,
)

from hushmatch.agents import Seller, Supplier, Task
from hushmatch.agents.config.file import load_config
from hushmatch.agents.operations.standalone import Standalone
from hushmatch.agents.runtime.facade import runner_of
from hushmatch.broker.memory import MemoryBroker
from hushmatch.conformance.agent_kit import SCRIPTS, examine
from hushmatch.conformance.requirements import REQUIREMENTS
from hushmatch.conformance.seller_script import data_for
from hushmatch.lab.testbed.machines import Machine
from hushmatch.lab.testbed.virtual_time import run_virtual
from hushmatch.protocol import fragments, limits, messages
from hushmatch.protocol.envelope import Peer, split
from hushmatch.protocol.errors import ForkDetected, Violation
from hushmatch.protocol.identity import Credential, Revocations
from hushmatch.protocol.offloading import messages as offloading
from hushmatch.protocol.rounds import history
from hushmatch.protocol.rounds.commits import Commits
from hushmatch.protocol.rounds.voter import Checked, Voter
from hushmatch.protocol.rounds.witness import Witness
from hushmatch.protocol.sessions.tallies import TALLIES
from hushmatch.protocol.succession import office
from hushmatch.protocol.topics import WILL, Topics
from hushmatch.protocol.trading import messages as trading
from hushmatch.protocol.transfers.pace import Pace
from hushmatch.protocol.transfers.path import Mark, Path
from hushmatch.protocol.transfers.uploads import Uploads
from hushmatch.protocol.values import parse, unpack


@pytest.mark.slow
@pytest.mark.parametrize("role", SCRIPTS)
def test_our_agents_pass_as_real_processes(role, tmp_path):
    report = cli("conformance", "agent", role, "--junit", tmp_path / "out.xml", "--", *HUSHMATCH, "run", "{config}").out
    cases = ElementTree.parse(tmp_path / "out.xml").getroot()
    testable = {r.id for r in REQUIREMENTS.values() if role in r.roles and r.on_the_wire}
    assert {case.get("name") for case in cases if not len(case)} == testable and " 0 failed" in report


@pytest.mark.slow
def test_a_failure_shows_the_rule_and_what_the_subject_printed():
    report = cli("conformance", "agent", "seller", "--", "sh", "-c", "echo no such module", ok=False).out
    assert "SES-1  FAILED     Repeat `Hello`" in report and "no such module" in report and "has exited" in report


async def count(task):
    for start in range(1, (end := int(task) + 1), 20):
        yield b"".join(b"%d\n" % number for number in range(start, min(start + 20, end)))
        await asyncio.sleep(0.002)


class Patch(NamedTuple):
    """A fault in a class or a module, and so in the subject from its start."""

    owner: object
    name: str
    value: object


@pytest.fixture(autouse=True)
def leave_the_site_alone(monkeypatch):
    """A coordinator files adopted revocations on a thread, which would outlive a run in virtual time."""
    monkeypatch.setattr("hushmatch.agents.operations.standalone.site_of", lambda config: None)


def examined(role, sabotage):
    """The kit in virtual time, on an agent that `sabotage` alters before it has heard anything."""
    broker = MemoryBroker()
    broker.fate = lambda *_: [0.001]

    async def buy(buyer):
        async for _ in buyer.buy(Task("first", price=1, max_spend=4), score=float):
            pass

    @contextlib.asynccontextmanager
    async def launch(path):
        subject, machine = Standalone(load_config(path)), Machine(broker, "subject")
        if role == "supplier":
            subject.agent = Supplier(path, {"echo": echo, "random": lambda task: machine.token(16), "count": count})
        if role == "seller":
            subject.agent = Seller(path, dict.fromkeys(["first", "second"], lambda task: data_for(task.name)))
        subject.programs = [buy] if role == "buyer" else subject.programs
        runner_of(subject.agent).host = machine
        running = asyncio.create_task(subject.run())
        await asyncio.sleep(0)
        sabotage(subject.agent)
        yield running
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)

    return run_virtual(examine(role, launch, {"urls": ["mqtt://127.0.0.1:1"]}, host=Machine(broker, "kit")))


def wrap(path, wrapper):
    """Replace the method at a dotted path from the agent's driver with `wrapper(driver, original, *arguments)`."""
    owners, _, name = path.rpartition(".")
    return lambda agent: around(attrgetter(owners)(driver(agent)), name, partial(wrapper, driver(agent)))


def receive(kind, wrapper):
    return lambda agent: on_receiving(agent, kind, partial(wrapper, driver(agent)))


def ignore(kind):
    return receive(kind, lambda *_: None)


def never_send(kind, where=lambda message: True):
    return lambda agent: on_sending(agent, kind, lambda message: None if where(message) else message)


def alter(kind, change):
    return lambda agent: on_sending(agent, kind, lambda message: message.model_copy(update=change(message)))


def misread(kind, **fields):
    return receive(kind, lambda _, handle, envelope, message: handle(envelope, message.model_copy(update=fields)))


def send_once(kind):
    def sabotage(agent):
        numbers = itertools.count()
        on_sending(agent, kind, lambda message: None if next(numbers) else message)

    return sabotage


def overlook(path, code, instead):
    def lenient(driver, check, *arguments):
        try:
            return check(*arguments)
        except Violation as violation:
            if violation.code != code:
                raise
            return instead(driver, *arguments)

    return wrap(path, lenient)


def trust_any_site(agent):
    def accept(driver, credential):
        claims = parse(Credential, credential[64:])
        key = crypto_box_beforenm(claims.box_key, runner_of(agent).config.identity.box_secret)
        return Peer(claims.name, claims.role, claims.owner, claims.sign_key, credential, key)

    overlook("services.codec.peer", "forged", accept)(agent)


def trust_any_commit(driver, verified, signed, header=None):
    return verified(signed, messages.Header(**unpack(split(signed).payload[64:])[3][0][1]["header"]))


def overlook_forks(driver, verified, *arguments):
    try:
        return verified(*arguments)
    except ForkDetected:
        raise Violation("fork") from None


def skip_the_hashes(driver, handle, envelope, proposal):
    driver.parts.membership.history.witness.check = lambda proposal: None
    handle(envelope, proposal)


def act_at_once(driver, check, proposal, now):
    if checked := check(proposal, now):
        driver.parts.market.act(proposal.header, checked.duties, b"", now)
    return checked


def stop_at_garbage(driver, dropped, sender, violation):
    if violation.code == "malformed":
        driver.life.fail(violation)


def one_hello(driver, send, *arguments):
    driver.services.out.counters["hellos"] += 1
    return driver.services.out.counters["hellos"] > 1 or send(*arguments)


def any_nonce(agent):
    nonces = []

    def noting(sign, hello):
        nonces.append(hello.nonce)
        return sign(hello)

    around(driver(agent).services.codec, "sign", noting)
    on_receiving(agent, messages.Welcome, lambda handle, e, w: handle(e, w.model_copy(update={"nonce": nonces[-1]})))


def take_replays(agent):
    """Gives each envelope a fresh serial number, so that none is taken for a replay."""
    serials = itertools.count(1)

    def renumbered(authenticate, *arguments):
        return dataclasses.replace(authenticate(*arguments), serial=next(serials))

    around(driver(agent).services.codec, "authenticate", renumbered)


def any_table(driver, take, table, now):
    take(table.model_copy(update={"weights": [[1, 1]] * 256}), now)


def always_the_first_label(driver, release, *arguments):
    label = release(*arguments)
    return label and (label[0], 0)


def rerun(driver, handle, envelope, tasks):
    """Gives each attempt a new id, and its result the old one."""
    counters = driver.services.out.counters
    counters["shift"] += 1000
    handle(envelope, tasks.model_copy(update={"ids": [id + counters["shift"] for id in tasks.ids]}))


def rerun_whatever_is_resent(agent):
    receive(
        offloading.Tasks, lambda driver, handle, e, t: rerun(driver, handle, e, t) if t.ids == [11] else handle(e, t)
    )(agent)
    alter(offloading.Results, lambda sent: {"ids": [id % 1000 for id in sent.ids]})(agent)


def impatient(driver, probe, now):
    for offload in driver.parts.in_flight.offloads:
        for attempt in offload.attempts:
            attempt.proven = 99
    probe(now)


def take_busy_for_missing(driver, handle, envelope, progress):
    handle(envelope, progress.model_copy(update={"state": "missing"}) if progress.state == "busy" else progress)


def answer_a_stream_at_once(driver, ended, job):
    ended(job)
    if job.outflow:
        empty = offloading.Results(
            server="main", price=0, ids=[job.id], sizes=[0], data=[b""], packed=False, times_us=[0]
        )
        driver.services.out.send(job.account.device, empty)


def outstay_deadlines(driver, handle, envelope, tasks):
    handle(envelope, tasks.model_copy(update={"deadlines_ms": [60_000] * len(tasks.ids)}))


def pose_as_the_holder(driver, permit, envelope, tasks):
    sender = dataclasses.replace(envelope.sender, name=tasks.ticket.granted.device)
    return permit(dataclasses.replace(envelope, sender=sender), tasks)


def tell_every_supplier(driver, send, peer, message, *size):
    seats = driver.parts.coordination.members.voters.values()
    for each in [seat.peer for seat in seats] if isinstance(message, offloading.SupplierProposal) else [peer]:
        path = send(each, message, *size)
    return path


def first_ack_is_enough(driver, acknowledge, voter, ack):
    acknowledge(voter, ack)
    driver.parts.coordination.rounds.chain.awaited.clear()
    return True


def wrong_outcome(driver, propose, roster, body, outcome, voters):
    return propose(roster, body, bytes(32), voters)


def deaf_to_later_probes(driver, take, probe, now):
    return None if driver.parts.coordination.office.leads else take(probe, now)


def no_duties(driver, proposal, now):
    return Checked({} if driver.services.codec.me.role == "supplier" else [], {})


def forget_spending(driver, act, *arguments):
    act(*arguments)
    for purchase in driver.parts.purchases.by_id.values():
        purchase.spent = 0


def change_what_is_repeated(agent):
    sent_before = set()

    def changed(sent):
        requests = [r.model_copy(update={"label": r.label + (r.id in sent_before)}) for r in sent.requests]
        sent_before.update(request.id for request in requests)
        return {"requests": requests}

    alter(offloading.Requests, changed)(agent)


def restamp(change):
    def seal(driver, seal, to, sent, session=0, serial=0, stamp=0, echo=0):
        return seal(to, sent, session, serial, *change(stamp, echo))

    return wrap("services.codec.seal", seal)


def ignore_the_limit(agent):
    driver(agent).services.out.most_bytes = limits.DEFAULT_PACKET_BYTES


def deaf_to(is_unheard):
    return lambda agent: around(driver(agent), "on_message", lambda hear, at, raw: is_unheard(raw) or hear(at, raw))


def repeat_with_the_data(self, path, payloads, now, repeated=(), batches=Uploads.batches):
    return batches(self, path, payloads, now)


def never_back_off(driver, send, *arguments):
    driver.parts.membership.session.stir(driver.services.turns.now)
    return send(*arguments)


def call_nobody(driver, send, to, raw):
    return b"Call" in raw or send(to, raw)


def start_again(driver, handle, envelope, fetch):
    [[start, end]] = fetch.missing
    handle(envelope, fetch.model_copy(update={"missing": [[0 if start > limits.LEAST_CHUNK_BYTES else start, end]]}))


def take_all_for_echoed(driver, heard, envelope):
    is_pull = isinstance(envelope.messages[0], offloading.Pull)
    heard(dataclasses.replace(envelope, echo=driver.services.out.path(envelope.sender).stamp) if is_pull else envelope)


def heartbeat_only_when_due(agent):
    del driver(agent).handlers[messages.Echo][0]


def in_hello(**fields):
    def sign(driver, sign, message):
        return sign(message.model_copy(update=fields))

    return wrap("services.codec.sign", sign)


def take_any_term(driver, follow, *arguments):
    return follow(*arguments) or True


def take_an_overlap_for_a_fork(self, header, signed_commit, see=Witness.see):
    if any(seen.round == header.round and seen.term != header.term for seen, _ in self.headers.values()):
        raise ForkDetected("two terms have one round", (signed_commit, signed_commit))
    return see(self, header, signed_commit)


def vote_in_any_term(self, proposal, check=Witness.check):
    return check(self, proposal) if proposal.header.term == self.term else None


def number_rounds_alone(driver, unique_round, header):
    return header.round


def keep_ballots(agent):
    on_join = driver(agent).parts.membership.session.on_join
    on_join[:] = [listener for listener in on_join if not isinstance(listener.__self__, Voter)]
    wrap(f"{HISTORY}.unique_round", number_rounds_alone)(agent)


def only_in_a_session(driver, handle, envelope, commit):
    return driver.parts.membership.session.joined and handle(envelope, commit)


def only_this_terms_passes(driver, permit, envelope, tasks):
    history = driver.parts.membership.history
    return permit(envelope, tasks) if history.verified(tasks.ticket.commit)[0].term == history.term else None


def keep_the_first_term(agent):
    terms = []

    def first(preferences):
        terms.append(preferences.term)
        stale = preferences.model_copy(update={"term": terms[0]})
        return {"term": terms[0], "waiver": driver(agent).services.codec.signer.sign("waiver", stale.commitment())}

    alter(trading.Preferences, first)(agent)


def believe_any_term(signed, sign_key):
    return signed[64:]


def misstate_the_term(driver, propose, *arguments):
    return propose(*arguments).model_copy(update={"term": bytes(16)})


def never_repeat(kind):
    def sabotage(agent):
        sent = []
        on_sending(agent, kind, lambda message: None if message in sent else sent.append(message) or message)

    return sabotage


def keep_the_last_totals(driver, handle, envelope, tally):
    handle(envelope, tally)
    driver.services.out.writes.put(TALLIES, envelope.sender.sign_key, tally.totals)


def take_older_revocations(driver, revoke, signed):
    driver.services.codec.revocations = Revocations(version=0, keys=[])
    return revoke(signed)


SENDERS, RECEIVERS = ("device", "supplier", "seller"), ("device", "supplier", "buyer")
VOTERS, COORDINATORS = ("supplier", "buyer", "seller"), ("manager", "platform")
HISTORY, CHAIN = "parts.membership.history", "parts.coordination.rounds.chain"
VERIFIED = f"{HISTORY}.verified"
BROKEN = [
    ("ENV-1", "seller", wrap("sender.publish", lambda _, publish, to, raw: (publish(to, raw), publish(to, raw[:-1])))),
    *(("ENV-2", role, wrap("services.out.dropped", stop_at_garbage)) for role in ("device", "manager")),
    *(("ENV-3", role, trust_any_site) for role in ("buyer", "platform")),
    ("LNK-1", "seller", restamp(lambda stamp, echo: (2 * stamp, echo))),
    ("LNK-1", "manager", restamp(lambda stamp, echo: (stamp, stamp))),
    *(("LNK-2", role, never_send(messages.Echo)) for role in ("buyer", "platform")),
    ("LNK-2", "device", restamp(lambda stamp, echo: (stamp, 0))),
    ("LNK-3", "device", ignore_the_limit),
    *(("LNK-4", role, deaf_to(lambda payload: payload[:1] == fragments.FIRST_BYTE)) for role in ("seller", "manager")),
    *(("LNK-5", role, wrap("services.transfers.got_piece", lambda *_: None)) for role in RECEIVERS),
    *(("LNK-6", role, never_send(messages.Fetch)) for role in RECEIVERS),
    ("LNK-6", "buyer", alter(messages.Fetch, lambda sent: {"missing": [[sent.missing[0][0], 30_000]]})),
    *(("LNK-7", role, Patch(Pace, "window_bytes", 2**20)) for role in SENDERS),
    *(("LNK-8", role, Patch(Path, "in_flight", lambda self, id: ())) for role in SENDERS),
    *(("LNK-9", role, ignore(messages.Fetch)) for role in SENDERS),
    ("LNK-9", "seller", receive(messages.Fetch, start_again)),
    ("SES-1", "device", wrap("services.out.send_whole", one_hello)),
    ("SES-2", "seller", any_nonce),
    ("SES-3", "supplier", wrap("sender.number", lambda _, number, peer: (number(peer)[0], 1))),
    ("SES-4", "device", ignore(messages.Notice)),
    ("SES-5", "buyer", never_send(trading.Demand)),
    ("SES-6", "seller", ignore(messages.Call)),
    ("SES-6", "supplier", ignore(messages.Call)),
    ("SES-11", "seller", wrap("services.out.send", never_back_off)),
    ("SES-12", "device", Patch(Topics, "will", "")),
    *(("SES-13", role, heartbeat_only_when_due) for role in ("device", "buyer")),
    ("SES-14", "manager", wrap("services.out.send_whole", call_nobody)),
    ("SES-15", "platform", deaf_to(lambda payload: payload == WILL)),
    ("SES-7", "manager", never_send(messages.Notice, lambda notice: notice.code == "version")),
    ("SES-8", "platform", never_send(messages.Notice, lambda notice: notice.code == "rejoin")),
    ("SES-9", "manager", take_replays),
    ("RND-1", "seller", alter(messages.Ack, lambda ack: {"signature": bytes(64)})),
    ("RND-2", "supplier", receive(offloading.SupplierProposal, skip_the_hashes)),
    ("RND-2", "buyer", receive(trading.BuyerProposal, skip_the_hashes)),
    ("RND-2", "seller", receive(trading.SellerProposal, skip_the_hashes)),
    *(("RND-3", role, overlook("parts.market.check", "input", no_duties)) for role in VOTERS),
    *(("RND-4", role, overlook("parts.market.check", "outcome", no_duties)) for role in VOTERS),
    ("RND-5", "seller", wrap("parts.market.check", act_at_once)),
    *(("RND-5", role, wrap(VERIFIED, trust_any_commit)) for role in ("supplier", "buyer")),
    *(("RND-6", role, wrap(VERIFIED, overlook_forks)) for role in ("device", "supplier")),
    *(("RND-7", role, wrap(f"{CHAIN}.propose", wrong_outcome)) for role in COORDINATORS),
    ("RND-8", "manager", wrap(f"{CHAIN}.acknowledge", first_ack_is_enough)),
    ("RND-9", "platform", wrap("services.connection.take", deaf_to_later_probes)),
    *(("SES-16", role, never_send(messages.RevocationList)) for role in ("device", "seller")),
    ("SES-17", "manager", ignore(messages.RevocationList)),
    ("SES-17", "platform", wrap("services.codec.revoke", take_older_revocations)),
    ("SES-17", "platform", wrap("services.codec.is_revoked", lambda *_: False)),
    ("TRM-1", "device", in_hello(term=b"")),
    *(("TRM-1", role, in_hello(last_commit=b"")) for role in ("device", "seller")),
    *(("TRM-2", role, wrap(f"{HISTORY}.follow", take_any_term)) for role in ("device", "buyer")),
    ("TRM-2", "seller", Patch(history, "read_term", believe_any_term)),
    *(("TRM-3", role, Patch(Witness, "see", take_an_overlap_for_a_fork)) for role in ("device", "seller")),
    *(("TRM-4", role, Patch(Witness, "check", vote_in_any_term)) for role in VOTERS),
    *(("TRM-5", role, keep_ballots) for role in ("buyer", "seller")),
    *(("TRM-6", role, receive(messages.Commit, only_in_a_session)) for role in ("buyer", "seller")),
    ("TRM-6", "supplier", wrap("parts.work.permit", only_this_terms_passes)),
    ("TRM-7", "manager", alter(messages.Welcome, lambda sent: {"term": bytes(64) + sent.term[64:]})),
    ("TRM-7", "platform", wrap(f"{CHAIN}.propose", misstate_the_term)),
    *(("TRM-8", role, misread(messages.Hello, term=b"")) for role in COORDINATORS),
    ("TRM-8", "manager", Patch(office, "read_term", believe_any_term)),
    *(("TRM-9", role, misread(messages.Hello, last_commit=b"")) for role in COORDINATORS),
    *(("TRM-10", role, Patch(Commits, "on_hello", lambda *_: None)) for role in COORDINATORS),
    *(("TAL-1", role, never_send(messages.Tally)) for role in ("device", "buyer")),
    ("TAL-1", "buyer", never_repeat(messages.Tally)),
    *(("TAL-2", role, misread(messages.Welcome, tally={})) for role in ("device", "buyer")),
    ("TAL-3", "manager", alter(messages.Tally, lambda sent: {"totals": {}})),
    ("TAL-3", "manager", never_send(messages.Tally)),
    ("TAL-3", "platform", receive(messages.Tally, keep_the_last_totals)),
    ("DEV-1", "device", wrap("parts.labeller.take", any_table)),
    ("DEV-2", "device", wrap("parts.labeller.release", always_the_first_label)),
    ("DEV-3", "device", change_what_is_repeated),
    ("DEV-4", "device", wrap(VERIFIED, trust_any_commit)),
    ("DEV-5", "device", alter(offloading.Tasks, lambda tasks: {"ticket": None})),
    ("DEV-7", "device", receive(offloading.Progress, take_busy_for_missing)),
    ("DEV-6", "device", wrap("services.connection.probe", impatient)),
    ("DEV-12", "device", misread(offloading.Failure, again="elsewhere")),
    ("DEV-13", "device", alter(offloading.Tasks, lambda tasks: {"jobs": [os.urandom(16) for _ in tasks.ids]})),
    ("DEV-13", "device", alter(offloading.Tasks, lambda tasks: {"jobs": [bytes(16) for _ in tasks.ids]})),
    ("DEV-13", "device", alter(offloading.Tasks, lambda tasks: {"tries": [1 for _ in tasks.ids]})),
    ("DEV-14", "device", misread(offloading.Failure, again="anywhere")),
    ("DEV-14", "device", misread(offloading.Failure, alone=False)),
    ("SUP-1", "supplier", alter(offloading.Results, lambda sent: {"data": [data[::-1] for data in sent.data]})),
    ("SUP-2", "supplier", rerun_whatever_is_resent),
    ("SUP-2", "supplier", Patch(Mark, "has_passed", True)),
    ("SUP-2", "supplier", Patch(Uploads, "batches", repeat_with_the_data)),
    ("SUP-5", "supplier", wrap("parts.work.permit", pose_as_the_holder)),
    ("SUP-6", "supplier", never_send(offloading.Progress)),
    ("SUP-11", "supplier", never_send(offloading.Parts, lambda sent: sent.offset == 0)),
    ("SUP-11", "supplier", alter(offloading.Parts, lambda sent: {"data": sent.data.replace(b"1\n2", b"2\n1")})),
    ("SUP-12", "supplier", misread(offloading.Pull, parts=2**40, size=2**40)),
    ("SUP-12", "supplier", misread(offloading.Pull, parts=0, size=0)),
    ("SUP-13", "supplier", misread(offloading.Pull, ahead=[])),
    ("SUP-13", "supplier", never_send(offloading.Progress, lambda sent: sent.state == "running")),
    ("SUP-13", "supplier", wrap("services.transfers.heard", take_all_for_echoed)),
    ("SUP-14", "supplier", wrap("parts.work.jobs.ended", answer_a_stream_at_once)),
    ("SUP-15", "supplier", receive(offloading.Tasks, outstay_deadlines)),
    ("SUP-16", "supplier", misread(offloading.Tasks, packed=False)),
    ("MAN-5", "manager", wrap("services.out.send", tell_every_supplier)),
    ("MAN-6", "manager", never_send(messages.View)),
    ("SUP-3", "supplier", alter(messages.Chunk, lambda chunk: {"data": chunk.data[::-1]})),
    ("SUP-4", "supplier", alter(offloading.Report, lambda report: {"id": os.urandom(8)})),
    ("MAN-1", "manager", alter(offloading.Table, lambda table: {"weights": [[2, 1], [1, 2]] * 128})),
    ("MAN-2", "manager", alter(offloading.Passes, lambda sent: {"proofs": [[bytes(32)] for _ in sent.proofs]})),
    ("MAN-3", "manager", never_send(offloading.Waiting)),
    ("MAN-4", "manager", send_once(offloading.Filed)),
    ("SEL-1", "seller", alter(trading.Deliver, lambda sent: {"task": "id-second"})),
    ("SEL-2", "seller", never_send(trading.Deliver, lambda sent: not sent.data and sent.task == "id-first")),
    ("SEL-2", "seller", Patch(Uploads, "batches", repeat_with_the_data)),
    ("BUY-1", "buyer", ignore(messages.View)),
    ("BUY-2", "buyer", alter(trading.Receipt, lambda sent: {"stored": []})),
    ("BUY-3", "buyer", wrap("parts.market.act", forget_spending)),
    ("BUY-5", "buyer", misread(trading.Deliver, packed=False)),
    ("SEL-3", "seller", alter(trading.Preferences, lambda sent: {"waiver": bytes(64)})),
    ("SEL-3", "seller", keep_the_first_term),
    ("PLT-2", "platform", alter(trading.SellerProposal, lambda sent: {"proof": []})),
    ("PLT-3", "platform", never_send(trading.Listings)),
    ("PLT-4", "platform", never_send(trading.Unsold)),
    ("PLT-1", "platform", never_send(messages.View)),
]


@pytest.mark.parametrize("role", SCRIPTS)
def test_with_nothing_broken_the_same_rig_passes(role):
    assert examined(role, lambda agent: None).with_verdict("failed") == []


@pytest.mark.parametrize(("id", "role", "sabotage"), BROKEN, ids=[f"{id}-{role}" for id, role, _ in BROKEN])
def test_a_broken_agent_fails_its_requirement(id, role, sabotage, monkeypatch):
    if isinstance(sabotage, Patch):
        monkeypatch.setattr(*sabotage)
    report = examined(role, (lambda agent: None) if isinstance(sabotage, Patch) else sabotage)
    assert id in report.with_verdict("failed"), report.text()
    assert report.results[id].messages


def test_every_agent_requirement_that_the_kit_tests_has_a_broken_agent():
    assert {id for id, _, _ in BROKEN} == {
        r.id for r in REQUIREMENTS.values() if r.on_the_wire and r.roles != ("broker",)
    }
