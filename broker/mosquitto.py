"""Mosquitto's config and access rules for a site, and running it."""

import fcntl
import os
import pwd
import shutil
import signal
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NoReturn

from hushmatch.broker.settings import Address
from hushmatch.protocol import limits
from hushmatch.protocol.errors import HushmatchError
from hushmatch.protocol.topics import Topics

INSTALL = "sudo apt install mosquitto (Debian, Raspberry Pi OS), or brew install mosquitto (macOS)"

TLS_LISTENER = """\
cafile ca.crt
certfile broker.crt
keyfile broker.key
crlfile revoked.crl
require_certificate true
use_identity_as_username true
"""


def config(addresses: Sequence[Address]) -> str:
    """File names are relative, so Mosquitto must start in the folder that holds them."""
    secure = all(address.tls for address in addresses)
    text = f"""\
# Written by hushmatch, and written again by enroll, revoke and renew. Start Mosquitto in this folder.
set_tcp_nodelay true
max_packet_size {limits.MAX_MESSAGE_BYTES + 1024}
max_inflight_messages 0
max_queued_messages 100000
max_queued_bytes {256 * 2**20}
retain_available false
persistence false
allow_anonymous {"false" if secure else "true"}
{"acl_file acl" if secure else ""}
"""
    for port in dict.fromkeys(address.port for address in addresses):
        here = [address for address in addresses if address.port == port]
        loopback = (
            ("127.0.0.1" if here[0].host == "localhost" else here[0].host) if all(a.loopback for a in here) else ""
        )
        text += f"\nlistener {port} {loopback}".rstrip() + "\n"
        text += "protocol websockets\n" * here[0].websocket
        text += "socket_domain ipv4\n" * (here[0].websocket and ":" not in here[0].host)
        text += TLS_LISTENER * here[0].tls
    if all(address.websocket for address in addresses):  # Mosquitto will not start with WebSocket listeners alone.
        text += "\nlistener 0 local.sock\n"
    return text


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
    os.set_inheritable(held, True)  # The lock lasts as long as the broker, which is how `reload` knows the id is live.
    os.chdir(folder)
    if os.geteuid() == 0:
        _give_up_root()
    os.execv(program, ["mosquitto", "-c", "mosquitto.conf"])


def reload(pid_file: Path) -> None:
    """Have the site's Mosquitto, if it is running, read its access rules and certificates again."""
    if not pid_file.exists():
        return
    with pid_file.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            if pid := file.read():
                os.kill(int(pid), signal.SIGHUP)


def _give_up_root() -> None:
    """Run as the current folder's owner. If that is root, hand the folder to an unprivileged user first."""
    status = os.stat(".")
    user, group = status.st_uid, status.st_gid
    if user == 0:
        accounts = {account.pw_name: account for account in pwd.getpwall()}
        account = accounts.get("mosquitto") or accounts["nobody"]
        user, group = account.pw_uid, account.pw_gid
        for name in (*os.listdir(), "."):
            os.chown(name, user, group, follow_symlinks=False)
    os.setgroups([])
    os.setgid(group)
    os.setuid(user)
