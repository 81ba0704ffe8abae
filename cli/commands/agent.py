"""Commands for one agent's machine."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated
lazy import asyncio
lazy import math
lazy from datetime import datetime
lazy from itertools import chain

import typer

from hushmatch.cli.terminal import (
    ConfigArgument,
    JsonOption,
    allow_many_connections,
    print_json,
    print_table,
    start_logs,
    until_signalled,
)
lazy from hushmatch.agents import Revoked
lazy from hushmatch.agents.config.file import load_config
lazy from hushmatch.agents.operations import accounts
lazy from hushmatch.agents.operations.accounts import SECRETS, spending
lazy from hushmatch.agents.operations.standalone import Standalone
lazy from hushmatch.agents.runtime.calls.workers import HAS_PROCESS_GROUPS
lazy from hushmatch.cli.metrics import serve_metrics
lazy from hushmatch.cli.systemd import unit
lazy from hushmatch.lab.spreadsheet import write_rows

app = typer.Typer()


@app.command()
def run(
    configs: Annotated[list[Path], typer.Argument(metavar="CONFIG...")],
    metrics: Annotated[
        str | None, typer.Option(metavar="[HOST:]PORT", help="Serve Prometheus metrics; on loopback by default.")
    ] = None,
    log_json: Annotated[bool, typer.Option("--log-json", help="Log one JSON object a line.")] = False,
    quiet: Annotated[bool, typer.Option("--quiet", help="Log only warnings and errors.")] = False,
    drain_s: Annotated[
        float, typer.Option(min=0, max=86400, metavar="S", help="How long running tasks get to finish after a signal.")
    ] = 60,
) -> None:
    """Run agents until they are stopped. A first signal lets running tasks finish, and a second does not."""
    start_logs(log_json, "WARNING" if quiet else "INFO")
    allow_many_connections()
    agents = [Standalone(load_config(path), processes=HAS_PROCESS_GROUPS) for path in configs]
    if metrics:
        serve_metrics(metrics, [standalone.agent for standalone in agents])
    running = len(agents)

    async def run_one(standalone: Standalone) -> None:
        nonlocal running
        try:
            await standalone.run()
        except Revoked:  # That is no reason to stop the others.
            running -= 1
            if not running:
                raise

    async def run_all() -> None:
        async with asyncio.TaskGroup() as group:
            for standalone in agents:
                group.create_task(run_one(standalone))

    async def drain() -> None:
        await asyncio.gather(*(standalone.drain(drain_s) for standalone in agents))

    until_signalled(run_all(), drain)


@app.command()
def budget(config: ConfigArgument, as_json: JsonOption = False) -> None:
    """Show what an agent has released, and what an observer could now infer."""
    spent = spending(load_config(config))
    if as_json:
        return print_json(asdict(spent))

    def amount(epsilon: float, cap: float | None = None) -> str:
        text = "unbounded" if math.isinf(epsilon) else f"{epsilon:,.10g}"
        return text if cap is None else f"{text} (no limit)" if math.isinf(cap) else f"{text} of {cap:g}"

    print(f"{spent.role} {spent.agent}: {spent.releases:,} release{'s' * (spent.releases != 1)}")
    print(f"  ε today:         {amount(spent.epsilon_today, spent.daily_budget)}")
    print(f"  ε over its life: {amount(spent.epsilon_lifetime, spent.lifetime_budget)}")
    if spent.daily_budget is None:
        print(f"  ε for any one {SECRETS[spent.role]}: {amount(spent.epsilon_per_secret)}")
    elif (wait_s := spent.next_release_s) is not None:
        when = "never; it offloads on all the same" if math.isinf(wait_s) else f"after {wait_s / 3600:.1f} h of uptime"
        print(f"  next release:    {when if wait_s else 'with the next request'}")
    print(f"\n{spent.meaning}")
    if spent.recent:
        print()
        print_table(
            ["latest", "what", "count", "ε each"],
            [[r["time"], r["what"], r["count"], f"{r['epsilon']:g}"] for r in spent.recent],
        )


@app.command()
def receipts(
    config: ConfigArgument,
    totals: Annotated[bool, typer.Option("--totals", help="One row for each party, for settling up.")] = False,
    since: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="From this date or time, in UTC unless it has an offset: 2027-01-01."),
    ] = None,
    until: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Up to this date or time, which is left out: January ends at 2027-02-01."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Export what an agent owes or is owed, as CSV."""

    def moment(option: str, text: str | None) -> datetime | None:
        try:
            return None if text is None else accounts.moment(text)
        except ValueError as error:
            raise typer.BadParameter(str(error), param_hint=option) from None

    start, end = moment("--since", since), moment("--until", until)
    if start and end and start >= end:
        raise typer.BadParameter("it must be after --since, as the period ends just before it", param_hint="--until")
    columns = accounts.TOTAL_COLUMNS if totals else accounts.RECEIPT_COLUMNS
    rows = (accounts.owed if totals else accounts.receipts)(loaded := load_config(config), start, end)
    if not loaded.store.exists():
        print(f"There is no store at {loaded.store}, so this agent has not run from here.", file=sys.stderr)
    if as_json:
        return print_json([dict(zip(columns, row, strict=True)) for row in rows])
    first = next(rows, None)  # Any error then comes before any output.
    write_rows(sys.stdout, chain([columns], [first] if first else [], rows))


@app.command()
def service(
    configs: Annotated[
        list[Path], typer.Argument(metavar="CONFIG...", help="Agents' configs, or a site's folder for its broker.")
    ],
) -> None:
    """Print a hardened systemd unit that runs these agents."""
    if sys.platform == "win32":
        raise typer.BadParameter("a unit names paths on the Linux machine that will run it, so print it there")

    print(unit(configs), end="")
