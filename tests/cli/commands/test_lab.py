import asyncio
import csv
import json

import numpy as np
import pytest
from distributed import LocalCluster
from rig import (
    HERE,
    ROOT,
    cli,
    cli_json,
    counters,
    driver,
    echo,
    take,
    virtual,
)

from hushmatch.lab.worlds.generate import market_world, offload_world

EXAMPLES = ROOT / "examples"


@pytest.fixture
def fleet(tmp_path):
    world = offload_world(1, 3, side=8)
    grids = world.means.T.reshape(2, 3, 8, 8).tolist()
    servers = [
        {"name": f"s{n}", "supplier": f"v{n}", "price": grids[0][n], "reliability": grids[1][n]} for n in range(3)
    ]
    (path := tmp_path / "fleet.json").write_text(json.dumps({"kind": "offload", "servers": servers}))
    return path


@pytest.fixture
def market(tmp_path):
    world = market_world(1, 3, 6)
    fields = {"kind": "market", "quality": world.quality.tolist(), "seller_preferences": world.preferences}
    (path := tmp_path / "market.json").write_text(json.dumps(fields))
    return path


def rows(path):
    return list(csv.reader(path.read_text().splitlines()))


def test_the_reported_reward_follows_from_the_trace_and_repeats_by_seed(fleet, market, tmp_path):
    trace = tmp_path / "trace.csv"
    report = cli_json("simulate", fleet, fleet, "--rounds", 3000, "--seed", 4, "--trace", trace)
    header, *requests = rows(trace)
    servers = {server["name"]: server for server in json.loads(fleet.read_text())["servers"]}
    earned = [
        sum(servers[s][aim][int(8 * float(x1))][int(8 * float(x2))] for aim in ("price", "reliability")) / 2
        for _, x1, x2, s in requests
    ]
    assert (header, requests[0][0], requests[-1][0]) == (["round", "x1", "x2", "server"], "1", "6000")
    assert report["reward"] == pytest.approx(np.mean(earned))
    assert (
        report
        == cli_json("simulate", fleet, fleet, "--rounds", 3000, "--seed", 4)
        != cli_json("simulate", fleet, fleet, "--rounds", 3000)
    )

    report = cli_json("simulate", market, "--rounds", 200, "--trace", trace)
    header, *matches = rows(trace)
    quality = json.loads(market.read_text())["quality"]
    assert (header, len(matches), report["epsilon_per_score"]) == (["round", "task", "seller"], 600, 1)
    assert report["reward"] == pytest.approx(np.mean([quality[int(task)][int(seller)] for _, task, seller in matches]))


def test_names_from_a_log_stay_text_in_a_trace(tmp_path):
    (log := tmp_path / "log.csv").write_text("task,seller,quality\n=1+1,-5,1\n")
    cli("simulate", log, "--rounds", 1, "--trace", tmp_path / "trace.csv")
    assert rows(tmp_path / "trace.csv")[1] == ["1", "'=1+1", "-5"]
    assert "inputs" in cli("simulate", log, "--trace", log, ok=False).err


def test_policies_and_epsilons_compare_in_one_table_and_plot(fleet, market, tmp_path):
    policies = "default,epco,epco-sampled,moc-mab,p-ucb1,s-ucb1,random"
    table = cli(
        "simulate",
        fleet,
        "--policy",
        policies,
        "--epsilon",
        "1,4",
        "--rounds",
        500,
        "--runs",
        2,
        "--plot",
        tmp_path / "plot.png",
    ).out
    assert (
        sum(line.split()[0] in policies.split(",") for line in table.splitlines() if line) == 14
        and "unbounded" in table
    )
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert "no policy 'epco' for this market" in cli("simulate", market, "--policy", "epco", ok=False).err
    assert "all markets" in cli("simulate", market, fleet, ok=False).err


def test_a_dask_cluster_gives_the_same_results_as_local_cores(market):
    arguments = ("simulate", market, "--policy", "default,ucb", "--rounds", 300, "--runs", 3)
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        assert cli_json(*arguments, "--dask", cluster.scheduler_address) == cli_json(*arguments)
        assert cluster.scheduler.n_tasks > 0


@pytest.mark.parametrize(
    ("paper", "policy", "figures"),
    [
        ("epco", "own_policies:BestOverall", ["figure-3", "figure-4", "figure-5", "figure-6", "share-by"]),
        ("dps-cb", "own_policies:Greedy", ["cumulati", "pessimal", "rank-dis", "share-by", "task-opt"]),
    ],
)
def test_reproduce_draws_every_figure_with_an_own_policy_added(tmp_path, paper, policy, figures):
    report = cli_json(
        "reproduce", paper, "--out", tmp_path, "--rounds", 120, "--runs", 2, "--policy", policy, cwd=EXAMPLES
    )
    pictures = sorted(tmp_path.glob("*.png"))
    assert [picture.name[:8] for picture in pictures] == figures
    assert all(
        {paper, "default", policy} <= {row[1].split(",")[0] for row in rows(p.with_suffix(".csv"))} for p in pictures
    )
    assert (tmp_path / "report.html").read_text().count("<img") == 5
    assert ("delta_stability" in report["results"][0]) == (paper == "dps-cb")


def test_an_own_policy_learns_in_the_simulator(fleet, market):
    assert (
        cli_json("simulate", fleet, "--policy", "own_policies:BestOverall", "--rounds", 20_000, cwd=EXAMPLES)["share"]
        > 0.1
    )
    assert (
        cli_json("simulate", market, "--policy", "own_policies:Greedy", "--rounds", 2000, cwd=EXAMPLES)["share"] > 0.5
    )


@virtual
async def test_an_own_policy_learns_live(site, monkeypatch):
    async def slow(task):
        await asyncio.sleep(5)
        return task

    monkeypatch.syspath_prepend(EXAMPLES)
    manager = await site.manager(policy="own_policies:BestOverall")
    await site.supplier({"work": slow}, "a-slow")
    await site.supplier({"work": echo}, "quick")
    device = await site.device()
    for _ in range(40):
        await asyncio.gather(*(device.offload("work", b"", HERE) for _ in range(20)))
        await asyncio.sleep(5)
    await (newcomer := await site.device()).offload("work", b"")
    order = driver(newcomer).parts.passes.standing("work").order
    assert order.servers[0] == "quick/main" and order.scores[0] > order.scores[1] and counters(manager)["blocks"]

    await site.seller({"noise": lambda task: b"0"}, "a-bad")
    await site.seller({"noise": lambda task: b"1"}, "good")
    deliveries = await take((await site.buyer(policy="own_policies:Greedy")).buy("noise", score=float), 100)
    assert [delivery.seller for delivery in deliveries].count("good") > 70


@pytest.fixture
def tracks(tmp_path):
    """These are latest first, and in degrees."""
    rng = np.random.default_rng(1)
    lines = [f"{600 * n},van-{n % 3},{rng.uniform(40, 41)},{rng.uniform(-75, -74)}" for n in range(600, 0, -1)]
    (path := tmp_path / "tracks.csv").write_text("\n".join(["time,device,lat,lon", *lines]))
    return path


def test_a_fleets_shares_follow_from_its_trace_and_repeat_by_seed(fleet, tracks, tmp_path):
    trace = tmp_path / "trace.csv"
    command = ["simulate", fleet, "--tracks", tracks, "--psi", 0.2, "--epsilon", 1]
    report = cli_json(*command, "--trace", trace)
    header, *requests = rows(trace)
    assert (header, [int(row[0]) for row in requests]) == (["round", "x1", "x2", "server"], list(range(1, 601)))
    places = np.array([row[1:3] for row in requests], float)
    degrees = np.array([row[2:] for row in rows(tracks)[:0:-1]], float)
    assert places == pytest.approx((degrees - degrees.min(axis=0)) / np.ptp(degrees, axis=0))
    rewards = offload_world(1, 3, side=8).rewards(0.2)[np.minimum(8 * places, 7).astype(int) @ [8, 1]]
    got = rewards[np.arange(600), [int(row[3][1:]) for row in requests]].mean()
    gain = rewards.max(axis=1).mean() - rewards.mean()
    assert report["share_of_perfect"] == pytest.approx((got - rewards.mean()) / gain)
    assert report["share_of_best_fixed_server"] == pytest.approx((rewards.mean(axis=0).max() - rewards.mean()) / gain)
    assert (report["route"], report["epsilon_spent"]) == ("direct", 10)
    assert cli_json(*command) == report != cli_json(*command, "--seed", 1) | {"seed": 0}
    hub = cli_json(*command, "--route", "hub", "--daily-budget", 0)
    assert (hub["route"], hub["epsilon_spent"]) == ("hub", 0)


def test_tracks_can_follow_a_log_with_as_many_features(tracks, tmp_path):
    (log := tmp_path / "log.csv").write_text("x1,server,price\n0.1,a,1\n0.9,a,0\n0.1,b,0\n0.9,b,1\n")
    assert "needs 1 column of numbers" in cli("simulate", log, "--tracks", tracks, ok=False).err
    tracks.write_text("\n".join(",".join(row[:3]) for row in rows(tracks)))
    assert cli_json("simulate", log, "--tracks", tracks)["share_of_perfect"] > 0.8


def test_options_that_do_not_apply_to_tracks_are_refused(fleet, market, tracks):
    for arguments, message in (
        ([fleet, "--route", "hub"], "only with --tracks"),
        ([fleet, "--daily-budget", 0], "only with --tracks"),
        ([fleet, "--tracks", tracks, "--rounds", 5], "does not apply"),
        ([fleet, "--tracks", tracks, "--epsilon", "1,2"], "one offloading world"),
        ([fleet, "--tracks", tracks, "--policy", "epco"], "no standing pass"),
        ([fleet, "--tracks", tracks, "--daily-budget", "nan"], "--daily-budget"),
        ([fleet, "--tracks", tracks, "--trace", tracks], "must exist"),
        ([market, "--tracks", tracks], "one offloading world"),
    ):
        assert message in cli("simulate", *arguments, ok=False).err
