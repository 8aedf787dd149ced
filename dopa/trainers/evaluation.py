"""Scoring a policy on whole episodes."""

import dataclasses
from collections.abc import Callable, Iterable

import jax
import numpy as np

from dopa.checkpoint import trees
from dopa.envs.batch import Environments
from dopa.envs.episode_runner import Episode
from dopa.runtime.keys import Stream, key_for, key_index
from dopa.trainers.protocols import Progress
from dopa.types import Agent, Array, Policy, Step, Tree

EvaluationAct = Callable[[Policy, Tree, Step, Array], tuple[Array, Tree]]


def evaluation_act(agent: Agent) -> EvaluationAct:
    def act(policy: Policy, memory: Tree, step: Step, key_index: Array) -> tuple[Array, Tree]:
        return agent.act(policy, memory, step, key_for(key_index), training=False)[:2]

    return act


@dataclasses.dataclass
class Quota:
    """Which environments go on playing. Every episode that starts is played to its end, and counts.

    Stopping at the budget instead would drop the episodes still running, which are the long ones.
    """

    playing: list[int] = dataclasses.field(default_factory=list)
    last_step: int | None = None
    episodes_left: int | None = None

    @classmethod
    def of(cls, num_envs: int, last_step: int | None, episodes: int | None) -> "Quota":
        """Episodes start until the step count is `last_step`, or until `episodes` have started."""
        playing = list(range(num_envs))[:episodes]
        return cls(playing, last_step, None if episodes is None else episodes - len(playing))

    def count(self, ended: Iterable[int], steps: int) -> None:
        for index in ended:
            if self.episodes_left:
                self.episodes_left -= 1
            elif self.last_step is None or steps >= self.last_step:
                self.playing.remove(index)


class SteppedEvaluator:
    """An `Evaluator` for environments that step in Python."""

    def __init__(self, act: EvaluationAct, memory: Tree, envs: Environments, seed: int) -> None:
        self._act, self._memory, self._envs, self._seed = act, memory, envs, seed
        self._timesteps = 0
        self._quota = Quota()

    @property
    def is_running(self) -> bool:
        return bool(self._quota.playing)

    def begin(self, *, steps: int | None = None, episodes: int | None = None) -> None:
        last_step = None if steps is None else self._envs.steps + steps
        self._quota = Quota.of(len(self._envs.episodes()), last_step, episodes)

    def advance(self, policy: Policy | None) -> list[Episode]:
        ended = self._move(policy)
        self._quota.count(ended, self._envs.steps)
        return list(ended.values())

    def longest_episode(self) -> int:
        episodes = self._envs.episodes()
        return max((episodes[index].length for index in self._quota.playing), default=0)

    def get_progress(self) -> Progress:
        return {
            "rows": self._timesteps,
            "quota": dataclasses.asdict(self._quota),
            "memory": trees.to_numpy(self._memory),
            "envs": self._envs.get_state(),
        }

    def restore(self, progress: Progress, restore_environments: bool) -> int:
        self._timesteps, self._quota = progress["rows"], Quota(**progress["quota"])
        self._memory = jax.tree.map(
            jax.numpy.array, trees.from_numpy(self._memory, progress["memory"])
        )
        return self._envs.set_state(progress["envs"], restore_environments)

    def _move(self, policy: Policy | None) -> dict[int, Episode]:
        """Takes one timestep in each environment that is still playing."""
        assert policy is not None
        key = key_index(self._seed, Stream.EVALUATE, self._timesteps)
        action, self._memory = self._act(policy, self._memory, self._envs.timesteps(), key)
        self._timesteps += 1
        return self._envs.advance(np.array(action), self._quota.playing)
