"""Listens on the broker for the certificates that agents show, and sends back new ones."""

import asyncio
import logging
from collections.abc import Callable

from hushmatch.agents.site import Site
from hushmatch.agents.site.broker import PORTAL_LOGIN
from hushmatch.agents.site.renewals import Renewals
from hushmatch.broker import certificates
from hushmatch.broker.mqtt import MqttLink
from hushmatch.protocol import limits
from hushmatch.protocol.errors import HushmatchError
from hushmatch.protocol.topics import RENEWALS, portal_rights

MOST_BYTES, MOST_WAITING = 4096, 20_000
OWN_EVERY_S = 6 * 3600.0

log = logging.getLogger("hushmatch.portal")


class Renewing:
    def __init__(self, site: Site) -> None:
        own_topic = f"{site.config.broker.prefix}/_/{RENEWALS}/_/_"
        self._link = MqttLink(site.broker.settings_for(PORTAL_LOGIN), limits.KEEPALIVE_S, own_topic=own_topic)
        self._filters, self._renewals = portal_rights(site.config.broker.prefix).subscriptions, Renewals(site)
        self._shown: set[tuple[str, str]] = set()
        self._has_mail, self._has_warned = asyncio.Event(), False

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._link.run(self._filters, self))
            group.create_task(self._renew_own())
            while await self._has_mail.wait():
                self._has_mail.clear()
                shown, self._shown = self._shown, set()  # All that came meanwhile shares one write of the register.
                renewed = await _trying(self._renewals.renew, {old for _, old in shown}) or {}
                for topic, old in shown:
                    if old in renewed:
                        head, _, role, name = topic.rsplit("/", 3)
                        self._link.publish(f"{head}/{name}/{role}/{name}", renewed[old].encode())
                        log.info("the portal has renewed a certificate of %s", certificates.common_name(old))

    def on_message(self, topic: str, payload: bytes) -> None:
        if len(payload) <= MOST_BYTES and len(self._shown) < MOST_WAITING:
            self._shown.add((topic, certificates.only_certificates(payload.decode(errors="replace"))))
            self._has_mail.set()

    def on_link_up(self) -> None:
        if self._has_warned:
            log.info("the portal has reached the broker")
        self._has_warned = False

    def on_link_down(self, cause: str) -> None:
        if not self._has_warned:
            log.warning("the portal cannot reach the broker, which phones and renewals need: %s", cause)
        self._has_warned = True

    async def _renew_own(self) -> None:
        while True:
            for name in await _trying(self._renewals.renew_own) or ():
                log.info("the portal has renewed the certificate of %s", name)
            await asyncio.sleep(OWN_EVERY_S)


async def _trying[*A, T](renew: Callable[[*A], T], *arguments: *A) -> T | None:
    try:
        return await asyncio.to_thread(renew, *arguments)
    except (HushmatchError, OSError) as error:
        log.error("the portal cannot renew certificates: %s", error)
        return None
