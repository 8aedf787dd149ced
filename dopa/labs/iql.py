"""Implicit Q-learning (Kostrikov et al., 2022), which values only the actions in its data."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

import dopa
from dopa import networks, rl
from dopa.config.parameters import (
    Count,
    Fraction,
    Natural,
    NonNegative,
    Positive,
    Schedule,
    configurable,
)
from dopa.labs import Array, Metrics, Tree
from dopa.labs.in_turn import Optimizers
from dopa.labs.td3 import ActorAndCritics

_LOG_STD_RANGE = -5.0, 2.0
_LARGEST_WEIGHT = 100.0


@configurable
class IQLAgent(ActorAndCritics):
    """The state's value comes from one more critic, which is given no action.

    Args:
        network: The actor: a module from observations to mean actions in [-1, 1].
        optimizer: Adam at 3e-4 by default.
        actor_optimizer: By default, the same.
        expectile: How far the state's value leans to its best actions. 0.5 gives their mean.
        beta: The actor copies each action with the weight exp(beta x advantage), up to 100.

    The other settings are as for `SACAgent`.
    """

    def __init__(
        self,
        spec: dopa.EnvSpec,
        *,
        network: networks.ModuleFactory = networks.DeterministicActorNetwork,
        critic_network: networks.ModuleFactory = networks.CriticNetwork,
        num_critics: Count = 2,
        encoder: networks.ModuleFactory | None = None,
        optimizer: Any = None,
        actor_optimizer: Any = None,
        gamma: Fraction | Schedule = 0.99,
        update_horizon: Count | Schedule = 1,
        min_replay_history: Natural = 10_000,
        update_period: Count = 1,
        updates_per_period: Count = 1,
        replay: Callable[..., Any] = dopa.ReplayBuffer,
        plugins: tuple[Callable[..., Any], ...] = (),
        target_smoothing_coefficient: Fraction = 0.005,
        expectile: Fraction = 0.7,
        beta: NonNegative = 3.0,
        reward_scale_factor: Positive = 1.0,
        stack_size: Count | None = None,
        normalize_observations: bool = False,
    ) -> None:
        super().__init__(
            spec,
            dopa.Inputs(spec, stack_size, normalize_observations),
            network=network,
            critic_network=critic_network,
            num_critics=num_critics,
            encoder=encoder,
            gamma=gamma,
            update_horizon=update_horizon,
            min_replay_history=min_replay_history,
            update_period=update_period,
            updates_per_period=updates_per_period,
            create_replay=replay,
            plugins=plugins,
        )
        optimizer = dopa.as_optimizer(optimizer, optax.adam(3e-4))
        actor_optimizer = dopa.as_optimizer(actor_optimizer, optimizer)
        self.optimizer = Optimizers(actor=actor_optimizer, critics=optimizer, value=optimizer)
        self.target_smoothing_coefficient = target_smoothing_coefficient
        self.expectile, self.beta, self.reward_scale_factor = expectile, beta, reward_scale_factor

    def init_params(self, key: Array, observations: Tree) -> Tree:
        key, value_key = jax.random.split(key)
        params, nothing = super().init_params(key, observations), _no_actions(observations)
        value = networks.initialize(
            self.critic, value_key, observations, nothing, output_shapes=nothing.shape[:1]
        )
        actor = {"mean": params["actor"], "log_std": jnp.zeros(self.action_size)}
        return params | {"actor": actor, "value": value}

    def init_target(self, params: Tree) -> Tree:
        return super().init_target(params["critics"])

    def best_action(self, params: Tree, observations: Tree) -> Array:
        return networks.apply(self.actor, params["actor"]["mean"], observations)

    def exploration_std(self, params: Tree) -> Array:
        return jnp.exp(jnp.clip(params["actor"]["log_std"], *_LOG_STD_RANGE))

    def value(self, params: Tree, observations: Tree) -> Array:
        return networks.apply(self.critic, params["value"], observations, _no_actions(observations))

    def estimates(self, policy: dopa.Policy, memory: Tree, step: dopa.Step, key: Array) -> Tree:
        return {"value": self.value(policy.params, self.inputs.prepare(policy, memory, step)[1])}

    def update(
        self, learner: dopa.Learner, batch: dopa.Batch, key: Array
    ) -> tuple[dopa.Learner, Array, Metrics]:
        value_key, actor_key, critic_key = jax.random.split(key, 3)
        batch, seen = (
            batch._replace(reward=self.reward_scale_factor * batch.reward),
            batch.observation,
        )
        q_value = self.action_values(learner.target_params, seen, batch.action).min(0)

        def expectile_loss(params: Tree) -> tuple[Array, Array]:
            error = q_value - self.value(params, seen)
            share = jnp.where(error > 0, self.expectile, 1 - self.expectile)
            return ((batch.weight * share * error**2).mean(),) * 2

        learner, value_loss = self.optimizer.step("value", expectile_loss, learner, value_key)
        advantage = q_value - self.value(learner.params, seen)
        weight = jnp.exp(jnp.minimum(self.beta * advantage, math.log(_LARGEST_WEIGHT)))

        def cloning_loss(params: Tree) -> tuple[Array, Array]:
            log_std = jnp.log(self.exploration_std(params))
            log_prob = rl.Gaussian(self.best_action(params, seen), log_std).log_prob(batch.action)
            return (-(batch.weight * weight * log_prob).mean(),) * 2

        learner, actor_loss = self.optimizer.step("actor", cloning_loss, learner, actor_key)
        target = batch.backup(self.value(learner.params, batch.next_observation))
        learner, priorities, metrics = self.fit_critics(learner, batch, target, critic_key)
        targets = optax.incremental_update(
            learner.params["critics"], learner.target_params, self.target_smoothing_coefficient
        )
        learner = learner._replace(target_params=targets, target_syncs=learner.target_syncs + 1)
        return learner, priorities, metrics | {"value_loss": value_loss, "actor_loss": actor_loss}


def _no_actions(observations: Tree) -> Array:
    return jnp.zeros((len(jax.tree.leaves(observations)[0]), 0))
