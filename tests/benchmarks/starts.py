"""Starts fused PPO with several seeds again and again, and counts the starts that hang."""

import argparse
import itertools
import subprocess
import sys
import tempfile

from tests.support.runs import train_command

SHORT = "Runner.num_iterations = 1", "Runner.training_steps = 2048", "Runner.evaluation_steps = 0"


def main():
    parser = argparse.ArgumentParser("python -m tests.benchmarks.starts", description=__doc__)
    parser.add_argument("--starts", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=180, help="after which a run has hung")
    flags, hung = parser.parse_args(), 0
    for seeds in itertools.islice(itertools.cycle([4, 16, 8]), flags.starts):
        with tempfile.TemporaryDirectory() as folder:
            command = train_command(folder, *SHORT, f"Runner.num_seeds = {seeds}")
            command.append("--gin_files=ppo_cartpole_fused.gin")
            try:
                subprocess.run(command, capture_output=True, check=True, timeout=flags.seconds)
            except subprocess.TimeoutExpired:
                hung += 1
                print(f"A start with {seeds} seeds hung.", flush=True)
    print(f"{hung} of {flags.starts} starts hung.")
    sys.exit(1 if hung else 0)


if __name__ == "__main__":
    main()
