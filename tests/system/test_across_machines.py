"""A site across network namespaces, and on a three-node RabbitMQ cluster."""

import asyncio
import contextlib
import os
import subprocess
from collections import Counter

import paho.mqtt.client as paho
import psutil
import pytest
from rig import (
    HERE,
    HUB,
    HUSHMATCH,
    cli,
    cli_json,
    counters,
    eventually,
    need,
    wait_until,
)

from hushmatch.agents import Buyer, Device, Manager, Platform, Seller, Supplier
from hushmatch.agents.config.file import load_config
from hushmatch.agents.site import Site
from hushmatch.broker.inbox import attach
from hushmatch.broker.mqtt import MqttLink
from hushmatch.lab.sizing import together
from hushmatch.protocol.topics import WILL


def test_a_partition_heals_with_no_task_lost_or_run_twice(processes, network):
    ip, on = network
    need("mosquitto")
    cli("init", processes.folder / "site", "--broker", f"mqtts://{HUB}:8883")
    site = Site(processes.folder / "site")
    [supplier] = site.enroll("supplier", ["acme"], {"handlers": {"work": ["tee", "-a", "runs"]}})
    [device] = site.enroll("device", ["pi"], {"deadline_s": 120.0})
    device.write_text(
        device.read_text()
        + '[[jobs]]\nkind = "work"\nsource = ["date", "+%s%N"]\nsink = ["tee", "-a", "results"]\nevery_s = 0.05\n'
    )
    processes.start(*on("hub"), "broker", site.folder)
    processes.start(*on("hub"), "run", site.path("manager"))
    edge, pi = processes.start(*on("edge"), "run", supplier), processes.start(*on("pi"), "run", device)

    def lines(name):
        return path.read_text().split() if (path := device.parent / name).exists() else []

    for host, seconds in (("edge", 15), ("pi", 3)):
        before = len(lines("results"))
        wait_until(lambda before=before: len(lines("results")) > before + 20, 60)
        ip("hub", f"link set to-{host} nomaster")
        before = len(lines("results"))
        with contextlib.suppress(subprocess.TimeoutExpired):
            pi.wait(seconds)
        assert len(lines("results")) <= before + 2
        ip("hub", f"link set to-{host} master br0")
    wait_until(lambda: len(lines("results")) > before + 20, 60)
    results, runs = lines("results"), lines("runs")
    assert runs[: len(results)] == results and len(set(runs)) == len(runs)
    assert "lost its broker" in edge.log.read_text() and "failed" not in pi.log.read_text()
    assert cli_json("audit", "rounds", site.folder)["ok"]


ROUTES = """
import asyncio, sys
from hushmatch.agents import Device

async def main():
    async with Device(sys.argv[1]) as device:
        for _ in range(int(sys.argv[2])):
            result = await device.offload("echo", b"hello", (0.2, 0.7))
            print(result.route, flush=True)
            await asyncio.sleep(0.02)

asyncio.run(main())
"""


def test_a_near_edge_carries_the_tasks_while_a_far_hub_comes_and_goes(processes, network):
    ip, on = network
    need("mosquitto")
    cli("init", processes.folder / "site", "--broker", f"mqtts://{HUB}:8883")
    site, python = Site(processes.folder / "site"), lambda host: on(host)[: -len(HUSHMATCH) + 1]
    cli("enroll", site.folder, "supplier", "acme", "--edge", "mqtts://10.213.0.2:8884", "--handler", "echo=cat")
    cli("enroll", site.folder, "device", "pi", "--direct")
    for path in map(site.path, ("acme", "pi")):
        path.write_text(path.read_text().replace(f"{HUB}:8883", f"{HUB}:9883"))
    (program := processes.folder / "routes.py").write_text(ROUTES)
    processes.start(*python("hub"), "-m", "hushmatch.lab.testbed.relay", f"{HUB}:9883", 8883, 0.1)
    processes.start(*on("hub"), "broker", site.folder)
    processes.start(*on("hub"), "run", site.path("manager"))
    processes.start(*on("edge"), "run", site.path("acme"))

    def routes(count):
        lines = subprocess.check_output([*python("pi"), program, site.path("pi"), str(count)], text=True, timeout=120)
        return Counter(lines.split())

    assert routes(100)["direct"] >= 88
    ip("hub", f"addr del {HUB}/24 dev br0")  # The hub goes silent, and the bridge still joins the other two.
    assert routes(100) == {"direct": 100}
    ip("hub", f"addr add {HUB}/24 dev br0")
    ip("edge", "route add blackhole 10.213.0.3/32")
    assert routes(10) == {"hub": 10}
    assert cli_json("audit", "rounds", site.folder)["ok"]


def may_subscribe(config, topic):
    """RabbitMQ 3.10 refuses by hanging up, and 4 says so first."""
    address, codes = config.broker.addresses[0], []
    client = paho.Client(paho.CallbackAPIVersion.VERSION2)
    client.tls_set_context(config.broker.tls_context())
    client.on_connect = lambda *_: client.subscribe(topic)
    client.on_subscribe = lambda *arguments: codes.extend(arguments[3])
    client.connect(address.host, address.port)
    wait_until(lambda: client.loop(0.05) or codes)
    client.disconnect()
    return codes == [0]


def connect_and_vanish(config, address, keepalive_s):
    topics, echoed = config.topics(), []
    client = paho.Client(paho.CallbackAPIVersion.VERSION2, client_id=topics.name)
    client.tls_set_context(config.broker.tls_context())
    client.will_set(topics.to("manager"), WILL)
    client.on_connect = lambda *_: client.subscribe([(topic, 0) for topic in topics.subscriptions])
    client.on_subscribe = lambda *_: client.publish(topics.probe)
    client.on_message = lambda *_: echoed.append(True)
    client.connect(address.host, address.port, keepalive_s)
    with client.socket():
        wait_until(lambda: not client.loop(0.05) and echoed)


async def wills_arrive(site, *names):
    """For both keepalives, and with one client id on each node in turn, a broken connection leaves its will."""
    manager = load_config(site.path("manager"))
    async with attach(MqttLink(manager.broker), manager.topics().subscriptions, 20) as inbox:
        for name, keepalive_s in zip(names, (15, 120), strict=True):
            config = load_config(site.path(name))
            topic = config.topics().to("manager")
            for address in config.broker.addresses * 2:
                await asyncio.to_thread(connect_and_vanish, config, address, keepalive_s)
                assert await inbox.next(20) == (topic, WILL)


async def test_the_sites_mosquitto_passes_on_wills(processes):
    site = processes.site(scheme="mqtts")
    for role in ("supplier", "device"):
        site.enroll(role, [f"a-{role}"])
    await wills_arrive(site, "a-supplier", "a-device")


@pytest.mark.timeout(600)
async def test_two_zones_work_on_a_rabbitmq_cluster_and_outlive_a_node(processes, cluster):
    site, nodes = cluster
    assert cli_json("conformance", "broker", site.config.broker.urls[1], "--site", site.folder)["counts"]["passed"] == 6
    intruder, manager = load_config(site.path("east-device")), load_config(site.path("manager"))
    assert may_subscribe(intruder, intruder.topics().probe)
    assert not may_subscribe(intruder, manager.topics().subscriptions[1])
    await wills_arrive(site, "main-supplier", "main-device")

    runs, results, seen, agents = [], {zone: [] for zone in site.zones()}, {zone: [] for zone in site.zones()}, []

    async def offload(zone, device):
        while True:
            task = os.urandom(16)
            assert (await device.offload("work", task, HERE, deadline_s=90)).data == task
            results[zone].append(task)

    async def buy(zone, buyer):
        async for delivery in buyer.buy("zone"):
            assert delivery.data == zone.encode()
            seen[zone].append(delivery.round)

    async def progress():
        goals = [(done, len(done) + 20) for done in (*results.values(), *seen.values())]
        await eventually(lambda: all(len(done) >= goal for done, goal in goals), 120)

    work = []
    for zone in site.zones():
        device, buyer = Device(site.path(f"{zone}-device")), Buyer(site.path(f"{zone}-buyer"))
        supplier = Supplier(site.path(f"{zone}-supplier"), {"work": lambda task: runs.append(task) or task})
        seller = Seller(site.path(f"{zone}-seller"), {"zone": lambda task, zone=zone: zone.encode()})
        agents += [
            Manager(site.path("manager", zone)),
            Platform(site.path("platform", zone)),
            device,
            buyer,
            supplier,
            seller,
        ]
        work += [(offload, zone, device), (buy, zone, buyer)]
    async with together(agents), asyncio.TaskGroup() as group:
        tasks = [group.create_task(run(*arguments)) for run, *arguments in work]
        await progress()
        ports = [c.raddr.port for c in psutil.Process().net_connections("tcp") if c.raddr]
        busiest = max(range(3), key=lambda n: ports.count(site.config.broker.addresses[n].port))
        processes.kill(nodes[busiest])
        await progress()
        for task in tasks:
            task.cancel()
    assert len(set(ports)) > 1 and sum(counters(agent)["reconnections"] for agent in agents) >= 4
    assert len(set(runs)) == len(runs) and all(len(set(rounds)) == len(rounds) for rounds in seen.values())
    logs = cli_json("audit", "rounds", site.folder)["logs"]
    assert all(log["last_round"] >= max(seen[log["zone"]]) for log in logs if log["coordinator"] == "platform")
