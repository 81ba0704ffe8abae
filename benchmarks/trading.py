"""Live trading, with deliveries. Every agent has its own connection and store."""

import asyncio
import contextlib
import itertools
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness import new_site, process, running, set_pace

from hushmatch.agents import Buyer, Seller, Task
from hushmatch.agents.config.file import load_config
from hushmatch.agents.operations.inquiry import inquirer
from hushmatch.agents.runtime import event_loop
from hushmatch.agents.site import Site
from hushmatch.cli.terminal import allow_many_connections
from hushmatch.lab.audits.rounds import audit_site
from hushmatch.lab.sizing import Bench, judge, together, trade

COLLECTORS = {"reading": "hushmatch.lab.sizing:reading"}
CROWD, CROWD_TASKS, CROWD_BUYERS, CROWD_PROCESSES, CROWD_S = 5000, 200, 10, 10, 40
DISTRICTS = 20
NAP_S = 5  # This often, a tenth of the crowd falls asleep and another wakes.


def _sellers(paths: Sequence[Path]) -> contextlib.AbstractContextManager[subprocess.Popen[bytes]]:
    return process(sys.executable, __file__, *paths)


async def _sell(paths: Sequence[str]) -> None:
    """Collectors run in this process: thousands of sellers could not each have a worker."""
    async with together([Seller(path) for path in paths]):
        await asyncio.Event().wait()


async def _measure(site: Site, buyers: int, tasks: int, seconds: float) -> list[dict[str, float]]:
    async with together(agents := list(map(Buyer, site.enroll("buyer", [f"buyer-{n}" for n in range(buyers)])))):
        return await asyncio.gather(*(trade(buyer, tasks // buyers, seconds) for buyer in agents))


async def _joined(site: Site, sellers: int) -> None:
    async with inquirer(load_config(site.path("operator"))) as operator:
        while not (status := (await operator.ask())["platform"]) or status["up"] < sellers:
            await asyncio.sleep(1)


def rounds() -> None:
    for size, buyers, seconds in ((50, 1, 8), (50, 10, 8), (50, 50, 8), (500, 10, 20)):
        with new_site() as site:
            sellers = Bench(site).enroll("seller", size, collectors=COLLECTORS)
            with running(site.path("platform")), _sellers(sellers):
                asyncio.run(_joined(site, size))
                figures = asyncio.run(_measure(site, buyers, size, seconds))
        rate, deliveries = min(f["rounds_per_s"] for f in figures), sum(f["deliveries_per_s"] for f in figures)
        print(
            f"{size} x {size}, {buyers} buyers: {rate:.1f} rounds a second, {deliveries / rate:.0f} deliveries in each",
            flush=True,
        )


async def _buy_from_the_crowd(
    paths: Sequence[Path], sleepers: Sequence[subprocess.Popen[bytes]]
) -> tuple[float, float]:
    """Rounds a second, and deliveries in each. Sleepers are stopped, so their connections stay open and silent."""
    arrivals: list[tuple[int, float]] = []

    async def buy(buyer: Buyer) -> None:
        tasks = (Task("reading", {"district": n % DISTRICTS, "n": n}) for n in range(CROWD_TASKS // CROWD_BUYERS))
        async for delivery in buyer.buy(*tasks, score=judge):
            arrivals.append((delivery.round, time.perf_counter()))

    async def nap() -> None:
        for first in itertools.count():
            for place, sleeper in enumerate(sleepers):
                sleeper.send_signal(signal.SIGSTOP if (place - first) % 10 < 3 else signal.SIGCONT)
            await asyncio.sleep(NAP_S)

    async with together(buyers := list(map(Buyer, paths))):
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(nap(), *map(buy, buyers)), CROWD_S)
    began_at = dict(reversed(arrivals))
    _, _, first, *_, last = sorted(began_at)
    deliveries = sum(first <= round < last for round, _ in arrivals)
    return (last - first) / (began_at[last] - began_at[first]), deliveries / (last - first)


@contextlib.contextmanager
def _the_crowd(site: Site, bench: Bench) -> Iterator[list[subprocess.Popen[bytes]]]:
    """Each seller serves one district, so nearly all that a task ranks above its match turn it down."""
    for district in range(DISTRICTS):
        bench.enroll("seller", CROWD // DISTRICTS, collectors=COLLECTORS, where={"district": [district]})
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(_sellers(bench.paths[n::CROWD_PROCESSES])) for n in range(CROWD_PROCESSES)]


def failover() -> None:
    async def kill_while_buying(platforms: dict[str, subprocess.Popen[bytes]]) -> None:
        await _joined(site, CROWD)
        arrivals = []

        async def buy(buyer: Buyer) -> None:
            async for _ in buyer.buy(*(Task("reading", {"district": n}) for n in range(DISTRICTS)), score=judge):
                arrivals.append(time.perf_counter())

        async with Buyer(bench.enroll("buyer", 1)[0]) as buyer:
            buying = asyncio.create_task(buy(buyer))
            await asyncio.sleep(10)
            async with inquirer(load_config(site.path("operator"))) as operator:
                platforms[(await operator.ask())["platform"]["leader"]].kill()
            killed_at = time.perf_counter()
            await _joined(site, CROWD)
            joined_s = time.perf_counter() - killed_at
            await asyncio.sleep(3)
            buying.cancel()
        resumed_s = next(at for at in arrivals if at > killed_at + 1) - killed_at
        print(f"{CROWD:,} sellers: deliveries resume {resumed_s:.1f} s after the kill; all rejoin in {joined_s:.0f} s")

    with new_site() as site:
        set_pace(site, 1)
        [standby], bench = site.enroll_standbys("platform", ["spare"]), Bench(site)
        with running(site.path("platform")) as first, running(standby) as spare, _the_crowd(site, bench):
            asyncio.run(kill_while_buying({"platform": first, "spare": spare}))


def crowd() -> None:
    with new_site() as site, contextlib.ExitStack() as stack:
        bench, platform = Bench(site), site.path("platform")
        sellers = stack.enter_context(_the_crowd(site, bench))
        for case, interval_s, sleepers in (("flat out", 0, []), ("paced", 1, []), ("paced, 30% asleep", 1, sellers)):
            set_pace(site, interval_s)
            with running(platform):
                began = time.perf_counter()
                asyncio.run(_joined(site, CROWD))
                joined_s = time.perf_counter() - began
                time.sleep(10)
                rate, deliveries = asyncio.run(_buy_from_the_crowd(bench.enroll("buyer", CROWD_BUYERS), sleepers))
            print(
                f"{CROWD_TASKS} x {CROWD:,}, {case}: {1 / rate:.2f} s a round, {deliveries:.0f} deliveries in each; "
                f"all had joined after {joined_s:.0f} s",
                flush=True,
            )
        stack.close()
        began, (verdict,) = time.perf_counter(), [v for v in audit_site(site) if v.coordinator == "platform"]
        print(
            f"the audit finds {verdict.problem or 'nothing wrong'} in {verdict.last_round} rounds, "
            f"in {time.perf_counter() - began:.0f} s; "
            f"the log takes {platform.with_suffix('.db').stat().st_size / verdict.last_round / 1000:.0f} kB a round"
        )


if __name__ == "__main__":
    allow_many_connections()
    event_loop.run(_sell(sys.argv[1:]))
