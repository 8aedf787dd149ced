"""16 of Pong on two threads, under dopa's protocol. Argument: 'ale-py' or 'envpool'."""

import sys

import numpy as np
from turns import Turns

PROTOCOL = {"num_envs": 16, "num_threads": 2, "stack_num": 1, "repeat_action_probability": 0.25}
PROTOCOL |= {"use_fire_reset": False, "episodic_life": False}
if sys.argv[1] == "envpool":
    import envpool

    envs = envpool.make("Pong-v5", "gymnasium", noop_max=1, reward_clip=False, **PROTOCOL)
else:
    from ale_py.vector_env import AtariVectorEnv

    envs = AtariVectorEnv("pong", noop_max=0, reward_clipping=False, **PROTOCOL)
envs.reset()
random, turns = np.random.default_rng(0), Turns()
for calls in range(10**9):
    envs.step(random.integers(2, size=16))
    turns.reached(16 * calls)
