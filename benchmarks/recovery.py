"""Backing up, restoring and pruning a platform's log, and the longest that a buyer waits meanwhile."""

import asyncio
import contextlib
import itertools
import re
import shutil
import sqlite3
import subprocess
import time
from collections.abc import Awaitable
from pathlib import Path

import psutil
from harness import HUSHMATCH, new_site, running, set_pace

from hushmatch.agents import Buyer, Seller
from hushmatch.agents.runtime.round_log import RoundLog
from hushmatch.agents.runtime.store import Store
from hushmatch.agents.site import Site

ROUNDS, ROUND_BYTES = 7600, 133_000  # Rounds are padded to the size that they have with 5,000 sellers.


def backups_and_pruning() -> None:
    asyncio.run(_run())


async def _run() -> None:
    with new_site() as site:
        [seller], [buyer] = site.enroll("seller", ["phone"]), site.enroll("buyer", ["city"])
        async with Seller(seller, {"noise": lambda task: b"1"}), Buyer(buyer) as city:
            market = _Market(site)
            buying = asyncio.create_task(market.buy(city))
            await market.measure()
            buying.cancel()


class _Market:
    def __init__(self, site: Site) -> None:
        self._site, self._config, self._times = site, site.path("platform"), list[float]()
        self._store = self._config.with_suffix(".db")

    async def buy(self, buyer: Buyer) -> None:
        async for _ in buyer.buy("noise", score=float):
            self._times.append(time.monotonic())

    async def measure(self) -> None:
        self._keep("10 GB")
        with running(self._config):
            await self._bought(100)
            await self._back_up_and_restore()
            await self._bought(ROUNDS)
        used_bytes, rounds = self._size()
        print(f"with one seller, a round takes {used_bytes / rounds:,.0f} bytes")
        await asyncio.to_thread(self._pad)
        set_pace(self._site, 0.02)
        with running(self._config):
            await self._bought(100)
            await self._watch("trading alone", asyncio.sleep(10))
            await self._back_up_and_restore()
        self._keep("10 MB")
        with running(self._config):
            await self._bought(10)  # The first may be from before the restart.
            await self._watch(f"pruning {self._size()[0] / 1e6:,.0f} MB to 10", self._pruned())

    async def _back_up_and_restore(self) -> None:
        file, copy = self._site.folder.with_name("backup"), self._site.folder.with_name("copy")
        size = f"{self._size()[0] / 1e6:,.1f} MB"
        await self._watch(f"backup of {size}", _command("backup", self._site.folder, file))
        await self._watch(f"restore of {size}", _command("restore", file, copy))
        await asyncio.to_thread(shutil.rmtree, copy)

    async def _watch(self, what: str, work: Awaitable[str | None]) -> None:
        began, first = time.monotonic(), len(self._times) - 1
        remark = await work or ""
        took_s = time.monotonic() - began
        await self._bought(10)
        longest_ms = 1000 * max(later - earlier for earlier, later in itertools.pairwise(self._times[first:]))
        print(f"{what}: {took_s:.1f} s{remark}; deliveries at most {longest_ms:,.0f} ms apart", flush=True)

    async def _bought(self, count: int) -> None:
        goal = len(self._times) + count
        while len(self._times) < goal:
            await asyncio.sleep(0.01)

    async def _pruned(self) -> None:
        while self._size()[0] > 10e6:
            await asyncio.sleep(0.2)

    def _pad(self) -> None:
        with contextlib.closing(sqlite3.connect(self._store)) as database, database:
            database.execute("UPDATE rounds SET body = randomblob(?)", (ROUND_BYTES,))

    def _size(self) -> tuple[int, int]:
        with contextlib.closing(Store.inspect(self._store, check=False)) as store:
            return store.used_bytes(), RoundLog(store).span()[1]

    def _keep(self, size: str) -> None:
        self._config.write_text(re.sub(r"(?m)^(keep_rounds_bytes =).*", rf'\1 "{size}"', self._config.read_text()))


async def _command(*arguments: str | Path) -> str:
    command, most_bytes = psutil.Popen([*HUSHMATCH, *arguments], stdout=subprocess.DEVNULL), 0
    while command.poll() is None:
        most_bytes = max(most_bytes, command.memory_info().rss)
        await asyncio.sleep(0.02)
    assert command.returncode == 0
    return f", in {most_bytes / 1e6:.0f} MB of memory"
