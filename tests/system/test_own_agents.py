"""Users' own agents as real processes, on real brokers."""

import asyncio
import re
import shutil
import sys

import pytest
from rig import ROOT, cli, cli_json, eventually, wait_until

from hushmatch.agents import Agent, Message

PAGE = (ROOT / "docs/own-agents.md").read_text()
COUNTER = """
from hushmatch.agents import Agent, Message, on

class Tick(Message):
    count: int = 0

class Counter(Agent):
    @on(Tick)
    async def tick(self, tick, sender):
        self.state["count"] = self.state.get("count", 0) + 1
        return Tick(count=self.state["count"])
"""


class Tick(Message):
    count: int = 0


def test_the_page_works_as_written(processes):
    module, program, _, test = re.findall(r"(?s)```python\n(.*?)```", PAGE)
    assert (ROOT / "examples/meters.py").read_text().endswith(module)
    (processes.folder / "meters.py").write_text(module)
    (processes.folder / "test_meters.py").write_text("import pytest\nfrom meters import *\n" + test)
    shutil.copy(ROOT / "examples/ask_the_aggregator.py", processes.folder)
    (processes.folder / "program.py").write_text(program)
    assert processes.shell(re.search(r"(?s)```sh\n(.*?)```", PAGE)[1]).wait(60) == 0

    def output(*arguments):
        process = processes.start(sys.executable, *arguments)
        assert process.wait(60) == 0
        return process.log.read_text()

    wait_until(lambda: "meters=3 mean_load=" in output("program.py"))
    assert "meters=3" in output("ask_the_aggregator.py", "site/agents/desk.toml")
    assert "1 passed" in output("-m", "pytest", "test_meters.py")
    budget = cli("budget", processes.folder / "site/agents/meter-1.toml").out
    assert "agent meter-1: 1 release" in budget and "0.3 of 9" in budget and "at most 57.4%" in budget


async def test_on_a_tls_site_each_ask_counts_once_through_kills_and_revoking_cuts_an_agent_off(processes):
    site = processes.site(scheme="mqtts")
    (processes.folder / "counter.py").write_text(COUNTER)
    cli("enroll", site.folder, "agent", "counter", "--class", "counter:Counter")
    cli("enroll", site.folder, "agent", "probe")
    running, counts = processes.hushmatch("run", site.path("counter")), []

    async def ask():
        while len(counts) < 6000:
            counts.append((await probe.ask("counter", Tick(), Tick)).count)

    async with Agent(site.path("probe")) as probe:
        asks = asyncio.gather(*(ask() for _ in range(20)))
        for goal in (1000, 2000):
            await eventually(lambda goal=goal: len(counts) > goal)
            processes.kill(running)
            running = processes.hushmatch("run", site.path("counter"))
        await eventually(lambda: len(counts) > 3000)
        processes.kill(site.process)
        await asyncio.to_thread(processes.broker, site)
        await asks
    assert sorted(counts) == list(range(1, len(counts) + 1))

    checks = cli_json("doctor", site.path("counter"), cwd=processes.folder)["checks"]
    assert {check["verdict"] for check in checks} == {"ok"}
    status = cli("status", site.folder, ok=False).out
    assert re.search(r"counter +agent +not watched", status) and "0 of 2 agents up" in status
    cli("revoke", site.folder, "agent", "counter")
    assert running.wait(20) == 1 and "has been revoked" in running.log.read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "class: `run` needs one"),
        (["--class", "nowhere:Meter"], "class: cannot import nowhere:Meter"),
        (["--class", "json:JSONDecoder"], "not a subclass of hushmatch.agents.Agent"),
    ],
)
def test_run_names_what_is_wrong_with_a_class(tmp_path, options, message):
    cli("init", site := tmp_path / "site", "--broker", "mqtt://127.0.0.1:1")
    cli("enroll", site, "agent", "meter", *options)
    assert message in cli("run", site / "agents/meter.toml", ok=False).err
