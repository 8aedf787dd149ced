"""Hindsight experience replay (Andrychowicz et al., 2017), which changes goals as it samples."""

import copy
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp

from dopa.config.parameters import Fraction, configurable
from dopa.replay.buffer import ReplayBuffer, ReplayState, StoredTimestep, to_stored
from dopa.replay.goals import ACHIEVED, DESIRED, GoalFunctions
from dopa.replay.interface import Batch
from dopa.replay.ring import Ring
from dopa.types import Array, EnvSpec, Trajectory, Tree


class _Extras(NamedTuple):
    agent: Tree
    episode: Array  # counts up along each environment's timesteps
    next_info: Tree  # what the environment's functions read of the step from here


@configurable
class HindsightReplayBuffer(ReplayBuffer):
    """For environments with gymnasium-robotics' goals. gin's `ReplayBuffer.*` settings apply.

    A changed goal holds for all that is read around the transition: stacks, n steps and sequences.

    Args:
        relabeled_share: Of the transitions in a batch, on average. The paper's k = 4 is 0.8.
        strategy: The new goal is one that the episode achieved after the transition's start: any
            ('future'), or the last so far ('final').
        info_keys: Entries of `info` that `compute_reward` reads only now and then. Those that it
            reads in a few trial steps are found unasked.
    """

    relabels = True

    def __init__(
        self,
        *,
        spec: EnvSpec,
        relabeled_share: Fraction = 0.8,
        strategy: Literal["future", "final"] = "future",
        info_keys: tuple[str, ...] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.relabeled_share, self.strategy = relabeled_share, strategy
        self._goals = GoalFunctions(spec, info_keys)
        self.blank_info = self._goals.blank_info

    def init(self, example: Trajectory) -> ReplayState:
        rows = self._rows(example, jnp.zeros(self.num_envs, jnp.int32))
        length = jax.eval_shape(super().init, example).ring.length
        return ReplayState(self.empty_ring(jax.tree.map(lambda x: x[0], rows), length))

    def add(self, state: ReplayState, trajectory: Trajectory) -> ReplayState:
        ring = state.ring
        rows = self._rows(trajectory, ring.rows.extras.episode[ring.cursor % ring.length])
        return state._replace(ring=ring.write(rows))

    def sample(self, state: ReplayState, key: Array, update: Array = 0) -> Batch:
        slot_key, coin_key, goal_key = jax.random.split(key, 3)
        ring, slot = state.ring, self.draw_slots(state.ring, slot_key)
        later = self._steps_left(ring, slot)
        if self.strategy == "future":
            later = jax.random.randint(goal_key, later.shape, 1, later + 1)
        goal = self._at(ring, ring.rows.observation[ACHIEVED], slot + later * self.num_envs)
        is_chosen = jax.random.uniform(coin_key, slot.shape) < self.relabeled_share
        window = self._relabeled(self._window(ring, slot), goal, is_chosen)
        # The windows are a small replay of their own, with an environment for each transition.
        small = copy.copy(self)
        small.num_envs = self.batch_size
        starts = self.behind * self.batch_size + jnp.arange(self.batch_size)
        batch = small.gather(Ring(window, self.behind + self.ahead), starts, update)
        return batch._replace(slot=slot)

    def _rows(self, trajectory: Trajectory, first_episode: Array) -> StoredTimestep:
        rows, is_last = to_stored(trajectory), trajectory.steps.is_last
        episode = first_episode + jnp.cumsum(is_last, 0, jnp.int32) - is_last
        next_info = jax.tree.map(lambda x: jnp.roll(x, -1, 0), trajectory.steps.info)
        return rows._replace(extras=_Extras(rows.extras, episode, next_info))

    def _stored_after(self, ring: Ring, slot: Array) -> Array:
        return (ring.cursor - slot // self.num_envs) % ring.length

    def _steps_left(self, ring: Ring, slot: Array) -> Array:
        """To the episode's last stored timestep, found by bisection."""
        episodes, stored = ring.rows.extras.episode, self._stored_after(ring, slot)
        own, left = self._at(ring, episodes, slot), jnp.zeros_like(slot)
        bits = ring.length.bit_length()

        def try_bit(left: Array, bit: Array) -> tuple[Array, None]:
            further = jnp.minimum(left + bit, stored)
            is_same = self._at(ring, episodes, slot + further * self.num_envs) == own
            return jnp.where(is_same, further, left), None

        return jax.lax.scan(try_bit, left, 2 ** jnp.arange(bits)[::-1])[0]

    def _window(self, ring: Ring, slot: Array) -> StoredTimestep:
        """[time, batch]: all that `gather` reads of each transition."""
        offsets = jnp.arange(-self.behind, self.ahead + 1)
        rows: StoredTimestep = self._at(ring, ring.rows, slot, offsets)
        is_newest = offsets >= self._stored_after(ring, slot)[:, None]
        rows = rows._replace(is_last=rows.is_last | is_newest)
        return jax.tree.map(lambda x: x.swapaxes(0, 1), rows)

    def _relabeled(self, rows: StoredTimestep, goal: Tree, is_chosen: Array) -> StoredTimestep:
        def choose(new: Array, old: Array) -> Array:
            flags = is_chosen.reshape(-1, *(1,) * (old.ndim - 2))
            return jnp.where(flags, new, old).astype(old.dtype)

        desired = jax.tree.map(choose, goal, rows.observation[DESIRED])
        now = slice(self.behind, -1)
        asked = is_chosen & jnp.cumprod(~rows.is_last[now], 0).astype(bool)
        reward, discount = self._goals.judge(
            jax.tree.map(lambda x: x[self.behind + 1 :], rows.observation[ACHIEVED]),
            *jax.tree.map(lambda x: x[now], (desired, rows.extras.next_info)),
            asked,
            rows.next_reward[now],
            rows.next_discount[now],
        )
        # Where the new goal ends the episode early, nothing after that is a step.
        is_over = jnp.zeros_like(rows.is_last).at[self.behind + 1 :].set(asked & (discount == 0))
        return rows._replace(
            observation=rows.observation | {DESIRED: desired},
            is_last=rows.is_last | is_over,
            extras=rows.extras.agent,
            next_reward=rows.next_reward.at[now].set(reward),
            next_discount=rows.next_discount.at[now].set(discount),
        )
