"""A script as people write them: no main guard, JAX at the top, and its own environment.

It prints what its workers saw, and then waits for a step that never ends.
"""

import multiprocessing
import sys
import time

import gin
import gymnasium
import jax  # noqa: F401
import numpy as np

import dopa
from tests.support.streams import stream, worker_batch


@gin.configurable
def number(value=0):
    return value


@gin.configurable
class Reporter(gymnasium.Env):
    observation_space, action_space = (
        gymnasium.spaces.Box(0, 99, (3,)),
        gymnasium.spaces.Discrete(2),
    )

    def __init__(self, first=0, second=0):
        self.numbers = first, second

    def reset(self, *, seed=None, options=None):
        return np.float32([*self.numbers, "jax" in sys.modules]), {}

    def step(self, action):
        print("stuck", flush=True)
        time.sleep(600)


multiprocessing.set_start_method("forkserver")
gymnasium.register("Reporter-v0", "__main__:Reporter")
gin.constant("SEVEN", 7)
dopa.configure(
    "dqn_cartpole.gin",
    [
        "SIZE = %SEVEN",
        "Reporter.first = %SIZE",
        "Reporter.second = @a/number()",
        "a/number.value = 8",
    ],
)
envs = worker_batch(lambda: dopa.create_gym_environment("Reporter-v0"), 2, 2, timeout=600)
print(envs.timesteps().observation.tolist(), multiprocessing.get_start_method(True), flush=True)
stream(envs, 1)
