"""A site's register of its agents."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError

from hushmatch.agents.errors import ConfigError
from hushmatch.broker.files import write_private
from hushmatch.protocol.values import Name, Role

WORD_PATTERN = r"^[^\x00-\x20#+/]+$"
Line = Annotated[str, Field(pattern=WORD_PATTERN, max_length=200)]


class Enrolled(BaseModel):
    """One line of the register. `file` is its config's name, which for all but coordinators is its own."""

    file: str
    zone: str
    role: Role
    name: str
    sign_key: str
    user: Annotated[str, Field(pattern=r"^[^\x00-\x1f]+$", max_length=200)]
    tls_key: str
    edge_key: str | None = None  # This is the public key in its `[edge_tls]`, if it has that table.
    edge_host: str | None = None  # Its certificate names this.
    edge: str | None = None  # This is the HOST:PORT of its edge, as of its enrolment or last renewal.
    serials: list[str] = []
    expires: datetime | None = None
    revoked: bool = False
    standbys: list[Name] = []  # These configs hold a coordinator's key, certificate and login too.
    invitation: str | None = None  # It joined by the invitation with this key,
    application: str | None = None  # and with the application that has this hash.
    browser: bool = False  # It has no certificate, and reaches the broker through the portal.


class Register(BaseModel):
    format: Literal[1] = 1
    agents: list[Enrolled] = []


def read_register(site: Path) -> list[Enrolled]:
    path = site / "register.json"
    try:
        return Register.model_validate_json(path.read_bytes()).agents
    except ValidationError:
        raise ConfigError(
            f"{path} is damaged or from a newer release; run `hushmatch restore BACKUP {site}`, or upgrade hushmatch"
        ) from None


def write_register(site: Path, agents: list[Enrolled]) -> None:
    write_private(site / "register.json", Register(agents=agents).model_dump_json(indent=1))


def taken_names(agents: Iterable[Enrolled], revoked_too: bool = False) -> set[str]:
    """In lower case, since some file systems tell no other from it."""
    holders = (agent for agent in agents if revoked_too or not agent.revoked)
    return {name.lower() for agent in holders for name in (agent.file, *agent.standbys)}


def merged(backed_up: Sequence[Enrolled], present: Sequence[Enrolled]) -> list[Enrolled]:
    """Every agent, certificate, standby and revocation that either register knows of."""
    agents = {agent.sign_key: agent.model_copy() for agent in backed_up}
    for other in present:
        agent = agents.setdefault(other.sign_key, other.model_copy())
        agent.revoked |= other.revoked
        agent.serials = list(dict.fromkeys(agent.serials + other.serials))
        agent.standbys = list(dict.fromkeys(agent.standbys + other.standbys))
    return list(agents.values())
