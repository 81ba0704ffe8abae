"""What tests of receipts share."""

import asyncio
import contextlib
import math

from rig import HERE, echo

from hushmatch.agents import HushmatchError, Task
from hushmatch.agents.runtime.ledger import Ledger
from hushmatch.agents.runtime.store import Store

EDGE = "mqtt://127.0.0.1:100"


def books(site, name):
    """An agent's ledger as its disk has it, whether or not it is running."""
    return Ledger(Store(site.machines[name].database, None), site.machines[name])


def total(site, name):
    """The count and the amount, over all parties."""
    owed = books(site, name).owed(-math.inf, math.inf).values()
    return sum(count for count, _ in owed), sum(amount for _, amount in owed)


async def cut_power(site, *names):
    for name in names:
        site.machine(name).power_cuts = True
        site.machine(name).crash()
    for name in names:
        await site.crash(name)


def syncs(site, name):
    """A list that gains an item with each sync from now on."""
    site.machine(name).database.set_trace_callback(lambda sql: sql == "COMMIT" and seen.append(sql))
    return (seen := [])


async def slow_echo(task):
    await asyncio.sleep(0.001 * len(task))
    return await echo(task)


class Offloading:
    payer, payee = "pi", "acme"

    def __init__(self, site, direct=False, **settings):
        self.site, self.direct, self.settings, self.handler = site, direct, settings, slow_echo
        site.broker.edges[EDGE].fate = lambda *_: [0.001]

    async def start(self, *names):
        for name in names or ("acme", "pi"):
            if name == "pi":
                await self.site.device("pi", direct=self.direct, **self.settings)
            else:
                edge = {"edge": EDGE} if self.direct else {}
                servers = [{"name": "main", "price": 2}]
                await self.site.supplier({"echo": self.handler}, "acme", servers=servers, **edge, **self.settings)
                await asyncio.sleep(0.5)
        return self

    async def trade(self, count, at_once=1):
        """Tasks that overlap take different times, so that some end in the turn that admits others."""

        async def in_turn(size):
            with contextlib.suppress(HushmatchError):
                for _ in range(count // at_once):
                    await device.offload("echo", bytes(size), HERE, deadline_s=5)

        device = self.site.agents["pi"]
        await asyncio.gather(*(in_turn(place % 3) for place in range(at_once)))


class Trading:
    payer, payee = "city", "phone"

    def __init__(self, site, **settings):
        self.site, self.settings = site, settings

    async def start(self, *names):
        for name in names or ("phone", "city"):
            if name == "city":
                await self.site.buyer("city", **self.settings)
            else:
                await self.site.seller({"noise": lambda task: b"1"}, "phone", **self.settings)
        return self

    async def trade(self, count, at_once=1):
        deliveries = self.site.agents["city"].buy(Task("noise", price=2, max_spend=1e6), score=lambda data: 1)
        with contextlib.suppress(HushmatchError, TimeoutError):
            async with asyncio.timeout(5 + count / 10), contextlib.aclosing(deliveries):
                for _ in range(count):
                    await anext(deliveries)
        await asyncio.sleep(1)


MARKETS = {"hub": Offloading, "direct": lambda site, **more: Offloading(site, True, **more), "trading": Trading}
