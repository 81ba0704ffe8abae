"""Tells a restored site of the revocations that its coordinators have learned from members."""

import asyncio
import base64
import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NoReturn

from hushmatch.agents.runtime.revocation_file import CHECK_EVERY_S
from hushmatch.agents.runtime.wiring import Services
from hushmatch.protocol.errors import BrokerUnreachable, HushmatchError, Violation
from hushmatch.protocol.identity import Revocations
lazy from hushmatch.agents.config.file import load_config
lazy from hushmatch.agents.operations.inquiry import inquirer
lazy from hushmatch.agents.site import Site


def site_of(config: Path | None) -> Path | None:
    """The folder of the site, if the config is still in it."""
    folder = config.resolve().parent.parent if config else None
    return folder if folder and (folder / "site.toml").exists() else None


async def merge_revocations(site: Path, services: Services) -> NoReturn:
    """Only the site can sign one list that holds both its own and the members', and change its broker's rules."""
    seen = b""
    while True:
        await asyncio.sleep(CHECK_EVERY_S)
        if seen == (seen := services.codec.signed_revocations):
            continue
        try:
            if not (site / "revocations").exists() or (site / "revocations").read_bytes() != seen:
                await asyncio.to_thread(lambda: Site(site).refresh())
        except (OSError, HushmatchError) as error:
            text = "holds revocations that its site lacks, and cannot add them (%s); run `hushmatch refresh %s`"
            services.out.warn("merge", text, error, site)
            services.turns.soon()


def take_lists(site: Site, statuses: Iterable[dict[str, Any] | None]) -> list[Revocations]:
    """Takes the revocations out of coordinators' statuses."""
    lists = []
    for status in filter(None, statuses):
        with contextlib.suppress(Violation, ValueError):
            lists.append(Revocations.read(base64.b64decode(status.pop("revocations", "")), site.signer.public))
    return lists


async def ask_for_lists(site: Site) -> tuple[list[Revocations], list[str]]:
    """The revocations of coordinators on any machine, and the zones in which not both answered."""

    async def ask(zone: str) -> list[dict[str, Any] | None]:
        with contextlib.suppress(BrokerUnreachable):
            async with inquirer(load_config(site.path("operator", zone))) as asking:
                return list((await asking.ask()).values())
        return [None]

    zones = site.zones()
    answers = dict(zip(zones, await asyncio.gather(*map(ask, zones)), strict=True))
    silent = [zone for zone, statuses in answers.items() if None in statuses]
    return take_lists(site, (status for statuses in answers.values() for status in statuses)), silent
