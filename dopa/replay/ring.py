"""Rows in a circle: the storage that replay uses and that checkpoints save piece by piece."""

import abc
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dopa.replay.compression import decompressed_shapes, stored_like
from dopa.runtime.memory import num_bytes
from dopa.types import Array, Tree

_REWIND = 2**30  # rows


class Ring(NamedTuple):
    """A row holds one timestep of each environment.

    Row n lies at n % length. Row `cursor` is the newest, and the next write starts on it.
    Before the cursor could overflow, it goes back by a whole number of turns.
    """

    rows: Tree  # [length, num_envs, ...]
    cursor: Array
    rewinds: Array = None

    @classmethod
    def empty(cls, example_row: Tree, length: int) -> "Ring":
        rows = jax.tree.map(lambda x: jnp.zeros((length, *x.shape), x.dtype), example_row)
        return cls(rows, jnp.int32(0), jnp.int32(0))

    @property
    def length(self) -> int:
        return jax.tree.leaves(self.rows)[0].shape[0]

    @property
    def num_envs(self) -> int:
        return jax.tree.leaves(self.rows)[0].shape[1]

    @property
    def num_bytes(self) -> int:
        """Without compression."""
        return num_bytes(decompressed_shapes(self.rows))

    @property
    def position(self) -> int:
        """The newest row's number among all that were ever written."""
        return int(self.cursor) + int(self.rewinds) * self._rewind

    @property
    def _rewind(self) -> int:
        return math.ceil(_REWIND / self.length) * self.length

    def at_position(self, position: int) -> "Ring":
        rewinds = max(position - self.length, 0) // self._rewind
        cursor = position - rewinds * self._rewind
        return self._replace(cursor=np.int32(cursor), rewinds=np.int32(rewinds))

    def rows_since(self, cursor: Array) -> Array:
        """How many have been added since the cursor was that."""
        return (self.cursor - cursor) % self._rewind

    def write(self, rows: Tree) -> "Ring":
        """Stores T + 1 rows, the first of which replaces the newest."""
        count = len(jax.tree.leaves(rows)[0])
        places = (self.cursor + jnp.arange(count)) % self.length
        rows = stored_like(jax.tree.map(lambda x: x[places], self.rows), rows)
        written = jax.tree.map(
            lambda old, new: old.at[places].set(new, unique_indices=True), self.rows, rows
        )
        cursor = self.cursor + count - 1
        rewinds = cursor - self._rewind >= self.length
        return Ring(written, cursor - rewinds * self._rewind, self.rewinds + rewinds)


class RemoteRing(abc.ABC):
    """Stands in a state for a ring that another process holds, so that checkpoints keep it."""

    position: int
    length: int
    num_bytes: int

    @abc.abstractmethod
    def call(self, function: Callable[..., tuple[Ring, Any]], *arguments: Any) -> Any:
        """There, `function(ring, *arguments)` returns the ring's successor, and the result."""


def is_ring(node: Any) -> bool:
    return isinstance(node, Ring | RemoteRing)
