"""Commands that keep a site through the loss or the filling of its disk."""

from pathlib import Path
from typing import Annotated

import typer

from hushmatch.cli.terminal import SiteArgument
lazy from hushmatch.agents.operations.merging import ask_for_lists
lazy from hushmatch.agents.runtime import event_loop
lazy from hushmatch.agents.site import Site
lazy from hushmatch.agents.site.backup import back_up
lazy from hushmatch.agents.site.restore import restore as restore_site
lazy from hushmatch.lab.audits.pruning import prune_site

app = typer.Typer()


@app.command()
def backup(site: SiteArgument, file: Annotated[Path, typer.Argument(metavar="FILE")]) -> None:
    """Copy the site's keys, configs and coordinators' stores into one private file. It works while the site runs."""
    absent = back_up(Site(site), file)
    print(f"Wrote {file}, {file.stat().st_size / 1e6:,.1f} MB. It holds the site's keys: keep it private.")
    if absent:
        print(f"It holds no store for {', '.join(absent)}, which {'have' if absent[1:] else 'has'} not run here.")


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", exists=True, dir_okay=False)],
    site: Annotated[Path, typer.Argument(metavar="SITE", help="A new folder, or that of the stopped site.")],
) -> None:
    """Bring a site back from a backup. Members' stores, and later enrolments and revocations, stay."""
    made, notes = restore_site(file, site)
    print(f"Restored {site} from the backup of {made:%Y-%m-%d %H:%M} UTC.", *notes, sep="\n")


@app.command()
def readmit(site: SiteArgument, configs: Annotated[list[Path], typer.Argument(metavar="CONFIG...")]) -> None:
    """Put agents that were enrolled after a restored backup in its register again, from copies of their configs."""
    print(f"Readmitted {', '.join(Site(site).readmit(configs))}.")


@app.command()
def refresh(site: SiteArgument) -> None:
    """Add the revocations that the coordinators have learned from members to the site's, and to its broker's rules."""
    lists, silent = event_loop.run(ask_for_lists(opened := Site(site)))
    opened.refresh(lists)
    print("The site's revocations and its broker's rules are up to date with the stores here, and with all who answer.")
    if silent:
        print(f"Not every coordinator answered in: {', '.join(silent)}.")


@app.command()
def prune(
    site: SiteArgument, keep: Annotated[int, typer.Option(min=1, help="Rounds to keep in each log.")] = 10_000
) -> None:
    """Audit the round logs, then cut them back to a signed checkpoint. It works while the site runs."""
    results = prune_site(Site(site), keep)
    for verdict, dropped in results:
        outcome = (
            f"not pruned, as round {verdict.bad_round} is bad: {verdict.problem}"
            if verdict.problem
            else f"dropped {dropped:,} rounds"
        )
        print(f"{verdict.zone} {verdict.coordinator}: {outcome}")
    raise typer.Exit(any(verdict.problem for verdict, _ in results))
