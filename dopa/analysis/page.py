"""The report: one self-contained HTML page, and its figures and tables as files."""

import base64
import re
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

from matplotlib.figure import Figure

from dopa.analysis import statistics
from dopa.analysis.comparison import Comparison, Standings
from dopa.analysis.final_scores import FinalScores, estimate
from dopa.analysis.plots import Plots, render, title_of
from dopa.analysis.table import RETURNS
from dopa.analysis.tables import Cell, Table
from dopa.errors import DopaError
from dopa.files import write_atomically

_AGGREGATES = {
    "IQM": statistics.interquartile_mean,
    "Median": statistics.median,
    "Optimality gap": statistics.optimality_gap,
}
_INTERVALS = (
    "Intervals are Student's, at 95%, for two or more runs. They stop at the lowest and the "
    "highest value that any run had in that environment."
)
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
    def __init__(self, comparison: Comparison, formats: Sequence[str] = ()) -> None:
        """`formats` are those of the figures' files, beside PNG."""
        self._table, self._formats = comparison.table, formats
        self._plots = Plots(list(self._table.agent.unique()))
        self._files: dict[str, bytes] = {}
        found = set(self._table.metric[~self._table.is_published])
        metrics = [*(x for x in RETURNS if x in found), *sorted(found.difference(RETURNS))]
        sections: list[str] = []
        for metric in metrics:
            standings = comparison.standings(metric) if metric in RETURNS else None
            sections += self._across_games(title_of(metric), standings) if standings else []
            sections += self._final_scores(metric, comparison.final_scores(metric), standings)
        warnings = [f'<p class="warning">{escape(text)}</p>' for text in comparison.warnings]
        parts = _HEAD, *warnings, *sections, *self._curves(), *self._runs(), "</html>\n"
        self._html = "\n".join(parts)

    def write(self, folder: Path) -> Path:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for name, content in self._files.items():
                write_atomically(folder / name, content)
            write_atomically(folder / "report.html", self._html.encode(errors="replace"))
        except OSError as error:
            raise DopaError(
                f"Cannot write in {folder}: {error.strerror}. Choose another --output_dir."
            ) from None
        return folder / "report.html"

    def _across_games(self, metric_name: str, standings: Standings) -> Iterator[str]:
        games, agents = standings.games, standings.scores
        estimates = {
            name: {agent: estimate(statistic, scores) for agent, scores in agents.items()}
            for name, statistic in _AGGREGATES.items()
        }
        yield f"<h2>{metric_name} across games</h2>"
        yield (
            f"<p>Human-normalised scores (0 is random play, 1 is human) of the iteration that ends "
            f"nearest to step {standings.env_steps:,}, on {escape(', '.join(games))}. Intervals "
            "are 95%, by a stratified bootstrap over runs, and tend to be too narrow with few "
            "runs. A lower optimality gap is better.</p>"
        )
        yield self._figure(f"{metric_name} aggregates", self._plots.aggregates(estimates))
        rows: list[list[Cell]] = [
            [agent, sum(map(len, scores)), *(each[agent] for each in estimates.values())]
            for agent, scores in agents.items()
        ]
        table = Table(["Agent", "Runs", *estimates], rows, decimals=3)
        yield self._tabulate(f"{metric_name} across games", table)
        yield self._figure(f"{metric_name} profiles", self._plots.profiles(standings))

    def _final_scores(
        self, metric: str, finals: FinalScores, standings: Standings | None
    ) -> Iterator[str]:
        title, games = title_of(metric), finals.shared_games
        yield f"<h2>{escape(title)} at the end</h2>"
        yield f"<p>At the step where each environment's shortest run ends. {_INTERVALS}</p>"
        yield self._tabulate(f"{title} final", finals.by_game())
        if len(games) > 1 and not (standings and standings.games == games):
            yield (
                f"<p>The mean of the middle half of the runs (IQM), on {escape(', '.join(games))}. "
                "In each, 0 is the lowest value of any run and iteration here, and 1 the highest. "
                "Intervals are 95%, by a stratified bootstrap over runs.</p>"
            )
            means = finals.interquartile_means()
            yield self._figure(f"{title} IQM", self._plots.aggregates({"IQM": means}))
            table = Table(["Agent", "IQM"], [[*row] for row in means.items()], decimals=3)
            yield self._tabulate(f"{title} IQM", table)
        if improvements := finals.improvements():
            yield (
                "<p>The probability of improvement: that a run of X ends higher than one of Y, in "
                "an environment that both played. Intervals are 95%, by a stratified bootstrap, "
                "and tend to be too narrow with few runs.</p>"
            )
            yield self._tabulate(f"{title} improvement", improvements)

    def _curves(self) -> Iterator[str]:
        yield "<h2>Curves</h2>"
        yield (
            f"<p>Means over runs. {_INTERVALS} Dashed lines are published: the training returns "
            "of Dopamine's authors, or dopa's own.</p>"
        )
        for game, table in self._table.groupby("game"):
            yield f"<h3>{escape(str(game))}</h3>"
            if returns := [metric for metric in RETURNS if (table.metric == metric).any()]:
                yield self._figure(f"Curves {game}", self._plots.curves(table, returns))
            for metric in sorted(set(table.metric).difference(RETURNS)):
                yield self._figure(f"Curves {game} {metric}", self._plots.curves(table, [metric]))

    def _runs(self) -> Iterator[str]:
        own = self._table[~self._table.is_published]
        ends = own.groupby(["game", "agent", "run", "path"]).env_steps.max()
        yield "<h2>Runs</h2>"
        rows: list[list[Cell]] = [
            [game, agent, str(run), round(steps), path]
            for (game, agent, run, path), steps in zip(ends.index, ends, strict=True)
        ]
        yield Table(["Game", "Agent", "Run", "Steps", "Path"], rows).to_html()

    def _figure(self, title: str, figure: Figure) -> str:
        stem = self._free_stem(title, "png")
        for kind in {"png", *self._formats}:
            self._files[f"{stem}.{kind}"] = render(figure, kind)
        data = base64.b64encode(self._files[f"{stem}.png"]).decode()
        width = f"max-width: {figure.get_figwidth() / 10:.0%}"
        return f'<img alt="{escape(title)}" style="{width}" src="data:image/png;base64,{data}">'

    def _tabulate(self, title: str, table: Table) -> str:
        stem = self._free_stem(title, "csv")
        texts = {"csv": table.to_csv(), "md": table.to_markdown(), "tex": table.to_latex()}
        self._files |= {f"{stem}.{kind}": x.encode(errors="replace") for kind, x in texts.items()}
        return table.to_html()

    def _free_stem(self, title: str, kind: str) -> str:
        stem = re.sub(r"[^a-z0-9]+", "_", title.lower())[:100]
        while f"{stem}.{kind}" in self._files:
            stem += "_"
        return stem
