"""Evaluation in a JAX environment, many timesteps to a call."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dopa.checkpoint import trees
from dopa.envs.episode_runner import Episode
from dopa.runtime.compiler import Compiler, Threads
from dopa.runtime.keys import Stream, key_for, traced_key_index
from dopa.trainers.evaluation import Quota, evaluation_act
from dopa.trainers.jax_environments import Endings, EnvStates, JaxEnvironments
from dopa.trainers.protocols import Progress
from dopa.types import Agent, Array, Policy, Tree

_TIMESTEPS_IN_A_CALL = 128


class EvaluationState(NamedTuple):
    """Checkpoints know its fields by these names."""

    rows: Array  # timesteps so far, which number the keys
    lanes: EnvStates
    memory: Tree


class EvaluationProgram:
    """The compiled functions, which a run's seeds share."""

    def __init__(self, compiler: Compiler, agent: Agent, envs: JaxEnvironments) -> None:
        self._agent, self._envs, self.num_envs = agent, envs, envs.spec.num_envs
        self.start = compiler.jit(self._start)
        self.play = compiler.jit(self.trace_play, Threads.WITHIN_OPERATIONS)

    def trace(self, policy: Policy) -> None:
        """Shows any mistake in the environment now, rather than after an iteration."""
        zero = np.uint32(0)
        self.play.eval_shape(policy, zero, self.start.eval_shape(zero, zero))

    def _start(self, seed: Array, count: Array) -> EvaluationState:
        key = key_for(traced_key_index(seed, Stream.EVALUATION_ENVIRONMENT, count))
        memory = self._agent.initial_memory(self.num_envs)
        return EvaluationState(count + 1, self._envs.start(key), memory)

    def trace_play(
        self, policy: Policy, seed: Array, state: EvaluationState
    ) -> tuple[EvaluationState, Endings]:
        def take_timestep(now: EvaluationState, _: None) -> tuple[EvaluationState, Endings]:
            (count, states, memory), act = now, evaluation_act(self._agent)
            key_index = traced_key_index(seed, Stream.EVALUATE, count)
            action, memory = act(policy, memory, states.row, key_index)
            key = key_for(traced_key_index(seed, Stream.EVALUATION_ENVIRONMENT, count))
            states, endings = self._envs.advance(states, action, key)
            return EvaluationState(count + 1, states, memory), endings

        return jax.lax.scan(take_timestep, state, length=_TIMESTEPS_IN_A_CALL)


class JaxEvaluator:
    """An `Evaluator`. All environments play on, and the quota says which episodes count."""

    def __init__(self, program: EvaluationProgram, seed: int) -> None:
        self._program, self._seed = program, np.uint32(seed)
        self._state = program.start(self._seed, np.uint32(0))
        self._quota, self._steps = Quota(), 0

    @property
    def is_running(self) -> bool:
        return bool(self._quota.playing)

    def begin(self, *, steps: int | None = None, episodes: int | None = None) -> None:
        self._state = self._program.start(self._seed, self._state.rows)
        self._quota, self._steps = Quota.of(self._program.num_envs, steps, episodes), 0

    def advance(self, policy: Policy | None) -> list[Episode]:
        self._state, endings = self._program.play(policy, self._seed, self._state)
        self._state.lanes.check_sound("eval")
        episodes: list[Episode] = []
        playing = self._quota.playing
        endings = jax.tree.map(np.array, endings)
        rows = zip(endings.is_step.tolist(), endings.length.tolist(), strict=True)
        for time, (is_step, length) in enumerate(rows):
            self._steps += sum(is_step[index] for index in playing)
            ended = [index for index in playing if length[index]]
            episodes += endings.episodes((time, ended)) if ended else []
            self._quota.count(ended, self._steps)
        return episodes

    def longest_episode(self) -> int:
        return int(np.array(self._state.lanes.length)[self._quota.playing].max(initial=0))

    def get_progress(self) -> Progress:
        return {
            "quota": dataclasses.asdict(self._quota),
            "steps": self._steps,
            "position": trees.to_numpy(self._state),
        }

    def restore(self, progress: Progress, restore_environments: bool) -> int:
        self._quota, self._steps = Quota(**progress["quota"]), progress["steps"]
        stored = trees.from_numpy(self._state, progress["position"])
        self._state = jax.tree.map(jnp.array, stored)
        return 0
