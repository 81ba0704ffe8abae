"""Commands for researchers, and for operators who want to know what an ε will cost."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from hushmatch.cli.terminal import JsonOption, listed, numbers, print_json, print_table, progress
lazy from hushmatch.lab.extras import require
lazy from hushmatch.lab.papers import PAPERS
lazy from hushmatch.lab.simulation import measure, sweep
lazy from hushmatch.lab.simulation.figures import cell_text, regret_figure, write_report
lazy from hushmatch.lab.simulation.fleet_run import DAILY_BUDGET, Fleet
lazy from hushmatch.lab.spreadsheet import write_csv
lazy from hushmatch.lab.worlds.load import load_world
lazy from hushmatch.lab.worlds.tracks import read_tracks
lazy from hushmatch.lab.worlds.world import OffloadWorld

app = typer.Typer()

MAX_ROUNDS = 20_000_000
RoundsOption = Annotated[int | None, typer.Option(min=1, max=MAX_ROUNDS, metavar="N", help="Rounds of each world.")]
SeedOption = Annotated[int, typer.Option(min=0, metavar="S", help="Run r uses seed S + r.")]
JobsOption = Annotated[int | None, typer.Option(min=1, help="Processes to use. [default: all cores]")]
DaskOption = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's cluster.")]


class Route(StrEnum):
    direct = "direct"
    hub = "hub"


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
    tracks: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Follow a fleet: a CSV of time, device and context.")
    ] = None,
    route: Annotated[Route | None, typer.Option(help="The fleet's. [default: direct]")] = None,
    daily_budget: Annotated[
        float | None, typer.Option(min=0, metavar="B", help="Each device's, or inf. [default: 9]")
    ] = None,
    trace: Annotated[
        Path | None, typer.Option(metavar="OUT.csv", dir_okay=False, help="Write every choice of the first run.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(metavar="OUT.png", dir_okay=False, help="Draw regret over time.")] = None,
    jobs: JobsOption = None,
    dask: DaskOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run policies on worlds or on your own logs. By default, for 100,000 requests or 10,000 trading rounds."""
    if tracks:
        unused = {"--rounds": rounds, "--runs": runs > 1, "--preferences": preferences, "--away": away}
        _refuse(unused | {"--plot": plot, "--jobs": jobs, "--dask": dask}, "it does not apply with --tracks")
    else:
        _refuse({"--route": route, "--daily-budget": daily_budget is not None}, "it applies only with --tracks")
    for output, option in ((trace, "--trace"), (plot, "--plot")):
        if output and (
            not output.parent.is_dir() or output.resolve() in {p.resolve() for p in (*worlds, preferences, tracks) if p}
        ):
            raise typer.BadParameter("its folder must exist, and it must not be one of the inputs", param_hint=option)
    loaded = [load_world(path, preferences) for path in worlds]
    offloading = isinstance(loaded[0], OffloadWorld)
    epsilons = numbers(epsilon, "--epsilon") or [2 if offloading else 1]
    if not all(0.001 <= e <= (100 if offloading else 1e9) for e in epsilons):
        raise typer.BadParameter(f"ε must be from 0.001 to {'100' if offloading else '1e9'}", param_hint="--epsilon")
    cases = dict.fromkeys((name, e) for name in listed(policy) or ["default"] for e in epsilons)
    if tracks:
        if len(loaded) > 1 or len(cases) > 1 or not isinstance(loaded[0], OffloadWorld):
            raise typer.BadParameter("tracks take one offloading world, one policy and one ε", param_hint="--tracks")
        budget = DAILY_BUDGET if daily_budget is None else daily_budget
        [(name, e)] = cases
        fleet = Fleet(loaded[0], read_tracks(tracks), route != Route.hub, seed, budget, psi, e, supplier_epsilon, name)
        return _follow(fleet, trace, as_json)
    rounds = rounds or (100_000 if offloading else 10_000)
    trials = [
        measure.Trial(loaded, name, e, rounds, seed + run, psi, supplier_epsilon, away)
        for name, e in cases
        for run in range(runs)
    ]
    if trace and len(cases) > 1:
        raise typer.BadParameter("a trace is of one policy at one ε", param_hint="--trace")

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


def _refuse(given: dict[str, object], reason: str) -> None:
    for option, value in given.items():
        if value:
            raise typer.BadParameter(reason, param_hint=option)


def _follow(fleet: Fleet, trace: Path | None, as_json: bool) -> None:

    world, tracks = fleet.world, fleet.tracks
    with progress("simulating", len(tracks.devices)) as update:
        run = fleet.play(lambda played: update(advance=played))
    if trace:
        write_csv(trace, run.trace())
    result: dict[str, object] = {"route": "direct" if fleet.direct else "hub", **run.summary()}
    if as_json:
        about = {
            "kind": "offload",
            "worlds": [world.name],
            "rounds": len(tracks.devices),
            "runs": 1,
            "seed": fleet.seed,
        }
        devices = {"tracks": tracks.name, "devices": tracks.device_count, "daily_budget": fleet.daily_budget}
        result = {"policy": fleet.policy, "epsilon": fleet.epsilon} | result
        return print_json(about | devices | result | {"results": [result]})
    print(f"{world.describe()}\n{tracks.describe()}\n")
    header = [name.replace("epsilon", "ε").replace("_", " ") for name in result]
    print_table(header, [[cell_text(value) for value in result.values()]])
    print("\nA share is (reward − random) / (perfect − random). ε spent is the most that any device spent.")


def _print_results(results: list[dict[str, Any]]) -> None:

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
