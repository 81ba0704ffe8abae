"""Agents' certificates: for the site's broker, and for edges. Renewing keeps their keys."""

import base64
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import tomli_w

from hushmatch.agents.config.file import parse_config, read_toml
from hushmatch.agents.errors import ConfigError
from hushmatch.agents.site.broker import SiteBroker
from hushmatch.agents.site.register import Enrolled
from hushmatch.broker import certificates
from hushmatch.broker.settings import Address
from hushmatch.protocol.topics import login_of


class Certifier:
    def __init__(self, broker: SiteBroker, days: int = certificates.CERTIFICATE_DAYS) -> None:
        self._broker, self._days = broker, days

    def for_hub(self, agent: Enrolled) -> str:
        return self._issue(agent, agent.user, agent.tls_key)

    def edge_table(self, agent: Enrolled, settings: Mapping[str, Any], keeps_own_key: bool) -> dict[str, str]:
        """The `[edge_tls]` for a config with these settings that has none yet. It is empty if none is needed."""
        agent.edge_host = _edge_host(agent, settings)
        lacks_certificate = not self._broker.certifies or agent.user != edge_login(agent)
        if not (agent.edge_host or (settings.get("direct") and lacks_certificate)):
            return {}
        secret, agent.edge_key = (None, agent.tls_key) if keeps_own_key else certificates.new_key()
        table = {"certificate": self._for_edge(agent), "ca": self._broker.authority.certificate}
        return table | ({"key": secret} if secret else {})

    def renew(self, agent: Enrolled, path: Path, standbys: Iterable[Path] = ()) -> dict[Path, str]:
        """The files that give an agent new certificates: its config, or others beside where that was."""
        fields, text = (read_toml(path), path.read_text("utf-8-sig")) if path.exists() else ({}, "")
        fresh, written = {"broker": self.for_hub(agent)} if self._broker.certifies else {}, {}
        if fields:
            agent.edge = address.socket if (address := _edge(agent, fields)) else None
        if fields and "edge_tls" not in fields:
            if table := self.edge_table(agent, fields, "key_file" in fields.get("identity", {})):
                text = written[path] = f"{text}\n{tomli_w.dumps({'edge_tls': table}, multiline_strings=True)}"
        elif agent.edge_key:
            agent.edge_host = _edge_host(agent, fields) or agent.edge_host
            fresh["edge_tls"] = self._for_edge(agent)
        for name, certificate in fresh.items():
            if (old := fields.get(name, {}).get("certificate")) and old in text:
                text = written[path] = text.replace(old, certificate)
            else:  # Its config has been moved away.
                written[path.with_suffix(".crt" if name == "broker" else ".edge.crt")] = certificate
        if fields and ("key_file" not in fields.get("identity", {})):
            parse_config(text, path)  # A mistake is better found here than after the file has been copied out.
        for standby in filter(Path.exists, standbys if "broker" in fresh else ()):
            old, text = read_toml(standby).get("broker", {}).get("certificate"), standby.read_text("utf-8-sig")
            if old and old in text:
                written[standby] = text.replace(old, fresh["broker"])
            else:
                written[standby.with_suffix(".crt")] = fresh["broker"]
        return written

    def again(self, agent: Enrolled, old: str) -> str:
        return self._issue(agent, certificates.common_name(old), certificates.public_key(old), certificates.hosts(old))

    def _for_edge(self, agent: Enrolled) -> str:
        return self._issue(agent, edge_login(agent), agent.edge_key or "", [agent.edge_host] if agent.edge_host else [])

    def _issue(self, agent: Enrolled, name: str, public_key: str, hosts: Iterable[str] = ()) -> str:
        try:
            certificate = self._broker.authority.issue(name, public_key, self._days, hosts)
        except ValueError as error:
            raise ConfigError(f"{agent.file}: no certificate can be made for its key or its edge: {error}") from None
        agent.serials.append(f"{certificates.serial(certificate):x}")
        agent.expires = certificates.expiry(certificate)
        return certificate


def edge_login(agent: Enrolled) -> str:
    return login_of(agent.name, base64.b64decode(agent.sign_key))


def _edge(agent: Enrolled, settings: Mapping[str, Any]) -> Address | None:
    try:
        return Address.parse(str(settings["edge"])) if "edge" in settings else None
    except ValueError as error:
        raise ConfigError(f"{agent.file}: edge: {error}") from None


def _edge_host(agent: Enrolled, settings: Mapping[str, Any]) -> str | None:
    return address.host if (address := _edge(agent, settings)) and address.tls else None
