"""What `doctor` reports, and its checks of a certificate and of the way to a broker."""

import socket
import ssl
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from hushmatch.agents.errors import StorageError
from hushmatch.agents.runtime import disk
from hushmatch.agents.runtime.store import Store
from hushmatch.broker import certificates
from hushmatch.broker.settings import Address, BrokerSettings

WAIT_S = 4.0
EXPIRY_WARNING_DAYS = 30
SET_CLOCK = "set this machine's clock, for instance with `sudo timedatectl set-ntp true`"


@dataclass(frozen=True)
class Finding:
    check: str
    verdict: Literal["ok", "warning", "failed"]
    detail: str
    fix: str = ""


def check_dates(certificate: str | None) -> Finding:
    now = datetime.now(UTC)
    if now < certificates.VALID_FROM:
        return Finding("clock", "failed", f"the date is {now:%Y-%m-%d}, before any certificate is valid", SET_CLOCK)
    if not certificate:
        return Finding("clock", "ok", f"the date is {now:%Y-%m-%d}")
    expires = certificates.expiry(certificate)
    detail, days = f"the date is {now:%Y-%m-%d}, and the certificate ends on {expires:%Y-%m-%d}", (expires - now).days
    if days >= EXPIRY_WARNING_DAYS:
        return Finding("clock", "ok", detail)
    by_itself = "run `hushmatch portal SITE` and restart this agent, or " * (days >= 0)
    fix = f"{by_itself}run `hushmatch renew SITE` and copy the config here again; or, if the date is wrong, {SET_CLOCK}"
    return Finding("clock", "failed" if days < 0 else "warning", detail, fix)


def check_files(settings: BrokerSettings) -> Finding:
    """The files that `[broker]` names, and the dates of the certificate that the agent shows."""
    try:
        settings.password()
        settings.tls_context()
        shown = settings.certificate_file.read_text("utf-8-sig", "replace") if settings.certificate_file else None
        dates = check_dates(shown or settings.certificate)
    except (OSError, ValueError) as error:
        return Finding("files", "failed", str(error), "copy the file to this machine, or correct it under [broker]")
    renew = f"put a new certificate in {settings.certificate_file}; or, if the date is wrong, {SET_CLOCK}"
    return replace(dates, fix=renew) if shown and dates.fix not in ("", SET_CLOCK) else dates


def check_store(store: Path) -> Iterator[Finding]:
    """It reports only trouble."""
    if problem := disk.shortage(store.parent):
        yield Finding("disk", "warning", problem, disk.MAKE_ROOM)
    try:
        if Store.has_existed(store):
            Store.inspect(store).close()
    except StorageError as error:
        detail, _, fix = str(error).partition("\n")
        yield Finding("store", "failed", detail, fix)


def reach(
    address: Address,
    settings: BrokerSettings,
    start: str = "the broker with `hushmatch broker SITE`",
    expected: str = "",
) -> list[Finding]:
    """`expected` is the certificate that the broker must show, if only one will do."""
    try:
        found = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)[0][4][0]
    except (OSError, UnicodeError) as error:
        fix = "put the broker's IP address in broker.urls, or add its name to DNS or /etc/hosts"
        return [Finding("name", "failed", f"{address.host} does not resolve: {error}", fix)]
    findings = [Finding("name", "ok", f"{address.host} is {found}")]
    try:
        connection = socket.create_connection((address.host, address.port), WAIT_S)
    except OSError as error:
        fix = f"start {start}, and let port {address.port} through its firewall"
        return [*findings, Finding("port", "failed", f"{address}: {error}", fix)]
    findings.append(Finding("port", "ok", f"{address} answers"))
    with connection:
        return [*findings, _handshake(connection, address, settings, expected)] if address.tls else findings


def _handshake(connection: socket.socket, address: Address, settings: BrokerSettings, expected: str) -> Finding:
    try:
        with settings.tls_context().wrap_socket(connection, server_hostname=address.host) as secured:
            if expected and secured.getpeercert(binary_form=True) != ssl.PEM_cert_to_DER_cert(expected.strip()):
                return Finding("tls", "failed", "what answers there shows another certificate")
            return Finding("tls", "ok", f"{secured.version()}, and the broker's certificate names {address.host}")
    except ssl.SSLCertVerificationError as error:
        return Finding("tls", "failed", error.verify_message, _trust_fix(error.verify_message, address, settings))
    except OSError as error:
        keys = "ca, certificate and key" if settings.certificate else "certificate_file, key_file and alpn"
        return Finding("tls", "failed", str(error), f"check that this port speaks TLS, and the config's {keys}")


def _trust_fix(problem: str, address: Address, settings: BrokerSettings) -> str:
    """A config holds its `certificate` itself when the site is the broker's authority."""
    if "mismatch" in problem:
        if settings.certificate:
            return f"add {address.host} to `hosts` in the site's site.toml, and run `hushmatch renew SITE`"
        return f"use a name from the broker's certificate in broker.urls, or give it one that names {address.host}"
    if "expired" in problem or "not yet valid" in problem:
        renew = "run `hushmatch renew SITE` on the broker's machine"
        return f"{renew if settings.certificate else 'renew the certificate of the broker'}, or {SET_CLOCK}"
    if "issuer" in problem or "self" in problem or "signature" in problem:
        return "this is not the broker that the config trusts; check broker.urls, or set ca_file"
    return "the broker's certificate or its authority's has this fault; have it issued again"
