"""Renews the certificates that running agents show, and the site's own, when they are due."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta

from hushmatch.agents.site.certifying import Certifier, edge_login
from hushmatch.agents.site.register import Enrolled
from hushmatch.agents.site.site import Site
from hushmatch.broker import certificates

DUE = timedelta(days=365)  # A machine may then spend a year in a drawer.


class Renewals:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._answers: dict[int, str] = {}  # By serial number: the certificate's successor, or "" if it was not due.

    def renew(self, shown: Iterable[str]) -> dict[str, str]:
        """The new certificate for each of these that is the site's, is due and is not revoked."""
        if not (self._site.folder / "authority" / "ca.crt").exists():
            return {}
        authority = self._site.broker.authority.certificate
        serials = {old: certificates.serial(old) for old in shown if certificates.is_issued_by(old, authority)}
        news = [old for old, serial in serials.items() if not self._is_answered(serial, old)]
        if news and any(_changes(agent, old) for old, agent in _holders(self._site.register(), news)):
            with self._site.changing() as agents:
                answers = {serials[old]: self._answer(agent, old) for old, agent in _holders(agents, news)}
            self._answers |= answers
        self._answers |= {serials[old]: "" for old in news if not _is_due(certificates.expiry(old))}
        return {old: fresh for old, serial in serials.items() if (fresh := self._answers.get(serial))}

    def _is_answered(self, serial: int, old: str) -> bool:
        return serial in self._answers and not _is_due(certificates.expiry(self._answers[serial] or old))

    def _answer(self, agent: Enrolled, old: str) -> str:
        """The register goes by what an agent shows, since a new certificate may never reach its config."""
        if (serial := f"{certificates.serial(old):x}") not in agent.serials:  # A restore has lost it.
            agent.serials.append(serial)
        expires = certificates.expiry(old)
        fresh = Certifier(self._site.broker).again(agent, old) if _is_due(expires) else ""
        agent.expires = expires
        return fresh

    def renew_own(self) -> list[str]:
        """Renews the operators' certificates and the broker's, and says whose.

        A broker that would not load its new one is left alone, so that `status` goes on warning of it.
        """
        site, broker = self._site, self._site.broker
        operators = [agent for agent in site.register() if agent.role == "operator" and not agent.revoked]
        if renewed := [agent.file for agent in operators if agent.expires and _is_due(agent.expires)]:
            site.renew(renewed)
        reloads = broker.is_running and not any(address.websocket for address in broker.settings.addresses)
        if broker.certifies and reloads and _is_due(certificates.expiry((broker.folder / "broker.crt").read_text())):
            with site.changing():
                broker.certify(certificates.CERTIFICATE_DAYS)
            renewed.append("the broker")
        return renewed


def _holders(agents: Sequence[Enrolled], shown: Sequence[str]) -> Iterator[tuple[str, Enrolled]]:
    """Both the name and the key must be an agent's: a login may be used again, and anyone may enroll a public key."""
    held: dict[tuple[str, str | None], Enrolled] = {}
    for agent in (agent for agent in agents if not agent.revoked):
        held |= {(agent.user, agent.tls_key): agent, (edge_login(agent), agent.edge_key): agent}
    subjects = ((old, (certificates.common_name(old), certificates.public_key(old))) for old in shown)
    return ((old, held[subject]) for old, subject in subjects if subject in held)


def _changes(agent: Enrolled, old: str) -> bool:
    expires, is_listed = certificates.expiry(old), f"{certificates.serial(old):x}" in agent.serials
    return _is_due(expires) or not is_listed or (agent.expires is not None and agent.expires < expires)


def _is_due(expires: datetime) -> bool:
    return expires - datetime.now(UTC) < DUE
