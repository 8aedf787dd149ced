"""Distributions over a batch of actions, and choices among action values."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dopa.types import Array

_ILLEGAL = np.finfo(np.float32).min  # finite, so that 0 * log(0) stays 0
_LOG_ROOT_TAU = 0.5 * math.log(math.tau)


def mask_illegal(values: Array, action_mask: Array | None) -> Array:
    return values if action_mask is None else jnp.where(action_mask, values, _ILLEGAL)


def greedy(q_values: Array, action_mask: Array | None) -> Array:
    if action_mask is None:
        return q_values.argmax(-1)
    return jnp.where(action_mask, jnp.maximum(q_values, _ILLEGAL), -jnp.inf).argmax(-1)


def epsilon_greedy(key: Array, q_values: Array, action_mask: Array | None, epsilon: Array) -> Array:
    draws = jax.random.uniform(key, (len(q_values), q_values.shape[1] + 1))
    at_random = greedy(draws[:, 1:], action_mask)
    return jnp.where(draws[:, 0] < epsilon, at_random, greedy(q_values, action_mask))


def decaying_epsilon(steps: Array, period: int, final: float, start: float = 1.0) -> Array:
    """`start` up to step 0, then a straight line to `final` at step `period`."""
    end = float(period)  # it may be beyond an int32
    left = jnp.where(steps >= end, 0, jnp.minimum(1 - steps / max(end, 1.0), 1))
    return final + (start - final) * left


def select(values: Array, action: Array) -> Array:
    """values[i, action[i]] for each i; `values` may have further axes."""
    return values[jnp.arange(len(action)), action]


class Categorical(NamedTuple):
    logits: Array  # [..., choices]

    def sample(self, key: Array) -> Array:
        return jax.random.categorical(key, self.logits)

    def mode(self) -> Array:
        return self.logits.argmax(-1)

    def log_prob(self, action: Array) -> Array:
        return jnp.take_along_axis(jax.nn.log_softmax(self.logits), action[..., None], -1)[..., 0]

    def entropy(self) -> Array:
        log_probs = jnp.maximum(jax.nn.log_softmax(self.logits), -1e4)  # keeps gradients finite
        return -(jnp.exp(log_probs) * log_probs).sum(-1)


class MultiCategorical(NamedTuple):
    """Independent choices, one for each part of the action."""

    parts: Categorical  # [..., parts, most choices]

    @classmethod
    def from_flat(cls, logits: Array, sizes: Sequence[int]) -> "MultiCategorical":
        choice = np.arange(max(sizes))
        exists = choice < np.array(sizes)[:, None]
        position = np.where(exists, (np.cumsum(sizes) - sizes)[:, None] + choice, 0)
        return cls(Categorical(mask_illegal(logits[..., position], exists)))

    def sample(self, key: Array) -> Array:
        return self.parts.sample(key)

    def mode(self) -> Array:
        return self.parts.mode()

    def log_prob(self, action: Array) -> Array:
        return self.parts.log_prob(action).sum(-1)

    def entropy(self) -> Array:
        return self.parts.entropy().sum(-1)


class Gaussian(NamedTuple):
    mean: Array  # [..., dimensions]
    log_std: Array

    def sample(self, key: Array) -> Array:
        return self.mean + jnp.exp(self.log_std) * jax.random.normal(key, self.mean.shape)

    def mode(self) -> Array:
        return self.mean

    def log_prob(self, action: Array) -> Array:
        noise = (action - self.mean) * jnp.exp(-self.log_std)
        return (-0.5 * noise**2 - self.log_std - _LOG_ROOT_TAU).sum(-1)

    def entropy(self) -> Array:
        return jnp.broadcast_to(self.log_std + 0.5 + _LOG_ROOT_TAU, self.mean.shape).sum(-1)


def sample_squashed(key: Array, gaussian: Gaussian) -> tuple[Array, Array]:
    """tanh of a sample, and its log density: Haarnoja et al. (2018), appendix C."""
    noise = jax.random.normal(key, gaussian.mean.shape)
    sample = gaussian.mean + jnp.exp(gaussian.log_std) * noise
    # log(1 - tanh(x)^2), in a form that stays finite where tanh rounds to 1.
    log_slope = 2 * (math.log(2) - sample - jax.nn.softplus(-2 * sample))
    log_density = -0.5 * noise**2 - gaussian.log_std - _LOG_ROOT_TAU - log_slope
    return jnp.tanh(sample), log_density.sum(-1)
