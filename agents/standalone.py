"""Runs agents from their configs alone, with no program around them."""

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hushmatch.agents
from hushmatch.agents import user_code
from hushmatch.agents.actor import Actor
from hushmatch.agents.config import AgentConfig, BuyerConfig, DeviceConfig, JobConfig
from hushmatch.agents.errors import BrokerUnreachable, ConfigError, OffloadError, Stopped, StorageError
from hushmatch.agents.host import Host
from hushmatch.agents.user_code import Function
from hushmatch.broker.files import write_private

if TYPE_CHECKING:
    from hushmatch.agents import Buyer, Delivery, Device

Duty = Callable[[Any], Awaitable[None]]


class Standalone:
    """An agent and what its config tells it to do. Making one checks the whole config; nothing starts until `run`."""

    def __init__(self, config: AgentConfig, host: Host | None = None) -> None:
        if config.role == "operator":
            raise ConfigError(f"{config.source}: role: an operator is not an agent to run; `hushmatch status` uses it")
        if "connect_timeout_s" not in config.broker.model_fields_set:
            config.broker.connect_timeout_s = math.inf  # a service may well start before its broker
        self.agent: Actor[Any] = getattr(hushmatch.agents, config.role.title())(config, host=host)
        self.duties: list[Duty] = []
        if isinstance(config, DeviceConfig):
            for number, job in enumerate(config.jobs, 1):
                self.duties += [_offloading(config, f"jobs[{number}]", job)] * job.in_flight
        if isinstance(config, BuyerConfig):
            if not config.tasks:
                raise ConfigError(
                    f"{config.source}: tasks: `run` needs at least one [[tasks]] table to know what to buy"
                )
            self.duties.append(_buying(config))

    async def run(self) -> None:
        """Until cancelled, or until the agent stops with an error."""
        async with self.agent as agent:
            agent.log.info("%s is running as a %s", agent.name, agent.role)
            for duty in self.duties:
                agent.spawn(_until_stopped(duty, agent))
            await agent.stopped()


async def _until_stopped(duty: Duty, agent: Actor[Any]) -> None:
    with contextlib.suppress(Stopped):
        await duty(agent)


def _offloading(config: DeviceConfig, key: str, job: JobConfig) -> Duty:
    source = user_code.load(config, f"{key}.source", job.source) if job.source else None
    sink = user_code.load(config, f"{key}.sink", job.sink) if job.sink else None

    async def duty(device: "Device") -> None:
        while not device.leaving:
            next_at = device.loop.time() + job.every_s
            try:
                task = await device.workers.call(source, b"") if source else job.text.encode()
                result = await device.offload(job.kind, task)
                if sink:
                    await device.workers.call(sink, result.data)
            except Exception as error:
                device.check_running()
                cause = error if isinstance(error, OffloadError | BrokerUnreachable) else user_code.describe(error)
                if not device.leaving:
                    device.warn(key, "has a job for %r that failed: %s", job.kind, cause)
                next_at = max(next_at, device.loop.time() + 0.1)
            await asyncio.sleep(next_at - device.loop.time())

    return duty


def _buying(config: BuyerConfig) -> Duty:
    scorers: dict[str, Function] = {}
    for number, entry in enumerate(config.tasks, 1):
        if (id := entry.task().listing.id) in scorers:
            raise ConfigError(f"{config.source}: tasks[{number}]: an earlier task has the same name and params")
        scorers[id] = user_code.load(config, f"tasks[{number}].scorer", entry.scorer)
    output = config.output or Path(f"{config.store.with_suffix('')}-deliveries")

    def save(delivery: "Delivery") -> None:
        name = "".join(c if c.isalnum() else "_" for c in delivery.task.name[:40])
        folder = output / f"{name}-{delivery.task.listing.id[:8]}"
        write_private(folder / delivery.id, delivery.data)

    async def duty(buyer: "Buyer") -> None:
        try:
            output.mkdir(0o700, parents=True, exist_ok=True)
            for delivery in buyer.interrupted():
                save(delivery)
            async for delivery in buyer.buy(*(entry.task() for entry in config.tasks)):
                await buyer.workers.call(save, delivery)
                await delivery.rate(await buyer.score_with(scorers[delivery.task.listing.id], delivery.data))
        except OSError as error:
            raise StorageError(f"{config.source}: output: cannot save deliveries in {output}: {error}") from None
        buyer.log.info("%s has reached the max_spend of every task", buyer.name)

    return duty
