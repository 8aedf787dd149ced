"""Scores Atari policies with sticky actions, whatever they were trained with."""

import argparse

import numpy as np

import dopa
from tests.benchmarks.scoring import play

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        "python -m tests.benchmarks.sticky_actions", description=__doc__
    )
    parser.add_argument("policies", nargs="+", help="such as dopa:pitfall")
    parser.add_argument("--episodes", type=int, default=50)
    flags = parser.parse_args()
    for name in flags.policies:
        own = (policy := dopa.load_policy(name)).create_environment()
        env = dopa.create_atari_environment(
            own.metadata["name"],
            sticky_actions=True,
            screen_size=own.observation_space.shape[0],
            max_episode_steps=own.metadata["protocol"]["max_episode_steps"],
        )
        returns = np.array([play(env, policy, seed) for seed in range(flags.episodes)])
        print(
            f"{name}: mean return {returns.mean():.1f}, above 0 in {(returns > 0).sum()} episodes"
        )
