"""Conservative Q-learning (Kumar et al., 2020) for discrete actions, on top of any value agent."""

from typing import Any

import jax
import jax.numpy as jnp

import dopa
from dopa import rl
from dopa.config.parameters import NonNegative, configurable
from dopa.labs import Array, Metrics, Tree


@configurable
def create_cql_agent(
    spec: dopa.EnvSpec, *, agent: Any = dopa.QuantileAgent, alpha: NonNegative = 1.0
) -> Any:
    """An agent whose loss also pushes down the values of the actions that its data did not take.

    Args:
        agent: `@DQNAgent`, a subclass of it, or `@R2D2Agent`. Its own settings apply.
        alpha: The weight of that term. A distributional agent's is on its expected values.
    """
    if not (isinstance(agent, type) and issubclass(agent, dopa.DQNAgent | dopa.R2D2Agent)):
        raise dopa.DopaError(
            f"create_cql_agent.agent is {getattr(agent, '__name__', agent)!s:.80}, and CQL needs "
            "a value agent with replay. Bind it to a class such as @DQNAgent or @QuantileAgent."
        )

    def auxiliary_loss(
        self: Any, params: Tree, learner: dopa.Learner, batch: dopa.Batch, key: Array
    ) -> tuple[Array, Metrics]:
        added, metrics = agent.auxiliary_loss(self, params, learner, batch, key)
        if isinstance(self, dopa.R2D2Agent):
            gaps = _gaps_in_sequences(self, params, batch.sequence)
        else:
            q_values = self.q_values(params, batch.observation, key)
            gaps = _gaps(q_values, batch.action, batch.action_mask)
        return added + alpha * gaps, metrics | {"cql_loss": gaps.mean()}

    return type(f"CQL{agent.__name__}", (agent,), {"auxiliary_loss": auxiliary_loss})(spec)


def _gaps(q_values: Array, action: Array, action_mask: Array | None) -> Array:
    """From the soft maximum of the legal actions' values down to that of the one taken."""
    return jax.nn.logsumexp(q_values, -1, where=action_mask) - rl.select(q_values, action)


def _gaps_in_sequences(agent: Any, params: Tree, sequence: Any) -> Array:
    """Summed over time, as R2D2's own loss is."""
    parts = sequence.action, sequence.action_mask, sequence.is_transition
    actions, masks, counts = jax.tree.map(lambda x: x[:, agent.burn_in :], parts)
    gaps = jax.vmap(_gaps)(agent.replayed_values(params, sequence), actions, masks)
    return jnp.where(counts, gaps, 0)[:, :-1].sum(1)
