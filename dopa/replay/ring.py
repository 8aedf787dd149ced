"""Rows in a circle: the storage that replay uses and that checkpoints save piece by piece."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from dopa.types import Array, Tree


class Ring(NamedTuple):
    """A row holds one timestep of each environment.

    Row n lies at n % length. Row `cursor` is the newest, and the next write starts on it.
    """

    rows: Tree  # [length, num_envs, ...]
    cursor: Array

    @classmethod
    def empty(cls, example_row: Tree, length: int) -> "Ring":
        rows = jax.tree.map(lambda x: jnp.zeros((length, *x.shape), x.dtype), example_row)
        return cls(rows, jnp.int32(0))

    @property
    def length(self) -> int:
        return jax.tree.leaves(self.rows)[0].shape[0]

    @property
    def num_envs(self) -> int:
        return jax.tree.leaves(self.rows)[0].shape[1]

    @property
    def num_bytes(self) -> int:
        return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(self.rows))

    def write(self, rows: Tree) -> "Ring":
        """Stores T + 1 rows, the first of which replaces the newest."""
        count = len(jax.tree.leaves(rows)[0])
        places = (self.cursor + jnp.arange(count)) % self.length
        written = jax.tree.map(
            lambda old, new: old.at[places].set(new.astype(old.dtype), unique_indices=True),
            self.rows,
            rows,
        )
        return Ring(written, self.cursor + count - 1)


class RemoteRing(abc.ABC):
    """Stands in a state for a ring that another process holds, so that checkpoints keep it."""

    cursor: int
    length: int
    num_bytes: int

    @abc.abstractmethod
    def call(self, function: Callable[..., tuple[Ring, Any]], *arguments: Any) -> Any:
        """There, `function(ring, *arguments)` returns the ring's successor, and the result."""


def is_ring(node: Any) -> bool:
    return isinstance(node, Ring | RemoteRing)
