"""Collecting rollouts from a JAX environment, a whole one in each compiled call."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dopa.checkpoint import trees
from dopa.runtime.compiler import Threads
from dopa.runtime.keys import Stream, key_for, traced_key_index
from dopa.trainers.acting import Acting
from dopa.trainers.jax_environments import Endings, EnvStates, JaxEnvironments
from dopa.trainers.protocols import Ended, Progress
from dopa.types import Array, Policy, Trajectory, Tree


class Position(NamedTuple):
    seed: Array
    steps: Array
    rollouts: Array
    lanes: EnvStates  # checkpoints know them by this name
    memory: Tree


class JaxRollouts:
    """The pure functions, which the fused trainer compiles together with `learn`."""

    def __init__(self, acting: Acting, envs: JaxEnvironments) -> None:
        self.acting, self._envs = acting, envs
        self.compiled_collect = acting.compiler.jit(
            lambda leaves, position: self.collect(acting.policy_from(leaves), position),
            Threads.WITHIN_OPERATIONS,
        )

    def start(self, seed: Array) -> Position:
        states = self._envs.start(key_for(traced_key_index(seed, Stream.ENVIRONMENT, 0)))
        memory = self.acting.agent.initial_memory(self._envs.spec.num_envs)
        return Position(seed, self.acting.count(0), self.acting.count(0), states, memory)

    def collect(self, policy: Policy, position: Position) -> tuple[Position, Trajectory, Endings]:
        acting, (seed, steps, rollouts, first, first_memory) = self.acting, position

        def take_timestep(now: tuple[EnvStates, Tree], turn: tuple[Array, Any]) -> tuple[Any, Any]:
            (states, memory), (time, (act_key, env_key)) = now, turn
            moving = acting.moving_envs(states.row.is_last, time)
            action, memory, extras = acting.step(policy, memory, states.row, act_key)
            states, endings = self._envs.advance(states, action, env_key, moving)
            return (states, memory), (states.row, action, extras, endings)

        def keys_for(count: Array) -> tuple[Array, Array]:
            for_envs = traced_key_index(seed, Stream.ENVIRONMENT, count + 1)
            return key_for(traced_key_index(seed, Stream.ACT, count)), key_for(for_envs)

        times = jnp.arange(acting.length)
        keys = jax.vmap(keys_for)(rollouts * acting.length + times)
        (states, memory), (later, actions, extras, endings) = jax.lax.scan(
            take_timestep, (first, first_memory), (times, keys)
        )
        timesteps = jax.tree.map(lambda x, xs: jnp.concatenate([x[None], xs]), first.row, later)
        position = Position(seed, steps + endings.is_step.sum(), rollouts + 1, states, memory)
        return position, Trajectory(timesteps, actions, extras, first_memory), endings


class JaxCollector:
    """A `Collector`, where `learn` runs elsewhere: with host replay, and in actors."""

    def __init__(self, rollouts: JaxRollouts, seed: int) -> None:
        self._collect, self._compiler = rollouts.compiled_collect, rollouts.acting.compiler
        self._position: Position = self._compiler.jit(rollouts.start)(np.uint32(seed))
        self._count = rollouts.acting.count
        self.policy: list[Array] = []
        self.steps = self.rollouts = 0
        self.is_empty, self.is_full = True, False

    def start_at(self, steps: int) -> None:
        self._position = self._compiler.put(self._position._replace(steps=self._count(steps)))
        self.steps = steps

    def act(self) -> None:
        self._position, self._trajectory, self._endings = self._collect(self.policy, self._position)

    def step(self) -> Ended:
        self._position.lanes.check_sound("train")
        self.steps, self.is_full = int(self._position.steps), True
        return read_endings(jax.device_get(self._endings), self.steps)

    def take_rollout(self) -> Trajectory:
        self.rollouts, self.is_full = self.rollouts + 1, False
        return self._trajectory._replace(steps=jax.device_get(self._trajectory.steps))

    def longest_episode(self) -> int:
        return int(np.array(self._position.lanes.length).max())

    def get_progress(self) -> Progress:
        return {"position": trees.to_numpy(self._position)}

    def restore(self, progress: Progress, restore_environments: bool) -> int:
        self._position = self._compiler.put(trees.from_numpy(self._position, progress["position"]))
        self.steps, self.rollouts = int(self._position.steps), int(self._position.rollouts)
        return 0


def read_endings(endings: Endings, last_step: int) -> Ended:
    """`endings` is [T, B], on the host."""
    taken = endings.is_step.sum(1).cumsum()
    places = endings.length.nonzero()
    episodes = endings.episodes(places)
    return list(zip((last_step - taken[-1] + taken[places[0]]).tolist(), episodes, strict=True))
