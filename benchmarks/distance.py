"""A lone offload over slow links, against a plain MQTT request and reply over the same ones."""

import asyncio
import statistics
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from harness import ECHO, SECONDS, TURNS, new_site, relay, running
from peer_transports import bare_mqtt

from hushmatch.agents import Device
from hushmatch.agents.site import Site
from hushmatch.broker.embedded import free_port
from hushmatch.lab.sizing import median_ms, one_offload


def _enroll(site: Site, role: str, name: str, hub_port: int, **settings: object) -> Path:
    return site.enroll(role, [name], settings, login={"urls": [f"mqtt://127.0.0.1:{hub_port}"]})[0]


async def _race(case: str, ours: Callable[[], Awaitable[object]], plain: Callable[[], Awaitable[object]]) -> None:
    began = time.perf_counter()
    await ours()
    first_ms = 1000 * (time.perf_counter() - began)
    turns = [(await median_ms(ours, SECONDS), await median_ms(plain, SECONDS)) for _ in range(TURNS)]
    ms, plain_ms = map(statistics.median, zip(*turns, strict=True))
    print(f"{case}: {ms:.2f} ms against {plain_ms:.2f}: {ms / plain_ms:.2f}x plain MQTT")
    print(f"  the first offload ever, with its table and its round, took {first_ms:.0f} ms")


def on_the_hub() -> None:
    async def measure(path: Path, port: int) -> None:
        async with Device(path) as device, bare_mqtt(port, port) as [plain]:
            await _race("both ends 50 ms from the hub, and other suppliers 400 ms away", one_offload(device), plain)

    with new_site() as site, relay(hub := site.config.broker.addresses[0].port, 50) as near, relay(hub, 400) as far:
        suppliers = [
            _enroll(site, "supplier", "near", near, **ECHO),
            _enroll(site, "supplier", "far", far, **ECHO),
            _enroll(site, "supplier", "far-other", far, handlers={"other": ["cat"]}),
        ]
        with running(site.path("manager"), *suppliers):
            time.sleep(5)
            asyncio.run(measure(_enroll(site, "device", "pi", near), near))


def on_an_edge() -> None:
    """The edge is plain MQTT, so that the plain request can use the very same broker."""

    async def measure(path: Path, edge_ms: float, near: int, edge: int) -> None:
        async with Device(path) as device, bare_mqtt(near, edge) as [plain]:
            await _race(f"the hub 50 ms away, and an edge {edge_ms:g} ms away", one_offload(device), plain)

    for edge_ms in (0, 4):
        edge = free_port()
        with new_site() as site, relay(site.config.broker.addresses[0].port, 50) as hub, relay(edge, edge_ms) as slow:
            near = slow if edge_ms else edge
            supplier = _enroll(site, "supplier", "acme", hub, edge=f"mqtt://127.0.0.1:{near}", edge_port=edge, **ECHO)
            with running(site.path("manager"), supplier):
                time.sleep(3)
                asyncio.run(measure(_enroll(site, "device", "pi", hub, direct=True), edge_ms, near, edge))
