"""A task that takes memory."""

from typing import Any

import gymnasium
from gymnasium import spaces

from dopa.config.parameters import configurable
from dopa.types import Array

_POSITIONS = [0, 2]  # of the cart, and the pole's angle


@configurable
class CartPoleWithoutVelocities(gymnasium.ObservationWrapper):
    """CartPole-v1, showing only where the cart and the pole are."""

    def __init__(self) -> None:
        super().__init__(env := gymnasium.make("CartPole-v1", disable_env_checker=True))
        whole: Any = env.observation_space
        self.observation_space = spaces.Box(whole.low[_POSITIONS], whole.high[_POSITIONS])
        self.metadata = env.metadata | {"protocol": {"velocities": False}}

    def observation(self, observation: Array) -> Array:
        return observation[_POSITIONS]
