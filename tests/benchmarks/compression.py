"""Fills a compressed replay with a million frames of each game, and prints the memory it took."""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import jax
import numpy as np
import psutil

import dopa

CAPACITY, ROLLOUT = 1_000_000, 1_000


def rollouts(game, frames):
    """Of random play. Each frame is compressed alone, so playing them again saves nothing."""
    env = dopa.create_atari_environment(game)
    env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(frames // ROLLOUT):
        seen = []
        for _ in range(ROLLOUT + 1):
            frame, _, *endings, _ = env.step(env.action_space.sample())
            seen.append(env.reset()[0] if any(endings) else frame)
        numbers = np.zeros((ROLLOUT + 1, 1), np.float32)
        step = dopa.Step(np.array(seen)[:, None], numbers, numbers, numbers > 0, numbers > 0)
        yield dopa.Trajectory(step, np.int32(numbers[1:]), (), None)


def measure(game, frames):
    settings = {"num_envs": 1, "stack_size": 4, "update_horizon": 1, "gamma": 0.99}
    buffer, played = dopa.ReplayBuffer(compress=True, **settings), list(rollouts(game, frames))
    add = jax.jit(buffer.add, donate_argnums=0)
    add(buffer.init(played[0]), played[0])  # so that compiling is not counted
    before, state = psutil.Process().memory_info().rss, buffer.init(played[0])
    for turn in range(CAPACITY // ROLLOUT):
        state = jax.block_until_ready(add(state, played[turn % len(played)]))
    return psutil.Process().memory_info().rss - before


def main():
    parser = argparse.ArgumentParser("python -m tests.benchmarks.compression", description=__doc__)
    parser.add_argument("games", nargs="*", default=["Pong", "Breakout", "Seaquest", "Alien"])
    parser.add_argument("--frames", type=int, default=10_000, help="different ones")
    flags = parser.parse_args()
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for game in flags.games:
            print(f"{game}: {pool.submit(measure, game, flags.frames).result() / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
