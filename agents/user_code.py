"""Handlers, collectors and scorers that a config names: Python functions, or commands run with no shell."""

import asyncio
import contextlib
import json
import os
import pkgutil
import shutil
import signal
import sys
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from hushmatch.agents.config import AgentConfig, Code
from hushmatch.agents.errors import ConfigError, PayloadTooLarge
from hushmatch.agents.task import Task
from hushmatch.mechanisms.policies import PolicyError, find_policy
from hushmatch.protocol.errors import HushmatchError
from hushmatch.protocol.limits import MAX_PAYLOAD_BYTES

Function = Callable[[Any], Any]
P = TypeVar("P")


class CommandFailed(HushmatchError):
    """A command exited badly or passed a limit. The message holds nothing that the command wrote."""


def folder_of(config: AgentConfig) -> Path:
    """The config's folder, from which its modules can then be imported."""
    folder = Path(config.source or ".").resolve().parent
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    return folder


def load(config: AgentConfig, key: str, code: Code) -> Function:
    folder = folder_of(config)
    if code.command:
        program = code.command[0]
        if not (found := shutil.which(folder / program if "/" in program else program)):
            raise ConfigError(f"{config.source}: {key}: there is no program {program!r}; install it or give its path")
        return _command([str(found), *code.command[1:]], code, folder)
    try:
        function: Function = pkgutil.resolve_name(str(code.function))
    except (ImportError, AttributeError, ValueError) as error:
        fix = "put the module beside the config or in the current folder, or install it"
        raise ConfigError(f"{config.source}: {key}: cannot import {code.function}: {error}; {fix}") from None
    if not callable(function):
        raise ConfigError(f"{config.source}: {key}: {code.function} is not a function")
    return function


def gather(
    config: AgentConfig, key: str, named: Mapping[str, Code], given: Mapping[str, Function] | None
) -> dict[str, Function]:
    """The functions that a program passes, in its order, then the others that the config names."""
    functions = dict(given or {})
    for name, function in functions.items():
        if not (isinstance(name, str) and 1 <= len(name) <= 100 and callable(function)):
            raise TypeError(f"{key} must map names of 1 to 100 characters to functions, and {name!r} does not")
    return functions | {
        name: load(config, f"{key}.{name}", code) for name, code in named.items() if name not in functions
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


def as_payload(value: object, what: str) -> bytes:
    if not isinstance(value, bytes):
        if not isinstance(value, bytearray | memoryview):
            raise TypeError(f"{what} must be bytes, not {type(value).__name__}")
        value = bytes(value)
    if len(value) > MAX_PAYLOAD_BYTES:
        raise PayloadTooLarge(f"{what} has {len(value):,} bytes, and the limit is {MAX_PAYLOAD_BYTES >> 20} MiB")
    return value


def describe(error: BaseException) -> str:
    """An error of user code, fit for a log: its type and place, without its text, which may quote private data."""
    if isinstance(error, CommandFailed | PayloadTooLarge):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    return type(error).__name__ + (f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else "")


def _command(arguments: list[str], code: Code, folder: Path) -> Function:
    async def run(given: bytes | Task) -> bytes:
        if isinstance(given, Task):
            fields = {"name": given.name, "params": given.params, "price": given.price, "buyer": given.buyer}
            given = json.dumps(fields).encode() + b"\n"
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(*arguments, stdin=pipe, stdout=pipe, cwd=folder, process_group=0)
        assert process.stdin and process.stdout
        try:
            async with asyncio.timeout(code.timeout_s):
                process.stdin.write(given)
                process.stdin.close()
                try:
                    await process.stdout.readexactly(code.max_output_bytes + 1)
                except asyncio.IncompleteReadError as end:
                    if status := await process.wait():
                        raise CommandFailed(f"the command exited with status {status}") from None
                    return end.partial
                raise CommandFailed(f"the command wrote more than {code.max_output_bytes:,} bytes")
        except TimeoutError:
            raise CommandFailed(f"the command ran for more than {code.timeout_s:g} s") from None
        finally:
            if process.returncode is None or not process.stdout.at_eof():
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)  # the whole group, or its children would live on
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(process.communicate(), 1)

    return run
