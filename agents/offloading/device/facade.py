"""`Device`, as programs use it."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, cast

from hushmatch.agents import errors
from hushmatch.agents.config.file import ConfigSource, load_config
from hushmatch.agents.offloading.device.config import MAX_ATTEMPTS, DeviceConfig
from hushmatch.agents.offloading.device.offloads import Offload, Result
from hushmatch.agents.offloading.device.parts import DeviceParts
from hushmatch.agents.runtime import arguments
from hushmatch.agents.runtime.facade import Facade, runner_of
from hushmatch.agents.runtime.host import Host
from hushmatch.agents.runtime.workers import Workers
from hushmatch.mechanisms.grid import Context
from hushmatch.protocol.values import Secret

MAX_IN_FLIGHT = 100_000


class Device(Facade[DeviceParts]):
    """Offloads tasks to suppliers' servers, and shows its context to nobody but as a noised label."""

    def __init__(self, config: ConfigSource, *, host: Host | None = None) -> None:
        self._config = cast(DeviceConfig, load_config(config, "device"))
        super().__init__(self._config, host, partial(DeviceParts, self._config))

    @property
    def epsilon_spent(self) -> float:
        """Over the device's whole life. Infinite once it has taken part in a bidding policy."""
        return runner_of(self).started().services.ledger.totals.epsilon

    async def offload(
        self,
        kind: str,
        data: bytes,
        context: Context | None = None,
        *,
        deadline_s: float | None = None,
        min_score: float | None = None,
        attempts: int | None = None,
        local: Callable[[bytes], Any] | None = None,
    ) -> Result:
        """Run a task on the best server on offer, or raise a specific error by the deadline.

        With no context, here or in the config, nothing is spent. At most `attempts` servers may start the task. If
        none scores `min_score`, it is declined: `local` then runs instead, or `Declined` is raised.
        """
        config, driver = self._config, runner_of(self).running()
        parts, turns, in_flight = driver.parts, driver.services.turns, driver.parts.in_flight
        try:
            kind = arguments.task_name(kind, "a kind of task")
        except (TypeError, ValueError) as error:
            raise errors.UnknownKind(str(error)) from None
        data = arguments.payload(data, "a task")
        deadline_s = config.deadline_s if deadline_s is None else arguments.duration_s(deadline_s, "deadline_s")
        min_score = config.min_score if min_score is None else arguments.number(min_score, "min_score")
        attempts = (
            config.attempts if attempts is None else arguments.whole_number(attempts, "attempts", 1, MAX_ATTEMPTS)
        )
        if local is not None:
            arguments.function(local, "local")
        cell = logged = None
        if (context := config.context if context is None else context) is not None:
            grid = parts.labeller.grid
            cell = grid.cell(context := context if type(context) is tuple else grid.in_order(context))
            logged = Secret[Context]([arguments.number(x, "a context") for x in context]) if config.log else None
        if len(in_flight.offloads) >= MAX_IN_FLIGHT:
            raise errors.Busy(f"{self.name} already has {MAX_IN_FLIGHT:,} offloads in flight")

        now, future = turns.loop.time(), turns.loop.create_future()
        offload = Offload(kind, data, cell, min_score, attempts, now, now + deadline_s, future, logged)
        in_flight.offloads[offload] = None
        parts.intake.new.append(offload)
        parts.deadlines.watch(offload.deadline_at)
        turns.soon()
        try:
            return await offload.future
        except errors.Declined:
            if local is None:
                raise
        finally:
            if not offload.over:  # The caller was cancelled.
                parts.endings.abandoned(offload, now := turns.loop.time())
                in_flight.forget(offload, now)
                turns.soon()
        return await _run_here(driver.services.workers, local, kind, data, offload.deadline_at)


async def _run_here(
    workers: Workers, local: Callable[[bytes], Any], kind: str, data: bytes, deadline_at: float
) -> Result:
    try:
        async with asyncio.timeout_at(deadline_at) as limit:
            return Result(arguments.payload(await workers.call(local, data), "a result"), None, None, 0.0, "local", 0)
    except TimeoutError:
        if limit.expired():
            raise errors.DeadlineExceeded(f"the local function for {kind!r} passed the deadline") from None
        raise
