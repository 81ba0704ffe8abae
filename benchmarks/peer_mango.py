"""The same work on mango: an offload, and a request with its reply. Its agents sign and store nothing."""

import asyncio
import contextlib
import itertools
import logging
import random
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import mango

SUPPLIERS = ["supplier0", "supplier1", "supplier2"]
TASK = "x" * 256


class Party(mango.Agent):
    def post(self, topic: str, **content: object) -> None:
        self.schedule_instant_message(content, mango.addr(topic, "agent"))


class Manager(Party):
    def __init__(self) -> None:
        super().__init__()
        self.offers: dict[str, list[tuple[float, str]]] = {}

    def handle_message(self, content: dict[str, Any], meta: object) -> None:
        id = content["id"]
        if "context" in content:
            self.offers[id] = []
            return self.post("suppliers", **content)
        self.offers[id].append((content["score"], content["supplier"]))
        if len(self.offers[id]) == len(SUPPLIERS):
            self.post(id.partition("/")[0], id=id, supplier=max(self.offers.pop(id))[1])


class Supplier(Party):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.inbox_name = name

    def handle_message(self, content: dict[str, Any], meta: object) -> None:
        if "task" in content:
            self.post(content["id"].partition("/")[0], id=content["id"], result=content["task"])
        else:
            self.post("manager", id=content["id"], supplier=self.inbox_name, score=random.random())


class Caller(Party):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.ids = (f"{name}/{number}" for number in itertools.count())
        self.waiting: dict[str, asyncio.Future[Any]] = {}

    def call(self, topic: str, **content: object) -> Awaitable[Any]:
        self.waiting[id := next(self.ids)] = asyncio.get_running_loop().create_future()
        self.post(topic, id=id, **content)
        return self.waiting[id]


class Device(Caller):
    def offload(self) -> Awaitable[str]:
        return self.call("manager", context=[random.random(), random.random()])

    def handle_message(self, content: dict[str, Any], meta: object) -> None:
        if "result" in content:
            self.waiting.pop(content["id"]).set_result(content["result"])
        else:
            self.post(content["supplier"], id=content["id"], task=TASK)


class Monitor(Party):
    readings = 0

    def handle_message(self, content: dict[str, Any], meta: object) -> None:
        self.readings += 1
        self.post("probe", id=content["id"], readings=self.readings)


class Probe(Caller):
    def ask(self) -> Awaitable[int]:
        return self.call("monitor", celsius=21.5)

    def handle_message(self, content: dict[str, Any], meta: object) -> None:
        self.waiting.pop(content["id"]).set_result(content["readings"])


logging.getLogger("mango").setLevel(logging.CRITICAL)  # Each of its clients logs an error as it closes.


@contextlib.asynccontextmanager
async def _running(port: int, agents: dict[str, Party]) -> AsyncIterator[None]:
    """Each agent has its own connection with TCP_NODELAY, as ours have."""
    containers = {
        name: mango.create_mqtt_container(("127.0.0.1", port), f"mango-{name}", inbox_topic=name) for name in agents
    }
    for name, container in containers.items():
        container.register(agents[name], suggested_aid="agent")
    async with mango.activate(list(containers.values())):
        for name, container in containers.items():
            container.mqtt_client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if name in SUPPLIERS:
                await container.subscribe_for_agent(aid="agent", topic="suppliers", qos=0)
        yield


@contextlib.asynccontextmanager
async def mango_devices(port: int, count: int = 1) -> AsyncIterator[list[Callable[[], Awaitable[str]]]]:
    """An offload is a request, a broadcast, three offers, a choice, a task and its result."""
    devices = {f"device{n}": Device(f"device{n}") for n in range(count)}
    agents = {**devices, "manager": Manager(), **{name: Supplier(name) for name in SUPPLIERS}}
    async with _running(port, agents):
        yield [device.offload for device in devices.values()]


@contextlib.asynccontextmanager
async def mango_probe(port: int) -> AsyncIterator[Callable[[], Awaitable[int]]]:
    async with _running(port, {"probe": (probe := Probe("probe")), "monitor": Monitor()}):
        yield probe.ask
