"""Where a site's agents keep their stores. It asks little of a config, so that a mistake in one stops no other work."""

import contextlib
import re
from collections.abc import Iterable
from pathlib import Path

from hushmatch.agents.config.file import read_toml
from hushmatch.agents.errors import ConfigError
from hushmatch.agents.site.names import config_path
from hushmatch.agents.site.register import Enrolled
from hushmatch.protocol.topics import BROADCAST


def coordinator_paths(site: Path, agents: Iterable[Enrolled]) -> list[Path]:
    """The configs of the coordinators among these agents, each followed by its standbys', if they are in the folder."""
    coordinators = (agent for agent in agents if agent.role in BROADCAST and not agent.revoked)
    paths = (config_path(site, name, agent.zone) for agent in coordinators for name in (agent.name, *agent.standbys))
    return [path for path in paths if path.exists()]


def store_of(config: Path) -> Path:
    config = config.resolve()
    named = read_toml(config).get("store")
    return config.with_suffix(".db") if named is None else config.parent / Path(str(named)).expanduser()


def store_if_known(config: Path) -> Path | None:
    with contextlib.suppress(ConfigError):
        return store_of(config)
    return None


def without_setting(config: Path, key: str) -> str:
    """A config's text, with one of the keys at its top turned into a comment."""
    text = config.read_text("utf-8-sig")
    line = rf"""(?m)^[ \t]*(["']?){key}\1[ \t]*="""
    return re.sub(line, f"#{key} =", text, count=1) if key in read_toml(config) else text
