"""Puts an agent that the site once enrolled back in a register that has lost it, from what its config shows."""

import base64
from collections.abc import Container
from pathlib import Path
from typing import Any

from hushmatch.agents.config.file import check, read_toml
from hushmatch.agents.errors import ConfigError
from hushmatch.agents.site.broker import login_name
from hushmatch.agents.site.key_request import encode
from hushmatch.agents.site.names import RESERVED_NAMES, config_path, file_name, require_name
from hushmatch.agents.site.register import Enrolled, taken_names
from hushmatch.broker import certificates
from hushmatch.broker.files import write_private
from hushmatch.broker.settings import Address, BrokerSettings
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.identity import Credential
from hushmatch.protocol.topics import BROADCAST, login_of


def credential_in(config: Path, site_key: bytes) -> Credential:
    try:
        return Credential.read(base64.b64decode(read_toml(config)["identity"]["credential"]), site_key)
    except ConfigError:
        raise
    except KeyError, TypeError, ValueError, Violation:
        raise ConfigError(f"{config}: it holds no credential from this site") from None


def readmit(
    site: Path, agents: list[Enrolled], config: Path, site_key: bytes, own_broker: bool, revoked: Container[bytes]
) -> str:
    """Returns the agent's name in the register. Only the config's public parts are read."""
    credential, fields = credential_in(config, site_key), read_toml(config)
    name = file_name(credential.name, credential.zone)
    agent = next((agent for agent in agents if agent.sign_key == encode(credential.sign_key)), None)
    if credential.sign_key in revoked or (agent and agent.revoked):
        raise ConfigError(f"{config}: {name} has been revoked; enroll it again")
    if not agent:
        _require_free(agents, name, config)
        agents.append(agent := _line(credential, fields, config, own_broker))
    for certificate in filter(None, (_certificate(fields, table) for table in ("broker", "edge_tls"))):
        if (serial := f"{certificates.serial(certificate):x}") not in agent.serials:
            agent.serials.append(serial)
            agent.expires = certificates.expiry(certificate)
    if standby := credential.role in BROADCAST and str(fields.get("standby", "")):
        require_name(standby)
        if standby not in agent.standbys:
            _require_free(agents, standby, config)
            agent.standbys.append(standby)
    home = config_path(site, standby or credential.name, credential.zone)
    if credential.role in RESERVED_NAMES and not home.exists():  # The site's own commands read these.
        write_private(home, config.read_bytes())
    return standby or name


def _require_free(agents: list[Enrolled], name: str, config: Path) -> None:
    if name.lower() in taken_names(agents):
        raise ConfigError(f"{config}: {name} is enrolled with another key; revoke that one first")


def _line(credential: Credential, fields: dict[str, Any], config: Path, own_broker: bool) -> Enrolled:
    broker = check(BrokerSettings, fields.get("broker", {}), config)
    hub, edge = _certificate(fields, "broker"), _certificate(fields, "edge_tls")
    try:
        address = Address.parse(str(fields["edge"])) if "edge" in fields else None
        tls_key, edge_key = (certificates.public_key(shown) if shown else None for shown in (hub or edge, edge))
    except ValueError as error:
        raise ConfigError(f"{config}: its edge or its certificate cannot be read: {error}") from None
    return Enrolled(
        file=file_name(credential.name, credential.zone),
        zone=credential.zone,
        role=credential.role,
        name=credential.name,
        sign_key=encode(credential.sign_key),
        user=login_name(broker, own_broker) or login_of(credential.name, credential.sign_key),
        tls_key=tls_key or "",
        edge_key=edge_key,
        edge_host=address.host if address and address.tls else None,
        edge=address.socket if address else None,
    )


def _certificate(fields: dict[str, Any], table: str) -> str:
    return str(fields[table].get("certificate", "")) if isinstance(fields.get(table), dict) else ""
