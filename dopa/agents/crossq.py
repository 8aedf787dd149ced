"""CrossQ (Bhatt et al., 2024): SAC with batch normalisation in place of target networks."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from dopa.agents.inputs import EXAMPLES
from dopa.agents.optimizers import as_optimizer
from dopa.agents.replay_agent import Learner
from dopa.agents.sac import SACAgent
from dopa.config.parameters import Count, Fraction, configurable
from dopa.errors import DopaError
from dopa.networks.actor_critics import RenormCriticNetwork
from dopa.networks.building import ModuleFactory, initialize
from dopa.replay.buffer import Batch
from dopa.types import Array, EnvSpec, Tree

_STATISTICS = "batch_stats"


@configurable
class CrossQAgent(SACAgent):
    """The critics see each batch and its successors in one pass, normalised together.

    Args:
        critic_network: A module from observations, actions and `training` to values. It may keep
            variables in the collection 'batch_stats', which are stored among the weights.
        optimizer: Adam at 1e-3 with b1 0.5 by default.
        policy_delay: The actor and the temperature take a step in one of this many updates.
    """

    def __init__(
        self,
        spec: EnvSpec,
        *,
        critic_network: ModuleFactory = RenormCriticNetwork,
        optimizer: Any = None,
        policy_delay: Count = 3,
        target_smoothing_coefficient: Fraction = 1.0,
        **kwargs: Any,
    ) -> None:
        if target_smoothing_coefficient != 1:
            raise DopaError(
                "CrossQ has no target networks. Leave target_smoothing_coefficient unbound."
            )
        super().__init__(spec, critic_network=critic_network, **kwargs)
        optimizer = as_optimizer(optimizer, optax.adam(1e-3, b1=0.5))
        delayed = optax.conditionally_mask(optimizer, lambda update: update % policy_delay == 0)
        self.optimizer = optax.partition(
            {"always": optimizer, "delayed": delayed},
            {"critics": "always", "actor": "delayed", "log_temperature_gain": "delayed"},
        )

    def init_critic(self, key: Array, observations: Tree, actions: Array) -> Tree:
        inputs = observations, actions, False
        return initialize(self.critic, key, *inputs, output_shapes=(EXAMPLES,), updated=_STATISTICS)

    def init_target(self, params: Tree) -> Tree:
        return None

    def action_values(self, critics: Tree, observations: Tree, actions: Array) -> Array:
        """With the running statistics, as the actor's loss has them."""
        return jnp.stack(
            [self.critic.apply(each, observations, actions, False) for each in critics]
        )

    def critic_losses(
        self, critics: Tree, learner: Learner, batch: Batch, key: Array
    ) -> tuple[Array, Tree]:
        action_t, bonus_t = self.next_action(learner, batch, key)
        both = jax.tree.map(
            lambda *parts: jnp.concatenate(parts),
            (batch.observation, batch.action),
            (batch.next_observation, action_t),
        )
        passes = [self.critic.apply(each, *both, True, mutable=_STATISTICS) for each in critics]
        q_tm1, q_t = jnp.split(jnp.stack([values for values, _ in passes]), 2, axis=1)
        target = jax.lax.stop_gradient(batch.backup(q_t.min(0) + bonus_t))
        return 0.5 * ((target - q_tm1) ** 2).sum(0), [statistics for _, statistics in passes]

    def update_targets(self, learner: Learner, passed_on: Tree) -> Learner:
        critics = [old | new for old, new in zip(learner.params["critics"], passed_on, strict=True)]
        return learner._replace(params=learner.params | {"critics": critics})
