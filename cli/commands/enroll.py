"""Commands that let agents into a site, and shut them out."""

from pathlib import Path
from typing import Annotated
lazy import re
lazy import shlex
lazy import sys

import typer

from hushmatch.cli.commands.broker_options import AlpnOption, CertificateOption, KeyOption, broker_table
from hushmatch.cli.terminal import (
    PasswordOption,
    SiteArgument,
    UsernameOption,
    given,
    parse_context,
)
lazy from hushmatch.agents.operations.merging import ask_for_lists
lazy from hushmatch.agents.runtime import event_loop
lazy from hushmatch.agents.site import Site, require_name
lazy from hushmatch.agents.site.key_request import KeyRequest, write_request

app = typer.Typer()

NamesArgument = Annotated[list[str], typer.Argument(metavar="NAME...")]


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
    standby: Annotated[
        bool, typer.Option("--standby", help="With the role manager or platform: a standby for it, to run elsewhere.")
    ] = False,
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
    if standby:
        if settings or keys or login or part_of:
            text = "a standby takes its coordinator's keys and settings, so only --zone goes with it"
            raise typer.BadParameter(text, param_hint="--standby")
        return print(*Site(site).enroll_standbys(role.lower(), names, zone), sep="\n")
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
    enrolled = [agent for agent in opened.register() if not agent.revoked]
    roles = {file: agent.role for agent in enrolled for file in (agent.file, *agent.standbys)}
    if names[0] not in roles and len(names) > 1 and all(roles.get(name, names[0]) == names[0] for name in names[1:]):
        names = names[1:] if names[0] in ("device", "supplier", "buyer", "seller", "agent") else names
    standbys = [name for agent in enrolled if agent.file in names for name in agent.standbys]
    opened.revoke(names)
    if opened.is_restored and opened.lacks(lists := event_loop.run(ask_for_lists(opened))[0]):
        opened.refresh(lists)  # A coordinator on another machine would otherwise keep its own list.
    print(f"Revoked {', '.join(dict.fromkeys([*names, *standbys]))}.")


@app.command()
def renew(
    site: SiteArgument,
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME...]")] = None,
    days: Annotated[int, typer.Option(min=1, max=3650, help="How long the new certificates last.")] = 730,
) -> None:
    """Renew these agents' certificates, or all of them and the broker's. Prints the files to copy out again."""
    for path in Site(site).renew(names or (), days):
        print(path)
