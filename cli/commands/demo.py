"""`hushmatch demo`."""

import contextlib
import sys
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Annotated, Any
lazy import asyncio
lazy import math
lazy import tempfile
lazy import time

import typer

from hushmatch.cli.commands.watch import PortOption
from hushmatch.cli.terminal import (
    CaOption,
    InsecureOption,
    JsonOption,
    PasswordOption,
    UsernameOption,
    given,
    print_json,
    print_table,
    progress,
    until_signalled,
)
lazy from hushmatch.agents.site import Site
lazy from hushmatch.agents.site.invitations import Invitations
lazy from hushmatch.broker.embedded import embedded_broker
lazy from hushmatch.cli.dashboard.server import serving
lazy from hushmatch.cli.portal import server as portal
lazy from hushmatch.lab.demo import ROUND_INTERVAL_S, running_demo
lazy from hushmatch.lab.survey import survey

app = typer.Typer()

SECONDS = 15.0
VISITORS = 100


@app.command()
def demo(
    broker: Annotated[
        str | None, typer.Option(metavar="URL", help="Use this broker instead of the embedded one.")
    ] = None,
    seconds: Annotated[
        float | None, typer.Option(min=1, help="How long to run. [default: 15, or until Ctrl-C with --dashboard]")
    ] = None,
    dashboard: Annotated[
        bool, typer.Option("--dashboard", help="Show it live in a browser, and offer a link to sell in it.")
    ] = False,
    port: PortOption = 0,
    username: UsernameOption = None,
    password_file: PasswordOption = None,
    ca_file: CaOption = None,
    insecure: InsecureOption = False,
    as_json: JsonOption = False,
) -> None:
    """Run both markets, with all six roles, and show what they learn."""
    lasts_s = seconds or (math.inf if dashboard else SECONDS)
    login = given(username=username, password_file=password_file, ca_file=ca_file, insecure=insecure)

    async def show(folder: str) -> dict[str, Any]:
        async with contextlib.AsyncExitStack() as stack:
            url = broker or await stack.enter_async_context(embedded_broker())
            site = Site.create(f"{folder}/demo", {"urls": [url], **login}, ROUND_INTERVAL_S, own_broker=True)
            running = await stack.enter_async_context(running_demo(site))
            print(
                f"Moving devices are offloading and a city is buying temperatures, over MQTT at {url}.", file=sys.stderr
            )
            if dashboard:
                say = partial(print, file=sys.stderr if as_json else sys.stdout, flush=True)
                await stack.enter_async_context(_open_to_visitors(site, port, say))
            began = time.monotonic()
            with (
                progress("starting", lasts_s if math.isfinite(lasts_s) else None) as update,
                contextlib.suppress(asyncio.CancelledError),
            ):
                while (elapsed_s := time.monotonic() - began) < lasts_s:
                    update(
                        completed=elapsed_s,
                        description=f"{len(running.trips_s):,} offloads, {len(running.errors):,} trades",
                    )
                    await asyncio.sleep(0.2)
            return running.summary()

    with tempfile.TemporaryDirectory(prefix="hushmatch-") as folder:
        summary = until_signalled(show(folder))
    if summary is None:
        raise typer.Abort
    print_json(summary) if as_json else _print(summary)
    raise typer.Exit(not (summary["offloads"] and summary["trades"]))


@contextlib.asynccontextmanager
async def _open_to_visitors(site: Site, port: int, say: Callable[[str], None]) -> AsyncIterator[None]:
    async with portal.serving(site, "127.0.0.1", 0) as portal_port:
        link = Invitations(site).make("seller", f"http://127.0.0.1:{portal_port}", uses=VISITORS)[1].text()
        async with serving(site, port, link) as address, asyncio.TaskGroup() as group:
            say(f"The dashboard is at {address}\nTo be a seller in the demo, open {link}")
            buying = group.create_task(survey(site, say))
            yield
            buying.cancel()


def _print(summary: dict[str, Any]) -> None:
    trip, error, privacy = summary["trip_ms"], summary["reading_error_c"], summary["privacy"]
    print(f"\n{summary['offloads']:,} offloads and {summary['trades']:,} trades completed. Over the last third:\n")
    each = privacy["epsilon_per_outcome"]
    outcomes = (
        f"ε = {each:g} for each outcome" if each else "nothing yet: they report outcomes in blocks, and none is full"
    )
    ways = ("learned", "random", "best")
    print_table(
        ["", "learned", "at random", "knowing everything"],
        [
            ["trip to the server", *(f"{trip[way]:.0f} ms" for way in ways)],
            ["error of a reading", *(f"{error[way]:.1f} °C" for way in ways)],
        ],
    )
    print(f"""
Privacy spent:
  devices    ε = {privacy["epsilon_per_device"]:g} each, for one noised label, of at most 12 in a device's life
  suppliers  {outcomes}
  the buyer  ε = {privacy["epsilon_per_score"]:g} for each score

All settings are the defaults, but that trading rounds are faster and the devices go direct:
{summary["direct_offloads"]:,} of their tasks went through the suppliers' own brokers, unseen by the hub.""")
