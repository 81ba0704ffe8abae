"""Commands that send a device's tasks."""

import json
import sys
import time
from collections.abc import Awaitable, Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, cast
lazy from dataclasses import fields

import typer

from hushmatch.cli.terminal import ConfigArgument, parse_context, print_table
lazy from hushmatch.agents import Device, NoResultYet, OffloadError, Result
lazy from hushmatch.agents.config.file import load_config
lazy from hushmatch.agents.offloading.device.config import DeviceConfig
lazy from hushmatch.agents.offloading.device.facade import stored_tasks
lazy from hushmatch.agents.runtime import arguments, event_loop
lazy from hushmatch.agents.runtime.facade import runner_of
lazy from hushmatch.agents.runtime.payloads import as_text, encode, json_line, params_json
lazy from hushmatch.protocol.limits import MAX_PAYLOAD_BYTES

app = typer.Typer()

BRIEF_S = 10.0


class Input(StrEnum):
    BYTES = "bytes"
    TEXT = "text"
    JSON = "json"


KindArgument = Annotated[str, typer.Argument(help="The kind of task.")]
ContextOption = Annotated[str | None, typer.Option(help="0.2,0.7 or name=value,... [default: the config's, or none]")]
ParamOption = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=VALUE", help="One parameter. The value is JSON if it can be, and otherwise text."),
]
ParamsOption = Annotated[str | None, typer.Option(metavar="JSON", help='Parameters, as in {"size": 256}.')]
InputOption = Annotated[Input, typer.Option("--input", case_sensitive=False, help="What standard input is sent as.")]
AttemptsOption = Annotated[
    int | None,
    typer.Option(min=1, max=16, metavar="N", help="The most servers that may start it. [default: the config's, 2]"),
]
VerboseOption = Annotated[bool, typer.Option("--verbose", "-v", help="Say where it ran, on standard error.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the whole result, or each part, as a line of JSON.")]


def _deadline(help: str) -> Any:
    return typer.Option(min=0.001, max=86400, metavar="S", help=help)


@app.command()
def offload(
    config: ConfigArgument,
    kind: KindArgument,
    context: ContextOption = None,
    param: ParamOption = None,
    params: ParamsOption = None,
    read_as: InputOption = Input.BYTES,
    stream: Annotated[bool, typer.Option("--stream", help="Print each part as it comes.")] = False,
    deadline: Annotated[float | None, _deadline("[default: the config's, 30]")] = None,
    attempts: AttemptsOption = None,
    verbose: VerboseOption = False,
    as_json: JsonOption = False,
) -> None:
    """Offload standard input, and print the result: bytes and text as they are, and other values as JSON."""
    settings = _settings(config)
    place, named, task = _context(settings, context), _params(params, param), _task(read_as)
    deadline_at = time.monotonic() + (deadline or settings.deadline_s)
    settings.broker.connect_timeout_s = min(settings.broker.connect_timeout_s, deadline or settings.deadline_s)

    async def send(device: Device) -> None:
        options: dict[str, Any] = {"params": named, "attempts": attempts}
        options["deadline_s"] = max(0.001, deadline_at - time.monotonic())
        if not stream:
            return _show(await device.offload(kind, task, place, **options), verbose, as_json)
        async for part in device.stream(kind, task, place, **options):
            _write(_as_json(part) if as_json else part)

    _with_device(settings, send)


@app.command()
def submit(
    config: ConfigArgument,
    kind: KindArgument,
    context: ContextOption = None,
    param: ParamOption = None,
    params: ParamsOption = None,
    read_as: InputOption = Input.BYTES,
    deadline: Annotated[float | None, _deadline("[default: none]")] = None,
    attempts: AttemptsOption = None,
) -> None:
    """Store standard input as a task, and print its ticket. It is sent whenever the device runs, as in `collect`."""
    settings = _settings(config)
    place, named, task = _context(settings, context), _params(params, param), _task(read_as)
    settings.broker.connect_timeout_s = 0

    async def store(device: Device) -> None:
        print(await device.submit(kind, task, place, params=named, deadline_s=deadline, attempts=attempts), flush=True)

    _with_device(settings, store)


@app.command()
def collect(
    config: ConfigArgument,
    ticket: Annotated[str | None, typer.Argument(help="From `submit`. With none, the tickets are listed.")] = None,
    deadline: Annotated[float | None, _deadline("How long to wait. The task then stays. [default: for ever]")] = None,
    verbose: VerboseOption = False,
    as_json: JsonOption = False,
) -> None:
    """Wait for a stored task's result, print it, and forget the ticket."""
    settings = _settings(config)
    settings.broker.connect_timeout_s = 0

    async def fetch(device: Device) -> None:
        if ticket is None:
            rows = [[row.id.hex(), row.state, row.kind] for row in await stored_tasks(device)]
            return print_table(["ticket", "state", "kind"], rows) if rows else None
        try:
            _show(await device.collect(ticket, deadline_s=deadline, keep=True), verbose, as_json)
        except OffloadError as error:
            if not isinstance(error, NoResultYet):
                await device.discard(ticket)
            raise
        await device.discard(ticket)

    _with_device(settings, fetch)


@app.command()
def discard(config: ConfigArgument, tickets: Annotated[list[str], typer.Argument(metavar="TICKET...")]) -> None:
    """Forget stored tasks, or their results."""
    settings = _settings(config)
    settings.broker.connect_timeout_s = 0

    async def forget(device: Device) -> None:
        for ticket in tickets:
            await device.discard(ticket)

    _with_device(settings, forget)


def _settings(path: Path) -> DeviceConfig:

    return cast("DeviceConfig", load_config(path, "device"))


def _with_device(settings: DeviceConfig, use: Callable[[Device], Awaitable[None]]) -> None:

    async def run() -> None:
        async with Device(settings) as device:
            if driver := runner_of(device).driver:  # Another program's long task would keep this command from ending.
                driver.parts.guests.brief_until = time.monotonic() + BRIEF_S
            await use(device)

    event_loop.run(run())


def _context(settings: DeviceConfig, text: str | None) -> list[float] | dict[str, float] | None:
    if (place := parse_context(text)) is not None:
        settings.grid().cell(place)
    return place


def _params(whole: str | None, pairs: list[str] | None) -> dict[str, Any]:

    try:
        named = dict(**json.loads(whole or "{}"))
    except ValueError, TypeError, RecursionError:
        raise typer.BadParameter("give a JSON object, as in '{\"size\": 256}'", param_hint="--params") from None
    for name, equals, value in (pair.partition("=") for pair in pairs or ()):
        if not (name and equals):
            raise typer.BadParameter("write NAME=VALUE, as in size=256", param_hint="--param")
        try:
            params_json({name: (parsed := json.loads(value))})
        except ValueError, TypeError, RecursionError:
            parsed = value
        named[name] = parsed
    try:
        params_json(named)
    except TypeError as error:
        raise typer.BadParameter(str(error), param_hint="--params") from None
    return named


def _task(read_as: Input) -> Any:

    data = arguments.payload(sys.stdin.buffer.read(MAX_PAYLOAD_BYTES + 1), "a task")
    if read_as is Input.BYTES:
        return data
    try:
        text = data.decode("utf-8-sig")
        encode(task := text if read_as is Input.TEXT else json.loads(text), "a task")
    except (ValueError, TypeError, RecursionError) as error:
        wanted = "UTF-8 text" if isinstance(error, UnicodeError) else "JSON that can be sent"
        raise typer.BadParameter(f"standard input is not {wanted}: {error}", param_hint="--input") from None
    return task


def _show(result: Result, verbose: bool, as_json: bool) -> None:

    _write(_as_json({f.name: getattr(result, f.name) for f in fields(result)}) if as_json else result.data)
    if verbose:
        where = f"{result.supplier}/{result.server}, route {result.route}, attempts {result.attempts}"
        print(f"{where}, price {result.price:g}, {result.elapsed_s:.3f} s", file=sys.stderr)


def _as_json(value: object) -> bytes:

    return json_line(value)


def _write(value: object) -> None:

    sys.stdout.buffer.write(as_text(value))
    sys.stdout.buffer.flush()  # Leaving may wait a moment for a pass that is being renewed.
