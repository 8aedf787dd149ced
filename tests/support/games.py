"""Parallel games whose agents join and end at different times."""

import gin
import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


@gin.configurable
class Relay(ParallelEnv):
    """An agent sees [its number, the time], and is paid 10 x its number + its action."""

    metadata = {"name": "Relay"}  # noqa: RUF012
    possible_agents = ["a", "b", "c", "never"]  # noqa: RUF012
    # When each joins, when it ends, and whether that is a terminal. "a" plays twice.
    SHIFTS = ("a", 0, 2, True), ("b", 0, 3, False), ("c", 1, 5, True), ("a", 4, 6, False)

    def __init__(self, masked=False):
        self.masked = masked

    def observation_space(self, agent):
        return spaces.Box(0, 9, (2,))

    def action_space(self, agent):
        return spaces.Discrete(2, start=1)

    def reset(self, seed=None, options=None):
        self.time = 0
        observations, *_, infos = self._report({})
        return observations, infos

    def step(self, actions):
        assert sorted(actions) == sorted(self.agents)
        assert not self.masked or set(actions.values()) == {1 + self.time % 2}
        self.time += 1
        return self._report(actions)

    def _report(self, actions):
        now, number = self.time, self.possible_agents.index
        present = {
            x: (end == now, kind) for x, start, end, kind in self.SHIFTS if start <= now <= end
        }
        self.agents = [x for x, (has_ended, _) in present.items() if not has_ended]
        info = {"action_mask": np.eye(2)[now % 2]} if self.masked else {}
        return (
            {x: np.float32([number(x), now]) for x in present},
            {x: 10.0 * number(x) + actions.get(x, 0) for x in present},
            {x: has_ended and kind for x, (has_ended, kind) in present.items()},
            {x: has_ended and not kind for x, (has_ended, kind) in present.items()},
            dict.fromkeys(present, info | {"is_success": now == 6}),
        )


@gin.configurable
class CartPoles(ParallelEnv):
    """Each agent has a pole of its own, and leaves when that falls."""

    metadata = {"name": "CartPoles"}  # noqa: RUF012
    possible_agents = [0, 1]  # noqa: RUF012

    def __init__(self):
        self.envs = [gymnasium.make("CartPole-v1") for _ in self.possible_agents]

    def observation_space(self, agent):
        return self.envs[agent].observation_space

    def action_space(self, agent):
        return self.envs[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return self._by_kind({x: self.envs[x].reset(seed=seed + x) for x in self.agents})

    def step(self, actions):
        results = {x: self.envs[x].step(action) for x, action in actions.items()}
        self.agents = [x for x, result in results.items() if not any(result[2:4])]
        return self._by_kind(results)

    def _by_kind(self, results):
        return tuple(
            dict(zip(results, x, strict=True)) for x in zip(*results.values(), strict=True)
        )
