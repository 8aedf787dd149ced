"""Replay that stores each observation once, and builds stacks and n-step returns on sampling."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from dopa.config.parameters import Count, configurable
from dopa.errors import DopaError
from dopa.replay.ring import Ring
from dopa.rl.returns import n_step_return
from dopa.runtime.platforms import by_platform
from dopa.types import Array, Step, Trajectory, Tree

_ATTEMPTS = 32  # at a transition, before an accelerator counts through the replay for one


class Batch(NamedTuple):
    """Transitions of up to n steps."""

    observation: Tree
    action_mask: Array | None
    action: Array
    extras: Tree  # what the agent's `act` returned with the action
    reward: Array  # the discounted sum over the k <= n steps taken
    discount: Array  # gamma**k, or 0 after a terminal
    next_observation: Tree
    next_action_mask: Array | None
    weight: Array  # corrects for sampling that is not uniform
    slot: Array
    monte_carlo: Any = None  # a Batch of the same transitions, followed to their episodes' ends

    def map_observations(self, function: Callable[[Tree, int], Tree]) -> "Batch":
        """`function` also gets 0 for the observations at the start, and 1 for those at the end."""
        return self._replace(
            observation=function(self.observation, 0),
            next_observation=function(self.next_observation, 1),
            monte_carlo=self.monte_carlo and self.monte_carlo.map_observations(function),
        )

    def backup(self, next_values: Array) -> Array:
        """The reward plus the discounted `next_values`, which are [batch] or [batch, n]."""
        return (self.reward + self.discount * next_values.T).T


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
class ReplayBuffer:
    """Uniform replay, which keeps each environment's timesteps in order.

    An n-step window stops at its episode's last timestep and at the newest one, and then
    bootstraps from there with the gamma**k of the k steps that it holds.

    Args:
        max_capacity: Timesteps kept, summed over the environments.
        batch_size: Transitions in an update.
    """

    has_priorities = False

    def __init__(
        self,
        *,
        num_envs: int,
        stack_size: int,
        update_horizon: int,
        gamma: float,
        max_capacity: Count = 1_000_000,
        batch_size: Count = 32,
    ) -> None:
        self.num_envs = num_envs
        self.stack_size = stack_size
        self.update_horizon = update_horizon
        self.gamma = gamma
        self.max_capacity = max_capacity
        self.batch_size = batch_size

    def init(self, example: Trajectory) -> ReplayState:
        length = self.max_capacity // self.num_envs
        needed = len(example.actions) + self.stack_size + self.update_horizon
        if length < needed:
            raise DopaError(
                f"ReplayBuffer.max_capacity = {self.max_capacity} is too small for "
                f"{self.num_envs} environments. Raise it to {needed * self.num_envs} or more."
            )
        return ReplayState(Ring.empty(jax.tree.map(lambda x: x[0], to_stored(example)), length))

    def add(self, state: ReplayState, trajectory: Trajectory) -> ReplayState:
        return state._replace(ring=state.ring.write(to_stored(trajectory)))

    def sample(self, state: ReplayState, key: Array) -> Batch:
        """Uniform over the stored transitions, of which there must be one.

        Each entry is the first of its random slots that starts a transition, on any platform.
        """
        slot = by_platform(
            cpu=lambda: self._draw_in_turn(state.ring, key),
            accelerator=lambda: self._draw_at_once(state.ring, key),
        )
        return self.gather(state.ring, slot)

    def set_priorities(self, state: ReplayState, batch: Batch, priorities: Array) -> ReplayState:
        return state

    def oldest_row(self, ring: Ring) -> Array:
        """The first row whose whole frame stack is still stored."""
        overwritten = ring.cursor + 1 - ring.length
        return jnp.where(overwritten > 0, overwritten + self.stack_size - 1, 0)

    def gather(self, ring: Ring, slot: Array, horizon: int | None = None) -> Batch:
        """The transitions that start at `slot`, which is place * num_envs + env_index."""
        place, env_index = jnp.divmod(slot, self.num_envs)
        rows: StoredTimestep = ring.rows

        def at(tree: Tree, places: Array) -> Tree:
            columns = env_index if places.ndim == 1 else env_index[:, None]
            return jax.tree.map(lambda x: x[places % ring.length, columns], tree)

        def observation_at(places: Array) -> Tree:
            if self.stack_size == 1:
                return at(rows.observation, places)
            history = places[:, None] + jnp.arange(1 - self.stack_size, 1)
            return _stack_frames(at(rows.observation, history), at(rows.is_first, history))

        ahead = jnp.arange(horizon or self.update_horizon)
        window = place[:, None] + ahead
        is_complete = ahead < ((ring.cursor - place) % ring.length)[:, None]
        reward, discount, length = n_step_return(
            rewards=at(rows.next_reward, window),
            discounts=at(rows.next_discount, window),
            is_transition=is_complete & ~at(rows.is_last, window),
            gamma=self.gamma,
        )
        return Batch(
            observation=observation_at(place),
            action_mask=at(rows.action_mask, place),
            action=at(rows.action, place),
            extras=at(rows.extras, place),
            reward=reward,
            discount=discount,
            next_observation=observation_at(place + length),
            next_action_mask=at(rows.action_mask, place + length),
            weight=jnp.ones_like(reward),
            slot=slot,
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


def to_stored(trajectory: Trajectory) -> StoredTimestep:
    steps: Step = trajectory.steps
    outcomes = trajectory.actions, trajectory.extras, steps.reward[1:], steps.discount[1:]
    padded = jax.tree.map(lambda x: jnp.concatenate([x, jnp.zeros_like(x[:1])]), outcomes)
    return StoredTimestep(
        steps.observation, steps.action_mask, steps.is_first, steps.is_last, *padded
    )


def _stack_frames(frames: Tree, is_first: Array) -> Tree:
    """[batch, stack, ...] to [batch, ..., stack], with zeros for frames of an earlier episode."""
    later_starts = jnp.cumsum(is_first[:, ::-1], axis=1)[:, ::-1] - is_first

    def stack(x: Array) -> Array:
        is_earlier = (later_starts > 0).reshape(is_first.shape + (1,) * (x.ndim - 2))
        return jnp.moveaxis(jnp.where(is_earlier, jnp.zeros((), x.dtype), x), 1, -1)

    return jax.tree.map(stack, frames)
