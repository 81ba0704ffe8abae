import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushmatch.agents import Task
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.trading.catalog import Catalog, Listed, Page
from hushmatch.protocol.trading.messages import Published
from hushmatch.protocol.values import parse

LISTINGS = [Task("noise", {"n": n}).listing for n in range(8)]


def some_catalog(rng):
    buyers = sorted(rng.sample("abc", rng.randint(0, 3)))
    return Catalog(
        [Page.of(b, rng.choice([b"key", b"new key"]), rng.sample(LISTINGS, rng.randint(1, 8))) for b in buyers]
    )


@given(st.integers(0, 10**6))
def test_a_change_makes_the_new_catalog_and_sends_no_task_that_is_held(seed):
    held, wanted = some_catalog(rng := random.Random(seed)), some_catalog(rng)
    change = wanted.change_from(held)
    new = [Page.of(**vars(parse(Published, encoded))) for encoded in change.new]
    assert held.hash == wanted.hash or held.changed(new, change.runs).hash == wanted.hash
    assert not {(t.key, t.credential) for page in new for t in page.tasks} & {(t.key, t.credential) for t in held.tasks}


@pytest.mark.parametrize("depth", [64, 65, 975, 2000])
def test_params_nest_as_deep_for_every_reader(depth):
    text = '{"a":' + "[" * (depth - 1) + "]" * (depth - 1) + ',"a":"[[\\"["}'
    listing = LISTINGS[0].model_copy(update={"params": text})
    for read in (lambda: Listed("b", listing).params, lambda: Task.listed(listing, "b").params):
        if depth == 64:
            assert read() == json.loads(text)
        else:
            with pytest.raises(Violation):
                read()
