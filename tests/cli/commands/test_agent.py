from contextlib import closing
from datetime import UTC, datetime

from rig import cli, cli_json

from hushmatch.agents.runtime.host import Host
from hushmatch.agents.runtime.ledger import Ledger
from hushmatch.agents.runtime.store import Store
from hushmatch.agents.site import Site


def test_the_budget_command_says_what_was_spent_in_plain_words(processes):
    site = processes.site()
    cli("enroll", site.folder, "supplier", "acme", "--handler", "echo=cat")
    cli("enroll", site.folder, "device", "pi", "--context", "0.2,0.7")
    processes.hushmatch("run", site.path("manager"), site.path("acme"))
    assert "Nothing has been released" in cli("budget", site.path("pi")).out
    for _ in range(2):
        cli("offload", site.path("pi"), "echo")
    spent = cli_json("budget", site.path("pi"))
    assert (spent["releases"], spent["epsilon_today"], spent["epsilon_lifetime"], spent["lifetime_budget"]) == (
        1,
        3,
        3,
        12,
    )
    assert 7.9 < spent["next_release_s"] / 3600 <= 8 and "at most 95.3%" in spent["meaning"]
    assert "3 of 9" in cli("budget", site.path("pi")).out
    assert "keep a ledger" in cli("budget", site.path("manager"), ok=False).err


def test_receipts_are_totalled_exactly_for_each_party_over_a_period(tmp_path, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    [config] = Site.create(tmp_path / "site", {"urls": ["mqtt://127.0.0.1:1"]}).enroll("buyer", ["city"])
    assert cli("receipts", config, "--totals").out == "since,until,payer,payee,count,amount\n"
    january, february = (datetime(2027, month, 1, tzinfo=UTC).timestamp() for month in (1, 2))
    with closing(Store.open(config.with_suffix(".db"))) as store:
        for time, party, count, price in (
            (january - 0.001, "a", 1, 7_000_000),
            (january, "a", 1, 100_000),
            (february - 0.001, "a", 1, 200_001),
            (january + 1, "b", 20_000, 10**15),
            (february, "c", 1, 1),
        ):
            Ledger(store, Host()).receipt(1, party, "id", "noise", range(count), price, time=time)
        store.commit()
    period = "--since", "2027-01-01", "--until", "2027-02-01T01:00+01:00"
    assert cli("receipts", config, "--totals", *period).out.splitlines()[1:] == [
        "2027-01-01T00:00:00+00:00,2027-02-01T00:00:00+00:00,city,a,2,0.300001",
        "2027-01-01T00:00:00+00:00,2027-02-01T00:00:00+00:00,city,b,20000,20000000000000",
    ]
    assert [row["payee"] for row in cli_json("receipts", config, *period)] == ["a", "a", *["b"] * 318]
    first, *_ = cli_json("receipts", config, "--totals")
    assert first == {"since": None, "until": None, "payer": "city", "payee": "a", "count": 3, "amount": "7.300001"}
    assert "not a date" in cli("receipts", config, "--since", "01/02/2027", ok=False).err
    assert "after --since" in cli("receipts", config, "--since", "2027-01-01", "--until", "2027-01-01", ok=False).err
