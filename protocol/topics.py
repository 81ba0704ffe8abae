"""Topics: PREFIX/ZONE/TO/ROLE/NAME, where ROLE and NAME are the sender's. Brokers' access rules follow from here."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hushmatch.protocol import limits
from hushmatch.protocol.values import Role

PREFIX_PATTERN = r"^[A-Za-z0-9_-]+(/[A-Za-z0-9_-]+)*$"

WILL = b"\xc0"
"""What a broker tells a coordinator when a member's connection breaks. Nobody signs it, so it is only a hint."""

COORDINATOR: dict[Role, Role] = {"device": "manager", "supplier": "manager", "buyer": "platform", "seller": "platform"}
"""Whom each member answers to. A coordinator's name is always its role."""

BROADCAST: dict[Role, str] = {"manager": "_offloading", "platform": "_trading"}
"""Where each coordinator publishes its rounds. No agent's name starts with an underscore."""

RENEWALS = "_renewals"
"""Where an agent shows its certificates to the portal, which answers on its probe topic."""

VOTERS: frozenset[Role] = frozenset({"supplier", "buyer", "seller"})
"""The members whose acknowledgements a round waits for."""

HEARS: dict[Role, tuple[Role, ...]] = {
    "device": ("manager", "supplier"),
    "supplier": ("manager", "device"),
    "manager": ("device", "supplier", "operator"),
    "buyer": ("platform", "seller"),
    "seller": ("platform", "buyer"),
    "platform": ("buyer", "seller", "operator"),
    "operator": ("manager", "platform"),
    "agent": ("agent",),
}


def heartbeat_s(role: Role) -> float:
    return limits.HEARTBEAT_S if role in VOTERS else limits.DEVICE_HEARTBEAT_S


def keepalive_s(role: Role) -> int:
    """A broker gives a connection up, and publishes its will, after one and a half times this with nothing on it."""
    return limits.DEVICE_KEEPALIVE_S if role == "device" else limits.KEEPALIVE_S


def login_of(name: str, sign_key: bytes) -> str:
    """The name in an agent's TLS certificate. On an edge it stands in topics for a device's own name, so that one
    access rule covers every device."""
    return f"{name}-{sign_key[:6].hex()}"


class Rights(NamedTuple):
    """The filters under which one login may write and read."""

    publications: str
    subscriptions: Sequence[str]


def portal_rights(prefix: str) -> Rights:
    return Rights(f"{prefix}/+/+/+/+", [f"{prefix}/+/{RENEWALS}/+/+"])


@dataclass(frozen=True)
class Topics:
    """The topics of one agent."""

    prefix: str
    zone: str
    role: Role
    name: str

    def to(self, recipient: str) -> str:
        return f"{self.prefix}/{self.zone}/{recipient}/{self.role}/{self.name}"

    def inbox(self, role: Role) -> str:
        """One filter for all that agents in this role send here."""
        return f"{self.prefix}/{self.zone}/{self.name}/{role}/+"

    @property
    def probe(self) -> str:
        """What an agent publishes here comes back to it, which proves that its link works."""
        return self.to(self.name)

    @property
    def will(self) -> str:
        """Where a member's will goes. Others have none."""
        return self.to(COORDINATOR[self.role]) if self.role in COORDINATOR else ""

    @property
    def subscriptions(self) -> list[str]:
        base = f"{self.prefix}/{self.zone}"
        filters = [self.inbox(role) for role in HEARS[self.role]]
        if self.role not in HEARS[self.role]:  # Some brokers deliver a message once for each filter that it matches.
            filters.insert(0, self.probe)
        if self.role in VOTERS:
            coordinator = COORDINATOR[self.role]
            filters.append(f"{base}/{BROADCAST[coordinator]}/{coordinator}/+")
        return filters

    @property
    def publications(self) -> str:
        """One filter for all that this agent may write: anything under its own role and name."""
        return self.to("+")
