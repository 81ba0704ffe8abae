"""A standby's config is its coordinator's, with a name and a store of its own."""

import re
from collections.abc import Sequence
from pathlib import Path

from hushmatch.agents.config.file import parse_config
from hushmatch.agents.errors import ConfigError
from hushmatch.agents.site.names import MAIN_ZONE, RESERVED_NAMES, config_path, require_name
from hushmatch.agents.site.register import Enrolled, taken_names
from hushmatch.agents.site.stores import without_setting
from hushmatch.broker.files import write_private
from hushmatch.protocol.topics import BROADCAST


def add_standbys(site: Path, agents: Sequence[Enrolled], role: str, names: Sequence[str], zone: str) -> list[Path]:
    """A standby whose config has been deleted may be written again."""
    if role not in BROADCAST:
        raise ConfigError("only a manager or a platform has standbys")
    if not (coordinator := next((a for a in agents if (a.role, a.zone) == (role, zone) and not a.revoked), None)):
        raise ConfigError(f"there is no {role} in the zone {zone!r} to stand by for")
    deleted = {name for name in coordinator.standbys if not config_path(site, name).exists()}
    taken, texts = taken_names(agents), {}
    for name in names:
        require_name(name)
        if name.lower() in RESERVED_NAMES:
            raise ConfigError(f"a standby needs a name of its own, such as {role}-b")
        if name.lower() in taken and name not in deleted:
            raise ConfigError(f"{name} is already enrolled; choose another name")
        taken.add(name.lower())
        path = config_path(site, name)
        parse_config(text := _text(config_path(site, role, zone), name), path)
        texts[path] = text
    coordinator.standbys = list(dict.fromkeys([*coordinator.standbys, *names]))
    for path, text in texts.items():
        if path.exists():
            path.replace(path.with_suffix(".revoked"))
        write_private(path, text)
    return list(texts)


def refuse_revoking_alone(site: Path, agents: Sequence[Enrolled], files: Sequence[str]) -> None:
    for agent in agents:
        if not agent.revoked and agent.file not in files and (named := [f for f in files if f in agent.standbys]):
            zone = f" --zone {agent.zone}" * (agent.zone != MAIN_ZONE)
            raise ConfigError(
                f"{named[0]} shares the key of {agent.file}, so it cannot be revoked alone. To retire it, stop it and "
                f"delete its config there and at {config_path(site, named[0])}. If its key may be in other hands, run "
                f"`hushmatch revoke {site} {agent.file}`, then `hushmatch enroll {site} {agent.role} {agent.role}"
                f"{zone}`, and enroll the other standbys again"
            )


def _text(coordinator: Path, name: str) -> str:
    text, line = without_setting(coordinator, "store"), f'standby = "{name}"'
    text, found = re.subn(r"(?m)^#?standby = .*$", line, text, count=1)
    return text if found else f"{line}\n{text}"
