import asyncio
from pathlib import Path

import pytest
from rig import (
    HERE,
    chain,
    driver,
    echo,
    take,
    virtual,
)

from hushmatch.agents.runtime.store import Store
from hushmatch.lab.audits.rounds import LogAudit


def audit(site, name, witnessed=()):
    return LogAudit(site.config(name, name), Store(site.machines[name].database, Path(name))).run(witnessed)


async def some_rounds(site):
    for _ in range(2):
        await site.supplier({"echo": echo})
        await site.seller({"noise": lambda task: b"1"})
    device = await site.device(daily_budget=float("inf"))
    for _ in range(12):
        await device.offload("echo", b"", HERE)
    await take((await site.buyer()).buy("noise", score=float), 12)
    await asyncio.sleep(1)


@pytest.mark.parametrize("name", ["manager", "platform"])
@pytest.mark.parametrize(
    ("tampering", "bad_round", "words"),
    [
        ("SELECT 1", None, ""),
        ("DELETE FROM rounds WHERE round = 5", 5, "missing"),
        ("DELETE FROM rounds WHERE round < 5", 1, "missing"),
        ("DELETE FROM rounds WHERE round > 5", 6, "holds a later commit"),
        ("UPDATE rounds SET body = CAST(body || x'00' AS BLOB) WHERE round IN (5, 9)", 5, "not those that were signed"),
        ("UPDATE rounds SET body = 'text' WHERE round = 5", 5, "damaged"),
        ("UPDATE rounds SET acks = (SELECT acks FROM rounds WHERE round = 6) WHERE round = 5", 5, "acknowledge"),
        (
            "UPDATE rounds SET signed_commit = (SELECT signed_commit FROM rounds WHERE round = 6) WHERE round = 5",
            5,
            "chain",
        ),
        ("UPDATE rounds SET signed_commit = substr(signed_commit, 1, 300) WHERE round = 5", 5, "malformed"),
        ("UPDATE inputs SET data = x'80'", 1, "altered"),
    ],
)
@virtual
async def test_the_first_bad_round_is_named(site, name, tampering, bad_round, words):
    await some_rounds(site)
    site.machines[name].database.execute(tampering)
    verdict = audit(site, name, [("a witness", chain(site.agents[name]).last_commit)])
    assert verdict.bad_round == bad_round and words in (verdict.problem or "")
    assert bad_round or verdict.last_round >= 12


@virtual
async def test_a_stable_matching_that_is_not_the_tasks_best_passes_the_voters_but_not_the_audit(site, monkeypatch):
    """Each task is given its last choice, which is the seller that likes it best."""

    def sellers_way(market, choices, wants, sellers):
        return [[ranking[-1]] if len(ranking) == 2 and all(wants) else [] for ranking in choices]

    monkeypatch.setattr("hushmatch.agents.trading.platform.matchmaker.match_market", sellers_way)
    platform = await site.platform()
    await site.seller(dict.fromkeys(["b", "a"], bytes), "s0")
    await site.seller(dict.fromkeys(["a", "b"], bytes), "s1")
    buyer = await site.buyer()
    driver(buyer).parts.ranking.rank = lambda tasks, sellers, **_: (
        [[0, 1], [1, 0]] if len(tasks) == len(sellers) == 2 else [[] for _ in tasks]
    )
    buying = asyncio.create_task(anext(buyer.buy("a", "b"), None))
    await asyncio.sleep(1)
    buying.cancel()
    assert chain(platform).round
    assert "best for the tasks" in audit(site, "platform").problem
