"""The same job on mango: request, broadcast, three offers, choice, task and result. Unsigned, storing nothing."""

import asyncio
import contextlib
import itertools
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
        self.offers: dict[int, list[tuple[float, str]]] = {}

    def handle_message(self, content: dict[str, Any], meta: object) -> None:
        id = content["id"]
        if "context" in content:
            self.offers[id] = []
            return self.post("suppliers", **content)
        self.offers[id].append((content["score"], content["supplier"]))
        if len(self.offers[id]) == len(SUPPLIERS):
            self.post("device", id=id, supplier=max(self.offers.pop(id))[1])


class Supplier(Party):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.inbox_name = name

    def handle_message(self, content: dict[str, Any], meta: object) -> None:
        if "task" in content:
            self.post("device", id=content["id"], result=content["task"])
        else:
            self.post("manager", id=content["id"], supplier=self.inbox_name, score=random.random())


class Device(Party):
    def __init__(self) -> None:
        super().__init__()
        self.ids = itertools.count()
        self.waiting: dict[int, asyncio.Future[str]] = {}

    def offload(self) -> Awaitable[str]:
        self.waiting[id := next(self.ids)] = asyncio.get_running_loop().create_future()
        self.post("manager", id=id, context=[random.random(), random.random()])
        return self.waiting[id]

    def handle_message(self, content: dict[str, Any], meta: object) -> None:
        if "result" in content:
            self.waiting.pop(content["id"]).set_result(content["result"])
        else:
            self.post(content["supplier"], id=content["id"], task=TASK)


@contextlib.asynccontextmanager
async def mango_device(port: int) -> AsyncIterator[Callable[[], Awaitable[str]]]:
    """Five agents, each on its own connection with TCP_NODELAY, as ours are."""
    agents = {"device": (device := Device()), "manager": Manager(), **{name: Supplier(name) for name in SUPPLIERS}}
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
        yield device.offload
