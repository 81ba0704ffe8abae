"""The agents of the fault simulator, and the programs that their users run."""

import asyncio
import contextlib
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any

from hushmatch.agents import (
    Agent,
    BrokerUnreachable,
    BudgetExhausted,
    Buyer,
    Device,
    HandlerError,
    HushmatchError,
    Job,
    NoResultYet,
    OffloadError,
    Seller,
    StorageError,
    Supplier,
    Task,
    UnknownTicket,
)
from hushmatch.agents.config.base import AgentConfig
from hushmatch.agents.config.roles import ROLES, resolve
from hushmatch.agents.runtime.facade import Facade, runner_of
from hushmatch.lab.audits.referee import Broken, Referee
from hushmatch.lab.audits.tally import Count, Reading, Tally
from hushmatch.lab.testbed import MemorySite
from hushmatch.lab.testbed.machines import Crash
from hushmatch.protocol.limits import CHUNK_BYTES, DEFAULT_PACKET_BYTES, LEAST_PACKET_BYTES

DEADLINE_S = 15.0
METER_BUDGET = 1.0
PRICED = Task("air", price=2, max_spend=30, deliver_within_s=6)
FREE = Task("noise", sellers=2, deliver_within_s=6)
PACED = Task("noise", {"district": "north"}, sellers=2, every_s=8, deliver_within_s=4)
EDGES = {"acme": "mqtt://127.0.0.1:2", "bolt": "mqtt://127.0.0.1:3"}

CAST: dict[str, tuple[str, dict[str, Any]]] = {
    "manager": ("manager", {}),
    "platform": ("platform", {"round_interval_s": 0.7}),
    "acme": ("supplier", {"servers": [{"name": "main", "slots": 2}], "edge": EDGES["acme"]}),
    "bolt": ("supplier", {"edge": EDGES["bolt"]}),
    "crag": ("supplier", {}),
    "pi-1": ("device", {"daily_budget": float("inf"), "deadline_s": DEADLINE_S}),
    "pi-2": ("device", {"deadline_s": DEADLINE_S}),
    "pi-3": ("device", {"direct": True, "deadline_s": DEADLINE_S}),
    "ann": ("seller", {"capacity": 2}),
    "bob": ("seller", {}),
    "city": ("buyer", {}),
    "meter": ("agent", {"daily_budget": METER_BUDGET}),
    "tally": ("agent", {}),
}
STANDBYS = {f"{role}-2": (role, CAST[role][1] | {"standby": f"{role}-2"}) for role in ("manager", "platform")}


class Cast:
    """`roles` gives each agent's role and settings. Those that are `gone` are not started again."""

    def __init__(
        self, site: MemorySite, referee: Referee, rng: random.Random, has_standbys: bool, say: Callable[[str], None]
    ) -> None:
        self.site, self.referee, self.rng, self.say = site, referee, rng, say
        self.loop = asyncio.get_running_loop()
        self.roles = CAST | (STANDBYS if has_standbys else {})
        self.raging, self.over = True, False
        self.gone: set[str] = set()
        self.offloads_made = self.asks_made = 0
        self.most_message_bytes = rng.choice([LEAST_PACKET_BYTES, DEFAULT_PACKET_BYTES])

    def enroll(self) -> None:
        for role in ("supplier", "device", "seller", "buyer", "agent"):
            self.site.site.enroll(role, [name for name, (own, _) in CAST.items() if own == role])
        self._configs = {name: self._config(name) for name in self.roles}

    def _config(self, name: str) -> AgentConfig:
        role, settings = self.roles[name]
        config = self.site.config(role, role if name in STANDBYS else name, settings)
        config.broker.max_message_bytes = self.most_message_bytes
        return config

    def make(self, name: str) -> Any:
        config = self._configs[name]
        if config.role == "supplier":
            return Supplier(config, {"work": self.handler(name), "store": self.reverse})
        if config.role == "seller":
            rank = (lambda task: task.price + len(task.params)) if name == "bob" else None
            return Seller(config, dict.fromkeys(["air", "noise"], self.collector(name)), rank=rank)
        if config.role == "agent":
            return Tally(config, self.rng, self.referee.overlapped) if name == "tally" else Agent(config)
        return resolve(str(ROLES[config.role].agent))(config)

    async def keep_alive(self, name: str) -> None:
        while name not in self.gone:
            try:
                agent = await self.site.start(self.make(name))
                if isinstance(agent, Seller):
                    self.referee.rounds.watch(agent)
                if isinstance(agent, Device) or name == "meter":
                    async with asyncio.TaskGroup() as group:
                        for _ in range(2):
                            group.create_task(self.ask(agent) if name == "meter" else self.offload(agent))
                        if name == "pi-2":
                            group.create_task(self.submit(agent))
                elif isinstance(agent, Buyer):
                    await self.buy(agent)
                await agent.stopped()
            except* (Crash, StorageError, BrokerUnreachable) as errors:
                self.say(f"DOWN {name}: {errors.exceptions[0]}")
                self.referee.crashed(name)
            with contextlib.suppress(Crash, StorageError):
                await self.site.crash(name)
            await asyncio.sleep(self.rng.choice([0.05, 0.5, 3]) if self.raging else 0.05)

    def handler(self, supplier: str) -> Callable[[bytes, Job], Awaitable[object]]:
        async def in_parts(result: bytes, count: int) -> AsyncIterator[bytes]:
            for number in range(count):
                yield result[number * len(result) // count : (number + 1) * len(result) // count]
                await asyncio.sleep(self.rng.choice([0, 0, 0, 0.02]))

        async def work(task: bytes, job: Job) -> object:
            self.say(f"RUN {task[:8].hex()} at {supplier}")
            self.referee.ran(supplier, task[:8], job.attempt)
            await asyncio.sleep(self.rng.choice([0, 0.01, 0.4, 2.5]))
            if self.rng.random() < 0.1:
                self.referee.handler_failed(supplier, task[:8])
                raise ValueError("this task was meant to fail")
            return in_parts(task[::-1], job.params["parts"]) if job.params else task[::-1]

        return work

    async def reverse(self, task: bytes) -> bytes:
        await asyncio.sleep(self.rng.choice([0, 0.4]))
        return task[::-1]

    def collector(self, seller: str) -> Callable[[Task], Awaitable[bytes]]:
        async def collect(task: Task) -> bytes:
            self.referee.rounds.collected(seller)
            await asyncio.sleep(self.rng.choice([0, 0.1]))
            return seller.encode().ljust(self.size())

        return collect

    def size(self) -> int:
        return self.rng.choices([16, 5000, 40_000, 2 * CHUNK_BYTES + 5], [87, 5, 5, 3])[0]

    @contextlib.contextmanager
    def calling(self, agent: Facade[Any], what: str, label: str) -> Iterator[None]:
        """A call may fail, but it must end by its deadline. An error that has stopped its agent is raised."""
        began_at = self.loop.time()
        self.referee.calling += 1
        try:
            yield
        except HushmatchError as error:
            self.say(f"ERROR {label}: {error!r}")
            runner_of(agent).running()
        finally:
            self.referee.calling -= 1
        if self.loop.time() - began_at > DEADLINE_S + 0.5:
            raise Broken(f"{what} outlived its deadline")

    async def offload(self, device: Device) -> None:
        while not self.over:
            self.offloads_made += 1
            task = self.offloads_made.to_bytes(8).ljust(self.size(), b".")
            self.referee.began_at[task[:8]] = self.loop.time()
            patience_s = self.rng.choice([0, 0.003, 0.05, 1]) if self.rng.random() < 0.1 else None
            with (
                contextlib.suppress(TimeoutError),
                self.calling(device, "an offload", f"{task[:8].hex()} at {device.name}"),
            ):
                async with asyncio.timeout(patience_s):  # Some callers cancel.
                    result = await self.result_of(device, task)
                self.referee.offloaded(device.name, result == task[::-1])
            await asyncio.sleep(self.rng.uniform(0, 1.5))

    async def result_of(self, device: Device, task: bytes) -> bytes:
        context = self.rng.random(), self.rng.random()
        if self.rng.random() < 0.8:
            return bytes((await device.offload("work", task, context)).data)
        count = self.rng.choice([1, 5, 150])
        parts = [part async for part in device.stream("work", task, context, params={"parts": count})]
        return b"".join(parts) if len(parts) == count else b""

    async def submit(self, device: Device) -> None:
        stored = self.referee.stored
        while stored or not self.over:
            if not self.over and len(stored) < 3:
                with contextlib.suppress(StorageError):
                    ticket = await device.submit("store", task := self.rng.randbytes(self.size()))
                    stored[ticket] = task
            for ticket, task in list(stored.items())[:1]:
                try:
                    result = await device.collect(ticket, deadline_s=1, keep=True)
                    self.referee.offloaded(device.name, result.data == task[::-1])
                except NoResultYet:
                    continue
                except UnknownTicket:
                    raise Broken("a stored task was lost") from None
                except OffloadError as error:
                    self.say(f"ERROR {ticket}: {error!r}")
                del stored[ticket]
                await device.discard(ticket)
            runner_of(device).running()
            await asyncio.sleep(self.rng.uniform(0, 2))

    async def ask(self, meter: Agent) -> None:
        while not self.over:
            self.asks_made += 1
            number, noised, fails = self.asks_made, 0.0, self.rng.random() < 0.2
            with contextlib.suppress(BudgetExhausted, StorageError):
                noised = meter.release(0.5, low=0, high=1, epsilon=0.1)
                self.referee.released(100)
            reading = Reading(number=number, noised=noised, fails=fails, padding=bytes(self.size()))
            with self.calling(meter, "an ask", f"reading {number}"):
                try:
                    count = await meter.ask("tally", reading, Count, deadline_s=DEADLINE_S)
                except HandlerError:
                    self.referee.failed.add(number)
                    raise
                self.referee.replied(number, count.readings, count.padding == reading.padding and not fails)
            await asyncio.sleep(self.rng.uniform(0, 1.5))

    async def buy(self, buyer: Buyer) -> None:
        for delivery in buyer.interrupted():
            self.referee.recovered(delivery)
        async for delivery in buyer.buy(PRICED, FREE, PACED, score=lambda data: 0.5):
            self.say(f"SEEN round {delivery.round}, {delivery.task.name} from {delivery.seller}")
            self.referee.saw(delivery)
            await asyncio.sleep(self.rng.choice([0, 0, 0.3]))
