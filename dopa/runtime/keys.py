"""Random keys as a function of the seed, their purpose and a count: there is none to save."""

import enum

import jax
import jax.numpy as jnp
import numpy as np

from dopa.runtime.counts import is_long
from dopa.types import Array


class Stream(enum.IntEnum):
    INIT = 0
    ACT = 1
    LEARN = 2
    EVALUATE = 3
    ENVIRONMENT = 4  # this and the next are for JAX environments
    EVALUATION_ENVIRONMENT = 5
    DRAW = 6  # from a replay in other processes
    DIAGNOSE = 7
    OFFLINE = 8  # updates on a dataset


def key_index(seed: int, stream: Stream, count: int = 0) -> np.ndarray:
    """Names one key. It is a single small transfer, from which compiled code makes the key."""
    return np.array([seed, stream << 28 | count >> 32, count & 0xFFFFFFFF], np.uint32)


def traced_key_index(seed: Array, stream: Stream, count: Array) -> Array:
    high, low = (count.high, count.low) if is_long(count) else (0, count)
    return jnp.array([seed, jnp.uint32(stream << 28) | jnp.uint32(high), low], jnp.uint32)


def key_for(key_index: Array) -> Array:
    return jax.random.fold_in(
        jax.random.wrap_key_data(key_index[:2], impl="threefry2x32"), key_index[2]
    )
