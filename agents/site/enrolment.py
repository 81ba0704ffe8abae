"""Gives new agents their keys, their lines in the register and their configs."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from hushmatch.agents.config.file import check, parse_config
from hushmatch.agents.errors import ConfigError
from hushmatch.agents.site.broker import SiteBroker, login_name, require_usable
from hushmatch.agents.site.certifying import Certifier
from hushmatch.agents.site.key_request import KeyRequest, encode, new_keys
from hushmatch.agents.site.names import RESERVED_NAMES, config_path, file_name
from hushmatch.agents.site.register import Enrolled, taken_names
from hushmatch.agents.site.settings import SiteConfig
from hushmatch.agents.site.templates import config_text
from hushmatch.broker.files import write_private
from hushmatch.broker.settings import Address, BrokerSettings
from hushmatch.protocol.identity import Credential, Signer
from hushmatch.protocol.topics import BROADCAST, login_of
from hushmatch.protocol.values import Role


class Enrolment:
    def __init__(
        self, folder: Path, config: SiteConfig, broker: SiteBroker, signer: Signer, random_bytes: Callable[[int], bytes]
    ) -> None:
        self._folder, self._config, self._broker = folder, config, broker
        self._signer, self._random_bytes = signer, random_bytes

    def add(
        self,
        agents: list[Enrolled],
        newcomers: Sequence[tuple[Role, str, Mapping[str, object]]],
        zone: str,
        owner: str | None = None,
        request: KeyRequest | None = None,
        login: Mapping[str, object] | None = None,
    ) -> list[Path]:
        taken = taken_names(agents)
        if request and encode(request.sign_key) in {agent.sign_key for agent in agents}:
            raise ConfigError("that request has been used before; make a new one with `hushmatch request`")
        texts: dict[Path, str] = {}
        certifier, (shared, known_as) = Certifier(self._broker), self._login(login or {})
        for role, name, settings in newcomers:
            if (file := file_name(name, zone)).lower() in taken:
                raise ConfigError(f"{file} is already enrolled; {_instead(settings)}")
            taken.add(file.lower())
            public, secrets = (request, None) if request else new_keys(self._random_bytes)
            agents.append(agent := self.line(role, name, zone, public, known_as))
            broker = dict(shared)
            identity = {"site_key": encode(self._signer.public), "credential": self.credential(agent, public, owner)}
            identity |= (
                {key: secrets[key] for key in ("sign_seed", "box_secret")} if secrets else {"key_file": f"{name}.key"}
            )
            if self._broker.certifies:
                broker["certificate"] = certifier.for_hub(agent)
                broker |= {"key": secrets["tls_secret"]} if secrets else {}
            keys = {
                "broker": broker,
                "edge_tls": certifier.edge_table(agent, settings, not secrets),
                "identity": identity,
            }
            text = config_text(role, self.defaults(role) | dict(settings), keys)
            self._claim_edge(agents, agent, settings)
            texts[path := config_path(self._folder, name, zone)] = text
            if secrets and (len(texts) == 1 or role in RESERVED_NAMES):
                parse_config(text, path)  # This refuses bad settings before anything is written.
        for path, text in texts.items():
            set_aside(path)
            write_private(path, text, sync=False)
        return list(texts)

    def line(self, role: Role, name: str, zone: str, keys: KeyRequest, known_as: str | None) -> Enrolled:
        """A newcomer's line for the register."""
        user = known_as or login_of(name, keys.sign_key)
        fields = {"file": file_name(name, zone), "zone": zone, "role": role, "name": name, "user": user}
        return check(Enrolled, fields | {"sign_key": encode(keys.sign_key), "tls_key": keys.tls_key}, self._folder)

    def credential(self, agent: Enrolled, keys: KeyRequest, owner: str | None = None) -> str:
        named = {"zone": agent.zone, "name": agent.name, "owner": owner or agent.name}
        claims = Credential(role=agent.role, sign_key=keys.sign_key, box_key=keys.box_key, **named)
        return encode(claims.issue(self._signer))

    def _login(self, own: Mapping[str, object]) -> tuple[dict[str, object], str | None]:
        """The `[broker]` table for agents with this login, and their name in the access rules if it gives one."""
        table = self._broker.client_settings()
        if "certificate_file" in own:
            if not self._broker.own:
                raise ConfigError(
                    "this site issues its own certificates; --certificate-file is for a broker of your own"
                )
            table.pop("key_file", None)
            if "password_file" not in own:  # The certificate is its whole login, in place of the shared one.
                table = {key: value for key, value in table.items() if key not in ("username", "password_file")}
        settings = check(BrokerSettings, table := table | dict(own), self._folder / "site.toml")
        if settings.certificate_file:
            require_usable(settings)
        return table, login_name(settings, self._broker.own)

    def _claim_edge(self, agents: Sequence[Enrolled], agent: Enrolled, settings: Mapping[str, object]) -> None:
        if "edge" not in settings:
            return
        users = {other.edge: other.file for other in agents if other.edge and not other.revoked}
        users |= {address.socket: "the site's broker" for address in self._config.broker.addresses}
        agent.edge = Address.parse(str(settings["edge"])).socket
        if agent.edge in users:
            raise ConfigError(f"edge: {users[agent.edge]} is already at {agent.edge}; give this edge another port")

    def defaults(self, role: str) -> dict[str, object]:
        config, defaults = self._config, dict[str, object]()
        if role in ("device", "supplier", "manager", "buyer"):
            defaults["policy"] = config.trade_policy if role == "buyer" else config.offload_policy
        if role in ("device", "supplier", "manager"):
            defaults["features"] = [
                {"name": axis.name, "low": axis.low, "high": axis.high, "cells": axis.cells}
                for axis in config.grid().axes
            ]
        if role in BROADCAST or role == "agent":
            defaults["revocations"] = "../revocations"
        return defaults


def set_aside(config: Path) -> None:
    """A revoked agent's name is being given to another."""
    if config.exists():
        config.replace(config.with_suffix(".revoked"))


def _instead(settings: Mapping[str, object]) -> str:
    if settings.get("direct"):
        return 'to change a device, edit its config; --direct takes no names, but a config may say direct = ["NAME"]'
    return "edit its config, choose another name, or revoke it first"
