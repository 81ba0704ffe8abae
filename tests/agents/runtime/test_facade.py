"""What programs see of an agent: a few names, errors in their own frame, and a block that may be left twice."""

import asyncio
import contextlib
import dataclasses
import enum
import math
import sys
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from rig import (
    HERE,
    ROOT,
    Unprintable,
    counters,
    driver,
    echo,
    take,
    virtual,
)

from hushmatch import agents
from hushmatch.agents import Task
from hushmatch.agents.runtime.host import Host
from hushmatch.agents.site import Site
from hushmatch.broker.memory import MemoryBroker
from hushmatch.protocol.routes import ROUTES

NAMES = {
    "device": {"offload", "stream", "submit", "collect", "tickets", "discard", "epsilon_spent"},
    "supplier": set(),
    "manager": set(),
    "buyer": {"buy", "spent", "interrupted", "rate", "ratings", "block", "unblock", "blocked", "unsold"},
    "seller": {"prefer"},
    "platform": set(),
    "agent": {"ask", "send", "state", "release", "epsilon_spent"},
}


async def started(site, role):
    return await getattr(site, role)(*([{"work": echo}] if role in ("supplier", "seller") else []))


@pytest.mark.parametrize("role", NAMES)
@virtual
async def test_a_running_agent_shows_only_what_the_docs_do(site, role):
    shown = {name for name in dir(await started(site, role)) if not name.startswith("_")}
    docs = "".join((ROOT / f"docs/{page}.md").read_text() for page in ("sdk", "scoring", "own-agents"))
    assert shown == {"name", "stopped"} | NAMES[role]
    assert [name for name in shown if f".{name}" not in docs] == []


@pytest.mark.parametrize("role", NAMES)
@virtual
async def test_each_role_handles_exactly_the_messages_routed_to_it(site, role):
    handled = {kind.__name__ for kind, _ in driver(await started(site, role)).parts.wiring.handlers}
    routed = {kind.__name__ for kind, route in ROUTES.items() if role in {to for _, to in route.pairs}}
    # A device is sent commits only with its passes. The driver itself takes echoes and chunks.
    assert handled | {"Echo"} | ({"Chunk"} & routed) == routed - ({"Commit"} if role == "device" else set())


class InMemory(Host):
    def __init__(self):
        self.broker = MemoryBroker()

    def link(self, settings, topics):
        return self.broker.link()


@pytest.mark.parametrize("role", NAMES)
async def test_leaving_twice_or_without_entering_does_nothing(tmp_path, role):
    site = Site.create(tmp_path / "site", {"urls": ["mqtt://127.0.0.1:1"]})
    path = site.path(role) if role in ("manager", "platform") else site.enroll(role, ["a"])[0]
    code = [{"work": echo}] if role in ("supplier", "seller") else []
    agent = getattr(agents, role.title())(path, *code, host=InMemory())
    await agent.__aexit__(None, None, None)
    for _ in range(2):
        async with agent:
            with pytest.raises(agents.IdentityInUse):
                await agent.__aenter__()
        with contextlib.ExitStack() as stack:  # These take every descriptor that the agent has given back.
            files = [stack.enter_context((tmp_path / f"file{n}").open("w")) for n in range(8)]
            await asyncio.gather(*(agent.__aexit__(None, None, None) for _ in range(2)))
            driver(agent).services.store.close()
            for file in files:
                print("still open", file=file, flush=True)


@virtual
async def test_what_stopped_an_agent_is_raised_once_and_it_can_be_entered_again(site):
    device = await site.device("pi")
    driver(device).life.fail(KeyError("oops"))
    await device.__aenter__()
    driver(device).life.fail(KeyError("again"))
    with pytest.raises(KeyError, match="again"):
        await device.__aexit__(None, None, None)
    await device.__aexit__(None, None, None)


class Kind(enum.StrEnum):
    WORK = "work"


@pytest.mark.parametrize(
    ("wrong", "error"),
    [
        ({"min_score": "0.5"}, TypeError),
        ({"min_score": math.nan}, ValueError),
        ({"min_score": np.array([0.1, 0.2])}, TypeError),
        ({"deadline_s": "3"}, TypeError),
        ({"deadline_s": 10**400}, ValueError),
        ({"deadline_s": math.nan}, ValueError),
        ({"kind": "\ud800"}, agents.UnknownKind),
        ({"kind": b"work"}, agents.UnknownKind),
        ({"local": b"fallback"}, TypeError),
        ({"data": None}, TypeError),
        ({"context": ("0.2", "0.7")}, agents.ContextError),
        ({"context": np.array([[0.2], [0.7]])}, (TypeError, agents.ContextError)),
        ({"kind": Kind.WORK, "deadline_s": Decimal(5), "min_score": Fraction(-1, 2)}, None),
        ({"deadline_s": np.float32(5), "context": np.array([0.2, 0.7], np.float32)}, None),
        ({"context": iter([Fraction(1, 5), 1])}, None),
    ],
    ids=range(15),
)
@virtual
async def test_one_odd_offload_fails_alone(site, tmp_path, wrong, error):
    await site.supplier({"work": echo})
    device = await site.device(log=tmp_path / "log.csv")
    right = {"kind": "work", "data": b"fine", "context": HERE}
    before, odd, after = await asyncio.gather(
        *(device.offload(**right | change) for change in ({}, wrong, {})), return_exceptions=True
    )
    assert before.data == after.data == b"fine" and isinstance(odd, error or agents.Result)


@virtual
async def test_odd_arguments_stop_no_buyer_or_seller(site):
    seller, buyer = await site.seller({"noise": lambda task: b"1"}), await site.buyer("city")
    for call in (
        lambda: seller.prefer("noise"),
        lambda: seller.prefer([1]),
        lambda: seller.prefer(["\ud800/noise"]),
        lambda: seller.prefer(["noise"] * 5000),
        lambda: seller.prefer(min_price="2"),
        lambda: seller.prefer(min_price=math.inf),
        lambda: seller.prefer(capacity=1.5),
        lambda: buyer.buy(["noise"]),
        lambda: buyer.buy("\ud800"),
        lambda: buyer.buy("noise", score=0.5),
        lambda: buyer.spent(None),
        lambda: Task("noise", every_s="60"),
        lambda: Task("noise", price=1, max_spend=math.nan),
        lambda: agents.Supplier(site.config("supplier", "acme"), {"\ud800": echo}),
        lambda: agents.Seller(site.config("seller", "other"), {"noise": b"data"}),
    ):
        with pytest.raises((TypeError, ValueError)):
            call()
    params = {"text": "\ud800", "large": 2**70, "by number": {1: 2}}
    task = Task("noise", params, every_s=Decimal("0.5"), price=Fraction(1, 2), max_spend=1e308, sellers=np.int64(1))
    *_, in_hand = await take(buyer.buy(task), 3)
    await site.crash("city")
    [again] = (await site.buyer("city")).interrupted()
    assert (again.id, again.task.listing.id) == (in_hand.id, task.listing.id)


@dataclasses.dataclass
class Prefix:
    text: bytes

    def __call__(self, given):
        return self.text


@dataclasses.dataclass
class AsyncPrefix(Prefix):
    async def __call__(self, given):
        return self.text

    def __bool__(self):
        return False


async def exiting(given):
    sys.exit(1)


async def cancelled(given):
    raise asyncio.CancelledError


def unprintable(given):
    raise Unprintable


@pytest.mark.parametrize(
    "code", [Prefix(b"1"), AsyncPrefix(b"1"), exiting, cancelled, unprintable, sys.exit, lambda: b"1"], ids=range(7)
)
@virtual
async def test_any_callable_serves_as_users_code_and_none_stops_its_agent(site, code):
    await site.platform(round_interval_s=1)
    await site.supplier({"odd": code, "echo": echo})
    seller = await site.seller({"odd": code, "plain": lambda task: b"1"}, capacity=2)
    device, buyer, works = await site.device(), await site.buyer(), isinstance(code, Prefix)
    [outcome] = await asyncio.gather(device.offload("odd", b""), return_exceptions=True)
    assert isinstance(outcome, agents.Result if works else agents.HandlerError)
    deliveries = await take(buyer.buy("odd", "plain", score=code), 6)
    assert {delivery.task.name for delivery in deliveries} == ({"odd", "plain"} if works else {"plain"})
    assert bool(counters(seller)["collector_errors"]) != works
    assert (await device.offload("echo", b"on")).data == b"on"
