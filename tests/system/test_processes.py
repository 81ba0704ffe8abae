"""Every agent in a process of its own, on a real Mosquitto."""

import asyncio
import csv
import gzip
import json
import os
import sys
import urllib.request
from collections import Counter

from rig import HERE, ROOT, cli, cli_json, eventually, take, wait_until

from hushmatch.agents import Buyer, Device
from hushmatch.agents.config.file import load_config
from hushmatch.broker.embedded import free_port
from hushmatch.broker.inbox import attach
from hushmatch.broker.mqtt import MqttLink

USER_CODE = """
import os, random, time

def note_and_reverse(task):
    with open("runs", "ab", buffering=0) as runs:
        runs.write(task[:12] + b"\\n")
    time.sleep(0.02)
    return task[::-1]

def reading(quality):
    return lambda task: b"datum-s3cret %d" % (random.random() < quality)

q1, q4, q9 = map(reading, (0.1, 0.4, 0.9))
"""


def populate(processes, site):
    (processes.folder / "mine.py").write_text(USER_CODE)
    cli("enroll", site.folder, "supplier", "acme", "bolt", "--handler", "reverse=mine:note_and_reverse")
    for seller in ("q1", "q4", "q9"):
        site.enroll("seller", [seller], {"collectors": {"noise": f"mine:{seller}"}})
    site.enroll("device", ["pi"])
    site.enroll("buyer", ["city"])
    running = {
        name: processes.hushmatch("run", site.path(name))
        for name in ("acme", "bolt", "q1", "q4", "q9", "manager", "platform")
    }
    wait_until(lambda: cli_json("status", site.folder, ok=None)["zones"]["main"]["up"] == 7, 60)
    return running


def score(data):
    return 0.57721566 if data.endswith(b"1") else 0


async def test_real_tasks_and_data_move_and_an_eavesdropper_sees_none_of_them(processes):
    site = processes.site()
    populate(processes, site)
    task = b"task-s3cret " + os.urandom(2_000_000)
    async with attach(MqttLink(load_config(site.path("pi")).broker), ["#"]) as spy:
        done = await asyncio.to_thread(
            cli, "offload", site.path("pi"), "reverse", "--context", "0.31415926,0.5", stdin=task
        )
        async with Buyer(site.path("city")) as buyer:
            deliveries = await take(buyer.buy("noise", score=score), 300)
        wire = b"".join(spy.messages.get_nowait()[1] for _ in range(spy.messages.qsize()))
    assert done.stdout == task[::-1]
    assert {delivery.data[:-1] for delivery in deliveries} == {b"datum-s3cret "}
    assert len(wire) > 4_000_000
    assert not [
        secret for secret in (b"s3cret", b"terc3s", task[5000:5016], b"0.314159", b"0.577215") if secret in wire
    ]

    owed, *_ = csv.DictReader(cli("receipts", site.path("pi")).out.splitlines())
    [earned] = cli_json("receipts", site.path(owed["payee"]))
    assert (owed["payer"], owed["task"], owed["amount"], owed["round"]) == (
        "pi",
        "reverse",
        earned["amount"],
        str(earned["round"]),
    )
    bought = Counter(row["payee"] for row in cli_json("receipts", site.path("city")))
    wait_until(lambda: len(cli_json("receipts", site.path("q9"))) == bought["q9"])


async def test_400_offloads_and_trading_outlive_two_kills_of_the_broker_and_of_both_coordinators(processes):
    site = processes.site()
    running = populate(processes, site) | {"broker": site.process}
    done, seen, gate = [], [], asyncio.Semaphore(0)

    async def offload(number):
        await gate.acquire()
        task = b"task %7d" % number
        assert (await device.offload("reverse", task, HERE)).data == task[::-1]
        done.append(task)

    async def buy():
        async for delivery in buyer.buy("noise", score=score):
            seen.append(delivery.round)

    async def let_through(count, one_by_one=0):
        """The last ones are still in flight when this returns."""
        for number in range(count):
            goal = len(done) + 1
            gate.release()
            if number < one_by_one:
                await eventually(lambda goal=goal: len(done) >= goal)

    async with Device(site.path("pi")) as device, Buyer(site.path("city")) as buyer, asyncio.TaskGroup() as group:
        offloads, buying = [group.create_task(offload(number)) for number in range(400)], group.create_task(buy())
        for name in ("broker", "manager", "platform") * 2:
            await let_through(40, one_by_one=10)
            processes.kill(running[name])
            await let_through(20)
            restart = (processes.broker, site) if name == "broker" else (processes.hushmatch, "run", site.path(name))
            running[name], before = await asyncio.to_thread(*restart), len(seen)
            await eventually(lambda goal=before + 12: len(seen) >= goal and gate.locked())
        await let_through(40)
        await asyncio.wait(offloads)
        assert (await asyncio.to_thread(cli_json, "audit", "rounds", site.folder))["ok"]
        buying.cancel()
    assert len(done) == 400 and sorted((processes.folder / "runs").read_bytes().splitlines()) == sorted(done)
    assert len(seen) == len(set(seen))

    first, second, third = site.enroll("device", ["first", "second", "third"])  # Each one's pass needs a round.
    for config in (first, second):
        cli("offload", config, "reverse")
    cli("prune", site.folder, "--keep", 1)
    cli("offload", third, "reverse")
    logs = cli_json("audit", "rounds", site.folder)["logs"]
    assert all(1 < log["first_round"] <= log["last_round"] and not log["problem"] for log in logs), logs


def test_the_examples_work_as_their_first_lines_say(processes):
    site = processes.site()
    for role, name in (("supplier", "acme"), ("device", "pi-1"), ("seller", "phone-1"), ("buyer", "city")):
        site.enroll(role, [name])

    def example(script, name, *rest):
        return processes.start(sys.executable, ROOT / "examples" / script, site.path(name), *rest)

    (file := processes.folder / "notes.txt").write_text("hello " * 1000)
    finishing = [example("offload_a_file.py", "pi-1", file), example("buy_readings.py", "city")]
    example("supply.py", "acme")
    example("sell_readings.py", "phone-1")
    processes.hushmatch("run", site.path("manager"), site.path("platform"))
    assert [process.wait(60) for process in finishing] == [0, 0]
    assert gzip.decompress(file.with_name("notes.txt.gz").read_bytes()) == file.read_bytes()
    assert finishing[1].log.read_text().count("from phone-1") == 5


def test_a_site_with_no_python_of_its_own_logs_counts_and_stops_cleanly(processes):
    site, port = processes.site(), free_port()
    cli("enroll", site.folder, "supplier", "acme", "--handler", "upper=tr a-z A-Z")
    cli("enroll", site.folder, "seller", "phone", "--collector", "noise=echo 0.8")
    device, buyer = site.enroll("device", ["pi"])[0], site.enroll("buyer", ["city"])[0]
    device.write_text(device.read_text() + '[[jobs]]\nkind = "upper"\nsource = ["echo", "hi"]\nsink = ["tee", "out"]\n')
    buyer.write_text(buyer.read_text() + '[[tasks]]\nname = "noise"\nscorer = ["cat"]\nprice = 1\nmax_spend = 3\n')
    run = processes.hushmatch("run", *(site.folder / "agents").glob("*.toml"), "--log-json", "--metrics", port)
    wait_until(lambda: "reached the max_spend" in run.log.read_text() and (device.parent / "out").exists())
    assert [path.read_text() for path in device.parent.glob("city-deliveries/noise-*/*-phone*")] == ["0.8\n"] * 3
    wait_until(lambda: (device.parent / "out").read_text() == "HI\n")
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as response:
        assert 'hushmatch_offloads_total{agent="pi",role="device",zone="main"} 1.0' in response.read().decode()
    assert "already running" in cli("run", device, ok=False).err
    assert "6 of 6 agents up" in (status := cli("status", site.folder).out) and "phone" in status
    run.terminate()
    assert run.wait(20) == 0
    assert {"agent": "city", "level": "INFO"}.items() <= json.loads(run.log.read_text().splitlines()[-1]).items()
    assert "does not answer" in cli("status", site.folder, ok=False).out


def test_the_embedded_broker_serves_a_site_and_bench_leaves_it_as_it_was(processes):
    cli("init", site := processes.folder / "site", "--broker", f"mqtt://127.0.0.1:{free_port()}")
    broker = processes.hushmatch("broker", site, "--embedded")
    wait_until(lambda: "listening" in broker.log.read_text())
    before = sorted(site.rglob("*")), (site / "register.json").read_text()
    figures = cli_json("bench", site, "--devices", 3, "--market", 3, "--seconds", 0.2)
    assert len(figures) == 6 and all(value > 0 for value in figures.values())
    assert (sorted(site.rglob("*")), (site / "register.json").read_text()) == before
    broker.terminate()
    assert broker.wait(20) == 0
