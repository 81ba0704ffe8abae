"""Whatever a user's policy does, the manager logs it and keeps serving."""

import asyncio

import numpy as np
import pytest
from rig import (
    FAULTS,
    HERE,
    INF,
    counters,
    echo,
    ledger,
    maybe,
    virtual,
)

from hushmatch.agents.offloading.manager.learner import POLICY_STATES
from hushmatch.mechanisms.offload_policy import Forecast, OffloadPolicy
from hushmatch.protocol.values import unpack


class OddForecast(Forecast):
    def table(self, epsilon):
        return maybe("table", super().table(epsilon))

    def scores(self, likelihoods):
        return maybe("scores", super().scores(likelihoods))


class Fragile(OffloadPolicy):
    """It likes the server `z-best`, and counts the outcomes that it has learned."""

    def __init__(self, setting):
        super().__init__(setting)
        self.outcomes = maybe("__init__", 0)

    def learn(self, evidence, arrivals, requests):
        self.outcomes += sum(block.count for block in evidence)
        maybe("learn", None)

    def forecast(self, servers, psi):
        rewards = np.array([[[0.9 if server == "z-best/main" else 0.1] * 256 for server in servers]])
        return maybe("forecast", OddForecast(maybe("rewards", rewards), np.full(256, 1 / 256)))

    def epoch_requests(self, requests):
        return maybe("epoch_requests", 30)

    def state(self):
        return maybe("state", self.outcomes)

    def restore(self, state):
        self.outcomes = maybe("restore", state)


class FragileBidder(OffloadPolicy):
    bidding = True

    def bid(self, point, servers, psi):
        return maybe("bid", (0, 1.0))

    def observe(self, point, server, price, reliability):
        maybe("observe", None)

    def state(self):
        return maybe("state", None)


@pytest.fixture(autouse=True)
def no_faults_yet():
    FAULTS.clear()


async def fleet(site):
    manager = await site.manager(policy=f"{__name__}:Fragile")
    for name in ("a-worse", "z-best"):
        await site.supplier({"echo": echo}, name)
    return manager, await site.device(daily_budget=INF)


async def suppliers_of(device, batches):
    results = []
    for _ in range(batches):
        results += await asyncio.gather(*(device.offload("echo", b"", HERE) for _ in range(30)))
        await asyncio.sleep(0.5)
    return {result.supplier for result in results}


@pytest.mark.parametrize(
    ("step", "fault"),
    [
        *((step, KeyError("oops")) for step in ("learn", "forecast", "epoch_requests", "state", "table")),
        ("learn", SystemExit("oops")),
        ("forecast", None),
        ("rewards", np.zeros((1, 5, 3))),
        ("epoch_requests", "many"),
        ("state", np.zeros(3)),
        ("table", [[0.5]]),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
@virtual
async def test_a_policy_that_starts_failing_leaves_its_last_plan_in_use(site, caplog, step, fault):
    manager, device = await fleet(site)
    assert await suppliers_of(device, 4) == {"z-best"}
    FAULTS[step] = fault
    await site.supplier({"echo": echo}, "b-newcomer")
    assert (
        await suppliers_of(device, 8)
        == await suppliers_of(await site.device(psi=0.1, daily_budget=INF), 1)
        == {"z-best"}
    )
    assert "goes on serving from its last plan:\nTraceback" in caplog.text and counters(manager)["policy_errors"]
    assert not isinstance(fault, BaseException) or ("oops" in caplog.text and f"in {step}" in caplog.text)


@pytest.mark.parametrize(
    ("step", "fault"),
    [
        ("__init__", KeyError()),
        ("forecast", KeyError()),
        ("scores", KeyError()),
        ("rewards", np.full((1, 2, 256), np.nan)),
    ],
)
@virtual
async def test_a_policy_that_never_worked_still_gets_tasks_run(site, step, fault):
    FAULTS[step] = fault
    assert await suppliers_of((await fleet(site))[1], 4) <= {"a-worse", "z-best"}


@pytest.mark.parametrize("step", ["learn", "restore"])
@virtual
async def test_once_the_policy_is_mended_it_learns_each_block_once(site, step):
    _, device = await fleet(site)
    await suppliers_of(device, 6)
    await site.stop("manager")
    FAULTS[step] = KeyError()
    await site.manager(policy=f"{__name__}:Fragile")
    await suppliers_of(device, 6)
    FAULTS.clear()
    await suppliers_of(device, 6)
    [(_, learned)] = site.driver("manager").services.store.items(POLICY_STATES)
    rows = [row for name in ("a-worse", "z-best") for row in ledger(site.agents[name]).releases()]
    released = sum(unpack(row.detail)["count"] for row in rows)
    assert learned == released > 400


@pytest.mark.parametrize(
    ("step", "fault"), [("bid", KeyError("s3" + "cret")), ("bid", (7, 1.0)), ("observe", KeyError()), ("state", {1})]
)
@virtual
async def test_a_failing_bidding_policy_stops_no_supplier_and_its_text_is_not_logged(site, caplog, step, fault):
    FAULTS[step], policy = fault, f"{__name__}:FragileBidder"
    await site.manager(policy=policy)
    supplier = await site.supplier({"echo": echo}, "acme", policy=policy)
    assert await suppliers_of(await site.device(policy=policy), 6) == {"acme"}
    assert counters(supplier)["policy_errors"] and "s3cret" not in caplog.text
