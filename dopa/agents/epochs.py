"""Training a side network, such as a discriminator, on the examples of a rollout."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from dopa.agents.optimizers import gradient_step
from dopa.types import Array, Tree


def fit_one_epoch(
    optimizer: Any,
    loss: Callable[[Tree, Tree, Array, Array], Array],
    start: tuple[Tree, Tree],
    examples: Tree,
    counts: Array,
    key: Array,
    batch_size: int,
) -> tuple[tuple[Tree, Tree], Array]:
    """One pass in random order. Returns (params, optimiser state) as in `start`, and the mean loss.

    Args:
        loss: From parameters, a batch of `examples`, which of those count, and a key.
    """
    batches = math.ceil(len(counts) / batch_size)
    order_key, loss_key = jax.random.split(key)
    order = jax.random.permutation(order_key, batches * math.ceil(len(counts) / batches))

    def update(carry: tuple[Tree, Tree], turn: tuple[Array, Array]) -> tuple[Any, Array]:
        chosen, key = turn
        is_real = chosen < len(counts)  # the others pad the batches to one size
        batch, counting = jax.tree.map(
            lambda x: x[jnp.where(is_real, chosen, 0)], (examples, counts)
        )
        params, optimizer_state, value = gradient_step(
            optimizer,
            lambda params: (loss(params, batch, counting & is_real, key),) * 2,
            *carry,
            key,
        )
        return (params, optimizer_state), value

    turns = order.reshape(batches, -1), jax.random.split(loss_key, batches)
    end, losses = jax.lax.scan(update, start, turns)
    return end, losses.mean()
