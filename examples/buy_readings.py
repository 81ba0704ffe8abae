"""Buy five load averages, preferring idle machines: python buy_readings.py SITE/agents/city.toml"""

import asyncio
import sys

from hushmatch.agents import Buyer, Task


async def main(config: str) -> None:
    async with Buyer(config) as buyer:
        task = Task("load", params={"minutes": 1}, price=2, max_spend=10)
        async for delivery in buyer.buy(task, score=lambda data: 1 / (1 + float(data))):
            print(f"round {delivery.round}: {delivery.data.decode()} from {delivery.seller}")
        print(f"Spent {buyer.spent(task):g}. The cap is for the task's whole life, so raise it to buy more.")


asyncio.run(main(sys.argv[1]))
