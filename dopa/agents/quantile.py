"""QR-DQN (Dabney et al., 2018a): learns evenly spaced quantiles of the return."""

from typing import Any

from dopa.agents.dqn import DQNAgent
from dopa.config.parameters import Count, NonNegative, configurable
from dopa.replay.interface import Batch
from dopa.rl.distributional import quantile_huber_loss, quantile_midpoints
from dopa.rl.distributions import select
from dopa.types import Array, EnvSpec, Tree


@configurable
class QuantileAgent(DQNAgent):
    """Its network returns quantiles [batch, num_actions, num_atoms].

    Args:
        kappa: Where the Huber loss turns straight. 0 gives the plain quantile loss.
    """

    def __init__(
        self, spec: EnvSpec, *, num_atoms: Count = 200, kappa: NonNegative = 1.0, **kwargs: Any
    ) -> None:
        super().__init__(spec, **kwargs)
        self.kappa = kappa
        self.taus = quantile_midpoints(num_atoms)
        self.network_settings["num_atoms"] = num_atoms

    def expectation(self, outputs: Array) -> Array:
        return outputs.mean(-1)

    def return_distribution(
        self, params: Tree, observations: Tree, key: Array
    ) -> tuple[Array, Array]:
        return self.outputs(params, observations, key, False), 1 / len(self.taus)

    def loss(self, params: Tree, batch: Batch, target: Array, key: Array) -> Array:
        quantiles = select(self.outputs(params, batch.observation, key), batch.action)
        return quantile_huber_loss(
            quantiles=quantiles, taus=self.taus, targets=target, kappa=self.kappa
        )
