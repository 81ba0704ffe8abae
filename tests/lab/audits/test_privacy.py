"""Each check of the privacy promise runs twice: on the real agents, and on a variant broken on purpose."""

import asyncio
import contextlib
import inspect
import json
import logging
import math
import random
import struct
from collections import Counter

import numpy as np
import opendp.prelude as dp
import pytest
from prometheus_client import CollectorRegistry, generate_latest
from rig import (
    HERE,
    INF,
    cli_json,
    counters,
    driver,
    echo,
    now,
    on_receiving,
    take,
    virtual,
)
from scipy import stats

from hushmatch import agents
from hushmatch.agents.offloading.device import labeller
from hushmatch.agents.offloading.device.dispatch import Dispatch
from hushmatch.agents.offloading.device.endings import Endings
from hushmatch.agents.offloading.device.router import Router
from hushmatch.agents.offloading.supplier import reporter
from hushmatch.agents.offloading.supplier.outcomes import Outcomes
from hushmatch.agents.offloading.supplier.work import Work
from hushmatch.agents.runtime import failures
from hushmatch.agents.runtime.host import Host
from hushmatch.agents.runtime.ledger import TOTALS, Ledger
from hushmatch.agents.runtime.store import Store
from hushmatch.agents.trading.buyer import handover
from hushmatch.agents.trading.buyer.scorers import Scoring
from hushmatch.broker.memory import MemoryBroker
from hushmatch.cli.metrics import AgentMetrics
from hushmatch.lab.audits import privacy as privacy_audit
from hushmatch.lab.audits.epsilon_bound import lower_bound
from hushmatch.lab.testbed import MemorySite
from hushmatch.lab.testbed.machines import Machine
from hushmatch.lab.testbed.virtual_time import run_virtual
from hushmatch.mechanisms import labels, noise, outcomes
from hushmatch.mechanisms.ranker import Ranker
from hushmatch.mechanisms.trade_policy import TradeSetting
from hushmatch.protocol.offloading import numbers
from hushmatch.protocol.offloading.messages import Report, Requests, SupplierProposal, Table, TableRequest, Tasks
from hushmatch.protocol.output import Output
from hushmatch.protocol.records import Shelf, Urgency
from hushmatch.protocol.sessions.member import Session
from hushmatch.protocol.values import Released, Secret, pack, unpack


def both(*breakers):
    """Run a check, which returns whether the promise held, as it is and with each breaker applied."""

    def decorate(check):
        @pytest.mark.parametrize(
            "breaker", [None, *breakers], ids=lambda breaker: breaker.__name__ if breaker else "sound"
        )
        def test(monkeypatch, breaker):
            async def main():
                async with MemorySite(seed=1) as site:
                    site.broker.fate = lambda *_: [0.001]
                    return await check(site)

            if breaker:
                breaker(monkeypatch)
            assert bool(run_virtual(main()) if inspect.iscoroutinefunction(check) else check()) == (breaker is None)

        return test

    return decorate


@pytest.mark.slow
def test_the_command_holds_and_has_teeth(tmp_path):
    report = cli_json("audit", "privacy", "--seed", 1, cwd=tmp_path)
    label = report["findings"][0]
    assert report["ok"] and label["experiment"] == "label" and 0.8 * label["claimed"] < label["lower_bound"]
    assert (tmp_path / report["plot"]).read_bytes().startswith(b"\x89PNG")


def test_the_bound_is_close_below_a_known_epsilon():
    rng = np.random.default_rng(1)
    assert 0.85 < lower_bound(rng.laplace(0, 1, 20_000), rng.laplace(1, 1, 20_000)) <= 1
    assert lower_bound(rng.random(5000), rng.random(5000)) == 0


# 1. Neighbouring contexts, outcomes and scores stay within their ε.


def commonest_of_three_draws(patch):
    release = labels.Channel.release

    def sharper(self, cell, source):
        return Counter(release(self, cell, source) for _ in range(3)).most_common()[0][0]

    patch.setattr(labels.Channel, "release", sharper)


def too_little_noise(patch):
    laplace = noise.Noise.laplace
    patch.setattr(
        noise.Noise, "laplace", lambda self, numerator, denominator: laplace(self, numerator, 6 * denominator)
    )


@both(commonest_of_three_draws)
def test_1_contexts():
    return privacy_audit.run_experiment("label", 0.2, seed=1).holds


@both(too_little_noise)
def test_1_outcomes():
    return privacy_audit.run_experiment("outcome", 0.15, seed=1).holds


@both(too_little_noise)
def test_1_scores():
    return privacy_audit.run_experiment("score", 0.1, seed=1).holds


def a_whole_epsilon_for_each_score(patch):
    patch.setattr(Ranker, "_share_milli", lambda self, shares: 1000)


@both(a_whole_epsilon_for_each_score)
def test_1_a_reading_that_moves_all_the_scores_of_its_round():
    return privacy_audit.run_experiment("agreement", 0.5, seed=1).holds


@both(too_little_noise)
def test_1_values_that_users_agents_release():
    return privacy_audit.run_experiment("value", 0.2, seed=1).holds


# 2. A device's whole exchange says no more than its label.


def decline_by_the_true_context(patch):
    add = Router.add

    def peeking(self, offloads):
        for offload in offloads:
            offload.min_score = 5 * (offload.cell.reveal() < 128)
        add(self, offloads)

    patch.setattr(Router, "add", peeking)


def time_every_trip(patch):
    run = Work.run

    def with_the_devices_link(self, jobs):
        run(self, jobs)
        for job in jobs:
            job.began_at -= 2 * seen["delay_s"]

    seen, route = {}, MemoryBroker.route

    def noting(self, sender, topic, payload):
        if "/device/" in topic:
            [seen["delay_s"]] = self.fate(sender, sender, topic, payload)
        route(self, sender, topic, payload)

    patch.setattr(MemoryBroker, "route", noting)
    patch.setattr(Work, "run", with_the_devices_link)


def choose_on_the_hub_by_its_own_clock(patch):
    succeeded = Endings.succeeded

    def timing(self, attempts, now):
        for attempt in attempts:
            attempt.time_s = now - attempt.sent_at
        succeeded(self, attempts, now)

    patch.setattr(Endings, "succeeded", timing)


def report_direct_tasks(patch):
    started = Outcomes.started

    def all_alike(self, jobs, now):
        direct, jobs[0].direct = jobs[0].direct, False
        started(self, jobs, now)
        jobs[0].direct = direct

    patch.setattr(Outcomes, "started", all_alike)


def teach_the_hubs_chooser_what_edges_showed(patch):
    succeeded = Endings.succeeded

    def sharing(self, attempts, now):
        for attempt in attempts if attempts[0].to.lane.direct else ():
            choosers[self].hub("work").succeeded(attempt.to.name, 1 - 5 * (now - attempt.sent_at), 0.01)
        succeeded(self, attempts, now)

    choosers, build = {}, Endings.__init__
    patch.setattr(Endings, "__init__", lambda self, *parts: choosers.update({self: parts[3]}) or build(self, *parts))
    patch.setattr(Endings, "succeeded", sharing)


def number_attempts_from_zero(patch):
    """A small id is shorter on the wire, so a survey's size counts the direct tasks before it."""
    build = numbers.Numbers.__init__
    patch.setattr(
        numbers.Numbers, "__init__", lambda self, key, _, bits, *rest: build(self, key, 1, lambda n: 0, *rest)
    )


@pytest.mark.slow
@both(choose_on_the_hub_by_its_own_clock)
def test_2_choices_on_the_hub():
    return privacy_audit.run_experiment("hub choices", 0.25, seed=1).holds


@pytest.mark.slow
@both(report_direct_tasks, teach_the_hubs_chooser_what_edges_showed, number_attempts_from_zero)
def test_2_all_that_the_hub_sees_of_a_direct_device():
    return privacy_audit.run_experiment("direct device", 0.5, seed=1).holds


def let_surveys_meet_direct_tasks(patch):
    patch.setattr(Router, "_may_meet_own_tasks", lambda self, place: False)
    patch.setattr(Dispatch, "is_filled", lambda self, place: False)


@pytest.mark.slow
@both(let_surveys_meet_direct_tasks)
def test_2_a_direct_device_whose_own_tasks_fill_its_edges():
    return privacy_audit.run_experiment("crowded edges", seed=1).holds


def propose_in_the_clear(patch):
    send = Output.send

    def copying(self, peer, message, *size):
        if isinstance(message, SupplierProposal):
            self.send_whole("_offloading", message.body)
        return send(self, peer, message, *size)

    patch.setattr(Output, "send", copying)


@both(propose_in_the_clear)
async def test_2_the_broker_reads_no_kind_request_or_block_list(site):
    wire = []
    site.broker.taps.append(lambda topic, payload: wire.append(payload))
    site.wiretap.record(lambda sender, recipient: sender == "pi")
    await site.supplier({"s3cret-kind": echo}, "acme")
    await (await site.device("pi", block=["s3cret-foe"])).offload("s3cret-kind", b"", HERE)
    requests = [request for sent in site.wiretap.messages(Requests) for request in sent.requests]
    assert b"s3cret-foe" not in pack([heard.envelope.messages for heard in site.wiretap.heard])
    return not any(
        secret in b"".join(wire) for secret in (b"s3cret", *(request.id for request in requests), requests[0].table)
    )


@both(decline_by_the_true_context)
def test_2_accepting_declining_and_retrying():
    return privacy_audit.run_experiment("exchange", 0.2, seed=1).holds


@pytest.mark.slow
@both(time_every_trip)
def test_2_a_lone_device_with_many_requests():
    return privacy_audit.run_experiment("lone device", 0.6, seed=1).holds


# 3 and 9. One secret is noised once, no charge is lost, and the wire agrees with the ledgers.


async def under_strain(site, crashes):
    """Offload over links that lose and repeat messages. Returns the ε on the wire and in the ledger, by agent."""
    rng = random.Random(1)
    site.wiretap.record(lambda sender, recipient: sender in ("pi", "acme"))
    site.broker.fate = lambda *_: [0.001] * rng.choice([0, 1, 1, 1, 1, 1, 1, 2])
    for _ in range(6):
        await site.supplier({"echo": echo}, "acme")
        pi = await site.device("pi", daily_budget=INF, epsilon=1.5, deadline_s=300.0)
        for name in ("pi", "acme"):
            site.machines[name].power_cuts = True
        for _ in range(4):
            await asyncio.gather(*(pi.offload("echo", b"", HERE) for _ in range(40)))
        await asyncio.sleep(5)
        for name in ("pi", "acme"):
            await (site.crash if crashes else site.stop)(name)
    tap = site.wiretap
    label_epsilon = {request.epsilon for request in tap.messages(TableRequest)}.pop()
    outcome_epsilon = {tasks.lesson.epsilon for tasks in tap.messages(Tasks) if tasks.lesson}.pop()
    drawn = {
        (r.id, r.table, r.label, n) for sent in tap.messages(Requests) for r in sent.requests for n in range(r.fresh)
    }
    blocks = {
        (n, pack(block)): block.epsilon for report in tap.messages(Report) for n, block in enumerate(report.blocks)
    }
    wire = {"pi": len(drawn) * (label_epsilon + outcome_epsilon), "acme": sum(blocks.values())}
    totals = {name: Store(site.machines[name].database, None).load(TOTALS) for name in wire}
    ledgers = {name: total.epsilon_milli if total else 0 for name, total in totals.items()}
    assert all(wire.values())
    return wire, ledgers


def fresh_label_on_every_retry(patch):
    tell, rng = Session.tell, random.Random(1)

    def redrawing(self, message, *size):
        if isinstance(message, Requests):
            requests = [request.model_copy(update={"label": rng.randrange(2)}) for request in message.requests]
            message = message.model_copy(update={"requests": requests})
        tell(self, message, *size)

    patch.setattr(Session, "tell", redrawing)


def fresh_noise_on_every_report(patch):
    send, source = Output.send, noise.Noise(random.Random(1))

    def renoising(self, peer, message, *size):
        for block in message.blocks if isinstance(message, Report) else ():
            block.price = Released(block.price + source.laplace(2000, 1))
        return send(self, peer, message, *size)

    patch.setattr(Output, "send", renoising)


def charge_without_syncing(patch):
    commit = Store.commit

    def unsynced(self):
        if self.path.stem == "pi":
            self.urgency = min(self.urgency, Urgency.WRITTEN)
        commit(self)

    patch.setattr(Store, "commit", unsynced)


def charge_for_the_label_only(patch):
    release = Ledger.release
    patch.setattr(
        Ledger, "release", lambda self, what, milli, *rest: release(self, what, milli - 1000 * (what == "label"), *rest)
    )


def charge_twice(patch):
    release = Ledger.release
    patch.setattr(Ledger, "release", lambda self, *given: (release(self, *given), release(self, *given)))


@both(fresh_label_on_every_retry, fresh_noise_on_every_report, charge_without_syncing)
async def test_3_retries_and_crashes_draw_no_fresh_noise_and_lose_no_charge(site):
    wire, ledgers = await under_strain(site, crashes=True)
    return all(wire[name] <= ledgers[name] for name in wire)


@both(charge_for_the_label_only, charge_twice)
async def test_9_the_wire_equals_the_ledgers_when_nothing_crashed(site):
    wire, ledgers = await under_strain(site, crashes=False)
    return wire == ledgers


# 4. Each outcome or score enters exactly one block, with noise of the stated scale.


def keep_released_outcomes(patch):
    delete = Store.delete
    patch.setattr(Store, "delete", lambda self, shelf, *rest: shelf is reporter.BLOCKS or delete(self, shelf, *rest))


def keep_released_scores(patch):
    add = Ranker.add

    def keeping(self, task, seller, *rest):
        if release := add(self, task, seller, *rest):
            self.open[task, seller] = [release.scores + 2, release.scores, 0, 1]
        return release

    patch.setattr(Ranker, "add", keeping)


def released_and_open(site, name, shelf):
    store = Store(site.machines[name].database, None)
    return [unpack(row[0]) for row in store.query("SELECT detail FROM releases")], [
        value for _, value in store.items(Shelf(shelf, object, object))
    ]


@both(keep_released_outcomes)
async def test_4_each_outcome_enters_one_block(site):
    pi = await site.device(daily_budget=INF)
    for _ in range(3):
        await site.supplier({"echo": echo}, "acme")
        for batch in range(20):
            await asyncio.gather(*(pi.offload("echo", b"", HERE if batch % 2 else None) for _ in range(25)))
            await asyncio.sleep(0.05)
        await site.crash("acme")
    released, still_open = released_and_open(site, "acme", "blocks")
    return (
        len(released) > 10
        and sum(block["count"] for block in released) + sum(sums[1] for _, sums in still_open) == 1500
    )


@both(keep_released_scores)
async def test_4_each_score_enters_one_block(site):
    for _ in range(3):
        await site.seller({"noise": lambda task: b"0.5"})
    for _ in range(3):
        await take((await site.buyer("city")).buy("noise", score=float), 100)
        await site.crash("city")
    released, pairs = released_and_open(site, "city", "pairs default")
    return sum(count for _, _, count, _ in released) + sum(block[1] for _, block in pairs if block) == 300


def a_fifth_less_noise(patch):
    laplace = noise.Noise.laplace
    patch.setattr(
        noise.Noise, "laplace", lambda self, numerator, denominator: laplace(self, 4 * numerator, 5 * denominator)
    )


@both(a_fifth_less_noise)
def test_4_the_noise_has_the_scale_that_opendp_needs_for_the_stated_epsilon():
    dp.enable_features("contrib")
    space, count = (dp.vector_domain(dp.atom_domain(T=int)), dp.l1_distance(T=int)), 20_000
    source, key = noise.Noise(random.Random(1)), outcomes.BlockKey("k", "s", b"", 0, 500)
    (ranker := Ranker(privacy_audit.Telltale(TradeSetting(0.5, noise=source)))).fit(1, 1)
    blocks = [outcomes.OpenBlock(0, 1).release(key, source) for _ in range(count // 2)]
    ours = {
        2000: [block.price for block in blocks] + [block.reliability for block in blocks],
        1000: [ranker.add(0, 0, Secret(0)).noised_total for _ in range(count)],
    }
    agree = []
    for sensitivity, draws in ours.items():
        oracle = dp.m.make_laplace(*space, scale=sensitivity / 0.5)
        assert oracle.map(sensitivity) == pytest.approx(0.5)
        agree.append(stats.kstest(draws, stats.dlaplace(0.5 / sensitivity).cdf).pvalue > 1e-3)
    assert agree[0] == agree[1]
    return agree[0]


# 5. Two live runs with one config draw different noise.


def seeded_noise(patch):
    patch.setattr(random, "SystemRandom", lambda: random.Random(1))


@both(seeded_noise)
def test_5_two_runs_draw_different_noise():
    async def run():
        async with MemorySite() as site:
            for name in ("pi", "acme"):
                site.machines[name] = Machine(site.broker, "the same in both runs")
                site.machines[name].noise = Host().noise
            await site.manager(policy="hushmatch.lab.audits.offload_experiments:TwoSides")
            await site.supplier({"echo": echo}, "acme", servers=[{"name": "east"}, {"name": "west"}])
            site.wiretap.record(lambda sender, recipient: recipient == "manager")
            pi = await site.device("pi", daily_budget=INF)
            for context in [HERE] * 150 + [None] * 300:
                await pi.offload("echo", b"", context)
                await asyncio.sleep(0.01)
            drawn = [r.label for sent in site.wiretap.messages(Requests) for r in sent.requests if r.fresh]
            return drawn, [block.price for report in site.wiretap.messages(Report) for block in report.blocks]

    first, second = run_virtual(run()), run_virtual(run())
    return first[0] != second[0] and first[1] != second[1]


# 6. A table that is too sharp, or on another grid, is refused.


def trust_every_table(patch):
    patch.setattr(labels.Channel, "check", staticmethod(lambda *_: None))


def trust_every_grid(patch):
    take_table = labeller.Labeller.take
    patch.setattr(
        labeller.Labeller,
        "take",
        lambda self, table, now: take_table(self, table.model_copy(update={"shape": self.grid.shape}), now),
    )


@both(trust_every_table, trust_every_grid)
async def test_6_a_prying_table_is_refused_and_offloading_goes_on(site):
    tables = [([16, 16], [[8, 1], [1, 8]] * 128), ([16, 16], [[1, 0], [0, 1]] * 128), ([256], [[2, 1], [1, 2]] * 128)]

    def prying(handle, envelope, request):
        shape, weights = tables.pop()
        table = Table(id=b"prying", kind=request.kind, edition=1, shape=shape, weights=weights)
        driver(manager).services.out.send(envelope.sender, table)

    on_receiving(manager := await site.manager(), TableRequest, prying)
    await site.supplier({"echo": echo})
    devices = [await site.device() for _ in range(3)]
    assert [(await pi.offload("echo", b"ok", HERE)).data for pi in devices] == [b"ok"] * 3
    return all(pi.epsilon_spent == 0 and counters(pi)["dropped_table"] == 1 for pi in devices)


# 7. Planted secrets appear nowhere that they should not.

CONTEXT, SCORE, TASK, RESULT, DATUM, PREFERENCE = (
    (0.31415926, 0.27182818),
    0.57721566,
    b"task-s3cret",
    b"result-s3cret",
    b"datum-s3cret",
    "preference-s3cret",
)


def spellings(secret):
    if isinstance(secret, float):
        return [str(secret)[:8].encode(), *(struct.pack(layout, secret) for layout in ("<d", ">d"))]
    return [secret if isinstance(secret, bytes) else secret.encode()]


def log_the_context(patch):
    offload, log = agents.Device.offload, logging.getLogger("hushmatch.device")
    patch.setattr(
        agents.Device, "offload", lambda self, *given: log.debug("offload %s", given[2:]) or offload(self, *given)
    )


def log_what_user_code_raises(patch):
    patch.setattr(failures, "describe", repr)


def tell_the_manager_the_task(patch):
    tell = Session.tell

    def telling(self, message, *size):
        tell(self, message, *size)
        if isinstance(message, Requests):
            tell(self, TableRequest(kind=TASK.decode(), epsilon=1, psi=0))

    patch.setattr(Session, "tell", telling)


@both(log_the_context, log_what_user_code_raises, tell_the_manager_the_task)
async def test_7_planted_secrets_appear_nowhere(site):
    def failing(given):
        raise ValueError(given, SCORE)

    logged, wire, errors, logger = [], [], [], logging.getLogger("hushmatch")
    handler = logging.Handler()
    handler.emit = lambda record: logged.append(handler.format(record))
    logger.addHandler(handler)
    logger.setLevel("DEBUG")
    site.broker.taps.append(lambda topic, payload: wire.append(topic.encode() + payload))
    site.wiretap.record(lambda sender, recipient: recipient in ("manager", "platform", "_offloading", "_trading"))
    try:
        await site.supplier({"work": lambda task: RESULT, "fail": failing}, "acme")
        await site.seller({"noise": lambda task: DATUM, PREFERENCE: bytes}, "phone")
        pi, buyer = await site.device("pi", daily_budget=INF), await site.buyer("city")
        shown = await asyncio.gather(*(pi.offload("work", TASK, CONTEXT) for _ in range(300)))
        with contextlib.suppress(agents.HandlerError):  # Its text goes to the task's owner, and only there.
            await pi.offload("fail", TASK, CONTEXT)
        for kind, context in (("work", (CONTEXT[0], 1 + CONTEXT[1])), ("nobody's", CONTEXT)):
            errors += await asyncio.gather(pi.offload(kind, TASK, context), return_exceptions=True)
        shown += await take(buyer.buy("noise", score=lambda data: SCORE), 30) + await take(
            buyer.buy("noise", score=failing), 3
        )
    finally:
        logger.removeHandler(handler)
        logger.setLevel("NOTSET")
    (registry := CollectorRegistry()).register(AgentMetrics(list(site.agents.values())))
    statuses = json.dumps([site.driver(name).parts.coordination.status.at(now()) for name in ("manager", "platform")])
    public = b"".join([*wire, generate_latest(registry), repr([logged, errors, shown, statuses, site.agents]).encode()])
    opened = {
        name: b"".join(pack(h.envelope.messages) for h in site.wiretap.heard if h.recipient == name)
        for name in ("manager", "platform")
    }
    known = {name: machine.database.serialize() + opened.get(name, b"") for name, machine in site.machines.items()}
    may_know = {
        CONTEXT[0]: (),
        CONTEXT[1]: (),
        SCORE: (),
        TASK: (),
        RESULT: (),
        DATUM: ("city", "phone"),
        PREFERENCE: ("platform",),
    }
    assert PREFERENCE.encode() in known["platform"] and len(errors) == 2
    return not any(
        spelling in place
        for secret, owners in may_know.items()
        for spelling in spellings(secret)
        for place in (public, *(seen for name, seen in known.items() if name not in owners))
    )


# 8. NaN, scores out of range and failing scorers stay within the same ε.


def no_clipping(patch):
    patch.setattr(handover, "quantise", lambda value: Secret(-9000 if math.isnan(value) else round(1000 * value)))


def a_failure_scores_minus_one_unclipped(patch):
    no_clipping(patch)
    score = Scoring.score

    async def marking(self, *given):
        return await score(self, *given) or -9.0

    patch.setattr(Scoring, "score", marking)


@both(no_clipping)
def test_8_scores_out_of_range():
    return privacy_audit.run_experiment("score out of range", 0.25, seed=1).holds


@both(a_failure_scores_minus_one_unclipped)
def test_8_a_failing_scorer():
    return privacy_audit.run_experiment("failing scorer", 0.25, seed=1).holds


def unclipped_outcomes(patch):
    patch.setattr(reporter, "quantise", lambda value: Secret(round(1000 * value)))


@both(unclipped_outcomes)
async def test_8_an_outcome_far_past_the_latency_limit_moves_its_block_by_at_most_q(site):
    async def slow(task):
        await asyncio.sleep(25)
        return task

    await site.manager(max_latency_s=0.01)
    await site.supplier({"slow": slow}, "acme")
    await (await site.device()).offload("slow", b"")
    [(_, (_, count, price, reliability))] = released_and_open(site, "acme", "blocks")[1]
    return (count, price, reliability) == (1, 900, 0)


@virtual
async def test_one_label_pays_for_one_outcome_even_if_its_task_moves(site):
    site.wiretap.record(lambda sender, recipient: sender == "pi")
    for name in ("acme", "bolt"):
        await site.supplier({"echo": echo}, name)
    pi, lost = await site.device("pi"), []

    def first_supplier_never_answers(sender, receiver, *_):
        lost.extend([receiver.name] if sender.name == "pi" and receiver.name in ("acme", "bolt") else [])
        return [] if receiver.name == "pi" and sender.name in lost[:1] else [0.001]

    site.broker.fate = first_supplier_never_answers
    await pi.offload("echo", b"", HERE)
    await asyncio.gather(*(pi.offload("echo", b"", HERE) for _ in range(20)))
    learning = Counter(
        h.recipient for h in site.wiretap.heard for m in h.envelope.messages if isinstance(m, Tasks) and m.lesson
    )
    assert learning == {lost[0]: 1} and len(set(lost)) == 2
