"""Mosquitto's config and access rules for a site's hub and for an edge, and running the hub's."""

import fcntl
import os
import pwd
import shutil
import signal
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from hushmatch.broker.edge import EdgePlan
from hushmatch.broker.settings import Address
from hushmatch.protocol import limits
from hushmatch.protocol.errors import HushmatchError
from hushmatch.protocol.topics import Topics

INSTALL = "sudo apt install mosquitto (Debian, Raspberry Pi OS), or brew install mosquitto (macOS)"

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


def access_rules(users: Iterable[tuple[str, Topics]], shared_user: str | None, prefix: str) -> str:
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
    program = find_program()
    held = os.open(pid_file, os.O_RDWR | os.O_CREAT, 0o644)
    try:
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise HushmatchError(f"this site's broker is already running, as process {pid_file.read_text()}") from None
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # SIGHUP is ignored until Mosquitto takes it to mean "reload".
    os.ftruncate(held, 0)
    os.write(held, str(os.getpid()).encode())
    os.set_inheritable(held, True)  # The lock lasts as long as the broker, which shows that the id is live.
    os.chdir(folder)
    if os.geteuid() == 0:
        user, group = hand_over(Path())
        os.setgroups([])
        os.setgid(group)
        os.setuid(user)
    os.execv(program, ["mosquitto", "-c", "mosquitto.conf"])


def running_id(pid_file: Path) -> int | None:
    """The process id of the site's Mosquitto, if it is running."""
    if not pid_file.exists():
        return None
    with pid_file.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return int(pid) if (pid := file.read()) else None
    return None


def reload(pid_file: Path) -> None:
    """Have the site's Mosquitto, if it is running, read its access rules and certificates again."""
    if pid := running_id(pid_file):
        os.kill(pid, signal.SIGHUP)


def hand_over(folder: Path) -> tuple[int, int]:
    """The user and group that root runs Mosquitto as: the folder's owner, or one that the folder is now given to."""
    if (status := folder.stat()).st_uid:
        return status.st_uid, status.st_gid
    accounts = {account.pw_name: account for account in pwd.getpwall()}
    account = accounts.get("mosquitto") or accounts["nobody"]
    for path in (*folder.iterdir(), folder):
        os.chown(path, account.pw_uid, account.pw_gid, follow_symlinks=False)
    return account.pw_uid, account.pw_gid
