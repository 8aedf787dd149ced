"""Replay for several streams that arrive in any order: one ring of self-contained segments.

A segment is an actor's new timesteps, after the few before them that frame stacks and n-step
returns reach into. Only slots whose stack and return lie inside their segment have a priority
above 0. In uniform replay, that priority is always 1.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

from dopa.replay import sum_tree
from dopa.replay.buffer import ReplayBuffer, ReplayState, StoredTimestep
from dopa.replay.interface import Batch
from dopa.replay.prioritized import Priorities, PrioritizedReplayBuffer, write_with_priorities
from dopa.replay.ring import Ring
from dopa.types import Array

UNKNOWN = -1.0  # a priority that stands for the largest seen


class SegmentReplay:
    """A share of `replay`'s capacity. A segment has `length` transitions per environment."""

    def __init__(self, replay: ReplayBuffer, length: int, shares: int) -> None:
        self._behind, self._ahead = replay.behind, replay.ahead
        self._context = self._behind + self._ahead
        self.length = max(length, self._context)
        self.num_segments = math.ceil(replay.max_capacity / shares / replay.num_envs / self.length)
        self.replay = replay

    def init(self, example: StoredTimestep, position: int) -> ReplayState:
        """`example` is [num_envs, ...]."""
        rows = self.num_segments * (self.length + self._context) + 1
        ring = self.replay.empty_ring(example, rows).at_position(position)
        tree = sum_tree.empty(rows * self.replay.num_envs)
        return ReplayState(ring, Priorities(tree, jnp.float32(1)))

    def join(self, earlier: StoredTimestep | None, rows: StoredTimestep) -> StoredTimestep:
        """The segment for `rows`, given the stream's last segment, if there is one."""
        if earlier is None:
            earlier = jax.tree.map(np.zeros_like, rows)._replace(is_last=np.ones_like(rows.is_last))
        return jax.tree.map(
            lambda *x: np.concatenate([x[0][-self._context :], x[1]]), earlier, rows
        )

    def ending(self, segment: StoredTimestep) -> StoredTimestep:
        """All that `join` needs of it."""
        return jax.tree.map(lambda x: x[-self._context :].copy(), segment)

    def transitions(self, segment: StoredTimestep, numbers: Array) -> Batch:
        """A number is row * num_envs + env_index, among the segment's `length` rows."""
        ring = Ring(segment, jnp.int32(self.length + self._context - 1))
        return self.replay.gather(ring, numbers + self._behind * self.replay.num_envs)

    def add(
        self, state: ReplayState, segment: StoredTimestep, priorities: Array, follows_gap: Array
    ) -> ReplayState:
        """After a gap in the stream, the transitions that need rows from it are left out."""
        is_cut = follows_gap & (jnp.arange(self.length) < self._context)
        is_left_out = segment.is_last[self._behind :][: self.length] | is_cut[:, None]
        largest = state.priorities.largest_seen
        leaves = jnp.where(priorities == UNKNOWN, largest, self._leaves(priorities))
        priorities = jnp.where(is_left_out, 0, leaves)
        rows = jax.tree.map(lambda x: jnp.concatenate([x, jnp.zeros_like(x[:1])]), segment)
        padded = jnp.pad(priorities, ((self._behind, self._ahead), (0, 0)))
        return write_with_priorities(self.replay, state, rows, padded)

    def sample(self, state: ReplayState, key: Array, update: Array = 0) -> Batch:
        if self.replay.has_priorities:
            return self.replay.sample(state, key, update)
        slots = sum_tree.sample(state.priorities.tree, key, self.replay.batch_size)
        return self.replay.gather(state.ring, slots, update)

    def set_priorities(
        self, state: ReplayState, slots: Array, priorities: Array, drawn_at: Array
    ) -> ReplayState:
        """Leaves the slots that have been overwritten since the cursor was `drawn_at`."""
        ring, tree = state.ring, state.priorities.tree
        drawn_at = ring.cursor - ring.rows_since(drawn_at)
        rows = drawn_at - (drawn_at - slots // self.replay.num_envs) % ring.length
        is_same = rows >= self.replay.oldest_row(ring)
        new = jnp.where(is_same, self._leaves(priorities), sum_tree.get(tree, slots))
        largest = jnp.maximum(state.priorities.largest_seen, new.max())
        return state._replace(priorities=Priorities(sum_tree.update(tree, slots, new), largest))

    def _leaves(self, priorities: Array) -> Array:
        """A NaN would spoil every draw, before the learner's own check could name its source."""
        if not isinstance(self.replay, PrioritizedReplayBuffer):
            return jnp.ones_like(priorities)
        return self.replay.to_leaves(jnp.nan_to_num(priorities, nan=1.0, posinf=1.0))
