"""What commands share: common options, JSON, tables, progress, logs and signals."""

import contextlib
import json
import math
import sys
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

T = TypeVar("T")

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
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total)
        yield lambda **change: bar.update(task, **change)


class _Lines:
    EVERY_S = 2.0

    def __init__(self, title: str, total: float | None) -> None:
        import time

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
    import logging

    class JsonLines(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            fields = {"time": record.created, "level": record.levelname, "logger": record.name}
            return json.dumps(fields | {"agent": getattr(record, "agent", None), "message": super().format(record)})

    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines() if as_json else logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.getLogger().addHandler(handler)
    logging.getLogger("hushmatch").setLevel(level)


def until_signalled(work: Coroutine[Any, Any, T]) -> T | None:
    """Run until done, or shut down cleanly on Ctrl-C or SIGTERM."""
    import asyncio
    import signal

    async def main() -> T | None:
        task = asyncio.create_task(work)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        await asyncio.wait([task])
        return None if task.cancelled() else task.result()

    return asyncio.run(main())


def allow_many_connections() -> None:
    """Each agent holds a socket and four files, and the usual soft limit is 1,024."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 262_144 if hard < 0 else min(hard, 262_144)), hard))
