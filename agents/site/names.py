"""What agents may be called, and where their configs are in a site's folder."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from hushmatch.agents.config.file import NAME_RULE
from hushmatch.agents.config.roles import ROLES
from hushmatch.agents.errors import ConfigError
from hushmatch.protocol.values import NAME_PATTERN, Role

MAIN_ZONE = "main"
RESERVED_NAMES = ("manager", "platform", "operator")


def require_name(name: str) -> None:
    if not re.fullmatch(NAME_PATTERN, name):
        raise ConfigError(f"{name!r} cannot be used: {NAME_RULE}")


def require_role(role: Any) -> Role:
    if role not in ROLES:
        raise ConfigError(
            f"there is no role {role!r}; use device, supplier, buyer or seller, or agent for a kind of your own"
        )
    checked: Role = role
    return checked


def require_zone(zone: str, zones: Collection[str]) -> None:
    if zone not in zones:
        raise ConfigError(f"there is no zone {zone!r}; make it with `hushmatch zone`")


def file_name(name: str, zone: str) -> str:
    return f"{name}-{zone}" if name in RESERVED_NAMES and zone != MAIN_ZONE else name


def config_path(site: Path, name: str, zone: str = MAIN_ZONE) -> Path:
    """The operator's is kept apart, since it is not an agent to run."""
    return site / ("operators" if name == "operator" else "agents") / f"{file_name(name, zone)}.toml"
