"""The tables that draw the specification are the ones that run, down to their last row."""

import asyncio
from functools import partial
from types import SimpleNamespace

import pytest
from rig import around, cut_off, driver, echo, on_receiving, on_sending, take, virtual

from hushmatch.agents import Agent, DeadlineExceeded, Device, Message, OffloadError, Platform, Task, TaskLost, on
from hushmatch.broker.lines import Line
from hushmatch.conformance.specification import STEP_TABLES
from hushmatch.lab.audits.faults import run_seed
from hushmatch.protocol import messages
from hushmatch.protocol.errors import LocalProtocolError
from hushmatch.protocol.limits import CHUNK_BYTES
from hushmatch.protocol.offloading.messages import Progress, SupplierProposal, Tasks
from hushmatch.protocol.state_machine import StateMachine, Step
from hushmatch.protocol.trading.messages import SellerProposal

DOOR = [Step("door", "shut", "push", ["creak", "swing"], "open"), Step("other", "shut", "pull", ["ring"], "open")]


def test_a_step_takes_its_actions_in_order_and_no_other_step_is_allowed():
    taken, door = [], SimpleNamespace(state="shut")
    actions = {name: lambda how, name=name: taken.append((name, how, door.state)) for name in ("swing", "creak")}
    machine = StateMachine(DOOR, "door", actions)
    with pytest.raises(LocalProtocolError, match="'pull' is not allowed while shut"):
        machine.fire(door, "pull")
    machine.fire(door, "push", "gently")
    assert taken == [("creak", "gently", "open"), ("swing", "gently", "open")]
    with pytest.raises(LocalProtocolError, match="swing"):
        StateMachine(DOOR, "door", {"creak": print})


ONE_SLOT = [{"name": "main", "slots": 1}]


class Load(Message):
    data: bytes = b""
    reply_bytes: int = 0
    work_s: float = 0


class Porter(Agent):
    @on(Load)
    async def carry(self, load):
        await asyncio.sleep(load.work_s)
        return Load(data=bytes(load.reply_bytes))


@virtual
async def asks_that_meet_trouble(site):
    porter, asker = await site.agent(Porter, "porter"), await site.agent()
    for agent in (porter, asker):
        on_sending(agent, messages.Chunk, lambda chunk: None)
    for load in (Load(data=bytes(2 * CHUNK_BYTES)), Load(reply_bytes=2 * CHUNK_BYTES)):
        with pytest.raises(DeadlineExceeded):
            await asker.send("porter", load, deadline_s=2)
    asking = asyncio.create_task(asker.ask("porter", Load(reply_bytes=2 * CHUNK_BYTES), Load))
    await asyncio.sleep(1)
    await site.stop("porter")
    site.site.revoke(["porter"])
    site.site.enroll("agent", ["porter"])
    await site.agent(Porter, "porter")
    assert len((await asking).data) == 2 * CHUNK_BYTES
    sends = asyncio.gather(*(asker.send(to, Load(work_s=5)) for to in ("porter", "porter", "nobody")))
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(sends, 4.5)
    await asyncio.sleep(5)


@virtual
async def a_voter_that_speaks_after_the_deadline(site, then):
    manager, supplier = await site.manager(), await site.supplier({"echo": echo}, "acme")
    await site.stop((await site.start(Device(site.config("device", "early")))).name)
    held = []
    on_receiving(supplier, SupplierProposal, lambda handle, *proposal: held.append(partial(handle, *proposal)))
    offload = asyncio.create_task((await site.device()).offload("echo", b"", deadline_s=3))
    await asyncio.sleep(0.5)
    driver(manager).parts.coordination.rounds.connected(asyncio.get_running_loop().time())
    await asyncio.sleep(0.9)
    site.broker.fate = lambda sender, receiver, *_: [] if sender.name == receiver.name == "manager" else [0.001]
    await asyncio.sleep(1)
    assert driver(manager).parts.coordination.rounds.state == "overdue"
    if then == "reconnects":
        driver(manager).parts.coordination.rounds.connected(asyncio.get_running_loop().time())
    elif then == "leaves":
        await site.stop("acme")
    elif then == "is deposed":
        driver(manager).parts.coordination.rounds.term_ended(asyncio.get_running_loop().time())
    else:
        held[0]()
    await asyncio.gather(offload, return_exceptions=True)


@virtual
async def offloads_that_meet_trouble(site):
    async def start():
        supplier = await site.supplier({"large": lambda task: bytes(2 * CHUNK_BYTES)}, "acme", servers=ONE_SLOT)
        on_sending(supplier, messages.Chunk, lambda chunk: None)
        return supplier

    await start()
    device = await site.device()
    with pytest.raises(DeadlineExceeded):
        await device.offload("large", b"", deadline_s=2)
    for outage in (partial(cut_off, site, ["acme"]), lambda: None):
        offload = asyncio.create_task(device.offload("large", b"", attempts=1))
        await asyncio.sleep(0.5)
        outage()
        await asyncio.sleep(8)
        cut_off(site, [])
        await site.crash("acme")
        supplier = await start()
        with pytest.raises(TaskLost):
            await offload
    on_sending(device, messages.Chunk, lambda chunk: None)
    with pytest.raises(DeadlineExceeded):
        await device.offload("large", bytes(2 * CHUNK_BYTES), deadline_s=2)
    offload = asyncio.create_task(device.offload("large", bytes(2 * CHUNK_BYTES), deadline_s=65))
    await asyncio.sleep(0.5)
    cut_off(site, [device.name])
    await asyncio.gather(offload, return_exceptions=True)
    cut_off(site, [])
    on_sending(device, Tasks, lambda tasks: tasks.model_copy(update={"server": "unheard-of"}))
    answers = iter([None])
    on_sending(supplier, Progress, lambda progress: next(answers, progress))
    with pytest.raises(OffloadError):
        await device.offload("large", b"", deadline_s=3)
    around(
        driver(await site.manager()).parts.coordination.rounds.chain,
        "propose",
        lambda propose, r, b, _, v: propose(r, b, bytes(32), v),
    )
    with pytest.raises(OffloadError):
        await (await site.device()).offload("large", b"", deadline_s=1)


@virtual
async def a_lone_voter_whose_link_is_full(site):
    site.broker.lines["acme"] = Line(50_000, 50_000)
    await site.supplier({"echo": echo}, "acme")
    upload = asyncio.create_task((await site.device()).offload("echo", bytes(50_000)))
    await asyncio.sleep(2)
    await asyncio.gather(upload, (await site.device()).offload("echo", b""))


@virtual
async def a_late_proposal_and_a_term_that_ends_in_a_roll_call(site):
    rounds = driver(await site.platform(round_interval_s=1)).parts.coordination.rounds
    seller, proposals = await site.seller({"air": lambda task: b""}, "ann"), []
    on_receiving(seller, SellerProposal, lambda handle, *row: (proposals.append(partial(handle, *row)), handle(*row)))
    buying = asyncio.create_task(take((await site.buyer()).buy(Task("air")), 3))
    while not driver(seller).services.out.counters["rounds"] or rounds.state != "calling":
        await asyncio.sleep(0.0005)
    proposals[0]()
    rounds.term_ended(asyncio.get_running_loop().time())
    await buying


@virtual
async def coordinators_that_start_together_or_are_split(site):
    for names, seconds in (["spare"], 6), ([None, "spare"], 3):
        for name in names:
            await site.start(Platform(site.config("platform", "platform", {"standby": name})))
        await asyncio.sleep(seconds)
        await site.stop("spare")
    await site.start(Platform(site.config("platform", "platform", {"standby": "spare"})))
    site.broker.fate = lambda one, other, *_: [0.001] * (one.name == other.name)
    await asyncio.sleep(8)
    site.broker.fate = lambda *_: [0.001]  # Both lead by now.
    await asyncio.sleep(3)


def test_every_row_of_every_table_runs(monkeypatch):
    ran, fire = [], StateMachine.fire

    def recording(self, subject, event, *details):
        ran.append(self.steps[subject.state, event][:3])
        fire(self, subject, event, *details)

    monkeypatch.setattr(StateMachine, "fire", recording)
    assert [run_seed(seed).broken for seed in range(12)] == [None] * 12
    asks_that_meet_trouble()
    offloads_that_meet_trouble()
    a_lone_voter_whose_link_is_full()
    coordinators_that_start_together_or_are_split()
    a_late_proposal_and_a_term_that_ends_in_a_roll_call()
    for then in ("leaves", "answers", "reconnects", "is deposed"):
        a_voter_that_speaks_after_the_deadline(then)
    assert {step[:3] for table in STEP_TABLES.values() for step in table} - set(ran) == set()
