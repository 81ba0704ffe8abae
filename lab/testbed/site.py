"""A whole site in one event loop, with no broker to start: for users' tests, and for ours."""

import asyncio
import contextlib
import os
import random
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self, overload

from hushmatch.agents import Agent, Buyer, Device, Manager, Platform, Seller, Supplier
from hushmatch.agents.config.base import AgentConfig
from hushmatch.agents.config.file import check, load_config
from hushmatch.agents.runtime.driver import Driver
from hushmatch.agents.runtime.facade import Facade, runner_of
from hushmatch.agents.runtime.user_code import UserFunction
from hushmatch.agents.site import Site
from hushmatch.broker.memory import MemoryBroker
from hushmatch.lab.testbed.machines import HUB_URL, Machine
from hushmatch.lab.testbed.wiretap import Wiretap


class MemorySite:
    """Use it with `async with`. Each method starts an agent, and the coordinator that it needs.

    Keyword arguments are keys of the agent's config, such as `epsilon=1` or `servers=[...]`. A handler or
    collector is a function, or whatever a config may give: "module:function" or a command. Given a seed, the site's
    keys and its agents' noise follow from it.
    """

    def __init__(self, seed: int | None = None) -> None:
        self.broker = MemoryBroker()
        self.machines: dict[str, Machine] = {}
        self.agents: dict[str, Any] = {}
        self.wiretap = Wiretap(self.broker)
        self._seed = seed

    async def __aenter__(self) -> Self:
        self._folder = tempfile.TemporaryDirectory(prefix="hushmatch-")
        random_bytes = os.urandom if self._seed is None else random.Random(f"{self._seed} keys").randbytes
        self.site = Site.create(Path(self._folder.name, "site"), {"urls": [HUB_URL]}, 0, random_bytes)
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._folder:
            async with contextlib.AsyncExitStack() as stack:
                for name in self.agents:
                    stack.push_async_callback(self.stop, name)

    async def supplier(
        self, handlers: Mapping[str, Any], name: str | None = None, *, processes: bool = False, **settings: Any
    ) -> Supplier:
        await self.manager()
        functions, named = _sorted_out(handlers)
        return await self.start(
            Supplier(self.config("supplier", name, settings | {"handlers": named}), functions, processes=processes)
        )

    async def device(self, name: str | None = None, **settings: Any) -> Device:
        await self.manager()
        return await self.start(Device(self.config("device", name, settings)))

    async def seller(
        self, collectors: Mapping[str, Any], name: str | None = None, *, processes: bool = False, **settings: Any
    ) -> Seller:
        await self.platform()
        functions, named = _sorted_out(collectors)
        return await self.start(
            Seller(self.config("seller", name, settings | {"collectors": named}), functions, processes=processes)
        )

    async def buyer(self, name: str | None = None, *, processes: bool = False, **settings: Any) -> Buyer:
        await self.platform()
        return await self.start(Buyer(self.config("buyer", name, settings), processes=processes))

    @overload
    async def agent[U: Agent](self, make: Callable[[Any], U], name: str | None = None, **settings: Any) -> U: ...

    @overload
    async def agent(self, *, name: str | None = None, **settings: Any) -> Agent: ...

    async def agent(self, make: Callable[[Any], Agent] = Agent, name: str | None = None, **settings: Any) -> Agent:
        """Start an agent of your own. `make` is its class, or a function from a config to the agent."""
        if not callable(make):
            raise TypeError('the agent\'s class comes first, as in agent(Monitor, "monitor") or agent(name="probe")')
        return await self.start(make(self.config("agent", name, settings)))

    async def manager(self, **settings: Any) -> Manager:
        """Call this first to give the manager settings of your own."""
        return self.agents.get("manager") or await self.start(Manager(self.config("manager", "manager", settings)))

    async def platform(self, **settings: Any) -> Platform:
        return self.agents.get("platform") or await self.start(Platform(self.config("platform", "platform", settings)))

    def config(self, role: str, name: str | None, settings: Mapping[str, Any] | None = None) -> AgentConfig:
        """Enroll an agent, unless that has been done."""
        name = name or f"{role}-{1 + len(self.machines)}"
        if not (path := self.site.path(name)).exists():
            self.site.enroll(role, [name])
        config = load_config(path)
        if settings:
            config = check(type(config), dict(config) | dict(settings), path)
            config._source = path
        self.wiretap.add(config)
        return config

    def machine(self, name: str) -> Machine:
        if name not in self.machines:
            self.machines[name] = Machine(self.broker, None if self._seed is None else f"{self._seed} {name}", name)
        return self.machines[name]

    async def start[A: Facade[Any]](self, agent: A) -> A:
        """Start an agent made from `config`. One that has run before under its name gets its store back."""
        runner, machine = runner_of(agent), self.machine(name := agent.name)
        runner.host, machine.dead = machine, False
        machine.on_crash = lambda crash: runner.driver.life.fail(crash) if runner.driver else None
        await agent.__aenter__()
        self.agents[name] = agent
        return agent

    def driver(self, name: str) -> Driver[Any]:
        """What stands behind a running agent, for hushmatch's own tests."""
        return runner_of(self.agents[name]).started()

    async def stop(self, name: str) -> None:
        if agent := self.agents.pop(name, None):
            crash = runner_of(agent).started().life.error if self.machines[name].dead else None
            await agent.__aexit__(None, crash, None)

    async def crash(self, name: str) -> None:
        if name not in self.machines:
            raise KeyError(f"no agent named {name!r} has been started; there are {', '.join(self.machines) or 'none'}")
        self.machines[name].crash()
        await self.stop(name)
        await asyncio.sleep(0)


def _sorted_out(code: Mapping[str, Any]) -> tuple[dict[str, UserFunction], dict[str, Any]]:
    return {k: v for k, v in code.items() if callable(v)}, {k: v for k, v in code.items() if not callable(v)}
