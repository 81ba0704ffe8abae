"""Finds the handlers, collectors, scorers and policies that a config names."""

import pkgutil
import shutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from hushmatch.agents.config.base import AgentConfig
from hushmatch.agents.config.code import Code
from hushmatch.agents.errors import ConfigError
from hushmatch.agents.runtime import arguments
from hushmatch.agents.runtime.commands import command
from hushmatch.mechanisms.policies import PolicyError, find_policy

Function = Callable[[Any], Any]
P = TypeVar("P")


def folder_of(config: AgentConfig) -> Path:
    """The config's folder, from which its modules can then be imported."""
    folder = Path(config.source or ".").resolve().parent
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    return folder


def load(config: AgentConfig, key: str, code: Code, as_input: Callable[[Any], bytes] = bytes) -> Function:
    """`as_input` turns a function's argument into what a command reads."""
    folder = folder_of(config)
    if code.command:
        program = code.command[0]
        if not (found := shutil.which(folder / program if "/" in program else program)):
            raise ConfigError(f"{config.source}: {key}: there is no program {program!r}; install it or give its path")
        return command([str(found), *code.command[1:]], code, folder, as_input)
    function: Function = resolve(config, key, str(code.function))
    if not callable(function):
        raise ConfigError(f"{config.source}: {key}: {code.function} is not a function")
    return function


def resolve(config: AgentConfig, key: str, name: str) -> Any:
    """Import `module:name`."""
    folder_of(config)
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        fix = "put the module beside the config or in the current folder, or install it"
        fix = "check the name after the colon" if isinstance(error, AttributeError) else fix
        raise ConfigError(f"{config.source}: {key}: cannot import {name}: {error}; {fix}") from None


def gather(
    config: AgentConfig,
    key: str,
    named: Mapping[str, Code],
    given: Mapping[str, Function] | None,
    as_input: Callable[[Any], bytes] = bytes,
) -> dict[str, Function]:
    """The functions that a program passes, in its order, then the others that the config names."""
    functions = {
        arguments.task_name(name, f"a name in {key}"): arguments.function(function, f"{key}[{name!a}]")
        for name, function in dict(given or {}).items()
    }
    return functions | {
        name: load(config, f"{key}.{name}", code, as_input) for name, code in named.items() if name not in functions
    }


def policy_class(config: AgentConfig, name: str, known: dict[str, str], interface: type[P]) -> type[P]:
    folder_of(config)
    try:
        policy = find_policy(name, known, interface)
    except PolicyError as error:
        raise ConfigError(f"{config.source}: policy: {error}") from None
    if not getattr(policy, "private", True):
        raise ConfigError(f"{config.source}: policy: {name} is a baseline for the simulator only; use default")
    return policy
