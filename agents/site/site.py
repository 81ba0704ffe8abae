"""A site's folder: its keys, its register of agents, and the configs that it writes for them."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import tomli_w

from hushmatch.agents.config.file import check, read_toml
from hushmatch.agents.errors import ConfigError
from hushmatch.agents.runtime.revocation_file import CHECK_EVERY_S
from hushmatch.agents.site import revocations, standbys
from hushmatch.agents.site.broker import SiteBroker, login_name, require_usable, trusted_certificates
from hushmatch.agents.site.certifying import Certifier
from hushmatch.agents.site.enrolment import Enrolment
from hushmatch.agents.site.key_request import KeyRequest
from hushmatch.agents.site.names import MAIN_ZONE, RESERVED_NAMES, config_path, require_name, require_role, require_zone
from hushmatch.agents.site.readmission import readmit
from hushmatch.agents.site.register import Enrolled, read_register, write_register
from hushmatch.agents.site.settings import SiteConfig
from hushmatch.agents.site.stores import coordinator_paths
from hushmatch.broker import certificates, locks
from hushmatch.broker.files import write_private
from hushmatch.protocol.identity import Revocations, Signer
from hushmatch.protocol.topics import BROADCAST, Topics
from hushmatch.protocol.values import Role


class Site:
    """Keys are made from `random_bytes`, which only a simulation replaces."""

    def __init__(self, folder: str | os.PathLike[str], random_bytes: Callable[[int], bytes] = os.urandom) -> None:
        self.folder, self._random_bytes = Path(folder), random_bytes
        path = self.folder / "site.toml"
        if self.folder.is_file():
            raise ConfigError(f"{self.folder} is a file; give the site's folder, which holds site.toml")
        if not path.exists():
            raise ConfigError(f"{self.folder} is not a site: it has no site.toml; make one with `hushmatch init`")
        self.config = check(SiteConfig, read_toml(path), path)
        self.broker = SiteBroker(self.folder, self.config.broker, self.config.own_broker, self.config.hosts)

    @classmethod
    def create(
        cls,
        folder: str | os.PathLike[str],
        broker: Mapping[str, Any],
        round_interval_s: float = 1,
        random_bytes: Callable[[int], bytes] = os.urandom,
        **fields: Any,
    ) -> Self:
        """Make a site with one zone. `broker` and `fields` are those of `site.toml`."""
        folder, seed = Path(folder), random_bytes(32)
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise ConfigError(
                f"{folder} already exists and is not empty; choose another folder, so that no key is lost"
            )
        fields = {"format": 1, **fields, "broker": {"prefix": f"hushmatch/{Signer(seed).public[:4].hex()}", **broker}}
        config = check(SiteConfig, fields, Path("the new site"))
        if not config.own_broker and len({address.tls for address in config.broker.addresses}) > 1:
            raise ConfigError("a site's broker is either encrypted at every address or at none")
        require_usable(config.broker)
        trusted_certificates(config.broker)  # These two refuse what they cannot use, before anything is written.
        login_name(config.broker, config.own_broker)
        if not 0 <= round_interval_s <= 86400:
            raise ConfigError("the round interval must be from 0 to 86400 seconds")
        write_private(folder / ".gitignore", "# This folder holds private keys.\n*\n")
        write_private(folder / "authority" / "site.key", seed)
        write_register(folder, [])
        write_private(folder / "site.toml", tomli_w.dumps(fields))
        site = cls(folder, random_bytes)
        site.broker.create()
        site.add_zone(MAIN_ZONE, round_interval_s)
        return site

    @cached_property
    def signer(self) -> Signer:
        return Signer((self.folder / "authority" / "site.key").read_bytes())

    def register(self) -> list[Enrolled]:
        return read_register(self.folder)

    def zones(self) -> list[str]:
        return list(dict.fromkeys(agent.zone for agent in self.register()))

    def path(self, name: str, zone: str = MAIN_ZONE) -> Path:
        """Where an agent's config is, or a standby's."""
        return config_path(self.folder, name, zone)

    def coordinator_paths(self, role: str, zone: str = MAIN_ZONE) -> list[Path]:
        """The configs in this folder of a zone's manager or platform, and then of its standbys."""
        return coordinator_paths(self.folder, (a for a in self.register() if (a.role, a.zone) == (role, zone)))

    def topics(self, agent: Enrolled) -> Topics:
        return Topics(self.config.broker.prefix, agent.zone, agent.role, agent.name)

    def add_zone(self, zone: str, round_interval_s: float = 1) -> None:
        require_name(zone)
        with self.changing() as agents:
            if any(agent.zone == zone for agent in agents):
                raise ConfigError(f"the zone {zone} already exists")
            roles: dict[Role, dict[str, object]] = {
                "manager": {},
                "platform": {"round_interval_s": round_interval_s},
                "operator": {},
            }
            self.enrolment().add(agents, [(role, role, settings) for role, settings in roles.items()], zone)

    def remove_zone(self, zone: str) -> None:
        """Forget a zone that was made for a while, and delete its configs and stores."""
        with self.changing() as agents:
            for agent in [agent for agent in agents if agent.zone == zone and not agent.revoked]:
                agents.remove(agent)
                for name in (agent.name, *agent.standbys):
                    for suffix in (".toml", ".db", ".db.lock", ".db-wal", ".db-shm", ".errors", ".errors.1"):
                        self.path(name, zone).with_suffix(suffix).unlink(missing_ok=True)

    def enroll(
        self,
        role: str,
        names: Sequence[str],
        settings: Mapping[str, object] | None = None,
        *,
        zone: str = MAIN_ZONE,
        owner: str | None = None,
        request: KeyRequest | None = None,
        login: Mapping[str, object] | None = None,
    ) -> list[Path]:
        """Write a config for each name, or for none if any is refused. `settings` are keys of that config."""
        checked_role = require_role(role)
        for name in (*names, *([owner] if owner else [])):
            require_name(name)
            if (name.lower() in RESERVED_NAMES or role in RESERVED_NAMES) and name != role:
                raise ConfigError(
                    f"{', '.join(RESERVED_NAMES)} are each named for their role, and nothing else may be"
                    + "; for a standby, add --standby" * (role in BROADCAST)
                )
        if request and len(names) != 1:
            raise ConfigError("a request holds the keys of one agent, so give one name")
        if owner and role != "supplier":
            raise ConfigError("only a supplier can be part of another")
        with self.changing() as agents:
            require_zone(zone, {agent.zone for agent in agents})
            return self.enrolment().add(
                agents, [(checked_role, name, settings or {}) for name in names], zone, owner, request, login
            )

    def enroll_standbys(self, role: str, names: Sequence[str], zone: str = MAIN_ZONE) -> list[Path]:
        """Write a config for each name, with the key and the present settings of the zone's manager or platform."""
        with self.changing() as agents:
            return standbys.add_standbys(self.folder, agents, role, names, zone)

    def readmit(self, configs: Sequence[Path]) -> list[str]:
        """Register the agents with these configs, which were enrolled after the backup that the site came from."""
        with self.changing() as agents:
            site_key = self.signer.public
            revoked = {key for known in revocations.known_lists(self.folder, agents, site_key) for key in known.keys}
            return [readmit(self.folder, agents, config, site_key, self.broker.own, revoked) for config in configs]

    def revoke(self, files: Sequence[str]) -> None:
        """A running broker cuts them off only once their coordinator has had time to tell them why."""
        with self.changing(notice_s=CHECK_EVERY_S + 0.25 if self.broker.is_running else 0) as agents:
            standbys.refuse_revoking_alone(self.folder, agents, files)
            for agent in _find(agents, files):
                agent.revoked = True

    def renew(self, files: Sequence[str] = (), days: int = certificates.CERTIFICATE_DAYS) -> list[Path]:
        """New certificates, for the same keys, for these agents or for all and the broker. Old ones stay valid."""
        with self.changing() as agents:
            if self.broker.certifies and not files:
                self.broker.certify(days)
            chosen = _find(agents, files) if files else [agent for agent in agents if not agent.revoked]
            certifier, renewed = Certifier(self.broker, days), dict[Path, str]()
            for agent in (agent for agent in chosen if not agent.browser):
                renewed |= certifier.renew(agent, self.path(agent.name, agent.zone), map(self.path, agent.standbys))
        for path, text in renewed.items():  # The register has each serial number by now, so each can be revoked.
            write_private(path, text)
        if not renewed:
            text = "this site's broker needs no certificates, and nor do these agents' edges"
            raise ConfigError(
                f"{'a phone has no certificate' if self.broker.certifies else text}: there is nothing to renew"
            )
        return list(renewed)

    @property
    def is_restored(self) -> bool:
        """If so, members may hold revocations that it lacks."""
        return revocations.restored_mark(self.folder).exists()

    def lacks(self, lists: Sequence[Revocations]) -> bool:
        """Whether these revoke a key that the site's own list does not, or outrank it."""
        own = (revocations.known_lists(self.folder, [], self.signer.public) or [Revocations(version=0, keys=[])])[0]
        return any(other.version > own.version or not set(other.keys) <= set(own.keys) for other in lists)

    def refresh(self, lists: Sequence[Revocations] = ()) -> None:
        """Take in the revocations that the coordinators hold, and these too, and write the broker's files again."""
        with self.changing(lists=lists):
            pass

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Commands change or copy a site one at a time."""
        with (self.folder / "authority" / "site.key").open("rb") as lock:
            locks.lock(lock.fileno(), wait=True)
            self.signer = Signer(lock.read())  # On Windows, only this handle can read it now.
            yield

    @contextlib.contextmanager
    def changing(self, notice_s: float = 0, lists: Sequence[Revocations] = ()) -> Iterator[list[Enrolled]]:
        """Change the register, then bring all that follows from it up to date."""
        with self.locked():
            agents = self.register()
            lists = [*lists, *revocations.known_lists(self.folder, agents, self.signer.public)]
            yield agents
            revocations.mark_revoked(agents, lists)
            write_register(self.folder, agents)
            latest = revocations.next_list(agents, lists, self.broker, self.is_restored)
            write_private(self.folder / "revocations", latest.issue(self.signer))
            users = [(agent.user, self.topics(agent)) for agent in agents if not agent.revoked]
            try:
                time.sleep(notice_s)
            finally:
                crl = latest.crl or self.broker.revocation_list([])
                self.broker.update(users, [agent.user for agent in agents if agent.revoked], crl)

    def enrolment(self) -> Enrolment:
        return Enrolment(self.folder, self.config, self.broker, self.signer, self._random_bytes)


def _find(agents: Sequence[Enrolled], files: Sequence[str]) -> list[Enrolled]:
    """A standby's name stands for its coordinator."""
    enrolled = {file: agent for agent in agents if not agent.revoked for file in (agent.file, *agent.standbys)}
    if unknown := [file for file in files if file not in enrolled]:
        if any(unknown[0] in (agent.file, *agent.standbys) for agent in agents):
            raise ConfigError(f"{unknown[0]} is not enrolled at this site: it has been revoked")
        raise ConfigError(f"{unknown[0]} is not enrolled at this site; after a restore, `hushmatch readmit` adds it")
    return list({enrolled[file].file: enrolled[file] for file in files}.values())
