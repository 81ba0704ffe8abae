"""Figures with confidence bands, each written as a picture and as the numbers behind it."""

import base64
import html
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hushmatch.lab.extras import require
from hushmatch.lab.simulation.sweep import Series
from hushmatch.lab.spreadsheet import write_csv
from hushmatch.mechanisms.channel_design import Array

# These are Okabe and Ito's colours.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]
DASHES = ["-", "--", ":", "-."]


@dataclass(frozen=True)
class Line:
    label: str
    x: Array
    y: Array
    margin: Array
    colour: int
    dash: int = 0

    @classmethod
    def of(cls, label: str, series: Series, curve: str, colour: int, dash: int = 0) -> Line:
        return cls(label, series.runs[0].at, *series.band(lambda run: run.curves[curve]), colour, dash)


@dataclass(frozen=True)
class Panel:
    title: str
    x_label: str
    y_label: str
    lines: Sequence[Line]
    log_x: bool = False


@dataclass(frozen=True)
class Figure:
    name: str
    title: str
    panels: Sequence[Panel]

    def draw(self, path: Path) -> None:
        columns = min(2, len(self.panels))
        rows = math.ceil(len(self.panels) / columns)
        figure = new_figure(max(8, 5.6 * columns), 3.9 * rows + 1)
        for number, panel in enumerate(self.panels, 1):
            axes = figure.add_subplot(
                rows, columns, number, title=panel.title, xlabel=panel.x_label, ylabel=panel.y_label
            )
            for line in panel.lines:
                colour, marker = COLOURS[line.colour % len(COLOURS)], "o" if len(line.x) < 15 else ""
                label = line.label.replace("$", r"\$")
                axes.plot(
                    line.x, line.y, color=colour, linestyle=DASHES[line.dash % len(DASHES)], marker=marker, label=label
                )
                axes.fill_between(
                    line.x, line.y - line.margin, line.y + line.margin, color=colour, alpha=0.15, linewidth=0
                )
            if all(line.y.min() >= 0 for line in panel.lines):
                axes.set_ylim(bottom=max(0, axes.get_ylim()[0]))
            axes.set_xscale("log" if panel.log_x else "linear")
            axes.grid(alpha=0.25)
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
        figure.suptitle(self.title.replace("$", r"\$"))
        figure.savefig(path, dpi=110)

    def write(self, folder: Path) -> None:
        self.draw(folder / f"{self.name}.png")
        rows = [
            [panel.title, line.label, *(float(f"{value:.6g}") for value in (x, y, y - margin, y + margin))]
            for panel in self.panels
            for line in panel.lines
            for x, y, margin in np.column_stack([line.x, line.y, line.margin]).tolist()
        ]
        write_csv(folder / f"{self.name}.csv", [["panel", "series", "x", "mean", "low", "high"], *rows])


def regret_figure(series: Sequence[Series], title: str) -> Figure:
    policies, epsilons = (
        list(dict.fromkeys(values)) for values in zip(*((s.policy, s.epsilon) for s in series), strict=True)
    )
    lines = [
        Line(
            f"{s.policy}, ε = {s.epsilon:g}",
            s.runs[0].at,
            *s.band(lambda run: run.curves["limit"] - run.curves["reward"]),
            *(
                (policies.index(s.policy), epsilons.index(s.epsilon))
                if len(policies) > 1
                else (epsilons.index(s.epsilon), 0)
            ),
        )
        for s in series
    ]
    return Figure("regret", title, [Panel("", "rounds", "reward lost against the limit", lines)])


def new_figure(width: float, height: float) -> Any:
    return require("matplotlib.figure", "lab").Figure(figsize=(width, height), layout="constrained")


def cell_text(value: object) -> str:
    if isinstance(value, float):
        return (
            "unbounded"
            if math.isinf(value)
            else "n/a"
            if math.isnan(value)
            else f"{value:,.0f}"
            if abs(value) >= 1000
            else f"{value:.3g}"
        )
    return "" if value is None else str(value)


def write_report(
    folder: Path, title: str, notes: Sequence[str], table: Sequence[Mapping[str, Any]], figures: Sequence[Figure]
) -> Path:
    """Every figure as PNG and CSV, the table as CSV, and one page that holds them all."""
    write_csv(folder / "summary.csv", [list(table[0]), *(list(row.values()) for row in table)])
    parts = [f"<h1>{html.escape(title)}</h1>", *(f"<p>{html.escape(note)}</p>" for note in notes), "<table><tr>"]
    parts += [f"<th>{html.escape(name.replace('_', ' '))}</th>" for name in table[0]]
    for row in table:
        parts += ["</tr><tr>", *(f"<td>{html.escape(cell_text(value))}</td>" for value in row.values())]
    parts.append("</tr></table>")
    for figure in figures:
        figure.write(folder)
        picture = base64.b64encode((folder / f"{figure.name}.png").read_bytes()).decode()
        parts.append(f'<img alt="{html.escape(figure.title)}" src="data:image/png;base64,{picture}">')
    style = (
        "body{font:15px/1.5 system-ui,sans-serif;max-width:72rem;margin:2rem auto;padding:0 1rem}"
        "img{max-width:100%;margin-top:2rem}table{border-collapse:collapse}"
        "td,th{padding:.15rem .6rem;text-align:right;border-bottom:1px solid #ddd}"
    )
    head = f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{html.escape(title)}</title>'
    head += f"<style>{style}</style>"
    (path := folder / "report.html").write_text(head + "\n".join(parts) + "</html>\n", "utf-8")
    return path
