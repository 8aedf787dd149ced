"""Draws the README's picture: the shipped curves of the standard benchmarks, seed by seed."""

import json
import math

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from dopa.analysis import own_curves
from dopa.analysis.table import EVALUATION, TRAINING
from tests.support.runs import ROOT

PANELS = [
    ["sac_halfcheetah_100k", "ppo_halfcheetah_1m", "dqn_breakout_500k", "spr_boxing"],
    ["sac_hopper_100k", "ppo_hopper_1m", "dqn_freeway_500k", "der_freeway"],
    ["sac_walker2d_100k", "ppo_walker2d_1m", "dqn_space_invaders_500k", "der_road_runner"],
]


def draw_runs(axes, config, agent, colour):
    """Returns the runs' length."""
    record = json.loads((own_curves.FOLDER / f"{config}.json").read_text())
    is_training = "training" in record["measure"]
    for run in record["runs"]:
        returns = [
            math.nan if x is None else x for x in run[TRAINING if is_training else EVALUATION]
        ]
        (line,) = axes.plot(run["env_steps"], returns, color=colour, linewidth=1.2)
    line.set_label(f"dopa's {agent}")
    axes.set(title=record["game"], ylabel="Training return" if is_training else "Evaluation return")
    steps = run["env_steps"][-1]
    if not is_training:  # a curve's last point has too few episodes to compare
        scores = [run["score"] for run in record["runs"]]
        axes.plot([steps] * len(scores), scores, "D", c=colour, label="in 100 episodes")
    return steps


def draw_panel(axes, config, published):
    agent = config.partition("_")[0].upper()
    steps = draw_runs(axes, config, agent, "tab:blue")
    if agent == "DQN":
        draw_runs(axes, config.replace("dqn", "rainbow"), "Rainbow", "tab:orange")
    if published:
        mean, std, label = published["mean"], published.get("std"), published["source"]
        beside = 1.05 * steps  # or it would hide an equal score
        axes.errorbar(beside, mean, std, fmt="ko", capsize=4, label=f"{agent} of {label}")
    axes.set(xlabel="Steps", xlim=(0, None))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)


if __name__ == "__main__":
    scores = json.loads((own_curves.FOLDER.parent / "published_scores.json").read_text())
    figure = Figure(figsize=(3.2 * len(PANELS[0]), 2.8 * len(PANELS)), layout="constrained")
    for config, axes in figure.subplot_mosaic(PANELS).items():
        draw_panel(axes, config, scores.get(config))
        if config in PANELS[0] or config.startswith("der_"):  # the rest are as the panel above
            axes.legend(frameon=False, fontsize="x-small")
    figure.savefig(ROOT / "docs" / "images" / "benchmarks.png", dpi=100)
