"""Runs real agents in virtual time under faults drawn from a seed, and checks the product's guarantees."""

import asyncio
import contextlib
import hashlib
import logging
import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from hushmatch.agents import (
    OffloadError,
)
from hushmatch.broker.lines import Line
from hushmatch.broker.memory import MemoryLink
from hushmatch.lab.audits.cast import EDGES, METER_BUDGET, PRICED, Cast
from hushmatch.lab.audits.referee import Broken, Referee
from hushmatch.lab.testbed import MemorySite
from hushmatch.lab.testbed.virtual_time import run_virtual
from hushmatch.protocol.sessions.tallies import LONGEST_RESEND_S

STORM_S = 12.0
RECOVERY_S = 45.0  # This is long enough for any back-off that the storm can cause.
RATES = 1e5, 1e6, 1e7, math.inf  # These are in bits a second.
TRIPS_S = 0, 0.05, 0.4
FAULTS = ["crash", "step", "step", "partition", "drop", "broker", "edge", "disk", "clock"]
COORDINATORS_FAULTS = ["restore", "restore", "lose the store", "lose the machine", "split", "flap"]


@dataclass(frozen=True)
class SeedResult:
    seed: int
    broken: str | None  # This is the guarantee that failed, if any did.
    offloads: int
    deliveries: int
    asks: int
    crashes: int
    transcript: list[str]


class Storm:
    """One seed's run: a storm of faults, then calm, in which everything must work again."""

    def __init__(self, seed: int, site: MemorySite, crash: tuple[str, int] | None, narrate: bool) -> None:
        self.rng, self.site, self.only_crash = random.Random(seed), site, crash
        self.loop = asyncio.get_running_loop()
        self.lines: list[str] | None = [] if narrate else None
        self.referee = Referee(site, [site.broker.edges[url] for url in EDGES.values()])
        self.cast = cast = Cast(site, self.referee, self.rng, not crash and self.rng.random() < 0.5, self.say)
        self.sides: list[set[str]] = []  # Nothing passes between one of these and the rest.
        self.manager_forgot = False
        self.cut_off: set[str] = set()
        self.out_of_reach: set[str] = set()  # These suppliers' edges carry nothing.
        self.loss = 0.0 if crash else self.rng.choice([0, 0.02, 0.15])
        self.copies = 0.0 if crash else self.rng.choice([0, 0.1])
        self.delay_s = 0.002 if crash else self.rng.choice([0.002, 0.03, 0.3])
        self.wire = hashlib.sha256()
        for edge, broker in {"": site.broker, **{name: site.broker.edges[url] for name, url in EDGES.items()}}.items():
            broker.fate, broker.max_payload_bytes = partial(self.fate, edge), cast.most_message_bytes
            if narrate:
                broker.taps.append(lambda topic, payload: self.wire.update(topic.encode() + payload))
        cast.enroll()
        for name in cast.roles:
            site.machine(name).power_cuts = self.rng.random() < 0.5
            if not crash and self.rng.random() < 0.25:
                site.broker.lines[name] = Line(self.rng.choice(RATES), self.rng.choice(RATES), self.rng.choice(TRIPS_S))
        if crash:
            site.machines[crash[0]].crash_at_step = crash[1]

    def say(self, line: str) -> None:
        if self.lines is not None:
            self.lines.append(f"{self.loop.time():8.3f}  {line}")

    def fate(self, edge: str, sender: MemoryLink, receiver: MemoryLink, topic: str, payload: bytes) -> Sequence[float]:
        delays_s = [0.002]
        if self.cast.raging:
            cut = edge in self.out_of_reach if edge else self.are_apart(sender.name, receiver.name)
            lost = cut or self.rng.random() < self.loss
            copies = 0 if lost else 1 + (self.rng.random() < self.copies)
            delays_s = [0.001 + self.delay_s * self.rng.random() ** 3 for _ in range(copies)]
        if self.lines is not None and (heard := self.site.wiretap.open(topic, payload)):
            note = "" if len(delays_s) == 1 else "  TWICE" if delays_s else "  LOST"
            note += "  EDGE" * bool(edge)
            self.say(f"{heard}{'' if heard.recipient == receiver.name else f' (for {receiver.name})'}{note}")
        return delays_s

    def are_apart(self, one: str, other: str) -> bool:
        return not self.cut_off.isdisjoint((one, other)) or any((one in side) != (other in side) for side in self.sides)

    async def run(self) -> None:
        cast, rng = self.cast, self.rng
        self.say(f"loss {self.loss:.0%}, copies {self.copies:.0%}, delays up to {self.delay_s} s")
        for name, line in self.site.broker.lines.items():
            self.say(f"LINE {name}: up {line.up}, down {line.down}")
        async with asyncio.TaskGroup() as group:
            lives = [group.create_task(cast.keep_alive(name)) for name in cast.roles]
            faults = [] if self.only_crash else [self.fault() for _ in range(rng.randint(1, 8))]
            faults += [] if self.only_crash else [self.coordinators_fault() for _ in range(rng.randint(0, 3))]
            *_, copies = await asyncio.gather(
                asyncio.sleep(STORM_S / 3 if self.only_crash else STORM_S), *faults, self.copy_members()
            )
            cast.raging = False
            for machine in self.site.machines.values():
                machine.crash_at_step = None
            for line in self.site.broker.lines.values():
                line.up.bits_per_s = line.down.bits_per_s = math.inf
            self.say("CALM")
            await self.referee.recovers(cast.roles.keys() - cast.gone, RECOVERY_S)
            cast.over = True
            for name in self.running("platform"):  # There are no more rounds, so that what is under way can finish.
                self.site.driver(name).parts.coordination.rounds.leave(self.loop.time())
            await self.referee.settles(RECOVERY_S)
            for life in lives:
                life.cancel()
        self.referee.judge(PRICED, METER_BUDGET)
        if copies:
            await self.restore_members(copies)

    def running(self, role: str) -> list[str]:
        return [name for name in self.site.agents if self.cast.roles[name][0] == role]

    async def copy_members(self) -> dict[str, bytes]:
        if self.only_crash or self.rng.random() > 0.2:
            return {}
        await asyncio.sleep(self.rng.choice([0, 2, 6]))
        return {name: self.site.machines[name].database.serialize() for name in ("city", "pi-2")}

    async def restore_members(self, copies: dict[str, bytes]) -> None:
        """This comes last, since a member that is restored may rightly repeat much else."""
        if self.manager_forgot:  # If both forget before they next meet, nothing remembers. An idle device meets late.
            await self.site.crash("pi-2")
            await self.site.start(self.cast.make("pi-2"))
        await asyncio.sleep(LONGEST_RESEND_S + 2)
        self.say(f"RESTORE {' and '.join(copies)}")
        for name in (*copies, *self.running("platform")):
            await self.site.crash(name)
            if name in copies:
                self.site.machines[name].replace_disk(copies[name])
            await self.site.start(self.cast.make(name))
        with contextlib.suppress(OffloadError):
            await self.site.agents["pi-2"].offload("store", b"", (0.5, 0.5))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(RECOVERY_S):
                async for delivery in self.site.agents["city"].buy(PRICED):
                    self.referee.recovered(delivery)
        self.referee.judge_budgets(PRICED)

    async def coordinators_fault(self) -> None:
        rng, kind, role = self.rng, self.rng.choice(COORDINATORS_FAULTS), self.rng.choice(["manager", "platform"])
        peers = [name for name, (own, _) in self.cast.roles.items() if own == role]
        machine = self.site.machines[name := rng.choice([role, *peers])]
        await asyncio.sleep(rng.uniform(0, STORM_S - 6))
        copy = machine.database.serialize()
        await asyncio.sleep(rng.uniform(0, 3))
        self.say(f"FAULT {kind}: {name}")
        if kind == "split":  # As in a cluster of brokers that has lost its own links, both sides work.
            side = {other for other in self.cast.roles if other not in peers and rng.random() < 0.5} | {name}
            self.sides.append(side)
            await asyncio.sleep(rng.choice([3, 7, 10]))
            self.sides.remove(side)
        elif kind == "flap":
            for _ in range(3):
                await self.partition(name, rng.choice([0.5, 2, 5]))
                await asyncio.sleep(rng.choice([0.05, 0.5]))
        else:
            machine.crash()
            self.manager_forgot |= role == "manager"
            if kind != "lose the machine":
                self.referee.rounds.excuse(name)
                machine.replace_disk(copy if kind == "restore" else None)
            elif len(set(peers) - self.cast.gone) > 1:
                self.cast.gone.add(name)

    async def partition(self, name: str, lasting_s: float) -> None:
        self.cut_off.add(name)
        await asyncio.sleep(lasting_s)
        self.cut_off.discard(name)

    async def fault(self) -> None:
        rng, name = self.rng, self.rng.choice(list(self.cast.roles))
        machine, kind = self.site.machines[name], rng.choice(FAULTS)
        await asyncio.sleep(rng.uniform(0, STORM_S - 3))
        name = rng.choice(list(EDGES)) if kind == "edge" else name
        lasting_s = rng.choice([0.3, 2, 8])
        self.say(f"FAULT {kind}: {name}, for {lasting_s} s")
        if kind == "crash":
            machine.crash()
        elif kind == "step":
            machine.crash_at_step = machine.steps + rng.randint(1, 25)
        elif kind == "clock":
            machine.wall_offset_s += rng.choice([-1, 1]) * 1e7
        elif kind == "partition":
            await self.partition(name, lasting_s)
        elif kind == "drop":
            for link in [link for link in self.site.broker.subscribers if link.name == name]:
                link.broken.set()
        elif kind == "edge":
            self.out_of_reach.add(name)
            await asyncio.sleep(lasting_s)
            self.out_of_reach.discard(name)
        elif kind == "broker":
            self.site.broker.stop()
            await asyncio.sleep(lasting_s)
            self.site.broker.start()
        else:
            machine.disk_full = True
            await asyncio.sleep(lasting_s)
            machine.disk_full = False


def run_seed(seed: int, *, crash: tuple[str, int] | None = None, narrate: bool = False) -> SeedResult:
    """With `crash`, the only fault is that the named agent dies at that step of storing and sending."""

    async def main() -> SeedResult:
        async with MemorySite(seed) as site:
            storm, broken = Storm(seed, site, crash, narrate), None
            with _logs_to(storm.say):
                try:
                    await storm.run()
                except* Exception as errors:
                    broken = _first(errors)
                for name in list(site.agents):
                    with contextlib.suppress(Exception):
                        await site.crash(name)
            storm.say(f"END; the SHA-256 of all that was published is {storm.wire.hexdigest()}")
            referee = storm.referee
            return SeedResult(
                seed,
                broken,
                referee.results.total(),
                len(referee.seen),
                len(referee.replies),
                referee.crashes,
                storm.lines or [],
            )

    return run_virtual(main())


def _first(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return _first(error.exceptions[0])
    return str(error) if isinstance(error, Broken) else f"an agent raised {error!r}"


@contextlib.contextmanager
def _logs_to(say: Callable[[str], None]) -> Any:
    class Narrator(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            say(f"LOG {self.format(record)}")

    logger, narrator = logging.getLogger("hushmatch"), Narrator()
    logger.addHandler(narrator)
    propagated, logger.propagate = logger.propagate, False
    try:
        yield
    finally:
        logger.removeHandler(narrator)
        logger.propagate = propagated
