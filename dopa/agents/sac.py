"""Soft actor-critic with twin critics and a learned temperature (Haarnoja et al., 2018)."""

import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import optax

from dopa.agents.action_spaces import require_actions
from dopa.agents.inputs import EXAMPLES, Inputs
from dopa.agents.optimizers import as_optimizer, gradient_step
from dopa.agents.replay_agent import Learner, ReplayAgent
from dopa.config.parameters import (
    Count,
    Fraction,
    Natural,
    NonNegative,
    Positive,
    Schedule,
    configurable,
)
from dopa.networks.actor_critics import CriticNetwork, GaussianActorNetwork
from dopa.networks.applying import apply
from dopa.networks.building import ModuleFactory, build, initialize
from dopa.replay.buffer import ReplayBuffer
from dopa.replay.interface import Batch
from dopa.replay.prioritized import priorities_from
from dopa.rl.distributions import Gaussian, sample_squashed
from dopa.types import Array, EnvSpec, Metrics, Policy, Step, Tree

_LOG_STD_RANGE = -20.0, 2.0


@configurable
class SACAgent(ReplayAgent):
    """Actions lie in [-1, 1] here, so entropies do not depend on the environment's units.

    Args:
        network: The actor: a module from observations to means and log standard deviations.
        critic_network: A module from observations and actions to values.
        encoder: Replaces only the encoders. The actor and each critic have their own weights.
        optimizer: For the actor, critics and temperature alike; Adam at 3e-4 by default.
        update_horizon: The n of n-step returns, which carry entropy for the last step only.
        min_replay_history: Steps of uniformly random play before the first update.
        replay: Such as `@PrioritizedReplayBuffer`. It and the next three are as for `DQNAgent`.
        target_smoothing_coefficient: The share of the critics that each update gives the targets.
        initial_temperature: The entropy's weight at the start. 0 turns the entropy off.
        target_entropy: What the temperature steers towards. By default it is the action's size
            times `target_entropy_per_dimension`.
    """

    former_names: ClassVar[Mapping[str, str]] = {
        **ReplayAgent.former_names,
        "q_value": "worth",
        "update_targets": "follow",
    }

    def __init__(
        self,
        spec: EnvSpec,
        *,
        network: ModuleFactory = GaussianActorNetwork,
        critic_network: ModuleFactory = CriticNetwork,
        num_critics: Count = 2,
        encoder: ModuleFactory | None = None,
        optimizer: Any = None,
        gamma: Fraction | Schedule = 0.99,
        update_horizon: Count | Schedule = 1,
        min_replay_history: Natural = 10_000,
        update_period: Count = 1,
        updates_per_period: Count = 1,
        replay: Callable[..., Any] = ReplayBuffer,
        sequence_length: Natural = 0,
        burn_in: Natural = 0,
        plugins: tuple[Callable[..., Any], ...] = (),
        target_smoothing_coefficient: Fraction = 0.005,
        initial_temperature: NonNegative = 1.0,
        learn_temperature: bool = True,
        target_entropy: float | None = None,
        target_entropy_per_dimension: float = -1.0,
        reward_scale_factor: Positive = 1.0,
        stack_size: Count | None = None,
        normalize_observations: bool = False,
    ) -> None:
        require_actions(self, spec, "bounded Box")
        super().__init__(
            spec,
            Inputs(spec, stack_size, normalize_observations),
            gamma=gamma,
            update_horizon=update_horizon,
            min_replay_history=min_replay_history,
            update_period=update_period,
            updates_per_period=updates_per_period,
            create_replay=replay,
            sequence_length=sequence_length,
            burn_in=burn_in,
            plugins=plugins,
        )
        self.action_size = math.prod(spec.action_space.shape or ())
        self.actor = build(network, spec=spec, num_outputs=self.action_size, encoder=encoder)
        self.critic = self.build_critic(critic_network, spec=spec, encoder=encoder)
        self.num_critics = num_critics
        self.optimizer = as_optimizer(optimizer, optax.adam(3e-4))
        self.target_smoothing_coefficient = target_smoothing_coefficient
        self.initial_temperature = initial_temperature
        self.learn_temperature = learn_temperature and initial_temperature > 0
        by_size = target_entropy_per_dimension * self.action_size
        self.target_entropy = by_size if target_entropy is None else target_entropy
        self.reward_scale_factor = reward_scale_factor

    def build_critic(self, factory: ModuleFactory, **offered: Any) -> Any:
        return build(factory, **offered)

    def init_critic(self, key: Array, observations: Tree, actions: Array) -> Tree:
        return initialize(self.critic, key, observations, actions, output_shapes=(EXAMPLES,))

    def init_params(self, key: Array, observations: Tree) -> Tree:
        actor_key, *critic_keys = jax.random.split(key, 1 + self.num_critics)
        actions = jnp.zeros((EXAMPLES, self.action_size))
        return {
            "actor": initialize(
                self.actor, actor_key, observations, output_shapes=(actions.shape,) * 2
            ),
            "critics": [self.init_critic(key, observations, actions) for key in critic_keys],
            "log_temperature_gain": jnp.float32(0),
        }

    def init_target(self, params: Tree) -> Tree:
        return super().init_target(params["critics"])

    def distribution(self, params: Tree, observations: Tree) -> Gaussian:
        """The action before tanh."""
        mean, log_std = apply(self.actor, params["actor"], observations)
        return Gaussian(mean, jnp.clip(log_std, *_LOG_STD_RANGE))

    def action_values(self, critics: Tree, observations: Tree, actions: Array) -> Array:
        """[critic, batch]"""
        return jnp.stack([apply(self.critic, each, observations, actions) for each in critics])

    def temperature(self, params: Tree) -> Array:
        return self.initial_temperature * jnp.exp(params["log_temperature_gain"])

    def choose(
        self, policy: Policy, observations: Tree, action_mask: Array, key: Array, *, training: bool
    ) -> Array:
        distribution = self.distribution(policy.params, observations)
        if not training:
            return jnp.tanh(distribution.mean)
        sample_key, warmup_key = jax.random.split(key)
        at_random = jax.random.uniform(warmup_key, distribution.mean.shape, minval=-1, maxval=1)
        is_warming_up = policy.steps < self.min_replay_history
        return jnp.where(is_warming_up, at_random, jnp.tanh(distribution.sample(sample_key)))

    def estimates(self, policy: Policy, memory: Tree, step: Step, key: Array) -> dict[str, Array]:
        _, observations = self.inputs.prepare(policy, memory, step)
        actions = jnp.tanh(self.distribution(policy.params, observations).mean)
        return {"value": self.q_value(policy.params["critics"], observations, actions)}

    def q_value(self, critics: Tree, observations: Tree, actions: Array) -> Array:
        """What the actor maximises."""
        return self.action_values(critics, observations, actions).min(0)

    def next_action(self, learner: Learner, batch: Batch, key: Array) -> tuple[Array, Array]:
        """A sample of the actor's, and the entropy bonus that comes with it."""
        distribution = self.distribution(learner.params, batch.next_observation)
        action_t, log_prob_t = sample_squashed(key, distribution)
        return action_t, -self.temperature(learner.params) * log_prob_t

    def critic_losses(
        self, critics: Tree, learner: Learner, batch: Batch, key: Array
    ) -> tuple[Array, Tree]:
        """One loss for each transition, and anything that `update_targets` is to get."""
        action_t, bonus_t = self.next_action(learner, batch, key)
        q_t = self.q_value(learner.target_params, batch.next_observation, action_t)
        q_tm1 = self.action_values(critics, batch.observation, batch.action)
        return 0.5 * ((batch.backup(q_t + bonus_t) - q_tm1) ** 2).sum(0), None

    def update_targets(self, learner: Learner, passed_on: Tree) -> Learner:
        """Moves what trails the critics, after their step."""
        target_params = optax.incremental_update(
            learner.params["critics"], learner.target_params, self.target_smoothing_coefficient
        )
        return learner._replace(target_params=target_params, target_syncs=learner.target_syncs + 1)

    def update(self, learner: Learner, batch: Batch, key: Array) -> tuple[Learner, Array, Metrics]:
        target_key, action_key, auxiliary_key = jax.random.split(key, 3)
        batch = batch._replace(reward=self.reward_scale_factor * batch.reward)
        temperature = self.temperature(learner.params)

        # One sum of three losses, each of which reads the other parts from `learner`, as constants.
        def loss(params: Tree) -> tuple[Array, tuple[Array, Tree, Metrics]]:
            losses, passed_on = self.critic_losses(params["critics"], learner, batch, target_key)
            action, log_prob = sample_squashed(
                action_key, self.distribution(params, batch.observation)
            )
            q = self.q_value(learner.params["critics"], batch.observation, action)
            metrics = {
                "critic_loss": (batch.weight * losses).mean(),
                "actor_loss": (temperature * log_prob - q).mean(),
                "entropy": -jax.lax.stop_gradient(log_prob).mean(),
                "temperature": temperature,
            }
            total = metrics["critic_loss"] + metrics["actor_loss"]
            if self.learn_temperature:
                total += params["log_temperature_gain"] * (metrics["entropy"] - self.target_entropy)
            added, more = self.auxiliary_loss(params, learner, batch, auxiliary_key)
            return total + (batch.weight * added).mean(), (losses, passed_on, metrics | more)

        params, optimizer_state, (losses, passed_on, metrics) = gradient_step(
            self.optimizer, loss, learner.params, learner.optimizer_state, key
        )
        stepped = learner._replace(params=params, optimizer_state=optimizer_state)
        return self.update_targets(stepped, passed_on), priorities_from(losses), metrics
