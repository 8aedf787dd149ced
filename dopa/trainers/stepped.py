"""Training one timestep at a time: act, step the environments, and learn after each rollout."""

import time
from typing import Any

import jax

from dopa.envs.actions import NonFiniteActionError
from dopa.errors import DopaError
from dopa.runtime.keys import Stream, key_index
from dopa.runtime.totals import Totals
from dopa.trainers.base import TrainerBase
from dopa.trainers.curriculum import CurriculumState
from dopa.trainers.idle_device import IdleWatch
from dopa.trainers.program import Learning, TrainerSetup, TrainState
from dopa.trainers.protocols import Collector, Ended, Progress
from dopa.types import Policy, Trajectory


class SteppedTrainer(TrainerBase):
    def __init__(
        self,
        setup: TrainerSetup,
        seed: int,
        collector: Collector,
        learning: Learning,
        curriculum: CurriculumState | None,
        idle_watch: IdleWatch | None,
    ) -> None:
        program, timed = setup.program, setup.profiler.timed
        super().__init__(program.totals, program.compiler, curriculum)
        self._program, self._seed, self._collector = program, seed, collector
        self._idle_watch = idle_watch
        self._act, self._step = timed("acting", collector.act), timed("environment", collector.step)
        self._update = timed("learning", learning.learn)
        self._policy_of = program.acting.policy_of
        if program.acting.has_population:  # which takes computing; a policy is only picked out
            self._policy_of = timed("acting", program.compiler.jit(program.acting.policy_of))
        self._state = learning.init(key_index(seed, Stream.INIT), setup.start_from)
        self._reset_totals()
        self._take_up_policy()

    @property
    def steps(self) -> int:
        return self._collector.steps

    @property
    def is_between_rollouts(self) -> bool:
        return self._collector.is_empty

    @property
    def state(self) -> TrainState:
        return self._state

    @property
    def policy(self) -> Policy:
        return self._program.agent.policy(self.state.agent)

    def advance(self) -> Ended:
        collector, before, started = self._collector, self.steps, time.perf_counter()
        self._act()
        acted = time.perf_counter()
        self._after_acting()
        try:
            ended = self._step()
        except NonFiniteActionError as error:
            self.check_finite()  # the loss is the likelier source
            raise DopaError(
                f"{error.message} Lower the learning rate, or clip gradients."
            ) from None
        stepped = time.perf_counter()
        self._pace.count(self.steps - before, stepped - started)
        if collector.is_full:
            key = key_index(self._seed, Stream.LEARN, collector.rollouts)
            self._learn(collector.take_rollout(), key, self._program.count(self.steps))
        if self._idle_watch:
            self._idle_watch.count(
                acting=acted - started,
                stepping=stepped - acted,
                learning=time.perf_counter() - stepped,
                updates=self.count_updates,
            )
        return ended

    def longest_awaited_episode(self) -> int:
        return self._collector.longest_episode() if self._program.acting.has_population else 0

    def get_progress(self) -> Progress:
        return super().get_progress() | self._collector.get_progress()

    def restore(self, state: TrainState, progress: Progress, restore_environments: bool) -> int:
        self._state = state
        self._take_up_policy()
        self._restore_progress(progress)
        return self._collector.restore(progress, restore_environments)

    def take_over(self, state: TrainState, totals: Totals, steps: int) -> None:
        """From offline training, before it has taken a step itself."""
        self._state, self.totals = state, totals
        self._collector.start_at(steps)
        self._take_up_policy()

    def _diagnose(self) -> dict[str, Any]:
        return self._program.diagnose(self.state, self._seed, self.steps)

    def _learn(self, rollout: Trajectory, *arguments: Any) -> None:
        self._state, self.totals = self._update(self._state, self.totals, rollout, *arguments)
        self._take_up_policy()  # the old one was donated

    def _take_up_policy(self) -> None:
        self._collector.policy = jax.tree.leaves(self._policy_of(self._state.agent))

    def _after_acting(self) -> None:
        """For a subclass that learns in the background."""
