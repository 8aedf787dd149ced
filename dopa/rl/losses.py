"""Losses, most of them one value for each example."""

import jax.numpy as jnp

from dopa.rl.statistics import masked_mean
from dopa.types import Array, Metrics


def huber(error: Array, kappa: float = 1.0) -> Array:
    """Half the square within `kappa` of 0, and a straight line beyond."""
    size = jnp.abs(error)
    return jnp.where(size <= kappa, 0.5 * error**2, kappa * (size - 0.5 * kappa))


def clipped_surrogate(*, ratio: Array, advantage: Array, epsilon: float) -> Array:
    """The negative of Schulman et al. (2017), equation 7."""
    return -jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - epsilon, 1 + epsilon) * advantage)


def actor_critic_loss(
    *,
    actor_losses: Array,
    squared_errors: Array,
    entropies: Array,
    counts: Array,
    vf_coefficient: float,
    entropy_coefficient: float,
) -> tuple[Array, Metrics]:
    """The mean over the timesteps that count, and its three terms."""
    actor_loss, entropy = masked_mean(actor_losses, counts), masked_mean(entropies, counts)
    critic_loss = 0.5 * masked_mean(squared_errors, counts)
    loss = actor_loss + vf_coefficient * critic_loss - entropy_coefficient * entropy
    return loss, {"actor_loss": actor_loss, "critic_loss": critic_loss, "entropy": entropy}
