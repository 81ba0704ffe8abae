"""Finds the handlers, collectors, scorers and policies that a config names or a program passes."""

import importlib.util
import pkgutil
import shutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

lazy import cloudpickle

from hushmatch.agents.config.base import AgentConfig
from hushmatch.agents.config.code import Code
from hushmatch.agents.errors import ConfigError
from hushmatch.agents.runtime import arguments
from hushmatch.agents.runtime.calls.call import Conversions, Routine
from hushmatch.agents.runtime.calls.functions import Function
from hushmatch.agents.runtime.calls.workers import HAS_PROCESS_GROUPS
from hushmatch.agents.runtime.failures import import_fix
from hushmatch.agents.runtime.payloads import as_text
from hushmatch.mechanisms.policies import PolicyError, find_policy
lazy from hushmatch.agents.runtime.calls.commands import Command
lazy from hushmatch.agents.runtime.calls.pool import Isolated

UserFunction = Callable[..., Any]

NO_CONVERSIONS = Conversions()


def folder_of(config: AgentConfig) -> Path:
    """The config's folder, from which its modules can then be imported."""
    folder = Path(config.source or ".").resolve().parent
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    return folder


@dataclass(frozen=True)
class Loader:
    """Makes routines of one sort. With `processes`, functions run in workers.

    `as_input` turns an argument into what a command reads.
    """

    config: AgentConfig
    processes: bool
    conversions: Conversions = NO_CONVERSIONS
    as_input: Callable[[Any], bytes] = as_text

    def named(self, key: str, code: Code) -> Routine:
        config, folder, name = self.config, folder_of(self.config), str(code.function)
        if code.command:
            self._require_children(key, "commands", "name a module:function")

            program = code.command[0]
            if not (found := shutil.which(folder / program if "/" in program else program)):
                raise ConfigError(
                    f"{config.source}: {key}: there is no program {program!r}; install it or give its path"
                )
            return Command([str(found), *code.command[1:]], code, folder, self.as_input)
        if self.processes and _is_installed(module := name.partition(":")[0]):
            return self._isolated(key, module, name, code.workers)
        if not callable(function := resolve(config, key, name)):
            raise ConfigError(f"{config.source}: {key}: {name} is not a function")
        return Function(function, self.conversions)

    def passed(self, key: str, given: Mapping[str, UserFunction]) -> dict[str, Routine]:
        functions = {
            arguments.task_name(name, f"a name in {key}"): arguments.function(function, f"{key}[{name!a}]")
            for name, function in dict(given).items()
        }
        if not (self.processes and functions):
            return {name: Function(function, self.conversions) for name, function in functions.items()}

        try:
            source = cloudpickle.dumps(functions)
        except Exception as error:
            raise TypeError(
                f"{key} cannot be sent to worker processes: {error}; define the functions in a module of their own"
            ) from None
        return {name: self._isolated(key, source, name, None) for name in functions}

    def gather(
        self, key: str, named: Mapping[str, Code], given: Mapping[str, UserFunction] | None
    ) -> dict[str, Routine]:
        """The functions that a program passes, in its order, then the others that the config names."""
        routines = self.passed(key, given or {})
        return routines | {
            name: self.named(f"{key}.{name}", code) for name, code in named.items() if name not in routines
        }

    def _isolated(self, key: str, source: str | bytes, name: str, size: int | None) -> Routine:
        self._require_children(key, "worker processes", "leave out processes=True")

        return Isolated(source, name, self.conversions, size, f"{self.config.source}: {key}")

    def _require_children(self, key: str, what: str, fix: str) -> None:
        if not HAS_PROCESS_GROUPS:
            raise ConfigError(f"{self.config.source}: {key}: {what} need Linux or macOS; {fix}")


def _is_installed(module: str) -> bool:
    """This imports none of it."""
    try:
        return importlib.util.find_spec(module.partition(".")[0]) is not None
    except ValueError:
        return False


def resolve(config: AgentConfig, key: str, name: str) -> Any:
    """Import `module:name`."""
    folder_of(config)
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"{config.source}: {key}: cannot import {name}: {error}; {import_fix(error)}") from None


def policy_class[P](config: AgentConfig, name: str, known: dict[str, str], interface: type[P]) -> type[P]:
    folder_of(config)
    try:
        policy = find_policy(name, known, interface)
    except PolicyError as error:
        raise ConfigError(f"{config.source}: policy: {error}") from None
    if not getattr(policy, "private", True):
        raise ConfigError(f"{config.source}: policy: {name} is a baseline for the simulator only; use default")
    return policy
