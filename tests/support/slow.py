"""An environment and an optimiser that take time, but no work."""

import time

import gin
import gymnasium
import jax
import jax.experimental
import numpy as np
import optax


@gin.configurable
class Sleeper(gymnasium.Env):
    """Shows noise of any shape, for 200 steps."""

    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, seconds=0.0, shape=(4,)):
        self.seconds, self.observation_space = (
            seconds,
            gymnasium.spaces.Box(0, 255, shape, np.uint8),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        time.sleep(self.seconds)
        self.time += 1
        return self.observe(), float(action), False, self.time == 200, {}

    def observe(self):
        return self.np_random.integers(256, size=self.observation_space.shape, dtype=np.uint8)


@gin.configurable
def slow_sgd(seconds):
    def update(gradients, state, params):
        def wait():
            time.sleep(seconds)
            return np.float32(-1e-6)

        rate = jax.experimental.io_callback(wait, jax.ShapeDtypeStruct((), np.float32))
        return jax.tree.map(lambda x: rate * x, gradients), state

    return optax.GradientTransformation(lambda _: (), update)
