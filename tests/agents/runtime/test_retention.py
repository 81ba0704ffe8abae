import asyncio
import shutil
from pathlib import Path

import pytest
from rig import chain, driver, take, virtual

from hushmatch.agents.runtime import round_log
from hushmatch.agents.runtime.checkpoints import Checkpoint
from hushmatch.agents.runtime.pruning import CHECKPOINT, order_file
from hushmatch.agents.runtime.store import Store
from hushmatch.lab.audits.rounds import LogAudit
from hushmatch.protocol.identity import Signer

DAY_S = 86400


async def market(site, **settings):
    await site.platform(**settings)
    await site.seller({"noise": lambda task: b"1"})
    return await site.buyer()


async def trade(site, buyer, count):
    await take(buyer.buy("noise", score=float), count)
    await asyncio.sleep(3)
    return chain(site.agents["platform"]).round


def store(site):
    return Store(site.machines["platform"].database, Path("platform"))


def audit(site):
    auditing = LogAudit(site.config("platform", "platform"), store(site))
    verdict = auditing.run()
    return verdict.problem or (verdict.first_round, auditing.pruned_by)


@virtual
async def test_rounds_leave_when_they_are_old_by_uptime_whatever_the_wall_clock_says(site, monkeypatch):
    monkeypatch.setattr(round_log, "RESTATE_EVERY", 8)
    buyer, machine = await market(site, keep_rounds_days=2), site.machine("platform")
    old = await trade(site, buyer, 40)
    machine.skip(DAY_S / 10)
    await asyncio.sleep(1)
    machine.wall_offset_s += 1000 * DAY_S
    machine.skip(DAY_S)
    await site.stop("platform")
    await site.platform(keep_rounds_days=2)
    last = await trade(site, buyer, 40)
    assert audit(site) == (1, None)
    machine.wall_offset_s -= 5000 * DAY_S
    machine.skip(1.1 * DAY_S)
    await asyncio.sleep(3)
    assert audit(site) == (old + 1, "coordinator")
    machine.skip(10 * DAY_S)
    await asyncio.sleep(3)
    assert audit(site) == (last, "coordinator")
    assert next(store(site).query("SELECT min(round) FROM inputs"))[0] >= last // 8 * 8


@virtual
async def test_a_config_without_the_keys_keeps_everything(site):
    await trade(site, await market(site, keep_rounds_days=None, keep_rounds_bytes=None), 10)
    for _ in range(3):
        site.machine("platform").skip(1000 * DAY_S)
        await asyncio.sleep(3)
    assert audit(site) == (1, None)


@virtual
async def test_the_store_stays_within_its_bytes_while_trade_goes_on(site, monkeypatch):
    monkeypatch.setattr(round_log, "RESTATE_EVERY", 64)
    last = await trade(site, await market(site, keep_rounds_bytes=10**6, round_interval_s=0.05), 1500)
    first, pruner = audit(site)
    assert 1 < first < last - 64 and pruner == "coordinator" and 0.5e6 < store(site).used_bytes() <= 1e6


@virtual
async def test_no_stranger_has_a_log_pruned_or_excuses_a_cut(site, caplog):
    await trade(site, await market(site), 10)
    config = site.config("platform", "platform")
    key, record = config.identity.codec().me.sign_key, LogAudit(config, store(site)).header(5).hash()
    forged = Checkpoint(coordinator=key, round=5, record=record).issue(Signer(bytes(32)))
    order_file(config.store).write_bytes(forged)
    await asyncio.sleep(2)
    assert audit(site) == (1, None) and "cannot prune" in caplog.text
    driver(site.agents["platform"]).services.store.save(CHECKPOINT, forged)
    await site.stop("platform")
    assert "forged" in audit(site)


@pytest.mark.parametrize(("free", "total", "warnings"), [(4e9, 1e11, 2), (6e9, 1e11, 0), (1e9, 8e9, 0), (7e8, 8e9, 2)])
@virtual
async def test_an_agent_warns_hourly_of_a_disk_that_is_nearly_full(site, monkeypatch, caplog, free, total, warnings):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: (total, total - free, free))
    await site.agent(name="probe")
    await asyncio.sleep(1.5 * 3600)
    assert caplog.text.count("probe finds that the disk") == warnings
