"""IQN (Dabney et al., 2018b): learns the return's whole quantile function, at random fractions."""

from typing import Any

import jax
import jax.numpy as jnp

from dopa.agents.dqn import DQNAgent
from dopa.agents.inputs import EXAMPLES
from dopa.agents.replay_agent import Learner
from dopa.config.parameters import Count, NonNegative, configurable
from dopa.networks.applying import apply
from dopa.networks.building import ModuleFactory, initialize
from dopa.networks.q_networks import ImplicitQuantileNetwork
from dopa.replay.interface import Batch
from dopa.rl.distributional import quantile_huber_loss, quantile_midpoints
from dopa.rl.distributions import select
from dopa.types import Array, EnvSpec, Tree


@configurable
class ImplicitQuantileAgent(DQNAgent):
    """Its network takes observations and fractions [batch, n], and returns [batch, actions, n].

    Args:
        kappa: Where the Huber loss turns straight. 0 gives the plain quantile loss.
        num_tau_samples: The paper's N: fractions at which the loss is taken.
        num_tau_prime_samples: Its N': samples of the target.
        num_quantile_samples: Its K: fractions whose mean is an action's value.
    """

    def __init__(
        self,
        spec: EnvSpec,
        *,
        network: ModuleFactory = ImplicitQuantileNetwork,
        kappa: NonNegative = 1.0,
        num_tau_samples: Count = 64,
        num_tau_prime_samples: Count = 64,
        num_quantile_samples: Count = 32,
        **kwargs: Any,
    ) -> None:
        super().__init__(spec, network=network, **kwargs)
        self.kappa = kappa
        self.num_tau_samples = num_tau_samples
        self.num_tau_prime_samples = num_tau_prime_samples
        self.num_quantile_samples = num_quantile_samples

    def init_params(self, key: Array, observations: Tree) -> Tree:
        taus, shape = jnp.zeros((EXAMPLES, 5)), (EXAMPLES, self.spec.num_actions, 5)
        return initialize(self.network, key, observations, taus, output_shapes=shape)

    def quantiles_at(
        self, params: Tree, observations: Tree, taus: Array, noise_key: Array = None
    ) -> Array:
        """`taus` is [batch, n], or [n] for all observations alike."""
        taus = jnp.broadcast_to(taus, (len(jax.tree.leaves(observations)[0]), taus.shape[-1]))
        rngs = {} if noise_key is None else {"noise": noise_key}
        return apply(self.network, params, observations, taus, rngs=rngs)

    def quantiles(
        self, params: Tree, observations: Tree, key: Array, count: int, training: bool = True
    ) -> tuple[Array, Array]:
        """Quantiles at `count` random fractions, and those fractions."""
        tau_key, noise_key = jax.random.split(key)
        taus = jax.random.uniform(tau_key, (len(jax.tree.leaves(observations)[0]), count))
        return self.quantiles_at(params, observations, taus, noise_key if training else None), taus

    def q_values(
        self, params: Tree, observations: Tree, key: Array, training: bool = True
    ) -> Array:
        count = self.num_quantile_samples
        return self.quantiles(params, observations, key, count, training)[0].mean(-1)

    def return_distribution(
        self, params: Tree, observations: Tree, key: Array
    ) -> tuple[Array, Array]:
        count = self.num_tau_samples
        return self.quantiles_at(params, observations, quantile_midpoints(count)), 1 / count

    def next_quantiles(self, learner: Learner, batch: Batch, key: Array) -> Array:
        count = self.num_tau_prime_samples
        return self.quantiles(learner.target_params, batch.next_observation, key, count)[0]

    def target(self, learner: Learner, batch: Batch, key: Array) -> Array:
        action_key, sample_key = jax.random.split(key)
        action_t = self.best_next_action(learner, batch, action_key)
        return batch.backup(select(self.next_quantiles(learner, batch, sample_key), action_t))

    def loss(self, params: Tree, batch: Batch, target: Array, key: Array) -> Array:
        quantiles, taus = self.quantiles(params, batch.observation, key, self.num_tau_samples)
        quantiles = select(quantiles, batch.action)
        loss = quantile_huber_loss(quantiles=quantiles, taus=taus, targets=target, kappa=self.kappa)
        return loss / (self.kappa or 1)  # so that it tends to the plain loss as kappa falls to 0
