"""Trains a config for ten times its length, to see whether its memory or its time per step grows.

The machine's speed drifts, so the long run's last iterations take turns with a usual run's.
"""

import argparse
import collections
import itertools
import statistics
import tempfile

import gin
import psutil

import dopa


def start(folder, iterations):
    gin.bind_parameter("Runner.num_iterations", iterations)
    return dopa.Runner(folder, quiet=True).iterations()


def skip(run, iterations):
    collections.deque(itertools.islice(run, iterations), 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m tests.benchmarks.long_run", description=__doc__)
    parser.add_argument("config", help="such as dqn_cartpole")
    dopa.configure(f"{parser.parse_args().config}.gin")
    length, sizes = gin.query_parameter("Runner.num_iterations"), []
    with tempfile.TemporaryDirectory() as scratch:
        long = start(f"{scratch}/long", 11 * length)
        for _ in range(10):
            skip(long, length)
            sizes.append(f"{psutil.Process().memory_info().rss / 1e6:,.0f}")
        usual = start(f"{scratch}/usual", length)
        skip(usual, length // 2)
        ratios = [
            early["train_steps_per_second"] / late["train_steps_per_second"]
            for early, late in zip(usual, long, strict=False)
        ]
        long.close()
    print(f"MB after each tenth: {' '.join(sizes)}")
    print(f"Time per step, over the usual run's: {statistics.median(ratios):.2f}")
