"""Commands for researchers, and for operators who want to know what an ε will cost."""

from pathlib import Path
from typing import Annotated, Any

import typer

from hushmatch.cli.terminal import JsonOption, listed, numbers, print_json, print_table, progress

app = typer.Typer()

MAX_ROUNDS = 20_000_000
RoundsOption = Annotated[int | None, typer.Option(min=1, max=MAX_ROUNDS, metavar="N", help="Rounds of each world.")]
SeedOption = Annotated[int, typer.Option(min=0, metavar="S", help="Run r uses seed S + r.")]
JobsOption = Annotated[int | None, typer.Option(min=1, help="Processes to use. [default: all cores]")]
DaskOption = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's cluster.")]


@app.command()
def simulate(
    worlds: Annotated[
        list[Path],
        typer.Argument(metavar="WORLD...", help="JSON worlds, CSV logs or a Google trace folder, played in turn."),
    ],
    policy: Annotated[
        list[str] | None,
        typer.Option(help="A name or module:Class; repeat or use commas to compare. [default: default]"),
    ] = None,
    epsilon: Annotated[
        list[str] | None, typer.Option(metavar="E", help="The label's or the buyer's; likewise. [default: 2 or 1]")
    ] = None,
    rounds: RoundsOption = None,
    seed: SeedOption = 0,
    runs: Annotated[int, typer.Option(min=1, max=10_000, metavar="R")] = 1,
    psi: Annotated[float, typer.Option(min=0, max=1, metavar="P", help="How much price matters.")] = 0.5,
    supplier_epsilon: Annotated[float, typer.Option(min=0.001, max=1e9)] = 1,
    preferences: Annotated[Path | None, typer.Option(help="A seller,task CSV, each seller's rows best first.")] = None,
    away: Annotated[float, typer.Option(min=0, max=0.95, help="The share of sellers away at any time.")] = 0,
    trace: Annotated[
        Path | None, typer.Option(metavar="OUT.csv", dir_okay=False, help="Write every choice of the first run.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(metavar="OUT.png", dir_okay=False, help="Draw regret over time.")] = None,
    jobs: JobsOption = None,
    dask: DaskOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run policies on worlds or on your own logs. By default, for 100,000 requests or 10,000 trading rounds."""
    from hushmatch.lab.simulation import measure, sweep
    from hushmatch.lab.simulation.figures import regret_figure
    from hushmatch.lab.spreadsheet import write_csv
    from hushmatch.lab.worlds.load import load_world
    from hushmatch.lab.worlds.world import OffloadWorld

    loaded = [load_world(path, preferences) for path in worlds]
    offloading = isinstance(loaded[0], OffloadWorld)
    epsilons = numbers(epsilon, "--epsilon") or [2 if offloading else 1]
    if not all(0.001 <= e <= (100 if offloading else 1e9) for e in epsilons):
        raise typer.BadParameter(f"ε must be from 0.001 to {'100' if offloading else '1e9'}", param_hint="--epsilon")
    rounds = rounds or (100_000 if offloading else 10_000)
    cases = dict.fromkeys((name, e) for name in listed(policy) or ["default"] for e in epsilons)
    trials = [
        measure.Trial(loaded, name, e, rounds, seed + run, psi, supplier_epsilon, away)
        for name, e in cases
        for run in range(runs)
    ]
    if trace and len(cases) > 1:
        raise typer.BadParameter("a trace is of one policy at one ε", param_hint="--trace")
    for output, option in ((trace, "--trace"), (plot, "--plot")):
        if output and (
            not output.parent.is_dir() or output.resolve() in {p.resolve() for p in (*worlds, preferences) if p}
        ):
            raise typer.BadParameter("its folder must exist, and it must not be one of the inputs", param_hint=option)

    measured = []
    with progress("simulating", len(trials) * rounds * len(loaded)) as update:
        if trace or (len(trials) == 1 and not dask):
            run = trials[0].play(lambda played: update(advance=played))
            measured.append(measure.measure(trials[0], run))
            if trace:
                write_csv(trace, measure.trace(trials[0], run))
        if rest := trials[len(measured) :]:
            measured += sweep.sweep(rest, jobs or -1, dask, lambda trial: update(advance=rounds * len(loaded)))
    series = sweep.group(trials, measured)
    if plot:
        regret_figure(series, ", ".join(world.name for world in loaded)).draw(plot)
    results = [each.summary() for each in series]
    if as_json:
        about = {
            "kind": "offload" if offloading else "market",
            "worlds": [w.name for w in loaded],
            "rounds": rounds,
            "runs": runs,
            "seed": seed,
        }
        return print_json(about | (results[0] if len(results) == 1 else {}) | {"results": results})
    print(
        f"{'; '.join(world.describe() for world in loaded)}\n{rounds * len(loaded):,} rounds, {runs} "
        f"run{'s' * (runs > 1)}\n"
    )
    _print_results(results)


def _print_results(results: list[dict[str, Any]]) -> None:
    from hushmatch.lab.simulation.figures import cell_text

    names = [name for name in results[0] if any(row[name] is not None for row in results)]
    header = [name.replace("epsilon", "ε").replace("share_margin", "±95%").replace("_", " ") for name in names]
    print_table(header, [[cell_text(row[name]) for name in names] for row in results])
    print(
        "\nshare = (reward − random) / (limit − random), and regret is the reward lost against the "
        "limit, summed over rounds."
    )


@app.command()
def reproduce(
    paper: Annotated[str, typer.Argument(metavar="epco|dps-cb")],
    out: Annotated[Path, typer.Option(metavar="DIR", file_okay=False, help="Where the figures and the report go.")],
    rounds: RoundsOption = None,
    runs: Annotated[int | None, typer.Option(min=1, max=10_000, metavar="R")] = None,
    full: Annotated[bool, typer.Option("--full", help="Use the paper's sizes.")] = False,
    world: Annotated[
        Path | None, typer.Option(help="A world, log or Google trace folder. [default: a generated one]")
    ] = None,
    policy: Annotated[list[str] | None, typer.Option(help="Add a policy of your own, as module:Class.")] = None,
    seed: SeedOption = 0,
    jobs: JobsOption = None,
    dask: DaskOption = None,
    as_json: JsonOption = False,
) -> None:
    """Draw a paper's figures, with `default` added: PNG, CSV and one HTML report."""
    from hushmatch.lab.extras import require
    from hushmatch.lab.papers import PAPERS
    from hushmatch.lab.simulation import sweep
    from hushmatch.lab.simulation.figures import write_report
    from hushmatch.lab.worlds.load import load_world

    if not (chosen := PAPERS.get(paper.lower())):
        raise typer.BadParameter("the papers are epco and dps-cb")
    require("matplotlib", "lab")
    usual_rounds, usual_runs = chosen.full_sizes if full else chosen.sizes
    rounds, runs, own = rounds or usual_rounds, runs or usual_runs, listed(policy)
    played = load_world(world) if world else chosen.world(seed)
    trials = chosen.trials(played, rounds, runs, seed, own)
    out.mkdir(parents=True, exist_ok=True)
    with progress("simulating", len(trials)) as update:
        measured = sweep.sweep(
            trials, jobs or -1, dask, lambda t: update(advance=1, description=f"{t.policy} at ε = {t.epsilon:g}")
        )
    series = sweep.group(trials, measured)
    results = [each.summary() for each in series]
    notes = [
        f"World: {played.describe()}{'' if world else ', generated'}. {rounds:,} rounds, {runs} runs from seed {seed}.",
        "Bands are 95% confidence intervals of the mean over runs. Every figure shows expected values "
        "under the true means.",
        "Share is (reward − random) / (limit − random). The limit is the most that any ε-private choice "
        "of server can earn, "
        "or the task-optimal stable matching. A policy with no privacy can pass the first.",
    ]
    report = write_report(
        out, chosen.title, notes, results, chosen.figures({(s.policy, s.epsilon): s for s in series}, own)
    )
    if as_json:
        return print_json({"report": str(report), "rounds": rounds, "runs": runs, "results": results})
    _print_results(results)
    print(f"The figures are in {report}.")
