"""Where a portal is reached, which goes into links."""

import contextlib
import ipaddress
from pathlib import Path
from urllib.parse import urlsplit

from hushmatch.agents.errors import ConfigError
from hushmatch.agents.site import Site
from hushmatch.broker import certificates
from hushmatch.broker.files import write_private
from hushmatch.broker.settings import Address

FILE = "portal.url"


def checked(url: str) -> str:
    url = url.strip()
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        is_plain = url.isascii() and url.isprintable() and not set(url) & set(" #?@")
        if is_plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url.rstrip("/")
    raise ConfigError(f"--portal: {url!r} is not a portal's address; write it as https://hub.example.org:8760")


def remember(site: Site, host: str, port: int, certificate_file: Path | None) -> str:
    """A portal is taken to go by its certificate's name, or if it listens everywhere, by the broker's."""
    with contextlib.suppress(ValueError):
        if ipaddress.ip_address(host).is_unspecified:
            host = site.config.broker.addresses[0].host
    if certificate_file:
        shown = certificates.only_certificates(certificate_file.read_text("utf-8-sig", "replace"))
        names = [name for name in certificates.hosts(shown) if "*" not in name]
        host = host if host in names or not names else names[0]
    write_private(site.folder / FILE, url := str(Address("https" if certificate_file else "http", host, port, "")))
    return url


def recalled(site: Site) -> str | None:
    return checked(path.read_text("utf-8")) if (path := site.folder / FILE).exists() else None


def caution(url: str, for_phones: bool) -> str | None:
    parts = urlsplit(url)
    if Address(parts.scheme, parts.hostname or "", 0, "").loopback:
        return "only this machine can reach that address; give the portal's public one with --portal."
    if for_phones and parts.scheme == "http":
        return "a phone needs an https:// address, so this link is only for `hushmatch join`."
    return None
