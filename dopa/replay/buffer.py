"""Replay that stores each observation once, and builds stacks and n-step returns on sampling."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from dopa.config.parameters import Count, Fraction, Natural, configurable
from dopa.errors import DopaError
from dopa.inheritance import Declaring
from dopa.replay.compression import FrameStore, decompressed
from dopa.replay.interface import Batch, SequenceBatch
from dopa.replay.ring import Ring
from dopa.replay.schedules import checked_range, value_at
from dopa.rl.returns import n_step_return
from dopa.runtime.platforms import by_platform
from dopa.types import Array, Step, Trajectory, Tree

_ATTEMPTS = 32  # at a transition, before an accelerator counts through the replay for one


class StoredTimestep(NamedTuple):
    observation: Tree
    action_mask: Array | None
    is_first: Array
    is_last: Array
    # What came of the timestep; these are blank in the newest.
    action: Array
    extras: Tree
    next_reward: Array
    next_discount: Array


class ReplayState(NamedTuple):
    ring: Ring
    priorities: Tree = None


@configurable
class ReplayBuffer(Declaring):
    """Uniform replay, which keeps each environment's timesteps in order.

    An n-step window stops at its episode's last timestep and at the newest one, and then
    bootstraps from there with the gamma**k of the k steps that it holds.

    Args:
        max_capacity: Timesteps kept, summed over the environments.
        batch_size: Transitions in an update.
        sequence_length: A batch's `sequence` holds this many steps from each transition on.
        burn_in: And this many timesteps before it. An agent that needs these two sets them itself.
        compress: Keeps the observations compressed, in the host's memory. Batches are the same.
    """

    has_priorities = False
    suits_actors = True  # their rollouts come in any order, and go past `init`, `add` and `sample`
    capabilities: ClassVar[Mapping[str, str]] = {"suits_actors": "init add sample set_priorities"}

    def __init__(
        self,
        *,
        num_envs: int,
        stack_size: int,
        update_horizon: Any,
        gamma: Any,
        max_capacity: Count = 1_000_000,
        batch_size: Count = 32,
        sequence_length: Natural = 0,
        burn_in: Natural = 0,
        compress: bool = False,
    ) -> None:
        self.num_envs = num_envs
        self.stack_size = stack_size
        self.update_horizon = update_horizon
        self.gamma = gamma
        self.max_capacity = max_capacity
        self.batch_size = batch_size
        self.sequence_length = sequence_length
        self.burn_in = burn_in
        self.frame_store = FrameStore() if compress else None
        checked_range("The agent's gamma", gamma, Fraction)
        _, self.longest_horizon = checked_range(
            "The agent's update_horizon", update_horizon, Count, is_rounded=True
        )
        # How many timesteps a transition reads before and after its own.
        self.behind = stack_size - 1 + burn_in
        self.ahead = max(self.longest_horizon, sequence_length)

    def init(self, example: Trajectory) -> ReplayState:
        length = self.max_capacity // self.num_envs
        needed = len(example.actions) + self.behind + 1 + self.ahead
        if length < needed:
            raise DopaError(
                f"ReplayBuffer.max_capacity = {self.max_capacity} is too small for "
                f"{self.num_envs} environments. Raise it to {needed * self.num_envs} or more."
            )
        return ReplayState(
            self.empty_ring(jax.tree.map(lambda x: x[0], to_stored(example)), length)
        )

    def empty_ring(self, example: StoredTimestep, length: int) -> Ring:
        if not self.frame_store:
            return Ring.empty(example, length)
        ring = Ring.empty(example._replace(observation=None), length)
        observation = self.frame_store.empty(example.observation, length)
        return ring._replace(rows=ring.rows._replace(observation=observation))

    def add(self, state: ReplayState, trajectory: Trajectory) -> ReplayState:
        return state._replace(ring=state.ring.write(to_stored(trajectory)))

    def sample(self, state: ReplayState, key: Array, update: Array = 0) -> Batch:
        return self.gather(state.ring, self.draw_slots(state.ring, key), update)

    def draw_slots(self, ring: Ring, key: Array) -> Array:
        """Uniform over the stored transitions, of which there must be one.

        Each entry is the first of its random slots that starts a transition, on any platform.
        """
        return by_platform(
            cpu=lambda: self._draw_in_turn(ring, key),
            accelerator=lambda: self._draw_at_once(ring, key),
        )

    def set_priorities(self, state: ReplayState, batch: Batch, priorities: Array) -> ReplayState:
        return state

    def oldest_row(self, ring: Ring) -> Array:
        """The first row whose frame stack and burn-in are still stored."""
        overwritten = ring.cursor + 1 - ring.length
        return jnp.where(overwritten > 0, overwritten + self.behind, 0)

    def gather(
        self, ring: Ring, slot: Array, update: Array = 0, horizon: int | None = None
    ) -> Batch:
        """The transitions that start at `slot`, which is place * num_envs + env_index."""
        rows: StoredTimestep = ring.rows
        ahead = jnp.arange(horizon or self.longest_horizon)
        counts = self._is_step(ring, slot, ahead)
        if callable(self.update_horizon) and not horizon:
            counts &= ahead < jnp.round(self.update_horizon(update))
        reward, discount, length = n_step_return(
            rewards=self._at(ring, rows.next_reward, slot, ahead),
            discounts=self._at(ring, rows.next_discount, slot, ahead),
            is_transition=counts,
            gamma=value_at(self.gamma, update),
        )
        later = slot + length * self.num_envs
        has_sequence = (self.sequence_length or self.burn_in) and not horizon
        return Batch(
            observation=self._observation_at(ring, slot),
            action_mask=self._at(ring, rows.action_mask, slot),
            action=self._at(ring, rows.action, slot),
            extras=self._at(ring, rows.extras, slot),
            reward=reward,
            discount=discount,
            next_observation=self._observation_at(ring, later),
            next_action_mask=self._at(ring, rows.action_mask, later),
            weight=jnp.ones_like(reward),
            slot=slot,
            sequence=self._sequence(ring, slot) if has_sequence else None,
        )

    def _at(self, ring: Ring, tree: Tree, slot: Array, offsets: Array | None = None) -> Tree:
        """What lies in those slots; with `offsets`, that many timesteps on, along a new axis."""
        place, env_index = jnp.divmod(slot, self.num_envs)
        if offsets is not None:
            place, env_index = place[:, None] + offsets, env_index[:, None]
        return decompressed(jax.tree.map(lambda x: x[place % ring.length, env_index], tree))

    def _observation_at(self, ring: Ring, slot: Array) -> Tree:
        if self.stack_size == 1:
            return self._at(ring, ring.rows.observation, slot)
        parts, history = (
            (ring.rows.observation, ring.rows.is_first),
            jnp.arange(1 - self.stack_size, 1),
        )
        return _stack_frames(*self._at(ring, parts, slot, history))

    def _is_step(self, ring: Ring, slot: Array, offsets: Array) -> Array:
        """Whether the action at each offset was a step, whose outcome is stored."""
        is_stored = offsets < ((ring.cursor - slot // self.num_envs) % ring.length)[:, None]
        return is_stored & ~self._at(ring, ring.rows.is_last, slot, offsets)

    def _sequence(self, ring: Ring, slot: Array) -> SequenceBatch:
        offsets, start = jnp.arange(-self.burn_in, self.sequence_length + 1), self.burn_in
        rows = self._at(ring, ring.rows._replace(observation=None), slot, offsets)
        is_step = self._is_step(ring, slot, offsets)
        before = _later_starts(rows.is_first[:, : start + 1]) == 0
        after = jnp.cumprod(is_step[:, start:-1], axis=1).astype(bool)
        is_valid = jnp.concatenate([before, after], axis=1)
        slots = slot[:, None] + offsets * self.num_envs
        observation = self._observation_at(ring, slots.ravel())
        return SequenceBatch(
            observation=jax.tree.map(lambda x: x.reshape(*slots.shape, *x.shape[1:]), observation),
            action_mask=None
            if rows.action_mask is None
            else rows.action_mask | ~is_valid[..., None],
            is_first=rows.is_first,
            action=rows.action,
            extras=rows.extras,
            reward=rows.next_reward,
            discount=rows.next_discount,
            is_valid=is_valid,
            is_transition=is_valid & is_step,
        )

    def _attempt(self, ring: Ring, key: Array, attempt: Array) -> Array:
        """A batch of slots from the rows that may be sampled. Some hold an episode's end."""
        first, key = self.oldest_row(ring), jax.random.fold_in(key, attempt)
        count = (ring.cursor - first) * self.num_envs
        offset = jax.random.randint(key, (self.batch_size,), 0, count)
        return ((first % ring.length) * self.num_envs + offset) % (ring.length * self.num_envs)

    def _is_last(self, ring: Ring, slot: Array) -> Array:
        return ring.rows.is_last[jnp.divmod(slot, self.num_envs)]

    def _draw_in_turn(self, ring: Ring, key: Array) -> Array:
        def redraw(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            attempt, slot, is_unusable = carry
            slot = jnp.where(is_unusable, self._attempt(ring, key, attempt), slot)
            return attempt + 1, slot, self._is_last(ring, slot)

        start = 0, jnp.zeros(self.batch_size, jnp.int32), jnp.ones(self.batch_size, bool)
        return jax.lax.while_loop(lambda carry: carry[2].any(), redraw, start)[1]

    def _draw_at_once(self, ring: Ring, key: Array) -> Array:
        """Both the attempts and the last resort are uniform, so their mixture is too."""
        attempts = jax.vmap(lambda each: self._attempt(ring, key, each))(jnp.arange(_ATTEMPTS))
        last_resort = self._draw_by_rank(ring, jax.random.fold_in(key, _ATTEMPTS))
        slots = jnp.concatenate([attempts, last_resort[None]])
        return slots[self._is_last(ring, slots).argmin(0), jnp.arange(self.batch_size)]

    def _draw_by_rank(self, ring: Ring, key: Array) -> Array:
        """Numbers all the transitions, and draws numbers."""
        first = self.oldest_row(ring)
        may_be_sampled = (jnp.arange(ring.length) - first) % ring.length < ring.cursor - first
        counts = jnp.cumsum(may_be_sampled[:, None] & ~ring.rows.is_last)
        rank = jax.random.randint(key, (self.batch_size,), 0, counts[-1])
        return jnp.searchsorted(counts, rank, side="right", method="scan_unrolled")


def split_changing(replay: Tree) -> tuple[Tree, Callable[[Tree], Tree]]:
    """What updates may change, and how to put that back. A loop might copy what it carries."""
    if isinstance(replay, ReplayState):
        return replay.priorities, lambda new: replay._replace(priorities=new)
    return replay, lambda new: new


def to_stored(trajectory: Trajectory) -> StoredTimestep:
    steps: Step = trajectory.steps
    outcomes = trajectory.actions, trajectory.extras, steps.reward[1:], steps.discount[1:]
    padded = jax.tree.map(lambda x: jnp.concatenate([x, jnp.zeros_like(x[:1])]), outcomes)
    return StoredTimestep(
        steps.observation, steps.action_mask, steps.is_first, steps.is_last, *padded
    )


def _later_starts(is_first: Array) -> Array:
    """[batch, time]: how many episodes start after each timestep."""
    return jnp.cumsum(is_first[:, ::-1], axis=1)[:, ::-1] - is_first


def _stack_frames(frames: Tree, is_first: Array) -> Tree:
    """[batch, stack, ...] to [batch, ..., stack], with zeros for frames of an earlier episode."""
    later_starts = _later_starts(is_first)

    def stack(x: Array) -> Array:
        is_earlier = (later_starts > 0).reshape(is_first.shape + (1,) * (x.ndim - 2))
        return jnp.moveaxis(jnp.where(is_earlier, jnp.zeros((), x.dtype), x), 1, -1)

    return jax.tree.map(stack, frames)
