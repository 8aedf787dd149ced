"""Reward transforms for a plain Python agent, which needs each reward before its next action."""

from typing import Any

import jax
import numpy as np

from dopa.envs.actions import action_reader
from dopa.envs.observations import stack
from dopa.errors import DopaError
from dopa.runtime import traces
from dopa.runtime.compiler import Compiler, Threads
from dopa.runtime.keys import Stream, key_index
from dopa.runtime.totals import MetricTotals, Totals
from dopa.trainers.rewards import RewardTransforms
from dopa.types import Array, EnvSpec, Step, Trajectory, Tree


class StepRewards:
    """Shows the transforms each transition as a rollout of its own."""

    def __init__(
        self,
        transforms: RewardTransforms,
        compiler: Compiler,
        spec: EnvSpec,
        seed: int,
        timestep: Step,
    ) -> None:
        self._transforms, self._compiler, self._seed = transforms, compiler, seed
        self._read_actions = action_reader(spec.action_space, np)
        init = compiler.jit(lambda key: traces.strongly_typed(transforms.init(key)))
        self.states = init(key := key_index(seed, Stream.INIT))
        example = self._rollout(timestep, np.zeros(spec.action_space.shape or ()), timestep)
        with compiler.tracing():
            self._metrics = MetricTotals(
                *jax.eval_shape(transforms.apply, self.states, example, key)[2]
            )
        self._totals = self._metrics.empty()
        self._apply = compiler.jit(self._trace_apply, Threads.WITHIN_OPERATIONS, donate_argnums=0)

    def transform(self, before: Step, action: Any, after: Step, step: int) -> Array:
        rollout = self._rollout(before, action, after)
        key = key_index(self._seed, Stream.LEARN, step)
        self.states, self._totals, reward = self._apply(
            self.states, self._totals, rollout, key, np.int32(step)
        )
        if not np.isfinite(reward := np.float32(reward)):
            self.check_finite()  # it may know the source
            raise DopaError(f"At step {step}, Runner.reward_transforms gave the reward {reward}.")
        return reward

    def check_finite(self) -> None:
        self._metrics.check_finite(self._totals)

    def take_metrics(self) -> dict[str, Any]:
        means, self._totals = self._metrics.means(self._totals), self._metrics.empty()
        return {name: mean for name, mean in means.items() if name != "updates"}

    def get_totals(self) -> dict[str, Any]:
        return self._metrics.to_plain(self._totals)

    def restore(self, states: Tree, totals: dict[str, Any] | None) -> None:
        self.states = self._compiler.put(states)
        self._totals = self._metrics.from_plain(totals) if totals else self._metrics.empty()

    def _rollout(self, before: Step, action: Any, after: Step) -> Trajectory:
        timesteps = stack([stack([before]), stack([after])])
        return Trajectory(timesteps, self._read_actions(np.array([action]))[None], (), None)

    def _trace_apply(
        self, states: Tree, totals: Totals, rollout: Trajectory, key_index: Array, step: Array
    ) -> tuple[Tree, Totals, Array]:
        normalized = self._transforms.normalized_parts(states, rollout.steps)
        states, changed, reports = self._transforms.apply(states, rollout, key_index)
        totals = self._metrics.add_rollout(totals, reports, rollout, normalized, step)
        return states, totals, changed.steps.reward[1, 0]
