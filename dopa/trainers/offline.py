"""Training on a dataset, and then perhaps handing over to a trainer with environments."""

import math
import time
from collections.abc import Sequence
from typing import Any, Protocol, cast

import jax
import numpy as np

from dopa.errors import DopaError
from dopa.replay.buffer import split_changing
from dopa.runtime import counts
from dopa.runtime.keys import Stream, key_index
from dopa.runtime.totals import Totals
from dopa.trainers.base import TrainerBase
from dopa.trainers.fused import FusedTrainer
from dopa.trainers.host_replay import HostReplay, with_replay
from dopa.trainers.program import Program, TrainerSetup, TrainState
from dopa.trainers.protocols import Ended, Progress
from dopa.trainers.stepped import SteppedTrainer
from dopa.types import Array, Policy, Trajectory, Tree

_CALL_SECONDS = 0.2  # so that Ctrl-C, the progress bar and checkpoints are not kept waiting


class Blocks(Protocol):
    """A dataset as long rollouts, each with the action that came before each of its timesteps."""

    length: int  # T
    streams: bool  # whether there is more than the replay holds
    taken: int

    @property
    def has_filled(self) -> bool:
        """Whether those taken so far are all the data, or all that fits."""

    def take(self) -> tuple[Trajectory, Array]: ...

    def closing(self) -> tuple[Trajectory, Array]:
        """Ends the episodes in progress, so that any other may follow."""

    def get_state(self) -> Progress: ...

    def set_state(self, state: Progress) -> None: ...


def check_suits_datasets(program: Program) -> None:
    agent: Any = program.agent
    rollout = program.acting.trajectory_shapes
    if rollout.steps.info:
        raise DopaError(
            f"The replay keeps info[{min(rollout.steps.info)!r}] of each step, which a dataset "
            "does not give. Use another replay."
        )
    extras = jax.eval_shape(agent.logged_extras, rollout.actions)
    if [*map(np.shape, jax.tree.leaves(extras))] != [
        *map(np.shape, jax.tree.leaves(rollout.extras))
    ]:
        raise DopaError(
            f"{type(agent).__name__} stores extras from its `act`, which a dataset lacks. Make its "
            "`logged_extras` return their like."
        )


class OfflineProgram:
    """The compiled functions, which a run's seeds share."""

    def __init__(self, program: Program, host: HostReplay | None) -> None:
        self._program, self._host, jit = program, host, program.compiler.jit
        self._agent = cast(Any, program.agent)
        self._digest = jit(self._trace_digest, donate_argnums=(0, 1))
        self._add = host.add if host else jit(self._agent.replay.add, donate_argnums=0)
        self._update = jit(self._trace_update, program.threads, donate_argnums=(0, 1))

    def store(
        self, state: TrainState, totals: Totals, block: Tree, *arguments: Any
    ) -> tuple[TrainState, Totals]:
        replay = state.agent.replay
        state, totals, rollout = self._digest(with_replay(state, None), totals, block, *arguments)
        rollout = jax.device_get(rollout) if self._host else rollout
        return with_replay(state, self._add(replay, rollout)), totals

    def learn(
        self, state: TrainState, totals: Totals, key: Array, steps: range
    ) -> tuple[TrainState, Totals]:
        """Takes the updates that those steps make due."""
        owed = [int(self._agent.updates_due(np.int64(x))) for x in (steps.start, steps.stop)]
        count = self._program.count
        now = self._program.compiler.put({"steps": count(steps.stop), "updates": count(owed[1])})
        state = state._replace(agent=state.agent._replace(**now))
        if self._host:
            return self._host.update(state, totals, range(*owed), key, count(steps.stop))
        return self._update(state, totals, key, count(owed[0]))

    def _trace_digest(
        self, state: TrainState, totals: Totals, block: Tree, key_index: Array, observes: Array
    ) -> tuple[TrainState, Totals, Trajectory]:
        (rollout, previous), program, before = block, self._program, state.agent
        rollout = rollout._replace(
            extras=self._agent.logged_extras(previous),
            memory=self._agent.initial_memory(program.spec.num_envs),
        )
        rewards, transformed, reports = program.transforms.apply(state.rewards, rollout, key_index)
        totals = program.count_rollout(totals, reports, rollout, before.steps)
        seen = self._agent.observe(before, transformed)
        seen = seen._replace(steps=before.steps, updates=before.updates)
        agent = jax.tree.map(lambda x, y: jax.numpy.where(observes, x, y), seen, before)
        return TrainState(agent, rewards), totals, transformed._replace(memory=None)

    def _trace_update(
        self, state: TrainState, totals: Totals, key_index: Array, first: Array
    ) -> tuple[TrainState, Totals]:
        agent, own, key = self._agent, state.agent, self._program.transforms.agent_key(key_index)
        changing, join = split_changing(own.replay)

        def update(turn: Array, carry: tuple[Tree, Tree, Totals]) -> tuple[Tree, Tree, Totals]:
            (learner, changing, totals), index = carry, first + turn
            batch = agent.draw(join(changing), key, index)
            learner, priorities, metrics = agent.learn_from_batches(
                own._replace(learner=learner), jax.tree.map(lambda x: x[None], batch), key, index
            )
            if priorities is not None:
                changed = agent.replay.set_priorities(join(changing), batch, priorities[0])
                changing, _ = split_changing(changed)
            totals = self._program.totals.add_updates(totals, metrics, agent.steps_at(index))
            return learner, changing, totals

        start, number = (own.learner, changing, totals), counts.wrapped(own.updates - first)
        learner, changing, totals = jax.lax.fori_loop(0, number, update, start)
        own = agent.sync_due_targets(own._replace(learner=learner, replay=join(changing)))
        return state._replace(agent=own), totals


class OfflineTrainer(TrainerBase):
    """It fills the replay, and then counts steps that only make updates due.

    Data that does not fit keeps streaming in, at fixed step counts, over the oldest.
    """

    def __init__(
        self,
        setup: TrainerSetup,
        offline: OfflineProgram,
        blocks: Blocks,
        seed: int,
        state: TrainState,
    ) -> None:
        super().__init__(setup.program.totals, setup.program.compiler, None)
        self._settings, self._program, self._offline = setup.settings, setup.program, offline
        self._blocks, self._seed, self.state, self.steps = blocks, seed, state, 0
        self._learn = setup.profiler.timed("learning", offline.learn)
        self._store_next = setup.profiler.timed("environment", self._store)
        timesteps = blocks.length * setup.program.spec.num_envs
        self._refresh_period = math.ceil(timesteps / setup.settings.dataset_refresh_rate)
        self._steps_in_a_call = 1
        self._reset_totals()

    @property
    def policy(self) -> Policy:
        return self._program.agent.policy(self.state.agent)

    @property
    def has_filled(self) -> bool:
        return self._blocks.has_filled

    def advance(self) -> Ended:
        settings, blocks, started = self._settings, self._blocks, time.perf_counter()
        if not blocks.has_filled:
            self._store_next(blocks.take(), observes=True)
            return []
        periods = (
            settings.training_steps,
            settings.log_period,
            blocks.streams * self._refresh_period,
        )
        count = min(self._steps_in_a_call, *(x - self.steps % x for x in periods if x))
        steps, key = range(self.steps, self.steps + count), key_index(self._seed, Stream.OFFLINE)
        self.state, self.totals = self._learn(self.state, self.totals, key, steps)
        self.steps = steps.stop
        jax.block_until_ready(self.totals)
        self._steps_in_a_call = math.ceil(_CALL_SECONDS * count / (time.perf_counter() - started))
        self._steps_in_a_call = min(self._steps_in_a_call, 8 * count)  # it may have had no update
        if blocks.streams and self.steps % self._refresh_period == 0:
            self._store_next(blocks.take(), observes=False)
        return []

    def hand_over(self, online: SteppedTrainer | FusedTrainer) -> None:
        self._store(self._blocks.closing(), observes=True)
        online.take_over(self.state, self.totals, self.steps)

    def get_progress(self) -> Progress:
        return super().get_progress() | {"steps": self.steps, "dataset": self._blocks.get_state()}

    def restore(self, state: TrainState, progress: Progress, restore_environments: bool) -> int:
        self.state, self.steps = state, progress["steps"]
        self._restore_progress(progress)
        self._blocks.set_state(progress["dataset"])
        return 0

    def _diagnose(self) -> dict[str, Any]:
        return self._program.diagnose(self.state, self._seed, self.steps)

    def _store(self, block: Tree, observes: bool) -> None:
        key = key_index(self._seed, Stream.OFFLINE, 1 + self._blocks.taken)
        self.state, self.totals = self._offline.store(
            self.state, self.totals, block, key, np.bool_(observes)
        )


class OfflineFirst:
    """A `Trainer` that is an offline one up to a step count, and then one with environments."""

    def __init__(self, offline: OfflineTrainer, online: Any, last_step: float) -> None:
        self._current: Any = offline
        self._online, self._last_step = online, last_step

    def __getattr__(self, name: str) -> Any:
        return getattr(self._current, name)

    @property
    def is_offline(self) -> bool:
        return self._current is not self._online

    def advance(self) -> Ended:
        current = self._current
        if self.is_offline and current.steps >= self._last_step and current.has_filled:
            current.hand_over(self._online)
            self._current = self._online
            return []
        return current.advance()

    def restore(self, state: TrainState, progress: Progress, restore_environments: bool) -> int:
        if "dataset" not in progress:
            self._current = self._online
        return self._current.restore(state, progress, restore_environments)


def begin_offline(
    setup: TrainerSetup, host: HostReplay | None, trainers: Sequence[Any], blocks: Sequence[Blocks]
) -> list[Any]:
    """Each starts from the state of that seed's trainer, which waits for its turn."""
    settings, program = setup.settings, OfflineProgram(setup.program, host)
    iterations = math.inf if settings.offline_iterations is None else settings.offline_iterations
    return [
        OfflineFirst(
            OfflineTrainer(setup, program, own, seed, online.state),
            online,
            iterations * settings.training_steps,
        )
        for online, own, seed in zip(trainers, blocks, settings.seeds, strict=True)
    ]
