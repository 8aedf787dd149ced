"""Prioritised replay (Schaul et al., 2016), with both exponents fixed at 0.5 as in Dopamine."""

from typing import NamedTuple

import jax.numpy as jnp

from dopa.replay import sum_tree
from dopa.replay.buffer import Batch, ReplayBuffer, ReplayState, Row, to_rows
from dopa.types import Array, Trajectory


class Priorities(NamedTuple):
    tree: sum_tree.SumTree  # 0 for every slot that starts no whole transition
    largest_seen: Array


def priorities_from(losses: Array) -> Array:
    """Never 0, which would mark the slot as empty."""
    return jnp.sqrt(losses + 1e-10)


class PrioritizedReplayBuffer(ReplayBuffer):
    """A new transition gets the largest priority seen. gin's `ReplayBuffer.*` settings apply."""

    def init(self, example: Trajectory) -> ReplayState:
        ring = super().init(example).ring
        return ReplayState(
            ring, Priorities(sum_tree.empty(ring.length * self.num_envs), jnp.float32(1))
        )

    def add(self, state: ReplayState, trajectory: Trajectory) -> ReplayState:
        priorities = jnp.where(trajectory.is_transition, state.priorities.largest_seen, 0)
        return self.write(state, to_rows(trajectory), priorities)

    def write(self, state: ReplayState, new_rows: Row, priorities: Array) -> ReplayState:
        """Stores T + 1 rows, with the priorities of the first T."""
        ring, (tree, largest_seen) = state.ring.write(new_rows), state.priorities
        # The rows written, then the newest, then the oldest, whose frame stacks have lost frames.
        added = len(priorities)
        rows = state.ring.cursor + jnp.arange(added + self.stack_size)
        slots = (rows % ring.length)[:, None] * self.num_envs + jnp.arange(self.num_envs)
        is_whole = rows[added:] - ring.length >= self.oldest_row(ring)
        kept = jnp.where(is_whole[:, None], sum_tree.get(tree, slots[added:]), 0)
        priorities = jnp.concatenate([priorities, kept])
        tree = sum_tree.update(tree, slots.ravel(), priorities.ravel())
        return ReplayState(ring, Priorities(tree, largest_seen))

    def sample(self, state: ReplayState, key: Array) -> Batch:
        slot = sum_tree.sample(state.priorities.tree, key, self.batch_size)
        priorities = sum_tree.get(state.priorities.tree, slot)
        # 1 / sqrt(probability), over the batch's largest; the total priority cancels.
        return self.gather(state.ring, slot)._replace(
            weight=jnp.sqrt(priorities.min() / priorities)
        )

    def set_priorities(self, state: ReplayState, batch: Batch, priorities: Array) -> ReplayState:
        tree, largest_seen = state.priorities
        tree = sum_tree.update(tree, batch.slot, priorities)
        return state._replace(
            priorities=Priorities(tree, jnp.maximum(largest_seen, priorities.max()))
        )
