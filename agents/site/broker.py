"""The part of a site's folder that belongs to its broker."""

import re
import socket
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import psutil

from hushmatch.agents.errors import ConfigError
from hushmatch.agents.site.register import WORD_PATTERN
from hushmatch.broker import certificates, mosquitto, rabbitmq
from hushmatch.broker.certificates import Authority
from hushmatch.broker.files import write_private
from hushmatch.broker.settings import BrokerSettings
from hushmatch.protocol.topics import Rights, Topics, portal_rights

Users = Sequence[tuple[str, Topics]]

PORTAL_LOGIN = "hushmatch.portal"  # No agent's name holds a dot.


class SiteBroker:
    def __init__(self, site: Path, settings: BrokerSettings, own: bool, hosts: Sequence[str]) -> None:
        self.folder, self.pid_file, self.cluster_folder = site / "broker", site / "broker.pid", site / "rabbitmq"
        self.settings, self.own = settings, own
        self.certifies = not own and settings.addresses[0].tls
        self._keys, self._hosts = site / "authority", hosts

    @cached_property
    def authority(self) -> Authority:
        """It is made when it is first needed: a site whose broker needs none may still have edges."""
        if not (self._keys / "ca.key").exists() and not (self._keys / "ca.crt").exists():
            authority = Authority.create(f"hushmatch site {self.settings.prefix}"[:64])
            write_private(self._keys / "ca.crt", authority.certificate)
            write_private(self._keys / "ca.key", authority.key)
        certificate = certificates.only_certificates((self._keys / "ca.crt").read_text())
        return Authority((self._keys / "ca.key").read_text(), certificate)

    @property
    def is_running(self) -> bool:
        return mosquitto.running_id(self.pid_file) is not None

    def stalling(self) -> tuple[str, str] | None:
        return mosquitto.stalling(self.folder, self.pid_file)

    def create(self) -> None:
        if self.certifies:
            write_private(self.folder / "ca.crt", self.authority.certificate)
            self.certify(certificates.CERTIFICATE_DAYS)

    def revocation_list(self, serials: Sequence[int]) -> str:
        return self.authority.revocation_list(serials) if self.certifies or serials else ""

    def certify(self, days: int) -> None:
        """Give the broker a certificate for its URLs, and for every name and address that this machine has now."""
        name = socket.gethostname()
        interfaces = [address for addresses in psutil.net_if_addrs().values() for address in addresses]
        hosts = [
            *(address.host for address in self.settings.addresses),
            *self._hosts,
            *(name, f"{name.partition('.')[0]}.local", "localhost", "127.0.0.1", "::1"),
            *(a.address for a in interfaces if a.family in (socket.AF_INET, socket.AF_INET6) and "%" not in a.address),
        ]
        private, public = certificates.new_key()
        write_private(self.folder / "broker.key", private)
        write_private(self.folder / "broker.crt", self.authority.issue("hushmatch broker", public, days, hosts))

    def client_settings(self) -> dict[str, object]:
        """The `[broker]` table that all the site's agents share. The authority goes inline: one file is all they
        need.
        """
        table = self.settings.model_dump(mode="json", exclude_unset=True, exclude={"ca_file"})
        if self.certifies:
            table["ca"] = self.authority.certificate
        elif trusted := trusted_certificates(self.settings):
            table["ca"] = trusted
        return table

    def settings_for(self, login: str) -> BrokerSettings:
        """How the portal connects under a login. The key is never stored, so no revocation need name it."""
        if not self.certifies:
            return self.settings
        key, public = certificates.new_key()
        certificate = self.authority.issue(login, public, certificates.AUTHORITY_DAYS)
        return self.settings.model_copy(
            update={"ca": self.authority.certificate, "ca_file": None, "certificate": certificate, "key": key}
        )

    def shared_login(self) -> str | None:
        """With its certificate gone, agents get rules one by one. That must not keep anyone from being revoked."""
        try:
            return login_name(self.settings, self.own)
        except ConfigError:
            return None

    def update(self, users: Users, revoked_users: Sequence[str], crl: str) -> None:
        shared = self.shared_login()
        everyone: list[tuple[str, Topics | Rights]] = [
            *users,
            *[(PORTAL_LOGIN, portal_rights(self.settings.prefix))] * self.certifies,
        ]
        write_private(self.folder / "acl", mosquitto.access_rules(everyone, shared, self.settings.prefix))
        if self.own:
            return
        write_private(self.folder / "mosquitto.conf", mosquitto.config(self.settings.addresses))
        if self.certifies:
            write_private(self.folder / "revoked.crl", crl)
        for node in self.cluster_folder.glob("node*"):
            write_private(node / "definitions.json", rabbitmq.definitions(everyone, revoked_users))
            for name in ("ca.crt", "broker.crt", "broker.key"):
                write_private(node / name, (self.folder / name).read_bytes())
        mosquitto.reload(self.folder, self.pid_file)

    def plan_cluster(self, installed_in: Path | None) -> list[Path]:
        """Write a folder for each RabbitMQ node. `update` then keeps its users and certificates current."""
        addresses = self.settings.addresses
        if not self.certifies or any(address.websocket for address in addresses):
            raise ConfigError("a RabbitMQ set-up needs a site made with one mqtts:// URL for each node")
        nodes = [self.cluster_folder / f"node{number}" for number in range(1, len(addresses) + 1)]
        for number, node in enumerate(nodes, 1):
            if not str(folder := installed_in or node.resolve()).isprintable() or "#" in str(folder):
                raise ConfigError(f"RabbitMQ's config cannot name the folder {str(folder)!r}")
            for name, text in rabbitmq.node_files(number, addresses, folder).items():
                write_private(node / name, text)
        return nodes


def require_usable(settings: BrokerSettings) -> None:
    if settings.ca_file or settings.certificate_file:
        try:
            settings.tls_context()
        except OSError as error:
            raise ConfigError(str(error)) from None


def trusted_certificates(settings: BrokerSettings) -> str:
    """What configs get of the authority that these settings name, if they name one."""
    text = settings.ca_file.read_text("utf-8-sig", "replace") if settings.ca_file else settings.ca or ""
    if not (trusted := certificates.only_certificates(text)) and (settings.ca_file or settings.ca):
        raise ConfigError(f"{settings.ca_file or 'ca'}: it has no BEGIN CERTIFICATE block; `openssl x509` writes one")
    return trusted


def login_name(settings: BrokerSettings, own_broker: bool) -> str | None:
    """What access rules call a client with these settings: its user name, or else its certificate's common name."""
    name, file = settings.username, settings.certificate_file
    if file and not name:  # Mosquitto's use_identity_as_username goes by this name.
        try:
            name = certificates.common_name(file.read_text("utf-8-sig", "replace"))
        except (OSError, ValueError) as error:
            raise ConfigError(f"{file}: no certificate can be read as PEM: {error}") from None
    if not name:
        return None
    if not name.isprintable() or name != name.strip():
        raise ConfigError(
            f"access rules cannot hold the name {name!r}; give a printable --username, with no space at its ends"
        )
    if not own_broker and not re.fullmatch(WORD_PATTERN, name):
        raise ConfigError(f"{name!r}: a login on the site's own broker holds no space, #, + or /")
    return name
