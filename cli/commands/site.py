"""Commands that make a site, its zones and its broker."""

from pathlib import Path
from typing import Annotated
lazy import asyncio
lazy import socket

import typer

from hushmatch.cli.commands.broker_options import AlpnOption, CertificateOption, KeyOption, SizeOption, broker_table
from hushmatch.cli.terminal import (
    CaOption,
    InsecureOption,
    PasswordOption,
    PrefixOption,
    SiteArgument,
    UsernameOption,
    allow_many_connections,
    given,
    listed,
    until_signalled,
)
lazy from hushmatch.agents.errors import ConfigError
lazy from hushmatch.agents.site import Site
lazy from hushmatch.broker import locks, mosquitto
lazy from hushmatch.broker.embedded import embedded_broker

app = typer.Typer()

IntervalOption = Annotated[
    float, typer.Option(min=0, metavar="S", help="Seconds between trading rounds; 0 is flat out.")
]


@app.command()
def init(
    invocation: typer.Context,
    site: SiteArgument,
    broker: Annotated[
        list[str] | None,
        typer.Option(metavar="URL", help="Repeat for more addresses. [default: mqtts://THIS-HOST:8883]"),
    ] = None,
    round_interval: IntervalOption = 1,
    feature: Annotated[
        list[str] | None, typer.Option(metavar="NAME:LOW:HIGH", help="A feature of the context; up to four.")
    ] = None,
    host: Annotated[
        list[str] | None, typer.Option(help="Another name or address for the broker's certificate.")
    ] = None,
    offload_policy: Annotated[str, typer.Option(help="default, epco or module:Class.")] = "default",
    trade_policy: Annotated[str, typer.Option(help="default, dps-cb or module:Class.")] = "default",
    username: UsernameOption = None,
    password_file: PasswordOption = None,
    ca_file: CaOption = None,
    certificate_file: CertificateOption = None,
    key_file: KeyOption = None,
    alpn: AlpnOption = None,
    max_message_bytes: SizeOption = None,
    prefix: PrefixOption = None,
    insecure: InsecureOption = False,
) -> None:
    """Make a site: its keys, its broker's set-up, and configs for the manager and the platform."""
    urls = listed(broker) or [f"mqtts://{socket.gethostname()}:8883"]
    settings = broker_table(invocation, urls)
    own_broker = bool(username or ca_file or certificate_file or alpn)
    fields = given(features=[_feature(text) for text in feature or ()], hosts=listed(host), own_broker=own_broker)
    made = Site.create(
        site, settings, round_interval, offload_policy=offload_policy, trade_policy=trade_policy, **fields
    )
    print(f"Made {site}, for the broker at {', '.join(urls)}. Next:")
    print(
        f"  add {made.broker.folder / 'acl'} to your broker's access rules"
        if own_broker
        else f"  hushmatch broker {site}"
    )
    print(f"  hushmatch run {made.path('manager')} {made.path('platform')}")
    print(f"  hushmatch enroll {site} device pi-1")


def _feature(text: str) -> dict[str, object]:
    try:
        name, low, high, *cells = text.split(":")
        return {"name": name, "low": float(low), "high": float(high)} | (
            {"cells": int(":".join(cells))} if cells else {}
        )
    except ValueError:
        raise typer.BadParameter(
            "write NAME:LOW:HIGH or NAME:LOW:HIGH:CELLS, as in battery:0:100", param_hint="--feature"
        ) from None


@app.command()
def zone(site: SiteArgument, name: str, round_interval: IntervalOption = 1) -> None:
    """Add a zone: a manager, a platform and members of their own, on the same broker."""

    (opened := Site(site)).add_zone(name, round_interval)
    print(f"Next:\n  hushmatch run {opened.path('manager', name)} {opened.path('platform', name)}")
    print(f"  hushmatch enroll {site} device NAME --zone {name}")


@app.command()
def broker(
    site: SiteArgument,
    embedded: Annotated[bool, typer.Option("--embedded", help="Use the built-in broker, on loopback.")] = False,
) -> None:
    """Run the site's Mosquitto."""
    opened = Site(site)
    if opened.broker.own:
        raise ConfigError(f"{site} uses a broker of your own; add {opened.broker.folder / 'acl'} to its access rules")
    allow_many_connections()
    if not embedded:
        opened.refresh()
        mosquitto.become(opened.broker.folder, opened.broker.pid_file)

    async def serve() -> None:

        async with embedded_broker(*opened.config.broker.urls) as url:
            print(f"The embedded broker is listening at {url}.", flush=True)
            await asyncio.Event().wait()

    with opened.broker.pid_file.open("ab") as held:  # It takes no signal, so it gives no id; `restore` sees the lock.
        if not locks.lock(held.fileno()):
            raise ConfigError(f"the broker of {site} is already running")
        held.truncate(0)
        until_signalled(serve())


@app.command()
def rabbitmq(
    site: SiteArgument,
    installed_in: Annotated[
        Path | None, typer.Option(help="Where each node will keep its folder. [default: where it is written]")
    ] = None,
) -> None:
    """Write a RabbitMQ cluster's set-up, with a node for each of the site's broker URLs."""
    nodes = (opened := Site(site)).broker.plan_cluster(installed_in)
    opened.refresh()
    for node in nodes:
        print(node)
