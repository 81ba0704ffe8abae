"""The second implementation, in examples/js."""

import os
import shutil
import subprocess

import pytest
from rig import ROOT, cli, need, take

from hushmatch.agents import Buyer
from hushmatch.broker.embedded import free_port


@pytest.fixture(scope="module")
def js(tmp_path_factory):
    root = tmp_path_factory.mktemp("checkout")
    shutil.copytree(ROOT / "docs", root / "docs")
    folder = shutil.copytree(ROOT / "examples/js", root / "examples/js", ignore=shutil.ignore_patterns("node_modules"))
    subprocess.run([need("npm"), "install", "--no-audit", "--no-fund", "--ignore-scripts"], cwd=folder, check=True)
    return folder


def test_it_agrees_with_the_vectors(js):
    assert subprocess.run([need("npm"), "test"], cwd=js, capture_output=True).returncode == 0


@pytest.mark.parametrize(("role", "options"), [("device", []), ("seller", ["--websocket"])])
def test_it_passes_the_kit(js, role, options):
    assert " 0 failed" in cli("conformance", "agent", role, *options, "--", "node", js / f"{role}.js").out


async def test_it_offloads_and_sells_on_a_python_site(js, processes):
    websocket = f"wss://127.0.0.1:{free_port()}"
    site = processes.site("--broker", websocket, scheme="mqtts")
    [supplier] = site.enroll("supplier", ["acme"], {"handlers": {"echo": ["cat"]}})
    [device] = site.enroll("device", ["pi"], {"context": [0.2, 0.7]})
    [seller] = site.enroll("seller", ["phone"], {"collectors": {"system": ["uname"]}})
    device.write_text(device.read_text().replace(websocket, site.config.broker.urls[0]))
    seller.write_text(seller.read_text().replace(site.config.broker.urls[0], websocket))
    processes.hushmatch("run", site.path("manager"), site.path("platform"), supplier)
    processes.start("node", js / "seller.js", seller)
    task = os.urandom(600_000)
    assert subprocess.check_output(["node", js / "device.js", device, "echo"], input=task) == task
    async with Buyer(site.enroll("buyer", ["city"])[0]) as buyer:
        assert {delivery.data for delivery in await take(buyer.buy("system"), 5)} == {subprocess.check_output("uname")}
    cli("audit", "rounds", site.folder)
