"""The browsers in a site's register. A browser's password is its signature on the site's key."""

import asyncio
import base64
import contextlib
import logging
from collections import defaultdict

from hushmatch.agents.errors import ConfigError
from hushmatch.agents.site import Enrolled, Site
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.identity import SIGNATURE_BYTES, verify


class Logins:
    def __init__(self, site: Site) -> None:
        self.good_keys: set[str] = set()
        self.is_unreadable = False
        self._site, self._reading = site, asyncio.Lock()
        self._stamp: object = None
        self._named: dict[str, list[Enrolled]] = {}

    async def refresh(self) -> None:
        async with self._reading:
            try:
                status = (self._site.folder / "register.json").stat()
                if (stamp := (status.st_mtime_ns, status.st_ino)) != self._stamp:
                    self._take(await asyncio.to_thread(self._site.register))
                self._stamp, self.is_unreadable = stamp, False
            except (ConfigError, OSError) as error:
                if not self.is_unreadable:
                    logging.getLogger("hushmatch.portal").error("the portal can log no phone in: %s", error)
                self.is_unreadable = True

    def find(self, name: str, password: str) -> Enrolled | None:
        """It may have been revoked."""
        for agent in self._named.get(name, ()) if len(password) == 2 * SIGNATURE_BYTES else ():
            with contextlib.suppress(ValueError, Violation):
                verify(
                    base64.b64decode(agent.sign_key), "portal login", self._site.signer.public, bytes.fromhex(password)
                )
                return agent
        return None

    def _take(self, agents: list[Enrolled]) -> None:
        self._named = defaultdict(list)
        for agent in agents:
            if agent.browser:
                self._named[agent.name].append(agent)
        self.good_keys = {agent.sign_key for agent in agents if not agent.revoked}
