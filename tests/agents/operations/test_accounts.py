"""Folding the receipts of the first release, and reading them afterwards."""

import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime

import pytest
from rig import cli

from hushmatch.agents.config.file import load_config
from hushmatch.agents.runtime.host import Host
from hushmatch.agents.runtime.ledger import Ledger
from hushmatch.agents.runtime.receipts.folding import fold_some_receipts
from hushmatch.agents.runtime.store import APPLICATION_ID, SCHEMA, Store
from hushmatch.agents.site import Site
from hushmatch.mechanisms.budget import DAY_S

FORMAT_1 = f"""
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = 1;
PRAGMA journal_mode = WAL;
CREATE TABLE state (shelf TEXT, key BLOB, checksum INTEGER, value BLOB, PRIMARY KEY (shelf, key));
CREATE TABLE rounds (round INTEGER PRIMARY KEY, signed_commit BLOB, body BLOB, acks BLOB);
CREATE TABLE inputs (hash BLOB PRIMARY KEY, round INTEGER, data BLOB);
CREATE TABLE releases (clock_s REAL, time REAL, what TEXT, count INTEGER, epsilon_milli INTEGER, detail BLOB);
CREATE TABLE receipts (time REAL, round INTEGER, party TEXT, item TEXT, name TEXT, count INTEGER, price INTEGER);
CREATE INDEX receipts_by_round ON receipts (round);
"""
NEW_YEAR = datetime(2020, 1, 1, tzinfo=UTC).timestamp()


@pytest.fixture
def config(tmp_path):
    """A buyer of the first release, with a receipt at each hour of 50 days long ago, and one from just now."""
    [path] = Site.create(tmp_path / "site", {"urls": ["mqtt://127.0.0.1:1"]}).enroll("buyer", ["city"])
    with closing(sqlite3.connect((config := load_config(path)).store)) as database:
        database.executescript(FORMAT_1)
        times = [NEW_YEAR + 3600 * hour for hour in range(24 * 50)] + [time.time()]
        database.executemany(
            "INSERT INTO receipts VALUES (?, ?, 'phone', 'id', 'noise', 1, 1500000)",
            zip(times, range(9999), strict=False),
        )
        database.commit()
    return config


def test_an_upgraded_store_has_the_tables_of_a_new_one(config):
    with closing(Store.open(config.store)) as store, closing(sqlite3.connect(":memory:")) as new:
        new.executescript(SCHEMA)
        query = "SELECT sql FROM sqlite_master ORDER BY name"
        assert list(store.query(query)) == new.execute(query).fetchall()
        assert len(list(Ledger(store, Host()).receipts())) == 1201


def test_whole_days_stay_exact_and_a_bound_inside_one_is_refused(config):
    def totals(*period):
        return cli("receipts", config.source, "--totals", *period).out

    january = "--since", "2020-01-01", "--until", "2020-02-01"
    before = totals(), totals(*january)
    assert before[1].endswith("city,phone,744,1116\n")
    with closing(Store.open(config.store)) as store:
        while fold_some_receipts(store, {}, 35 * DAY_S, 0, time.time()):
            store.commit()
        store.commit()
    assert (totals(), totals(*january)) == before
    _, first, *rest = cli("receipts", config.source).out.splitlines()
    assert first == "2020-01-01,,city,phone,noise,id,24,1.5,36" and len(rest) == 50
    assert totals("--until", "2020-01-01T23:30").endswith("city,phone,24,36\n")
    for options in ["--since"], ["--totals", "--until"]:
        refusal = cli("receipts", config.source, *options, "2020-02-01T00:00+01:00", ok=False)
        assert "use 2020-01-31 or 2020-02-01" in " ".join(refusal.err.split()) and not refusal.out


def test_a_first_release_receipt_dated_in_the_future_does_not_stop_folding_for_ever(config):
    with closing(Store.open(config.store)) as store:
        for clock_s, folded in (0, 0), (34 * DAY_S, 0), (35 * DAY_S, 1201):
            while fold_some_receipts(store, {}, 35 * DAY_S, clock_s, wall_s=0):
                store.commit()
            store.commit()
            assert sum(row.number for row in Ledger(store, Host()).folded()) == folded
        assert Ledger(store, Host()).item_names() == {"id": "noise"}
