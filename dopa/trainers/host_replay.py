"""Learning on an accelerator from a replay that stays in the host's memory."""

from typing import Any

import jax
import numpy as np

from dopa.runtime.compiler import Compiler
from dopa.runtime.totals import Totals
from dopa.trainers.program import Program, TrainState
from dopa.types import Array, LearnsFromReplay, Policy, Trajectory, Tree


class HostReplay:
    """`Learning`, with the agent's parts on two devices.

    Each batch is drawn and sent while the update before it runs, and so does not see the
    priorities that that update yields. With uniform replay the results are the `Program`'s.
    """

    def __init__(self, program: Program, agent: LearnsFromReplay, host: Compiler) -> None:
        self._program, self._agent = program, agent
        device = self._device = program.compiler
        self._init_rest = init_without_replay(program)
        self._init_replay = host.jit(lambda *x: program.initial_state(*x).agent.replay)
        self._observe = device.jit(self._trace_observe, donate_argnums=(0, 1))
        self.add = host.jit(agent.replay.add, donate_argnums=0)
        self._draw = host.jit(self._trace_draw)
        self._train = device.jit(self._trace_train, program.threads, donate_argnums=(0, 1))
        self._set_priorities = host.jit(agent.replay.set_priorities, donate_argnums=0)
        self._sync_targets = device.jit(agent.sync_due_targets, donate_argnums=0)

    def init(self, key_index: Array, start_from: Policy | None) -> TrainState:
        return with_replay(
            self._init_rest(key_index, start_from), self._init_replay(key_index, None)
        )

    def learn(
        self,
        state: TrainState,
        totals: Totals,
        rollout: Trajectory,
        key_index: Array,
        step: Array,
    ) -> tuple[TrainState, Totals]:
        replay, after = state.agent.replay, np.int64(int(step))
        before = after - rollout.is_transition.sum()
        owed = range(*(int(self._agent.updates_due(steps)) for steps in (before, after)))
        state, totals, rewards = self._observe(
            with_replay(state, None), totals, rollout, key_index, step
        )
        steps = rollout.steps._replace(reward=rewards)
        replay = self.add(replay, jax.device_get(rollout._replace(steps=steps, memory=None)))
        return self.update(with_replay(state, replay), totals, owed, key_index, step)

    def update(
        self, state: TrainState, totals: Totals, owed: range, key_index: Array, step: Array
    ) -> tuple[TrainState, Totals]:
        """Takes the updates of those numbers."""
        replay, learning = state.agent.replay, state.agent._replace(replay=None)
        count = self._program.count

        def fetch(index: int) -> tuple[Any, Any]:
            batch = self._draw(replay, key_index, count(index))
            return batch, self._device.put(batch)

        ahead = fetch(owed.start) if owed else None
        for index in owed:
            assert ahead is not None
            batch, sent = ahead
            learning, totals, priorities = self._train(
                learning, totals, sent, key_index, count(index), step
            )
            ahead = fetch(index + 1) if index + 1 in owed else None
            if priorities is not None:
                replay = self._set_priorities(replay, batch, np.array(priorities)[0])
        return with_replay(state._replace(agent=self._sync_targets(learning)), replay), totals

    def _trace_observe(
        self,
        state: TrainState,
        totals: Totals,
        rollout: Trajectory,
        key_index: Array,
        step: Array,
    ) -> tuple[TrainState, Totals, Array]:
        rewards, transformed, reports = self._program.transforms.apply(
            state.rewards, rollout, key_index
        )
        totals = self._program.count_rollout(totals, reports, rollout, step)
        agent_state = self._agent.observe(state.agent, transformed)
        return TrainState(agent_state, rewards), totals, transformed.steps.reward

    def _trace_draw(self, replay: Tree, key_index: Array, index: Array) -> Tree:
        return self._agent.draw(replay, self._program.transforms.agent_key(key_index), index)

    def _trace_train(
        self, state: Tree, totals: Totals, batch: Tree, key_index: Array, index: Array, step: Array
    ) -> tuple[Tree, Totals, Array | None]:
        key = self._program.transforms.agent_key(key_index)
        batches = jax.tree.map(lambda x: x[None], batch)
        learner, priorities, metrics = self._agent.learn_from_batches(state, batches, key, index)
        totals = self._program.totals.add_updates(totals, metrics, step)
        return state._replace(learner=learner), totals, priorities


def init_without_replay(program: Program) -> Any:
    """Like `program.init`, but the compiler drops the replay before it is allocated."""
    return program.compiler.jit(lambda *x: with_replay(program.initial_state(*x), None))


def with_replay(state: TrainState, replay: Tree) -> TrainState:
    return state._replace(agent=state.agent._replace(replay=replay))
