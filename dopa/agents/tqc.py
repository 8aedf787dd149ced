"""Truncated quantile critics (Kuznetsov et al., 2020): SAC with a dial for overestimation."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dopa.agents.inputs import EXAMPLES
from dopa.agents.replay_agent import Learner
from dopa.agents.sac import SACAgent
from dopa.config.parameters import Count, Natural, configurable
from dopa.errors import DopaError
from dopa.networks.building import ModuleFactory, initialize
from dopa.replay.interface import Batch
from dopa.rl.distributional import quantile_huber_loss, quantile_midpoints
from dopa.types import Array, EnvSpec, Tree


@configurable
class TQCAgent(SACAgent):
    """Its critics return quantiles [batch, num_atoms]. The paper has five critics of 3 x 512.

    Args:
        dropped_atoms: Times the number of critics, how many of the highest of all their quantiles
            the target leaves out.
    """

    def __init__(
        self, spec: EnvSpec, *, num_atoms: Count = 25, dropped_atoms: Natural = 2, **kwargs: Any
    ) -> None:
        if dropped_atoms >= num_atoms:
            raise DopaError(
                f"TQCAgent.dropped_atoms = {dropped_atoms} leaves none of TQCAgent.num_atoms = "
                f"{num_atoms}. Lower the first or raise the second."
            )
        self.num_atoms, self.dropped_atoms = num_atoms, dropped_atoms
        super().__init__(spec, **kwargs)

    def build_critic(self, factory: ModuleFactory, **offered: Any) -> Any:
        return super().build_critic(factory, **offered, num_atoms=self.num_atoms)

    def init_critic(self, key: Array, observations: Tree, actions: Array) -> Tree:
        shape = EXAMPLES, self.num_atoms
        return initialize(self.critic, key, observations, actions, output_shapes=shape)

    def q_value(self, critics: Tree, observations: Tree, actions: Array) -> Array:
        return self.action_values(critics, observations, actions).mean((0, 2))

    def critic_losses(
        self, critics: Tree, learner: Learner, batch: Batch, key: Array
    ) -> tuple[Array, Tree]:
        action_t, bonus_t = self.next_action(learner, batch, key)
        atoms_t = self.action_values(learner.target_params, batch.next_observation, action_t)
        kept = self.num_critics * (self.num_atoms - self.dropped_atoms)
        lowest_t = -jax.lax.top_k(-jnp.hstack(atoms_t), kept)[0]
        losses = quantile_huber_loss(
            quantiles=jnp.hstack(self.action_values(critics, batch.observation, batch.action)),
            taus=np.tile(quantile_midpoints(self.num_atoms), self.num_critics),
            targets=batch.backup(lowest_t + bonus_t[:, None]),
            kappa=1.0,
        )
        return losses / self.num_atoms, None
