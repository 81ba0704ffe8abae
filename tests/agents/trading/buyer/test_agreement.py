import asyncio
import itertools
import random
from collections import Counter, defaultdict

import pytest
from buying import released, scores_taken, sellers
from rig import around, driver, ledger, now, take, virtual

from hushmatch.agents import Agreement, ConfigError, HushmatchError, Task
from hushmatch.agents.operations.standalone import Standalone
from hushmatch.agents.runtime.facade import runner_of

NUMBERS, THREE = Agreement(float, tolerance=3), Task("noise", sellers=3)


def scores_of(buyer):
    """A list that gathers each seller and its raw score."""
    seen = []

    def noting(take_score, task, seller, score, **named):
        seen.append((seller, score.reveal() / 1000))
        take_score(task, seller, score, **named)

    around(driver(buyer).parts.ranking, "score", noting)
    return seen


def after(seconds, value):
    async def collect(task):
        await asyncio.sleep(seconds)
        return value

    return collect


async def settled_buyer(site, **settings):
    buyer = await site.buyer("city", **settings)
    await asyncio.sleep(1)
    return buyer


@pytest.mark.parametrize(
    ("agreement", "data", "consensus", "scores"),
    [
        (NUMBERS, (b"60", "61", 62), 61, (1, 1, 1)),
        (NUMBERS, (60, 62, 1e308), 61, (0.5, 0.5, 0)),
        (NUMBERS, (60, 62, b"nan"), 61, (1, 1, 0)),
        (NUMBERS, (60, [1], b"loud"), 60, (0.6, 0, 0)),
        (NUMBERS, ({}, b"", b"inf"), None, (0, 0, 0)),
        (Agreement(lambda data: data["db"], tolerance=0), ({"db": 5}, {"db": "5"}, {}), 5, (1, 1, 0)),
        (Agreement(), (b"cat\n", "cat", b"\xff"), "cat", (0.5, 0.5, 0)),
        (Agreement(str), (b"cat", b"cat", b""), "cat", (1, 1, 0)),
        (Agreement(sorted), ([1, 2], [2, 1], 7), [1, 2], (1, 1, 0)),
        (Agreement(int), (b"0", b"0", b"00"), 0, (1, 1, 1)),
    ],
)
@virtual
async def test_a_round_is_scored_against_its_consensus(site, agreement, data, consensus, scores):
    await sellers(site, **dict(zip("abc", data, strict=True)))
    seen = scores_of(buyer := await settled_buyer(site))
    deliveries = await take(buyer.buy(THREE, score=agreement), 3)
    assert [delivery.consensus for delivery in deliveries] == [consensus] * 3
    assert sorted(seen) == list(zip("abc", scores, strict=True))


@virtual
async def test_faulty_sellers_are_found_out(site):
    rng, rounds = random.Random(1), Counter()

    def reading(bias=0, spread=1):
        return lambda task: 60 + bias + rng.gauss(0, spread)

    good = {f"good-{n}": reading() for n in range(6)}
    await sellers(site, biased=reading(bias=10), constant=0, noisy=reading(spread=15), **good)
    late = (await take((await settled_buyer(site)).buy(THREE, score=NUMBERS), 750))[450:]
    rounds.update(delivery.round for delivery in late)
    assert sum(delivery.seller not in good for delivery in late) < 30 and set(rounds.values()) == {3}
    assert max(abs(delivery.consensus - 60) for delivery in late) < 4


@virtual
async def test_company_is_mixed_at_first_so_that_sellers_that_are_wrong_alike_do_not_keep_every_place(site):
    await site.platform(round_interval_s=0.1)
    await sellers(site, a0=0, a1=0, a2=0, blocked=60, **{f"good-{n}": 60 for n in range(6)})
    rounds = defaultdict(set)
    for count in (150, 450):
        for delivery in await take((await settled_buyer(site, block=["blocked"])).buy(THREE, score=NUMBERS), count):
            rounds[delivery.round].add(delivery.seller)
        await site.crash("city")
    panels = list(map(frozenset, rounds.values()))
    assert len(set(panels[50:100])) > 18 > len(set(panels[110:]))
    assert not any("blocked" in panel for panel in panels)
    assert sum(seller.startswith("a") for panel in panels[150:] for seller in panel) < 15


@virtual
async def test_a_round_waits_for_a_late_reading_and_not_for_a_failed_one(site):
    await site.platform(round_interval_s=1)
    await sellers(site, a=60, late=after(5, 62), broken=lambda task: 1 / 0)
    seen = scores_of(buyer := await settled_buyer(site))
    deliveries = await take(buyer.buy(THREE, score=NUMBERS), 20)
    assert all(60 < delivery.consensus < 62 for delivery in deliveries)
    assert {score for seller, score in seen if seller == "broken"} == {0}


@virtual
async def test_a_silent_seller_holds_up_its_rounds_only_until_their_deadline(site):
    await sellers(site, a=60, b=60, silent=after(1e6, 60))
    buyer, began = await settled_buyer(site), now()
    deliveries = await take(buyer.buy(Task("noise", sellers=3, deliver_within_s=12), score=NUMBERS), 100)
    assert now() - began < 20 and set(Counter(delivery.round for delivery in deliveries[:16]).values()) == {2}


@virtual
async def test_a_slow_program_still_gets_whole_rounds_and_the_last_before_max_spend(site):
    await sellers(site, a=60, b=60, c=60)
    rounds = Counter()
    async for delivery in (await settled_buyer(site)).buy(
        Task("noise", sellers=3, price=1, max_spend=100), score=NUMBERS
    ):
        rounds[delivery.round] += 1
        await asyncio.sleep(1)
    assert list(rounds.values()) == [3] * 33 + [1] and scores_taken(site, "city") == 100


@virtual
async def test_a_period_with_an_empty_place_is_handed_over_after_a_short_wait(site):
    await sellers(site, a=60, b=62)
    buyer, began = await settled_buyer(site), now()
    deliveries = await take(buyer.buy(Task("noise", sellers=3, every_s=600), score=NUMBERS), 2)
    assert [delivery.consensus for delivery in deliveries] == [61, 61] and now() - began < 15


@pytest.mark.parametrize("step", range(1, 40, 3))
@virtual
async def test_each_delivery_is_handed_over_once_and_scored_once_across_a_power_cut(site, step):
    await sellers(site, a=60, b=61, c=62)
    buyer, machine, seen = await settled_buyer(site), site.machines["city"], {}
    task = Task("noise", sellers=3, price=1, max_spend=12)
    machine.power_cuts, machine.crash_at_step = True, machine.steps + step
    with pytest.raises(HushmatchError):
        async for delivery in buyer.buy(task, score=NUMBERS):
            seen[delivery.id] = delivery.consensus
        machine.step()
        machine.crash()
        await buyer.stopped()
    await site.crash("city")
    buyer = await site.buyer("city")
    seen |= {delivery.id: delivery.consensus for delivery in buyer.interrupted()}
    rest = [delivery async for delivery in buyer.buy(task, score=NUMBERS)]
    assert len(seen) + len(rest) == 12 == len({*seen, *(delivery.id for delivery in rest)})
    assert all(60.5 < consensus < 61.5 for consensus in [*seen.values(), *(d.consensus for d in rest)])
    assert scores_taken(site, "city") == 12


@virtual
async def test_the_rest_of_a_scored_round_is_not_scored_again_by_another_scorer(site):
    await sellers(site, a=60, b=61, c=62)
    buyer = await settled_buyer(site)
    await take(buyer.buy(THREE, score=NUMBERS), 1)
    rest = await take(buyer.buy("noise", score=lambda data: 0), 3)
    assert [delivery.consensus for delivery in rest] == [61, 61, None] and scores_taken(site, "city") == 4


@virtual
async def test_a_block_keeps_the_least_epsilon_that_any_of_its_scores_needs(site):
    await sellers(site, a=1, b=1, c=1, d=1)
    buyer = await settled_buyer(site, epsilon=0.2)
    await take(buyer.buy(Task("noise", sellers=4), score=NUMBERS), 4)
    await asyncio.sleep(1)
    await site.crash("city")
    buyer = await settled_buyer(site, epsilon=0.2)
    await take(buyer.buy(Task("noise", sellers=2), score=NUMBERS), 4)  # This round was bought from four.
    await take(buyer.buy(Task("noise", sellers=4), score=float), 400)
    for seller in "abcd":
        first, *later = [milli for milli, name, _ in released(site, "city") if name == seller]
        assert first == 50 and later[-1] == 200


@pytest.mark.parametrize(("policy", "each"), [("default", 0.999), ("dps-cb", None)])
@virtual
async def test_the_ledger_charges_for_all_that_one_reading_moves(site, policy, each):
    await sellers(site, a=1, b=1, c=1)
    await take((buyer := await settled_buyer(site, policy=policy)).buy(THREE, score=NUMBERS), 90)
    policy = driver(buyer).parts.ranking._policy
    assert ledger(buyer).totals.each == (each or 3 * policy.cost()) > 0 and policy.epsilon(0) == 0.333
    assert {milli for milli, *_ in released(site, "city")} == ({333} if each else set())


@virtual
async def test_items_that_are_each_bought_once_learn_together(site):
    numbers = itertools.count()
    await sellers(site, a="cat", b="cat", wild=lambda task: next(numbers))
    buyer = await settled_buyer(site, epsilon=30.0)
    items = [Task("noise", {"item": n}, sellers=3, price=0.1, max_spend=0.3) for n in range(40)]
    for item in items:
        assert [delivery.consensus async for delivery in buyer.buy(item, score=Agreement())] == ["cat"] * 3
    await site.stop("city")
    ratings = (await site.buyer("city")).ratings(items[0])
    assert [(rating.params, rating.seller == "wild") for rating in ratings] == [({}, False), ({}, False), ({}, True)]


@virtual
async def test_a_config_buys_by_agreement_and_saves_the_consensus(site, tmp_path):
    await sellers(site, a=b"60", b=b"62", c=b"99")
    task = {"name": "noise", "agreement": {"tolerance": 3}, "sellers": 3, "price": 1, "max_spend": 3}
    standalone = Standalone(site.config("buyer", "city", {"output": tmp_path, "tasks": [task]}))
    runner_of(standalone.agent).host = site.machine("city")
    await asyncio.sleep(1)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(standalone.run(), 5)
    saved = [sorted(file.read_text() for file in folder.iterdir()) for folder in sorted(tmp_path.iterdir())]
    assert saved == [["60", "62", "99"], ["61.0\n"] * 3]


@virtual
async def test_mistakes_are_named_at_once(site):
    buyer = await site.buyer(epsilon=0.002)
    items = [Task("noise", {"item": n}, pooled=True, min_quality=n) for n in range(2)]
    for call, message in (
        (lambda: Agreement(float), "need a tolerance"),
        (lambda: Agreement(3), "must be a function"),
        (lambda: Agreement(tolerance=-1), "at least 0"),
        (lambda: buyer.buy(THREE, score=Agreement), "not the class"),
        (lambda: buyer.buy("noise", score=NUMBERS), "set sellers to 3"),
        (lambda: buyer.buy(THREE, score=NUMBERS), "at least 0.003"),
        (lambda: buyer.buy(*items), "the same min_quality"),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            call()
    for keys, message in (({}, "either a scorer"), ({"agreement": {}}, "set sellers to 3")):
        with pytest.raises(ConfigError, match=message):
            Standalone(site.config("buyer", "city", {"tasks": [{"name": "noise"} | keys]}))


@virtual
async def test_labels_that_are_too_deep_to_compare_score_nothing(site):
    deep = []
    for _ in range(300):
        deep = [deep]
    for _ in range(2):
        await site.seller({"mood": lambda task: deep})
    await asyncio.sleep(1)
    deliveries = await take((await site.buyer()).buy(Task("mood", sellers=2), score=Agreement()), 4)
    assert [delivery.consensus for delivery in deliveries] == [None] * 4
