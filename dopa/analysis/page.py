"""The report: one self-contained HTML page, and its figures as files."""

import base64
import math
import re
from collections.abc import Iterable, Iterator
from html import escape
from pathlib import Path

from dopa.analysis import statistics
from dopa.analysis.comparison import Comparison, Standings
from dopa.analysis.plots import METRIC_NAMES, Estimate, Plots
from dopa.errors import DopaError
from dopa.files import write_atomically

_AGGREGATES = {
    "IQM": statistics.interquartile_mean,
    "Median": statistics.median,
    "Optimality gap": statistics.optimality_gap,
}
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>dopa report</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
img { width: 100% }
table { border-collapse: collapse; width: 100%; margin: 1rem 0; font-size: 0.9rem }
th, td { text-align: left; padding: 0.25rem 0.75rem 0.25rem 0; border-bottom: 1px solid #ddd }
.warning { background: #fff4e0; border-left: 4px solid #e08a00; padding: 0.5rem 1rem;
           white-space: pre-wrap }
</style>
<h1>dopa report</h1>
"""


class Page:
    def __init__(self, comparison: Comparison) -> None:
        self._table = comparison.table
        self._plots = Plots(list(self._table.agent.unique()))
        self._figures: dict[str, bytes] = {}
        standings = {metric: comparison.standings(metric) for metric in METRIC_NAMES}
        parts = [f'<p class="warning">{escape(text)}</p>' for text in comparison.warnings]
        for metric, each in standings.items():
            parts += self._across_games(METRIC_NAMES[metric], each) if each else []
        self._html = "\n".join([_HEAD, *parts, *self._curves(), *self._runs(), "</html>\n"])

    def write(self, folder: Path) -> Path:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for name, content in self._figures.items():
                write_atomically(folder / name, content)
            write_atomically(folder / "report.html", self._html.encode(errors="replace"))
        except OSError as error:
            raise DopaError(
                f"Cannot write in {folder}: {error.strerror}. Choose another --output_dir."
            ) from None
        return folder / "report.html"

    def _across_games(self, metric_name: str, standings: Standings) -> Iterator[str]:
        games, agents = standings.games, standings.scores
        estimates = {name: _estimates(name, standings) for name in _AGGREGATES}
        yield f"<h2>{metric_name} across games</h2>"
        yield (
            f"<p>Human-normalised scores (0 is random play, 1 is human) of the iteration that ends "
            f"nearest to step {standings.env_steps:,}, on {escape(', '.join(games))}. Intervals "
            "are 95%, by a stratified bootstrap over runs, and tend to be too narrow with few "
            "runs. A lower optimality gap is better.</p>"
        )
        yield self._figure(f"{metric_name} aggregates", self._plots.aggregates(estimates))
        yield _table(
            ["Agent", "Runs", *estimates],
            (
                [agent, sum(map(len, scores)), *(_describe(e[agent]) for e in estimates.values())]
                for agent, scores in agents.items()
            ),
        )
        yield self._figure(f"{metric_name} profiles", self._plots.profiles(standings))

    def _curves(self) -> Iterator[str]:
        yield "<h2>Curves</h2>"
        yield (
            "<p>Means over runs, with 95% Student intervals where there are two or more. Dashed "
            "lines are published: the training returns of Dopamine's authors, or dopa's own.</p>"
        )
        for game, table in self._table.groupby("game"):
            yield f"<h3>{escape(str(game))}</h3>"
            yield self._figure(f"Curves {game}", self._plots.curves(table))

    def _runs(self) -> Iterator[str]:
        own = self._table[~self._table.is_published]
        ends = own.groupby(["game", "agent", "run", "path"]).env_steps.max()
        yield "<h2>Runs</h2>"
        rows = zip(ends.index, ends, strict=True)
        yield _table(
            ["Game", "Agent", "Run", "Steps", "Path"],
            ([game, agent, run, f"{steps:,.0f}", path] for (game, agent, run, path), steps in rows),
        )

    def _figure(self, title: str, png: bytes) -> str:
        name = re.sub(r"[^a-z0-9]+", "_", title.lower())[:100]
        while f"{name}.png" in self._figures:
            name += "_"
        self._figures[f"{name}.png"] = png
        data = base64.b64encode(png).decode()
        return f'<img alt="{escape(title)}" src="data:image/png;base64,{data}">'


def _estimates(name: str, standings: Standings) -> dict[str, Estimate]:
    estimates = {}
    for agent, scores in standings.scores.items():
        low, high = statistics.bootstrap_interval(_AGGREGATES[name], scores)
        if min(map(len, scores)) < 2:  # resampling one run would pass for certainty
            low = high = math.nan
        estimates[agent] = float(_AGGREGATES[name](scores)), low, high
    return estimates


def _describe(estimate: Estimate) -> str:
    value, low, high = estimate
    interval = "too few runs" if math.isnan(low) else f"{low:.3f} to {high:.3f}"
    return f"{value:.3f} ({interval})"


def _table(header: list[str], rows: Iterable[Iterable[object]]) -> str:
    def line(tag: str, cells: Iterable[object]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(str(cell))}</{tag}>' for cell in cells)}</tr>"

    return "\n".join(["<table>", line("th", header), *(line("td", r) for r in rows), "</table>"])
