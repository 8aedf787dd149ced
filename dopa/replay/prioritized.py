"""Prioritised replay (Schaul et al., 2016). The default exponents are Dopamine's."""

from typing import Annotated, Any, NamedTuple

import jax.numpy as jnp

from dopa.config.parameters import Fraction, Range, configurable
from dopa.replay import sum_tree
from dopa.replay.buffer import ReplayBuffer, ReplayState, StoredTimestep, to_stored
from dopa.replay.interface import Batch
from dopa.replay.schedules import checked_range
from dopa.types import Array, Trajectory

# At 2 a priority is the loss itself. Beyond, small ones would round to 0, which marks empty slots.
_Exponent = Annotated[float, Range("from 0 to 2", lambda value: 0 <= value <= 2)]


class Priorities(NamedTuple):
    tree: sum_tree.SumTree  # 0 for every slot that starts no whole transition
    largest_seen: Array


def priorities_from(losses: Array) -> Array:
    """Never 0, which would mark the slot as empty."""
    return jnp.sqrt(losses + 1e-10)


@configurable
class PrioritizedReplayBuffer(ReplayBuffer):
    """A new transition gets the largest priority seen. gin's `ReplayBuffer.*` settings apply.

    An agent's priority is the root of its loss: with squared error, the absolute TD error.

    Args:
        priority_exponent: The paper's alpha. A transition is drawn in proportion to its priority
            to this power.
        importance_exponent: The paper's beta. A transition's weight is its probability to minus
            this power, over the batch's largest. A number, or a schedule over the updates such as
            `@optax.linear_schedule()`.
    """

    has_priorities = suits_actors = True

    def __init__(
        self, *, priority_exponent: _Exponent = 1.0, importance_exponent: Any = 0.5, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.priority_exponent = priority_exponent
        self.importance_exponent = importance_exponent
        checked_range("PrioritizedReplayBuffer.importance_exponent", importance_exponent, Fraction)

    def init(self, example: Trajectory) -> ReplayState:
        ring = super().init(example).ring
        tree = sum_tree.empty(ring.length * self.num_envs)
        return ReplayState(ring, Priorities(tree, jnp.float32(1)))

    def to_leaves(self, priorities: Array) -> Array:
        """What the sum tree holds for an agent's priorities."""
        return priorities if _is(self.priority_exponent, 1) else priorities**self.priority_exponent

    def add(self, state: ReplayState, trajectory: Trajectory) -> ReplayState:
        priorities = jnp.where(trajectory.is_transition, state.priorities.largest_seen, 0)
        return write_with_priorities(self, state, to_stored(trajectory), priorities)

    def sample(self, state: ReplayState, key: Array, update: Array = 0) -> Batch:
        slot = sum_tree.sample(state.priorities.tree, key, self.batch_size)
        priorities = sum_tree.get(state.priorities.tree, slot)
        ratios = priorities.min() / priorities  # of probabilities; the total priority cancels
        exponent = self.importance_exponent
        if callable(exponent):
            weight = ratios ** exponent(update)
        else:  # a power of 0.5 may round otherwise than Dopamine's root
            weight = jnp.sqrt(ratios) if _is(exponent, 0.5) else ratios**exponent
        return self.gather(state.ring, slot, update)._replace(weight=weight)

    def set_priorities(self, state: ReplayState, batch: Batch, priorities: Array) -> ReplayState:
        (tree, largest_seen), leaves = state.priorities, self.to_leaves(priorities)
        tree = sum_tree.update(tree, batch.slot, leaves)
        return state._replace(priorities=Priorities(tree, jnp.maximum(largest_seen, leaves.max())))


def _is(setting: Any, number: float) -> bool:
    """In a fused sweep, a setting may be an array."""
    return isinstance(setting, int | float) and setting == number


def write_with_priorities(
    replay: ReplayBuffer, state: ReplayState, new_rows: StoredTimestep, priorities: Array
) -> ReplayState:
    """Stores T + 1 rows, with the leaves of the first T."""
    ring, tree = state.ring.write(new_rows), state.priorities.tree
    # The rows written, then the newest, then the oldest, whose stacks or burn-in have lost frames.
    added = len(priorities)
    rows = ring.cursor - added + jnp.arange(added + replay.behind + 1)
    slots = (rows % ring.length)[:, None] * replay.num_envs + jnp.arange(replay.num_envs)
    is_whole = rows[added:] - ring.length >= replay.oldest_row(ring)
    kept = jnp.where(is_whole[:, None], sum_tree.get(tree, slots[added:]), 0)
    priorities = jnp.concatenate([priorities, kept])
    tree = sum_tree.update(tree, slots.ravel(), priorities.ravel())
    return ReplayState(ring, state.priorities._replace(tree=tree))
