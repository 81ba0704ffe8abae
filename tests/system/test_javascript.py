"""The second implementation, in js/ and examples/js."""

import asyncio
import json
import math
import os
import subprocess
import tomllib
from decimal import Decimal
from functools import partial

import pytest
import tomli_w
from rig import chain, cli, cli_json, echo, eventually, listening, need, take, wait_until

from hushmatch.agents import Buyer, Platform, Reject, Supplier, Task
from hushmatch.agents.site import Site
from hushmatch.broker.embedded import free_port
from hushmatch.broker.lines import Line
from hushmatch.lab.testbed.relay import Relay


def test_its_own_tests_pass(js):
    done = subprocess.run([need("npm"), "test"], cwd=js, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(("role", "options"), [("device", []), ("seller", ["--websocket"])])
def test_it_passes_the_kit(js, role, options):
    assert " 0 failed" in cli("conformance", "agent", role, *options, "--", "node", js / f"{role}.js").out


async def test_it_offloads_and_sells_on_a_python_site(js, processes):
    websocket = f"wss://127.0.0.1:{free_port()}"
    site = processes.site("--broker", websocket, scheme="mqtts")
    [supplier] = site.enroll("supplier", ["acme"], {"handlers": {"echo": ["cat"]}})
    [device] = site.enroll("device", ["pi"], {"context": [0.2, 0.7]})
    [seller] = site.enroll("seller", ["phone"], {"collectors": {"system": ["uname"]}})
    device.write_text(device.read_text().replace(websocket, site.config.broker.urls[0]))
    seller.write_text(seller.read_text().replace(site.config.broker.urls[0], websocket))
    processes.hushmatch("run", site.path("manager"), site.path("platform"), supplier)
    processes.start("node", js / "seller.js", seller)
    task = os.urandom(600_000)
    assert subprocess.check_output(["node", js / "device.js", device, "echo"], input=task) == task
    async with Buyer(site.enroll("buyer", ["city"])[0]) as buyer:
        assert {delivery.data for delivery in await take(buyer.buy("system"), 5)} == {subprocess.check_output("uname")}
    cli("audit", "rounds", site.folder)


async def test_its_device_reads_plain_values_sends_params_and_obeys_failures(js, processes):
    site, jobs = processes.site(), []

    def describe(task, job):
        return {"task": task, "params": job.params, "numbers": [0.5, 2**64 - 1, None]}

    def reject(task, job):
        jobs.append(job)
        raise Reject("not an image")

    def fail_once(task, job):
        jobs.append(job)
        if job.attempt == 1:
            raise OSError("the disk is full")
        return "µ" * 200_000

    async def offload(kind):
        run = partial(subprocess.run, ["node", js / "device.js", device, kind], input=b"hi", capture_output=True)
        return await asyncio.to_thread(run, timeout=40)

    handlers = {"describe": describe, "reject": reject, "fail_once": fail_once}
    one, other = site.enroll("supplier", ["acme", "bolt"])
    [device] = site.enroll("device", ["pi"])
    processes.hushmatch("run", site.path("manager"))
    async with Supplier(one, handlers), Supplier(other, handlers):
        rejected = await offload("reject")
        assert (rejected.returncode, len(jobs)) == (1, 1) and b"not an image" in rejected.stderr
        assert (await offload("fail_once")).stdout.decode() == "µ" * 200_000
        assert [(job.id, job.attempt) for job in jobs[1:]] == [(jobs[1].id, 1), (jobs[1].id, 2)]
        assert jobs[0].id != jobs[1].id
        os.mkfifo(sunk := device.with_name("sunk"))
        job = '[[jobs]]\nkind = "describe"\ntext = "hi"\nparams = { unit = "µg" }\nsink = ["tee", "sunk"]\n'
        device.write_text(device.read_text() + job)
        processes.start("node", js / "device.js", device)
        line = await asyncio.to_thread(subprocess.check_output, ["cat", sunk], timeout=40)
    assert json.loads(line) == {"task": {"base64": "aGk="}, "params": {"unit": "µg"}, "numbers": [0.5, 2**64 - 1, None]}


async def test_its_device_spends_nothing_again_when_its_state_is_lost(js, processes):
    site = processes.site()
    settings = {"context": [0.2, 0.7], "daily_budget": math.inf, "lifetime_budget": 3}
    [device], [supplier] = site.enroll("device", ["pi"], settings), site.enroll("supplier", ["acme"])
    offload = partial(subprocess.check_output, ["node", js / "device.js", device, "echo"], input=b"hi", timeout=40)
    processes.hushmatch("run", site.path("manager"))

    async def spent_and_labels():
        assert await asyncio.to_thread(offload) == b"hi"
        state = json.loads((file := device.with_suffix(".state.json")).read_text())
        file.unlink()
        return state["spent"], len(state["labels"])

    async with Supplier(supplier, {"echo": echo}):
        assert [await spent_and_labels(), await spent_and_labels()] == [(3000, 1), (3000, 0)]


async def test_its_seller_follows_a_new_term_and_remembers_it(js, processes):
    site = processes.site()
    [seller] = site.enroll("seller", ["phone"], {"collectors": {"system": ["uname"]}})
    processes.start("node", js / "seller.js", seller)
    async with Buyer(site.enroll("buyer", ["city"])[0]) as buyer:
        for run in range(2):
            async with Platform(site.path("platform")) as platform:
                await take(buyer.buy(Task("system", params={"run": run})), 2)
                followed = json.loads(seller.with_suffix(".state.json").read_text())["followed"]
                assert bytes.fromhex(followed["term"])[64:] == chain(platform).term
    cli("audit", "rounds", site.folder)


def open_site(processes, *lines, **broker):
    """A site on a Mosquitto with these settings, whose coordinators are running."""
    port = processes.mosquitto("allow_anonymous true", "set_tcp_nodelay true", *lines)
    table = {"urls": [f"mqtt://127.0.0.1:{port}"], **broker}
    site = Site.create(processes.folder / "site", table, round_interval_s=0.2, own_broker=True)
    processes.hushmatch("run", site.path("manager"), site.path("platform"))
    return site, port


def enroll_at(port, site, role, settings):
    [path] = site.enroll(role, [f"js-{role}"], settings)
    config = tomllib.loads(path.read_text())
    config["broker"]["urls"] = [f"mqtt://127.0.0.1:{port}"]
    path.write_text(tomli_w.dumps(config))
    return path


def start_seller(js, processes, site, port, datum):
    (file := processes.folder / "datum").write_bytes(datum)
    config = enroll_at(port, site, "seller", {"collectors": {"file": ["cat", str(file)]}})
    return processes.start("node", js / "seller.js", config)


async def offload_once(js, site, port, task):
    command = ["node", js / "device.js", enroll_at(port, site, "device", {"deadline_s": 90}), "echo"]
    return await asyncio.to_thread(subprocess.check_output, command, input=task, timeout=100)


async def buy_once(site, *others):
    async with Buyer(site.enroll("buyer", ["city"])[0]) as buyer, asyncio.timeout(100):
        [delivery] = await take(buyer.buy(Task("file", price=1, max_spend=1, deliver_within_s=90), *others), 1)
    return delivery.data


def accounts(seller, buyer):
    """The count and the amount that each side has on its books."""
    [sold] = json.loads(seller.with_suffix(".state.json").read_text())["totals"]
    [bought] = cli_json("receipts", buyer, "--totals")
    return (sold["count"], Decimal(sold["millionths"]) / 10**6), (bought["count"], Decimal(bought["amount"]))


@pytest.mark.parametrize("outage_s", [0, 7200], ids=["resent", "recalled"])
async def test_a_seller_killed_before_its_receipt_ends_with_the_buyers_totals(js, processes, outage_s):
    site, port = open_site(processes)
    collector = {"command": ["sh", "-c", "echo >> collected; echo '{\"db\": 41.5}'"], "output": "json"}
    [buyer_config] = site.enroll("buyer", ["city"])
    async with Relay(port, Line(1e6, 1e6, 0.4)) as relay, Buyer(buyer_config) as buyer:
        config = enroll_at(relay.port, site, "seller", {"collectors": {"noise": collector}})
        file = config.with_suffix(".state.json")
        seller = processes.start("node", js / "seller.js", config)
        async with asyncio.timeout(60):
            async for delivery in buyer.buy(Task("noise", price=0.3, max_spend=0.3)):
                seller.kill()  # The receipt is still on its way.
                assert delivery.data == {"db": 41.5}
        seller.wait()
        state = json.loads(file.read_text())
        [sale] = (value for key, value in state.items() if key.startswith("sale/"))
        sale["until"] -= 1000 * outage_s
        file.write_text(json.dumps(state))
        processes.start("node", js / "seller.js", config)
        await eventually(lambda: "sale/" not in file.read_text())
    assert accounts(config, buyer_config) == ((1, Decimal("0.3")),) * 2
    assert config.with_name("collected").read_text() == "\n"


RANKING_SELLER = """
import { join, newKeys, readLink, Seller } from "../../js/core/index.ts";
import { die, FileStore } from "../../js/node/index.ts";

const { keys, broker } = await join(readLink(process.argv[1]), "phone", newKeys());
const only = (name) => ({
  tasks: ["noise", "air"], minPrice: 0, capacity: 1, where: {}, rank: (task) => (task.name === name ? 1 : null),
});
let sold = 0;
const collect = async ({ name }) => {
  seller.setWishes(only(++sold % 2 ? "air" : "noise"));
  return { name, listed: seller.listings.length };
};
const store = new FileStore(process.argv[2]);
const seller = new Seller({ keys, broker, store, wishes: only("noise"), collect, onStop: die });
"""


async def test_a_seller_joins_by_link_and_changes_its_wishes_after_each_sale(js, processes):
    site, port, config = processes.site(scheme="mqtts"), free_port(), processes.folder / "phone.toml"
    link = cli("invite", site.folder, "seller", "--portal", f"http://127.0.0.1:{port}").out.split()[-1]
    processes.hushmatch("portal", site.folder, "--port", port)
    processes.hushmatch("run", site.path("platform"))
    wait_until(lambda: listening(port))
    state = config.with_suffix(".state.json")
    seller = processes.start("node", "--input-type=module", "--eval", RANKING_SELLER, link, state, cwd=js)
    [buyer_config] = site.enroll("buyer", ["city"])
    async with Buyer(buyer_config) as buyer, asyncio.timeout(60):
        tasks = Task("noise", price=1, max_spend=4), Task("air", price=2, max_spend=8)
        deliveries = await take(buyer.buy(*tasks), 8)
        await eventually(lambda: "sale/" not in state.read_text())
    assert [each.data["name"] for each in deliveries] == ["noise", "air"] * 4 and deliveries[0].data["listed"] == 2
    assert accounts(config, buyer_config) == ((8, 12),) * 2
    cli("audit", "rounds", site.folder)
    cli("revoke", site.folder, "phone")
    assert seller.wait(30) == 1 and "this agent is revoked" in seller.log.read_text()


@pytest.mark.parametrize(
    ("bits_per_s", "round_trip_s", "size"), [(400e3, 0.3, 300_000), (1e6, 0.2, 2_000_000), (20e6, 0.05, 5_000_000)]
)
async def test_a_slow_link_carries_each_byte_once(js, processes, bits_per_s, round_trip_s, size):
    (site, port), data = open_site(processes), os.urandom(size)
    lines = [Line(bits_per_s, bits_per_s, round_trip_s) for _ in range(2)]
    async with (
        Relay(port, lines[0]) as device_relay,
        Relay(port, lines[1]) as seller_relay,
        Supplier(site.enroll("supplier", ["acme"])[0], {"echo": echo}),
    ):
        start_seller(js, processes, site, seller_relay.port, data)
        assert await asyncio.gather(offload_once(js, site, device_relay.port, data), buy_once(site)) == [data, data]
    joining_bytes = 20_000
    assert lines[0].carried_bytes < 1.1 * 2 * size + joining_bytes
    assert lines[1].carried_bytes < 1.1 * size + joining_bytes
    assert device_relay.connections == seller_relay.connections == 1


@pytest.mark.parametrize("fault", [Relay.cut, Relay.go_silent], ids=["cut", "silent"])
async def test_transfers_resume_when_a_link_breaks(js, processes, fault):
    (site, port), data = open_site(processes), os.urandom(size := 3_000_000)

    async def break_late(relay, *ways):
        loop = asyncio.get_running_loop()
        for way in ways:
            await eventually(lambda way=way: way.carried_bytes - way.queued_bytes(loop.time()) > 0.8 * size, 90)
            way.carried_bytes -= int(way.queued_bytes(loop.time()))  # What the fault destroys has to be sent again.
            fault(relay)

    async with (
        Relay(port, Line(16e6, 16e6, 0.02)) as device_relay,
        Relay(port, Line(16e6, 16e6, 0.02)) as seller_relay,
        Supplier(site.enroll("supplier", ["acme"])[0], {"echo": echo}),
    ):
        start_seller(js, processes, site, seller_relay.port, data)
        result, datum, *_ = await asyncio.gather(
            offload_once(js, site, device_relay.port, data),
            buy_once(site),
            break_late(device_relay, device_relay.line.up, device_relay.line.down),
            break_late(seller_relay, seller_relay.line.up),
        )
    assert result == datum == data and seller_relay.connections == 2
    assert (
        max(way.carried_bytes for way in (device_relay.line.up, device_relay.line.down, seller_relay.line.up))
        < 1.5 * size
    )


async def test_it_works_on_a_broker_limited_to_128_kib(js, processes):
    """The round's proposal is above the limit, and reaches the seller as fragments."""
    (site, port), data = open_site(processes, "max_packet_size 131072", max_message_bytes="128KiB"), os.urandom(2**21)
    unsold = [Task(f"unsold-{number}", params={"note": "x" * 4000}) for number in range(40)]
    start_seller(js, processes, site, port, data)
    async with Supplier(site.enroll("supplier", ["acme"])[0], {"echo": echo}):
        assert await asyncio.gather(offload_once(js, site, port, data), buy_once(site, *unsold)) == [data, data]
