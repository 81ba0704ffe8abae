"""How to reach a broker: the `[broker]` table of a config."""

import ipaddress
import re
import ssl
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, model_validator

from hushmatch.protocol import limits
from hushmatch.protocol.topics import PREFIX_PATTERN

DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}
SIZE_UNITS = {"": 1, "k": 10**3, "ki": 2**10, "m": 10**6, "mi": 2**20, "g": 10**9, "gi": 2**30}
DISPLACED_BY = {"ca_file": ("ca",), "certificate_file": ("certificate", "key", "key_file")}


def parse_size(text: str) -> int:
    """A k, an M or a G is decimal, which is the smaller reading, and so the safe one for a limit."""
    pattern = r"(\d{1,3}(?:[,_]\d{3})+|\d{1,12}(?:\.\d+)?) ?([kmg]i?|)(?:b|bytes)?"
    if not (found := re.fullmatch(pattern, text.strip().lower())):
        raise ValueError(f"{text!r} is not a size; write bytes, or a unit too, as in 131072, 128KiB or 1MB")
    return int(float(found[1].replace(",", "")) * SIZE_UNITS[found[2]])


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    return folder / path.expanduser()


ConfigPath = Annotated[Path, Field(strict=False), AfterValidator(_beside_config)]
"""A path in a config, which counts from the config's own folder."""

Size = Annotated[int, BeforeValidator(lambda size: parse_size(size) if isinstance(size, str) else size)]


class Settings(BaseModel):
    """A table of a config. An unknown key is a mistake."""

    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True, hide_input_in_errors=True)


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str
    port: int
    path: str

    @classmethod
    def parse(cls, url: str) -> Self:
        parts = urlsplit(url.strip())
        if parts.username is not None:
            raise ValueError("a broker URL holds no user name or password; use username and password_file")
        if (
            parts.scheme not in DEFAULT_PORTS
            or not parts.hostname
            or " " in url.strip()
            or not url.strip().isprintable()
        ):
            raise ValueError(f"{url!r} is not a broker URL; write mqtts://HOST:PORT, or mqtt://, wss:// or ws://")
        if parts.port == 0:
            raise ValueError(f"{url!r} has the port 0; give one from 1 to 65535")
        return cls(parts.scheme, parts.hostname, parts.port or DEFAULT_PORTS[parts.scheme], parts.path or "/mqtt")

    @property
    def tls(self) -> bool:
        return self.scheme in ("mqtts", "wss")

    @property
    def websocket(self) -> bool:
        return self.scheme in ("ws", "wss")

    @property
    def loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    @property
    def socket(self) -> str:
        return f"{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"

    def __str__(self) -> str:
        return f"{self.scheme}://{self.socket}"


class BrokerSettings(Settings):
    urls: Annotated[list[str], BeforeValidator(lambda u: [u] if isinstance(u, str) else u), Field(min_length=1)]
    prefix: Annotated[str, Field(pattern=PREFIX_PATTERN, max_length=100)] = "hushmatch"
    insecure: bool = False
    connect_timeout_s: Annotated[float, Field(ge=0)] = 10
    max_message_bytes: Annotated[Size, Field(ge=limits.LEAST_PACKET_BYTES)] = limits.DEFAULT_PACKET_BYTES
    username: str | None = None
    password_file: ConfigPath | None = None
    ca_file: ConfigPath | None = None
    certificate_file: ConfigPath | None = None
    key_file: ConfigPath | None = None
    alpn: Annotated[str, Field(pattern=r"^[!-~]+$", max_length=255)] | None = None
    ca: str | None = Field(default=None, repr=False)
    certificate: str | None = Field(default=None, repr=False)
    key: str | None = Field(default=None, repr=False)

    @model_validator(mode="after")
    def _plain_only_on_loopback(self) -> Self:
        for address in self.addresses:
            if not (address.tls or address.loopback or self.insecure):
                raise ValueError(
                    f"{address} is not encrypted and not on loopback; use mqtts://, or allow it with --insecure "
                    "(insecure = true in a config)"
                )
        return self

    @model_validator(mode="after")
    def _one_certificate_and_only_for_tls(self) -> Self:
        if self.key_file and not self.certificate_file:
            raise ValueError("key_file needs a certificate_file (--certificate-file)")
        if self.certificate_file and self.certificate:
            raise ValueError("certificate_file is for a broker of your own, and this site issues its own certificates")
        if (self.certificate_file or self.alpn) and not any(address.tls for address in self.addresses):
            raise ValueError("certificate_file and alpn need TLS; use an mqtts:// or wss:// URL")
        return self

    @property
    def addresses(self) -> list[Address]:
        return [Address.parse(url) for url in self.urls]

    @property
    def max_payload_bytes(self) -> int:
        """Some brokers count a message's topic and header against their limit."""
        return min(self.max_message_bytes, limits.MAX_MESSAGE_BYTES) - limits.PACKET_HEAD_BYTES

    def allows_edge(self, edge: Address) -> bool:
        """An edge may be plain only on a site that is plain on loopback, or that says it is insecure."""
        return edge.tls or self.insecure or (edge.loopback and not any(address.tls for address in self.addresses))

    def password(self) -> str | None:
        return self.password_file.read_text("utf-8-sig").rstrip("\r\n") if self.password_file else None

    def overridden(self, given: Mapping[str, object]) -> dict[str, object]:
        """This table with some keys replaced. A file displaces what the table held for the same purpose."""
        displaced = {key for file in given for key in DISPLACED_BY.get(file, ())}
        return {key: value for key, value in self if key in self.model_fields_set - displaced} | dict(given)

    def tls_context(self) -> ssl.SSLContext:
        """Trusts the given authority alone, or the system's if none is given."""
        try:
            context = ssl.create_default_context(cafile=self.ca_file, cadata=self.ca)
        except OSError as error:
            raise OSError(f"{self.ca_file or 'ca'}: no authority's certificate can be read as PEM: {error}") from None
        if self.ca_file or self.ca:
            # By default, certificates must carry extensions that `man mosquitto-tls` leaves out. Signatures,
            # dates, the right to sign and the host name are all checked without this flag.
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if self.alpn:
            context.set_alpn_protocols([self.alpn])
        if self.certificate_file:
            load_certificate(context, self.certificate_file, self.key_file)
        elif self.certificate and self.key:
            with tempfile.TemporaryDirectory() as folder:  # `ssl` takes keys from files only; this one is private.
                (file := Path(folder, "client.pem")).write_text(self.certificate + "\n" + self.key, "utf-8")
                context.load_cert_chain(file)
        return context


def load_certificate(context: ssl.SSLContext, certificate_file: Path, key_file: Path | None) -> None:
    def refuse_to_prompt() -> str:
        raise OSError(f"the key has a passphrase; remove it with `openssl pkey -in {key_file or certificate_file}`")

    try:
        context.load_cert_chain(certificate_file, key_file, refuse_to_prompt)
    except OSError as error:
        files = f"{certificate_file} and {key_file}" if key_file else f"{certificate_file}, with no key_file"
        cause = f"not a certificate and its own key, as PEM ({error})" if isinstance(error, ssl.SSLError) else error
        raise OSError(f"{files}: {cause}") from None
