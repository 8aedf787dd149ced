"""Trains named configs over seeds and prints what their final policies score.

A score is the median over seeds of a measure in `scoring.py`, for most configs the mean return in
100 episodes. The exit status is 1 if a config misses its target or its step limit.
"""

import argparse
import json
import os
import queue
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

EVALUATION_SEED_OFFSET = 1_000_000  # other episodes than those the run itself was evaluated on


class Rival(NamedTuple):
    """A target that is a share of another config's median."""

    config: str
    share: float = 1.0


# config: (score to reach, steps allowed). A config that is only a rival has no score to reach.
TARGETS = {
    "dqn_cartpole": (475, 100_000),
    "dqn_acrobot": (-100, 100_000),
    "dqn_taxi": (7, 300_000),
    "sac_pendulum": (-200, 20_000),
    "ppo_cartpole": (475, 100_000),
    "ppo_pendulum": (-250, 200_000),
    "c51_cartpole": (450, 100_000),
    "rainbow_cartpole": (450, 100_000),
    "full_rainbow_cartpole": (450, 100_000),
    "quantile_cartpole": (450, 100_000),
    "implicit_quantile_cartpole": (450, 100_000),
    "pqn_cartpole": (475, 500_000),
    "ppo_cartpole_fused": (475, 100_000),
    "pqn_cartpole_fused": (475, 500_000),
    "rainbow_acrobot": (-90, 100_000),
    "dqn_mountaincar": (-130, 200_000),
    "dqn_lunarlander": (200, 300_000),
    "pqn_minatar": (15, 3_000_000),
    "a2c_cartpole": (475, 500_000),
    "acktr_cartpole": (475, 200_000),
    "ppo_lunarlander": (200, 1_000_000),
    "ppo_reacher": (-6, 1_000_000),
    "ppo_hopper": (2000, 1_000_000),
    "sac_bipedalwalker": (280, 500_000),
    "tqc_pendulum": (-200, 15_000),
    "crossq_pendulum": (-200, 15_000),
    "ppo_minigrid": (0.9, 500_000),
    "ppo_minigrid_memory": (0.85, 3_000_000),
    "ppo_miniworld": (0.8, 500_000),
    "es_cartpole": (475, 1_000_000),
    "es_cartpole_fused": (475, 1_000_000),
    "es_mountaincar": (-130, 10_000_000),
    "ppo_multiroom": (0.1, 1_010_000),
    "ppo_backward_minigrid": (0.9, 1_000_000),
    "ppo_backward_montezuma": (0.9, 301_000),
    "ppo_rnd_montezuma": (0.01, 1_510_000),  # takes the key at all
    "bc_pitfall": (1, 5_200),
    "gail_cartpole": (0.9, 500_000),
    "gail_pendulum": (0.9, 500_000),
    "gail_acrobot": (0.9, 500_000),
    "bc_cartpole": (0.9, 10_000),
    "dqn_maze": (0.1, 200_000),
    "dqn_cts_maze": (0.8, 200_000),
    "dqn_pixelcnn_maze": (0.8, 200_000),
    "dqn_rnd_maze": (0.8, 200_000),
    "dqn_tictactoe": (0.85, 500_000),
    "apex_cartpole": (450, 200_000),
    "impala_cartpole": (450, 500_000),
    "r2d2_cartpole_no_velocity": (400, 200_000),
    "dqn_cartpole_no_velocity": (100, 100_000),
    "btr_minatar": (15, 1_000_000),
    "bbf_minatar": (Rival("full_rainbow_minatar"), 101_000),
    "full_rainbow_minatar": (None, 101_000),
    "spr_minatar": (4, 101_000),
    "dqn_experts_minatar": (4, 101_000),
    "dqn_redo_cartpole": (Rival("dqn_dormant_cartpole", 0.5), 20_000),
    "dqn_dormant_cartpole": (None, 20_000),
    "sac_pixels_pendulum": (-400, 20_000),
    "ppo_cale_kung_fu": (500, 101_000),
    "td3_pendulum": (-200, 20_000),
    "droq_pendulum": (-200, 4_000),
    "simba_v2_pendulum": (-200, 10_000),
    "td3_halfcheetah_100k": (4500, 100_000),
    "simba_v2_halfcheetah": (Rival("sac_halfcheetah_50k"), 50_000),
    "sac_halfcheetah_50k": (None, 50_000),
    "dqn_her_bitflip": (0.9, 51_000),
    "dqn_bitflip": (0.1, 51_000),
    "tqc_her_fetchreach": (0.95, 20_000),
    "iql_pendulum_mixed": (Rival("bc_pendulum_mixed"), 20_000),
    "td3_bc_pendulum_mixed": (Rival("bc_pendulum_mixed"), 20_000),
    "bc_pendulum_mixed": (None, 21_000),
    "cql_cartpole_mixed": (Rival("bc_cartpole_mixed"), 20_000),
    "bc_cartpole_mixed": (None, 21_000),
    "sac_dmc_cartpole": (750, 12_500),
    "pqn_gymnax_breakout": (30, 3_000_000),
    "ppo_simple_spread": (1 / 3, 510_000),
    "sac_halfcheetah_100k": (5418, 100_000),  # these six: the published mean less its deviation
    "sac_hopper_100k": (715, 100_000),
    "sac_walker2d_100k": (436, 100_000),
    "ppo_halfcheetah_1m": (1397, 1_002_000),
    "ppo_hopper_1m": (2111, 1_002_000),
    "ppo_walker2d_1m": (1716, 1_002_000),
    "dqn_breakout_500k": (8, 500_000),  # DQN's: MinAtar's published means
    "dqn_freeway_500k": (34, 500_000),
    "dqn_space_invaders_500k": (27, 500_000),
    "rainbow_breakout_500k": (Rival("dqn_breakout_500k"), 501_000),
    "rainbow_freeway_500k": (Rival("dqn_freeway_500k"), 501_000),
    "rainbow_space_invaders_500k": (Rival("dqn_space_invaders_500k"), 501_000),
    "der_freeway": (None, 101_000),  # these two: no target without the published runs' spread
    "der_road_runner": (None, 101_000),
    "spr_boxing": (21.4, 101_000),  # the published mean less its deviation
    "pong_cpu": (10, 1_000_000),
    "pong_cpu_ppo": (10, 1_510_000),
    "pong_cpu_impala": (10, 4_010_000),
    "pong_cpu_apex": (10, 610_000),
}
_TOO_HARD = "ppo_multiroom", "dqn_maze", "dqn_cartpole_no_velocity", "dqn_bitflip"
MUST_STAY_BELOW = *_TOO_HARD, "dqn_redo_cartpole"  # whose score is its dormant fraction


def run_module(core, *arguments):
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {core})  # of this thread, whose child inherits it
    result = subprocess.run([sys.executable, "-m", *arguments], capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{' '.join(arguments)} failed:\n{result.stdout}{result.stderr}")


def train_and_score(config, seed, flags, free_cores):
    folder, core = flags.base_dir / config / f"seed_{seed}", free_cores.get()
    try:
        started = time.monotonic()
        run_module(
            core,
            "dopa.train",
            f"--base_dir={folder}",
            f"--gin_files={config}.gin",
            *(f"--gin_bindings={each}" for each in [f"Runner.seed={seed}", *flags.gin_bindings]),
        )
        seconds = time.monotonic() - started
        run_module(
            core,
            "tests.benchmarks.scoring",
            config,
            str(folder),
            str(seed + EVALUATION_SEED_OFFSET),
        )
    finally:
        free_cores.put(core)
    _, score, detail = json.loads((folder / "score.json").read_text()).values()
    steps = json.loads((folder / "policy" / "policy.json").read_text())["env_steps"]
    print(f"{config}, seed {seed}: {score:.5g} after {steps:,} steps {detail}", file=sys.stderr)
    return score, steps, seconds


def main():
    parser = argparse.ArgumentParser("python -m tests.benchmarks.learning", description=__doc__)
    parser.add_argument("configs", nargs="*", default=list(TARGETS), help="by default, all")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--gin_bindings", action="append", default=[])
    parser.add_argument("--base_dir", type=Path, help="keeps the runs, and resumes them")
    parser.add_argument(
        "--jobs", type=int, help="runs at a time, one to a core (default: all cores)"
    )
    flags = parser.parse_args()
    flags.configs = [name.removesuffix(".gin") for name in flags.configs]
    if unknown := [name for name in flags.configs if name not in TARGETS]:
        parser.error(f"{unknown[0]} has no target. Choose from {', '.join(TARGETS)}.")
    targets = (TARGETS[name][0] for name in flags.configs)
    rivals = [each.config for each in targets if isinstance(each, Rival)]
    flags.configs = list(dict.fromkeys([*flags.configs, *rivals]))

    has_affinity = hasattr(os, "sched_getaffinity")
    cores = sorted(os.sched_getaffinity(0) if has_affinity else range(os.cpu_count()))[: flags.jobs]
    free_cores = queue.SimpleQueue()
    for core in cores:
        free_cores.put(core)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(len(cores)) as pool:
        flags.base_dir = flags.base_dir or Path(scratch)
        runs = {
            name: [
                pool.submit(train_and_score, name, seed, flags, free_cores) for seed in flags.seeds
            ]
            for name in flags.configs
        }
        results = {name: [run.result() for run in each] for name, each in runs.items()}

    seeds = ", ".join(map(str, flags.seeds))
    print(f"| Config | Median | Seeds {seeds} | Target | Steps | Allowed | Seconds | Met |")
    print("|---|---|---|---|---|---|---|---|")
    all_met = True
    for name, rows in results.items():
        (scores, steps, seconds), (target, allowed) = zip(*rows, strict=True), TARGETS[name]
        if isinstance(target, Rival):
            target = target.share * statistics.median(row[0] for row in results[target.config])
        is_ceiling = name in MUST_STAY_BELOW
        reached = target is None or (statistics.median(scores) >= target) != is_ceiling
        met = reached and max(steps) <= allowed
        shown = "" if target is None else f"{'below ' * is_ceiling}{target:.4g}"
        all_met &= met
        print(
            f"| {name} | {statistics.median(scores):.4g} | "
            f"{', '.join(f'{score:.4g}' for score in scores)} | {shown} | "
            f"{max(steps):,} | {allowed:,} | {statistics.median(seconds):.0f} | "
            f"{'yes' if met else 'NO'} |"
        )
    sys.exit(0 if all_met else 1)


if __name__ == "__main__":
    main()
