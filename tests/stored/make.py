"""Writes `NAME.tar.xz` here: two runs stopped halfway, and what they went on to do unbroken.

Run it once for each new format version. An archive that exists is never written again.
"""

import json
import sys
import tarfile
import tempfile
from pathlib import Path

import dopa
from dopa.checkpoint.policy_folder import read_policy
from tests.support.runs import at_step, gym, read_lines, small, train_and_copy

SHARED = ["Runner.num_envs = 2", "Runner.reward_transforms = [@NormalizeRewards]"]
RUNS = {
    "rainbow": [
        *small("rainbow"),
        "DQNAgent.normalize_observations = True",
        "C51Agent.num_atoms=5",
    ],
    "ppo": [*small("recurrent_ppo", gym("Pendulum-v1")), "PPOAgent.stack_size = 2"],
}


def actions(folder):
    """Of its policy, in the first steps of one episode."""
    policy = dopa.load_policy(folder)
    env, chosen = policy.create_environment(), []
    observation, _ = env.reset(seed=0)
    for _ in range(6):
        chosen.append(policy.act(observation))
        observation, *_ = env.step(chosen[-1])
    return [action.tolist() for action in chosen]


def outcome(folder):
    return {
        "weights": {name: x.ravel().tolist() for name, x in read_policy(folder).weights.items()},
        "returns": [line["return"] for line in read_lines(folder / "episodes.jsonl")],
    }


if __name__ == "__main__":
    path = Path(__file__).with_name(f"{sys.argv[1]}.tar.xz")
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(path, "x:xz") as archive:
        for name, bindings in RUNS.items():
            unbroken, stopped = Path(scratch, "unbroken", name), Path(scratch, name)
            train_and_copy(at_step(101), unbroken, stopped, *bindings, *SHARED)
            expected = outcome(unbroken) | {"actions": actions(stopped)}
            (stopped / "expected.json").write_text(json.dumps(expected))
            archive.add(stopped, name)
