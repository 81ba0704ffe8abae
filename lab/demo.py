"""Both markets in one process, on real work: what `hushmatch demo` runs."""

import asyncio
import contextlib
import hashlib
import math
import random
import statistics
import zlib
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from hushmatch.agents import Buyer, Device, Manager, Platform, Seller, Supplier, Task
from hushmatch.agents.runtime.facade import Facade, runner_of
from hushmatch.agents.site import Site
from hushmatch.broker.embedded import free_port
from hushmatch.lab.distance import Distant, EmbeddedEdge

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
DEVICES = 8
EVERY_S = 0.05  # A device offloads no more often than this.
CROSSING_S = 8.0  # A device takes this long to cross the map.
ACROSS_S = 0.3  # This is a trip across the whole map. Trips grow with the square of the distance, as radio retries do.
ROUND_INTERVAL_S = 0.03
WORK: dict[str, Callable[[bytes], bytes]] = {
    "compress": zlib.compress,
    "hash": lambda data: hashlib.sha256(data).digest(),
}


@dataclass
class Walker:
    """Goes in a straight line to one random place after another."""

    rng: random.Random
    edges: dict[str, Place]

    def __post_init__(self) -> None:
        self._goal = self.rng.random(), self.rng.random()
        self.place = self.rng.random(), self.rng.random()

    def walk(self, seconds: float) -> None:
        share = min(1.0, seconds / CROSSING_S / math.dist(self.place, self._goal))
        x, y = (here + share * (there - here) for here, there in zip(self.place, self._goal, strict=True))
        self.place = min(1.0, max(0.0, x)), min(1.0, max(0.0, y))
        if share == 1:
            self._goal = self.rng.random(), self.rng.random()

    def trip_s(self, url: str) -> float:
        return _trip_s(self.place, self.edges[url]) if url in self.edges else 0.0


@dataclass
class Demo:
    """What the demo's owner sees, raw values and all. The coordinators see none of it."""

    rng: random.Random
    # Each offload adds the trips to the chosen server, to a random one and to the nearest.
    trips_s: list[tuple[float, float, float]] = field(default_factory=list)
    direct: int = 0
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
            "direct_offloads": self.direct,
            "trades": len(self.errors),
            "trip_ms": {"learned": chosen, "random": at_random, "best": nearest},
            "reading_error_c": {
                "learned": statistics.fmean(self.errors[2 * len(self.errors) // 3 :] or [math.nan]),
                "random": statistics.fmean(SENSOR_ERRORS.values()) * math.sqrt(2 / math.pi),
                "best": statistics.fmean(sorted(SENSOR_ERRORS.values())[: len(DISTRICTS)]) * math.sqrt(2 / math.pi),
            },
            "privacy": {
                "epsilon_per_device": max((device.epsilon_spent for device in self.devices), default=0),
                "epsilon_of_all_devices": sum(device.epsilon_spent for device in self.devices),
                "epsilon_per_outcome": _most_per_secret(self.suppliers),
                "epsilon_per_score": _most_per_secret(self.buyers),
            },
        }

    async def offload(self, device: Device, walker: Walker) -> None:
        loop = asyncio.get_running_loop()
        while True:
            began, kind = loop.time(), "compress" if self.rng.random() < 0.8 else "hash"
            data = f"reading {self.rng.random()} ".encode() * 20
            result = await device.offload(kind, data, context=walker.place)
            if result.data != WORK[kind](data) or not result.supplier:
                raise RuntimeError(f"{result.supplier} returned a wrong result")
            trips = {name: _trip_s(walker.place, there) for name, there in SUPPLIERS.items()}
            self.trips_s.append((trips[result.supplier], statistics.fmean(trips.values()), min(trips.values())))
            self.direct += result.route == "direct"
            await asyncio.sleep(began + EVERY_S - loop.time())
            walker.walk(loop.time() - began)

    async def buy(self, buyer: Buyer) -> None:
        async for delivery in buyer.buy(*(Task("temperature", {"district": name}) for name in DISTRICTS)):
            error = abs(float(delivery.data) - DISTRICTS[delivery.task.params["district"]])
            await delivery.rate(math.exp(-error / 2))
            self.errors.append(error)


def _most_per_secret(agents: Sequence[Facade[Any]]) -> float:
    return max((runner_of(agent).started().services.ledger.totals.each for agent in agents), default=0)


def _trip_s(here: Sequence[float], there: Sequence[float]) -> float:
    return ACROSS_S * math.dist(here, there) ** 2


def _thermometer(error: float, rng: random.Random) -> Callable[[Task], bytes]:
    return lambda task: f"{rng.gauss(DISTRICTS[task.params['district']], error):.2f}".encode()


@contextlib.asynccontextmanager
async def running_demo(site: Site) -> AsyncIterator[Demo]:
    demo = Demo(random.Random())
    edges = {f"mqtt://127.0.0.1:{free_port()}": place for place in SUPPLIERS.values()}
    plain_edges = {"insecure": True}  # They are on loopback, and are plain even if the hub is not.
    async with contextlib.AsyncExitStack() as stack:
        start = stack.enter_async_context
        await start(Manager(site.path("manager")))
        await start(Platform(site.path("platform")))
        for name, (edge, place) in zip(SUPPLIERS, edges.items(), strict=True):
            settings = {"edge": edge, "servers": [{"name": "main", "position": list(place)}]}
            [path] = site.enroll("supplier", [name], settings, login=plain_edges)
            demo.suppliers.append(await start(Supplier(path, WORK, host=EmbeddedEdge())))
        for path, error in zip(site.enroll("seller", list(SENSOR_ERRORS)), SENSOR_ERRORS.values(), strict=True):
            await start(Seller(path, {"temperature": _thermometer(error, demo.rng)}))
        walkers = [Walker(demo.rng, edges) for _ in range(DEVICES)]
        paths = site.enroll("device", [f"pi-{n + 1}" for n in range(DEVICES)], {"direct": True}, login=plain_edges)
        for path, walker in zip(paths, walkers, strict=True):
            demo.devices.append(await start(Device(path, host=Distant(walker.trip_s))))
        demo.buyers.append(await start(Buyer(site.enroll("buyer", ["city"])[0])))
        async with asyncio.TaskGroup() as group:
            work = [group.create_task(demo.offload(*each)) for each in zip(demo.devices, walkers, strict=True)]
            work.append(group.create_task(demo.buy(demo.buyers[0])))
            try:
                yield demo
            finally:
                for task in work:
                    task.cancel()
