"""Commands that watch or measure a running site."""

from typing import Annotated, Any
lazy import asyncio

import typer

from hushmatch.cli.terminal import (
    JsonOption,
    SiteArgument,
    allow_many_connections,
    print_json,
    print_table,
    progress,
    until_signalled,
)
lazy from hushmatch.agents.runtime import event_loop
lazy from hushmatch.agents.site import Site
lazy from hushmatch.cli.dashboard.server import serving
lazy from hushmatch.cli.site_status import watching
lazy from hushmatch.lab.sizing import size_up

app = typer.Typer()

PortOption = Annotated[
    int, typer.Option(min=0, max=65535, help="The dashboard's port on loopback; 0 picks a free one.")
]
SHOWN_ROWS = 50


@app.command()
def status(site: SiteArgument, as_json: JsonOption = False) -> None:
    """Show who is up, rounds, matches and latency. Exits 1 if a coordinator does not answer."""

    async def ask() -> dict[str, Any]:
        async with watching(Site(site)) as picture:
            return await picture()

    seen = event_loop.run(ask())
    if as_json:
        print_json(seen)
    else:
        for name, zone in seen["zones"].items():
            _print_zone(name, zone)
        for warning in seen["warnings"]:
            print(f"Warning: {warning}")
    raise typer.Exit(not all(zone["manager"] and zone["platform"] for zone in seen["zones"].values()))


def _print_zone(name: str, zone: dict[str, Any]) -> None:
    print(
        f"Zone {name}: {zone['up']:,} of {zone['enrolled']:,} agents up"
        + (f"; {zone['problem']}" if zone["problem"] else "")
    )
    for role, counted in (("manager", "requests"), ("platform", "matches")):
        if not (market := zone[role]):
            print(f"  {role}: does not answer")
            continue
        latency = f", median {market['latency_ms']['median']:.1f} ms" if market["latency_ms"]["median"] else ""
        print(
            f"  {role}: round {market['round']:,}{latency}, {market['counters'].get(counted, 0):,} "
            f"{counted} since it started"
        )
        if standbys := market.get("standbys"):
            others = ", ".join(f"{name} {'stands by' if up else 'is silent'}" for name, up in standbys.items())
            print(f"    {market['leader']} leads term {market['term']:,}; {others}")
        for dropout in market["dropouts"][-3:]:
            print(f"    left {dropout['name']} out of round {dropout['round']}: {dropout['reason']!a}")
    print()
    words = {True: "up", False: "down", None: "not watched"}
    states = [[a["name"], a["role"], "backed off" if a["barred_s"] else words[a["up"]]] for a in zone["agents"]]
    print_table(["agent", "role", "state"], states[:SHOWN_ROWS])
    if (unlisted := max(zone["enrolled"], len(states)) - SHOWN_ROWS) > 0:
        print(f"and {unlisted:,} more")
    if matching := (zone["platform"] or {}).get("matching"):
        print()
        print_table(
            ["buyer", "task", "params", "sellers"],
            [[m["buyer"], m["task"], m["params"][:40], " ".join(m["sellers"])] for m in matching[:SHOWN_ROWS]],
        )
    print()


@app.command()
def dashboard(site: SiteArgument, port: PortOption = 8750) -> None:
    """Serve a live page about the site, on loopback."""

    async def serve() -> None:
        async with serving(Site(site), port) as url:
            print(f"The dashboard is at {url}", flush=True)
            await asyncio.Event().wait()

    until_signalled(serve())


@app.command()
def bench(
    site: SiteArgument,
    devices: Annotated[int, typer.Option(min=1, max=5000, help="Devices, each on its own connection.")] = 50,
    market: Annotated[int, typer.Option(min=1, max=1000, help="Tasks, and as many sellers.")] = 20,
    seconds: Annotated[float, typer.Option(min=0.1, help="For each measurement.")] = 2,
    as_json: JsonOption = False,
) -> None:
    """Measure the site's broker and this machine, in a zone of its own that is then removed."""
    allow_many_connections()
    with progress("starting agents", 5) as update:
        figures = until_signalled(
            size_up(Site(site), devices, market, seconds, lambda step: update(advance=1, description=step))
        )
    if figures is None:
        raise typer.Abort
    if as_json:
        return print_json(figures)
    print_table(["measure", "value"], [[name.replace("_", " "), f"{value:,.1f}"] for name, value in figures.items()])
    print("\nEvery agent ran in this one process, so a site spread over machines carries more.")
