"""Reward transforms for a plain Python agent, which needs each reward before its next action."""

from typing import Any

import jax
import numpy as np

from dopa.envs.actions import action_reader
from dopa.envs.observations import stack
from dopa.errors import DopaError
from dopa.runtime import counts, traces
from dopa.runtime.compiler import Compiler, Threads
from dopa.runtime.keys import Stream, key_index
from dopa.runtime.totals import MetricTotals, Totals
from dopa.trainers.rewards import RewardTransforms
from dopa.types import Array, EnvSpec, Step, Trajectory, Tree

Transition = tuple[Step, Any, Step]  # with the environment's own action, or None at a reset


class StepRewards:
    """Shows the transforms each transition as a rollout of its own."""

    def __init__(
        self, transforms: RewardTransforms, compiler: Compiler, spec: EnvSpec, timestep: Step
    ) -> None:
        self._transforms, self._read_actions = transforms, action_reader(spec.action_space, np)
        self.init = compiler.jit(lambda key: traces.strongly_typed(transforms.init(key)))
        self._apply = compiler.jit(self._trace_apply, Threads.WITHIN_OPERATIONS, donate_argnums=0)
        self._no_action = np.zeros(spec.action_space.shape or ())
        key = key_index(0, Stream.INIT)
        arguments = self.init.eval_shape(key), self._rollout(timestep, None, timestep), key
        with compiler.tracing():
            self.metrics = MetricTotals(*jax.eval_shape(transforms.apply, *arguments)[2])

    def transform(
        self, states: Tree, totals: Totals, transition: Transition, seed: int, step: int
    ) -> tuple[Tree, Totals, Array]:
        """The states are donated."""
        rollout, key = self._rollout(*transition), key_index(seed, Stream.LEARN, step)
        states, totals, reward = self._apply(states, totals, rollout, key, counts.shortest(step))
        if not np.isfinite(reward := np.float32(reward)):
            self.metrics.check_finite(totals, step)  # it may know the source
            raise DopaError(f"At step {step}, Runner.reward_transforms gave the reward {reward}.")
        return states, totals, reward

    def _rollout(self, before: Step, action: Any, after: Step) -> Trajectory:
        timesteps = stack([stack([before]), stack([after])])
        action = self._no_action if action is None else action
        return Trajectory(timesteps, self._read_actions(np.array([action]))[None], (), None)

    def _trace_apply(
        self, states: Tree, totals: Totals, rollout: Trajectory, key_index: Array, step: Array
    ) -> tuple[Tree, Totals, Array]:
        normalized = self._transforms.normalized_parts(states, rollout.steps)
        states, changed, reports = self._transforms.apply(states, rollout, key_index)
        totals = self.metrics.add_rollout(totals, reports, rollout, normalized, step)
        return states, totals, changed.steps.reward[1, 0]
