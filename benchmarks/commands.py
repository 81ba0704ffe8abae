"""Every other command, at a usual size and at ten times that."""

import asyncio
import math
import random
import tempfile
from pathlib import Path

from harness import command_s, new_site, running

from hushmatch.agents import Device
from hushmatch.agents.site import Site
from hushmatch.lab.sizing import Bench, one_offload
from hushmatch.lab.spreadsheet import write_csv


def _offload_log(path: Path, rows: int) -> Path:
    def row() -> list[object]:
        x1, x2, server = random.random(), random.random(), random.randrange(8)
        return [f"{x1:.4f}", f"{x2:.4f}", f"v{server // 2}", f"s{server}", int(random.random() < abs(x1 - server / 8))]

    write_csv(path, [["x1", "x2", "supplier", "server", "reliability"], *(row() for _ in range(rows))])
    return path


def _market_log(path: Path, sellers: int) -> Path:
    rows = (
        [f"t{t}", f"s{s}", int(random.random() < s / sellers)]
        for t in range(10)
        for s in range(sellers)
        for _ in range(20)
    )
    write_csv(path, [["task", "seller", "quality"], *rows])
    return path


async def _history(site: Site, rounds: int) -> Path:
    async with (
        (bench := Bench(site)).offloading(0),
        Device(bench.enroll("device", 1, daily_budget=math.inf)[0]) as device,
    ):
        for _ in range(rounds):
            await one_offload(device)()
    return bench.paths[-1]


def _at(scale: int) -> dict[str, float]:
    with new_site("mqtts") as site, tempfile.TemporaryDirectory() as name:
        folder, device = Path(name), asyncio.run(_history(site, 2000 * scale))
        times = {
            "init": command_s("init", folder / "site", "--broker", "mqtts://127.0.0.1:8883", repeats=1),
            "audit rounds, 2,000 rounds": command_s("audit", "rounds", site.folder),
            "budget, 2,000 releases": command_s("budget", device),
            "receipts, 2,000": command_s("receipts", device),
            "prune, 2,000 rounds": command_s("prune", site.folder, "--keep", 10, repeats=1),
            "enroll 1,000 devices": command_s("enroll", site.folder, "device", *range(1000 * scale), repeats=1),
            "enroll one more": command_s("enroll", site.folder, "supplier", "acme", "--handler", "cat=cat", repeats=1),
            "revoke one": command_s("revoke", site.folder, 0, repeats=1),
            "renew all": command_s("renew", site.folder, repeats=1),
            "service": command_s("service", device),
            "simulate, 100,000 requests on a log of 20,000 rows": command_s(
                "simulate", _offload_log(folder / "a.csv", 20_000 * scale), repeats=1
            ),
            "simulate, 100,000 requests": command_s(
                "simulate", _offload_log(folder / "b.csv", 500), "--rounds", 100_000 * scale, repeats=1
            ),
            "simulate, 10,000 rounds of 10 x 50": command_s(
                "simulate", _market_log(folder / "c.csv", 50 * scale), repeats=1
            ),
        }
        with running(site.path("manager"), site.path("platform"), site.path("acme")):
            times["offload, 6 MB through `cat`"] = command_s("offload", device, "cat", stdin=bytes(6_000_000 * scale))
            times["status"], times["doctor"] = command_s("status", site.folder), command_s("doctor", device)
    return times


def every_command() -> None:
    usual, large = _at(1), _at(10)
    for name in usual:
        print(
            f"{name}: {usual[name]:.2f} s; at ten times the size {large[name]:.2f} s: {large[name] / usual[name]:.1f}x"
        )
