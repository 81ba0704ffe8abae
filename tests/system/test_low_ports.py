"""A hub and an edge on port 443, in a network namespace of their own."""

import re
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from rig import HUSHMATCH, cli, need, need_root, wait_until

from hushmatch.agents.site import Site

NET_BIND_SERVICE = 1 << 10

# Python may be installed where only root can read it, so everything is imported before the user changes.
AS_NOBODY = """
import encodings.idna, encodings.utf_8_sig, fcntl, os, resource, tomllib._re, urllib.request, hushmatch.agents.site
from hushmatch.cli.main import main
os.setuid(65534)
main()
"""


@pytest.fixture
def inside():
    need_root()
    need("mosquitto")
    subprocess.run([ip := need("ip"), "netns", "add", name := f"hushmatch-{secrets.token_hex(3)}"], check=True)
    try:
        subprocess.run([ip, "-n", name, "link", "set", "lo", "up"], check=True)
        yield [ip, "netns", "exec", name]
    finally:
        subprocess.run([ip, "netns", "delete", name])


def setting(unit, key):
    return re.search(f"(?m)^{key}=(.*)", unit)[1].split()


def only(capabilities):
    return ",".join(["-all", *(f"+{name.removeprefix('CAP_').lower()}" for name in capabilities)])


def as_systemd_would(unit):
    """No systemd runs here, so setpriv gives a command of root's the capabilities that its unit names."""
    bounding = only(setting(unit, "CapabilityBoundingSet"))
    return [need("setpriv"), "--no-new-privs", "--inh-caps=-all", f"--bounding-set={bounding}"]


def privileges(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return process.uids().effective != 0, int(re.search(r"CapPrm:\s*(\w+)", status)[1], 16)


@pytest.mark.parametrize("under_its_unit", [False, True])
def test_root_serves_a_hub_and_an_edge_on_low_ports_and_keeps_one_capability(processes, inside, under_its_unit):
    site = Site.create(processes.folder / "site", {"urls": ["wss://127.0.0.1:443"]})
    cli("enroll", site.folder, "supplier", "acme", "--handler", "echo=cat", "--edge", "mqtts://127.0.0.1:444")
    [device] = site.enroll("device", ["pi"], {"direct": True})

    def start(command, *paths):
        launcher = as_systemd_would(cli("service", *paths).out) if under_its_unit else []
        return psutil.Process(processes.start(*inside, *launcher, *HUSHMATCH, command, *paths).pid)

    hub, agents = start("broker", site.folder), start("run", site.path("manager"), site.path("acme"))

    def goes_direct():
        command = [*inside, *HUSHMATCH, "offload", device, "echo", "--verbose"]
        done = subprocess.run(command, input=b"hello", capture_output=True)
        return done.stdout == b"hello" and b"direct" in done.stderr

    wait_until(goes_direct, 90)
    [edge] = [child for child in agents.children() if child.name() == "mosquitto"]
    assert privileges(hub) == privileges(edge) == (True, NET_BIND_SERVICE)


def test_another_user_is_told_how_and_only_a_unit_that_needs_the_capability_has_it(inside):
    with tempfile.TemporaryDirectory() as folder:
        low, high = (
            Site.create(Path(folder, str(port)), {"urls": [f"wss://127.0.0.1:{port}"]}) for port in (443, 8443)
        )
        subprocess.run(["chown", "-R", "nobody", folder], check=True)
        command = [*inside, sys.executable, "-c", AS_NOBODY, "broker", low.folder]
        refused = subprocess.run(command, capture_output=True, text=True, cwd=folder, timeout=60)
        assert "may not listen on port 443" in refused.stderr and "hushmatch service" in refused.stderr
        for key in ("AmbientCapabilities", "CapabilityBoundingSet"):
            assert setting(cli("service", low.folder).out, key) == ["CAP_NET_BIND_SERVICE"]
            assert setting(cli("service", high.folder).out, key) == []
