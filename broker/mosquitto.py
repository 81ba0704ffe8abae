"""Mosquitto's config and access rules for a site's hub and for an edge, and running the hub's."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from hushmatch.broker import live_rules, locks, low_ports
from hushmatch.broker.edge import EdgePlan
from hushmatch.broker.settings import Address
from hushmatch.protocol import limits
from hushmatch.protocol.errors import HushmatchError
from hushmatch.protocol.topics import Rights, Topics

INSTALL = "sudo apt install mosquitto (Debian, Raspberry Pi OS), or brew install mosquitto (macOS)"

CAN_RUN = hasattr(signal, "SIGHUP")  # Windows has no way to make it reload.
EDGE_SOCKET = "supplier.sock"

TUNING = f"""\
set_tcp_nodelay true
max_packet_size {limits.MAX_MESSAGE_BYTES + 1024}
max_inflight_messages 0
max_queued_messages 100000
max_queued_bytes {256 * 2**20}
retain_available false
persistence false
"""

TLS_LISTENER = """\
cafile ca.crt
certfile broker.crt
keyfile broker.key
require_certificate true
use_identity_as_username true
"""
CRL = "crlfile revoked.crl\n"


def config(addresses: Sequence[Address]) -> str:
    """File names are relative, so Mosquitto must start in the folder that holds them."""
    text = "# Written by hushmatch, and written again by enroll, revoke and renew. Start Mosquitto in this folder.\n"
    text += TUNING + _admission(all(address.tls for address in addresses))
    for port in dict.fromkeys(address.port for address in addresses):
        here = [address for address in addresses if address.port == port]
        text += _listener(port, here) + (TLS_LISTENER + CRL) * here[0].tls
    if all(address.websocket for address in addresses):  # Mosquitto will not start with WebSocket listeners alone.
        text += "\nlistener 0 local.sock\n"
    return text


def edge_files(plan: EdgePlan) -> dict[str, str]:
    """A device may write to the supplier under its own login, and read only what the supplier sends to that login."""
    text = "per_listener_settings true\nlog_type error\nlog_timestamp false\n" + TUNING
    text += _listener(plan.port, [plan.address]) + _admission(plan.address.tls)
    files = {}
    if plan.address.tls:
        assert plan.tls
        device = replace(plan.topics, role="device", name="%u")
        text += TLS_LISTENER + CRL * bool(plan.crl)
        files = {
            "acl": f"pattern write {device.to(plan.topics.name)}\npattern read {plan.topics.to(device.name)}\n",
            "ca.crt": plan.tls.ca,
            "broker.crt": plan.tls.certificate,
            "broker.key": plan.tls.key,
            "revoked.crl": plan.crl,
        }
    return files | {"mosquitto.conf": f"{text}\nlistener 0 {EDGE_SOCKET}\n{_admission(False)}"}


def interface(addresses: Sequence[Address]) -> str:
    """Where to listen for these addresses of one port: on loopback, or everywhere."""
    if not all(address.loopback for address in addresses):
        return ""
    return "127.0.0.1" if addresses[0].host == "localhost" else addresses[0].host


def _admission(secure: bool) -> str:
    return "allow_anonymous false\nacl_file acl\n" if secure else "allow_anonymous true\n"


def _listener(port: int, here: Sequence[Address]) -> str:
    text = f"\nlistener {port} {interface(here)}".rstrip() + "\n" + "protocol websockets\n" * here[0].websocket
    return text + "socket_domain ipv4\n" * (here[0].websocket and ":" not in here[0].host)


def access_rules(users: Iterable[tuple[str, Topics | Rights]], shared_user: str | None, prefix: str) -> str:
    """Each agent may read its own inbox and its market's rounds, and write only under its own role and name.

    A login that a site's agents share gets the whole prefix, so that enrolling needs no change to the broker.
    """
    rules: dict[str, list[str]] = {shared_user: [f"topic readwrite {prefix}/#"]} if shared_user else {}
    for user, topics in users:
        if user == shared_user:
            continue
        rules.setdefault(user, []).append(f"topic write {topics.publications}")
        rules[user] += [f"topic read {topic}" for topic in topics.subscriptions]
    return "".join(f"user {user}\n" + "\n".join(lines) + "\n\n" for user, lines in rules.items())


def find_program() -> str:
    if program := shutil.which(
        "mosquitto", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/usr/local/sbin"])
    ):
        return program
    raise HushmatchError(f"Mosquitto is not installed. Install it with: {INSTALL}")


def become(folder: Path, pid_file: Path) -> NoReturn:
    """Replace this process with Mosquitto, so that any signal sent to it reaches the broker itself."""
    if not CAN_RUN:
        raise HushmatchError("a site's Mosquitto needs Linux or macOS; on one machine, --embedded will do")
    program, text = find_program(), (folder / "mosquitto.conf").read_text("utf-8")
    plugin = live_rules.find_plugin() if "acl_file" in text and _reads_rules_slowly() else None
    held = os.open(pid_file, os.O_RDWR | os.O_CREAT, 0o644)
    if not locks.lock(held):
        raise HushmatchError(f"this site's broker is already running, as process {pid_file.read_text()}")
    os.ftruncate(held, 0)
    listeners = {int(port): host for port, host in re.findall(r"(?m)^listener ([1-9]\d*) ?(.*)", text)}
    for port in low_ports.among(listeners):
        with contextlib.suppress(OSError):  # Mosquitto reports any other trouble well.
            low_ports.require_allowed(listeners[port], port)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # SIGHUP is ignored until Mosquitto takes it to mean "reload".
    live_rules.forget(folder)
    password = live_rules.new_password(folder) if plugin else ""
    os.write(held, str(os.getpid()).encode())
    os.set_inheritable(held, True)  # The lock lasts as long as the broker, which shows that the id is live.
    if plugin:  # The rules are read only now, since a change that finds no id tells no broker.
        live_rules.prepare(folder, plugin, password)
    os.chdir(folder)
    command = [program, "-c", live_rules.CONFIG if plugin else "mosquitto.conf"]
    if os.geteuid() == 0:
        user, group = hand_over(Path())
        if launcher := low_ports.keeping_capability(user, group, listeners):
            command = launcher + command
        else:
            os.setgroups([])
            os.setgid(group)
            os.setuid(user)
    os.execv(command[0], command)


def running_id(pid_file: Path) -> int | None:
    """The process id of the site's Mosquitto, if it is running."""
    if not (CAN_RUN and pid_file.exists()):
        return None
    import fcntl  # Two that ask at once must not take each other for the broker, so their lock is a shared one.

    with pid_file.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return int(pid) if (pid := file.read()) else None
    return None


def reload(folder: Path, pid_file: Path) -> None:
    """Give the site's Mosquitto, if it is running, its new access rules and certificates."""
    if not (pid := running_id(pid_file)):
        return
    if live_rules.password_file(folder, pid).exists():
        live_rules.update(folder, pid, lambda: os.kill(pid, signal.SIGHUP))
    else:
        os.kill(pid, signal.SIGHUP)


def stalling(folder: Path, pid_file: Path) -> tuple[str, str] | None:
    """What would stall the site's running Mosquitto, and the fix."""
    if not (pid := running_id(pid_file)) or "acl_file" not in (folder / "mosquitto.conf").read_text("utf-8"):
        return None
    is_live = live_rules.password_file(folder, pid).exists()
    file = folder / (live_rules.FILE if is_live else "acl")
    count = len(live_rules.read_rules(file)) if file.exists() else 0
    if count <= 2 * live_rules.SHORT_FILE_LOGINS or not _reads_rules_slowly():
        return None
    commands = "`revoke`, `renew` or `enroll`" + f" of over {live_rules.MOST_ADDED} names" * is_live
    fix = "restart it" if live_rules.find_plugin() else "give it its dynamic security plugin, or use Mosquitto 2.1"
    return f"Mosquitto 2.0 stalls on each {commands}, to read the rules of {count:,} agents again", fix


def _reads_rules_slowly() -> bool:
    """From 2.1 on, Mosquitto keeps logins in a hash table."""
    return b"version 2.0." in subprocess.run([find_program(), "-h"], capture_output=True).stdout


def hand_over(folder: Path) -> tuple[int, int]:
    """The user and group that root runs Mosquitto as: the folder's owner, or one that the folder is now given to."""
    if (status := folder.stat()).st_uid:
        return status.st_uid, status.st_gid
    import pwd

    accounts = {account.pw_name: account for account in pwd.getpwall()}
    account = accounts.get("mosquitto") or accounts["nobody"]
    for path in (*folder.iterdir(), folder):
        os.chown(path, account.pw_uid, account.pw_gid, follow_symlinks=False)
    return account.pw_uid, account.pw_gid
