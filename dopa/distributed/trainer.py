"""What all learners with actors do."""

import abc
import collections
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from dopa.distributed.actor import ActorSetup, Published, Report
from dopa.distributed.cluster import Cluster
from dopa.distributed.pool import ActorHandle, ActorPool, Inbox
from dopa.distributed.starts import count_slots
from dopa.runtime.keys import Stream, key_index
from dopa.runtime.totals import Window
from dopa.trainers.base import TrainerBase
from dopa.trainers.curriculum import CurriculumState
from dopa.trainers.program import TrainerSetup, TrainState
from dopa.trainers.protocols import Ended, Progress
from dopa.types import Policy, Start, Tree

_PATIENCE_SECONDS = 0.2  # between looks at the clock and at Ctrl-C
_SHARED_PATIENCE_SECONDS = 0.002  # where another seed may have work


class ActorTrainer(TrainerBase, abc.ABC):
    """One thread hands out all the work, so nothing piles up unasked."""

    lost_with_an_actor = "the rollout that it was playing and its episodes in progress"

    def __init__(
        self,
        setup: TrainerSetup,
        cluster: Cluster,
        actor_setup: ActorSetup,
        curriculum: CurriculumState | None,
    ) -> None:
        super().__init__(setup.program.totals, setup.program.compiler, curriculum)
        self._setup, self._settings, self._program = setup, setup.settings, setup.program
        self._cluster, self._actor_setup, self._seed = cluster, actor_setup, actor_setup.seed
        self._agent: Any = setup.program.agent
        self._state = self._initial_state(key_index(self._seed, Stream.INIT))
        self._reset_totals()
        self.steps = self._updates = self._actors_started = 0
        self._losses = {"lost_actors": 0}
        self._ended: Ended = []
        self._published: Published | None = None
        self._inbox = Inbox()
        self._idle: collections.deque[ActorHandle] = collections.deque()
        self._busy: dict[ActorHandle, Any] = {}  # with each one's job
        self._actors = ActorPool(
            cluster,
            self._inbox,
            "Actor",
            self._next_actor,
            on_ready=self._welcome,
            on_loss=self._lose_actor,
            cpus=0 if cluster.is_private else self._settings.cpus_per_actor,
        )
        is_alone = self._settings.num_seeds == 1
        self._patience = _PATIENCE_SECONDS if is_alone else _SHARED_PATIENCE_SECONDS
        self._wait = setup.profiler.timed("waiting", self._inbox.handle)
        self._timed_learn = setup.profiler.timed("learning", self._learn)
        self._slots = count_slots(self._program.spec.num_envs)
        if curriculum:
            curriculum.begin(self, self._send_starts, num_envs=0)

    @abc.abstractmethod
    def _actor_role(self, index: int) -> Callable[..., Any]:
        """What creates an `Actor` from its `ActorSetup`."""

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

    def advance(self) -> Ended:
        if not self._actors.members:  # only now is it known whether a checkpoint was restored
            self._actors.start(self._settings.num_actors)
        self._wait(0 if self._can_learn() else self._patience)
        self._hand_out_jobs()
        if self._can_learn():
            self._timed_learn()
            self._hand_out_jobs()
        ended, self._ended = self._ended, []
        return ended

    def take_metrics(self, windows: Sequence[Window] = tuple(Window)) -> dict[str, Any]:
        return super().take_metrics(windows) | self._losses

    def get_progress(self) -> Progress:
        own = {"steps": self.steps, "updates": self._updates}
        actors = {"started": self._actors_started, "losses": self._losses}
        return super().get_progress() | own | {"actors": actors}

    def restore(self, state: TrainState, progress: Progress, restore_environments: bool) -> int:
        self._state, self.steps, self._updates = state, progress["steps"], progress["updates"]
        self._actors_started = progress["actors"]["started"]
        self._losses |= progress["actors"]["losses"]
        self._restore_progress(progress)
        self._setup.notice("The actors start new episodes. All that was learned is restored.")
        return 0

    def close(self) -> None:
        self._actors.close()

    def _diagnose(self) -> dict[str, Any]:
        return self._program.diagnose(self._state, self._seed, self.steps)

    def _initial_state(self, init_key_index: np.ndarray) -> TrainState:
        return self._program.init(init_key_index, self._setup.start_from)

    def _count(self, report: Report) -> None:
        self.steps += report.steps
        self._pace.count(report.steps, report.seconds)
        self._ended += [(self.steps, episode) for episode in report.episodes]

    def _learning_key_index(self) -> np.ndarray:
        return key_index(self._seed, Stream.LEARN, self._updates)

    def _publish(self, version: int, tree: Tree) -> Published:
        if self._published is None or self._published.version != version:
            self.check_finite()  # rather than have an actor blame its actions
            self._published = Published(version, self._cluster.ray.put(jax.device_get(tree)))
        return self._published

    def _hand_out_jobs(self) -> None:
        while self._idle and (job := self._next_job(self._idle[0])) is not None:
            actor = self._idle.popleft()
            self._busy[actor] = job
            self._actors.call(actor, "collect", *job, then=functools.partial(self._finish, actor))

    def _welcome(self, actor: ActorHandle) -> None:
        self._idle.append(actor)
        if self._curriculum:
            self._curriculum.choose(
                range(actor.index * self._slots, (actor.index + 1) * self._slots)
            )

    def _send_starts(self, starts: dict[int, Start]) -> None:
        """They are all for one actor, which gets them before its next job."""
        if starts:
            actor = self._actors.members[min(starts) // self._slots]
            own = {slot % self._slots: start for slot, start in starts.items()}
            self._actors.send(actor, "set_starts", own)

    def _finish(self, actor: ActorHandle, report: Report) -> None:
        self._idle.append(actor)
        if self._curriculum and report.played:
            first, (episodes, spent) = actor.index * self._slots, report.played
            self._curriculum.record((first + slot, episode) for slot, episode in episodes)
            self._curriculum.choose([first + slot for slot in spent])
        self._receive(actor, self._busy.pop(actor), report)

    def _next_actor(self, index: int) -> Callable[[], Any]:
        setup = dataclasses.replace(self._actor_setup, serial=self._actors_started)
        self._actors_started += 1
        return functools.partial(self._actor_role(index), setup)

    def _lose_actor(self, actor: ActorHandle, label: str) -> None:
        self._busy.pop(actor, None)
        if actor in self._idle:
            self._idle.remove(actor)
        self._note_loss("lost_actors", actor, label, self.lost_with_an_actor)

    def _note_loss(self, metric: str, member: ActorHandle, label: str, what: str) -> None:
        self._losses[metric] += member.node is not None
        what = what if member.node else "no work"
        self._setup.notice(
            f"{label} was lost at step {self.steps:,}, and with it {what}. Another takes its place."
        )
