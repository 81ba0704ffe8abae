"""Coordinators that are killed, cut off, restored or lost, as real processes."""

import asyncio
import contextlib
import json
import os
import re
import shutil
import time

import psutil
import pytest
from rig import HERE, HUB, cli, cli_json, counters, eventually, need, wait_until

from hushmatch.agents import Buyer, Device, Seller, Supplier, Task
from hushmatch.agents.site import Site
from hushmatch.lab.sizing import together

ROLES = "manager", "platform"
TASK = '[[tasks]]\nname = "time"\nscorer = ["echo", "1"]\n'


def enroll_standbys(site, folder):
    """Each is copied alone to a folder of its own, as to another machine."""
    folder.mkdir()
    for role in ROLES:
        cli("enroll", site.folder, role, f"spare-{role}", "--standby")
    return [shutil.copy(site.folder / f"agents/spare-{role}.toml", folder) for role in ROLES]


def test_standbys_on_another_machine_take_over_from_a_kill_and_from_a_lost_network(processes, network):
    ip, on = network
    need("mosquitto")
    cli("init", processes.folder / "site", "--broker", f"mqtts://{HUB}:8883")
    site = Site(processes.folder / "site")
    cli("enroll", site.folder, "supplier", "acme", "--handler", "echo=cat")
    cli("enroll", site.folder, "seller", "ann", "--collector", "time=date +%s%N")
    [buyer] = site.enroll("buyer", ["city"])
    buyer.write_text(buyer.read_text() + TASK)
    devices = site.enroll("device", [f"pi-{number}" for number in range(4)])
    configs = {"edge": [site.path(role) for role in ROLES], "pi": enroll_standbys(site, processes.folder / "spare")}
    processes.start(*on("hub"), "broker", site.folder)
    running = {"edge": processes.start(*on("edge"), "run", *configs["edge"])}
    members = processes.start(*on("hub"), "run", site.path("acme"), site.path("ann"), buyer)

    def bought():
        return sum(row["count"] for row in cli_json("receipts", buyer, "--totals"))

    def command(*arguments):
        process = processes.start(*on("hub"), *arguments)
        assert process.wait(30) == 0, process.log.read_text()
        return process.log.read_text()

    def works_within(seconds):
        """A device that has no pass yet needs a round."""
        began = time.monotonic()
        command("offload", devices.pop(), "echo")
        before = bought()
        wait_until(lambda: bought() > before, seconds - (time.monotonic() - began), "trading")
        print(f"rounds were going after {time.monotonic() - began:.1f} s")

    def stand_by(host, times):
        wait_until(lambda: running[host].log.read_text().count("stands by") == 2 * times, 30, "standing by")

    works_within(30)
    running["pi"] = processes.start(*on("pi"), "run", *configs["pi"])
    wait_until(lambda: both_have_standbys(command, site))
    processes.kill(running["edge"])
    works_within(10)
    running["edge"] = processes.start(*on("edge"), "run", *configs["edge"])
    stand_by("edge", 1)
    ip("hub", "link set to-pi nomaster")
    works_within(10)
    ip("hub", "link set to-pi master br0")
    stand_by("pi", 1)
    works_within(5)
    assert [running[host].log.read_text().count("leads term") for host in ("edge", "pi")] == [2, 2]
    assert members.poll() is None
    report = cli_json("audit", "rounds", site.folder)
    assert report["ok"] and all(log["gaps"] for log in report["logs"] if log["last_round"])


def both_have_standbys(command, site):
    zone = json.loads(command("status", site.folder, "--json"))["zones"]["main"]
    return all(zone[role]["standbys"] == {f"spare-{role}": True} for role in ROLES)


@contextlib.asynccontextmanager
async def working(site, prefix=""):
    """Yields a function that waits for rounds of both markets, and returns how long that took."""
    names = {role: site.path(f"{prefix}{role}") for role in ("device", "supplier", "buyer", "seller")}
    names["device"].write_text(names["device"].read_text().replace("daily_budget = 9.0", "daily_budget = inf"))
    runs, seen = [], []
    device, buyer = Device(names["device"]), Buyer(names["buyer"])
    supplier = Supplier(names["supplier"], {"work": lambda task: runs.append(task) or task})

    async def buy():
        async for delivery in buyer.buy(Task("time", price=1, max_spend=10**6)):
            seen.append(delivery.id)

    async def resumes_in_s():
        began, goal = time.monotonic(), counters(supplier)["rounds"] + 2
        async with asyncio.timeout(60):
            while counters(supplier)["rounds"] < goal:  # An old pass would serve with no manager.
                await device.offload("work", os.urandom(16), HERE, deadline_s=60)
                await asyncio.sleep(0.05)
        goal = len(seen) + 2
        await eventually(lambda: len(seen) >= goal, 60)
        print(f"rounds were going after {time.monotonic() - began:.1f} s")
        return time.monotonic() - began

    async with together([device, buyer, supplier, Seller(names["seller"], {"time": lambda task: b"now"})]):
        buying = asyncio.create_task(buy())
        yield resumes_in_s
        assert not buying.done()
        buying.cancel()
    assert len(set(runs)) == len(runs) and len(set(seen)) == len(seen)


async def test_coordinators_go_on_from_a_plain_file_copy_and_from_no_store_at_all(processes):
    site = processes.site(scheme="mqtts", interval=0.2)
    for role in ("device", "supplier", "buyer", "seller"):
        site.enroll(role, [role])
    configs = [site.path(role) for role in ROLES]
    coordinators, folder = processes.hushmatch("run", *configs), configs[0].parent

    def stores():
        return [path for role in ROLES for path in folder.glob(f"{role}.db*")]

    async with working(site) as resumes_in_s:
        await resumes_in_s()
        copies = {path: path.read_bytes() for path in stores() if path.suffix in (".db", ".db-wal")}
        for copy in (copies, {}):
            await resumes_in_s()
            processes.kill(coordinators)
            for path in stores():
                path.unlink()
            for path, data in copy.items():
                path.write_bytes(data)
            coordinators = processes.hushmatch("run", *configs)
            await eventually(lambda log=coordinators.log: log.read_text().count("is running") == 2)
            assert await resumes_in_s() < 5
    text = cli("audit", "rounds", site.folder).out
    assert text.count("a gap before term") == 2


@pytest.mark.timeout(600)
async def test_a_site_outlives_the_machine_with_a_rabbitmq_node_and_both_coordinators(processes, cluster):
    site, nodes = cluster
    spares, addresses = enroll_standbys(site, processes.folder / "spare"), site.config.broker.addresses
    for role in ROLES:
        text = site.path(role).read_text()
        site.path(role).write_text(re.sub(r"(?s)urls = \[.*?\]", f'urls = ["{site.config.broker.urls[0]}"]', text))
    first = processes.hushmatch("run", *(site.path(role) for role in ROLES))
    async with working(site, "main-") as resumes_in_s:
        await resumes_in_s()
        second = processes.hushmatch("run", *spares)
        await eventually(lambda: second.log.read_text().count("is running") == 2)
        await resumes_in_s()
        assert {c.raddr.port for c in psutil.Process(first.pid).net_connections("tcp") if c.raddr} == {
            addresses[0].port
        }
        processes.kill(first)
        processes.kill(nodes[0])
        assert await resumes_in_s() < 10
    assert second.log.read_text().count("leads term") == 2 and cli_json("audit", "rounds", site.folder)["ok"]
