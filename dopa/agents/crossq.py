"""CrossQ (Bhatt et al., 2024): SAC with batch normalisation in place of target networks."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from dopa.agents.optimizers import as_optimizer
from dopa.agents.replay_agent import Learner
from dopa.agents.sac import SACAgent
from dopa.config.parameters import Count, Fraction, configurable
from dopa.errors import DopaError
from dopa.networks.actor_critics import RenormCriticNetwork
from dopa.networks.building import ModuleFactory
from dopa.replay.interface import Batch
from dopa.types import Array, EnvSpec, Tree


@configurable
class CrossQAgent(SACAgent):
    """The critics see each batch and its successors in one pass, normalised together.

    Args:
        critic_network: A module from observations, actions and `training` to values.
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
        self.optimizer = optax.partition(
            {"always": optimizer, "delayed": _delayed(optimizer, policy_delay)},
            lambda params: {
                x: "always" if x in ("critics", "auxiliary") else "delayed" for x in params
            },
        )

    def init_target(self, params: Tree) -> Tree:
        return None

    def critic_losses(
        self, critics: Tree, learner: Learner, batch: Batch, key: Array
    ) -> tuple[Array, Tree]:
        action_t, bonus_t = self.next_action(learner, batch, key)
        both = jax.tree.map(
            lambda *parts: jnp.concatenate(parts),
            (batch.observation, batch.action),
            (batch.next_observation, action_t),
        )
        q_tm1, q_t = jnp.split(self.action_values(critics, *both), 2, axis=1)
        target = jax.lax.stop_gradient(batch.backup(q_t.min(0) + bonus_t))
        return 0.5 * ((target - q_tm1) ** 2).sum(0), None

    def update_targets(self, learner: Learner, passed_on: Tree) -> Learner:
        return learner


def _delayed(optimizer: Any, delay: int) -> Any:
    masked = optax.conditionally_mask(optimizer, lambda turn: turn % delay == 0)

    def update(*arguments: Any, **extras: Any) -> tuple[Tree, Tree]:
        updates, state = masked.update(*arguments, **extras)
        return updates, state._replace(step=state.step % delay)  # or it would stop at 2**31

    return optax.GradientTransformationExtraArgs(masked.init, update)
