"""Training, one row at a time: act, step the environments, and learn after each rollout."""

import time
from typing import Any

import jax
import numpy as np

from dopa.checkpoint import trees
from dopa.envs.actions import NonFiniteActionError
from dopa.envs.batch import Environments
from dopa.envs.episode_runner import Episode
from dopa.envs.observations import stack
from dopa.errors import DopaError
from dopa.runtime.keys import Stream, key_index
from dopa.runtime.profiler import Profiler
from dopa.runtime.totals import Totals
from dopa.trainers.curriculum import CurriculumState
from dopa.trainers.idle_device import IdleWatch
from dopa.trainers.program import Program, TrainState, moving_envs
from dopa.types import Policy, Step, Trajectory


class Training:
    """`learner` has the program's `init` and `learn`: it is the program, or a `HostReplay`."""

    seconds_shared = 0.0  # of work that another seed's `advance` did for this one

    def __init__(
        self,
        program: Program,
        learner: Any,
        envs: Environments,
        seed: int,
        start_from: Policy | None,
        profiler: Profiler,
        course: CurriculumState | None,
        idle_watch: IdleWatch | None,
    ) -> None:
        self._idle_watch = idle_watch
        self._program, self._envs, self._seed, self._course = program, envs, seed, course
        self._act = profiler.timed("acting", program.act)
        self._advance_envs = profiler.timed("environment", envs.advance)
        self._update = profiler.timed("learning", learner.learn)
        self._policy_of = program.acting_policy
        if program.has_population:  # which takes computing; a policy is only picked out
            self._policy_of = profiler.timed("acting", program.compiler.jit(program.acting_policy))
        self._state: TrainState = learner.init(key_index(seed, Stream.INIT), start_from)
        self._take_up_policy()
        self._totals = self._put(program.totals.empty())
        self._rollouts = 0
        self._memory, self._extras = program.blank_memory_and_extras()
        self._first_memory = self._memory
        if course:
            course.begin(lambda: self.policy)
        self._rows = [envs.timesteps()]
        self._actions: list[np.ndarray] = []

    @property
    def steps(self) -> int:
        return self._envs.steps

    @property
    def is_between_rollouts(self) -> bool:
        return not self._actions

    @property
    def state(self) -> TrainState:
        self._settle()
        return self._state

    @property
    def policy(self) -> Policy:
        return self._program.agent.policy(self.state.agent)

    @property
    def totals(self) -> Totals:
        self._settle()
        return self._totals

    def advance(self) -> list[tuple[int, Episode]]:
        """Takes one row in every environment. Returns the episodes that ended, with their steps."""
        length, started = self._program.agent.rollout_length, time.perf_counter()
        row = self._rollouts * length + len(self._actions)
        action, self._memory, self._extras = self._act(
            self._acting_policy,
            self._memory,
            self._extras,
            self._rows[-1],
            key_index(self._seed, Stream.ACT, row),
        )
        moving = None
        if self._program.has_population:
            moving = moving_envs(self._rows[-1].is_last, len(self._actions)).nonzero()[0].tolist()
        self._actions.append(np.array(action))
        acted = time.perf_counter()
        self._after_acting()
        try:
            ended = self._advance_envs(self._actions[-1], moving)
        except NonFiniteActionError as error:
            self.check_finite()  # the loss is the likelier source
            raise DopaError(
                f"{error.message} Lower the learning rate, or clip gradients."
            ) from None
        self._rows.append(self._envs.timesteps())
        stepped = time.perf_counter()
        if ended and self._course:
            self._course.count(ended)
        if len(self._actions) == length:
            self._end_rollout()
        if self._idle_watch:
            self._idle_watch.count(
                acting=acted - started,
                stepping=stepped - acted,
                learning=time.perf_counter() - stepped,
                updates=lambda: int(self.totals.updates),
            )
        return [(self.steps, episode) for episode in ended.values()]

    def longest_awaited_episode(self) -> int:
        episodes = self._envs.episodes() if self._program.has_population else []
        return max((episode.length for episode in episodes), default=0)

    def check_finite(self) -> None:
        self._program.totals.check_finite(self.totals)

    def take_metrics(self) -> dict[str, Any]:
        """The means since the last call."""
        totals, self._totals = self.totals, self._put(self._program.totals.empty())
        return self._program.totals.means(totals) | (self._course.metrics() if self._course else {})

    def get_progress(self) -> dict[str, Any]:
        """All but `state` that going on needs, even in the middle of a rollout."""
        return {
            "totals": self._program.totals.to_plain(self.totals),
            "rollouts": self._rollouts,
            "on_device": trees.to_numpy((self._memory, self._first_memory, self._extras)),
            "rows": self._rows[:-1],
            "actions": self._actions,
            "envs": self._envs.get_state(),
            "course": self._course and self._course.get_state(),
        }

    def restore(
        self, state: TrainState, progress: dict[str, Any], restore_environments: bool
    ) -> int:
        """Returns how many episodes had to be cut short."""
        self._state = state
        self._take_up_policy()
        self._totals = self._put(self._program.totals.from_plain(progress["totals"]))
        self._rollouts = progress["rollouts"]
        stored = trees.from_numpy((self._memory, self._memory, self._extras), progress["on_device"])
        self._memory, self._first_memory, self._extras = self._put(stored)
        if self._course and progress["course"]:  # before the episodes that it started are rebuilt
            self._course.set_state(progress["course"])
        cut_short = self._envs.set_state(progress["envs"], restore_environments)
        self._rows = [*(Step(*row) for row in progress["rows"]), self._envs.timesteps()]
        self._actions = progress["actions"]
        if len(self._actions) >= self._program.agent.rollout_length:
            raise DopaError("the rollout in progress there is longer than a whole one here")
        return cut_short

    def _end_rollout(self) -> None:
        trajectory = Trajectory(
            stack(self._rows), np.array(self._actions), self._extras, self._first_memory
        )
        learn_key_index = key_index(self._seed, Stream.LEARN, self._rollouts)
        self._learn(trajectory, learn_key_index, np.int32(self.steps))
        self._rollouts += 1
        self._rows, self._actions, self._first_memory = self._rows[-1:], [], self._memory

    def _learn(self, *arguments: Any) -> None:
        self._state, self._totals = self._update(self._state, self._totals, *arguments)
        self._take_up_policy()  # the old one was donated

    def _take_up_policy(self) -> None:
        self._acting_policy = jax.tree.leaves(self._policy_of(self._state.agent))

    def _after_acting(self) -> None:
        """For a subclass that learns in the background, as is `_settle`."""

    def _settle(self) -> None:
        """Waits until the state and the totals are up to date."""

    def _put(self, tree: Any) -> Any:
        return self._program.compiler.put(tree)
