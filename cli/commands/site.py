"""Commands that make and change a site."""

from pathlib import Path
from typing import Annotated
lazy import asyncio
lazy import re
lazy import shlex
lazy import socket
lazy import sys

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
    parse_context,
    until_signalled,
)
lazy from hushmatch.agents.errors import ConfigError
lazy from hushmatch.agents.site import Site, require_name
lazy from hushmatch.agents.site.key_request import KeyRequest, write_request
lazy from hushmatch.broker import mosquitto
lazy from hushmatch.broker.embedded import embedded_broker
lazy from hushmatch.lab.audits.rounds import prune_site

app = typer.Typer()

IntervalOption = Annotated[
    float, typer.Option(min=0, metavar="S", help="Seconds between trading rounds; 0 is flat out.")
]
NamesArgument = Annotated[list[str], typer.Argument(metavar="NAME...")]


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
def enroll(
    invocation: typer.Context,
    site: SiteArgument,
    role: Annotated[str, typer.Argument(help="device, supplier, buyer, seller, or agent for a kind of your own.")],
    names: NamesArgument,
    epsilon: Annotated[float | None, typer.Option(metavar="E", help="For a device, supplier or buyer.")] = None,
    daily_budget: Annotated[
        float | None, typer.Option(metavar="B", help="A device's or agent's ε for a day; inf lifts it.")
    ] = None,
    lifetime_budget: Annotated[
        float | None, typer.Option(metavar="B", help="A device's or agent's ε for its whole life.")
    ] = None,
    psi: Annotated[float | None, typer.Option(help="How much price matters to a device, from 0 to 1.")] = None,
    context: Annotated[str | None, typer.Option(help="A fixed context: 0.2,0.7 or name=value,...")] = None,
    direct: Annotated[
        bool, typer.Option("--direct", help="A device uses any supplier's edge, which then sees its network address.")
    ] = False,
    edge: Annotated[
        str | None, typer.Option(metavar="URL", help="A supplier runs its own broker, as in mqtts://HOST:PORT.")
    ] = None,
    slots: Annotated[
        int | None, typer.Option(metavar="N", help="The most tasks that a supplier takes at once. [default: 128]")
    ] = None,
    price: Annotated[
        float | None, typer.Option(metavar="P", help="What a supplier charges for a task. [default: 1]")
    ] = None,
    position: Annotated[
        str | None, typer.Option(help="Where a supplier's server stands, written as a context is.")
    ] = None,
    handler: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND=CODE", help="A supplier's handler: module:function or a command line."),
    ] = None,
    collector: Annotated[
        list[str] | None, typer.Option(metavar="TASK=CODE", help="A seller's collector, likewise; best first.")
    ] = None,
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="PARAM=VALUE,...", help="A seller takes a task with this parameter only at these values."),
    ] = None,
    agent_class: Annotated[
        str | None, typer.Option("--class", metavar="MODULE:CLASS", help="An agent's class, for `hushmatch run`.")
    ] = None,
    zone: Annotated[str, typer.Option(help="The zone to join.")] = "main",
    part_of: Annotated[
        str | None, typer.Option(metavar="SUPPLIER", help="This machine is one of that supplier's servers.")
    ] = None,
    request: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="From `hushmatch request`: use keys made on the device."),
    ] = None,
    username: UsernameOption = None,
    password_file: PasswordOption = None,
    certificate_file: CertificateOption = None,
    key_file: KeyOption = None,
    alpn: AlpnOption = None,
) -> None:
    """Write SITE/agents/NAME.toml, ready to run. It takes effect at once on a running site."""
    settings = given(
        epsilon=epsilon,
        daily_budget=daily_budget,
        lifetime_budget=lifetime_budget,
        psi=psi,
        context=parse_context(context),
    )
    settings |= given(handlers=_code(handler, "--handler"), collectors=_code(collector, "--collector"))
    settings |= given(direct=direct, edge=edge, where=_where(where), **{"class": agent_class})
    if server := given(slots=slots, price=price, position=parse_context(position, "--position")):
        if role.lower() != "supplier":
            raise typer.BadParameter("it is for a supplier", param_hint=f"--{next(iter(server))}")
        settings["servers"] = [{"name": "main"} | server]
    if edge and len(names) > 1:
        raise typer.BadParameter("each supplier needs an address of its own, so give one name", param_hint="--edge")
    keys = KeyRequest.read(request) if request else None
    login = broker_table(invocation)
    for path in Site(site).enroll(role.lower(), names, settings, zone=zone, owner=part_of, request=keys, login=login):
        print(path)
    if role.lower() == "device" and 0 < (9 if daily_budget is None else daily_budget) < (cost := (epsilon or 2) + 1):
        print(
            f"Note: a release costs {cost:g}, more than the daily budget, so no context will ever be used.",
            file=sys.stderr,
        )


def _where(entries: list[str] | None) -> dict[str, list[str]] | None:
    where: dict[str, list[str]] = {}
    for entry in entries or ():
        name, _, listed = entry.partition("=")
        values = [value.strip() for value in listed.split(",")]
        if not (name.strip() and all(values)) or set(name) & set("!<>~") or set(listed) & set('=[];"'):
            text = (
                f"write {entry!r} as PARAM=VALUE or PARAM=VALUE,VALUE, and repeat the option for another parameter; "
                "a value with other signs in it can be written in the config"
            )
            raise typer.BadParameter(text, param_hint="--where")
        where.setdefault(name.strip(), []).extend(values)
    return where or None


def _code(entries: list[str] | None, option: str) -> dict[str, object] | None:

    code: dict[str, object] = {}
    for entry in entries or ():
        name, _, text = entry.partition("=")
        try:
            if not (name and (words := shlex.split(text))):
                raise ValueError("it needs both sides")
        except ValueError as error:
            raise typer.BadParameter(
                f"write NAME=module:function or NAME='a command': {error}", param_hint=option
            ) from None
        code[name] = text if re.fullmatch(r"[\w.]+:[\w.]+", text) else words
    return code or None


@app.command()
def request(name: str, folder: Annotated[Path, typer.Option(file_okay=False, help="Where to write.")] = Path()) -> None:
    """Make an agent's keys on its own machine. Only NAME.request need leave it."""
    require_name(name)
    key, public = write_request(folder, name)
    print(f"Keep {key} here. At the site, run: hushmatch enroll SITE ROLE {name} --request {public.name}")
    print(f"Then put the {name}.toml that it writes beside {key.name}.")


@app.command()
def revoke(site: SiteArgument, names: NamesArgument) -> None:
    """Shut agents out, within a second. `revoke SITE ROLE NAME...` works too."""
    opened = Site(site)
    roles = {agent.file: agent.role for agent in opened.register() if not agent.revoked}
    if names[0] not in roles and len(names) > 1 and all(roles.get(name, names[0]) == names[0] for name in names[1:]):
        names = names[1:] if names[0] in ("device", "supplier", "buyer", "seller", "agent") else names
    opened.revoke(names)
    print(f"Revoked {', '.join(names)}.")


@app.command()
def renew(
    site: SiteArgument,
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME...]")] = None,
    days: Annotated[int, typer.Option(min=1, max=3650, help="How long the new certificates last.")] = 730,
) -> None:
    """Renew these agents' certificates, or all of them and the broker's. Prints the files to copy out again."""
    for path in Site(site).renew(names or (), days):
        print(path)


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


@app.command()
def prune(
    site: SiteArgument, keep: Annotated[int, typer.Option(min=1, help="Rounds to keep in each log.")] = 10_000
) -> None:
    """Audit the round logs, then cut them back to a signed checkpoint. It works while the site runs."""
    verdicts = prune_site(Site(site), keep)
    for verdict in verdicts:
        dropped = max(0, verdict.last_round - keep - verdict.first_round + 1)
        outcome = (
            f"not pruned, as round {verdict.bad_round} is bad: {verdict.problem}"
            if verdict.problem
            else f"dropped {dropped:,} rounds"
        )
        print(f"{verdict.zone} {verdict.coordinator}: {outcome}")
    raise typer.Exit(any(verdict.problem for verdict in verdicts))
