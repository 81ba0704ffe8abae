"""What agents may be called, and where their configs are in a site's folder."""

import re
from pathlib import Path

from hushmatch.agents.config.file import NAME_RULE
from hushmatch.agents.errors import ConfigError
from hushmatch.protocol.values import NAME_PATTERN

MAIN_ZONE = "main"
RESERVED_NAMES = ("manager", "platform", "operator")


def require_name(name: str) -> None:
    if not re.fullmatch(NAME_PATTERN, name):
        raise ConfigError(f"{name!r} cannot be used: {NAME_RULE}")


def file_name(name: str, zone: str) -> str:
    return f"{name}-{zone}" if name in RESERVED_NAMES and zone != MAIN_ZONE else name


def config_path(site: Path, name: str, zone: str = MAIN_ZONE) -> Path:
    """The operator's is kept apart, since it is not an agent to run."""
    return site / ("operators" if name == "operator" else "agents") / f"{file_name(name, zone)}.toml"
