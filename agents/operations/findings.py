"""What `doctor` reports, and its checks of a certificate and of the way to a broker."""

import socket
import ssl
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from hushmatch.broker import certificates
from hushmatch.broker.settings import Address, BrokerSettings

WAIT_S = 3.0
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
    fix = f"run `hushmatch renew SITE` and copy the config here again; or, if the date is wrong, {SET_CLOCK}"
    return Finding("clock", "failed" if days < 0 else "warning", detail, fix)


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
        fix = "this is not the broker that the config trusts; check broker.urls, or set ca_file"
        if "mismatch" in error.verify_message:
            fix = f"add {address.host} to `hosts` in the site's site.toml, and run `hushmatch renew SITE`"
        elif "expired" in error.verify_message or "not yet valid" in error.verify_message:
            fix = f"run `hushmatch renew SITE` on the broker's machine, or {SET_CLOCK}"
        return Finding("tls", "failed", error.verify_message, fix)
    except OSError as error:
        return Finding(
            "tls", "failed", str(error), "check that this port speaks TLS, and the config's ca, certificate and key"
        )
