"""An environment that plays a case's stream, whatever the actions."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from tests.parity import cases


class ScriptedEnv(gymnasium.Env):
    def __init__(self, case: cases.Case, env: int = 0) -> None:
        self.observation_space = spaces.Box(-np.inf, np.inf, cases.VECTOR)
        box, choices = spaces.Box(-1, 1, (cases.ACTION_SIZE,)), spaces.Discrete(cases.NUM_ACTIONS)
        self.action_space = box if case.continuous else choices
        self.stream, self.time = cases.stream(case, env), -1

    def reset(self, **_: Any) -> tuple[np.ndarray, dict]:
        self.time += 1
        return self.stream.observation[self.time], {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.time += 1
        observation, reward, is_terminal, is_last, _ = (x[self.time] for x in self.stream)
        return observation, float(reward), bool(is_terminal), bool(is_last and not is_terminal), {}
