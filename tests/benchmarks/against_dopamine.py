"""Plots the training returns of an Atari run against Dopamine's five published runs.

The exit status is 1 if an iteration is more than three of their standard deviations below their
mean.
"""

import argparse
import sys
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import dopa
from dopa.analysis.table import TRAINING
from tests.support.runs import read_lines

PUBLISHED_AS = {"DQNAgent": "DQN (Adam + MSE in JAX)", "QuantileAgent": "Quantile (JAX)"}
WINDOW = 20  # episodes


def compare(ours, theirs):
    table = theirs.groupby("iteration").value.agg(["mean", "std", "min", "max"])
    table.insert(0, "dopa", ours.set_index("iteration").value)
    return table.assign(deviations=(table.dopa - table["mean"]) / table["std"])


def draw(path, title, table, ends, episodes):
    axes = Figure(figsize=(7, 3.8), layout="constrained").subplots()
    # An iteration's return is a mean over all its steps, so it is drawn across them.
    edges = [0, *ends]
    mean, spread = table["mean"], table["std"]
    axes.stairs(mean + spread, edges, baseline=mean - spread, fill=True, color="C1", alpha=0.2)
    label = "Dopamine's five runs, mean and SD"
    axes.stairs(mean, edges, baseline=None, color="C1", linewidth=2, label=label)
    axes.stairs(table.dopa, edges, baseline=None, color="C0", lw=2, label="dopa, by iteration")
    recent = episodes["return"].rolling(WINDOW, center=True).mean()
    axes.plot(episodes.env_steps, recent, "C0", alpha=0.35, label=f"dopa, {WINDOW} episodes' mean")
    axes.set(title=title, xlabel="Agent steps", ylabel="Training return")
    axes.use_sticky_edges = False
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.legend()
    axes.figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(
        "python -m tests.benchmarks.against_dopamine", description=__doc__
    )
    parser.add_argument("run", type=Path, help="the folder of a run of dqn.gin or quantile.gin")
    parser.add_argument("--data_dir", help="holds Dopamine's curves, which are else downloaded")
    parser.add_argument("--output", type=Path, default=Path("against_dopamine.png"))
    flags = parser.parse_args()

    ours = dopa.read_experiment(flags.run).query(f"metric == '{TRAINING}'")
    theirs = dopa.load_baselines(ours.game.iloc[0], flags.data_dir, sources=["legacy"])
    theirs = theirs[theirs.agent == PUBLISHED_AS[ours.agent.iloc[0]]]
    theirs = theirs[theirs.iteration.isin(ours.iteration)]
    episodes = pd.DataFrame(read_lines(flags.run / "episodes.jsonl")).query("phase == 'train'")
    table = compare(ours, theirs)
    title = f"{ours.agent.iloc[0]} on {ours.game.iloc[0]}"
    draw(flags.output, title, table, ours.env_steps, episodes)
    print(table.round(2).to_string())
    sys.exit(int((table.deviations < -3).any()))


if __name__ == "__main__":
    main()
