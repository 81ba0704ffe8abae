"""Handlers, collectors and scorers that are commands. They run with no shell, within their limits."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hushmatch.agents.config.code import Code
from hushmatch.protocol.errors import HushmatchError


class CommandFailed(HushmatchError):
    """A command exited badly or passed a limit. The message holds nothing that the command wrote."""


def command(arguments: list[str], code: Code, folder: Path, as_input: Callable[[Any], bytes]) -> Callable[[Any], Any]:
    async def run(given: object) -> bytes:
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(*arguments, stdin=pipe, stdout=pipe, cwd=folder, process_group=0)
        assert process.stdin and process.stdout
        try:
            async with asyncio.timeout(code.timeout_s):
                process.stdin.write(as_input(given))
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
                    os.killpg(process.pid, signal.SIGKILL)  # Its children are in its group, and must end too.
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(process.communicate(), 1)

    return run
