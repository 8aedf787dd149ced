"""Training in a JAX environment: acting, stepping and learning are one compiled loop."""

import functools
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dopa.checkpoint import trees
from dopa.machine import cores
from dopa.runtime import counts
from dopa.runtime.compiler import Threads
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
    values: Array = None  # of the settings that a sweep varies


class FusedLoop:
    """Rollouts and updates for all of a run's seeds. A call stops once it has a line to log.

    The clock sets how many rollouts a call may take. That is an argument of the one program, and
    so has no bearing on the results.

    Seeds are stacked under `vmap`. But a tiny network is no faster so on the CPU, and keeps only
    one core busy; there, each seed calls the program by itself, and as many at once as have cores.
    """

    values: Array = None  # [seed, setting]

    def __init__(self, settings: RunnerSettings, program: Program, rollouts: JaxRollouts) -> None:
        self._program, self._rollouts, self._settings = program, rollouts, settings
        self.seeds, compiler = settings.seeds, program.compiler
        is_one_cpu = not compiler.is_accelerator and len(compiler.devices) == 1
        is_tiny = is_one_cpu and program.threads is Threads.NEVER
        # One seed needs no vmap, under which loops copy their state.
        self._is_stacked = settings.num_seeds > 1 and not is_tiny
        timesteps = program.agent.rollout_length * program.spec.num_envs * settings.num_seeds
        self._most_rollouts, self._rollouts_in_a_call = math.ceil(_MOST_TIMESTEPS / timesteps), 1
        self.start = compiler.jit(self._for_each(self._start, in_axes=(0, 0, None)))
        self.run = compiler.jit(self._run, program.threads, donate_argnums=0)
        self._take = compiler.jit(lambda tree, index: jax.tree.map(lambda x: x[index], tree))
        self._set = compiler.jit(_set, donate_argnums=0)

    @property
    def beginnings(self) -> list[tuple[Array, Array]]:
        """The seeds and values for each call of `start`."""
        stacked = np.array(self.seeds, np.uint32), self.values
        if self._is_stacked:
            return [stacked]
        return [jax.tree.map(itemgetter(index), stacked) for index in range(len(self.seeds))]

    def create_trainers(self, setup: TrainerSetup) -> list["FusedTrainer"]:
        self._carries = [self.start(*each, setup.start_from) for each in self.beginnings]
        work = SharedWork(setup.profiler.timed("acting and learning", self._advance))
        return [FusedTrainer(self._program, self, work, index) for index in range(len(self.seeds))]

    def take(self, index: int, pick: Callable[[Carry], Tree]) -> Tree:
        """A part of that seed's carry."""
        if self._is_stacked:
            return self._take(pick(self._carries[0]), np.int32(index))
        return pick(self._carries[index])

    def policy(self, index: int) -> Policy:
        return self.take(index, lambda x: self._program.agent.policy(x.state.agent))

    def diagnose(self, index: int, steps: int) -> dict[str, Any]:
        state = self.take(index, lambda x: x.state)
        return self._program.diagnose(state, self.seeds[index], steps)

    def replace(self, index: int, **parts: Tree) -> None:
        place = 0 if self._is_stacked else index
        for name, part in parts.items():
            carry, part = self._carries[place], self._program.compiler.put(part)
            if self._is_stacked:
                part = self._set(getattr(carry, name), np.int32(index), part)
            self._carries[place] = carry._replace(**{name: part})

    def _advance(self) -> list[tuple[int, Ended]]:
        """Each seed's new step count, and the episodes that it ended."""
        started, most = time.perf_counter(), np.int32(self._rollouts_in_a_call)
        if len(self._carries) > 1 and not jax.config.values["jax_disable_jit"]:
            compiled = self._compiled_run
            with ThreadPoolExecutor(self._num_threads) as pool:
                calls = list(pool.map(lambda carry: compiled(carry, most), self._carries))
        else:
            calls = [self.run(carry, most) for carry in self._carries]
        self._carries = [carry for carry, *_ in calls]
        results = [each for call in calls for each in self._read(*call)]
        taken = max(int(taken) for _, taken, _ in calls)
        fitting = math.ceil(_CALL_SECONDS * taken / (time.perf_counter() - started))
        self._rollouts_in_a_call = min(fitting, self._most_rollouts)
        return results

    @functools.cached_property
    def _compiled_run(self) -> Any:
        """Ahead of time, since only this thread may trace."""
        return self.run.lower(self._carries[0], np.int32(1)).compile()

    @functools.cached_property
    def _num_threads(self) -> int:
        return cores.usable()

    def _read(self, carry: Carry, taken: Array, endings: Endings) -> Iterator[tuple[int, Ended]]:
        endings = jax.tree.map(lambda x: np.asarray(x)[: int(taken)], endings)
        if not self._is_stacked:
            endings = jax.tree.map(lambda x: x[:, None], endings)
        for index, steps in enumerate(np.array(carry.position.steps, ndmin=1).tolist()):
            own = jax.tree.map(lambda x, at=index: x[:, at].reshape(-1, x.shape[-1]), endings)
            yield steps, read_endings(own, steps)

    def _for_each(self, function: Any, in_axes: Any = 0) -> Any:
        return jax.vmap(function, in_axes) if self._is_stacked else function

    def _start(self, seed: Array, values: Array, start_from: Policy | None) -> Carry:
        with self._parts_for(values) as (program, rollouts):
            state = program.initial_state(traced_key_index(seed, Stream.INIT, 0), start_from)
            totals = jax.tree.map(jnp.asarray, program.totals.empty())
            return Carry(state, totals, rollouts.start(seed), values)

    def _run(self, carry: Carry, most: Array) -> tuple[Carry, Array, Endings]:
        rollout, settings = jax.jit(self._for_each(self._rollout)), self._settings
        first, periods = carry.position.steps, (settings.training_steps, settings.log_period)
        to_a_line = functools.reduce(jnp.minimum, [x - first % x for x in periods if x])

        def goes_on(loop: tuple[Carry, Array, Endings]) -> Array:
            carry, taken, _ = loop
            return (taken < most) & (counts.wrapped(carry.position.steps - first) < to_a_line).all()

        def body(loop: tuple[Carry, Array, Endings]) -> tuple[Carry, Array, Endings]:
            carry, taken, endings = loop
            carry, new = rollout(carry)
            return carry, taken + 1, _set(endings, taken, new)

        shapes = rollout.eval_shape(carry)[1]
        blank = jax.tree.map(lambda x: jnp.zeros((self._most_rollouts, *x.shape), x.dtype), shapes)
        return jax.lax.while_loop(goes_on, body, (carry, jnp.int32(0), blank))

    def _rollout(self, carry: Carry) -> tuple[Carry, Endings]:
        state, totals, before, values = carry
        with self._parts_for(values) as (program, rollouts):
            policy = program.acting.policy_of(state.agent)
            position, trajectory, endings = rollouts.collect(policy, before)
            key_index = traced_key_index(before.seed, Stream.LEARN, before.rollouts)
            learned = program.learn_and_count(state, totals, trajectory, key_index, position.steps)
        return Carry(*learned, position, values), endings

    def _parts_for(self, values: Array) -> AbstractContextManager[tuple[Program, JaxRollouts]]:
        return nullcontext((self._program, self._rollouts))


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
        return self._loop.take(self._index, lambda x: x.state)

    @property
    def policy(self) -> Policy:
        return self._loop.policy(self._index)

    @property
    def totals(self) -> Totals:
        return self._loop.take(self._index, lambda x: x.totals)

    @totals.setter
    def totals(self, totals: Totals) -> None:
        self._loop.replace(self._index, totals=totals)

    def advance(self) -> Ended:
        self.steps, ended = self._work.take(self._index)
        if not all(math.isfinite(episode.score) for _, episode in ended):
            self.check_finite()
        return ended

    def longest_awaited_episode(self) -> int:
        if not self._program.acting.has_population:
            return 0
        return int(np.array(self._position.lanes.length).max())

    def check_finite(self) -> None:
        self._position.lanes.check_sound("train")
        super().check_finite()

    def get_progress(self) -> Progress:
        position = trees.to_numpy(self._position)
        return super().get_progress() | {"position": position}

    def restore(self, state: TrainState, progress: Progress, restore_environments: bool) -> int:
        position = trees.from_numpy(self._position, progress["position"])
        self._loop.replace(self._index, state=state, position=position)
        self._restore_progress(progress)
        self.steps = int(position.steps)
        return 0

    def take_over(self, state: TrainState, totals: Totals, steps: int) -> None:
        """From offline training, before it has taken a step itself."""
        position = self._position._replace(steps=self._program.count(steps))
        self._loop.replace(self._index, state=state, totals=totals, position=position)
        self.steps = steps

    def _diagnose(self) -> dict[str, Any]:
        if not self._program.diagnostics:  # taking one seed's state out of the stack copies it
            return {}
        return self._loop.diagnose(self._index, self.steps)

    @property
    def _position(self) -> Position:
        return self._loop.take(self._index, lambda x: x.position)


def _set(tree: Tree, index: Array, part: Tree) -> Tree:
    return jax.tree.map(lambda x, new: x.at[index].set(new), tree, part)
