"""Sell this machine's load average: python sell_readings.py SITE/agents/phone-1.toml"""

import asyncio
import os
import sys

from hushmatch.agents import Seller, Task


def load(task: Task) -> bytes:
    return str(os.getloadavg()[[1, 5, 15].index(task.params["minutes"])]).encode()


async def main(config: str) -> None:
    async with Seller(config, collectors={"load": load}) as seller:
        await seller.stopped()


asyncio.run(main(sys.argv[1]))
