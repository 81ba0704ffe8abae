"""A site's invitations. Their uses are counted in the register, so that a use and its enrolment are one write."""

import os
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from hushmatch.agents.config.roles import a_role
from hushmatch.agents.errors import ConfigError
from hushmatch.agents.site.names import MAIN_ZONE, require_role, require_zone
from hushmatch.agents.site.site import Site
from hushmatch.agents.site.templates import require_valid
from hushmatch.broker.files import write_private
from hushmatch.mechanisms.budget import DAY_S
from hushmatch.protocol.joining import SECRET_BYTES, Link, Table
from hushmatch.protocol.topics import COORDINATOR
from hushmatch.protocol.values import Role

INVITATIONS = "invitations.json"
MAX_USES, MAX_EXPIRES_S = 100_000, 3650 * DAY_S
KEPT_AFTER_EXPIRY = timedelta(days=90)
CARRIED_SETTINGS = "where", "direct", "psi"  # None of these names code, or sets how much ε is spent.


class Invitation(BaseModel):
    key: str  # This is the public key that its link signs with, in hex.
    role: Role
    zone: str
    uses: int
    expires: datetime
    settings: Table = {}
    withdrawn: bool = False

    @property
    def id(self) -> str:
        return self.key[:8]

    def state(self, used: int) -> Literal["open", "withdrawn", "spent", "expired"]:
        if self.withdrawn:
            return "withdrawn"
        if used >= self.uses:
            return "spent"
        return "expired" if datetime.now(UTC) >= self.expires else "open"


class _File(BaseModel):
    format: Literal[1] = 1
    invitations: list[Invitation] = []


class Invitations:
    """Backups leave the file out, since an old copy would bring a withdrawn link back."""

    def __init__(self, site: Site) -> None:
        self._site, self._path = site, site.folder / INVITATIONS

    def all(self) -> list[Invitation]:
        try:
            return _File.model_validate_json(self._path.read_bytes()).invitations
        except FileNotFoundError:
            return []
        except ValidationError:
            text = "is damaged or from a newer release; delete it to withdraw every link, or upgrade hushmatch"
            raise ConfigError(f"{self._path} {text}") from None

    def listing(self) -> list[dict[str, Any]]:
        used = Counter(agent.invitation for agent in self._site.register())
        return [
            {"id": each.id, "state": each.state(used[each.key]), "used": used[each.key]}
            | each.model_dump(mode="json", exclude={"key", "withdrawn"})
            for each in self.all()
        ]

    def make(
        self,
        role: str,
        portal: str,
        settings: Mapping[str, Any] | None = None,
        zone: str = MAIN_ZONE,
        uses: int = 1,
        expires_s: float = DAY_S,
    ) -> tuple[Invitation, Link]:
        if (checked_role := require_role(role)) not in (*COORDINATOR, "agent"):
            raise ConfigError(f"{a_role(role)} cannot be invited; invite a device, supplier, buyer, seller or agent")
        if not (1 <= uses <= MAX_USES and 0 < expires_s <= MAX_EXPIRES_S):
            raise ConfigError(f"an invitation has 1 to {MAX_USES:,} uses, and lasts from a moment to ten years")
        if strays := [key for key in settings or () if key not in CARRIED_SETTINGS]:
            raise ConfigError(f"an invitation cannot set {strays[0]}; give that to `hushmatch join`")
        require_valid(role, settings or {})
        link, now = Link(portal, self._site.signer.public, os.urandom(SECRET_BYTES)), datetime.now(UTC)
        invitation = Invitation(
            key=link.signer.public.hex(),
            role=checked_role,
            zone=zone,
            uses=uses,
            expires=now + timedelta(seconds=expires_s),
            settings=dict(settings or {}),
        )
        with self._site.locked():
            require_zone(zone, self._site.zones())
            self._write([*(each for each in self.all() if now - each.expires < KEPT_AFTER_EXPIRY), invitation])
        return invitation, link

    def withdraw(self, id_or_link: str) -> Invitation:
        """Those who have joined stay."""
        id = Link.parse(id_or_link).signer.public.hex()[:8] if "#" in id_or_link else id_or_link.strip().lower()
        with self._site.locked():
            invitations = self.all()
            if not (chosen := [each for each in invitations if each.id == id]):
                raise ConfigError(f"this site has no such invitation; see `hushmatch invitations {self._site.folder}`")
            for invitation in chosen:
                invitation.withdrawn = True
            self._write(invitations)
        return chosen[0]

    def _write(self, invitations: list[Invitation]) -> None:
        write_private(self._path, _File(invitations=invitations).model_dump_json(indent=1))
