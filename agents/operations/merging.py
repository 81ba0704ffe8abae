"""Tells a restored site of the revocations that its coordinator has learned from members."""

import asyncio
from pathlib import Path
from typing import NoReturn

from hushmatch.agents.runtime.revocation_file import CHECK_EVERY_S
from hushmatch.agents.runtime.wiring import Services
from hushmatch.protocol.errors import HushmatchError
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
