"""Both markets in one process, on real work: what `hushmatch demo` runs."""

import asyncio
import contextlib
import hashlib
import math
import random
import statistics
import struct
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from hushmatch.agents import Buyer, Device, Manager, Platform, Seller, Supplier, Task
from hushmatch.agents.config.file import load_config
from hushmatch.agents.offloading.manager.config import ManagerConfig
from hushmatch.agents.runtime.facade import Facade, runner_of
from hushmatch.agents.runtime.host import Host
from hushmatch.agents.site import Site

A = TypeVar("A", bound=Facade[Any])
Place = tuple[float, float]

SUPPLIERS: dict[str, Place] = {"north": (0.5, 0.92), "south-west": (0.1, 0.15), "south-east": (0.9, 0.15)}
# Errors and temperatures are in °C.
SENSOR_ERRORS = {
    "phone-1": 5.0,
    "phone-2": 0.3,
    "phone-3": 9.0,
    "phone-4": 3.0,
    "phone-5": 0.6,
    "phone-6": 7.0,
}
DISTRICTS = {"harbour": 11.0, "old-town": 14.5}  # These are their true temperatures.
DEVICES = 3
IN_FLIGHT = 75
ACROSS_S = 0.6  # This is a trip across the whole map. Trips grow with the square of the distance, as radio retries do.
SLOT_S = 0.04  # Results leave in time slots, and so share messages, since the embedded broker carries few.
ROUND_INTERVAL_S = 0.03
PLACE = struct.Struct("dd")
WORK: dict[str, Callable[[bytes], bytes]] = {
    "compress": zlib.compress,
    "hash": lambda data: hashlib.sha256(data).digest(),
}


@dataclass
class Demo:
    """What the demo's owner sees, raw values and all. The coordinators see none of it."""

    rng: random.Random
    # Each offload adds the trips to the chosen server, to a random one and to the nearest.
    trips_s: list[tuple[float, float, float]] = field(default_factory=list)
    errors: list[float] = field(default_factory=list)
    devices: list[Device] = field(default_factory=list)
    suppliers: list[Supplier] = field(default_factory=list)
    buyers: list[Buyer] = field(default_factory=list)

    def summary(self) -> dict[str, Any]:
        """What was learned is measured over the last third of the run."""
        trips = self.trips_s[2 * len(self.trips_s) // 3 :] or [(math.nan,) * 3]
        chosen, at_random, nearest = (1000 * statistics.fmean(column) for column in zip(*trips, strict=True))
        return {
            "offloads": len(self.trips_s),
            "trades": len(self.errors),
            "trip_ms": {"learned": chosen, "random": at_random, "best": nearest},
            "reading_error_c": {
                "learned": statistics.fmean(self.errors[2 * len(self.errors) // 3 :] or [math.nan]),
                "random": statistics.fmean(SENSOR_ERRORS.values()) * math.sqrt(2 / math.pi),
                "best": statistics.fmean(sorted(SENSOR_ERRORS.values())[: len(DISTRICTS)]) * math.sqrt(2 / math.pi),
            },
            "privacy": {
                "daily_budget_lifted": True,
                "epsilon_per_request": _most_per_secret(self.devices),
                "epsilon_of_all_devices": sum(device.epsilon_spent for device in self.devices),
                "epsilon_per_outcome": _most_per_secret(self.suppliers),
                "epsilon_per_score": _most_per_secret(self.buyers),
            },
        }

    async def offload(self, device: Device) -> None:
        while True:
            place, kind = (self.rng.random(), self.rng.random()), "compress" if self.rng.random() < 0.8 else "hash"
            data = f"reading {self.rng.random()} ".encode() * 20
            result = await device.offload(kind, PLACE.pack(*place) + data, context=place)
            if result.data != WORK[kind](data) or not result.supplier:
                raise RuntimeError(f"{result.supplier} returned a wrong result")
            trips = {name: _trip_s(place, there) for name, there in SUPPLIERS.items()}
            self.trips_s.append((trips[result.supplier], statistics.fmean(trips.values()), min(trips.values())))

    async def buy(self, buyer: Buyer) -> None:
        async for delivery in buyer.buy(*(Task("temperature", {"district": name}) for name in DISTRICTS)):
            error = abs(float(delivery.data) - DISTRICTS[delivery.task.params["district"]])
            await delivery.rate(math.exp(-error / 2))
            self.errors.append(error)


def _most_per_secret(agents: Sequence[Facade[Any]]) -> float:
    return max((runner_of(agent).started().services.ledger.totals.each for agent in agents), default=0)


def _trip_s(here: Sequence[float], there: Sequence[float]) -> float:
    return ACROSS_S * math.dist(here, there) ** 2


def _handlers(here: Place) -> dict[str, Callable[[bytes], Awaitable[bytes]]]:
    """All agents share one machine, so each server waits out the trip that its distance would cost."""

    def handler(work: Callable[[bytes], bytes]) -> Callable[[bytes], Awaitable[bytes]]:
        async def handle(task: bytes) -> bytes:
            trip_s = _trip_s(here, PLACE.unpack_from(task))
            await asyncio.sleep(trip_s + -(asyncio.get_running_loop().time() + trip_s) % SLOT_S)
            return work(task[PLACE.size :])

        return handle

    return {kind: handler(work) for kind, work in WORK.items()}


def _thermometer(error: float, rng: random.Random) -> Callable[[Task], bytes]:
    return lambda task: f"{rng.gauss(DISTRICTS[task.params['district']], error):.2f}".encode()


@contextlib.asynccontextmanager
async def running_demo(site: Site, host_for: Callable[[str], Host] = lambda name: Host()) -> AsyncIterator[Demo]:
    """`host_for` gives each agent its machine, from which all randomness comes."""
    demo = Demo(random.Random(host_for("world").token(16)))
    manager = load_config(site.path("manager"))
    assert isinstance(manager, ManagerConfig)
    manager.max_latency_s = 2 * ACROSS_S
    async with contextlib.AsyncExitStack() as stack:

        async def start(agent: A) -> A:
            runner_of(agent).host = host_for(agent.name)
            await stack.enter_async_context(agent)
            return agent

        await start(Manager(manager))
        await start(Platform(site.path("platform")))
        for path, place in zip(site.enroll("supplier", list(SUPPLIERS)), SUPPLIERS.values(), strict=True):
            demo.suppliers.append(await start(Supplier(path, _handlers(place))))
        for path, error in zip(site.enroll("seller", list(SENSOR_ERRORS)), SENSOR_ERRORS.values(), strict=True):
            await start(Seller(path, {"temperature": _thermometer(error, demo.rng)}))
        for path in site.enroll(
            "device", [f"pi-{n + 1}" for n in range(DEVICES)], {"daily_budget": math.inf, "psi": 0.0}
        ):
            demo.devices.append(await start(Device(path)))
        demo.buyers.append(await start(Buyer(site.enroll("buyer", ["city"])[0])))
        async with asyncio.TaskGroup() as group:
            work = [group.create_task(demo.offload(device)) for device in demo.devices for _ in range(IN_FLIGHT)]
            work.append(group.create_task(demo.buy(demo.buyers[0])))
            try:
                yield demo
            finally:
                for task in work:
                    task.cancel()
