"""Commands that invite agents, redeem their links, and join."""

import sys
from pathlib import Path
from typing import Annotated
lazy import asyncio
lazy import json
lazy import shlex

import typer
lazy import segno

from hushmatch.cli.commands import agent_options as options
from hushmatch.cli.commands.broker_options import CertificateOption, KeyOption, broker_table
from hushmatch.cli.terminal import (
    JsonOption,
    PasswordOption,
    SiteArgument,
    UsernameOption,
    allow_many_connections,
    given,
    print_json,
    print_table,
    start_logs,
    until_signalled,
)
lazy from hushmatch.agents.config.roles import a_role
lazy from hushmatch.agents.operations import joining
lazy from hushmatch.agents.site import Site
lazy from hushmatch.agents.site.invitations import CARRIED_SETTINGS, Invitations
lazy from hushmatch.cli.portal import address, server
lazy from hushmatch.cli.systemd import portal_unit
lazy from hushmatch.protocol.joining import Link

app = typer.Typer()

PORT = 8760
LISTED_NAMES = 50
CODE = {"seller": "collectors", "supplier": "handlers"}
MEANINGS = {
    "direct": "suppliers whose edges it uses see its network address",
    "where": "it takes tasks only with these values",
    "psi": "how much price matters to it",
}


@app.command()
def invite(
    invocation: typer.Context,
    site: SiteArgument,
    role: Annotated[str, typer.Argument(help="device, supplier, buyer, seller, or agent for a kind of your own.")],
    uses: Annotated[int, typer.Option(metavar="N", help="How many agents may join by it.")] = 1,
    expires_s: Annotated[float, typer.Option(metavar="S", help="How long it lasts.")] = 86400,
    portal: Annotated[
        str | None, typer.Option(metavar="URL", help="Where the portal is reached. [default: where it last listened]")
    ] = None,
    zone: options.ZoneOption = "main",
    where: options.WhereOption = None,
    direct: options.DirectOption = False,
    psi: options.PsiOption = None,
) -> None:
    """Print a link that enrolls whoever uses it, and its QR code."""
    opened, settings = Site(site), options.agent_settings(invocation)
    url = address.checked(portal) if portal else address.recalled(opened) or f"http://127.0.0.1:{PORT}"
    invitation, link = Invitations(opened).make(role.lower(), url, settings, zone, uses, expires_s)
    segno.make(link.text(), error="l", micro=False).terminal(compact=_can_draw_blocks())
    times = "once" if uses == 1 else f"{uses:,} times"
    print(f"Invitation {invitation.id}: {a_role(invitation.role)} can join {times}, until {_when(invitation.expires)}.")
    phone = "Open the link on a phone, or run" if invitation.role == "seller" else "On its machine, run"
    print(f"{phone}: hushmatch join LINK NAME", link.text(), sep="\n", flush=True)
    if caution := address.caution(url, for_phones=invitation.role == "seller"):
        print(f"Note: {caution}", file=sys.stderr)


def _can_draw_blocks() -> bool:
    return sys.stdout.encoding.lower().startswith("utf")


def _when(time: object) -> str:
    return f"{str(time)[:16].replace('T', ' ')} UTC"


@app.command()
def invitations(site: SiteArgument, as_json: JsonOption = False) -> None:
    """List a site's invitations. Their links are not kept, so they cannot be shown again."""
    listing = Invitations(Site(site)).listing()
    if as_json:
        return print_json(listing)
    print_table(
        ["id", "role", "zone", "used", "expires", "state", "settings"],
        [
            [
                *(each[key] for key in ("id", "role", "zone")),
                f"{each['used']:,} of {each['uses']:,}",
                _when(each["expires"]),
                each["state"],
                json.dumps(each["settings"], ensure_ascii=False) if each["settings"] else "",
            ]
            for each in listing
        ],
    )


@app.command()
def withdraw(site: SiteArgument, invitation: Annotated[str, typer.Argument(help="Its id, or its link.")]) -> None:
    """Stop an invitation's link from working. Those who have joined stay, until they are revoked."""
    if "#" in str(site):
        raise typer.BadParameter("the site comes first: hushmatch withdraw SITE LINK")
    withdrawn = Invitations(opened := Site(site)).withdraw(invitation)
    joined = [agent.file for agent in opened.register() if agent.invitation == withdrawn.key and not agent.revoked]
    print(f"Withdrew invitation {withdrawn.id}.")
    if joined:
        print("These joined by it, and stay:", *joined[:LISTED_NAMES], *["..."] * (len(joined) > LISTED_NAMES))


@app.command()
def portal(
    site: SiteArgument,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any that is free.")] = PORT,
    host: Annotated[str, typer.Option(help="Where to listen; 0.0.0.0 is everywhere.")] = "127.0.0.1",
    certificate_file: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="For HTTPS: a certificate that browsers trust.")
    ] = None,
    key_file: Annotated[Path | None, typer.Option(exists=True, dir_okay=False, help="Its key, if kept apart.")] = None,
    proxy: Annotated[
        str, typer.Option(metavar="ADDRESS,...", help="Proxies whose X-Forwarded-For is believed.")
    ] = "127.0.0.1,::1",
    log_json: Annotated[bool, typer.Option("--log-json", help="Log one JSON object a line.")] = False,
    service: Annotated[bool, typer.Option("--service", help="Only print a systemd unit that runs it so.")] = False,
) -> None:
    """Redeem links, serve the phone seller, and renew the certificates of running agents."""
    if key_file and not certificate_file:
        raise typer.BadParameter("it needs --certificate-file", param_hint="--key-file")
    if service:
        files = {"certificate-file": certificate_file, "key-file": key_file}
        words = given(
            port=port, host=host, proxy=proxy, **{key: path and path.absolute() for key, path in files.items()}
        )
        flags = [f"--{key}={value}" for key, value in words.items()] + ["--log-json"] * log_json
        return print(portal_unit(Site(site).folder, port, flags), end="")
    start_logs(log_json)
    allow_many_connections()
    (opened := Site(site)).refresh()  # An older site's broker has no rules for the portal yet.

    async def serve() -> None:
        async with server.serving(opened, host, port, certificate_file, key_file, proxy) as bound:
            print(f"The portal is at {address.remember(opened, host, bound, certificate_file)}/", flush=True)
            await asyncio.Event().wait()

    until_signalled(serve())


@app.command()
def join(
    invocation: typer.Context,
    link: Annotated[str, typer.Argument(help="From `hushmatch invite`. With -, it is read from standard input.")],
    name: str,
    folder: Annotated[Path, typer.Option(file_okay=False, help="Where to write.")] = Path(),
    epsilon: options.EpsilonOption = None,
    daily_budget: options.DailyBudgetOption = None,
    lifetime_budget: options.LifetimeBudgetOption = None,
    psi: options.PsiOption = None,
    context: options.ContextOption = None,
    slots: options.SlotsOption = None,
    price: options.PriceOption = None,
    position: options.PositionOption = None,
    handler: options.HandlerOption = None,
    collector: options.CollectorOption = None,
    where: options.WhereOption = None,
    agent_class: options.ClassOption = None,
    policy: Annotated[str | None, typer.Option(help="Agree to the site's policy, if it is not the default.")] = None,
    username: UsernameOption = None,
    password_file: PasswordOption = None,
    certificate_file: CertificateOption = None,
    key_file: KeyOption = None,
) -> None:
    """Join a site by a link, and write NAME.toml, ready to run. Its keys never leave this machine."""
    if "#" in name:
        raise typer.BadParameter("the link comes first: hushmatch join LINK NAME")
    parsed, own = Link.parse(sys.stdin.readline() if link == "-" else link), options.agent_settings(invocation)
    path, answer = joining.join(parsed, name, folder, own, broker_table(invocation))
    print(f"{name} has joined the site {parsed.site_key[:8].hex()} as {a_role(answer.role)}, in zone {answer.zone}.")
    for key in (key for key in CARRIED_SETTINGS if key in answer.settings):
        value = "".join(filter(str.isprintable, json.dumps(answer.settings[key], ensure_ascii=False)))
        print(f"The invitation sets {key} = {value}: {MEANINGS[key]}." + " What you gave goes first." * (key in own))
    if (code := CODE.get(answer.role)) and code not in own:
        print(f"For `hushmatch run`, fill in [{code}] in its config.")
    print(f"Next: hushmatch doctor {shlex.quote(str(path))}", path, sep="\n")
