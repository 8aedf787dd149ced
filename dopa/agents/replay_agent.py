"""What all agents with replay share: store the trajectory, then take the updates that are owed."""

import abc
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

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


class ReplayAgent(abc.ABC):
    """A subclass supplies `init_params`, `choose` and `update`, and sets `optimizer`."""

    optimizer: Any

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

        most = self._most_updates(trajectory.is_transition.size)
        learner, priorities, metrics = _repeat(
            jax.jit(update), first, state.updates, most, state.learner, replay.priorities
        )
        replay = replay._replace(priorities=priorities)
        return self.catch_up(state._replace(learner=learner, replay=replay)), metrics

    @property
    def learns_in_parts(self) -> bool:
        return type(self).learn is ReplayAgent.learn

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

    def catch_up(self, state: State) -> State:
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
        lanes, space = self.spec.num_envs, self.spec.observation_space
        flags, numbers = jnp.zeros(lanes, bool), jnp.zeros(lanes, jnp.float32)
        frames = map_space(lambda s: jnp.zeros((lanes, *s.shape), array_dtype(s)), space)
        masked = self.spec.has_action_mask
        mask = jnp.ones((lanes, self.spec.num_actions), bool) if masked else None
        step, memory = (
            Step(frames, numbers, numbers, flags, flags, mask),
            self.initial_memory(lanes),
        )
        action, _, extras = jax.eval_shape(
            lambda: self.act(policy, memory, step, key, training=True)
        )

        def rows(tree: Tree, count: int) -> Tree:
            return jax.tree.map(lambda x: jnp.zeros((count, *x.shape), x.dtype), tree)

        length = self.rollout_length
        return Trajectory(
            rows(step, length + 1), rows(action, length), rows(extras, length), memory
        )


def _keys_of_update(key: Array, index: Array) -> Array:
    return jax.random.split(jax.random.fold_in(key, index))


def _repeat(
    update: Any, first: Array, end: Array, most: int, *carried: Tree
) -> tuple[Tree, Tree, Metrics]:
    """Runs updates `first` to `end - 1`, which are `most` at most, and averages their metrics."""

    def body(index: Array, carry: Tree) -> Tree:
        learner, priorities, metrics = update(index, *carry[:2])
        return learner, priorities, jax.tree.map(jnp.add, carry[2], metrics)

    def kept_if_due(turn: Array, carry: Tree) -> Tree:
        choose = functools.partial(jnp.where, first + turn < end)
        return jax.tree.map(choose, body(first + turn, carry), carry)

    def all_turns(carry: Tree) -> Tree:
        """A fixed number. Where episodes ended, the last may not be due, and change nothing."""
        return body(first, carry) if most == 1 else jax.lax.fori_loop(0, most, kept_if_due, carry)

    start = *carried, {name: jnp.float32(0) for name in update.eval_shape(first, *carried)[2]}
    learner, priorities, sums = by_platform(
        cpu=lambda: jax.lax.fori_loop(first, end, body, start),
        accelerator=lambda: jax.lax.cond(first < end, all_turns, lambda carry: carry, start),
    )
    means = {name: total / jnp.maximum(end - first, 1) for name, total in sums.items()}
    return learner, priorities, means | {"updates": end - first}
