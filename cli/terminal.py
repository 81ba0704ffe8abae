"""What commands share: common options, JSON, tables, progress, logs and signals."""

import contextlib
import json
import math
import sys
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any
lazy import asyncio
lazy import logging
lazy import os
lazy import signal
lazy import time

import typer
lazy from rich.console import Console
lazy from rich.progress import Progress

lazy from hushmatch.agents.runtime import event_loop

SiteArgument = Annotated[Path, typer.Argument(metavar="SITE", help="The site's folder.")]
ConfigArgument = Annotated[Path, typer.Argument(metavar="CONFIG", help="An agent's config.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Write only JSON to standard output.")]
UsernameOption = Annotated[str | None, typer.Option(help="The login for a broker of your own.")]
PasswordOption = Annotated[
    Path | None, typer.Option(exists=True, dir_okay=False, resolve_path=True, help="A file that holds its password.")
]
CaOption = Annotated[
    Path | None,
    typer.Option(exists=True, dir_okay=False, resolve_path=True, help="The authority that signed its certificate."),
]
PrefixOption = Annotated[str | None, typer.Option(help="The topic prefix to stay under.")]
InsecureOption = Annotated[bool, typer.Option("--insecure", help="Allow plain MQTT off loopback.")]


def given(**values: object) -> dict[str, Any]:
    """The options that were set, as config values."""
    return {
        key: str(v) if isinstance(v, Path) else v
        for key, v in values.items()
        if v is not None and v is not False and v != []
    }


def listed(values: Iterable[str] | None) -> list[str]:
    """An option that may be repeated, or hold several values with commas between them."""
    return [part.strip() for value in values or () for part in value.split(",") if part.strip()]


def numbers(values: Iterable[str] | None, option: str) -> list[float]:
    try:
        return [float(part) for part in listed(values)]
    except ValueError:
        raise typer.BadParameter("give numbers with commas between them, such as 0.5,2", param_hint=option) from None


def parse_context(text: str | None, option: str = "--context") -> list[float] | dict[str, float] | None:
    if text is None:
        return None
    try:
        if "=" in text:
            return {name.strip(): float(value) for name, value in (part.split("=") for part in text.split(","))}
        return [float(part) for part in text.replace(",", " ").split()]
    except ValueError:
        raise typer.BadParameter(
            "write numbers, as in 0.2,0.7, or names, as in lat=52.1,battery=80", param_hint=option
        ) from None


def print_json(value: object) -> None:
    """JSON has no infinity or NaN, so they become "inf" and null."""

    def plain(item: object) -> object:
        if isinstance(item, float) and not math.isfinite(item):
            return None if math.isnan(item) else str(item)
        if isinstance(item, dict):
            return {key: plain(value) for key, value in item.items()}
        return [plain(value) for value in item] if isinstance(item, list | tuple) else item

    print(json.dumps(plain(value), indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Columns are never cut short to fit the terminal."""
    lines = [["".join(c if c.isprintable() else "?" for c in str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


@contextlib.contextmanager
def progress(title: str, total: float | None = None) -> Iterator[Callable[..., None]]:
    """Yields `update(advance=, completed=, total=, description=)`. Off a terminal, it prints a line now and then."""
    if not sys.stderr.isatty():
        yield _Lines(title, total).update
        return

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total)
        yield lambda **change: bar.update(task, **change)


class _Lines:
    EVERY_S = 2.0

    def __init__(self, title: str, total: float | None) -> None:

        self._clock = time.monotonic
        self._state: dict[str, Any] = {"description": title, "total": total, "completed": 0}
        self._printed_at = self._clock()

    def update(self, advance: float = 0, **change: object) -> None:
        state = self._state
        state |= change
        state["completed"] += advance
        if self._clock() - self._printed_at >= self.EVERY_S:
            self._printed_at = self._clock()
            done = f"{state['completed'] / state['total']:4.0%}  " if state["total"] else ""
            print(f"{done}{state['description']}", file=sys.stderr, flush=True)


def start_logs(as_json: bool = False, level: str = "INFO") -> None:

    class JsonLines(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            fields = {"time": record.created, "level": record.levelname, "logger": record.name}
            return json.dumps(fields | {"agent": getattr(record, "agent", None), "message": super().format(record)})

    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines() if as_json else logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.getLogger().addHandler(handler)
    logging.getLogger("hushmatch").setLevel(level)


def until_signalled[T](
    work: Coroutine[Any, Any, T], drain: Callable[[], Coroutine[Any, Any, object]] | None = None
) -> T | None:
    """Run until done, or shut down cleanly on Ctrl-C or SIGTERM. That first awaits `drain`, until a second signal."""
    signals = signal.SIGINT, signal.SIGTERM

    def leave_signals_to_the_parent() -> None:
        """A fork shares the loop's wake-up socket, so a signal to the child would stop the parent."""
        signal.set_wakeup_fd(-1)
        for number in signals:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, signals)

    async def main() -> T | None:
        task, draining = asyncio.create_task(work), None

        def on_signal() -> None:
            nonlocal draining
            if drain and not draining:
                draining = asyncio.create_task(drain())
                draining.add_done_callback(lambda _: task.cancel())
            else:
                (draining if draining and not draining.done() else task).cancel()

        loop, look_s = asyncio.get_running_loop(), None
        for number in signals:
            try:
                loop.add_signal_handler(number, on_signal)
            except NotImplementedError:  # On Windows, a signal is handled only once something else wakes the loop.
                signal.signal(number, lambda *_: loop.call_soon_threadsafe(on_signal))
                look_s = 0.25
        while not task.done():
            await asyncio.wait([task], timeout=look_s)
        return None if task.cancelled() else task.result()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, signals),
            after_in_parent=lambda: signal.pthread_sigmask(signal.SIG_UNBLOCK, signals),
            after_in_child=leave_signals_to_the_parent,
        )
    return event_loop.run(main())


def allow_many_connections() -> None:
    """Each agent holds a socket and four files, and the usual soft limit is 1,024."""
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 262_144 if hard < 0 else min(hard, 262_144)), hard))
