"""Where callers hand in tasks, and wait for their results or their parts."""

import asyncio
from collections.abc import AsyncGenerator

from hushmatch.agents.errors import Busy, HandlerError
from hushmatch.agents.offloading.device.deadlines import Deadlines
from hushmatch.agents.offloading.device.endings import Endings
from hushmatch.agents.offloading.device.fallback import Fallback
from hushmatch.agents.offloading.device.in_flight import InFlight
from hushmatch.agents.offloading.device.intake import Intake
from hushmatch.agents.offloading.device.offloads import Offload, Order, Result
from hushmatch.agents.runtime.life import Life
from hushmatch.agents.runtime.payloads import Payload
from hushmatch.agents.runtime.turns import Turns
from hushmatch.mechanisms.grid import Context, Grid
from hushmatch.protocol import limits
from hushmatch.protocol.offloading.attempts import Attempts, Form
from hushmatch.protocol.offloading.streams import Inflow
from hushmatch.protocol.values import Secret

MAX_IN_FLIGHT = 100_000
PLAIN_BYTES = Form()


class Desk:
    """With `keeps_context`, each offload carries its raw context, for the device's own log."""

    def __init__(
        self,
        grid: Grid,
        keeps_context: bool,
        intake: Intake,
        in_flight: InFlight,
        attempts: Attempts[Offload],
        endings: Endings,
        deadlines: Deadlines,
        fallback: Fallback,
        life: Life,
        turns: Turns,
    ) -> None:
        self._grid, self._keeps_context, self._intake, self._in_flight = grid, keeps_context, intake, in_flight
        self._attempts, self._endings, self._deadlines, self._fallback = attempts, endings, deadlines, fallback
        self._life, self._turns = life, turns

    @property
    def is_full(self) -> bool:
        return len(self._in_flight.offloads) >= MAX_IN_FLIGHT

    def begin(self, order: Order, data: bytes, stream: bool = False) -> Offload:
        self._life.check()
        if self.is_full:
            raise Busy(f"this device already has {MAX_IN_FLIGHT:,} offloads in flight")
        cell = logged = None
        if order.context is not None:
            cell = self._grid.cell(order.context)
            logged = Secret[Context](list(map(float, order.context))) if self._keeps_context else None
        offload = Offload(
            order.id,
            order.kind,
            data,
            Form(order.packed, order.params, stream) if order.packed or order.params or stream else PLAIN_BYTES,
            cell,
            order.min_score,
            order.attempts - order.earlier,
            order.began_at,
            order.deadline_at,
            self._turns.loop.create_future(),
            logged,
            order.earlier,
            Inflow() if stream else None,
        )
        self._in_flight.offloads[offload] = None
        self._intake.new.append(offload)
        self._deadlines.watch(offload.deadline_at)
        if order.has_local:
            self._fallback.new.append(offload)
        self._turns.soon()
        return offload

    async def result(self, offload: Offload) -> Result:
        try:
            return await offload.future
        finally:
            if not offload.over:
                self.give_up(offload)

    async def parts(self, offload: Offload) -> AsyncGenerator[Payload]:
        """The parts that have come are handed over before any error."""
        changed, inflow = asyncio.Event(), offload.inflow
        assert inflow
        offload.on_flow = changed.set
        offload.future.add_done_callback(lambda _: changed.set())
        told_parts = told_size = 0
        try:
            while True:
                while part := inflow.next_part():
                    is_due = (
                        4 * (inflow.parts - told_parts) >= limits.STREAM_PARTS
                        or 4 * (inflow.size - told_size) >= limits.STREAM_BYTES
                    )
                    if is_due and not offload.over:
                        told_parts, told_size = inflow.parts, inflow.size
                        for attempt in offload.attempts:
                            self._attempts.pull(attempt)
                        self._turns.soon()
                    yield Payload(*part)
                if offload.future.done():
                    result = offload.future.result()
                    if inflow.is_cut_short:
                        raise HandlerError(f"{result.supplier} ended {offload.kind!r} in the middle of a part")
                    return
                changed.clear()
                await changed.wait()
        finally:
            if not offload.over:
                self.give_up(offload)
            offload.ignore_outcome()

    def why_waiting(self, offload: Offload) -> str:
        return str(self._deadlines.why(offload, self._turns.loop.time()))

    def give_up(self, offload: Offload) -> None:
        self._endings.abandoned(offload, now := self._turns.loop.time())
        self._in_flight.forget(offload, now)
        self._turns.soon()
