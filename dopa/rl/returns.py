"""Returns and advantages. A discount of 0 stands in for a done flag."""

import jax
import jax.numpy as jnp

from dopa.types import Array


def n_step_return(
    *, rewards: Array, discounts: Array, is_transition: Array, gamma: Array
) -> tuple[Array, Array, Array]:
    """Sums windows [..., n] of rewards, each up to its first entry that is not a transition.

    Returns the discounted sum, the factor for the value at the window's end, and its length k.
    """
    counts = jnp.cumprod(is_transition, axis=-1).astype(bool)
    decay = jnp.cumprod(jnp.where(counts, gamma * discounts, 1.0), axis=-1)
    weights = jnp.concatenate([jnp.ones_like(decay[..., :1]), decay[..., :-1]], axis=-1)
    return jnp.where(counts, weights * rewards, 0.0).sum(-1), decay[..., -1], counts.sum(-1)


def generalized_advantages(
    *, values: Array, rewards: Array, discounts: Array, is_transition: Array, lambda_: float
) -> Array:
    """Schulman et al. (2016), equation 16, for values [T + 1, ...] and the rest [T, ...].

    `discounts` include gamma. An episode's last timestep has advantage 0, which ends the sum there
    while its value still bootstraps the timestep before.
    """
    errors = rewards + discounts * values[1:] - values[:-1]

    def back(advantage_t: Array, timestep: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        error, discount, counts = timestep
        advantage_tm1 = jnp.where(counts, error + discount * lambda_ * advantage_t, 0.0)
        return advantage_tm1, advantage_tm1

    timesteps = errors, discounts, is_transition
    return jax.lax.scan(back, jnp.zeros_like(errors[0]), timesteps, reverse=True)[1]


def vtrace(
    *,
    values: Array,
    rewards: Array,
    discounts: Array,
    is_transition: Array,
    ratios: Array,
    lambda_: float,
    rho_max: float,
    c_max: float,
) -> tuple[Array, Array]:
    """Espeholt et al. (2018), equation 1 and section 4.2: the values' targets, and advantages.

    `ratios` are each action's probability now, over that when it was taken. The rest is as for
    `generalized_advantages`, whose results it gives where all ratios are 1.
    """
    errors = rewards + discounts * values[1:] - values[:-1]

    def back(gap_t: Array, timestep: tuple[Array, ...]) -> tuple[Array, tuple[Array, Array]]:
        error, discount, counts, ratio = timestep
        rho, later = jnp.minimum(ratio, rho_max), discount * lambda_ * gap_t
        gap_tm1 = jnp.where(counts, rho * error + jnp.minimum(ratio, c_max) * later, 0.0)
        return gap_tm1, (gap_tm1, jnp.where(counts, rho * (error + later), 0.0))

    timesteps = errors, discounts, is_transition, ratios
    gaps, advantages = jax.lax.scan(back, jnp.zeros_like(errors[0]), timesteps, reverse=True)[1]
    return values[:-1] + gaps, advantages


def signed_hyperbolic(value: Array, eps: float = 1e-3) -> Array:
    """The h of Pohlen et al. (2018), which squashes values so that rewards need no clipping."""
    return value / (jnp.sqrt(jnp.abs(value) + 1) + 1) + eps * value


def signed_parabolic(squashed: Array, eps: float = 1e-3) -> Array:
    """The inverse of `signed_hyperbolic`, in a form that subtracts no nearly equal numbers."""
    size, slope = jnp.abs(squashed), 1 + 2 * eps
    root = 2 * size / (slope + jnp.sqrt(slope**2 + 4 * eps * size))  # sqrt(|value| + 1) - 1
    return jnp.sign(squashed) * root * (root + 2)
