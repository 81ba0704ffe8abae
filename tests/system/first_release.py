"""A program that test_upgrade.py runs under the first release. It fills a site's stores, and prints what it saw."""

import asyncio
import contextlib
import json
import sys
from pathlib import Path

from hushmatch.agents import Buyer, Device, HandlerError, Manager, Platform, Seller, Supplier, Task

PRICED = Task("noise", params={"district": "north"}, price=2, max_spend=60)


def broken(task):
    raise ValueError


async def offload(folder):
    async with Device(folder / "pi.toml") as device:
        for _ in range(30):
            await asyncio.gather(*(device.offload("work", b"", (0.2, 0.7)) for _ in range(40)), return_exceptions=True)
            await asyncio.sleep(0.03)
    async with Device(folder / "own-key.toml") as device:
        with contextlib.suppress(HandlerError):
            await device.offload("work", b"", (0.2, 0.7))


async def take(deliveries, count):
    async with contextlib.aclosing(deliveries):
        return [await anext(deliveries) for _ in range(count)]


async def trade(folder):
    """Ends as a program that fails would: with one delivery in hand, and others stored that it never took."""
    consumed = []
    with contextlib.suppress(KeyError):
        async with Buyer(folder / "city.toml") as buyer:
            await take(buyer.buy("quality", score=float), 150)
            await take(buyer.buy("air/pm25"), 3)
            async for delivery in buyer.buy(PRICED):
                if len(consumed) == 5:
                    while buyer.spent(PRICED) < 9 * PRICED.price:
                        await asyncio.sleep(0.01)
                    raise KeyError
                consumed.append(delivery.id)
    return {"consumed": consumed, "in hand": delivery.id}


async def main(folder):
    async with (
        Manager(folder / "manager.toml"),
        Platform(folder / "platform.toml"),
        Supplier(folder / "a-broken.toml", {"work": broken}),
        Supplier(folder / "sound.toml", {"work": bytes}),
        Seller(folder / "a-bad.toml", {"quality": lambda task: b"0"}),
        Seller(folder / "good.toml", dict.fromkeys(["quality", "noise", "air/pm25"], lambda task: b"1")),
    ):
        await offload(folder)
        print(json.dumps(await trade(folder)))


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
