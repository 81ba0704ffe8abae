"""Print what the aggregator of meters.py knows: python ask_the_aggregator.py SITE/agents/desk.toml"""

import asyncio
import sys

from meters import GetSummary, Summary

from hushmatch.agents import Agent


async def main(config: str) -> None:
    async with Agent(config) as desk:
        print(await desk.ask("aggregator", GetSummary(), Summary))


asyncio.run(main(sys.argv[1]))
