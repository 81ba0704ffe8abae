"""Renews the certificates that running agents show, and the site's own, when they are due."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from hushmatch.agents.site.certifying import Certifier
from hushmatch.agents.site.site import Site
from hushmatch.broker import certificates

DUE = timedelta(days=365)  # A machine may then spend a year in a drawer.


class Renewals:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._answers: dict[
            int, str | None
        ] = {}  # By serial number, so that asking again adds nothing to the register.

    def renew(self, shown: Iterable[str]) -> dict[str, str]:
        """The new certificate for each of these that is the site's, is due and is not revoked."""
        if not (self._site.folder / "authority" / "ca.crt").exists():
            return {}
        authority = self._site.broker.authority.certificate
        due = {
            old: certificates.serial(old)
            for old in shown
            if certificates.is_issued_by(old, authority) and _is_due(certificates.expiry(old))
        }
        if unanswered := {serial: old for old, serial in due.items() if serial not in self._answers}:
            with self._site.changing() as agents:
                holders = {int(serial, 16): agent for agent in agents if not agent.revoked for serial in agent.serials}
                certifier = Certifier(self._site.broker)
                answers = {
                    s: certifier.again(holders[s], old) if s in holders else None for s, old in unanswered.items()
                }
            self._answers |= answers
        return {old: fresh for old, serial in due.items() if (fresh := self._answers[serial])}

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


def _is_due(expires: datetime) -> bool:
    return expires - datetime.now(UTC) < DUE
