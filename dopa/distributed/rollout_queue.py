"""IMPALA's layout: actors fill a bounded queue with rollouts, and the learner uses each once."""

import collections
import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from dopa.agents.inputs import Inputs
from dopa.config.parameters import Count, configurable
from dopa.distributed.actor import Actor, Published, Report
from dopa.distributed.pool import ActorHandle
from dopa.distributed.trainer import ActorTrainer
from dopa.types import Step, Trajectory, Tree


@configurable
@dataclasses.dataclass(frozen=True, kw_only=True)
class RolloutQueue:
    """Applies to `ImpalaAgent` with `Runner.num_actors`.

    Attributes:
        rollouts_per_update: How many make a batch. That many, and one for each actor, can be
            queued or in play.
        publish_period: Updates between new weights for the actors.
    """

    rollouts_per_update: Count = 1
    publish_period: Count = 1


class QueueActor(Actor):
    _has_sent = False

    def collect(self, weights: Published) -> Report:
        """Leaves out what the learner has already: the first timestep and the frames before it."""
        trajectory = self.play(self.fetch(weights))
        steps = trajectory.is_transition.sum()
        if self._has_sent:
            trajectory = trajectory._replace(
                steps=jax.tree.map(lambda x: x[1:], trajectory.steps),
                memory=trajectory.memory._replace(frames=None),
            )
        self._has_sent = True
        return self.report(steps, jax.device_get(trajectory))


class RolloutJoiner:
    """Puts back what one actor leaves out."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._ending: tuple[Step, Tree] | None = None  # the last timestep, and the frames before it

    def complete(self, sent: Trajectory) -> Trajectory:
        steps, frames = sent.steps, sent.memory.frames
        if self._ending:
            first, frames = self._ending
            steps = jax.tree.map(lambda *parts: np.concatenate(parts), first, steps)
        whole = sent._replace(steps=steps, memory=sent.memory._replace(frames=frames))
        if frames is not None:
            last = jax.tree.map(lambda x: x[:-1][-self._inputs.stack_size :], steps)
            frames = jax.tree.map(functools.partial(_push, last.is_first), frames, last.observation)
        self._ending = jax.tree.map(lambda x: x[-1:].copy(), steps), frames
        return whole


def _push(is_first: np.ndarray, stack: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """What `Inputs.stack` makes of these frames, in NumPy: the learner's device has other work."""
    kept = np.moveaxis(stack, -1, 0)[len(frames) :]
    stack = np.stack([*kept, *frames], -1)
    for time, index in np.argwhere(is_first):
        stack[index, ..., : len(kept) + time] = 0
    return stack


class QueueTrainer(ActorTrainer):
    def __init__(self, queue: RolloutQueue, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._batch_size, self._publish_period = queue.rollouts_per_update, queue.publish_period
        self._queue: collections.deque[Report] = collections.deque()
        self._joiners: dict[ActorHandle, RolloutJoiner] = {}

    def _actor_role(self, index: int) -> Any:
        return QueueActor

    def _next_job(self, actor: ActorHandle) -> tuple[Any, ...] | None:
        if len(self._queue) + len(self._busy) >= self._batch_size + self._settings.num_actors:
            return None
        return (self._publish(self._updates // self._publish_period, self.policy),)

    def _receive(self, actor: ActorHandle, job: Any, report: Report) -> None:
        joiner = self._joiners.setdefault(actor, RolloutJoiner(self._agent.inputs))
        self._queue.append(report._replace(content=joiner.complete(report.content)))

    def _can_learn(self) -> bool:
        return len(self._queue) >= self._batch_size

    def _learn(self) -> None:
        reports = [self._queue.popleft() for _ in range(self._batch_size)]
        for report in reports:
            self._count(report)
        rollouts = [report.content for report in reports]
        parts = jax.tree.map(lambda *x: np.concatenate(x, 1), *(each[:3] for each in rollouts))
        memory = jax.tree.map(lambda *x: np.concatenate(x), *(each.memory for each in rollouts))
        batch = Trajectory._make([*parts, memory])
        key, step = self._learning_key_index(), self._program.count(self.steps)
        self._state, self.totals = self._program.learn(self._state, self.totals, batch, key, step)
        self._updates += 1

    def _lose_actor(self, actor: ActorHandle, label: str) -> None:
        self._joiners.pop(actor, None)
        super()._lose_actor(actor, label)
