"""The report's figures. Labels are users' text, so none is read as mathematics."""

import functools
import io
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from dopa.analysis import statistics
from dopa.analysis.comparison import Standings
from dopa.analysis.table import EVALUATION, TRAINING
from dopa.analysis.tables import Estimate

METRIC_NAMES = {TRAINING: "Training return", EVALUATION: "Evaluation return"}


def title_of(metric: str) -> str:
    return METRIC_NAMES.get(metric, metric)


def render(figure: Figure, kind: str) -> bytes:
    """As 'png', 'pdf' or 'svg'."""
    picture = io.BytesIO()
    with matplotlib.rc_context({"pdf.fonttype": 42}):  # publishers refuse the default, Type 3
        figure.savefig(picture, format=kind, dpi=130)
    return picture.getvalue()


class Plots:
    """An agent has one colour in every figure."""

    def __init__(self, agents: Sequence[str]) -> None:
        colormap: Any = matplotlib.colormaps["tab20"]
        colours = [*colormap.colors[::2], *colormap.colors[1::2]]
        self._colours = {agent: colours[index % len(colours)] for index, agent in enumerate(agents)}

    def curves(self, table: pd.DataFrame, metrics: list[str]) -> Figure:
        """One game's means over runs, with their confidence bands, as far as the own runs go."""
        firsts = table[table.is_published].env_steps.min() if table.is_published.any() else 0
        end = max(table[~table.is_published].env_steps.max(), firsts)
        figure, lines = Figure((2 + 4 * len(metrics), 4), layout="constrained"), {}
        panels = figure.subplots(1, len(metrics), sharey=True, squeeze=False)[0]
        for axes, metric in zip(panels, metrics, strict=True):
            own = table[table.metric == metric]
            limits = own.value.min(), own.value.max()
            for agent, rows in own.groupby("agent", sort=False):
                groups = [points for _, points in rows.groupby("iteration")]
                steps = np.array([points.env_steps.mean() for points in groups])
                shown = np.searchsorted(steps, end) + 1
                mean, *band = np.transpose(
                    [statistics.mean_within(points.value, limits) for points in groups[:shown]]
                )
                runs = len(rows.drop_duplicates(["path", "run"]))
                label = f"{agent}, {runs} run{'s' * (runs > 1)}"
                dashes = "--" if rows.is_published.any() else "-"
                lines[label] = self._line(axes, str(agent), steps[:shown], mean, band, dashes)
            axes.set_ylabel(title_of(metric), parse_math=False)
            axes.set(xlabel="Agent steps", xlim=(0, 1.03 * end))
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        return _with_legend(figure, lines)

    def aggregates(self, estimates: dict[str, dict[str, Estimate]]) -> Figure:
        """`estimates` is by statistic, and then by agent."""
        agents = list(next(iter(estimates.values())))
        figure = Figure((10, 1 + 0.4 * len(agents)), layout="constrained")
        for axes, (name, by_agent) in zip(
            figure.subplots(1, len(estimates), sharey=True, squeeze=False)[0],
            estimates.items(),
            strict=True,
        ):
            for row, (agent, (value, low, high)) in enumerate(by_agent.items()):
                axes.plot([low, high], [row, row], color=self._colours[agent], lw=8, alpha=0.4)
                axes.plot(value, row, "o", color=self._colours[agent])
            axes.set_yticks(range(len(agents)), map(_wrap, agents), parse_math=False)
            axes.set(title=name, ylim=(len(agents) - 0.5, -0.5))
            axes.grid(axis="x", alpha=0.3)
            axes.locator_params("x", nbins=4)
        return _with_legend(figure, {})

    def profiles(self, standings: Standings) -> Figure:
        pooled = np.concatenate([game for games in standings.scores.values() for game in games])
        low, high = np.quantile(pooled, [0.02, 0.95])
        margin = 0.05 * (high - low) or 0.1
        thresholds = np.linspace(min(low - margin, 0), high + margin, 101)
        profile = functools.partial(statistics.performance_profile, thresholds=thresholds)
        figure, lines = Figure((10, 4), layout="constrained"), {}
        axes = figure.add_subplot(xlabel="Human-normalised score", ylabel="Share of runs above")
        for agent, scores in standings.scores.items():
            band = statistics.bootstrap_interval(profile, scores)
            lines[agent] = self._line(axes, agent, thresholds, profile(scores), band, "-")
        return _with_legend(figure, lines)

    def _line(self, axes: Any, agent: str, x: Any, y: Any, band: Any, dashes: str) -> Any:
        colour = self._colours[agent]
        axes.fill_between(x, *band, color=colour, alpha=0.15, linewidth=0)
        axes.grid(alpha=0.3)
        return axes.plot(x, y, dashes, color=colour, marker="." if len(x) < 30 else "")[0]


def _wrap(label: str) -> str:
    return textwrap.fill(label, 56)


def _with_legend(figure: Figure, lines: dict[str, Any]) -> Figure:
    if lines:
        rows = sum(_wrap(label).count("\n") + 1 for label in lines)
        figure.set_figheight(
            figure.get_figheight() + (0.13 if figure.get_figwidth() > 8 else 0.22) * rows
        )
        blanks = [" "] * len(lines)  # a legend drops labels that start with an underscore
        legend = figure.legend(
            lines.values(),
            blanks,
            loc="outside lower center",
            ncols=1 + (figure.get_figwidth() > 8),
            frameon=False,
        )
        for text, label in zip(legend.get_texts(), lines, strict=True):
            text.set(text=_wrap(label), parse_math=False)
    return figure
