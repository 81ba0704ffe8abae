"""What a device does under `hushmatch run`: it offloads each of its config's `[[jobs]]` again and again."""

import asyncio

from hushmatch.agents.errors import OffloadError
from hushmatch.agents.offloading.device.config import DeviceConfig, RepeatedOffload
from hushmatch.agents.offloading.device.facade import Device
from hushmatch.agents.runtime import user_code
from hushmatch.agents.runtime.facade import Program, runner_of
from hushmatch.agents.runtime.failures import describe
from hushmatch.protocol.errors import BrokerUnreachable


def programs(config: DeviceConfig) -> list[Program]:
    return [
        program
        for number, job in enumerate(config.jobs, 1)
        for program in [_offloading(config, f"jobs[{number}]", job)] * job.in_flight
    ]


def _offloading(config: DeviceConfig, key: str, job: RepeatedOffload) -> Program:
    source = user_code.load(config, f"{key}.source", job.source) if job.source else None
    sink = user_code.load(config, f"{key}.sink", job.sink) if job.sink else None

    async def program(device: Device) -> None:
        services = runner_of(device).running().services
        life, workers, loop = services.life, services.workers, services.turns.loop
        while not life.leaving:
            next_at = loop.time() + job.every_s
            try:
                task = await workers.call(source, b"") if source else job.text.encode()
                result = await device.offload(job.kind, task)
                if sink:
                    await workers.call(sink, result.data)
            except Exception as error:
                if life.leaving or not life.running:
                    return
                cause = error if isinstance(error, OffloadError | BrokerUnreachable) else describe(error)
                services.out.warn(key, "has a job for %r that failed: %s", job.kind, cause)
                services.turns.soon()
                next_at = max(next_at, loop.time() + 0.1)
            await asyncio.sleep(next_at - loop.time())

    return program
