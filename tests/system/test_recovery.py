"""Backups, restores, standbys and pruning, with real processes and Mosquitto."""

import shutil
import subprocess
import sys
from contextlib import closing

import pytest
from rig import cli, cli_json, wait_until

from hushmatch.agents.config.file import load_config
from hushmatch.agents.runtime.round_log import RoundLog
from hushmatch.agents.runtime.store import Store
from hushmatch.agents.site import Site

BUYING = """
import sys
from hushmatch.agents import Buyer
with Buyer(sys.argv[1]) as buyer:
    for delivery in buyer.buy("noise"):
        print("bought", flush=True)
"""


def moved_out(processes, config):
    (home := processes.folder / "machines" / config.stem).mkdir(parents=True)
    return shutil.copy(config, home)


def trade(processes, site):
    """Members on machines of their own. Returns a function that waits for more deliveries."""
    [seller] = site.enroll("seller", ["phone"], {"collectors": {"noise": ["echo", "1"]}})
    [supplier] = site.enroll("supplier", ["acme"], {"handlers": {"echo": ["cat"]}})
    processes.hushmatch("run", moved_out(processes, seller), moved_out(processes, supplier))
    buyer = processes.start(sys.executable, "-c", BUYING, moved_out(processes, *site.enroll("buyer", ["city"])))

    def buys(count=5):
        goal = buyer.log.read_text().count("bought") + count
        wait_until(lambda: buyer.log.read_text().count("bought") >= goal, 60, "trading")

    return buys


def coordinate(processes, site):
    return processes.hushmatch("run", site.path("manager"), site.path("platform"))


def offloads(config):
    return cli("offload", config, "echo", "--deadline", 5, stdin=b"hello", ok=None).out == "hello"


def span(config):
    with closing(Store.inspect(load_config(config).store)) as store:
        return RoundLog(store).span()


@pytest.mark.parametrize(("scheme", "in_the_folder"), [("mqtts", True), ("mqtt", False)])
def test_a_lost_server_comes_back_elsewhere_and_the_revoked_stay_revoked(processes, scheme, in_the_folder):
    site, backup = processes.site(scheme=scheme), processes.folder / "backup"
    running, buys = coordinate(processes, site), trade(processes, site)
    good, first, second = (moved_out(processes, path) for path in site.enroll("device", ["good", "first", "second"]))
    buys()
    cli("backup", site.folder, backup)
    late = moved_out(processes, *site.enroll("device", ["late"]))
    cli("revoke", site.folder, "first")
    buys(100)
    assert "broker" in cli("restore", backup, site.folder, ok=False).err
    processes.kill(site.process)
    assert "stop the site's coordinators" in cli("restore", backup, site.folder, ok=False).err
    processes.kill(running)
    shutil.rmtree(site.folder)

    cli("restore", backup, processes.folder / "new")
    site = Site(processes.folder / "new")
    cli("revoke", site.folder, "second")
    processes.broker(site)
    if in_the_folder:
        coordinate(processes, site)
    else:
        shutil.copytree(site.folder / "agents", away := processes.folder / "away" / "agents")
        processes.hushmatch("run", away / "manager.toml", away / "platform.toml")
        wait_until(lambda: "hushmatch refresh" in cli("status", site.folder, ok=None).out, 60)
        cli("refresh", site.folder)
        shutil.copy(site.folder / "revocations", away.parent)
    buys()
    wait_until(lambda: {agent.file for agent in site.register() if agent.revoked} == {"first", "second"})
    cli("readmit", site.folder, late)
    assert [offloads(device) for device in (good, late, first, second)] == [True, True, False, False]
    assert cli_json("status", site.folder)["warnings"] == []
    if in_the_folder:
        [_, platform] = cli_json("audit", "rounds", site.folder)["logs"]
        assert "a gap before term" in platform["gaps"][0]


def test_a_standby_runs_from_its_file_alone_and_its_log_is_audited_pruned_and_backed_up(processes):
    site = processes.site(scheme="mqtts")
    running, buys = coordinate(processes, site), trade(processes, site)
    cli("enroll", site.folder, "manager", "far", "--standby")
    cli("enroll", site.folder, "platform", "near", "--standby")
    standbys = processes.hushmatch("run", far := moved_out(processes, site.path("far")), site.path("near"))
    wait_until(lambda: cli("status", site.folder, ok=None).out.count("stands by") == 2, 60)
    assert {check["verdict"] for check in cli_json("doctor", far)["checks"]} == {"ok"}
    buys(20)
    processes.kill(running)
    buys(20)
    assert offloads(*site.enroll("device", ["pi"])) and "revocations" not in standbys.log.read_text()
    cli("prune", site.folder, "--keep", 3)
    logs = {log["coordinator"]: log for log in cli_json("audit", "rounds", site.folder)["logs"]}
    assert logs.keys() == {"manager", "platform", "near"} and logs["near"]["pruned_by"] == "site"
    assert span(site.path("platform")) == (logs["platform"]["last_round"] - 2, logs["platform"]["last_round"])
    assert span(site.path("near"))[0] == logs["near"]["first_round"]
    assert "no store for far," in cli("backup", site.folder, processes.folder / "backup").out


def test_audits_prunes_and_backups_agree_with_a_platform_that_prunes_itself(processes):
    site = processes.site(interval=0)
    config = site.path("platform")
    config.write_text(config.read_text().replace("keep_rounds_days = 30", "keep_rounds_days = 0.00003"))
    running = processes.hushmatch("run", config)
    buys = trade(processes, site)
    buys()
    wait_until(lambda: span(config)[0] > 1)
    assert "pruned by the coordinator, with no audit" in cli("audit", "rounds", site.folder).out
    for number in range(3):
        cli("prune", site.folder, "--keep", 50)
        cli("backup", site.folder, processes.folder / "backup")
        cli("restore", processes.folder / "backup", copy := processes.folder / f"copy-{number}")
        for folder in (site.folder, copy):
            assert cli_json("audit", "rounds", folder)["logs"][1]["first_round"] > 1
    buys()
    assert "cannot" not in running.log.read_text()


def test_a_platform_goes_on_from_a_plain_copy_or_from_the_operators_word(processes):
    site = processes.site(interval=0)
    running, buys = processes.hushmatch("run", site.path("platform")), trade(processes, site)
    buys()
    running.terminate()
    running.wait()
    older = shutil.copy2(store := site.folder / "agents/platform.db", processes.folder / "older")
    running = processes.hushmatch("run", site.path("platform"))
    buys(700)
    processes.kill(running)
    shutil.copy2(older, store)
    running = processes.hushmatch("run", site.path("platform"))
    buys()
    assert "its old journal" in running.log.read_text() and cli_json("audit", "rounds", site.folder)["logs"][1]["gaps"]
    processes.kill(running)
    store.unlink()
    assert "the store is gone" in cli("doctor", site.path("platform"), ok=False).out
    subprocess.run(cli("run", site.path("platform"), ok=False).err.rpartition("run: ")[2], shell=True, check=True)
    processes.hushmatch("run", site.path("platform"))
    buys()


def test_status_doctor_and_the_log_warn_of_a_disk_that_is_nearly_full(processes):
    site = processes.site()
    nearly_full = (
        "import shutil; shutil.disk_usage = lambda _: (9e9, 0, 1e8); from hushmatch.cli.main import main; main()"
    )
    command = sys.executable, "-c", nearly_full
    running = processes.start(*command, "run", site.path("platform"))
    wait_until(lambda: "platform finds that the disk" in cli("status", site.folder, ok=None).out)
    assert "100 MB free" in running.log.read_text()
    processes.kill(running)
    for arguments in (("status", site.folder), ("doctor", site.path("manager"))):
        assert b"nearly full" in subprocess.run([*command, *arguments], capture_output=True).stdout
