"""One suite for every link."""

import asyncio
import os

import pytest
from rig import (
    HERE,
    counters,
    echo,
    listening,
    take,
    wait_until,
)

from hushmatch.agents import BrokerUnreachable, Buyer, Device, Manager, Platform, Seller, Supplier
from hushmatch.agents.config.file import load_config
from hushmatch.agents.runtime.host import Host
from hushmatch.agents.site import Site
from hushmatch.broker.embedded import embedded_broker, free_port
from hushmatch.broker.inbox import attach
from hushmatch.broker.memory import MemoryBroker
from hushmatch.protocol.limits import CHUNK_BYTES


class Bed(Host):
    def __init__(self, kind, processes):
        self.kind, self.processes, self.memory, self.port = kind, processes, MemoryBroker(), free_port()
        self.url = f"{'ws' if kind.endswith('websocket') else 'mqtt'}://127.0.0.1:{self.port}"
        self.site = Site.create(processes.folder / "site", {"urls": [self.url]}, 0)

    def link(self, settings, topics):
        return self.memory.link() if self.kind == "memory" else super().link(settings, topics)

    def attach(self, *subscriptions):
        config = load_config(self.site.path("operator"))
        return attach(self.link(config.broker, config.topics()), subscriptions or ["unused"])

    async def start(self):
        self.memory.start()
        if self.kind.startswith("embedded"):
            self.embedded = embedded_broker(self.url)
            await self.embedded.__aenter__()
        elif self.kind != "memory":
            self.process = await asyncio.to_thread(self.processes.broker, self.site)

    async def stop(self):
        self.memory.stop()
        if self.kind.startswith("embedded"):
            await self.embedded.__aexit__(None, None, None)
        elif self.kind != "memory":
            self.processes.kill(self.process)
        wait_until(lambda: not listening(self.port))


@pytest.fixture(params=["memory", "embedded", "embedded-websocket", "mosquitto", "mosquitto-websocket"])
async def bed(request, processes):
    bed = Bed(request.param, processes)
    await bed.start()
    yield bed
    await bed.stop()


async def test_only_subscribed_topics_arrive_whole_and_in_order(bed):
    sent = [os.urandom(size) for size in (1, CHUNK_BYTES + 1000, *[50] * 300)]
    async with bed.attach("a/+/c") as inbox, bed.attach() as outbox:
        outbox.publish("a/b/other", b"not for you")
        for payload in sent:
            outbox.publish("a/b/c", payload)
        assert [await inbox.next(10) for _ in sent] == [("a/b/c", payload) for payload in sent]


async def test_both_markets_work_and_outlive_a_restart_of_the_broker(bed):
    site, task = bed.site, os.urandom(2 * CHUNK_BYTES + 1)
    supplier, device, seller, buyer = (
        site.enroll(role, [f"a-{role}"])[0] for role in ("supplier", "device", "seller", "buyer")
    )
    async with (
        Device(device, host=bed) as device,
        Buyer(buyer, host=bed) as buyer,
        Supplier(supplier, {"echo": echo}, host=bed),
        Seller(seller, {"noise": lambda task: task.name.encode()}, host=bed),
        Manager(site.path("manager"), host=bed),
        Platform(site.path("platform"), host=bed),
    ):
        for restart in (True, False):
            assert (await device.offload("echo", task, HERE)).data == task
            assert {delivery.data for delivery in await take(buyer.buy("noise"), 20)} == {b"noise"}
            if restart:
                await bed.stop()
                await bed.start()
        assert counters(device)["reconnections"] == 1


async def test_an_unreachable_broker_is_a_specific_error_and_leaves_nothing_behind(bed):
    await bed.stop()
    config = load_config(bed.site.enroll("device", ["pi"])[0])
    config.broker.connect_timeout_s = 0.3
    tasks = asyncio.all_tasks()
    with pytest.raises(BrokerUnreachable, match="pi cannot reach"):
        await Device(config, host=bed).__aenter__()
    assert asyncio.all_tasks() <= tasks
    await bed.start()
    config.broker.connect_timeout_s = 10
    async with Device(config, host=bed) as device:
        assert device.epsilon_spent == 0
