import asyncio

import pytest
from buying import scores_taken, sellers
from rig import driver, take, virtual

from hushmatch.agents import Task, UnknownDelivery
from hushmatch.agents.runtime.store import Store
from hushmatch.agents.trading.buyer import inbox, ratings, unrated
from hushmatch.agents.trading.buyer.delivery import id_of, match_of
from hushmatch.agents.trading.buyer.purchases import MatchId
from hushmatch.protocol.records import Shelf

TASKS = [Task("noise", {"district": district}) for district in ("north", "south")]


@virtual
async def test_a_nightly_job_rates_each_delivery_once_with_no_buy_running(site):
    await site.seller({"noise": lambda task: task.params["district"] == "north"}, "phone", capacity=2)
    seen = await take((await site.buyer("city", epsilon=50.0)).buy(*TASKS), 200)
    assert len({delivery.id for delivery in seen}) == 200
    for _ in range(2):
        await site.crash("city")
        buyer = await site.buyer("city", epsilon=50.0)
        for delivery in seen:
            await buyer.rate(delivery.id, delivery.data)
        assert scores_taken(site, "city") == 200
    north, south = buyer.ratings()
    assert (north.task, north.params, north.seller, north.stopped) == ("noise", {"district": "north"}, "phone", False)
    assert south.quality < 0.1 < 0.9 < north.quality and north.error < 0.2 and 30 < north.scores <= 101
    assert buyer.ratings(TASKS[1]) == [south] and buyer.ratings("noise") == [north, south] and not buyer.ratings("air")


@virtual
async def test_a_scored_delivery_cannot_be_rated_again(site):
    await sellers(site, phone=1)
    buyer = await site.buyer("city")
    for delivery in await take(buyer.buy("noise", score=float), 5):
        await delivery.rate(0)
        await buyer.rate(delivery.id, 0)
    assert scores_taken(site, "city") == 5


@virtual
async def test_ratings_show_nothing_of_an_open_block(site):
    await sellers(site, phone=1)
    buyer = await site.buyer("city", epsilon=0.01)
    await take(buyer.buy("noise", score=float), 1)
    assert scores_taken(site, "city") == 1 and buyer.ratings() == []


@virtual
async def test_bad_ids_and_scores_are_refused_and_use_up_nothing(site):
    await sellers(site, phone=1)
    deliveries = (buyer := await site.buyer("city")).buy("noise")
    first = await anext(deliveries)
    await asyncio.sleep(1)
    not_handed_over = first.id.replace(f"{first.round:09}", f"{first.round + 1:09}")
    for id in ("", "\ud800", first.id.replace("phone", "other"), first.id.split(".")[0], not_handed_over, "9" * 5000):
        with pytest.raises(UnknownDelivery, match="no delivery with the id"):
            await buyer.rate(id, 1)
    for arguments in ((first, 1), (first.id, None), (first.id, "good")):
        with pytest.raises(TypeError):
            await buyer.rate(*arguments)
    await buyer.rate(first.id, 10**400)
    assert scores_taken(site, "city") == 1


def test_an_id_names_its_match():
    for match in (MatchId(7, "0123456789abcdef", "a-1"), MatchId(3 * 2**48 + 10**10, "1" * 16, "9")):
        assert match_of(id_of(match)) == match


@virtual
async def test_the_oldest_unrated_deliveries_are_forgotten(site, monkeypatch):
    monkeypatch.setattr(unrated, "MAX_PAGES", 3)
    await sellers(site, phone=1)
    seen = await take((buyer := await site.buyer("city")).buy("noise"), 400)
    assert len(driver(buyer).services.store.items(unrated.UNRATED)) == 3
    with pytest.raises(UnknownDelivery, match="too old"):
        await buyer.rate(seen[200].id, 1)
    await buyer.rate(seen[300].id, 1)
    assert scores_taken(site, "city") == 1


@virtual
async def test_the_time_of_arrival_is_kept_across_a_restart(site):
    await sellers(site, phone=1)
    deliveries = (await site.buyer("city")).buy("noise")
    first, machine = await anext(deliveries), site.machines["city"]
    assert 0 <= machine.wall_s() - first.received_at < 0.1
    await asyncio.sleep(1)
    await site.crash("city")
    machine.skip(3600)
    buyer = await site.buyer("city")
    [again], [second] = buyer.interrupted(), await take(buyer.buy("noise"), 1)
    assert again.received_at == first.received_at <= second.received_at < first.received_at + 1


@virtual
async def test_a_store_with_no_times_or_ratings_keeps_its_ids_and_what_it_learned(site):
    await sellers(site, phone=1)
    buyer = await site.buyer("city")
    await take(buyer.buy("noise", score=float), 40)
    held = await anext(deliveries := buyer.buy("noise"))
    await asyncio.sleep(1)
    before = buyer.ratings()
    await site.crash("city")
    await deliveries.aclose()
    store = Store(site.machines["city"].database, None)
    for shelf, fields in ((inbox.NOT_HANDED_OVER, 2), (inbox.IN_HAND, 4)):
        for match, value in store.items(shelf):
            store.put(shelf, match, value[:fields])
    for pair, (memory, block) in store.items(pairs := Shelf("pairs default", ratings.Pair, object)):
        store.put(pairs, pair, (memory, block and block[:3]))
    store.commit()
    site.machines["city"].database.execute("DELETE FROM state WHERE shelf LIKE 'rat%' OR shelf = 'buyer'")

    buyer = await site.buyer("city")
    assert buyer.ratings() == before != []
    old = buyer.interrupted() + await take(buyer.buy("noise"), 3)
    assert [delivery.id for delivery in old] == [f"{held.round + n:09}-phone" for n in range(4)]
    assert old[0].received_at == pytest.approx(held.received_at, abs=0.01)
    await site.stop("city")
    buyer = await site.buyer("city")
    for delivery in old * 2:
        await buyer.rate(delivery.id, 1)
    assert scores_taken(site, "city") == 44
