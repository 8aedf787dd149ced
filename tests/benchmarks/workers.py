"""Times worker processes without an agent: on Pong, and on an environment with slow resets."""

import argparse
import contextlib
import functools
import multiprocessing
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import gymnasium
import numpy as np

import dopa
from tests.benchmarks.speed import Contestant
from tests.support.environments import Counter
from tests.support.streams import batch, worker_batch

PONG = functools.partial(dopa.create_atari_environment, "Pong")


class SlowToReset(Counter):
    def reset(self, **kwargs):
        time.sleep(0.3)
        result = super().reset(**kwargs)
        self.length = self.np_random.integers(50, 151)
        return result

    def step(self, action):
        time.sleep(0.0025)
        return super().step(action)


class Gymnasiums:
    """AsyncVectorEnv, with what `speed` uses of dopa's batches."""

    def __init__(self, create, num_envs):
        self._env = gymnasium.vector.AsyncVectorEnv([create] * num_envs, context="spawn")
        self._env.reset(seed=0)
        self.spec, self.close = self._env, self._env.close
        self.steps, self._is_over = 0, np.zeros(num_envs, bool)

    def advance(self, actions):
        self.steps += np.count_nonzero(~self._is_over)
        _, _, terminated, truncated, _ = self._env.step(actions)
        self._is_over = terminated | truncated


def speed(envs, seconds):
    random, started, first_step = np.random.default_rng(0), time.perf_counter(), envs.steps
    while time.perf_counter() - started < seconds:
        envs.advance(random.integers(2, size=envs.spec.num_envs))
    return (envs.steps - first_step) / (time.perf_counter() - started)


@functools.cache
def own_pong(num_envs):
    return batch(PONG, num_envs)


def speed_alone(num_envs, seconds):
    return speed(own_pong(num_envs), seconds)


def compare(title, timers, flags):
    """The first of `timers` is the one that the others are compared with."""
    for timer in timers.values():
        timer(1)
    rounds = [[timer(flags.seconds) for timer in timers.values()] for _ in range(flags.rounds)]
    print(f"\n| {title} | Steps/s | Median ratio |\n|---|---|---|")
    for index, name in enumerate(timers):
        speeds = ", ".join(f"{each[index]:,.0f}" for each in rounds)
        ratio = statistics.median(each[index] / each[0] for each in rounds)
        print(f"| {name} | {speeds} | {ratio:.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser("python -m tests.benchmarks.workers", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--peers", type=Path, help="where contestants/install_peers.sh put them")
    flags = parser.parse_args()
    with contextlib.ExitStack() as cleanup:

        def timer(envs):
            return functools.partial(speed, cleanup.enter_context(contextlib.closing(envs)))

        pool = cleanup.enter_context(ProcessPoolExecutor(2, multiprocessing.get_context("spawn")))
        timers = {
            "1 worker": timer(worker_batch(PONG, 16, 1)),
            "2 workers": timer(worker_batch(PONG, 16, 2)),
            "2 independent processes": lambda s: sum(pool.map(speed_alone, [8, 8], [s, s])),
            "`AsyncVectorEnv`": timer(Gymnasiums(PONG, 16)),
        }
        compare("16 of Pong", timers, flags)
        timers = {"2 workers": timers["2 workers"]}
        pythons = {"ale-py": sys.executable}
        pythons |= {"envpool": flags.peers / "envpool" / "bin" / "python"} if flags.peers else {}
        for name, python in pythons.items():
            peer = cleanup.enter_context(Contestant(python, "run_emulators.py", name))
            peer.hear()
            timers[name] = lambda seconds, peer=peer: peer.take_turn(seconds)["speed"]
        compare("16 of Pong, in compiled libraries", timers, flags)
        cleanup.close()
        timers = {
            "`AsyncVectorEnv`": timer(Gymnasiums(SlowToReset, 16)),
            "16 workers, `reset_ahead`": timer(worker_batch(SlowToReset, 16, 16, reset_ahead=True)),
        }
        compare("16 with slow resets", timers, flags)


if __name__ == "__main__":
    main()
