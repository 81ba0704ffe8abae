import itertools
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from matching.games import StableMarriage

from hushmatch.mechanisms import stable_match
from hushmatch.mechanisms.matching import match_market
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.hashing import NOTHING
from hushmatch.protocol.messages import Header
from hushmatch.protocol.trading.catalog import Catalog, Page
from hushmatch.protocol.trading.interest import Interest
from hushmatch.protocol.trading.messages import Listing, Preferences, Wanted
from hushmatch.protocol.trading.record import TradeRecord
from hushmatch.protocol.trading.stability import Matching, check_row, courted, rows_of


def lists(rng, owners, others):
    return {owner: rng.sample(others, rng.randint(0, len(others))) for owner in owners}


def is_stable(pairs, proposers, receivers, quotas, capacities):
    def wants(ranking, places, has, other):
        return other in ranking and (len(has) < places or any(ranking.index(other) < ranking.index(h) for h in has))

    of_p = {p: [r for q, r in pairs if q == p] for p in proposers}
    of_r = {r: [p for p, s in pairs if s == r] for r in receivers}
    return (
        all(r in proposers[p] and p in receivers[r] for p, r in pairs)
        and all(len(of_p[p]) <= quotas[p] for p in proposers)
        and all(len(of_r[r]) <= capacities[r] for r in receivers)
        and not any(
            (p, r) not in pairs
            and wants(proposers[p], quotas[p], of_p[p], r)
            and wants(receivers[r], capacities[r], of_r[r], p)
            for p in proposers
            for r in receivers
        )
    )


def test_known_answers(shared):
    files = sorted((shared / "data/stable-matching").glob("*.json"))
    assert len(files) == 11
    for file in files:
        case = json.loads(file.read_text())
        assert stable_match(case["proposers"], case["receivers"], case.get("capacities")) == case["proposer_optimal"]


@given(st.integers(0, 10**6), st.integers(0, 5), st.integers(0, 3))
def test_it_is_the_best_stable_matching_by_brute_force(seed, p_count, r_count):
    rng, ps, rs = random.Random(seed), list("abcde"[:p_count]), list("XYZ"[:r_count])
    proposers, receivers, capacities = lists(rng, ps, rs), lists(rng, rs, ps), {r: rng.randint(0, 2) for r in rs}
    every = (dict(zip(ps, choice, strict=True)) for choice in itertools.product(*([*proposers[p], None] for p in ps)))
    stable = [
        m
        for m in every
        if is_stable({(p, r) for p, r in m.items() if r}, proposers, receivers, dict.fromkeys(ps, 1), capacities)
    ]
    best = {p: min((m[p] for m in stable), key=[*proposers[p], None].index) for p in ps}
    assert stable_match(proposers, receivers, capacities) == best


def test_it_agrees_with_the_matching_package():
    rng, ps, rs = random.Random(1), [f"p{n}" for n in range(30)], [f"r{n}" for n in range(30)]
    proposers, receivers = {p: rng.sample(rs, 30) for p in ps}, {r: rng.sample(ps, 30) for r in rs}
    theirs = StableMarriage.create_from_dictionaries(proposers, receivers).solve()
    assert stable_match(proposers, receivers) == {p.name: r.name for p, r in theirs.items()}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (({"a": ["Z"]}, {"X": []}), "'a' lists 'Z', which is not a receiver"),
        (({"a": ["X", "X"]}, {"X": []}), "'a' lists 'X' twice"),
        (({"a": []}, {"X": ["b"]}), "'X' lists 'b', which is not a proposer"),
        (({"a": []}, {"X": ["a", "a"]}), "'X' lists 'a' twice"),
        (({}, {"X": []}, {"Y": 1}), "not a receiver"),
        (({}, {"X": []}, {"X": -1}), "at least 0"),
    ],
)
def test_bad_lists_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        stable_match(*arguments)


@given(st.integers(0, 10**6))
def test_all_voters_accept_exactly_the_stable_matchings(seed):
    rng, tasks, sellers = random.Random(seed), [0, 1, 2], ["x", "y", "z"]
    choices, liked = lists(rng, tasks, sellers), lists(rng, sellers, tasks)
    wants, capacities = [rng.randint(0, 2) for _ in tasks], {s: rng.randint(0, 2) for s in sellers}
    listings = [Listing(id=f"t{t}", name=str(t), params="{}", price=0, sellers=2, deliver_ms=1) for t in tasks]
    catalog, interest = Catalog([Page.of("b", b"", listings)]), Interest()
    interest.list(catalog.tasks)
    for s in sellers:
        listed = [Wanted(buyer=None, task=str(task)) for task in liked[s]]
        terms = {"tasks": listed, "where": {}, "min_price": 0, "capacity": capacities[s], "ranked": None, "refused": []}
        interest.add(Preferences.model_construct(seller=s, **terms))

    def is_accepted(matches):
        """Matched sellers and the buyer vote. The waiver of any other seller must turn down all its suitors."""
        rows = rows_of(choices, matches, wants)
        record = TradeRecord(catalog, [b""], [wants], rows, dict.fromkeys(sellers, NOTHING))
        header = Header(round=1, attempt=1, previous=NOTHING, roster=NOTHING, body=NOTHING, outcome=record.outcome)
        try:
            for t in tasks:
                Matching(record.body, record.outcome).check_task(t, choices[t], wants[t])
            for s in rows.sellers:
                check_row(record.for_seller(s, header, b"", None), catalog, interest.tastes[s], capacities[s])
        except Violation, KeyError:
            return False
        idle = [set(interest.takers[task.key]) - set(rows.sellers) for task in catalog.tasks]
        return not any(idle[t].intersection(courted(choices[t], matches[t], wants[t], sellers)) for t in tasks)

    right = match_market(1, catalog.tasks, choices, wants, interest, sellers)
    others = [[sorted(rng.sample(choices[t], rng.randint(0, len(choices[t])))) for t in tasks] for _ in range(20)]
    assert is_accepted(right)
    for matches in (right, *others):
        pairs = {(t, s) for t in tasks for s in matches[t]}
        assert is_accepted(matches) == is_stable(pairs, choices, liked, wants, capacities)
