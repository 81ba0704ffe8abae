"""Writes an agent's config: the commented example for its role, with settings filled in and its keys added."""

import json
import re
from collections.abc import Mapping
from importlib.resources import files
from typing import Any, cast

import tomli_w

from hushmatch.agents.config.roles import a_role


def config_text(role: str, settings: Mapping[str, object], keys: Mapping[str, object]) -> str:
    if role == "operator":
        text = '# Lets `hushmatch status` and `dashboard` ask the coordinators.\nformat = 1\nrole = "operator"\n'
    else:
        text = files("hushmatch.configs").joinpath(f"{role}.toml").read_text("utf-8")
        text = re.sub(r" `hushmatch .*keys added\.", " This file holds its keys: keep it private.", text, count=1)
    tables = {key: value for key, value in settings.items() if f"#[{key}]" in text}
    for key, value in settings.items():
        if f"#[[{key}]]" in text:
            for row in cast(Any, value):
                text += f"\n[[{key}]]\n" + "".join(f"{name} = {_inline(item)}\n" for name, item in row.items())
            continue
        if key in tables:
            text = text.replace(
                f"#[{key}]\n",
                f"[{key}]\n" + "".join(f"{_inline(k)} = {_inline(v)}\n" for k, v in cast(Any, value).items()),
            )
            continue
        line = f"{key} = {_inline(value)}"
        text, found = re.subn(rf"(?m)^#?{key} = .*$", line.replace("\\", "\\\\"), text, count=1)
        if not found:
            raise ValueError(f"{a_role(role)} has no {key}")
    return text + "\n" + tomli_w.dumps(keys, multiline_strings=True)


def _inline(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    if isinstance(value, dict):
        return (
            "{ "
            + ", ".join(f"{json.dumps(key, ensure_ascii=False)} = {_inline(item)}" for key, item in value.items())
            + " }"
        )
    return tomli_w.dumps({"v": value}).removeprefix("v = ").strip()
