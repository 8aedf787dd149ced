"""Trains configs for ten times their length, and prints the speed and memory in each tenth."""

import argparse
import tempfile
import time

import gin
import psutil

import dopa


def measure(config):
    dopa.configure(f"{config}.gin")
    iterations = gin.query_parameter("Runner.num_iterations")
    speeds, sizes, before = [], [], (0, time.process_time())
    with tempfile.TemporaryDirectory() as folder:
        for line in dopa.Runner(folder, quiet=True, num_iterations=10 * iterations).iterations():
            if (line["iteration"] + 1) % iterations == 0:
                now = line["env_steps"], time.process_time()
                speeds.append(f"{(now[1] - before[1]) / (now[0] - before[0]) * 1e6:,.1f}")
                sizes.append(f"{psutil.Process().memory_info().rss / 1e6:,.0f}")
                before = now
    print(f"{config}\n  CPU microseconds a step: {' '.join(speeds)}\n  MB: {' '.join(sizes)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m tests.benchmarks.long_run", description=__doc__)
    parser.add_argument("configs", nargs="*", default=["ppo_cartpole_fused", "dqn_cartpole"])
    for name in parser.parse_args().configs:
        measure(name)
