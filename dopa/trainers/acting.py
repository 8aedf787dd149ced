"""An agent's `act` in training, traced and compiled: the step that every collector shares."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from dopa.errors import DopaError
from dopa.runtime import counts
from dopa.runtime.compiler import Compiler, Threads
from dopa.runtime.keys import Stream, key_for, key_index
from dopa.runtime.traces import shapes_of
from dopa.types import Agent, Array, EnvSpec, HasPopulation, Policy, Step, Trajectory, Tree


class Acting:
    """Creating it traces `act` without running it, so mistakes show before training.

    Args:
        state: The agent's, or its shapes.
        timestep: The environments' first, or its shapes.
        length: Of a rollout.

    Attributes:
        count: Turns a Python integer into the kind of count that the state has.
    """

    def __init__(
        self,
        agent: Agent,
        compiler: Compiler,
        spec: EnvSpec,
        state: Tree,
        timestep: Step,
        length: int,
        threads: Threads = Threads.WITHIN_OPERATIONS,
    ) -> None:
        self.agent, self.compiler, self.spec, self.length = agent, compiler, spec, length
        self.has_population, self.policy_of = False, agent.policy
        if isinstance(agent, HasPopulation):
            self.has_population, self.policy_of = True, agent.population_policy
        is_long = any(map(counts.is_long, jax.tree.leaves(state, counts.is_long)))
        self.count: Callable[[int], Array] = counts.LongCount.of if is_long else np.int32
        self.step = jax.jit(functools.partial(agent.act, training=True))
        with compiler.tracing():
            policy, timestep = shapes_of((jax.eval_shape(self.policy_of, state), timestep))
            memory = jax.eval_shape(lambda: agent.initial_memory(spec.num_envs))
            key = jax.eval_shape(key_for, key_index(0, Stream.ACT))
            self.traced = self.step.trace(policy, memory, timestep, key)
        action, _, extras = self.traced.out_info
        _check_action(action, spec)
        action, extras = shapes_of((action, extras), length)
        self.trajectory_shapes = Trajectory(shapes_of(timestep, length + 1), action, extras, memory)
        self.timestep_shapes = timestep
        self._policy_structure = jax.tree.structure(policy)
        self.act = compiler.jit(self._act, threads, donate_argnums=2)

    def blank_memory_and_extras(self) -> tuple[Tree, Tree]:
        extras = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), self.trajectory_shapes.extras)
        return self.compiler.put((self.agent.initial_memory(self.spec.num_envs), extras))

    def policy_from(self, leaves: list[Array]) -> Policy:
        return jax.tree.unflatten(self._policy_structure, leaves)

    def moving_envs(self, is_last: Array, time: Array) -> Array | None:
        """Which environments move on at that time in a rollout; None means all.

        Those of a population wait at their episode's end, until a rollout finds them all there.
        """
        return ~is_last | (is_last.all() & (time == 0)) if self.has_population else None

    def record_extras(self, extras: Tree, new: Tree, key_index: Array) -> Tree:
        """`extras` holds a whole rollout's, so that they never leave the device."""
        return jax.tree.map(lambda xs, x: xs.at[key_index[2] % self.length].set(x), extras, new)

    def _act(
        self, leaves: list[Array], memory: Tree, extras: Tree, timestep: Step, key_index: Array
    ) -> tuple[Array, Tree, Tree]:
        policy, timestep = self.policy_from(leaves), jax.tree.map(jnp.asarray, timestep)
        action, memory, new = self.step(policy, memory, timestep, key_for(key_index))
        return action, memory, self.record_extras(extras, new, key_index)


def _check_action(action: Any, spec: EnvSpec) -> None:
    space = spec.action_space
    size = () if isinstance(space, spaces.Discrete) else (int(np.prod(space.shape or ())),)
    is_choice = not isinstance(space, spaces.Box)
    if action.shape != (spec.num_envs, *size) or (is_choice and action.dtype.kind == "f"):
        raise DopaError(
            f"For {spec.num_envs} environments with actions in {space!s:.80}, the agent's act must "
            f"return {'integers' if is_choice else 'numbers'} of shape {(spec.num_envs, *size)}, "
            f"not {action.dtype} of shape {action.shape}."
        )
