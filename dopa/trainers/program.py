"""An agent's pure methods, traced and compiled."""

import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from dopa.errors import DopaError
from dopa.runtime import counts, traces
from dopa.runtime.compiler import Compiler, Threads
from dopa.runtime.keys import Stream, key_index
from dopa.runtime.memory import check_array_fits, free_bytes, num_bytes
from dopa.runtime.profiler import Profiler
from dopa.runtime.totals import MetricTotals, Totals, check_metrics
from dopa.trainers.acting import Acting
from dopa.trainers.diagnostics import Diagnostics
from dopa.trainers.rewards import RewardTransforms
from dopa.trainers.settings import RunnerSettings
from dopa.types import (
    Agent,
    Array,
    EnvSpec,
    HasDiagnostics,
    LearnsFromReplay,
    Metrics,
    Policy,
    Step,
    Trajectory,
    Tree,
)

_FEW_WEIGHTS, _FEW_ENVS, _FEW_ELEMENTS = 2**14, 64, 2**18
_DOUBT = 16  # XLA may hold this many large arrays at once, or fuse the largest away


class TrainState(NamedTuple):
    agent: Tree
    rewards: tuple[Tree, ...]  # one state for each reward transform


class Learning(Protocol):
    """A `Program`, or a `HostReplay` in its place."""

    def init(self, key_index: Array, start_from: Policy | None) -> TrainState: ...

    def learn(
        self, state: TrainState, totals: Totals, rollout: Trajectory, key_index: Array, step: Array
    ) -> tuple[TrainState, Totals]:
        """The state and the totals are donated. `step` is the count at the rollout's end."""


class Program:
    """Creating it traces every method without running it, so mistakes show before training.

    Args:
        timestep: The environments' first, or its shapes.
        copies: How many seeds one call of `learn` serves.
    """

    def __init__(
        self,
        settings: RunnerSettings,
        compiler: Compiler,
        agent: Agent,
        spec: EnvSpec,
        timestep: Step,
        copies: int,
    ) -> None:
        self.agent, self.compiler, self.spec, self._copies = agent, compiler, spec, copies
        self._settings = settings
        self.transforms = RewardTransforms(settings, spec)
        self.init = compiler.jit(self.initial_state)
        self.state_shapes = traces.shapes_of(self.init.eval_shape(key_index(0, Stream.INIT), None))
        state = self.state_shapes.agent
        self.acting = Acting(agent, compiler, spec, state, timestep, agent.rollout_length)
        self.count = self.acting.count
        self._traced_learn = jax.jit(self._learn)
        with compiler.tracing():
            self._trace(traces.shapes_of(timestep), settings.num_seeds)
        self.threads = self._choose_threads()
        self.learn = compiler.jit(self.learn_and_count, self.threads, donate_argnums=(0, 1))

    def for_agent(self, agent: Agent) -> "Program":
        """One whose state has the same shapes. Only its pure methods are of use."""
        program, timestep = copy.copy(self), self.acting.timestep_shapes
        program.agent, program.transforms = agent, RewardTransforms(self._settings, self.spec)
        program.acting = Acting(
            agent, self.compiler, self.spec, self.state_shapes.agent, timestep, agent.rollout_length
        )
        program._traced_learn = jax.jit(program._learn)
        return program

    def initial_state(self, key_index: Array, start_from: Policy | None) -> TrainState:
        key = self.transforms.agent_key(key_index)
        if start_from and len(jax.tree.leaves(start_from)) < len(
            jax.tree.leaves(self.policy_shapes)
        ):
            start_from = jax.tree.map(  # what is missing from it starts fresh
                lambda fresh, given: fresh if given is None else given,
                self.agent.policy(self.agent.init(key)),
                start_from,
            )
        state = self.agent.init(key, *([] if start_from is None else [start_from]))
        state = with_counts_for(self._settings, self.agent, state)
        return traces.strongly_typed(TrainState(state, self.transforms.init(key_index)))

    def learn_and_count(
        self, state: TrainState, totals: Totals, rollout: Trajectory, key_index: Array, step: Array
    ) -> tuple[TrainState, Totals]:
        state, (metrics, *reports) = self._traced_learn(state, rollout, key_index)
        totals = self.count_rollout(totals, reports, rollout, step)
        return state, self.totals.add_updates(totals, metrics, step)

    def count_rollout(
        self, totals: Totals, reports: list[Metrics], rollout: Trajectory, step: Array
    ) -> Totals:
        normalized = self.transforms.normalized_parts(self.state_shapes.rewards, rollout.steps)
        if jax.tree.leaves(getattr(self.policy_shapes, "normalizer", None)):
            normalized["observation"] = rollout.steps.observation
        return self.totals.add_rollout(totals, reports, rollout, normalized, step)

    def diagnose(
        self, state: TrainState, seed: int, steps: int, batch: Tree = None
    ) -> dict[str, Any]:
        return self.diagnostics.compute(state.agent, seed, steps, batch) if self.diagnostics else {}

    def check_work_fits(self) -> None:
        """The largest array on the way tells, unless it comes near the limit. Then XLA does."""
        if not (largest := max(self._arrays_on_the_way, key=num_bytes, default=None)):
            return
        needed, device = self._copies * num_bytes(largest), self.compiler.devices[0]
        if 1 / _DOUBT < needed / max(free_bytes(device)[0], 1) < _DOUBT:
            arguments = self.acting.trajectory_shapes, key_index(0, Stream.LEARN), self.count(0)
            lowered = self.learn.lower(self.state_shapes, self.totals.empty(), *arguments)
            needed = self._copies * lowered.compile().memory_analysis().temp_size_in_bytes
        what = f"An update, with arrays of shape {largest.shape},"
        check_array_fits(what, needed, largest.shape, device)

    def _choose_threads(self) -> Threads:
        weights = [x.size for x in jax.tree.leaves(self.policy_shapes)]
        if sum(weights) <= _FEW_WEIGHTS and self.spec.num_envs <= _FEW_ENVS:
            return Threads.NEVER
        largest = self._copies * max([*weights, *(x.size for x in self._arrays_on_the_way)])
        return Threads.FOR_PRODUCTS if largest <= _FEW_ELEMENTS else Threads.FREELY

    @functools.cached_property
    def _arrays_on_the_way(self) -> list[Any]:
        stored = {x.shape for x in jax.tree.leaves(self.state_shapes)}
        return [x for each in self._jaxprs for x in traces.arrays(each) if x.shape not in stored]

    def _trace(self, timestep: Step, num_seeds: int) -> None:
        agent, rollout = self.agent, self.acting.trajectory_shapes
        self.policy_shapes = jax.eval_shape(agent.policy, self.state_shapes.agent)
        # Even in a run that never evaluates: its policy needs the bindings that this reads.
        evaluate, key = functools.partial(agent.act, training=False), jax.random.key(0)
        jax.eval_shape(evaluate, self.policy_shapes, rollout.memory, timestep, key)
        needed = 2 * num_seeds * num_bytes(rollout)
        steps = agent.rollout_length * self.spec.num_envs
        what = f"A rollout of {steps:,} steps" + " for each of Runner.num_seeds" * (num_seeds > 1)
        check_array_fits(what, needed, (steps, num_seeds), self.compiler.devices[0])
        traced = self._traced_learn.trace(self.state_shapes, rollout, key_index(0, Stream.LEARN))
        self._jaxprs = self.acting.traced.jaxpr.jaxpr, traced.jaxpr.jaxpr
        self.totals = MetricTotals(*traced.out_info[1])
        if len(self.compiler.devices) > 1 and not self.compiler.batch_splits.is_declared:
            raise DopaError(
                f"{type(agent).__name__} does not split its batches, so each device would do all "
                "the work. Pass them through dopa.split_batch, or leave Runner.num_devices unbound."
            )
        self.diagnostics: Diagnostics | None = None
        if isinstance(agent, HasDiagnostics):
            self.diagnostics = Diagnostics(agent, self.compiler, self.state_shapes.agent)
            check_metrics(*traced.out_info[1], self.diagnostics.shapes)

    def _learn(
        self, state: TrainState, rollout: Trajectory, key_index: Array
    ) -> tuple[TrainState, list[Metrics]]:
        rewards, rollout, reports = self.transforms.apply(state.rewards, rollout, key_index)
        learned, metrics = self.agent.learn(
            state.agent, rollout, self.transforms.agent_key(key_index)
        )
        return TrainState(learned, rewards), [metrics, *reports]


def with_counts_for(settings: RunnerSettings, agent: Agent, state: Tree) -> Tree:
    """A new state, whose counts have room for the whole run."""
    most = settings.total_steps
    if isinstance(agent, LearnsFromReplay) and most <= counts.MOST_SHORT:
        with jax.ensure_compile_time_eval():
            most = max(most, int(agent.updates_due(np.int64(most))))
    if most <= counts.MOST_SHORT:
        return state
    state = traces.strongly_typed(state)
    state = counts.lengthened(state, agent.policy(state).steps)
    if not counts.is_long(agent.policy(state).steps):
        raise DopaError(
            f"This run counts to {most:,}, so dopa must lengthen the agent's count of steps. Keep "
            f"`policy.steps` in {type(agent).__name__}'s state as it is, or shorten the run."
        )
    return state


@dataclasses.dataclass(frozen=True)
class TrainerSetup:
    """What the trainers of a compiled agent are created from."""

    settings: RunnerSettings
    program: Program
    start_from: Policy | None
    profiler: Profiler
    notice: Callable[[str], Any]
