"""What all agents with replay share: store the trajectory, then take the updates that are owed."""

import abc
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dopa.agents.inheritance import AgentBase
from dopa.agents.inputs import Inputs
from dopa.errors import DopaError
from dopa.replay.buffer import Batch, ReplayBuffer, ReplayState
from dopa.runtime.platforms import by_platform
from dopa.runtime.sharding import split_batch
from dopa.types import (
    Array,
    EnvSpec,
    Metrics,
    Policy,
    Step,
    Trajectory,
    Tree,
    array_dtype,
    map_space,
)


class Learner(NamedTuple):
    params: Tree
    target_params: Tree
    optimizer_state: Tree
    target_syncs: Array


class State(NamedTuple):
    learner: Learner
    normalizer: Tree
    replay: ReplayState
    steps: Array
    updates: Array


class ReplayAgent(AgentBase, abc.ABC):
    """A subclass supplies `init_params`, `choose` and `update`, and sets `optimizer`."""

    optimizer: Any
    learns_in_parts = True  # see `LearnsFromReplay`
    draws_plain_batches = True  # so a replay in another process can draw them
    capabilities: ClassVar[Mapping[str, str]] = {
        "learns_in_parts": "learn",
        "draws_plain_batches": "draw",
    }
    former_names: ClassVar[Mapping[str, str]] = {"sync_due_targets": "catch_up"}

    def __init__(
        self,
        spec: EnvSpec,
        inputs: Inputs,
        *,
        gamma: float,
        update_horizon: int,
        min_replay_history: int,
        update_period: int,
        create_replay: Callable[..., ReplayBuffer] = ReplayBuffer,
    ) -> None:
        self.spec = spec
        self.inputs = inputs
        self.gamma = gamma
        self.min_replay_history = min_replay_history
        self.update_period = update_period
        self.rollout_length = math.ceil(update_period / spec.num_envs)
        self.replay = create_replay(
            num_envs=spec.num_envs,
            stack_size=inputs.stack_size,
            update_horizon=update_horizon,
            gamma=gamma,
        )
        if min_replay_history > self.replay.max_capacity:
            raise DopaError(
                f"{type(self).__name__}.min_replay_history = {min_replay_history} is more than "
                f"ReplayBuffer.max_capacity = {self.replay.max_capacity} can hold. "
                "Lower the first or raise the second."
            )

    @abc.abstractmethod
    def init_params(self, key: Array, observations: Tree) -> Tree:
        """Random weights, given an example batch of the network's inputs."""

    @abc.abstractmethod
    def choose(
        self, policy: Policy, observations: Tree, action_mask: Array, key: Array, *, training: bool
    ) -> Array:
        """Actions for a batch of stacked, normalised observations."""

    @abc.abstractmethod
    def update(self, learner: Learner, batch: Batch, key: Array) -> tuple[Learner, Array, Metrics]:
        """One update. Also returns the transitions' new priorities."""

    def init_target(self, params: Tree) -> Tree:
        return jax.tree.map(jnp.copy, params)

    def sync_target(self, learner: Learner, steps: Array) -> Learner:
        """Does what has fallen due in the first `steps` steps after the warm-up."""
        return learner

    def init(self, key: Array, start_from: Policy | None = None) -> State:
        params = self.init_params(key, self.inputs.network_example())
        policy = self.inputs.first_policy(params, start_from)
        params = policy.params
        learner = Learner(
            params, self.init_target(params), self.optimizer.init(params), jnp.int32(0)
        )
        replay = self.replay.init(self._example_trajectory(policy, key))
        return State(learner, policy.normalizer, replay, steps=jnp.int32(0), updates=jnp.int32(0))

    def policy(self, state: State) -> Policy:
        return Policy(state.learner.params, state.normalizer, state.steps)

    def initial_memory(self, num_envs: int) -> Tree:
        return self.inputs.initial_memory(num_envs)

    def act(
        self, policy: Policy, memory: Tree, step: Step, key: Array, *, training: bool
    ) -> tuple[Array, Tree, Tree]:
        memory, observations = self.inputs.prepare(policy, memory, step)
        action = self.choose(policy, observations, step.action_mask, key, training=training)
        return action, memory, ()

    def learn(self, state: State, trajectory: Trajectory, key: Array) -> tuple[State, Metrics]:
        replay = self.replay.add(state.replay, trajectory)
        first, state = self.updates_due(state.steps), self.observe(state, trajectory)

        def update(
            index: Array, learner: Learner, priorities: Tree
        ) -> tuple[Learner, Tree, Metrics]:
            current = replay._replace(priorities=priorities)
            batch = self.draw(current, key, index)
            learner, new, metrics = self.train(state._replace(learner=learner), batch, key, index)
            return learner, self.replay.set_priorities(current, batch, new).priorities, metrics

        due = _Due(first, state.updates - first, self._most_updates(trajectory.is_transition.size))
        learner, priorities, metrics = _run_updates(update, due, state.learner, replay.priorities)
        replay = replay._replace(priorities=priorities)
        return self.sync_due_targets(state._replace(learner=learner, replay=replay)), metrics

    def learn_from_batches(
        self, state: State, batches: Batch, key: Array, first: Array
    ) -> tuple[Learner, Array | None, Metrics]:
        def update(
            index: Array, learner: Learner, priorities: Array | None
        ) -> tuple[Learner, Array | None, Metrics]:
            batch = jax.tree.map(lambda x: jnp.asarray(x)[index - first], batches)
            learner, new, metrics = self.train(state._replace(learner=learner), batch, key, index)
            if priorities is not None:
                priorities = priorities.at[index - first].set(new)
            return learner, priorities, metrics

        priorities = jnp.zeros_like(batches.weight) if self.replay.has_priorities else None
        return _run_updates(update, _Due(first, len(batches.weight)), state.learner, priorities)

    def updates_due(self, steps: Array) -> Array:
        return self._since_warmup(steps) // self.update_period

    def observe(self, state: State, trajectory: Trajectory) -> State:
        normalizer = self.inputs.update_normalizer(state.normalizer, trajectory)
        steps = state.steps + trajectory.is_transition.sum()
        return state._replace(normalizer=normalizer, steps=steps, updates=self.updates_due(steps))

    def draw(self, replay: ReplayState, key: Array, index: Array) -> Batch:
        return self.replay.sample(replay, _keys_of_update(key, index)[0])

    def train(
        self, state: State, batch: Batch, key: Array, index: Array
    ) -> tuple[Learner, Array, Metrics]:
        # Each update has its own step, and meets the target that a lone environment would.
        learner = self.sync_target(state.learner, (index + 1) * self.update_period - 1)
        batch = split_batch(batch)
        batch = batch.map_observations(lambda x, _: self.inputs.normalize(state.normalizer, x))
        return self.update(learner, batch, _keys_of_update(key, index)[1])

    def sync_due_targets(self, state: State) -> State:
        learner = self.sync_target(state.learner, self._since_warmup(state.steps))
        return state._replace(learner=learner)

    def _most_updates(self, steps: int) -> int:
        """That this many steps can make due, wherever in a period they begin."""
        before = self.min_replay_history + np.arange(self.update_period)
        with jax.ensure_compile_time_eval():
            return int((self.updates_due(before + steps) - self.updates_due(before)).max())

    def _since_warmup(self, steps: Array) -> Array:
        return (steps - self.min_replay_history).clip(0)  # a NumPy count stays on the host

    def _example_trajectory(self, policy: Policy, key: Array) -> Trajectory:
        num_envs, space = self.spec.num_envs, self.spec.observation_space
        flags, numbers = jnp.zeros(num_envs, bool), jnp.zeros(num_envs, jnp.float32)
        frames = map_space(lambda s: jnp.zeros((num_envs, *s.shape), array_dtype(s)), space)
        masked = self.spec.has_action_mask
        mask = jnp.ones((num_envs, self.spec.num_actions), bool) if masked else None
        step, memory = (
            Step(frames, numbers, numbers, flags, flags, mask),
            self.initial_memory(num_envs),
        )
        action, _, extras = jax.eval_shape(
            lambda: self.act(policy, memory, step, key, training=True)
        )

        def repeated(tree: Tree, count: int) -> Tree:
            return jax.tree.map(lambda x: jnp.zeros((count, *x.shape), x.dtype), tree)

        length = self.rollout_length
        return Trajectory(
            repeated(step, length + 1), repeated(action, length), repeated(extras, length), memory
        )


def _keys_of_update(key: Array, index: Array) -> Array:
    return jax.random.split(jax.random.fold_in(key, index))


class _Due(NamedTuple):
    first: Array  # the update's number in the run
    number: Array
    most: int | None = None  # a bound on `number`, where that is not known when compiling


def _run_updates(update: Any, due: _Due, *carried: Tree) -> tuple[Tree, Tree, Metrics]:
    """The one loop over updates. It averages their metrics."""
    (first, count, most), update = due, jax.jit(update)

    def body(index: Array, carry: Tree) -> Tree:
        learner, priorities, metrics = update(index, *carry[:2])
        return learner, priorities, jax.tree.map(jnp.add, carry[2], metrics)

    def kept_if_due(turn: Array, carry: Tree) -> Tree:
        choose = functools.partial(jnp.where, turn < count)
        return jax.tree.map(choose, body(first + turn, carry), carry)

    def all_turns(carry: Tree) -> Tree:
        """A fixed number. Where episodes ended, the last may not be due, and change nothing."""
        return body(first, carry) if most == 1 else jax.lax.fori_loop(0, most, kept_if_due, carry)

    start = *carried, {name: jnp.float32(0) for name in update.eval_shape(first, *carried)[2]}
    if most is None:
        end = jax.lax.fori_loop(0, count, lambda turn, carry: body(first + turn, carry), start)
    else:
        end = by_platform(
            cpu=lambda: jax.lax.fori_loop(first, first + count, body, start),
            accelerator=lambda: jax.lax.cond(count > 0, all_turns, lambda carry: carry, start),
        )
    learner, priorities, sums = end
    means = {name: total / jnp.maximum(count, 1) for name, total in sums.items()}
    return learner, priorities, means | {"updates": count}
