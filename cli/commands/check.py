"""Commands that check a claim, and exit 0 only if it holds."""

from collections.abc import AsyncIterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated
lazy from importlib.util import find_spec

import typer
lazy import joblib

from hushmatch.cli.commands.broker_options import AlpnOption, CertificateOption, KeyOption, SizeOption, broker_table
from hushmatch.cli.terminal import (
    CaOption,
    ConfigArgument,
    InsecureOption,
    JsonOption,
    PasswordOption,
    PrefixOption,
    SiteArgument,
    UsernameOption,
    print_json,
    print_table,
    progress,
    until_signalled,
)
lazy from hushmatch.agents.config.file import check, load_config
lazy from hushmatch.agents.operations.doctor import examine
lazy from hushmatch.agents.operations.findings import Finding
lazy from hushmatch.agents.operations.merging import site_of
lazy from hushmatch.agents.runtime import event_loop
lazy from hushmatch.agents.site import Site
lazy from hushmatch.broker.settings import BrokerSettings
lazy from hushmatch.conformance import broker_kit
lazy from hushmatch.conformance.agent_kit import SCRIPTS, check_command
lazy from hushmatch.conformance.asyncapi import document
lazy from hushmatch.conformance.report import Report
lazy from hushmatch.conformance.vectors import all_vectors
lazy from hushmatch.lab.audits import privacy as privacy_audit
lazy from hushmatch.lab.audits.epsilon_bound import CONFIDENCE
lazy from hushmatch.lab.audits.faults import run_seed
lazy from hushmatch.lab.audits.rounds import audit_site

app = typer.Typer()
audit = typer.Typer(help="Check the round logs, the noise, or the guarantees under faults.", no_args_is_help=True)
conformance = typer.Typer(help="Check someone else's agent or broker against the specification.", no_args_is_help=True)
app.add_typer(audit, name="audit")
app.add_typer(conformance, name="conformance")

JunitOption = Annotated[Path | None, typer.Option(metavar="OUT.xml", dir_okay=False, help="Also write JUnit XML.")]


@app.command()
def doctor(
    invocation: typer.Context,
    config: ConfigArgument,
    ca_file: CaOption = None,
    certificate_file: CertificateOption = None,
    key_file: KeyOption = None,
    alpn: AlpnOption = None,
    max_message_bytes: SizeOption = None,
    no_size: Annotated[bool, typer.Option("--no-size", help="Send no large message, as on a metered link.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Test the broker's name, TLS, access rules and size limit, the clock, edges and a round trip, and name the fix.

    An option tries another value for its key under [broker], and leaves the config as it is.
    """
    loaded, settings = load_config(config), broker_table(invocation)
    loaded.broker = check(BrokerSettings, loaded.broker.overridden(settings), Path("the options"))

    async def every_finding() -> AsyncIterator[Finding]:
        async for finding in examine(loaded, try_size=not no_size):
            yield finding
        if (site := site_of(config)) and (stall := Site(site).broker.stalling()):
            yield Finding("stall", "warning", *stall)

    async def gather() -> list[Finding]:
        findings = []
        async for finding in every_finding():
            findings.append(finding)
            if not as_json:
                fix = f"\n         fix: {finding.fix}" if finding.fix else ""
                print(f"{finding.verdict:8} {finding.check}: {finding.detail}{fix}", flush=True)
        return findings

    findings = event_loop.run(gather())
    failed = any(finding.verdict == "failed" for finding in findings)
    if as_json:
        print_json({"ok": not failed, "checks": [asdict(finding) for finding in findings]})
    raise typer.Exit(failed)


@audit.command()
def rounds(site: SiteArgument, as_json: JsonOption = False) -> None:
    """Verify each log's chain and signatures, and recompute every outcome. It works while the site runs."""
    with progress("replaying rounds") as update:
        verdicts = audit_site(Site(site), lambda done, total: update(completed=done, total=total))
    ok = not any(verdict.problem for verdict in verdicts)
    if as_json:
        print_json({"ok": ok, "logs": [asdict(verdict) for verdict in verdicts]})
    for v in () if as_json else verdicts:
        held = f"{'its rounds from' if v.gaps else 'rounds'} {v.first_round:,} to {v.last_round:,} hold"
        held = held if v.last_round else "no rounds are stored here"
        print(
            f"{v.zone} {v.coordinator}: "
            + (f"round {v.bad_round} is the first bad one: {v.problem}" if v.problem else held)
        )
        if v.pruned_by:
            audited = "after an audit" if v.pruned_by == "site" else "with no audit"
            print(f"  it was last pruned by the {v.pruned_by}, {audited}")
        for gap in v.gaps:
            print(f"  {gap}")
    raise typer.Exit(not ok)


@audit.command()
def privacy(
    effort: Annotated[float, typer.Option(min=0.1, max=1000, help="Multiplies the samples, and so the time.")] = 1,
    plot: Annotated[Path, typer.Option(metavar="OUT.png", dir_okay=False)] = Path("privacy-audit.png"),
    seed: Annotated[int | None, typer.Option(help="Repeat a run exactly. [default: the system's randomness]")] = None,
    as_json: JsonOption = False,
) -> None:
    """Attack the real agents' noise statistically, and print a lower bound on ε beside each claim."""
    findings = []
    with progress("running agents under neighbouring secrets", len(privacy_audit.EXPERIMENTS)) as update:
        work = (joblib.delayed(privacy_audit.run_experiment)(e.name, effort, seed) for e in privacy_audit.EXPERIMENTS)
        for finding in joblib.Parallel(n_jobs=-1, return_as="generator")(work):
            findings.append(finding)
            update(advance=1)
    if drawn := bool(find_spec("matplotlib")):
        privacy_audit.plot(findings, plot)
    ok = all(finding.holds for finding in findings)
    if as_json:
        rows = [asdict(finding) | {"holds": finding.holds} for finding in findings]
        print_json({"ok": ok, "confidence": CONFIDENCE, "plot": str(plot) if drawn else None, "findings": rows})
    else:
        print_table(
            ["experiment", "claimed ε", "lower bound", "samples", "verdict", "neighbouring secrets"],
            [
                [
                    f.experiment,
                    f"{f.claimed:g}",
                    f"{f.lower_bound:.2f}",
                    f"{f.samples:,}",
                    "holds" if f.holds else "LEAKS",
                    f.neighbours,
                ]
                for f in findings
            ],
        )
        print(f"\nClopper-Pearson bounds at {CONFIDENCE:.2%} confidence. One above its claim would prove a leak.")
        print(f"The plot is in {plot}." if drawn else "For a plot, install the lab extra: pip install '.[lab]'")
    raise typer.Exit(not ok)


@audit.command()
def faults(
    seeds: Annotated[int, typer.Option(min=1, help="How many seeds to run, from 0.")] = 100,
    replay: Annotated[int | None, typer.Option(metavar="SEED", help="Print one seed's transcript instead.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Run the real agents under seeded faults in virtual time, and check the guarantees."""
    if replay is not None:
        outcomes = [run_seed(replay, narrate=not as_json)]
        print("".join(f"{line}\n" for line in outcomes[0].transcript), end="")
    else:
        outcomes = []
        with progress("running seeds", seeds) as update:
            for outcome in joblib.Parallel(n_jobs=-1, return_as="generator")(
                map(joblib.delayed(run_seed), range(seeds))
            ):
                outcomes.append(outcome)
                update(advance=1)
    broken = {outcome.seed: outcome.broken for outcome in outcomes if outcome.broken}
    offloads, deliveries = sum(o.offloads for o in outcomes), sum(o.deliveries for o in outcomes)
    asks = sum(outcome.asks for outcome in outcomes)
    if as_json:
        work = {"offloads": offloads, "deliveries": deliveries, "asks": asks}
        print_json({"ok": not broken, "seeds": len(outcomes), **work, "broken": broken})
    else:
        for seed, guarantee in broken.items():
            print(f"seed {seed}: {guarantee}; see it with `hushmatch audit faults --replay {seed}`")
        print(
            f"{len(outcomes) - len(broken):,} of {len(outcomes):,} seeds hold, over {offloads:,} offloads, "
            f"{deliveries:,} deliveries and {asks:,} asks."
        )
    raise typer.Exit(bool(broken))


@app.command()
def spec(
    vectors: Annotated[bool, typer.Option("--vectors", help="Print the test vectors instead.")] = False,
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = True,
) -> None:
    """Print the protocol as an AsyncAPI 3 document, in JSON."""
    print_json(all_vectors() if vectors else document())


@conformance.command()
def agent(
    invocation: typer.Context,
    role: Annotated[str, typer.Argument(help="device, supplier, manager, buyer, seller or platform.")],
    command: Annotated[
        list[str],
        typer.Argument(metavar="-- COMMAND", help="The config's path replaces {config}, or else is added at the end."),
    ],
    websocket: Annotated[bool, typer.Option("--websocket", help="Give the subject a ws:// URL.")] = False,
    broker: Annotated[str | None, typer.Option(metavar="URL", help="Use this broker instead of starting one.")] = None,
    username: UsernameOption = None,
    password_file: PasswordOption = None,
    ca_file: CaOption = None,
    certificate_file: CertificateOption = None,
    key_file: KeyOption = None,
    alpn: AlpnOption = None,
    max_message_bytes: SizeOption = None,
    prefix: PrefixOption = None,
    insecure: InsecureOption = False,
    junit: JunitOption = None,
    as_json: JsonOption = False,
) -> None:
    """Play every other role, well and badly, against an agent, and judge what it puts on the wire."""
    if role.lower() not in SCRIPTS:
        raise typer.BadParameter(f"the roles are {', '.join(SCRIPTS)}")
    settings = broker_table(invocation, broker)
    _finish(until_signalled(check_command(role.lower(), command, settings, websocket)), junit, as_json)


@conformance.command(name="broker")
def check_broker(
    invocation: typer.Context,
    url: str,
    site: Annotated[
        Path | None, typer.Option(help="Connect as agents of this site, and test its access rules too.")
    ] = None,
    username: UsernameOption = None,
    password_file: PasswordOption = None,
    ca_file: CaOption = None,
    certificate_file: CertificateOption = None,
    key_file: KeyOption = None,
    alpn: AlpnOption = None,
    max_message_bytes: SizeOption = None,
    prefix: PrefixOption = None,
    insecure: InsecureOption = False,
    junit: JunitOption = None,
    as_json: JsonOption = False,
) -> None:
    """Test a broker's delivery, order, sizes, bursts, reconnection, wills and latency. It leaves nothing behind."""
    settings = broker_table(invocation, url)
    _finish(until_signalled(broker_kit.check_broker(settings, site)), junit, as_json)


def _finish(report: Report | None, junit: Path | None, as_json: bool) -> None:
    if report is None:
        raise typer.Abort
    if junit:
        junit.write_bytes(report.junit())
    print_json(report.as_dict()) if as_json else print(report.text())
    raise typer.Exit(not report.ok)
