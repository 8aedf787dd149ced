"""Training in a JAX environment: acting, stepping and learning are one compiled loop."""

import math
import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dopa.checkpoint import trees
from dopa.runtime.keys import Stream, traced_key_index
from dopa.runtime.totals import Totals
from dopa.trainers.base import TrainerBase
from dopa.trainers.jax_collector import JaxRollouts, Position, read_endings
from dopa.trainers.jax_environments import Endings
from dopa.trainers.program import Program, TrainerSetup, TrainState
from dopa.trainers.protocols import Ended, Progress
from dopa.trainers.seeds import SharedWork
from dopa.trainers.settings import RunnerSettings
from dopa.types import Array, Policy, Tree

_MOST_TIMESTEPS = 2**17  # in one call, summed over the environments
_CALL_SECONDS = 0.2  # so that Ctrl-C, the progress bar and checkpoints are not kept waiting


class Carry(NamedTuple):
    """All that one seed's training consists of."""

    state: TrainState
    totals: Totals
    position: Position


class FusedLoop:
    """Rollouts and updates for all of a run's seeds. A call stops once any ends an iteration.

    The clock sets how many rollouts a call may take. That is an argument of the one program, and
    so has no bearing on the results.
    """

    carry: Carry

    def __init__(self, settings: RunnerSettings, program: Program, rollouts: JaxRollouts) -> None:
        self._program, self._rollouts, self._settings = program, rollouts, settings
        # One seed needs no vmap, under which loops copy their state.
        self._is_stacked = settings.num_seeds > 1
        timesteps = program.agent.rollout_length * program.spec.num_envs * settings.num_seeds
        self._most_rollouts, self._rollouts_in_a_call = math.ceil(_MOST_TIMESTEPS / timesteps), 1
        jit = program.compiler.jit
        self.start = jit(self._for_each(self._start, in_axes=(0, None)))
        self.run = jit(self._run, program.threads, donate_argnums=0)
        self._take = jit(lambda tree, index: jax.tree.map(lambda x: x[index], tree))
        self._set = jit(_set, donate_argnums=0)

    def create_trainers(self, setup: TrainerSetup) -> list["FusedTrainer"]:
        seeds = self._settings.seeds
        stacked = np.array(seeds if self._is_stacked else seeds[0], np.uint32)
        self.carry = self.start(stacked, setup.start_from)
        work = SharedWork(setup.profiler.timed("acting and learning", self._advance))
        return [FusedTrainer(self._program, self, work, index) for index in range(len(seeds))]

    def take(self, tree: Tree, index: int) -> Tree:
        """One seed's share of a part of `carry`."""
        return self._take(tree, np.int32(index)) if self._is_stacked else tree

    def replace(self, index: int, **parts: Tree) -> None:
        for name, part in parts.items():
            part = self._program.compiler.put(part)
            if self._is_stacked:
                part = self._set(getattr(self.carry, name), np.int32(index), part)
            self.carry = self.carry._replace(**{name: part})

    def _advance(self) -> list[tuple[int, Ended]]:
        """Each seed's new step count, and the episodes that it ended."""
        started = time.perf_counter()
        self.carry, taken, endings = self.run(self.carry, np.int32(self._rollouts_in_a_call))
        taken, endings = int(taken), jax.tree.map(np.asarray, endings)
        if not self._is_stacked:
            endings = jax.tree.map(lambda x: x[:, None], endings)
        results = []
        for index, steps in enumerate(np.array(self.carry.position.steps, ndmin=1).tolist()):
            own = jax.tree.map(lambda x, at=index: x[:taken, at].reshape(-1, x.shape[-1]), endings)
            results.append((steps, read_endings(own, steps)))
        fitting = math.ceil(_CALL_SECONDS * taken / (time.perf_counter() - started))
        self._rollouts_in_a_call = min(fitting, self._most_rollouts)
        return results

    def _for_each(self, function: Any, in_axes: Any = 0) -> Any:
        return jax.vmap(function, in_axes) if self._is_stacked else function

    def _start(self, seed: Array, start_from: Policy | None) -> Carry:
        state = self._program.initial_state(traced_key_index(seed, Stream.INIT, 0), start_from)
        totals = jax.tree.map(jnp.asarray, self._program.totals.empty())
        return Carry(state, totals, self._rollouts.start(seed))

    def _run(self, carry: Carry, most: Array) -> tuple[Carry, Array, Endings]:
        rollout, length = jax.jit(self._for_each(self._rollout)), self._settings.training_steps
        iteration = carry.position.steps // length

        def goes_on(loop: tuple[Carry, Array, Endings]) -> Array:
            carry, taken, _ = loop
            return (taken < most) & (carry.position.steps // length == iteration).all()

        def body(loop: tuple[Carry, Array, Endings]) -> tuple[Carry, Array, Endings]:
            carry, taken, endings = loop
            carry, new = rollout(carry)
            return carry, taken + 1, _set(endings, taken, new)

        shapes = rollout.eval_shape(carry)[1]
        blank = jax.tree.map(lambda x: jnp.zeros((self._most_rollouts, *x.shape), x.dtype), shapes)
        return jax.lax.while_loop(goes_on, body, (carry, jnp.int32(0), blank))

    def _rollout(self, carry: Carry) -> tuple[Carry, Endings]:
        program, (state, totals, before) = self._program, carry
        policy = program.acting.policy_of(state.agent)
        position, trajectory, endings = self._rollouts.collect(policy, before)
        key_index = traced_key_index(before.seed, Stream.LEARN, before.rollouts)
        learned = program.learn_and_count(state, totals, trajectory, key_index, position.steps)
        return Carry(*learned, position), endings


class FusedTrainer(TrainerBase):
    """A `Trainer` for one seed of a `FusedLoop`.

    One seed's `advance` moves them all on. Each of the others that is not finished must then
    `advance` too, to take its results, before any does anything else.
    """

    def __init__(
        self, program: Program, loop: FusedLoop, work: SharedWork[tuple[int, Ended]], index: int
    ) -> None:
        super().__init__(program.totals, program.compiler, None)
        self._program, self._loop, self._work, self._index = program, loop, work, index
        self.steps = 0

    @property
    def state(self) -> TrainState:
        return self._own(self._loop.carry.state)

    @property
    def policy(self) -> Policy:
        return self._own(self._program.agent.policy(self._loop.carry.state.agent))

    @property
    def totals(self) -> Totals:
        return self._own(self._loop.carry.totals)

    @totals.setter
    def totals(self, totals: Totals) -> None:
        self._loop.replace(self._index, totals=totals)

    def advance(self) -> Ended:
        self.steps, ended = self._work.take(self._index)
        if not all(math.isfinite(episode.score) for _, episode in ended):
            self.check_finite()
        return ended

    def longest_awaited_episode(self) -> int:
        lengths = self._loop.carry.position.lanes.length
        return int(np.array(lengths).max()) if self._program.acting.has_population else 0

    def check_finite(self) -> None:
        self._own(self._loop.carry.position.lanes).check_sound("train")
        super().check_finite()

    def get_progress(self) -> Progress:
        position = trees.to_numpy(self._own(self._loop.carry.position))
        return super().get_progress() | {"position": position}

    def restore(self, state: TrainState, progress: Progress, restore_environments: bool) -> int:
        position = trees.from_numpy(self._own(self._loop.carry.position), progress["position"])
        self._loop.replace(self._index, state=state, position=position)
        self._restore_progress(progress)
        self.steps = int(position.steps)
        return 0

    def _own(self, tree: Tree) -> Tree:
        return self._loop.take(tree, self._index)


def _set(tree: Tree, index: Array, part: Tree) -> Tree:
    return jax.tree.map(lambda x, new: x.at[index].set(new), tree, part)
