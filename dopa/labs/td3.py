"""TD3 (Fujimoto et al., 2018), and its offline form TD3+BC (Fujimoto and Gu, 2021)."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

import dopa
from dopa import networks
from dopa.config.parameters import Count, Fraction, Natural, NonNegative, Schedule, configurable
from dopa.labs import Array, Metrics, Tree
from dopa.labs.in_turn import Optimizers, delayed


class ActorAndCritics(dopa.ReplayAgent):
    """An actor that gives one action in [-1, 1], and critics. A subclass adds noise and losses."""

    def __init__(
        self,
        spec: dopa.EnvSpec,
        inputs: dopa.Inputs,
        *,
        network: networks.ModuleFactory,
        critic_network: networks.ModuleFactory,
        num_critics: int,
        encoder: networks.ModuleFactory | None,
        **kwargs: Any,
    ) -> None:
        dopa.require_actions(self, spec, "bounded Box")
        super().__init__(spec, inputs, **kwargs)
        self.action_size, self.num_critics = math.prod(spec.action_space.shape or ()), num_critics
        shared = {"spec": spec, "encoder": encoder}
        self.actor = networks.build(network, num_outputs=self.action_size, **shared)
        self.critic = networks.build(critic_network, **shared)

    def init_params(self, key: Array, observations: Tree) -> Tree:
        actor_key, *critic_keys = jax.random.split(key, 1 + self.num_critics)
        size = len(jax.tree.leaves(observations)[0])
        actions = jnp.zeros((size, self.action_size))
        return {
            "actor": networks.initialize(
                self.actor, actor_key, observations, output_shapes=actions.shape
            ),
            "critics": [
                networks.initialize(self.critic, key, observations, actions, output_shapes=(size,))
                for key in critic_keys
            ],
        }

    def best_action(self, params: Tree, observations: Tree) -> Array:
        return networks.apply(self.actor, params["actor"], observations)

    def action_values(self, critics: Tree, observations: Tree, actions: Array) -> Array:
        """[critic, batch]"""
        return jnp.stack([networks.apply(self.critic, x, observations, actions) for x in critics])

    def exploration_std(self, params: Tree) -> Array:
        raise NotImplementedError

    def choose(
        self,
        policy: dopa.Policy,
        observations: Tree,
        action_mask: Array,
        key: Array,
        *,
        training: bool,
    ) -> Array:
        action = self.best_action(policy.params, observations)
        if not training:
            return action
        noise_key, warmup_key = jax.random.split(key)
        noise = self.exploration_std(policy.params) * jax.random.normal(noise_key, action.shape)
        at_random = jax.random.uniform(warmup_key, action.shape, minval=-1, maxval=1)
        is_warming_up = policy.steps < self.min_replay_history
        return jnp.where(is_warming_up, at_random, jnp.clip(action + noise, -1, 1))

    def estimates(self, policy: dopa.Policy, memory: Tree, step: dopa.Step, key: Array) -> Tree:
        _, observations = self.inputs.prepare(policy, memory, step)
        action = self.best_action(policy.params, observations)
        return {"value": self.action_values(policy.params["critics"], observations, action).min(0)}

    def fit_critics(
        self, learner: dopa.Learner, batch: dopa.Batch, target: Array, key: Array
    ) -> tuple[dopa.Learner, Array, Metrics]:
        """One step on the sum of their squared errors."""

        def loss(params: Tree) -> tuple[Array, tuple[Array, Metrics]]:
            q_tm1 = self.action_values(params["critics"], batch.observation, batch.action)
            losses = ((target - q_tm1) ** 2).sum(0)
            added, metrics = self.auxiliary_loss(params, learner, batch, key)
            metrics = metrics | {"critic_loss": (batch.weight * losses).mean()}
            return (batch.weight * (losses + added)).mean(), (losses, metrics)

        stepped, (losses, metrics) = self.optimizer.step("critics", loss, learner, key)
        return stepped, dopa.priorities_from(losses), metrics


@configurable
class TD3Agent(ActorAndCritics):
    """With one critic, no delay and no target noise, it is DDPG. Noise is in units of the bound.

    Args:
        network: The actor: a module from observations to actions in [-1, 1].
        optimizer: For the actor and the critics alike; Adam at 3e-4 by default.
        policy_delay: The actor and the targets move in one of this many updates.
        exploration_noise: The standard deviation of the noise on actions in training.
        target_noise: And of that on the target's action, which is cut off at `target_noise_clip`.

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
        gamma: Fraction | Schedule = 0.99,
        update_horizon: Count | Schedule = 1,
        min_replay_history: Natural = 25_000,
        update_period: Count = 1,
        updates_per_period: Count = 1,
        replay: Callable[..., Any] = dopa.ReplayBuffer,
        plugins: tuple[Callable[..., Any], ...] = (),
        target_smoothing_coefficient: Fraction = 0.005,
        policy_delay: Count = 2,
        exploration_noise: NonNegative = 0.1,
        target_noise: NonNegative = 0.2,
        target_noise_clip: NonNegative = 0.5,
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
        self.optimizer = Optimizers(actor=optimizer, critics=optimizer)
        self.target_smoothing_coefficient = target_smoothing_coefficient
        self.policy_delay, self.exploration_noise = policy_delay, exploration_noise
        self.target_noise, self.target_noise_clip = target_noise, target_noise_clip

    def exploration_std(self, params: Tree) -> Array:
        return self.exploration_noise

    def target(self, learner: dopa.Learner, batch: dopa.Batch, key: Array) -> Array:
        targets, limit = learner.target_params, self.target_noise_clip
        noise = jnp.clip(
            self.target_noise * jax.random.normal(key, batch.action.shape), -limit, limit
        )
        action_t = jnp.clip(self.best_action(targets, batch.next_observation) + noise, -1, 1)
        q_t = self.action_values(targets["critics"], batch.next_observation, action_t)
        return batch.backup(q_t.min(0))

    def actor_loss(self, action: Array, q_value: Array, batch: dopa.Batch) -> Array:
        """Given the actor's actions, and the first critic's values of them."""
        return -q_value.mean()

    def update(
        self, learner: dopa.Learner, batch: dopa.Batch, key: Array
    ) -> tuple[dopa.Learner, Array, Metrics]:
        noise_key, critic_key, actor_key = jax.random.split(key, 3)
        target = self.target(learner, batch, noise_key)
        learner, priorities, metrics = self.fit_critics(learner, batch, target, critic_key)

        def loss(params: Tree) -> tuple[Array, Array]:
            action = self.best_action(params, batch.observation)
            (q_value,) = self.action_values(params["critics"][:1], batch.observation, action)
            return (self.actor_loss(action, q_value, batch),) * 2

        def move_actor_and_targets(learner: dopa.Learner) -> tuple[dopa.Learner, Array]:
            learner, actor_loss = self.optimizer.step("actor", loss, learner, actor_key)
            targets = optax.incremental_update(
                learner.params, learner.target_params, self.target_smoothing_coefficient
            )
            syncs = learner.target_syncs + 1
            return learner._replace(target_params=targets, target_syncs=syncs), actor_loss

        learner, actor_loss = delayed(self.policy_delay, move_actor_and_targets, learner)
        return learner, priorities, metrics | {"actor_loss": actor_loss}


@configurable
class TD3BCAgent(TD3Agent):
    """TD3 whose actor also stays near the data's actions. gin's `TD3Agent.*` settings apply.

    Args:
        alpha: The weight of the values, in units of their mean size, against the squared error.
    """

    def __init__(self, spec: dopa.EnvSpec, *, alpha: NonNegative = 2.5, **kwargs: Any) -> None:
        super().__init__(spec, **kwargs)
        self.alpha = alpha

    def actor_loss(self, action: Array, q_value: Array, batch: dopa.Batch) -> Array:
        size = jnp.maximum(jax.lax.stop_gradient(jnp.abs(q_value).mean()), 1e-8)
        return -self.alpha / size * q_value.mean() + ((action - batch.action) ** 2).mean()
