"""Options that set keys of a new agent's config, for `enroll`, `invite` and `join`."""

from typing import Annotated, Any
lazy import re
lazy import shlex

import typer

from hushmatch.cli.terminal import given, parse_context

EpsilonOption = Annotated[float | None, typer.Option(metavar="E", help="For a device, supplier or buyer.")]
DailyBudgetOption = Annotated[
    float | None, typer.Option(metavar="B", help="A device's or agent's ε for a day; inf lifts it.")
]
LifetimeBudgetOption = Annotated[
    float | None, typer.Option(metavar="B", help="A device's or agent's ε for its whole life.")
]
PsiOption = Annotated[float | None, typer.Option(help="How much price matters to a device, from 0 to 1.")]
ContextOption = Annotated[str | None, typer.Option(help="A fixed context: 0.2,0.7 or name=value,...")]
DirectOption = Annotated[
    bool, typer.Option("--direct", help="A device uses any supplier's edge, which then sees its network address.")
]
SlotsOption = Annotated[
    int | None, typer.Option(metavar="N", help="The most tasks that a supplier takes at once. [default: 128]")
]
PriceOption = Annotated[
    float | None, typer.Option(metavar="P", help="What a supplier charges for a task. [default: 1]")
]
PositionOption = Annotated[str | None, typer.Option(help="Where a supplier's server stands, written as a context is.")]
HandlerOption = Annotated[
    list[str] | None, typer.Option(metavar="KIND=CODE", help="A supplier's handler: module:function or a command line.")
]
CollectorOption = Annotated[
    list[str] | None, typer.Option(metavar="TASK=CODE", help="A seller's collector, likewise; best first.")
]
WhereOption = Annotated[
    list[str] | None,
    typer.Option(metavar="PARAM=VALUE,...", help="A seller takes a task with this parameter only at these values."),
]
ClassOption = Annotated[
    str | None, typer.Option("--class", metavar="MODULE:CLASS", help="An agent's class, for `hushmatch run`.")
]
ZoneOption = Annotated[str, typer.Option(help="The zone to join.")]


def agent_settings(invocation: typer.Context) -> dict[str, Any]:
    """The keys of a config that a command's options give."""
    option = invocation.params.get
    plain = "epsilon", "daily_budget", "lifetime_budget", "psi", "direct", "edge", "policy"
    server = given(
        slots=option("slots"), price=option("price"), position=parse_context(option("position"), "--position")
    )
    return given(
        **{key: option(key) for key in plain} | {"class": option("agent_class")},
        context=parse_context(option("context")),
        handlers=_code(option("handler"), "--handler"),
        collectors=_code(option("collector"), "--collector"),
        where=_where(option("where")),
        servers=[{"name": "main"} | server] if server else None,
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
