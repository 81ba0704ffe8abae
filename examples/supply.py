"""Run devices' tasks: python supply.py SITE/agents/acme.toml"""

import asyncio
import gzip
import sys

from hushmatch.agents import Supplier


async def main(config: str) -> None:
    async with Supplier(config, handlers={"compress": gzip.compress}) as supplier:
        await supplier.stopped()


asyncio.run(main(sys.argv[1]))
