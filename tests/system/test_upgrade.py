"""What users stored and wrote under the first release still works. That release is read from the git history."""

import asyncio
import gzip
import json
import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from rig import HERE, ROOT, cli, cli_json, listening, need, take, unavailable, wait_until

from hushmatch.agents import Buyer, Device, Manager, Platform, Seller, Supplier, Task
from hushmatch.agents.site import Site
from hushmatch.broker.embedded import free_port

FIRST_RELEASE = "c51ec4d"
PRICED = Task("noise", params={"district": "north"}, price=2, max_spend=60)
WITH_RECEIPTS = ["pi", "sound", "city", "good"]
WITH_BUDGETS = ["pi", "own-key", "sound", "city"]


class Release:
    def __init__(self, folder):
        self.files = folder / "hushmatch"
        self.files.mkdir()
        archive = subprocess.run([need("git"), "archive", FIRST_RELEASE], cwd=ROOT, capture_output=True)
        if archive.returncode:
            unavailable(f"this checkout does not hold commit {FIRST_RELEASE}")
        subprocess.run(["tar", "x", "-C", self.files], input=archive.stdout, check=True)
        (self.files / "__init__.py").touch()  # This keeps Python from taking any module from today's package.
        self.environment = os.environ | {"PYTHONPATH": str(folder), "LD_PRELOAD": ""}  # It needs SQLite 3.35.

    def python(self, *arguments):
        done = subprocess.run([sys.executable, *map(str, arguments)], env=self.environment, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()

    def cli(self, *arguments):
        return self.python("-m", "hushmatch.cli", *arguments)

    def blocks(self, page, language):
        return re.findall(rf"(?s)(?<!<!-- not run -->\n)```{language}\n(.*?)```", (self.files / page).read_text())


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    release = Release(tmp_path_factory.mktemp("release"))
    assert release.python("-c", "import hushmatch.agents as a; print(a.__file__)").startswith(str(release.files))
    return release


def old_site(release, processes):
    """A TLS site on which the first release has offloaded and traded. Returns the site, and what its buyer saw."""
    folder, port = processes.folder / "site", free_port()
    release.cli("init", folder, "--broker", f"mqtts://127.0.0.1:{port}", "--round-interval", 0)
    release.cli("request", "own-key", "--folder", folder / "agents")
    # At ε = 100 the noise is too small to change what is learned.
    release.cli("enroll", folder, "supplier", "a-broken", "sound", "--epsilon", 100)
    release.cli("enroll", folder, "buyer", "city", "--epsilon", 100)
    release.cli("enroll", folder, "seller", "a-bad", "good")
    release.cli("enroll", folder, "device", "pi", "stolen")
    release.cli("enroll", folder, "device", "own-key", "--request", folder / "agents/own-key.request")
    release.cli("revoke", folder, "stolen")
    need("mosquitto")
    broker = processes.start(sys.executable, "-m", "hushmatch.cli", "broker", folder, env=release.environment)
    wait_until(lambda: listening(port))
    seen = json.loads(release.python(Path(__file__).with_name("first_release.py"), folder / "agents"))
    release.cli("prune", folder, "--keep", 100)
    processes.kill(broker)
    return Site(folder), seen


def learned(site):
    rows = []
    for name, shelf in (("manager", "policies"), ("city", "pairs default"), ("sound", "blocks")):
        with closing(sqlite3.connect(site.path(name).with_suffix(".db"))) as database:
            rows.append(database.execute("SELECT key, value FROM state WHERE shelf = ?", [shelf]).fetchall())
    return rows


def accounts(run, site):
    budgets = {name: json.loads(run("budget", site.path(name), "--json")) for name in WITH_BUDGETS}
    figures = ("releases", "epsilon_today", "epsilon_lifetime", "epsilon_per_secret", "recent")
    return {
        "budgets": {name: {figure: budget[figure] for figure in figures} for name, budget in budgets.items()},
        "receipts": {name: run("receipts", site.path(name)).splitlines() for name in WITH_RECEIPTS},
        "logs": [
            (log["first_round"], log["last_round"])
            for log in json.loads(run("audit", "rounds", site.folder, "--json"))["logs"]
        ],
    }


async def test_a_site_of_the_first_release_opens_whole_and_carries_on(release, processes):
    site, seen = old_site(release, processes)
    before, learned_before = accounts(release.cli, site), learned(site)
    assert all(len(rows) > 1 for rows in before["receipts"].values()) and all(learned_before[:2])
    assert before["budgets"]["pi"]["epsilon_lifetime"] == 3 and before["logs"][1][0] > 1
    processes.broker(site)
    async with Manager(site.path("manager")), Buyer(site.path("city")), Supplier(site.path("sound"), {"work": bytes}):
        pass
    assert learned(site) == learned_before
    assert accounts(lambda *arguments: cli(*arguments).out, site) == before

    collectors = dict.fromkeys(["quality", "noise"], lambda task: b"1")
    async with (
        Manager(site.path("manager")),
        Platform(site.path("platform")),
        Supplier(site.path("a-broken"), {"work": bytes}),
        Supplier(site.path("sound"), {"work": bytes}),
        Seller(site.path("a-bad"), {"quality": lambda task: b"0"}),
        Seller(site.path("good"), collectors),
        Device(site.path("pi")) as device,
        Device(site.path("own-key")) as other,
        Buyer(site.path("city")) as buyer,
    ):
        assert [delivery.id for delivery in buyer.interrupted()] == [seen["in hand"]]
        await buyer.rate(seen["in hand"], 1)
        assert buyer.ratings("quality")[0].seller == "good"
        rest = [delivery async for delivery in buyer.buy(PRICED)]
        assert len({*seen["consumed"], seen["in hand"], *(delivery.id for delivery in rest)}) == 30 == len(rest) + 6
        assert sum(delivery.round <= before["logs"][1][1] for delivery in rest) >= 3
        assert buyer.spent(PRICED) == 60
        assert {delivery.seller for delivery in await take(buyer.buy("quality"), 30)} == {"good"}

        results = [await pi.offload("work", b"again", HERE) for pi in (device, other) for _ in range(10)]
        assert {(result.data, result.supplier) for result in results} == {(b"again", "sound")}
        assert device.epsilon_spent == other.epsilon_spent == 3
    refusal = await asyncio.to_thread(cli, "offload", site.path("stolen"), "work", "--deadline", 1, ok=False)
    assert "BrokerUnreachable" in refusal.err
    logs = cli_json("audit", "rounds", site.folder)["logs"]
    assert all(
        (log["first_round"], log["last_round"] > last) == (first, True)
        for log, (first, last) in zip(logs, before["logs"], strict=True)
    )


def test_its_readme_still_runs(release, processes):
    [commands], [program] = release.blocks("README.md", "sh"), release.blocks("README.md", "python")
    (processes.folder / "program.py").write_text(program)
    shell = processes.shell(commands + "python program.py")
    assert shell.wait(60) == 0
    assert "\nhello\n" in (output := shell.log.read_text()) and "acme 1.0 3.0" in output
    assert output.count("phone-1 b'") == 3


def test_its_examples_still_run(release, processes):
    site, examples = processes.site(), release.files / "examples"
    for role, name in (("supplier", "acme"), ("device", "pi-1"), ("seller", "phone-1"), ("buyer", "city")):
        site.enroll(role, [name])
    site.enroll("buyer", ["town"])

    def example(script, name, *rest):
        return processes.start(sys.executable, examples / script, site.path(name), *rest)

    (file := processes.folder / "notes.txt").write_text("hello " * 1000)
    finishing = [example("offload_a_file.py", "pi-1", file), example("buy_readings.py", "city")]
    example("supply.py", "acme")
    example("sell_readings.py", "phone-1")
    for name, policy in (("manager", "BestOverall"), ("town", "Greedy")):
        text = site.path(name).read_text().replace('policy = "default"', f'policy = "own_policies:{policy}"')
        site.path(name).with_name(f"{name}-own.toml").write_text(text)
    (site.folder / "agents/own_policies.py").write_text((examples / "own_policies.py").read_text())
    processes.hushmatch("run", site.folder / "agents/manager-own.toml", site.path("platform"))
    assert [process.wait(60) for process in finishing] == [0, 0]
    assert gzip.decompress(file.with_name("notes.txt.gz").read_bytes()) == file.read_bytes()
    again = processes.start(sys.executable, examples / "buy_readings.py", site.folder / "agents/town-own.toml")
    assert again.wait(60) == 0
    assert [buyer.log.read_text().count("from phone-1") for buyer in (finishing[1], again)] == [5, 5]

    (processes.folder / "test_your_code.py").write_text((examples / "test_your_code.py").read_text())
    (processes.folder / "test_from_the_sdk_page.py").write_text(
        "import gzip, pytest\n" + release.blocks("docs/sdk.md", "python")[-1]
    )
    tests = processes.start(sys.executable, "-m", "pytest", "-q", "-k", "test_a_handler")
    assert tests.wait(60) == 0 and "2 passed" in tests.log.read_text()


async def test_the_programs_on_its_sdk_page_still_run(release, processes, monkeypatch):
    """The page shows each role's block on its own. Here they run side by side, as they would on four machines."""
    imports, offloading, trading, _ = release.blocks("docs/sdk.md", "python")
    supplying, device, selling, buying = [*offloading.split("\n\n"), *trading.split("\n\n", 1)]
    site = processes.site()
    for role, name in (("supplier", "acme"), ("device", "pi-7"), ("seller", "phone-3"), ("buyer", "city")):
        site.enroll(role, [name])
    monkeypatch.chdir(site.folder / "agents")
    recorded = asyncio.Queue()

    async def record(task):
        recorded.put_nowait(task)
        return b"0.5"

    names = {"thumbnail": bytes.upper, "jpeg": b"jpeg", "record": record, "sniff": record, "rate": float}
    names |= {"districts": ["north", "south"]}
    exec(imports, names)

    def program(block):
        exec("async def program():\n global result\n" + re.sub(r"(?m)^", " ", block), names)
        return asyncio.create_task(names["program"]())

    # The page's first loop never ends, and its seller asks for a price that only the second loop pays.
    first_loop, second_loop = buying.split("\n\n")
    async with Manager("manager.toml"), Platform("platform.toml"):
        running = [program(supplying), program(selling), program(first_loop.splitlines()[0] + "\n" + second_loop)]
        await program(device)
        assert (names["result"].data, names["result"].supplier) == (b"JPEG", "acme")
        assert {(await recorded.get()).params["district"] for _ in range(2)} == {"north", "south"}
        for task in running[1:]:
            task.cancel()
        await asyncio.wait(running[1:])
        running += [program(selling.replace("min_price=2", "min_price=0")), program(first_loop)]
        assert [(await recorded.get()).params for _ in range(20)] == [{}] * 20
        for task in running:
            task.cancel()
        ends = await asyncio.gather(*running, return_exceptions=True)
    assert all(isinstance(end, asyncio.CancelledError) for end in ends)


def test_an_agent_of_either_release_is_told_to_upgrade_by_a_coordinator_of_the_other(release, processes):
    site = processes.site()
    [old, new] = site.enroll("supplier", ["old", "new"], {"handlers": {"echo": ["cat"]}})
    for config in (old, new):  # The first release's suppliers had neither features nor keep_ keys.
        config.write_text(re.sub(r"(?m)^features = (.*\]$|\[\n(.*\n)*?\]$)|^keep_.*", "", config.read_text()))
    site.path("manager").write_text(re.sub(r"(?m)^keep_rounds_.*", "", site.path("manager").read_text()))

    def first_release(config):
        return processes.start(sys.executable, "-m", "hushmatch.cli", "run", config, env=release.environment)

    manager, running = first_release(site.path("manager")), first_release(old)
    wait_until(lambda: "supplier old joined" in manager.log.read_text())
    assert "does not speak protocol 2; upgrade" in cli("run", new, ok=False).err
    processes.kill(manager)
    processes.hushmatch("run", site.path("manager"))
    for start in (lambda: running, lambda: first_release(old)):
        assert (process := start()).wait(30) == 1 and "does not speak protocol 1; upgrade" in process.log.read_text()
    assert first_release(new).wait(30) == 1
    assert "store format 2 is newer" in processes.started[-1].log.read_text()
