"""An agent's pure methods, traced and compiled."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from dopa.errors import DopaError
from dopa.rl.statistics import Moments
from dopa.runtime import traces
from dopa.runtime.compiler import Compiler, Threads
from dopa.runtime.keys import Stream, key_for, key_index
from dopa.runtime.memory import check_array_fits, free_bytes, num_bytes
from dopa.runtime.totals import HUGE, MetricTotals, Totals
from dopa.trainers.rewards import apply_transforms, create_transforms
from dopa.trainers.settings import RunnerSettings
from dopa.types import (
    Agent,
    Array,
    EnvSpec,
    HasPopulation,
    Metrics,
    Policy,
    Step,
    Trajectory,
    Tree,
)

_FEW_WEIGHTS, _FEW_ENVS = 2**14, 64
_DOUBT = 16  # XLA may hold this many large arrays at once, or fuse the largest away


class TrainState(NamedTuple):
    agent: Tree
    rewards: tuple[Tree, ...]  # one state for each reward transform


class Program:
    """Creating it traces every method without running it, so mistakes show before training."""

    def __init__(
        self, settings: RunnerSettings, compiler: Compiler, agent: Agent, spec: EnvSpec, row: Step
    ) -> None:
        self.agent, self.compiler, self.spec = agent, compiler, spec
        self._transforms = create_transforms(settings, spec)
        self.init = compiler.jit(self.initial_state)
        self.has_population, self.acting_policy = False, agent.policy
        if isinstance(agent, HasPopulation):
            self.has_population, self.acting_policy = True, agent.population_policy
            settings.refuse("overlap_updates", unless="the agent can learn from an older policy")
        self._copies, self._clips_rewards = settings.num_seeds, settings.clip_rewards
        self._traced_act = jax.jit(functools.partial(agent.act, training=True))
        self._traced_learn = jax.jit(self._learn)
        self.state_shapes = _bare(self.init.eval_shape(key_index(0, Stream.INIT), None))
        with compiler.tracing():
            self._trace(_bare(row))
        weights = settings.num_seeds * sum(x.size for x in jax.tree.leaves(self.policy_shapes))
        is_tiny = weights <= _FEW_WEIGHTS and spec.num_envs <= _FEW_ENVS
        self.threads = Threads.NEVER if is_tiny else Threads.FREELY
        self.act = compiler.jit(self._act, Threads.WITHIN_OPERATIONS, donate_argnums=2)
        self.learn = compiler.jit(self.learn_and_count, self.threads, donate_argnums=(0, 1))

    def blank_memory_and_extras(self) -> tuple[Tree, Tree]:
        extras = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), self._extras_shapes)
        return self.compiler.put((self.agent.initial_memory(self.spec.num_envs), extras))

    def keys(self, key_index: Array) -> Array:
        """The agent's, then one for each reward transform."""
        return jax.random.split(key_for(key_index), 1 + len(self._transforms))

    def initial_state(self, key_index: Array, start_from: Policy | None) -> TrainState:
        agent_key, *keys = self.keys(key_index)
        state = self.agent.init(agent_key, *([] if start_from is None else [start_from]))
        rewards = tuple(each.init(key) for each, key in zip(self._transforms, keys, strict=True))
        # Weakly typed leaves would compile `learn` twice, and differ from restored ones.
        return jax.tree.map(_strongly_typed, TrainState(state, rewards))

    def transform(
        self, states: tuple[Tree, ...], trajectory: Trajectory, key_index: Array
    ) -> tuple[tuple[Tree, ...], Trajectory, list[Metrics]]:
        return apply_transforms(self._transforms, states, trajectory, self.keys(key_index)[1:])

    def count_reports(
        self, totals: Totals, reports: list[Metrics], trajectory: Trajectory, step: Array
    ) -> Totals:
        totals = self.totals.note_huge(totals, self._huge_values(trajectory), trajectory, step)
        means = {name: value for metrics in reports for name, value in metrics.items()}
        return self.totals.add(totals, means, trajectory.is_transition.sum(), step)

    def learn_and_count(
        self,
        state: TrainState,
        totals: Totals,
        trajectory: Trajectory,
        key_index: Array,
        step: Array,
    ) -> tuple[TrainState, Totals]:
        state, (metrics, *reports) = self._traced_learn(state, trajectory, key_index)
        totals = self.count_reports(totals, reports, trajectory, step)
        return state, self.totals.add_updates(totals, metrics, step)

    def check_work_fits(self) -> None:
        """The largest array on the way tells, unless it comes near the limit. Then XLA does."""
        stored, device = (
            {x.shape for x in jax.tree.leaves(self.state_shapes)},
            self.compiler.devices[0],
        )
        arrays = [
            x for jaxpr in self._jaxprs for x in traces.arrays(jaxpr) if x.shape not in stored
        ]
        if not (largest := max(arrays, key=num_bytes, default=None)):
            return
        needed = self._copies * num_bytes(largest)
        if 1 / _DOUBT < needed / max(free_bytes(device)[0], 1) < _DOUBT:
            arguments = self.trajectory_shapes, key_index(0, Stream.LEARN), np.int32(0)
            compiled = self.learn.lower(
                self.state_shapes, self.totals.empty(), *arguments
            ).compile()
            needed = self._copies * compiled.memory_analysis().temp_size_in_bytes
        what = f"An update, with arrays of shape {largest.shape},"
        check_array_fits(what, needed, largest.shape, device)

    def _huge_values(self, trajectory: Trajectory) -> Array | None:
        """[T + 1, B]: where a number would overflow the running variance that it goes into."""
        states = jax.tree.leaves(self.state_shapes.rewards, lambda x: isinstance(x, Moments))
        ranks = [state.mean.ndim for state in states if isinstance(state, Moments)]
        watched = [trajectory.steps.reward] if ranks and not self._clips_rewards else []
        if any(ranks) or jax.tree.leaves(getattr(self.policy_shapes, "normalizer", None)):
            watched += jax.tree.leaves(trajectory.steps.observation)
        huge = [
            (jnp.abs(x) > HUGE).any(tuple(range(2, x.ndim)))
            for x in watched
            if x.dtype == jnp.float32
        ]
        return functools.reduce(jnp.logical_or, huge) if huge else None

    def _trace(self, row: Step) -> None:
        agent, spec = self.agent, self.spec
        self.policy_shapes = jax.eval_shape(agent.policy, self.state_shapes.agent)
        self._acting_shapes = _bare(jax.eval_shape(self.acting_policy, self.state_shapes.agent))
        memory = jax.eval_shape(lambda: agent.initial_memory(spec.num_envs))
        key = jax.eval_shape(key_for, key_index(0, Stream.ACT))
        acting = self._traced_act.trace(self._acting_shapes, memory, row, key)
        action, _, extras = acting.out_info
        _check_action(action, spec)
        # Even in a run that never evaluates: its policy needs the bindings that this reads.
        jax.eval_shape(
            functools.partial(agent.act, training=False), self.policy_shapes, memory, row, key
        )
        length = agent.rollout_length
        self._extras_shapes = _rows(extras, length)
        self.trajectory_shapes = trajectory = Trajectory(
            _rows(row, length + 1), _rows(action, length), self._extras_shapes, memory
        )
        needed, rows = 2 * self._copies * num_bytes(trajectory), length * spec.num_envs
        what = f"A rollout of {rows:,} steps" + " for each of Runner.num_seeds" * (self._copies > 1)
        check_array_fits(what, needed, (rows, self._copies), self.compiler.devices[0])
        traced = self._traced_learn.trace(self.state_shapes, trajectory, key_index(0, Stream.LEARN))
        self._jaxprs = acting.jaxpr.jaxpr, traced.jaxpr.jaxpr
        self.totals = MetricTotals(*traced.out_info[1])
        if len(self.compiler.devices) > 1 and "sharding_constraint" not in str(traced.jaxpr):
            raise DopaError(
                f"{type(agent).__name__} does not split its batches, so each device would do all "
                "the work. Pass them through dopa.split_batch, or leave Runner.num_devices unbound."
            )

    def _act(
        self, leaves: list[Array], memory: Tree, extras: Tree, step: Step, key_index: Array
    ) -> tuple[Array, Tree, Tree]:
        """Also files the row's extras in `extras`, which holds a whole rollout's on the device.

        It takes the policy's leaves, to save taking the same tree apart at every row.
        """
        policy = jax.tree.unflatten(jax.tree.structure(self._acting_shapes), leaves)
        step = jax.tree.map(jnp.asarray, step)
        action, memory, new = self._traced_act(policy, memory, step, key_for(key_index))
        row = key_index[2] % self.agent.rollout_length
        return action, memory, jax.tree.map(lambda rows, x: rows.at[row].set(x), extras, new)

    def _learn(
        self, state: TrainState, trajectory: Trajectory, key_index: Array
    ) -> tuple[TrainState, list[Metrics]]:
        rewards, trajectory, reports = self.transform(state.rewards, trajectory, key_index)
        agent_state, metrics = self.agent.learn(state.agent, trajectory, self.keys(key_index)[0])
        return TrainState(agent_state, rewards), [metrics, *reports]


def moving_envs(is_last: Array, row: Array) -> Array:
    """Which of a population's lanes move on from that row of a rollout; see `HasPopulation`."""
    return ~is_last | (is_last.all() & (row == 0))


def _bare(tree: Tree) -> Tree:
    """Shapes and dtypes, without devices."""
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), tree)


def _rows(tree: Tree, count: int) -> Tree:
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct((count, *x.shape), x.dtype), tree)


def _strongly_typed(leaf: Any) -> Array:
    leaf = jnp.asarray(leaf)
    return leaf.astype(leaf.dtype) if getattr(leaf, "weak_type", False) else leaf


def _check_action(action: Any, spec: EnvSpec) -> None:
    space = spec.action_space
    size = () if isinstance(space, spaces.Discrete) else (int(np.prod(space.shape or ())),)
    is_choice = not isinstance(space, spaces.Box)
    if action.shape != (spec.num_envs, *size) or (is_choice and action.dtype.kind == "f"):
        raise DopaError(
            f"For {spec.num_envs} environments with actions in {space!s:.80}, the agent's act must "
            f"return {'integers' if is_choice else 'numbers'} of shape {(spec.num_envs, *size)}, "
            f"not {action.dtype} of shape {action.shape}."
        )
