"""Evaluation in a JAX environment, many rows to a call."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dopa.checkpoint import trees
from dopa.envs.episode_runner import Episode
from dopa.runtime.compiler import Compiler, Threads
from dopa.runtime.keys import Stream, key_for, traced_key_index
from dopa.trainers.evaluation import Quota, evaluation_act
from dopa.trainers.jax_environments import Endings, JaxEnvironments, Lanes
from dopa.types import Agent, Array, Policy, Tree

_ROWS_IN_A_CALL = 128


class _Position(NamedTuple):
    rows: Array
    lanes: Lanes
    memory: Tree


class Playing:
    """The compiled functions, which a run's seeds share."""

    def __init__(self, compiler: Compiler, agent: Agent, lanes: JaxEnvironments) -> None:
        self._agent, self._lanes, self.num_envs = agent, lanes, lanes.spec.num_envs
        self.start, self.play = (
            compiler.jit(self._start),
            compiler.jit(self._play, Threads.WITHIN_OPERATIONS),
        )

    def _start(self, seed: Array, rows: Array) -> _Position:
        key = key_for(traced_key_index(seed, Stream.EVALUATION_ENVIRONMENT, rows))
        memory = self._agent.initial_memory(self.num_envs)
        return _Position(rows + 1, self._lanes.start(key), memory)

    def _play(self, policy: Policy, seed: Array, position: _Position) -> tuple[_Position, Endings]:
        def take_row(now: _Position, _: None) -> tuple[_Position, Endings]:
            key_index = traced_key_index(seed, Stream.EVALUATE, now.rows)
            action, memory = evaluation_act(self._agent)(
                policy, now.memory, now.lanes.row, key_index
            )
            key = key_for(traced_key_index(seed, Stream.EVALUATION_ENVIRONMENT, now.rows))
            lanes, endings = self._lanes.advance(now.lanes, action, key)
            return _Position(now.rows + 1, lanes, memory), endings

        return jax.lax.scan(take_row, position, length=_ROWS_IN_A_CALL)


class FusedEvaluation:
    """Has what an `Experiment` uses of `Evaluation`.

    All lanes play on, and the quota says which of their episodes count.
    """

    def __init__(self, playing: Playing, seed: int) -> None:
        self._playing, self._seed = playing, np.uint32(seed)
        self._position = playing.start(self._seed, np.uint32(0))
        self._quota, self._steps = Quota(), 0

    @property
    def is_running(self) -> bool:
        return bool(self._quota.playing)

    def begin(self, *, steps: int | None = None, episodes: int | None = None) -> None:
        self._position = self._playing.start(self._seed, self._position.rows)
        self._quota, self._steps = Quota.of(self._playing.num_envs, steps, episodes), 0

    def advance(self, policy: Policy) -> list[Episode]:
        self._position, endings = self._playing.play(policy, self._seed, self._position)
        self._position.lanes.check_sound("eval")
        episodes, playing = [], self._quota.playing
        for is_step, score, length in zip(*(x.tolist() for x in endings), strict=True):
            self._steps += sum(is_step[index] for index in playing)
            ended = [index for index in playing if length[index]]
            episodes += [Episode(score[index], length[index]) for index in ended]
            self._quota.count(ended, self._steps)
        return episodes

    def longest_episode(self) -> int:
        return int(np.array(self._position.lanes.length)[self._quota.playing].max(initial=0))

    def get_progress(self) -> dict[str, Any]:
        return {
            "quota": dataclasses.asdict(self._quota),
            "steps": self._steps,
            "position": trees.to_numpy(self._position),
        }

    def restore(self, progress: dict[str, Any], _: bool) -> int:
        self._quota, self._steps = Quota(**progress["quota"]), progress["steps"]
        stored = trees.from_numpy(self._position, progress["position"])
        self._position = jax.tree.map(jnp.array, stored)
        return 0
