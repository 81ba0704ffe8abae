"""What tests need to run sites: in virtual time, or as real processes on loopback."""

import asyncio
import contextlib
import functools
import inspect
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from hushmatch.agents.runtime.facade import runner_of
from hushmatch.agents.site import Site
from hushmatch.broker.embedded import free_port
from hushmatch.lab.testbed import MemorySite
from hushmatch.lab.testbed.virtual_time import run_virtual

ROOT = Path(__file__).resolve().parents[1]
HUSHMATCH = [sys.executable, "-m", "hushmatch.cli"]
HERE = (0.2, 0.7)
HUB = "10.213.0.1"  # This is the first of the network namespaces.
INF = float("inf")


def virtual(test):
    """Run an async test in virtual time. Its first argument is a seeded site in memory, with 1 ms links."""

    async def main(*arguments, **named):
        async with MemorySite(seed=1) as site:
            site.broker.fate = lambda *_: [0.001]
            await test(site, *arguments, **named)

    @functools.wraps(test)
    def run(*arguments, **named):
        run_virtual(main(*arguments, **named))

    signature = inspect.signature(test)
    del run.__wrapped__
    run.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
    return run


def now():
    return asyncio.get_running_loop().time()


async def echo(task):
    return task


async def take(deliveries, count):
    async with contextlib.aclosing(deliveries):
        return [await anext(deliveries) for _ in range(count)]


async def timed_offloads(device, seconds):
    times, until = [], now() + seconds
    while (began := now()) < until:
        await device.offload("echo", b"", HERE)
        times.append(now() - began)
        await asyncio.sleep(0.1)
    return times


async def replace_key(site, role, name=None):
    await site.stop(name := name or role)
    site.site.revoke([name])
    site.site.enroll(role, [name])
    del site.machines[name]


def driver(agent):
    return runner_of(agent).started()


def counters(agent):
    return driver(agent).services.out.counters


def ledger(agent):
    return driver(agent).services.ledger


def chain(coordinator):
    return driver(coordinator).parts.coordination.rounds.chain


def around(owner, name, wrapper):
    """Replace one object's public method with `wrapper(original, *arguments)`."""
    assert not name.startswith("_")
    setattr(owner, name, functools.partial(wrapper, getattr(owner, name)))


def on_receiving(agent, kind, wrapper):
    """Have an agent call `wrapper(handle, envelope, message)` for each message of a kind, in place of handling it."""
    handlers = driver(agent).handlers[kind]

    def handle(envelope, message):
        for handler in handlers:
            handler(envelope, message)

    driver(agent).handlers[kind] = [functools.partial(wrapper, handle)]


def on_sending(agent, kind, change):
    """Have an agent send `change(message)` in place of each sealed message of a kind, or nothing if that is None."""

    def changed(send, peer, message, *size):
        if sent := change(message) if isinstance(message, kind) else message:
            return send(peer, sent, *size)
        return driver(agent).services.out.path(peer, *size[1:])

    around(driver(agent).services.out, "send", changed)


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


FAULTS = {}


def maybe(step, usual):
    """What a test's policy gives at this step: `usual`, unless `FAULTS` holds another value or an error to raise."""
    if isinstance(fault := FAULTS.get(step, usual), BaseException):
        raise fault
    return fault


def cut_off(site, names):
    site.broker.fate = lambda sender, receiver, *_: [] if sender.name in names or receiver.name in names else [0.001]


def unavailable(reason):
    """Skip the test. CI installs all that tests need, so there it fails instead."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def need(program):
    found = shutil.which(program, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    if not found:
        unavailable(f"{program} is not installed")
    return found


def need_root():
    if os.geteuid():
        unavailable("this test needs root")


def wait_until(holds, seconds=20, what="the condition"):
    deadline = time.monotonic() + seconds
    while not (result := holds()):
        assert time.monotonic() < deadline, f"{what} did not hold within {seconds} s"
        time.sleep(0.05)
    return result


async def eventually(holds, seconds=30):
    """`wait_until` for a test whose own agents must keep running."""
    async with asyncio.timeout(seconds):
        while not holds():
            await asyncio.sleep(0.01)


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def cli(*arguments, ok=True, stdin=b"", cwd=None):
    done = subprocess.run([*HUSHMATCH, *map(str, arguments)], input=stdin, capture_output=True, cwd=cwd, timeout=280)
    done.out, done.err = done.stdout.decode(errors="replace"), done.stderr.decode()
    assert "Traceback" not in done.err, done.err
    assert ok is None or (done.returncode == 0) == ok, done.out + done.err
    return done


def cli_json(*arguments, **options):
    return json.loads(cli(*arguments, "--json", **options).out)


class Processes(contextlib.AbstractContextManager):
    """Starts programs, each in a group of its own, and ends exactly those."""

    def __init__(self, folder):
        self.folder, self.started = folder, []

    def start(self, *command, **options):
        log = self.folder / f"process-{len(self.started)}.log"
        with log.open("wb") as output:
            options = {"cwd": self.folder, "stdout": output, "stderr": output, "stdin": subprocess.DEVNULL} | options
            process = subprocess.Popen(list(map(str, command)), start_new_session=True, **options)
        process.log = log
        self.started.append(process)
        return process

    def hushmatch(self, *arguments):
        return self.start(*HUSHMATCH, *arguments)

    def shell(self, commands):
        """Run commands from the docs, with free ports on loopback in place of the addresses that they name."""
        ports = {}
        commands = re.sub(
            r"\b(888[34]|1883|[89]750|8760)\b", lambda port: str(ports.setdefault(port[0], free_port())), commands
        )
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        script = re.sub(r"\w+\.example\.org", "127.0.0.1", commands)
        return self.start("bash", "-euxo", "pipefail", "-c", script, env=os.environ | {"PATH": path})

    def site(self, *options, scheme="mqtt", interval=0.02, name="site"):
        """A new site whose Mosquitto is running."""
        cli(
            "init",
            self.folder / name,
            "--broker",
            f"{scheme}://127.0.0.1:{free_port()}",
            "--round-interval",
            interval,
            *options,
        )
        site = Site(self.folder / name)
        site.process = self.broker(site)
        return site

    def broker(self, site):
        need("mosquitto")
        process = self.hushmatch("broker", site.folder)
        wait_until(lambda: all(listening(a.port) for a in site.config.broker.addresses), what="Mosquitto's listening")
        return process

    def mosquitto(self, *lines):
        """Somebody else's Mosquitto. Returns its port."""
        config = self.folder / f"mosquitto-{(port := free_port())}.conf"
        config.write_text("\n".join(["user root", f"listener {port} 127.0.0.1", *lines, ""]))
        self.start(need("mosquitto"), "-c", config)
        wait_until(lambda: listening(port))
        return port

    def kill(self, process):
        if not getattr(process, "ended", False):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        process.ended = True
        process.wait()

    def __exit__(self, kind, error, traceback):
        for process in self.started:
            self.kill(process)
            print(process.args, process.log.read_text(errors="replace")[-1500:])
