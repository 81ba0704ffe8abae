"""Handlers, collectors and scorers that are commands. They run with no shell, within their limits."""

import asyncio
import contextlib
import io
import json
import os
from collections import deque
from collections.abc import AsyncGenerator, Callable
from functools import partial
from pathlib import Path
from typing import Any

from hushmatch.agents.config.code import Code
from hushmatch.agents.errors import Reject
from hushmatch.agents.runtime.calls.call import CANCELLED, Call, Failed, Routine
from hushmatch.agents.runtime.calls.workers import Workers
from hushmatch.agents.runtime.failures import failed
from hushmatch.agents.runtime.payloads import NOTHING, Payload, encode
from hushmatch.protocol.errors import HushmatchError

REJECT_STATUS = 65  # This is EX_DATAERR.
SMALL_BYTES = 2**16  # A larger plain value is turned into JSON off the loop.
QUIET_S = 1.0  # Once a command has exited, a child that still holds its output gets this long to write more.


class CommandFailed(HushmatchError):
    """A command exited badly or passed a limit. The message holds nothing that the command wrote."""


class _Process(asyncio.SubprocessProtocol):
    """asyncio's own class counts a process as running for as long as any of its children holds its output."""

    def __init__(self, by_line: bool) -> None:
        self._by_line = by_line
        self.pieces: deque[bytes] = deque()
        self.changed = asyncio.Event()
        self.exited = self.closed = False

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.pieces += io.BytesIO(data) if self._by_line else [data]
        self.changed.set()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self.closed |= fd == 1
        self.changed.set()

    def process_exited(self) -> None:
        self.exited = True
        self.changed.set()


class Command(Routine):
    """`as_input` turns the argument into what the command reads."""

    def __init__(self, arguments: list[str], code: Code, folder: Path, as_input: Callable[[Any], bytes]) -> None:
        self._arguments, self._code, self._folder, self._as_input = arguments, code, folder, as_input

    def start(self, call: Call, workers: Workers) -> None:
        workers.spawn(self._run(call, workers))

    async def _run(self, call: Call, workers: Workers) -> None:
        outcome: Payload | Failed = CANCELLED
        try:
            while workers.is_slice_spent():
                await asyncio.sleep(0)
            if not call.cancelled:
                async with asyncio.timeout(self._code.timeout_s):
                    outcome = await self._outcome(call, workers)
        except TimeoutError:
            outcome = Failed.saying(f"the command ran for more than {self._code.timeout_s:g} s, which is its timeout_s")
        except CommandFailed as error:
            outcome = Failed.saying(str(error))
        except Exception as error:
            outcome = failed(error)
        call.end(outcome)

    async def _outcome(self, call: Call, workers: Workers) -> Payload | Failed:
        """A stream of bytes is handed over as it comes, and one of text or JSON line by line."""
        kept, size, counts_all = bytearray(), 0, "max_output_bytes" in self._code.model_fields_set
        async with contextlib.aclosing(self._output(call, workers)) as output:
            try:
                async for piece in output:
                    kept += piece
                    size = size + len(piece) if counts_all else len(kept)
                    if size > (most := self._code.max_output_bytes):
                        raise CommandFailed(
                            f"the command wrote more than {most:,} bytes, which is its max_output_bytes"
                        )
                    if call.on_part and (self._code.output == "bytes" or piece.endswith(b"\n")):
                        self._give(call, bytes(kept))
                        kept.clear()
            except Reject:
                raise Reject(kept[:500].decode(errors="replace").strip() or "the command rejected its input") from None
        if call.cancelled:
            return CANCELLED
        if not call.on_part:
            return self._read(bytes(kept))
        self._give(call, bytes(kept))
        return NOTHING

    def _give(self, call: Call, written: bytes) -> None:
        if call.on_part and (written.strip() if self._code.output == "json" else written):
            call.count(part := self._read(written))
            call.on_part(part)

    def _read(self, written: bytes) -> Payload:
        try:
            readers: dict[str, Callable[[bytes], object]] = {"bytes": bytes, "text": bytes.decode, "json": json.loads}
            return encode(readers[self._code.output](written), "its output")
        except ValueError, TypeError, RecursionError:
            raise CommandFailed(f"the command's output is not {self._code.output}, as its `output` says") from None

    async def _output(self, call: Call, workers: Workers) -> AsyncGenerator[bytes]:
        try:
            argument, call.argument = call.argument, NOTHING
            read = partial(_input_of, argument, self._as_input)
            given = await workers.call(read) if argument.packed and len(argument.data) > SMALL_BYTES else read()
        except ValueError as error:
            raise Reject(f"the input cannot be read: {error}") from None
        pipe, reaper = asyncio.subprocess.PIPE, workers.reaper
        environment = os.environ | _variables(call, workers.loop.time())
        with reaper.new_group() as group:
            transport, process = await workers.loop.subprocess_exec(
                lambda: _Process(by_line=bool(call.on_part) and self._code.output != "bytes"),
                *self._arguments,
                stdin=pipe,
                stdout=pipe,
                stderr=None,
                cwd=self._folder,
                env=environment,
                process_group=group,
            )
        reaper.watch(own_group := transport.get_pid())  # Some programs, such as `timeout`, start a group themselves.
        call.wake = process.changed.set
        stdin: Any = transport.get_pipe_transport(0)
        stdout: Any = transport.get_pipe_transport(1)
        try:
            stdin.write(memoryview(given))
            stdin.close()
            del given, argument, read
            while not call.cancelled and (process.pieces or not (process.exited and process.closed)):
                process.changed.clear()
                if process.pieces and not call.must_wait:
                    yield process.pieces.popleft()
                    continue
                stdout.pause_reading() if call.must_wait else stdout.resume_reading()
                try:
                    await asyncio.wait_for(
                        process.changed.wait(), QUIET_S if process.exited and not call.must_wait else None
                    )
                except TimeoutError:
                    break
        finally:
            for each in (group, own_group):
                (reaper.forget if process.exited and process.closed else reaper.kill)(each)
            transport.close()
        if (status := transport.get_returncode()) and not call.cancelled:
            raise Reject if status == REJECT_STATUS else CommandFailed(f"the command exited with status {status}")


def _input_of(argument: Payload, as_input: Callable[[Any], bytes]) -> bytes:
    return as_input(argument.value())


def _variables(call: Call, now: float) -> dict[str, str]:
    if not (job := call.job):
        return {}
    return {
        "HUSHMATCH_PARAMS": job.params or "{}",
        "HUSHMATCH_JOB_ID": job.id.hex(),
        "HUSHMATCH_DEVICE": job.device,
        "HUSHMATCH_ATTEMPT": str(job.attempt),
        "HUSHMATCH_REMAINING_S": f"{max(0.0, job.deadline_at - now):.3f}",
    }
