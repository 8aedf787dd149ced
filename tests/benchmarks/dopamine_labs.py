"""Trains each gin file of Dopamine's labs, unchanged, for a few updates.

The exit status is 1 if one neither trains nor is refused for something that dopa is known to lack.
"""

import argparse
import contextlib
import io
import sys
import tempfile
from pathlib import Path

import dopa
from tests.support.players import RandomPlayer
from tests.support.runs import read_lines

LABS = "atari_100k", "redo", "moes", "cale", "sac_from_pixels", "environments", "offline_rl"
MISSING = "is missing. For CQL", "Dopamine itself has no such network"
SIZES = [
    *("Runner.num_iterations = 1", "Runner.training_steps = 24"),
    *("dopa.Runner.max_steps_per_episode = 30", "dopa.Runner.evaluation_episodes = 1"),
    *("dopa.ReplayBuffer.max_capacity = 1000", "dopa.ReplayBuffer.batch_size = 4"),
    *(f"dopa.{agent}.min_replay_history = 16" for agent in ("DQNAgent", "SACAgent")),
    *("dopa.PPOAgent.update_period = 8", "dopa.PPOAgent.batch_size = 8"),
]


def offline_data(folder):
    dopa.configure()
    env, path = dopa.create_atari_environment("Pong"), f"{folder}/pong.npz"
    dopa.record_episodes(path, env, RandomPlayer(env.action_space), episodes=20, max_steps=10)
    return [f"Runner.dataset = {path!r}"]


def outcome(path):
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        try:
            dopa.configure(
                path, SIZES + (offline_data(folder) if "offline_rl" in path.parts else [])
            )
            dopa.Runner(folder).run_experiment()
        except dopa.DopaError as error:
            return any(each in str(error) for each in MISSING), str(error)
        updates = read_lines(Path(folder) / "metrics.jsonl")[0]["updates"]
        return updates > 0, f"{updates} updates"


def main():
    parser = argparse.ArgumentParser(
        "python -m tests.benchmarks.dopamine_labs", description=__doc__
    )
    parser.add_argument("dopamine", type=Path, help="a checkout of github.com/google/dopamine")
    parser.add_argument("labs", nargs="*", default=LABS, help="by default, all")
    flags, results = parser.parse_args(), []
    with contextlib.chdir(flags.dopamine):  # where their `include` lines start from
        for lab in flags.labs:
            for path in sorted(Path("dopamine/labs", lab).rglob("*.gin")):
                if "tfagents" not in path.parts:  # a config of TF-Agents', not of Dopamine's
                    is_expected, text = outcome(path)
                    results.append(is_expected)
                    print(f"{'ok    ' if is_expected else 'FAILED'} {path}: {text}", flush=True)
    sys.exit(0 if results and all(results) else 1)


if __name__ == "__main__":
    main()
