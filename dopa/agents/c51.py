"""C51 (Bellemare et al., 2017): learns the return's distribution over a fixed row of atoms."""

from typing import Any

import jax
import numpy as np

from dopa.agents.dqn import DQNAgent
from dopa.agents.replay_agent import Learner
from dopa.config.parameters import Count, configurable
from dopa.errors import DopaError
from dopa.replay.interface import Batch
from dopa.rl.distributional import project_onto_support
from dopa.rl.distributions import select
from dopa.types import Array, EnvSpec, Tree


@configurable
class C51Agent(DQNAgent):
    """Its network returns logits [batch, num_actions, num_atoms].

    Args:
        vmax: The highest atom. Discounted returns beyond the atoms are clipped to them.
        vmin: The lowest; by default -vmax.
    """

    def __init__(
        self,
        spec: EnvSpec,
        *,
        num_atoms: Count = 51,
        vmin: float | None = None,
        vmax: float = 10.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(spec, **kwargs)
        vmin = -vmax if vmin is None else vmin
        if num_atoms < 2 or not -np.inf < vmin < vmax < np.inf:
            raise DopaError(
                f"{type(self).__name__} has {num_atoms} atoms from {vmin} to {vmax}. Give it "
                "num_atoms of 2 or more, and a vmin below vmax."
            )
        self.support = np.linspace(vmin, vmax, num_atoms, dtype=np.float32)
        self.network_settings["num_atoms"] = num_atoms

    def expectation(self, outputs: Array) -> Array:
        return (jax.nn.softmax(outputs) * self.support).sum(-1)

    def return_distribution(
        self, params: Tree, observations: Tree, key: Array
    ) -> tuple[Array, Array]:
        """Returns and their probabilities, which broadcast to [batch, num_actions, n]."""
        return self.support, jax.nn.softmax(self.outputs(params, observations, key, False))

    def target(self, learner: Learner, batch: Batch, key: Array) -> Array:
        logits_t = self.outputs(learner.target_params, batch.next_observation, key)
        probabilities = jax.nn.softmax(select(logits_t, self.best_next_action(learner, batch, key)))
        return project_onto_support(batch.backup(self.support[None]), probabilities, self.support)

    def loss(self, params: Tree, batch: Batch, target: Array, key: Array) -> Array:
        logits = select(self.outputs(params, batch.observation, key), batch.action)
        return -(target * jax.nn.log_softmax(logits)).sum(-1)
