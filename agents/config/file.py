"""Reads a config, and turns each mistake into the file, the key and the fix."""

import os
import tomllib
import typing
from pathlib import Path
from typing import Any
lazy import difflib

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from hushmatch.agents.config.base import FORMAT, IMPORTABLE_PATTERN, AgentConfig
from hushmatch.agents.config.roles import ROLES, a_role, resolve
from hushmatch.agents.errors import ConfigError
from hushmatch.protocol.values import NAME_PATTERN

ConfigSource = str | os.PathLike[str] | AgentConfig

MAX_BYTES = 4 * 2**20
NAME_RULE = "a name has up to 40 letters, digits, hyphens and underscores, and starts with a letter or digit"


def read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.suffix == ".db":
            raise ConfigError(f"{path} is a store; give its agent's config, such as {path.with_suffix('.toml')}")
        if path.stat().st_size > MAX_BYTES:
            raise ConfigError(f"{path}: a config may hold at most {MAX_BYTES >> 20} MiB")
        return _parse_toml(path.read_text("utf-8-sig"), path)
    except IsADirectoryError:
        raise ConfigError(f"{path} is a folder; give one agent's config, such as {path}/agents/NAME.toml") from None
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: the file is not UTF-8 text; save it as UTF-8") from None


def _parse_toml(text: str, path: Path) -> dict[str, Any]:
    try:
        fields = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f'{path}: not valid TOML: {error}. Text needs "straight quotes", and numbers a dot') from None
    if isinstance(format := fields.get("format"), int) and format > FORMAT:
        raise ConfigError(f"{path}: format {format} is newer than this release reads; upgrade hushmatch")
    return fields


def load_config(source: ConfigSource, role: str | None = None) -> AgentConfig:
    if isinstance(source, AgentConfig):
        if role and source.role != role:
            raise _wrong_role(source.source, source.role, role)
        return source
    return _config(read_toml(Path(source)), Path(source), role)


def parse_config(text: str, path: Path) -> AgentConfig:
    """A config that is not on disk yet."""
    return _config(_parse_toml(text, path), path, None)


def _config(fields: dict[str, Any], path: Path, role: str | None) -> AgentConfig:
    stated = fields["role"] = str(fields.get("role", role)).lower()
    if stated not in ROLES:
        raise ConfigError(f"{path}: role: must be one of {', '.join(ROLES)}; is this an agent's config?")
    if role and stated != role:
        raise _wrong_role(path, stated, role)
    if "identity" not in fields:
        raise ConfigError(f"{path}: identity: missing; `hushmatch enroll SITE {stated} NAME` writes a config with one")
    if isinstance(fields["identity"], dict) and (key_file := fields["identity"].pop("key_file", None)):
        secrets = read_toml(path.parent / str(key_file))
        fields["identity"] |= {key: secrets.get(key) for key in ("sign_seed", "box_secret")}
        for table in (fields.get("broker"), fields.get("edge_tls")):
            if isinstance(table, dict):
                table.setdefault("key", secrets.get("tls_secret"))
    config: AgentConfig = check(
        resolve(ROLES[stated].config), {"store": path.resolve().with_suffix(".db")} | fields, path
    )
    config._source = path
    return config


def _wrong_role(path: object, stated: str, needed: str) -> ConfigError:
    return ConfigError(f"{path}: role: this config is for {a_role(stated)}, and {a_role(needed)}'s is needed")


def check[M: BaseModel](model: type[M], fields: dict[str, Any], path: Path) -> M:
    try:
        return model.model_validate(fields, context={"folder": path.resolve().parent})
    except ValidationError as error:
        raise ConfigError("\n".join(f"{path}: {_explain(model, e)}" for e in error.errors()[:5])) from None


def _explain(model: type[BaseModel], error: ErrorDetails) -> str:

    place = error["loc"]
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")
    if error["type"] == "extra_forbidden":
        name, allowed = str(place[-1]), _keys(_table_at(model, place[:-1]))
        if len(place) > 1 and name in _keys(model):
            return f"{key}: this key belongs at the top of the file, above the first [table]"
        if len(place) == 1 and (
            tables := [t for t in model.model_fields if name in _keys(_table_at(model, (t,))) and name not in allowed]
        ):
            return f"{key}: this key belongs in a table: {' or '.join(tables)}"
        close = difflib.get_close_matches(name.lower().replace("-", "_"), allowed, 1)
        return f"{key}: unknown key; " + (
            f"did you mean {close[0]}?" if close else f"the keys are {', '.join(allowed)}"
        )
    if error["type"] == "missing":
        return f"{key}: missing; add it"
    if error.get("ctx", {}).get("pattern") == NAME_PATTERN:
        return f"{key}: {NAME_RULE}"
    if error.get("ctx", {}).get("pattern") == IMPORTABLE_PATTERN:
        return f'{key}: write it as "module:name", such as "meters:Meter" for a Meter in meters.py'
    problem = error["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    if error["type"] in ("float_type", "int_type", "bool_type") and isinstance(error["input"], str):
        problem += ", without quotes"
    return f"{key}: {problem}" if key else problem


def _keys(model: type[BaseModel]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]


def _table_at(model: type[BaseModel], place: tuple[int | str, ...]) -> type[BaseModel]:
    """The model of the table that a path of keys leads to."""
    for part in place:
        annotations = (
            [model.model_fields[part].annotation] if isinstance(part, str) and part in model.model_fields else []
        )
        for annotation in annotations:
            if isinstance(annotation, type) and issubclass(annotation, BaseModel):
                model = annotation
            annotations += typing.get_args(annotation)
    return model
