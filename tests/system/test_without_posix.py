"""Devices, buyers, sellers and the lab use nothing that Windows lacks. This is no test on Windows itself."""

import asyncio
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from rig import wait_until

from hushmatch.agents import Device
from hushmatch.agents.runtime import event_loop
from hushmatch.agents.site import Site
from hushmatch.protocol.errors import HushmatchError

WITHOUT_POSIX = [sys.executable, Path(__file__).with_name("without_posix.py")]

PROGRAM = """
import sys
from hushmatch.agents import Buyer, Device, Task

with Device(sys.argv[1]) as device, Buyer(sys.argv[2]) as buyer:
    print(device.offload("echo", "offloaded", (0.2, 0.7)).data)
    print(device.collect(device.submit("echo", "stored")).data)
    print(next(iter(buyer.buy(Task("noise"), score=lambda data: 1))).data)
"""


def run(*arguments, ok=True, stdin=b""):
    done = subprocess.run([*WITHOUT_POSIX, *map(str, arguments)], input=stdin, capture_output=True, timeout=200)
    text = (done.stdout + done.stderr).decode(errors="replace")
    assert (done.returncode == 0) == ok and "Traceback" not in text, text
    return text


def test_a_device_a_buyer_and_a_seller_work_and_stop_on_a_signal(processes):
    site = processes.site(scheme="mqtts")
    [supplier] = site.enroll("supplier", ["acme"], {"handlers": {"echo": "copy:copy"}})
    [seller] = site.enroll("seller", ["phone"], {"collectors": {"noise": "sensor:read"}})
    [device], [buyer] = site.enroll("device", ["pi"], {"log": "pi.csv"}), site.enroll("buyer", ["city"])
    seller.with_name("sensor.py").write_text("def read(task):\n    return 'bought'\n")
    (program := processes.folder / "program.py").write_text(PROGRAM)
    processes.hushmatch("run", site.path("manager"), site.path("platform"), supplier)
    selling = processes.start(*WITHOUT_POSIX, "run", seller)

    assert run(program, device, buyer).split() == ["offloaded", "stored", "bought"]
    assert "hello" in run("offload", device, "echo", stdin=b"hello")
    assert "today" in run("budget", device) and "round trip" in run("doctor", device)
    assert "already running" in run("run", seller, ok=False)
    selling.send_signal(signal.SIGINT)
    assert selling.wait(30) == 0


def test_a_second_program_waits_its_turn_for_a_device(processes):
    site = processes.site()
    [device] = site.enroll("device", ["pi"])
    first = processes.start(*WITHOUT_POSIX, "run", device)
    wait_until(lambda: "is running" in first.log.read_text())
    second = processes.start(*WITHOUT_POSIX, "submit", device, "echo")
    with pytest.raises(subprocess.TimeoutExpired):
        second.wait(3)
    first.terminate()
    assert second.wait(30) == 0


def test_the_lab_works(tmp_path):
    (log := tmp_path / "log.csv").write_text("x1,supplier,server,reliability\n0.1,v,a,1\n0.9,w,b,0\n")
    assert "default" in run("simulate", log, "--rounds", 200)
    run("audit", "faults", "--seeds", 1)
    assert '"offloads"' in run("demo", "--seconds", 8, "--json")


def test_what_cannot_work_says_why(tmp_path):
    run("init", tmp_path / "site", "--broker", "mqtts://127.0.0.1:8883")
    run("enroll", tmp_path / "site", "seller", "phone", "--collector", "load=cat")
    assert "commands need Linux or macOS" in run("run", tmp_path / "site/agents/phone.toml", ok=False)
    assert "needs Linux or macOS" in run("broker", tmp_path / "site", ok=False)


async def test_an_agent_names_the_loop_that_it_needs(tmp_path, monkeypatch):
    monkeypatch.setattr(event_loop, "BaseProactorEventLoop", type(asyncio.get_running_loop()))
    [config] = Site.create(tmp_path / "site", {"urls": ["mqtt://127.0.0.1:1"]}).enroll("device", ["pi"])
    with pytest.raises(HushmatchError, match="SelectorEventLoop"):
        await Device(config).__aenter__()
