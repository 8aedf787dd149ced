"""Means and variances over the timesteps that count, and ranks."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from dopa.types import Array

_MOST_SAMPLES = 2**31 - 1
_LEAST_SHARE = 2.0**-20  # a smaller change would be lost in float32's rounding


def masked_mean(values: Array, counts: Array) -> Array:
    """The mean over the leading axes where `counts`; 0 if there are none."""
    axes = tuple(range(counts.ndim))
    kept = jnp.where(counts.reshape(counts.shape + (1,) * (values.ndim - counts.ndim)), values, 0)
    return kept.sum(axes) / jnp.maximum(counts.sum(), 1)


def centered_ranks(values: Array) -> Array:
    """Ranks from -0.5 to 0.5. Equal values share their mean rank, so a tie favours nothing."""
    ordered = jnp.sort(values)
    below, up_to = (jnp.searchsorted(ordered, values, side) for side in ("left", "right"))
    return (below + up_to - len(values)) / (2 * (len(values) - 1))


class Moments(NamedTuple):
    """A running mean and variance, merged as in Chan et al. (1979).

    After about a million merges of equal size, it becomes a moving average over that many.
    """

    samples: Array
    mean: Array
    variance: Array

    @classmethod
    def empty(cls, shape: tuple[int, ...] = ()) -> "Moments":
        return cls(jnp.int32(0), jnp.zeros(shape, jnp.float32), jnp.ones(shape, jnp.float32))

    def update(self, values: Array, counts: Array) -> "Moments":
        values = values.astype(jnp.float32)
        mean = masked_mean(values, counts)
        return self.merge(Moments(counts.sum(), mean, masked_mean((values - mean) ** 2, counts)))

    def merge(self, other: "Moments") -> "Moments":
        # At its ceiling, the count keeps giving new samples the same small share.
        samples = jnp.minimum(self.samples, _MOST_SAMPLES - other.samples) + other.samples
        share, shift = other.samples / jnp.maximum(samples, 1), other.mean - self.mean
        share = jnp.where(other.samples > 0, jnp.maximum(share, _LEAST_SHARE), 0)
        # As a change, because the rounding of 1 - share would add up over many small merges.
        change = other.variance - self.variance + (1 - share) * shift**2
        variance = jnp.where(share == 1, other.variance, self.variance + share * change)
        return Moments(samples, self.mean + share * shift, variance)

    @property
    def scale(self) -> Array:
        """The standard deviation, kept above rounding error. No fixed floor suits every unit."""
        return jnp.maximum(jnp.sqrt(self.variance), 1e-6 * jnp.abs(self.mean) + 1e-18)


class ReturnScale(NamedTuple):
    """The moments of the discounted sum of each episode's rewards so far."""

    running: Array  # [B]
    moments: Moments

    @classmethod
    def empty(cls, num_envs: int) -> "ReturnScale":
        return cls(jnp.zeros(num_envs, jnp.float32), Moments.empty())

    def update(
        self, rewards: Array, is_transition: Array, gamma: float, *, episodic: bool = True
    ) -> "ReturnScale":
        """Unless `episodic`, a sum goes on into the next episode."""

        def accumulate(running: Array, timestep: tuple[Array, Array]) -> tuple[Array, Array]:
            reward, counts = timestep
            running = jnp.where(counts, gamma * running + reward, 0 if episodic else running)
            return running, running

        running, returns = jax.lax.scan(accumulate, self.running, (rewards, is_transition))
        return ReturnScale(running, self.moments.update(returns, is_transition))
