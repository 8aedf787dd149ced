"""ES across nodes: every process keeps the weights, and takes the same step from the same returns.

An actor is sent the state once, when it joins. After that, only `Outcome`s travel.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dopa.agents.evolution import ESAgent, State
from dopa.distributed.actor import Actor, ActorSetup, Published, Report
from dopa.distributed.pool import ActorHandle
from dopa.distributed.trainer import ActorTrainer
from dopa.runtime.keys import key_for
from dopa.runtime.totals import Totals
from dopa.types import Array, Policy, Trajectory, Tree


class Outcome(NamedTuple):
    """Of one generation."""

    returns: Array
    statistics: Tree  # of its observations
    steps: Array  # of the whole run, at its end
    seed: Array  # of the next one's noise


def take_step(agent: ESAgent, state: State, outcome: Outcome) -> State:
    state = state._replace(
        policy=state.policy._replace(steps=outcome.steps),
        next_normalizer=agent.inputs.merge_normalizers(state.next_normalizer, outcome.statistics),
    )
    return agent.next_generation(state, outcome.returns, key_for(outcome.seed))


class PopulationActor(Actor):
    def __init__(self, setup: ActorSetup) -> None:
        super().__init__(setup)
        self._take_step = self.jit(functools.partial(take_step, self.agent))
        self._members = self.jit(self.agent.population_policy)
        self._observe = self.jit(self._trace_observe)

    def collect(self, group: int, news: Published | Outcome | None) -> Report:
        """Plays one episode with each member of the group."""
        if isinstance(news, Published):
            self._state = self.fetch(news)
        elif news:
            self._state = self._take_step(self._state, news)
        members, agent = self._members(self._state, np.int32(group)), self.agent
        returns, statistics = jnp.zeros(self.spec.num_envs), agent.inputs.initial_normalizer()
        tally = State(Policy(None, None, np.int32(0)), None, None, returns, statistics)
        while True:
            trajectory = self.play(members)
            tally = self._observe(tally, trajectory, self.learning_key_index())
            if trajectory.steps.is_last[-1].all():
                content = jax.device_get((tally.returns, tally.next_normalizer))
                return self.report(tally.policy.steps, content)

    def _trace_observe(self, tally: State, trajectory: Trajectory, key_index: Array) -> State:
        return self.agent.observe(tally, self.transform(trajectory, key_index))


class PopulationTrainer(ActorTrainer):
    """A generation has a group for each actor. Any actor can play any group."""

    lost_with_an_actor = "the episodes that it was playing, which are played again"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._reports: dict[int, Report] = {}  # by group
        self._unplayed = list(range(self._settings.num_actors))
        self._generation_of: dict[ActorHandle, int] = {}
        self._outcome: Outcome | None = None
        self._merge = self._compiler.jit(self._agent.inputs.merge_normalizers)
        self._step = self._compiler.jit(self._trace_step)

    def _actor_role(self, index: int) -> Any:
        return PopulationActor

    def _next_job(self, actor: ActorHandle) -> tuple[Any, ...] | None:
        if not self._unplayed:
            return None
        known, self._generation_of[actor] = self._generation_of.get(actor), self._updates
        news: Published | Outcome | None = None
        if known == self._updates - 1:
            news = self._outcome
        elif known != self._updates:
            news = self._publish(self._updates, self._state.agent)
        return self._unplayed.pop(), news

    def _receive(self, actor: ActorHandle, job: Any, report: Report) -> None:
        self._reports[job[0]] = report

    def _can_learn(self) -> bool:
        return len(self._reports) == self._settings.num_actors

    def _learn(self) -> None:
        self._unplayed = sorted(self._reports)
        reports = [self._reports.pop(group) for group in self._unplayed]
        for report in reports:
            self._count(report)
        returns, statistics = zip(*(report.content for report in reports), strict=True)
        self._outcome = Outcome(
            np.concatenate(returns),
            jax.device_get(functools.reduce(self._merge, statistics)),
            self._program.count(self.steps),
            self._learning_key_index(),
        )
        state, self.totals = self._step(self._state.agent, self.totals, self._outcome)
        self._state, self._updates = self._state._replace(agent=state), self._updates + 1

    def _lose_actor(self, actor: ActorHandle, label: str) -> None:
        self._generation_of.pop(actor, None)
        self._unplayed += self._busy.get(actor, ())[:1]
        super()._lose_actor(actor, label)

    def _trace_step(self, state: State, totals: Totals, outcome: Outcome) -> tuple[State, Totals]:
        metrics = self._agent.metrics(outcome.returns)
        totals = self._metrics.add_updates(totals, metrics, outcome.steps)
        return take_step(self._agent, state, outcome), totals
