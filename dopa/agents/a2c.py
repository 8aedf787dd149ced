"""Advantage actor-critic: the synchronous form of Mnih et al. (2016)."""

from typing import Any

import optax

from dopa.agents.actor_critic import ActorCriticAgent
from dopa.agents.inputs import Inputs
from dopa.agents.optimizers import as_optimizer
from dopa.agents.rollout_agent import Examples
from dopa.config.parameters import Count, Fraction, NonNegative, Positive, configurable
from dopa.networks.actor_critics import ActorCriticNetwork
from dopa.networks.building import ModuleFactory
from dopa.rl.losses import actor_critic_loss
from dopa.types import Array, EnvSpec, Metrics, Tree


@configurable
class A2CAgent(ActorCriticAgent):
    """One update on each whole rollout. The defaults are for Atari with 16 environments.

    Args:
        network: A module from observations to logits or means [batch, num_outputs] and values.
        encoder: Replaces only the network's encoder.
        recurrent: Gives the network a memory, trained through the rollout: `@GRU` or `@LSTM`.
        optimizer: RMSProp at 7e-4, with decay 0.99 and eps 1e-5 inside the root, by default.
        lambda_: 1 gives the paper's n-step returns, to the rollout's end.
        update_period: Timesteps in a rollout, summed over the environments.
        vf_coefficient: The weight of the critic's loss, which is half its squared error.
        initial_std: Of Box actions, in units where the bounds are -1 and 1.
        greedy_eval: Evaluation takes the likeliest action rather than a sample.
    """

    default_optimizer = optax.rmsprop(7e-4, decay=0.99, eps=1e-5, initial_scale=1.0)

    def __init__(
        self,
        spec: EnvSpec,
        *,
        network: ModuleFactory = ActorCriticNetwork,
        encoder: ModuleFactory | None = None,
        recurrent: ModuleFactory | None = None,
        optimizer: Any = None,
        gamma: Fraction = 0.99,
        lambda_: Fraction = 1.0,
        update_period: Count = 80,
        vf_coefficient: NonNegative = 0.5,
        entropy_coefficient: NonNegative = 0.01,
        max_gradient_norm: Positive | None = 0.5,
        initial_std: Positive = 1.0,
        greedy_eval: bool = True,
        stack_size: Count | None = None,
        normalize_observations: bool = False,
    ) -> None:
        super().__init__(
            spec,
            Inputs(spec, stack_size, normalize_observations),
            as_optimizer(optimizer, self.default_optimizer),
            network=network,
            encoder=encoder,
            recurrent=recurrent,
            sequence_length=update_period,
            initial_std=initial_std,
            greedy_eval=greedy_eval,
            gamma=gamma,
            lambda_=lambda_,
            update_period=update_period,
            num_epochs=1,
            batch_size=None,
            max_gradient_norm=max_gradient_norm,
        )
        self.vf_coefficient = vf_coefficient
        self.entropy_coefficient = entropy_coefficient

    def loss(self, params: Tree, batch: Examples, key: Array) -> tuple[Array, Metrics]:
        distribution, value = self.predict_batch(params, batch)
        return actor_critic_loss(
            actor_losses=-distribution.log_prob(batch.action) * batch.advantage,
            squared_errors=(batch.value + batch.advantage - value) ** 2,
            entropies=distribution.entropy(),
            counts=batch.is_transition,
            vf_coefficient=self.vf_coefficient,
            entropy_coefficient=self.entropy_coefficient,
        )
