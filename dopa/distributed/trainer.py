"""What all learners with actors do. It has what an `Experiment` uses of `Training`."""

import abc
import collections
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from dopa.distributed.actor import Published, Report
from dopa.distributed.cluster import Cluster
from dopa.distributed.pool import ActorHandle, ActorPool, Inbox
from dopa.envs.episode_runner import Episode
from dopa.envs.worker import Recipe
from dopa.runtime.keys import Stream, key_index
from dopa.runtime.profiler import Profiler
from dopa.trainers.program import Program, TrainState
from dopa.trainers.settings import RunnerSettings
from dopa.types import Policy, Tree

_PATIENCE_SECONDS = 0.2  # between looks at the clock and at Ctrl-C


@dataclasses.dataclass(frozen=True)
class Setting:
    """The circumstances that a learner works in."""

    settings: RunnerSettings
    program: Program
    recipe: Recipe
    cluster: Cluster
    notice: Callable[[str], None]
    profiler: Profiler
    start_from: Policy | None


class ActorTraining(abc.ABC):
    """One thread hands out all the work, so what it does not ask for cannot pile up."""

    is_between_rollouts, seconds_shared = True, 0.0
    lost_with_an_actor = "the rollout that it was playing and its episodes in progress"

    def __init__(self, setting: Setting) -> None:
        self._setting, self._settings = setting, setting.settings
        self._program = setting.program
        self._agent: Any = setting.program.agent
        self._state = self._initial_state(key_index(self._settings.seed, Stream.INIT))
        self.totals = self._empty_totals()
        self.steps = self._updates = self._actors_started = 0
        self._losses = {"lost_actors": 0}
        self._ended: list[tuple[int, Episode]] = []
        self._published: Published | None = None
        self._inbox = Inbox()
        self._idle: collections.deque[ActorHandle] = collections.deque()
        self._busy: dict[ActorHandle, Any] = {}  # with each one's job
        self._actors = ActorPool(
            setting.cluster,
            self._inbox,
            "Actor",
            self._next_actor,
            on_ready=self._idle.append,
            on_loss=self._lose_actor,
            cpus=0 if setting.cluster.is_private else self._settings.cpus_per_actor,
        )
        self._wait = setting.profiler.timed("waiting", self._inbox.handle)
        self._timed_learn = setting.profiler.timed("learning", self._learn)

    @abc.abstractmethod
    def _actor_role(self, index: int) -> Callable[..., Any]:
        """A `Collector`'s class, with any further arguments."""

    @abc.abstractmethod
    def _next_job(self, actor: ActorHandle) -> tuple[Any, ...] | None:
        """The arguments of that actor's `collect`, or None if it must wait."""

    @abc.abstractmethod
    def _receive(self, actor: ActorHandle, job: Any, report: Report) -> None: ...

    @abc.abstractmethod
    def _can_learn(self) -> bool: ...

    @abc.abstractmethod
    def _learn(self) -> None: ...

    @property
    def state(self) -> TrainState:
        return self._state

    @property
    def policy(self) -> Policy:
        return self._agent.policy(self._state.agent)

    def advance(self) -> list[tuple[int, Episode]]:
        if not self._actors.members:  # only now is it known whether a checkpoint was restored
            self._actors.start(self._settings.num_actors)
        self._wait(0 if self._can_learn() else _PATIENCE_SECONDS)
        self._hand_out_jobs()
        if self._can_learn():
            self._timed_learn()
            self._hand_out_jobs()
        ended, self._ended = self._ended, []
        return ended

    def longest_awaited_episode(self) -> int:
        return 0

    def check_finite(self) -> None:
        self._program.totals.check_finite(self.totals)

    def take_metrics(self) -> dict[str, Any]:
        totals, self.totals = self.totals, self._empty_totals()
        return self._program.totals.means(totals) | self._losses

    def get_progress(self) -> dict[str, Any]:
        return {
            "totals": self._program.totals.to_plain(self.totals),
            "steps": self.steps,
            "updates": self._updates,
            "actors": {"started": self._actors_started, "losses": self._losses},
        }

    def restore(self, state: TrainState, progress: dict[str, Any], _: bool) -> int:
        self._state, self.steps, self._updates = state, progress["steps"], progress["updates"]
        self.totals = self._program.compiler.put(
            self._program.totals.from_plain(progress["totals"])
        )
        self._actors_started = progress["actors"]["started"]
        self._losses |= progress["actors"]["losses"]
        self._setting.notice("The actors start new episodes. All that was learned is restored.")
        return 0

    def close(self) -> None:
        self._actors.close()

    def _initial_state(self, init_key_index: np.ndarray) -> TrainState:
        return self._program.init(init_key_index, self._setting.start_from)

    def _count(self, report: Report) -> None:
        self.steps += report.steps
        self._ended += [(self.steps, episode) for episode in report.episodes]

    def _learning_key_index(self) -> np.ndarray:
        return key_index(self._settings.seed, Stream.LEARN, self._updates)

    def _publish(self, version: int, tree: Tree) -> Published:
        if self._published is None or self._published.version != version:
            self.check_finite()  # rather than have an actor blame its actions
            self._published = Published(
                version, self._setting.cluster.ray.put(jax.device_get(tree))
            )
        return self._published

    def _hand_out_jobs(self) -> None:
        while self._idle and (job := self._next_job(self._idle[0])) is not None:
            actor = self._idle.popleft()
            self._busy[actor] = job
            self._actors.call(actor, "collect", *job, then=functools.partial(self._finish, actor))

    def _finish(self, actor: ActorHandle, report: Report) -> None:
        self._idle.append(actor)
        self._receive(actor, self._busy.pop(actor), report)

    def _next_actor(self, index: int) -> Callable[[], Any]:
        self._actors_started += 1
        role = self._actor_role(index)
        return functools.partial(role, self._setting.recipe, self._actors_started - 1)

    def _lose_actor(self, actor: ActorHandle, label: str) -> None:
        self._busy.pop(actor, None)
        self._note_loss("lost_actors", actor, label, self.lost_with_an_actor)

    def _note_loss(self, metric: str, member: ActorHandle, label: str, what: str) -> None:
        self._losses[metric] += member.node is not None
        what = what if member.node else "no work"
        self._setting.notice(
            f"{label} was lost at step {self.steps:,}, and with it {what}. Another takes its place."
        )

    def _empty_totals(self) -> Any:
        return self._program.compiler.put(self._program.totals.empty())
