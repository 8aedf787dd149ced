"""The task of Andrychowicz et al. (2017) on which a goal is all but never met by chance."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from dopa.config.parameters import Count, configurable
from dopa.types import Array


@configurable
class BitFlipping(gymnasium.Env):
    """An action flips one bit. Each step that does not reach the goal costs 1."""

    def __init__(self, num_bits: Count = 15) -> None:
        bits = spaces.MultiBinary(num_bits)
        self.observation_space = spaces.Dict(achieved_goal=bits, desired_goal=bits)
        self.action_space = spaces.Discrete(num_bits)
        self.metadata = {"render_modes": [], "protocol": {"num_bits": num_bits}}
        self._num_bits = num_bits

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._bits, self._goal = self.np_random.integers(2, size=(2, self._num_bits), dtype=np.int8)
        self._steps = 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._bits[action] ^= 1
        self._steps += 1
        is_reached = bool(self.compute_terminated(self._bits, self._goal, {}))
        is_late = self._steps >= self._num_bits
        return self._observe(), is_reached - 1.0, is_reached, is_late, {"is_success": is_reached}

    def compute_terminated(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Array:
        return (achieved_goal == desired_goal).all(-1)

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Array:
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def _observe(self) -> dict[str, np.ndarray]:
        return {"achieved_goal": self._bits.copy(), "desired_goal": self._goal}
