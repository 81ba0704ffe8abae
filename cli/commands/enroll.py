"""Commands that let agents into a site, and shut them out."""

from pathlib import Path
from typing import Annotated
lazy import sys

import typer

from hushmatch.cli.commands import agent_options as options
from hushmatch.cli.commands.broker_options import AlpnOption, CertificateOption, KeyOption, broker_table
from hushmatch.cli.terminal import (
    PasswordOption,
    SiteArgument,
    UsernameOption,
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
    epsilon: options.EpsilonOption = None,
    daily_budget: options.DailyBudgetOption = None,
    lifetime_budget: options.LifetimeBudgetOption = None,
    psi: options.PsiOption = None,
    context: options.ContextOption = None,
    direct: options.DirectOption = False,
    edge: Annotated[
        str | None, typer.Option(metavar="URL", help="A supplier runs its own broker, as in mqtts://HOST:PORT.")
    ] = None,
    slots: options.SlotsOption = None,
    price: options.PriceOption = None,
    position: options.PositionOption = None,
    handler: options.HandlerOption = None,
    collector: options.CollectorOption = None,
    where: options.WhereOption = None,
    agent_class: options.ClassOption = None,
    zone: options.ZoneOption = "main",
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
    settings = options.agent_settings(invocation)
    if "servers" in settings and role.lower() != "supplier":
        raise typer.BadParameter("it is for a supplier", param_hint=f"--{list(settings['servers'][0])[1]}")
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
