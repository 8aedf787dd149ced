"""Compares each time left that real runs show with the time that they then took.

It leaves out a run's last tenth, where a second is a large share. The exit status is 1 if, in any
run, more than a twentieth of the estimates are off by over 25%.
"""

import sys
import tempfile
import time
from unittest import mock

import numpy as np

import dopa
from dopa.metrics.console import Console

_PONG = (
    "Runner.num_iterations = 3",
    "Runner.training_steps = 5000",
    "Runner.evaluation_steps = 4000",
)
CASES = {
    "dqn": [*_PONG, "DQNAgent.min_replay_history = 4000", "ReplayBuffer.max_capacity = 20000"],
    "ppo": [*_PONG, "Runner.evaluation_episodes = None"],
    "dqn_cartpole": [],
    "sac_pendulum": ["Runner.num_iterations = 3"],
    "ppo_cartpole_fused": ["Runner.num_iterations = 100"],
}


def errors_of(config):
    shown = []

    def note(*_, seconds_left, **__):
        shown.append((time.monotonic(), seconds_left))

    dopa.configure(f"{config}.gin", CASES[config])
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(Console, "show_progress", note):
        dopa.Runner(folder, quiet=True).run_experiment()
    at, left = np.array([each for each in shown if each[1] is not None]).T
    true = at[-1] - at
    counts = true > true[0] / 10
    return left[counts] / true[counts] - 1, true[0]


if __name__ == "__main__":
    print("| Config | Seconds | First | Median | Worst | Within 25% |\n|---|---|---|---|---|---|")
    shares = []
    for config in sys.argv[1:] or CASES:
        errors, seconds = errors_of(config)
        shares.append(np.mean(abs(errors) <= 0.25))
        figures = errors[0], np.median(errors), max(errors, key=abs)
        print(
            f"| {config} | {seconds:.0f} |",
            *(f"{x:+.0%} |" for x in figures),
            f"{shares[-1]:.0%} |",
            flush=True,
        )
    sys.exit(min(shares) < 0.95)
