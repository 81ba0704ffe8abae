"""What every role's public class shares: `async with`, `with`, `stopped` and `name`."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any, Self, cast

from hushmatch.agents.config.base import AgentConfig
from hushmatch.agents.errors import Stopped
from hushmatch.agents.runtime.driver import Driver
from hushmatch.agents.runtime.event_loop import require_selector
from hushmatch.agents.runtime.host import Host
from hushmatch.agents.runtime.portal import Portal
from hushmatch.agents.runtime.wiring import Parts, Services
from hushmatch.protocol.errors import IdentityInUse

Program = Callable[[Any], Awaitable[None]]
"""What `hushmatch run` does with a running agent, in place of a user's own program."""


def both_forms[F: Callable[..., Any]](method: F) -> F:
    """Inside a plain `with`, the method blocks. Handlers, which run on the agent's own loop, still await it."""

    @wraps(method)
    def call(agent: Facade[Any], /, *arguments: Any, **named: Any) -> Any:
        if not (runner := runner_of(agent)).was_entered and not asyncio._get_running_loop():
            runner.started()  # A forgotten `with` would otherwise give a coroutine that nobody awaits.
        if (portal := runner.portal) is None or portal.is_here:
            return method(agent, *arguments, **named)
        if portal.closed and not (inspect.iscoroutinefunction(method)):
            return method(agent, *arguments, **named)
        return portal.call(method, agent, *arguments, **named)

    return cast(F, call)


class Runner[P: Parts]:
    """All that stands behind a facade. Each `async with` gets a driver of its own."""

    def __init__(self, config: AgentConfig, host: Host | None, assemble: Callable[[Services], P]) -> None:
        self.config, self.host, self.topics = config, host or Host(), config.topics()
        self.name = config.name
        self.driver: Driver[P] | None = None
        self.portal: Portal | None = None
        self.was_entered = False
        self.must_own = False  # Otherwise a device may work through another program that is running it.
        self._assemble = assemble

    def started(self) -> Driver[P]:
        """The latest run's driver, which may have stopped."""
        if not self.driver:
            raise Stopped(f"{self.name} has not been started; use it inside `with` or `async with`")
        return self.driver

    def running(self) -> Driver[P]:
        """The driver, or whatever error has stopped it."""
        driver = self.started()
        driver.life.check()
        return driver

    async def enter(self, wait: bool = True) -> None:
        if self.driver and self.driver.life.running:
            raise IdentityInUse(f"{self.name} is already running")
        require_selector()
        self.was_entered = True
        if self.portal and self.portal.closed:
            self.portal = None
        if self.driver and not self.driver.life.leaving:  # It stopped with an error, and still holds its store.
            await self.driver.stop()
        self.driver = Driver(self.config, self.host, self._assemble)
        await self.driver.start(wait)

    async def exit(self, error: BaseException | None) -> None:
        """Raise what stopped the agent, unless a caller has been told or the block has an error of its own."""
        if (driver := self.driver) and not driver.life.leaving:
            await driver.stop()
            if driver.life.error and not driver.life.error_seen and error is None:
                driver.life.check()


class Facade[P: Parts]:
    def __init__(self, config: AgentConfig, host: Host | None, assemble: Callable[[Services], P]) -> None:
        # Users subclass `Agent`, so its one attribute has a name that theirs will not share.
        self._hushmatch_runner = Runner(config, host, assemble)

    @property
    def name(self) -> str:
        """The name that this agent was enrolled under."""
        return runner_of(self).name

    async def __aenter__(self) -> Self:
        await runner_of(self).enter()
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await runner_of(self).exit(error)

    def __enter__(self) -> Any:
        """Returns this agent. A type checker is told `Any`, since its methods now give results and not awaitables."""
        runner = runner_of(self)
        if (runner.driver and runner.driver.life.running) or (runner.portal and not runner.portal.closed):
            raise IdentityInUse(f"{self.name} is already running")
        portal = runner.portal = Portal(self.name)
        try:
            return portal.call(self.__aenter__)
        except BaseException:
            portal.close()
            raise

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if (portal := runner_of(self).portal) and not (portal.closed or portal.is_forked):
            try:
                portal.call(self.__aexit__, kind, error, traceback)
            finally:
                portal.close()

    @both_forms
    async def stopped(self) -> None:
        """Wait for as long as the agent runs, and raise whatever stops it."""
        life = runner_of(self).started().life
        await life.ended()
        if life.error:
            life.check()


def runner_of[P: Parts](agent: Facade[P]) -> Runner[P]:
    """For hushmatch's own commands and lab. It is not part of the SDK."""
    try:
        return agent._hushmatch_runner
    except AttributeError:
        raise TypeError(f"{type(agent).__name__}.__init__ must first call super().__init__(config)") from None
