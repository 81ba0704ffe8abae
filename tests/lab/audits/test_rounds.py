import asyncio
from pathlib import Path

import numpy as np
import pytest
from rig import (
    HERE,
    chain,
    driver,
    echo,
    on_receiving,
    on_sending,
    take,
    virtual,
)

from hushmatch.agents import Seller
from hushmatch.agents.runtime.store import Store
from hushmatch.agents.trading.platform.roster import Roster
from hushmatch.lab.audits.rounds import LogAudit
from hushmatch.protocol.trading.messages import Listings, Preferences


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

    def sellers_way(round, tasks, rankings, wants, interest, present):
        return [ranking[1:] if all(wants) else [] for ranking in map(list, rankings)]

    monkeypatch.setattr("hushmatch.agents.trading.platform.matchmaker.match_market", sellers_way)
    platform = await site.platform()
    await site.seller(dict.fromkeys(["b", "a"], bytes), "s0")
    await site.seller(dict.fromkeys(["a", "b"], bytes), "s1")
    buyer = await site.buyer()
    driver(buyer).parts.ranking.rank = lambda tasks, sellers, *_: np.eye(len(tasks), len(sellers))
    buying = asyncio.create_task(anext(buyer.buy("a", "b"), None))
    await asyncio.sleep(1)
    buying.cancel()
    assert chain(platform).round
    assert "best for the tasks" in audit(site, "platform").problem


@pytest.mark.parametrize(("cheat", "words"), [("forges", "did not sign"), ("never shows", "does not cover")])
@virtual
async def test_an_unmatched_seller_needs_a_waiver_that_covers_its_suitors(site, monkeypatch, cheat, words):
    def raising(handle, envelope, preferences):
        preferences.min_price += preferences.seller == "victim"
        handle(envelope, preferences)

    platform = await site.platform()
    if cheat == "forges":
        monkeypatch.setattr("hushmatch.agents.trading.platform.sellers.verify", lambda *_: None)
        on_receiving(platform, Preferences, raising)
    else:
        on_sending(platform, Listings, lambda listings: None)
        encode = Roster.encode
        monkeypatch.setattr(Roster, "encode", lambda roster, present: encode(roster, roster.commitments))
    await site.start(Seller(site.config("seller", "victim"), {"noise": bytes}, rank=lambda task: 1))
    await site.seller({"noise": lambda task: b""})
    await take((await site.buyer()).buy("noise"), 3)
    verdict = audit(site, "platform")
    assert verdict.bad_round == 1 and "victim" in verdict.problem and words in verdict.problem
