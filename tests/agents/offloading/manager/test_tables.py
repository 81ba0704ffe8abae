from contextlib import closing

import pytest

from hushmatch.agents.offloading.manager import tables
from hushmatch.agents.offloading.manager.tables import TABLE_USES, TABLES, Tables
from hushmatch.agents.runtime.store import Store


@pytest.mark.parametrize(("bounded", "left"), [(True, 3 + 4 + 1), (False, 102)])
def test_a_flood_of_tables_pushes_out_none_that_is_in_use(tmp_path, monkeypatch, bounded, left):
    monkeypatch.setattr(tables, "MOST_USED", 3)
    monkeypatch.setattr(tables, "MOST_UNUSED", 4)
    with closing(Store.open(tmp_path / "manager.db")) as store:
        early = Tables(store, 1, bounded=False).add([[1, 1]], "busy")
        quiet = Tables(store, 1, bounded).add([[1, 2]], "quiet")
        for number in range(100):
            if number % 7 == 0:
                store.commit()
                (held := Tables(store, 1, bounded)).change_term(b"term", 0)
            id = held.add([[2, number]], "busy")
            if number % 10 == 0:
                assert held.likelihoods(id) is not None and held.likelihoods(early) is not None
        store.commit()
        assert {early, quiet} <= set(store.keys(TABLES)) and len(store.keys(TABLES)) == left
        assert len(store.keys(TABLE_USES)) == left * bounded
