"""Collecting rollouts from environments that step in Python, one timestep at a time."""

from collections.abc import Callable

import numpy as np

from dopa.checkpoint import trees
from dopa.envs.batch import Environments
from dopa.envs.episode_runner import Episode
from dopa.envs.observations import stack
from dopa.errors import DopaError
from dopa.runtime.keys import Stream, key_index
from dopa.trainers.acting import Acting
from dopa.trainers.protocols import Ended, Progress
from dopa.types import Array, Step, Trajectory, Tree, make_step


class RolloutCollector:
    """A `Collector`, for the stepped trainer and for actors.

    Args:
        first_key: Where its count of keys begins, so that no two actors share one.
    """

    def __init__(self, acting: Acting, envs: Environments, seed: int, first_key: int = 0) -> None:
        self._acting, self.envs, self._seed, self._first_key = acting, envs, seed, first_key
        self.policy: list[Array] = []
        self.rollouts = 0
        self.on_episodes: Callable[[dict[int, Episode]], None] = lambda ended: None
        self.memory, self.extras = acting.blank_memory_and_extras()
        self._first_memory = self.memory
        self._timesteps: list[Step] = []  # those that have been acted on
        self._actions: list[np.ndarray] = []

    @property
    def steps(self) -> int:
        return self.envs.steps

    @property
    def is_empty(self) -> bool:
        return not self._actions

    @property
    def is_full(self) -> bool:
        return len(self._actions) == self._acting.length

    def start_at(self, steps: int) -> None:
        self.envs.steps = steps

    def next_key_index(self) -> np.ndarray:
        count = self._first_key + self.rollouts * self._acting.length + len(self._actions)
        return key_index(self._seed, Stream.ACT, count)

    def act(self) -> None:
        action, self.memory = self._choose()
        self._timesteps.append(self.envs.timesteps())
        self._actions.append(np.array(action))

    def step(self) -> Ended:
        moving = self._acting.moving_envs(self._timesteps[-1].is_last, len(self._actions) - 1)
        indices = None if moving is None else moving.nonzero()[0].tolist()
        if not (ended := self.envs.advance(self._actions[-1], indices)):
            return []
        self.on_episodes(ended)
        return [(self.steps, episode) for episode in ended.values()]

    def take_rollout(self) -> Trajectory:
        timesteps = stack([*self._timesteps, self.envs.timesteps()])
        trajectory = Trajectory(timesteps, np.array(self._actions), self.extras, self._first_memory)
        self._timesteps, self._actions, self._first_memory = [], [], self.memory
        self.rollouts += 1
        return trajectory

    def longest_episode(self) -> int:
        return max(episode.length for episode in self.envs.episodes())

    def get_progress(self) -> Progress:
        return {
            "rollouts": self.rollouts,
            "on_device": trees.to_numpy((self.memory, self._first_memory, self.extras)),
            "rows": self._timesteps,
            "actions": self._actions,
            "envs": self.envs.get_state(),
        }

    def restore(self, progress: Progress, restore_environments: bool) -> int:
        stored = trees.from_numpy((self.memory, self.memory, self.extras), progress["on_device"])
        self.memory, self._first_memory, self.extras = self._acting.compiler.put(stored)
        self.rollouts, self._actions = progress["rollouts"], progress["actions"]
        self._timesteps = [make_step(*timestep) for timestep in progress["rows"]]
        if len(self._actions) >= self._acting.length:
            raise DopaError("the rollout in progress there is longer than a whole one here")
        return self.envs.set_state(progress["envs"], restore_environments)

    def _choose(self) -> tuple[Array, Tree]:
        action, memory, self.extras = self._acting.act(
            self.policy, self.memory, self.extras, self.envs.timesteps(), self.next_key_index()
        )
        return action, memory
