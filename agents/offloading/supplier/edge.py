"""Keeps a supplier's own broker running, and carries its direct messages."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from hushmatch.agents.offloading.supplier.config import SupplierConfig
from hushmatch.agents.runtime.host import Host
from hushmatch.agents.runtime.life import Life
from hushmatch.agents.runtime.turns import Turns
from hushmatch.broker.edge import EdgePlan, RunningEdge
from hushmatch.broker.link import Link
from hushmatch.protocol import limits
from hushmatch.protocol.envelope import Codec, Peer
from hushmatch.protocol.errors import HushmatchError
from hushmatch.protocol.identity import Signer
from hushmatch.protocol.offloading.messages import Edge
from hushmatch.protocol.output import Output
from hushmatch.protocol.topics import login_of

RESTART_S = 1.0
OPEN_S = 15.0


def signed_edge(config: SupplierConfig, signer: Signer) -> bytes:
    if config.edge is None:
        return b""
    positions = {
        server.name: [round(limits.POINT_STEPS * x) for x in config.grid().scaled(server.position)]
        for server in config.servers
        if server.position is not None
    }
    return Edge(url=config.edge, positions=positions).issue(signer)


class EdgeKeeper:
    """New revocations restart the broker, since only that ends open connections. So does a new certificate."""

    def __init__(
        self,
        plan: EdgePlan,
        host: Host,
        codec: Codec,
        from_edge: Callable[[str, bytes], None],
        life: Life,
        turns: Turns,
        out: Output,
    ) -> None:
        self.on_message = from_edge
        self._plan, self._host, self._codec, self._life, self._turns, self._out = plan, host, codec, life, turns, out
        self._link: Link | None = None
        self._problem, self._certificate = "no answer", ""
        self._listening, self._outdated = asyncio.Event(), asyncio.Event()

    async def open(self) -> None:
        keeping = self._life.spawn(self._keep())
        keeping.add_done_callback(lambda _: self._listening.set())
        try:
            await asyncio.wait_for(self._listening.wait(), OPEN_S)
        except TimeoutError:
            raise HushmatchError(f"the supplier cannot reach its own edge: {self._problem}") from None
        self._life.check()

    def carry(self, device: Peer, raw: bytes) -> None:
        if self._link:
            self._link.publish(self._plan.topics.to(login_of(device.name, device.sign_key)), raw)

    def step(self, now: float) -> None:
        tls = self._plan.tls
        if tls and (self._plan.crl != self._codec.revocations.crl or self._certificate != tls.certificate):
            self._outdated.set()

    def on_link_up(self) -> None:
        self._listening.set()

    def on_link_down(self, cause: str) -> None:
        """The link tries again by itself, and a broker that has died is started again."""
        self._problem = cause

    async def _keep(self) -> None:
        while True:
            self._plan = replace(self._plan, crl=self._codec.revocations.crl)
            self._certificate = self._plan.tls.certificate if self._plan.tls else ""
            self._outdated.clear()
            try:
                async with self._host.edge(self._plan) as running:
                    await self._serve(running)
            except (HushmatchError, OSError) as error:
                if not self._listening.is_set():
                    raise
                self._out.warn("edge", "lost its edge, and is starting it again: %s", error)
                self._turns.soon()
                await asyncio.sleep(RESTART_S)

    async def _serve(self, running: RunningEdge) -> None:
        self._link, ended = running.link, asyncio.ensure_future(running.ended())
        linked = asyncio.create_task(running.link.run([self._plan.topics.inbox("device")], self))
        tasks = ended, linked, asyncio.create_task(self._outdated.wait())
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if ended.done():
                raise HushmatchError(ended.result())
        finally:
            self._link = None
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
