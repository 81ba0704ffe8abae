"""Network namespaces, and a three-node RabbitMQ cluster."""

import contextlib
import os
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from rig import (
    HUB,
    HUSHMATCH,
    cli,
    listening,
    need,
    need_root,
    unavailable,
    wait_until,
)

from hushmatch.agents.site import Site
from hushmatch.broker.embedded import free_port
from hushmatch.broker.files import write_private


@pytest.fixture
def network():
    """Three new namespaces on a bridge inside the first. Nothing in them can reach anything else."""
    need_root()
    names = {host: f"hushmatch-{secrets.token_hex(3)}-{host}" for host in ("hub", "edge", "pi")}

    def ip(host, command):
        subprocess.run([need("ip"), "-n", names[host], *command.split()], check=True)

    with contextlib.ExitStack() as stack:
        for host, name in names.items():
            subprocess.run([need("ip"), "netns", "add", name], check=True)
            stack.callback(subprocess.run, [need("ip"), "netns", "delete", name])
            ip(host, "link set lo up")
        for command in ("link add br0 type bridge", f"addr add {HUB}/24 dev br0", "link set br0 up"):
            ip("hub", command)
        for number, host in enumerate(("edge", "pi"), 2):
            ip("hub", f"link add to-{host} type veth peer name eth0 netns {names[host]}")
            ip("hub", f"link set to-{host} master br0 up")
            ip(host, f"addr add 10.213.0.{number}/24 dev eth0")
            ip(host, "link set eth0 up")
        yield ip, lambda host: [need("ip"), "netns", "exec", names[host], *HUSHMATCH]


@pytest.fixture(params=["Debian's", "4"])
def cluster(processes, request):
    """Three nodes from the generated set-up. They share a port mapper of their own, on loopback."""
    path, epmd_port = os.environ["PATH"], free_port()
    if request.param == "4":
        if not (installed := Path(sys.prefix, "rabbitmq-4")).exists():
            unavailable("RabbitMQ 4 is not installed; run `make rabbitmq-4`")
        scripts, path = installed / "lib/rabbitmq/sbin", f"{installed / 'bin'}{os.pathsep}{path}"
    else:
        need("rabbitmq-server")
        scripts = Path("/usr/lib/rabbitmq/bin")
    cli(
        "init",
        processes.folder / "site",
        "--round-interval",
        0.05,
        *(f"--broker=mqtts://127.0.0.1:{free_port()}" for _ in range(3)),
    )
    site = Site(processes.folder / "site")
    site.add_zone("east", 0.05)
    for zone in site.zones():
        for role in ("device", "supplier", "buyer", "seller"):
            site.enroll(role, [f"{zone}-{role}"], zone=zone)
    processes.start(shutil.which("epmd", path=path), "-port", epmd_port, "-address", "127.0.0.1")
    write_private(processes.folder / ".erlang.cookie", secrets.token_hex(16))
    nodes = []
    for folder in cli("rabbitmq", site.folder).out.split():
        environment = os.environ | {
            "PATH": path,
            "HOME": str(processes.folder),
            "ERL_EPMD_PORT": str(epmd_port),
            "RABBITMQ_CONF_ENV_FILE": f"{folder}/rabbitmq-env.conf",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_MNESIA_BASE": f"{folder}/data",
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_LOG_BASE": f"{folder}/log",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none",
        }
        nodes.append(processes.start(scripts / "rabbitmq-server", env=environment))
        if request.param != "4" or len(nodes) == 3:  # Version 4 starts together, and 3.10 in turn.
            wait_until(lambda: all("startup complete" in node.log.read_text() for node in nodes), 240)
    wait_until(lambda: all(listening(address.port) for address in site.config.broker.addresses))
    return site, nodes
