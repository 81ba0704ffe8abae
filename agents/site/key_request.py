"""Keys that are made on the agent's own machine and never leave it."""

import base64
import os
from collections.abc import Callable
from pathlib import Path
from typing import Literal, Self

import tomli_w

from hushmatch.agents.config.base import KeyBytes
from hushmatch.agents.config.file import check, read_toml
from hushmatch.agents.errors import ConfigError
from hushmatch.broker import certificates
from hushmatch.broker.files import write_private
from hushmatch.broker.settings import Settings
from hushmatch.protocol.identity import Keys


def encode(data: bytes) -> str:
    return base64.b64encode(data).decode()


class KeyRequest(Settings):
    """The public halves of an agent's keys."""

    format: Literal[1] = 1
    sign_key: KeyBytes
    box_key: KeyBytes
    tls_key: str

    @classmethod
    def read(cls, path: Path) -> Self:
        return check(cls, read_toml(path), path)


def new_keys(random_bytes: Callable[[int], bytes] = os.urandom) -> tuple[KeyRequest, dict[str, str]]:
    """A request, and the secrets behind it. A simulation seeds `random_bytes`, and has no use for the TLS key."""
    keys, (tls_secret, tls_key) = Keys(random_bytes(32), random_bytes(32)), certificates.new_key()
    secrets = {"sign_seed": encode(keys.sign_seed), "box_secret": encode(keys.box_secret), "tls_secret": tls_secret}
    return KeyRequest(sign_key=keys.sign_key, box_key=keys.box_key, tls_key=tls_key), secrets


def write_request(folder: Path, name: str) -> tuple[Path, Path]:
    key_path, request_path = folder / f"{name}.key", folder / f"{name}.request"
    if key_path.exists():
        raise ConfigError(f"{key_path} already exists, and may be in use; choose another name or folder")
    request, secrets = new_keys()
    write_private(key_path, tomli_w.dumps({"format": 1} | secrets, multiline_strings=True))
    request_path.write_text(tomli_w.dumps(request.model_dump(), multiline_strings=True), "utf-8")
    return key_path, request_path
