"""Copies finished runs of the learning benchmark into baselines_data/: curves, and some policies.

A run's seed replaces that seed in its config's file.
"""

import argparse
import json
import shutil
from pathlib import Path

import dopa
from dopa.analysis import own_curves
from dopa.analysis.table import EVALUATION, TRAINING
from tests.support.runs import read_lines

POLICIES = {  # always of seed 0, rather than of the best
    "dqn_cartpole": "cartpole",
    "ppo_lunarlander": "lunarlander",
    "sac_pendulum": "pendulum",
    "sac_bipedalwalker": "bipedalwalker",
    "pong_cpu": "pong",
    "ppo_backward_montezuma": "montezuma",
    "bc_pitfall": "pitfall",
}


def publish(folder, commit):
    config, table = folder.parent.name, dopa.read_experiment(folder)
    seed, lines = int(table.run[0]), read_lines(folder / "metrics.jsonl")
    path = own_curves.FOLDER / f"{config}.json"
    others = json.loads(path.read_text())["runs"] if path.exists() else []
    measure, score, _ = json.loads((folder / "score.json").read_text()).values()
    run = {
        "seed": seed,
        "score": float(f"{score:.6g}"),
        "commit": commit,
        "command": f"python -m dopa.train --gin_files={config}.gin "
        f"--gin_bindings=Runner.seed={seed} --base_dir=runs/{config}/seed_{seed}",
        "env_steps": [line["env_steps"] for line in lines],
    }
    for metric in TRAINING, EVALUATION:
        run[metric] = [line[metric] and float(f"{line[metric]:.6g}") for line in lines]
    runs = sorted(
        [run, *(each for each in others if each["seed"] != seed)], key=lambda x: x["seed"]
    )
    head = dict(zip(("format", "version"), own_curves.FORMAT, strict=True))
    head |= {"game": table.game[0], "measure": measure}
    head |= {"protocols": dict(table.groupby("metric").protocol.first())}
    text = json.dumps(head | {"runs": runs}).replace('{"seed"', '\n{"seed"')  # a line to a run
    path.write_text(text.replace(" \n", "\n") + "\n")
    if config in POLICIES and seed == 0:
        policy = own_curves.FOLDER.parent / "policies" / POLICIES[config]
        shutil.rmtree(policy, ignore_errors=True)
        shutil.copytree(folder / "policy", policy)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m tests.benchmarks.publish", description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, help="folders such as DIR/CONFIG/seed_0")
    parser.add_argument("--commit", required=True, help="that trained them")
    flags = parser.parse_args()
    for each in flags.runs:
        publish(each, flags.commit)
