"""Compress a file on another machine: python offload_a_file.py SITE/agents/pi-1.toml FILE"""

import asyncio
import sys
from pathlib import Path

from hushmatch.agents import Device


async def main(config: str, path: Path) -> None:
    async with Device(config) as device:
        result = await device.offload("compress", path.read_bytes(), context=(0.2, 0.7))
        print(f"{result.supplier}/{result.server} made {len(result.data):,} bytes of it, for {result.price}")
        print(f"This device has spent ε = {device.epsilon_spent:g} in its life")
    path.with_name(path.name + ".gz").write_bytes(result.data)


asyncio.run(main(sys.argv[1], Path(sys.argv[2])))
