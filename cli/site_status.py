"""One picture of a whole site, for `status` and for the dashboard."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from datetime import UTC, datetime
from typing import Any

from hushmatch.agents import BrokerUnreachable
from hushmatch.agents.config.file import load_config
from hushmatch.agents.operations.findings import EXPIRY_WARNING_DAYS
from hushmatch.agents.operations.inquiry import Inquirer, inquirer
from hushmatch.agents.operations.merging import take_lists
from hushmatch.agents.runtime import disk
from hushmatch.agents.site import Enrolled, Site
from hushmatch.broker import certificates
from hushmatch.protocol.topics import BROADCAST

LISTED_AGENTS = 2000


@contextlib.asynccontextmanager
async def watching(site: Site) -> AsyncIterator[Callable[[], Awaitable[dict[str, Any]]]]:
    """Yields a function that takes the picture. It keeps one connection for each zone."""
    inquirers: dict[str, Inquirer] = {}

    async def zone_status(zone: str, agents: list[Enrolled]) -> dict[str, Any]:
        problem = None
        answers: dict[str, Any] = dict.fromkeys(BROADCAST)
        try:
            if zone not in inquirers:
                inquirers[zone] = await stack.enter_async_context(inquirer(load_config(site.path("operator", zone))))
            answers = await inquirers[zone].ask()
        except BrokerUnreachable as error:
            problem = str(error)
        seen = {member["name"]: member for answer in answers.values() if answer for member in answer.pop("members")}
        seen |= {role: {"up": answer is not None} for role, answer in answers.items()}
        # Users' own agents answer to no coordinator, so nobody knows whether they are up, and they are not counted.
        listed = [
            {"name": a.name, "role": a.role, "up": None if a.role == "agent" else False, "barred_s": 0}
            | seen.get(a.name, {})
            for a in sorted(agents, key=lambda a: (a.role not in BROADCAST, a.role == "device", a.role, a.name))[
                :LISTED_AGENTS
            ]
        ]
        up = sum(1 + answer["up"] for answer in answers.values() if answer)
        return {
            "problem": problem,
            "enrolled": sum(agent.role != "agent" for agent in agents),
            "up": up,
            "agents": listed,
            **answers,
        }

    async def picture() -> dict[str, Any]:
        register = [agent for agent in site.register() if not agent.revoked]
        zones = {
            a.zone: [b for b in register if b.zone == a.zone and b.role != "operator"]
            for a in register
            if a.role == "operator"
        }
        statuses = await asyncio.gather(*(zone_status(zone, agents) for zone, agents in zones.items()))
        return {
            "site": site.folder.resolve().name,
            "zones": dict(zip(zones, statuses, strict=True)),
            "warnings": _expiring(site, register) + list(_troubles(site, statuses)),
        }

    async with contextlib.AsyncExitStack() as stack:
        yield picture


def _troubles(site: Site, zones: list[dict[str, Any]]) -> Iterator[str]:
    leaders = [zone[role] for zone in zones for role in BROADCAST if zone[role]]
    if stall := site.broker.stalling():
        yield "; ".join(stall)
    if problem := disk.shortage(site.folder.resolve()):
        yield f"{problem}; {disk.MAKE_ROOM}"
    yield from (f"{leader['leader']} finds that {leader['disk']}" for leader in leaders if leader.get("disk"))
    if (lists := take_lists(site, leaders)) and site.lacks(lists):
        yield f"a coordinator holds revocations that this site lacks; run `hushmatch refresh {site.folder}`"


def _expiring(site: Site, register: list[Enrolled]) -> list[str]:
    ends = [(agent.expires, agent.file) for agent in register if agent.expires]
    if site.broker.certifies:
        ends.append((certificates.expiry((site.broker.folder / "broker.crt").read_text()), "the broker"))
    soon = sorted(end for end in ends if (end[0] - datetime.now(UTC)).days < EXPIRY_WARNING_DAYS)
    warnings = [
        f"the certificate of {name} expires on {end:%Y-%m-%d}; run `hushmatch renew`, or keep a portal running"
        for end, name in soon[:10]
    ]
    return warnings + [f"so do {len(soon) - 10} more"] * (len(soon) > 10)
