"""Drawing slots in proportion to their priorities.

A node is always summed afresh from its children, never adjusted by a difference, so rounding
cannot build up: a node is above zero exactly when a leaf beneath it is.
"""

import math

import jax
import jax.numpy as jnp

from dopa.types import Array

_FAN_OUT = 16  # a million slots take five levels

SumTree = tuple[Array, ...]  # levels of [parents, children], from the leaves up


def empty(size: int) -> SumTree:
    levels: list[Array] = []
    while size > 1 or not levels:
        size = math.ceil(size / _FAN_OUT)
        levels.append(jnp.zeros((size, _FAN_OUT), jnp.float32))
    return tuple(levels)


def total(tree: SumTree) -> Array:
    return tree[-1].sum()


def get(tree: SumTree, slots: Array) -> Array:
    return tree[0][jnp.divmod(slots, _FAN_OUT)]


def update(tree: SumTree, slots: Array, priorities: Array) -> SumTree:
    """A slot that is named twice gets the larger priority, on every device alike."""
    parents, children = jnp.divmod(slots, _FAN_OUT)
    levels = [tree[0].at[parents, children].set(0).at[parents, children].max(priorities)]
    for level in tree[1:]:
        sums = levels[-1][parents].sum(-1)
        parents, children = jnp.divmod(parents, _FAN_OUT)
        levels.append(level.at[parents, children].set(sums))
    return tuple(levels)


def sample(tree: SumTree, key: Array, count: int) -> Array:
    """Needs one priority above zero. Each level has its own draw, so none runs out of digits."""
    nodes = jnp.zeros(count, jnp.int32)
    for level, draws in zip(
        tree[::-1], jax.random.uniform(key, (len(tree), count, 1)), strict=True
    ):
        children = level[nodes]
        through = jnp.cumsum(children, -1)
        before = jnp.pad(through[:, :-1], ((0, 0), (1, 0)))
        # The last child above zero that starts at or before the draw: rounding cannot pick a zero.
        is_reached = (children > 0) & (before <= draws * through[:, -1:])
        nodes = nodes * _FAN_OUT + jnp.where(is_reached, jnp.arange(_FAN_OUT), 0).max(-1)
    return nodes
