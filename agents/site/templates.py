"""Writes an agent's config: the commented example for its role, with settings filled in and its keys added."""

import re
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any, cast

import tomli_w

from hushmatch.agents.config.file import parse_config
from hushmatch.agents.config.roles import a_role
from hushmatch.agents.errors import ConfigError
from hushmatch.agents.site.key_request import encode
from hushmatch.protocol.identity import Credential, Keys, Signer


def config_text(role: str, settings: Mapping[str, object], keys: Mapping[str, object]) -> str:
    if role == "operator":
        text = '# Lets `hushmatch status` and `dashboard` ask the coordinators.\nformat = 1\nrole = "operator"\n'
    else:
        text = files("hushmatch.configs").joinpath(f"{role}.toml").read_text("utf-8")
        text = re.sub(r" `hushmatch .*keys added\.", " This file holds its keys: keep it private.", text, count=1)
    lines, rows = text.splitlines(keepends=True), ""
    for key, value in settings.items():
        if f"#[[{key}]]\n" in lines:
            rows += "".join(f"\n[[{key}]]\n{_pairs(row)}" for row in cast(Any, value))
        elif f"#[{key}]\n" in lines:
            lines[lines.index(f"#[{key}]\n")] = f"[{key}]\n{_pairs(cast(Any, value))}"
        elif places := [n for n, line in enumerate(lines) if line.startswith((f"{key} = ", f"#{key} = "))]:
            lines[places[0]] = _pairs({key: value})
        else:
            raise ConfigError(f"{a_role(role)} has no {key}")
    tables = {name: table for name, table in keys.items() if table}
    return "".join(lines) + rows + "\n" + tomli_w.dumps(tables, multiline_strings=True)


def require_valid(role: str, settings: Mapping[str, object], broker: Mapping[str, object] | None = None) -> None:
    """Refuse settings that would not load, before there is a credential to go with them."""
    site, keys = Signer(bytes(32)), Keys()
    fields = {"zone": "z", "name": "n", "owner": "n", "role": role, "sign_key": keys.sign_key, "box_key": keys.box_key}
    identity = {"site_key": site.public, "credential": Credential.model_validate(fields).issue(site), **vars(keys)}
    tables = {"broker": broker or {"urls": "mqtt://localhost"}, "identity": {k: encode(v) for k, v in identity.items()}}
    parse_config(config_text(role, settings, tables), Path("the settings"))


def _pairs(table: Mapping[str, object]) -> str:
    return "".join(f"{_key(key)} = {_inline(value)}\n" for key, value in table.items())


def _key(key: str) -> str:
    return tomli_w.dumps({key: 0}).removesuffix(" = 0\n")


def _inline(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(key)} = {_inline(item)}" for key, item in value.items()) + " }"
    return tomli_w.dumps({"v": value}).removeprefix("v = ").strip()
