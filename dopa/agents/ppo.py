"""Proximal policy optimisation (Schulman et al., 2017), with generalised advantage estimation."""

from typing import Any

import jax.numpy as jnp
import optax

from dopa.agents.actor_critic import ActorCriticAgent
from dopa.agents.inputs import Inputs
from dopa.agents.optimizers import as_optimizer
from dopa.agents.rollout_agent import Examples
from dopa.config.parameters import Count, Fraction, NonNegative, Positive, configurable
from dopa.errors import DopaError
from dopa.networks.actor_critics import ActorCriticNetwork
from dopa.networks.building import ModuleFactory
from dopa.rl.losses import actor_critic_loss, clipped_surrogate
from dopa.types import Array, EnvSpec, Metrics, Tree


@configurable
class PPOAgent(ActorCriticAgent):
    """The defaults are the paper's for continuous control.

    Args:
        network: A module from observations to logits or means [batch, num_outputs] and values.
        encoder: Replaces only the network's encoder.
        recurrent: Gives the network a memory: `@GRU` or `@LSTM`.
        optimizer: Adam at 3e-4 with eps 1e-5 by default.
        update_period: Timesteps in a rollout, summed over the environments.
        batch_size: Timesteps in a minibatch.
        sequence_length: With `recurrent`, the most timesteps that a gradient flows back through.
        epsilon: How far the probability ratio may move from 1 before it is clipped.
        vf_coefficient: The weight of the critic's loss, which is half its squared error.
        clip_critic_loss: Also keeps values within `epsilon` of the rollout's.
        initial_std: Of Box actions, in units where the bounds are -1 and 1.
        greedy_eval: Evaluation takes the likeliest action rather than a sample.
    """

    def __init__(
        self,
        spec: EnvSpec,
        *,
        network: ModuleFactory = ActorCriticNetwork,
        encoder: ModuleFactory | None = None,
        recurrent: ModuleFactory | None = None,
        optimizer: Any = None,
        gamma: Fraction = 0.99,
        lambda_: Fraction = 0.95,
        update_period: Count = 2048,
        num_epochs: Count = 10,
        batch_size: Count = 64,
        sequence_length: Count = 32,
        epsilon: Positive = 0.2,
        vf_coefficient: NonNegative = 0.5,
        entropy_coefficient: NonNegative = 0.0,
        clip_critic_loss: bool = False,
        normalize_advantages: bool = True,
        max_gradient_norm: Positive | None = 0.5,
        initial_std: Positive = 1.0,
        greedy_eval: bool = True,
        stack_size: Count | None = None,
        normalize_observations: bool = False,
    ) -> None:
        if batch_size == 1 and normalize_advantages:
            raise DopaError(
                "A batch of one has advantage 0 once normalised, so nothing would be learned. "
                "Raise PPOAgent.batch_size, or turn PPOAgent.normalize_advantages off."
            )
        super().__init__(
            spec,
            Inputs(spec, stack_size, normalize_observations),
            as_optimizer(optimizer, optax.adam(3e-4, eps=1e-5)),
            network=network,
            encoder=encoder,
            recurrent=recurrent,
            sequence_length=min(sequence_length, batch_size),
            initial_std=initial_std,
            greedy_eval=greedy_eval,
            gamma=gamma,
            lambda_=lambda_,
            update_period=update_period,
            num_epochs=num_epochs,
            batch_size=batch_size,
            max_gradient_norm=max_gradient_norm,
        )
        self.epsilon = epsilon
        self.vf_coefficient = vf_coefficient
        self.entropy_coefficient = entropy_coefficient
        self.clip_critic_loss = clip_critic_loss
        self.normalize_advantages = normalize_advantages

    def loss(self, params: Tree, batch: Examples, key: Array) -> tuple[Array, Metrics]:
        return self._clipped_loss(*self.predict_batch(params, batch), batch, batch.advantage)

    def _clipped_loss(
        self, distribution: Any, value: Array, batch: Examples, advantage: Array
    ) -> tuple[Array, Metrics]:
        """`advantage` is the actor's. The critic's target comes from the batch."""
        log_prob_when_acting, mean = batch.extras.log_prob, batch.mean
        log_ratio = distribution.log_prob(batch.action) - log_prob_when_acting
        log_ratio = jnp.where(batch.is_transition, log_ratio, 0)
        ratio = jnp.exp(log_ratio)
        if self.normalize_advantages:
            advantage -= mean(advantage)
            advantage /= jnp.sqrt(mean(advantage**2)) + 1e-8

        target = batch.value + batch.advantage
        errors = (target - value) ** 2
        if self.clip_critic_loss:
            clipped = jnp.clip(value, batch.value - self.epsilon, batch.value + self.epsilon)
            errors = jnp.maximum(errors, (target - clipped) ** 2)

        loss, metrics = actor_critic_loss(
            actor_losses=clipped_surrogate(ratio=ratio, advantage=advantage, epsilon=self.epsilon),
            squared_errors=errors,
            entropies=distribution.entropy(),
            counts=batch.is_transition,
            vf_coefficient=self.vf_coefficient,
            entropy_coefficient=self.entropy_coefficient,
        )
        return loss, metrics | {
            "kl_divergence": mean(ratio - 1 - log_ratio),
            "clipped_share": mean(jnp.abs(ratio - 1) > self.epsilon),
        }
