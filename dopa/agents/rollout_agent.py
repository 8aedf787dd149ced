"""What agents without replay share: lambda-returns over a rollout, then epochs of minibatches."""

import abc
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from dopa.agents.inputs import Inputs
from dopa.agents.optimizers import gradient_step
from dopa.errors import DopaError
from dopa.rl.returns import generalized_advantages
from dopa.rl.statistics import masked_mean
from dopa.runtime.reductions import reduce_metrics
from dopa.runtime.sharding import split_batch
from dopa.types import Array, EnvSpec, Metrics, Policy, Step, Trajectory, Tree


class State(NamedTuple):
    policy: Policy
    optimizer_state: Tree


class Examples(NamedTuple):
    """Rows of a rollout. `value + advantage` is the lambda-return."""

    observation: Tree
    action_mask: Array | None
    action: Array
    extras: Tree  # this and `value` are as `choose` returned them
    value: Array
    advantage: Array
    is_transition: Array

    def mean(self, values: Array) -> Array:
        return masked_mean(values, self.is_transition)


class RolloutAgent(abc.ABC):
    """A subclass supplies `init_params`, `choose` and `loss`.

    With no `batch_size`, an epoch is one update on the whole rollout.
    """

    sequence_length = 1  # a batch consists of runs of this many timesteps from one environment

    def __init__(
        self,
        spec: EnvSpec,
        inputs: Inputs,
        optimizer: Any,
        *,
        gamma: float,
        lambda_: float,
        update_period: int,
        num_epochs: int,
        batch_size: int | None,
        max_gradient_norm: float | None,
    ) -> None:
        if batch_size is not None and batch_size > update_period:
            name = type(self).__name__
            raise DopaError(
                f"{name}.batch_size = {batch_size} is more than a rollout holds "
                f"({name}.update_period = {update_period}). Lower the first or raise the second."
            )
        self.spec = spec
        self.inputs = inputs
        self.optimizer = optimizer
        if max_gradient_norm is not None:
            self.optimizer = optax.chain(optax.clip_by_global_norm(max_gradient_norm), optimizer)
        self.gamma = gamma
        self.lambda_ = lambda_
        self.rollout_length = math.ceil(update_period / spec.num_envs)
        self.num_epochs = num_epochs
        self.batch_size = batch_size

    @abc.abstractmethod
    def init_params(self, key: Array, observations: Tree) -> Tree:
        """Random weights, given an example batch of the network's inputs."""

    @abc.abstractmethod
    def choose(
        self, policy: Policy, observations: Tree, action_mask: Array, key: Array, *, training: bool
    ) -> tuple[Array, Array, Tree]:
        """Actions, the states' values, and extras, for stacked and normalised observations."""

    @abc.abstractmethod
    def loss(self, params: Tree, batch: Examples, key: Array) -> tuple[Array, Metrics]: ...

    def init(self, key: Array, start_from: Policy | None = None) -> State:
        params = self.init_params(key, self.inputs.network_example())
        policy = self.inputs.first_policy(params, start_from)
        return State(policy, self.optimizer.init(policy.params))

    def policy(self, state: State) -> Policy:
        return state.policy

    def initial_memory(self, num_envs: int) -> Tree:
        return self.inputs.initial_memory(num_envs)

    def act(
        self, policy: Policy, memory: Tree, step: Step, key: Array, *, training: bool
    ) -> tuple[Array, Tree, Tree]:
        memory, observations = self.inputs.prepare(policy, memory, step)
        action, *extras = self.choose(
            policy, observations, step.action_mask, key, training=training
        )
        return action, memory, extras

    def learn(self, state: State, trajectory: Trajectory, key: Array) -> tuple[State, Metrics]:
        value_key, order_key, loss_key = jax.random.split(key, 3)
        examples = self._examples(state.policy, trajectory, value_key)

        def update(carry: tuple[Tree, Tree], turn: tuple[Array, Array]) -> tuple[Any, Metrics]:
            indices, key = turn
            batch = split_batch(jax.tree.map(lambda x: x[indices], examples))
            batch = batch._replace(is_transition=batch.is_transition & (indices >= 0))
            params, optimizer_state, metrics = self.update(*carry, batch, key)
            return (params, optimizer_state), metrics

        minibatches = self._minibatches(order_key)
        turns = minibatches, jax.random.split(loss_key, len(minibatches))
        start = state.policy.params, state.optimizer_state
        (params, optimizer_state), metrics = jax.lax.scan(update, start, turns)
        # Only now, so that all epochs saw observations as the rollout did.
        policy = self.inputs.next_policy(state.policy, params, trajectory)
        metrics = reduce_metrics(metrics) | {"updates": len(minibatches)}
        return State(policy, optimizer_state), metrics

    def update(
        self, params: Tree, optimizer_state: Tree, batch: Examples, key: Array
    ) -> tuple[Tree, Tree, Metrics]:
        return gradient_step(
            self.optimizer, lambda x: self.loss(x, batch, key), params, optimizer_state, key
        )

    def seen(self, policy: Policy, trajectory: Trajectory) -> Tree:
        """What `choose` gets as observations, at timesteps 0 to T."""
        return self.inputs.normalize(policy.normalizer, self.inputs.stack_trajectory(trajectory))

    def _examples(self, policy: Policy, trajectory: Trajectory, key: Array) -> Examples:
        """Rows 0 to T - 1 of all environments, along one axis."""
        steps, (values, extras) = trajectory.steps, trajectory.extras
        observations = self.seen(policy, trajectory)
        last_seen, last_mask = jax.tree.map(lambda x: x[-1], (observations, steps.action_mask))
        _, last_value, _ = self.choose(policy, last_seen, last_mask, key, training=True)
        advantages = self._advantages(jnp.concatenate([values, last_value[None]]), trajectory)
        seen, masks = jax.tree.map(lambda x: x[:-1], (observations, steps.action_mask))
        examples = Examples(
            seen, masks, trajectory.actions, extras, values, advantages, trajectory.is_transition
        )
        return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), examples)

    def _advantages(self, values: Array, trajectory: Trajectory) -> Array:
        return generalized_advantages(
            values=values,
            rewards=trajectory.steps.reward[1:],
            discounts=self.gamma * trajectory.steps.discount[1:],
            is_transition=trajectory.is_transition,
            lambda_=self.lambda_,
        )

    def _minibatches(self, key: Array) -> Array:
        """Indices of examples for all epochs. Where they do not divide evenly, -1 pads them."""
        length, num_envs = self.sequence_length, self.spec.num_envs
        indices = np.arange(self.rollout_length * num_envs).reshape(-1, num_envs)
        indices = np.pad(indices, ((0, -len(indices) % length), (0, 0)), constant_values=-1)
        sequences = indices.reshape(-1, length, num_envs).swapaxes(1, 2).reshape(-1, length)
        if self.batch_size is None:
            return jnp.tile(sequences.ravel(), (self.num_epochs, 1))
        total = len(sequences)
        count = math.ceil(total / (self.batch_size // length))
        size = math.ceil(total / count)
        keys = jax.random.split(key, self.num_epochs)
        epochs = jax.vmap(lambda key: jax.random.permutation(key, total))(keys)
        epochs = jnp.pad(epochs, ((0, 0), (0, count * size - total)), constant_values=-1)
        chosen = epochs.reshape(-1, size, count).swapaxes(1, 2)
        minibatches = jnp.where(chosen[..., None] < 0, -1, jnp.asarray(sequences)[chosen])
        return minibatches.reshape(-1, size * length)
