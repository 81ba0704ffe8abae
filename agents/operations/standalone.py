"""Runs agents from their configs alone, with no program around them."""

import contextlib
import math
from typing import Any

from hushmatch.agents.config.base import AgentConfig, CoordinatorConfig
from hushmatch.agents.config.roles import ROLES, a_role, resolve
from hushmatch.agents.errors import ConfigError, Stopped
from hushmatch.agents.operations.merging import merge_revocations, site_of
from hushmatch.agents.runtime.facade import Facade, Program, runner_of


class Standalone:
    """An agent and what its config tells it to do. Making one checks the whole config; nothing starts until `run`.

    With `processes`, the functions that the config names run in worker processes, which load them when it starts.
    """

    def __init__(self, config: AgentConfig, processes: bool = False) -> None:
        role = ROLES[config.role]
        if not role.agent:
            raise ConfigError(f"{config.source}: role: an operator is not an agent to run; `hushmatch status` uses it")
        self.agent: Facade[Any] = resolve(role.agent)(config, **{"processes": processes} if role.has_routines else {})
        runner_of(self.agent).must_own = True
        if "connect_timeout_s" not in (broker := runner_of(self.agent).config.broker).model_fields_set:
            # A service may well start before its broker, and a device has work meanwhile.
            broker.connect_timeout_s = 0 if config.role == "device" else math.inf
        self.programs: list[Program] = resolve(role.programs)(config, processes) if role.programs else []

    async def run(self) -> None:
        """Until cancelled, or until the agent stops with an error."""
        async with self.agent:
            runner = runner_of(self.agent)
            services = runner.running().services
            services.out.note("is running as %s", a_role(runner.config.role))
            services.turns.soon()
            for program in self.programs:
                services.life.spawn(self._until_stopped(program))
            if isinstance(runner.config, CoordinatorConfig) and (site := site_of(runner.config.source)):
                services.life.spawn(merge_revocations(site, services))
            await self.agent.stopped()

    async def drain(self, most_s: float) -> None:
        if driver := runner_of(self.agent).driver:
            await driver.drain(most_s)

    async def _until_stopped(self, program: Program) -> None:
        with contextlib.suppress(Stopped):
            await program(self.agent)
