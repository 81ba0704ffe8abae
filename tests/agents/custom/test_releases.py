import asyncio
import contextlib
import math

import pytest
from rig import (
    INF,
    virtual,
)
from scipy import stats

from hushmatch import agents
from hushmatch.agents import Agent, every

RANGE = {"low": -20, "high": 50}


@pytest.mark.parametrize(("value", "centre"), [(21.5, 21.5), (1e300, 50), (-math.inf, -20)])
@virtual
async def test_the_noise_is_laplace_around_the_clipped_value(site, value, centre):
    meter = await site.agent(daily_budget=INF)
    noised = [meter.release(value, **RANGE, epsilon=2) for _ in range(3000)]
    assert stats.kstest(noised, stats.laplace(centre, 35).cdf).pvalue > 1e-3
    assert stats.kstest(noised, stats.laplace(centre, 25).cdf).pvalue < 1e-3
    assert meter.epsilon_spent == 6000


@virtual
async def test_no_day_holds_more_than_the_daily_budget_across_power_cuts(site):
    allowed = []
    for skipped_h, epsilon in ((0, 4), (10, 4), (0, 2), (0, 1), (13.9, 4), (0.2, 4), (0, 1), (30, 9.5), (0, 9)):
        meter = await site.agent(name="meter")
        site.machines["meter"].skip(3600 * skipped_h)
        with contextlib.suppress(agents.BudgetExhausted):
            meter.release(0, **RANGE, epsilon=epsilon)
            site.machines["meter"].power_cuts = True
        allowed.append(meter.epsilon_spent)
        await (site.crash if site.machines["meter"].power_cuts else site.stop)("meter")
        site.machines["meter"].power_cuts = False
    assert allowed == [4, 8, 8, 9, 9, 13, 13, 13, 22]


@virtual
async def test_a_refusal_names_the_budget_and_charges_nothing(site):
    meter = await site.agent(name="meter", daily_budget=1, lifetime_budget=1.5)
    meter.release(0, **RANGE, epsilon=1)
    with pytest.raises(agents.BudgetExhausted, match=r"daily_budget of 1 .* after 24\.0 h"):
        meter.release(0, **RANGE, epsilon=0.5)
    site.machines["meter"].skip(10**6)
    with pytest.raises(agents.BudgetExhausted, match=r"lifetime_budget of 1\.5 .* 1 is spent"):
        meter.release(0, **RANGE, epsilon=1)
    assert meter.epsilon_spent == 1


@pytest.mark.parametrize(
    "wrong",
    [
        {"value": math.nan},
        {"value": "271828"},
        {"low": 50},
        {"high": math.inf},
        {"epsilon": 0},
        {"epsilon": math.inf},
        {"epsilon": "1"},
    ],
)
@virtual
async def test_a_bad_argument_costs_nothing_and_is_not_quoted(site, wrong):
    meter = await site.agent()
    with pytest.raises((TypeError, ValueError), match=next(iter(wrong))) as raised:
        meter.release(**{"value": 271828, "epsilon": 1} | RANGE | wrong)
    assert meter.epsilon_spent == 0 and "271828" not in str(raised.value)


@virtual
async def test_a_charge_stays_when_its_timer_raises_and_nothing_is_returned_uncharged(site):
    class Careless(Agent):
        @every(10)
        async def report(self):
            self.state["noised"] = self.release(0, **RANGE, epsilon=1)
            raise KeyError

    careless = await site.agent(Careless, "careless")
    await asyncio.sleep(25)
    assert (careless.state, careless.epsilon_spent) == ({}, 2)
    site.machines["careless"].disk_full = True
    with pytest.raises(agents.StorageError):
        careless.release(0, **RANGE, epsilon=1)
    site.machines["careless"].disk_full = False


async def test_a_release_from_another_thread_is_refused(hushmatch_site):
    meter = await hushmatch_site.agent()
    with pytest.raises(RuntimeError, match="event loop"):
        await asyncio.to_thread(meter.release, 0, **RANGE, epsilon=1)
