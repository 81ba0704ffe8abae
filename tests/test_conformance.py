"""Our agents pass the kit, and for each requirement that it tests, an agent broken on purpose fails."""

import asyncio
import contextlib
import os
from xml.etree import ElementTree

import pytest
from nacl.bindings import crypto_box_beforenm
from rig import HUSHMATCH, cli, cli_json, echo, listening, need, wait_until

from hushmatch.agents import Buyer, Device, Manager, Platform, Seller, Supplier, Task
from hushmatch.agents.config_file import load_config
from hushmatch.agents.standalone import Standalone
from hushmatch.broker.embedded import embedded_broker
from hushmatch.broker.memory import MemoryBroker
from hushmatch.conformance.agent_kit import SCRIPTS, examine
from hushmatch.conformance.broker_kit import check_broker
from hushmatch.conformance.requirements import REQUIREMENTS
from hushmatch.lab.testbed.machines import Machine
from hushmatch.lab.testbed.virtual_time import run_virtual
from hushmatch.mechanisms.labels import Channel
from hushmatch.protocol import messages, offloading, trading
from hushmatch.protocol.envelope import Peer, split
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.identity import Credential
from hushmatch.protocol.values import parse, unpack


@pytest.mark.parametrize("role", SCRIPTS)
def test_our_agents_pass_as_real_processes(role, tmp_path):
    report = cli("conformance", "agent", role, "--junit", tmp_path / "out.xml", "--", *HUSHMATCH, "run", "{config}").out
    cases = ElementTree.parse(tmp_path / "out.xml").getroot()
    testable = {r.id for r in REQUIREMENTS.values() if role in r.roles and r.on_the_wire}
    assert {case.get("name") for case in cases if not len(case)} == testable and " 0 failed" in report


def test_a_failure_shows_the_rule_and_what_the_subject_printed():
    report = cli("conformance", "agent", "seller", "--", "sh", "-c", "echo no such module", ok=False).out
    assert "SES-1  FAILED     Send `Hello`" in report and "no such module" in report and "has exited" in report


def examined(role, sabotage):
    """The kit in virtual time, on an agent that `sabotage` has altered."""
    broker = MemoryBroker()
    broker.fate = lambda *_: [0.001]

    async def buy(buyer):
        async for _ in buyer.buy(Task("first", price=1, max_spend=2), score=float):
            pass

    @contextlib.asynccontextmanager
    async def launch(path):
        subject = Standalone(load_config(path), host := Machine(broker, "seed"))
        if role == "supplier":
            subject.agent = Supplier(path, {"echo": echo, "random": lambda task: os.urandom(16)}, host=host)
        if role == "seller":
            subject.agent = Seller(path, dict.fromkeys(["first", "second"], lambda task: task.name.encode()), host=host)
        subject.duties = [buy] if role == "buyer" else subject.duties
        restore = subject.agent.restore
        subject.agent.restore = lambda: (restore(), sabotage(subject.agent))
        running = asyncio.create_task(subject.run())
        yield running
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)

    return run_virtual(examine(role, launch, {"urls": ["mqtt://127.0.0.1:1"]}, host=Machine(broker)))


def wrap(path, around):
    """Replace the method at a dotted path with `around(agent, original, *arguments)`."""

    def sabotage(agent):
        *owners, name = path.split(".")
        owner = agent
        for step in owners:
            owner = getattr(owner, step)
        original = getattr(owner, name)
        setattr(owner, name, lambda *arguments, **named: around(agent, original, *arguments, **named))
        if owner is agent and name.startswith("on_"):
            agent._handlers[name[3:]] = getattr(agent, name)

    return sabotage


def skip(path):
    return wrap(path, lambda *_, **__: None)


def never_send(kind, where=lambda message: True):
    return wrap(
        "send",
        lambda agent, send, peer, message, *size: (
            (isinstance(message, kind) and where(message)) or send(peer, message, *size)
        ),
    )


def alter(kind, change):
    def around(agent, send, peer, message, *size):
        send(peer, message.model_copy(update=change(message)) if isinstance(message, kind) else message, *size)

    return wrap("send", around)


def send_once(kind):
    def around(agent, send, peer, message, *size):
        if not isinstance(message, kind) or not agent.counters["once"]:
            agent.counters["once"] += isinstance(message, kind)
            send(peer, message, *size)

    return wrap("send", around)


def overlook(path, code, instead=None):
    def around(agent, check, *arguments):
        try:
            return check(*arguments)
        except Violation as violation:
            if violation.code != code:
                raise
            return instead(agent, *arguments) if instead else None

    return wrap(path, around)


def trust_any_site(agent):
    def accept(agent, credential):
        claims = parse(Credential, credential[64:])
        key = crypto_box_beforenm(claims.box_key, agent.config.identity.box_secret)
        return Peer(claims.name, claims.role, claims.owner, claims.sign_key, credential, key)

    overlook("codec.peer", "forged", accept)(agent)


def trust_any_commit(agent, verified, signed, header=None):
    return verified(signed, messages.Header(**unpack(split(signed)[2][64:])[3][0][1]["header"]))


def act_at_once(agent, check, proposal):
    if checked := check(proposal):
        agent.act(proposal.header, checked[0], b"")
    return checked


def no_hello_twice(agent, send, *arguments):
    agent.counters["hellos"] += 1
    return agent.counters["hellos"] > 1 or send(*arguments)


def any_nonce(agent, on_welcome, envelope, welcome):
    on_welcome(envelope, welcome.model_copy(update={"nonce": agent._nonce}))


def any_table(agent, take, table, now):
    take(table.model_copy(update={"weights": [[1, 1]] * 256}), now)


def always_the_likeliest(agent, take, table, now):
    take(table, now)  # a table that is refused raises here
    agent._labeller._tables[table.kind].channel = Channel([[1, 0, 0]] * 256, [256], 1)


def rerun(agent, receive, device, round, tasks):
    for job in filter(None, map(agent._jobs.accounts[device.name].jobs.get, tasks.ids)):
        job.state = "granted"
    receive(device, round, tasks)


def impatient(agent, echoed, number):
    for grant in agent._grants.values():
        grant.silent_polls = 99
    echoed(number)


def first_ack_is_enough(agent, acknowledge, voter, ack):
    acknowledge(voter, ack)
    agent.chain.awaited.clear()
    return True


def wrong_outcome(agent, propose, draft):
    draft.outcome = bytes(32)
    propose(draft)


def no_share(agent, proposal):
    return ([], {}) if agent.role != "supplier" else (([], {}), {})


BROKEN = [
    ("ENV-1", Seller, wrap("_publish", lambda agent, publish, to, raw: (publish(to, raw), publish(to, raw[:-1])))),
    ("ENV-2", Device, wrap("refuse", lambda agent, refuse, sender, why: why.code == "malformed" and agent.fail(why))),
    ("ENV-2", Manager, wrap("refuse", lambda agent, refuse, sender, why: why.code == "malformed" and agent.fail(why))),
    ("ENV-3", Buyer, trust_any_site),
    ("ENV-3", Platform, trust_any_site),
    ("SES-1", Device, wrap("send_signed", no_hello_twice)),
    ("SES-2", Seller, wrap("on_welcome", any_nonce)),
    ("SES-3", Supplier, wrap("stamp", lambda agent, stamp, peer: (stamp(peer)[0], 1))),
    ("SES-4", Device, skip("on_notice")),
    ("SES-5", Buyer, never_send(trading.Demand)),
    ("SES-6", Seller, skip("on_call")),
    ("SES-7", Manager, never_send(messages.Notice, lambda notice: notice.code == "version")),
    ("SES-8", Platform, never_send(messages.Notice, lambda notice: notice.code == "rejoin")),
    (
        "SES-9",
        Manager,
        wrap("_sessions.admit", lambda agent, admit, *given: admit(*given).replace("replayed", "fresh")),
    ),
    ("RND-1", Seller, alter(messages.Ack, lambda ack: {"signature": bytes(64)})),
    *(
        (
            "RND-2",
            role,
            wrap("joined", lambda agent, joined, terms: (setattr(agent.witness, "check", id), joined(terms))),
        )
        for role in (Supplier, Buyer, Seller)
    ),
    *(("RND-3", role, overlook("check", "input", no_share)) for role in (Supplier, Buyer, Seller)),
    *(("RND-4", role, overlook("check", "outcome", no_share)) for role in (Supplier, Buyer, Seller)),
    ("RND-5", Seller, wrap("check", act_at_once)),
    ("RND-5", Supplier, wrap("verified", trust_any_commit)),
    ("RND-5", Buyer, wrap("verified", trust_any_commit)),
    *(("RND-6", role, wrap("_fork", lambda *_: Violation("fork"))) for role in (Device, Supplier)),
    *(("RND-7", role, wrap("propose", wrong_outcome)) for role in (Manager, Platform)),
    ("RND-8", Manager, wrap("chain.acknowledge", first_ack_is_enough)),
    ("RND-9", Platform, skip("echoed")),
    ("DEV-1", Device, wrap("_labeller.take", any_table)),
    ("DEV-2", Device, wrap("_labeller.take", always_the_likeliest)),
    (
        "DEV-3",
        Device,
        alter(
            offloading.Requests,
            lambda sent: {"asks": [a.model_copy(update={"fresh": True}) for a in sent.asks]} if sent.replace else {},
        ),
    ),
    ("DEV-4", Device, wrap("verified", trust_any_commit)),
    ("DEV-5", Device, never_send(offloading.Done)),
    ("DEV-6", Device, wrap("echoed", impatient)),
    ("SUP-1", Supplier, alter(offloading.Results, lambda sent: {"data": [data[::-1] for data in sent.data]})),
    ("SUP-2", Supplier, wrap("_jobs.receive", rerun)),
    ("SUP-3", Supplier, alter(messages.Chunk, lambda chunk: {"data": chunk.data[::-1]})),
    ("SUP-4", Supplier, alter(offloading.Report, lambda report: {"id": os.urandom(8)})),
    ("MAN-1", Manager, alter(offloading.Table, lambda table: {"weights": [[2, 1], [1, 2]] * 128})),
    ("MAN-2", Manager, alter(offloading.Assignment, lambda sent: {"proofs": [[] for _ in sent.proofs]})),
    ("MAN-3", Manager, never_send(offloading.Waiting)),
    ("MAN-4", Manager, send_once(offloading.Filed)),
    ("SEL-1", Seller, alter(trading.Deliver, lambda sent: {"task": "id-second"})),
    ("SEL-2", Seller, send_once(trading.Deliver)),
    ("BUY-1", Buyer, skip("viewed")),
    ("BUY-2", Buyer, alter(trading.Receipt, lambda sent: {"stored": []})),
    (
        "BUY-3",
        Buyer,
        wrap(
            "act", lambda agent, act, *given: (act(*given), [setattr(p, "spent", 0) for p in agent._purchases.values()])
        ),
    ),
    ("PLT-1", Platform, never_send(messages.View)),
]


@pytest.mark.parametrize("role", SCRIPTS)
def test_with_nothing_broken_the_same_rig_passes(role):
    assert examined(role, lambda agent: None).with_verdict("failed") == []


@pytest.mark.parametrize(("id", "agent", "sabotage"), BROKEN, ids=[f"{id}-{agent.role}" for id, agent, _ in BROKEN])
def test_a_broken_agent_fails_its_requirement(id, agent, sabotage):
    report = examined(agent.role, sabotage)
    assert id in report.with_verdict("failed"), report.text()
    assert report.results[id].messages


def test_every_agent_requirement_that_the_kit_tests_has_a_broken_agent():
    assert {id for id, _, _ in BROKEN} == {
        r.id for r in REQUIREMENTS.values() if r.on_the_wire and r.roles != ("broker",)
    }


async def test_the_embedded_broker_passes():
    async with embedded_broker() as url:
        assert len((await check_broker({"urls": url})).with_verdict("passed")) == 6


def test_mosquitto_passes_and_nothing_is_left_behind(processes):
    port = processes.mosquitto("allow_anonymous true", "log_type all")
    assert cli_json("conformance", "broker", f"mqtt://127.0.0.1:{port}", "--prefix", "mine")["counts"]["passed"] == 6
    published = [line for line in processes.started[0].log.read_text().splitlines() if "Received PUBLISH" in line]
    assert published and all("r0" in line and "'mine/kit-" in line for line in published)


@pytest.mark.parametrize(
    ("line", "id", "cause"),
    [
        ("message_size_limit 100000", "BRK-3", "131,072 bytes, is dropped"),
        ("max_packet_size 100000", "BRK-3", "hang up"),
        ("acl_file /dev/null", "BRK-1", "access rules"),
    ],
)
def test_a_mosquitto_that_drops_messages_fails_with_the_cause(processes, line, id, cause):
    report = cli_json(
        "conformance", "broker", f"mqtt://127.0.0.1:{processes.mosquitto('allow_anonymous true', line)}", ok=False
    )
    [failure] = [result for result in report["requirements"] if result["verdict"] == "failed"]
    assert failure["id"] == id and cause in failure["detail"]


@pytest.mark.parametrize(
    ("id", "fate"),
    [
        ("BRK-2", lambda payload, links: [0.01 * (payload[-1] % 2)] if len(payload) == 4 else [0]),
        ("BRK-4", lambda payload, links: [] if len(payload) == 300 and os.urandom(1) < b"\x10" else [0]),
        ("BRK-5", lambda payload, links: [] if payload == b"again" and links % 4 else [0]),
        ("BRK-6", lambda payload, links: [0.3]),
    ],
)
def test_a_broken_broker_fails_its_requirement(monkeypatch, id, fate):
    broker, links = MemoryBroker(), []
    broker.fate = lambda sender, receiver, topic, payload: fate(payload, len(links))
    monkeypatch.setattr("hushmatch.conformance.broker_kit.MqttLink", lambda settings: links.append(1) or broker.link())
    assert id in run_virtual(check_broker({"urls": "mqtt://127.0.0.1:1"})).with_verdict("failed")


def test_a_site_whose_access_rules_are_gone_fails(processes):
    site = processes.site(scheme="mqtts")
    processes.kill(site.process)
    config = site.broker.folder / "mosquitto.conf"
    (lax := config.with_name("lax.conf")).write_text("user root\n" + config.read_text().replace("acl_file acl", ""))
    processes.start(need("mosquitto"), "-c", lax, cwd=site.broker.folder)
    wait_until(lambda: listening(site.config.broker.addresses[0].port))
    assert (
        "BRK-7  FAILED" in cli("conformance", "broker", site.config.broker.urls[0], "--site", site.folder, ok=False).out
    )
