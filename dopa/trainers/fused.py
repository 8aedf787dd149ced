"""The seeds of a run, which take their rollouts together in one compiled loop."""

import math
import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dopa.envs.episode_runner import Episode
from dopa.runtime.keys import Stream, key_for, traced_key_index
from dopa.runtime.totals import Totals
from dopa.trainers.jax_environments import Endings, JaxEnvironments, Lanes
from dopa.trainers.program import Program, TrainState, moving_envs
from dopa.types import Array, Policy, Trajectory, Tree

_MOST_ROWS = 2**17  # in one call, summed over the environments
_CALL_SECONDS = 0.2  # so that Ctrl-C, the progress bar and checkpoints are not kept waiting


class Position(NamedTuple):
    seed: Array
    steps: Array
    rollouts: Array
    lanes: Lanes
    memory: Tree


class Carry(NamedTuple):
    """All that one seed's training consists of."""

    state: TrainState
    totals: Totals
    position: Position


class Cohort:
    """A call stops once any seed ends an iteration.

    The clock sets how many rollouts a call may take. That is an argument of the one program, and
    so has no bearing on the results.
    """

    def __init__(
        self, program: Program, lanes: JaxEnvironments, size: int, iteration_steps: int
    ) -> None:
        self._program, self._lanes, self._iteration_steps = program, lanes, iteration_steps
        self._is_stacked = size > 1  # one seed needs no vmap, under which loops copy their state
        rows = program.agent.rollout_length * lanes.spec.num_envs
        self._most_rollouts, self._rollouts = math.ceil(_MOST_ROWS / rows / size), 1
        jit, each = program.compiler.jit, self._for_each
        self.start = jit(each(self._start, in_axes=(0, None)))
        self.run = jit(self._run, program.threads, donate_argnums=0)
        self._take = jit(lambda tree, index: jax.tree.map(lambda x: x[index], tree))
        self._set = jit(_set, donate_argnums=0)
        self.carry: Any = None
        self.seconds = 0.0  # of the last call

    def begin(self, seeds: range, start_from: Policy | None) -> None:
        self.carry = self.start(
            np.array(seeds if self._is_stacked else seeds[0], np.uint32), start_from
        )

    def take(self, tree: Tree, index: int) -> Tree:
        """One seed's share of a part of `carry`."""
        return self._take(tree, np.int32(index)) if self._is_stacked else tree

    def replace(self, index: int, **parts: Tree) -> None:
        for name, part in parts.items():
            part = self._program.compiler.put(part)
            if self._is_stacked:
                part = self._set(getattr(self.carry, name), np.int32(index), part)
            self.carry = self.carry._replace(**{name: part})

    def advance(self, steps: list[int]) -> list[tuple[int, list[tuple[int, Episode]]]]:
        """From each seed's step count to its new one, and the episodes that it ended."""
        started = time.perf_counter()
        self.carry, taken, endings = self.run(self.carry, np.int32(self._rollouts))
        taken, endings = int(taken), jax.tree.map(np.asarray, endings)
        if not self._is_stacked:
            endings = jax.tree.map(lambda x: x[:, None], endings)
        results = [
            _read(Endings(*(x[:taken, index].reshape(-1, x.shape[-1]) for x in endings)), before)
            for index, before in enumerate(steps)
        ]
        self.seconds = time.perf_counter() - started
        self._rollouts = min(math.ceil(_CALL_SECONDS * taken / self.seconds), self._most_rollouts)
        return results

    def _for_each(self, function: Any, in_axes: Any = 0) -> Any:
        return jax.vmap(function, in_axes) if self._is_stacked else function

    def _start(self, seed: Array, start_from: Policy | None) -> Carry:
        program, zero = self._program, jnp.int32(0)
        state = program.initial_state(traced_key_index(seed, Stream.INIT, 0), start_from)
        lanes = self._lanes.start(key_for(traced_key_index(seed, Stream.ENVIRONMENT, 0)))
        memory = program.agent.initial_memory(self._lanes.spec.num_envs)
        totals = jax.tree.map(jnp.asarray, program.totals.empty())
        return Carry(state, totals, Position(seed, zero, zero, lanes, memory))

    def _run(self, carry: Carry, most: Array) -> tuple[Carry, Array, Endings]:
        rollout = jax.jit(self._for_each(self._rollout))
        iteration = carry.position.steps // self._iteration_steps

        def goes_on(loop: tuple[Carry, Array, Endings]) -> Array:
            carry, taken, _ = loop
            return (taken < most) & (
                carry.position.steps // self._iteration_steps == iteration
            ).all()

        def body(loop: tuple[Carry, Array, Endings]) -> tuple[Carry, Array, Endings]:
            carry, taken, endings = loop
            carry, new = rollout(carry)
            return carry, taken + 1, _set(endings, taken, new)

        shapes = rollout.eval_shape(carry)[1]
        blank = jax.tree.map(lambda x: jnp.zeros((self._most_rollouts, *x.shape), x.dtype), shapes)
        return jax.lax.while_loop(goes_on, body, (carry, jnp.int32(0), blank))

    def _rollout(self, carry: Carry) -> tuple[Carry, Endings]:
        agent, (seed, steps, rollouts, first_lanes, first_memory) = (
            self._program.agent,
            carry.position,
        )
        policy = self._program.acting_policy(carry.state.agent)

        def take_row(now: tuple[Lanes, Tree], turn: tuple[Array, Any]) -> tuple[Any, Any]:
            (lanes, memory), (row, keys) = now, turn
            moving = moving_envs(lanes.row.is_last, row) if self._program.has_population else None
            action, memory, extras = agent.act(policy, memory, lanes.row, keys[0], training=True)
            moved, endings = self._lanes.advance(lanes, action, keys[1], moving)
            return (moved, memory), (moved.row, action, extras, endings)

        def keys_for(row: Array) -> tuple[Array, Array]:
            for_lanes = traced_key_index(seed, Stream.ENVIRONMENT, row + 1)
            return key_for(traced_key_index(seed, Stream.ACT, row)), key_for(for_lanes)

        length = agent.rollout_length
        keys = jax.vmap(keys_for)(rollouts * length + jnp.arange(length))
        (lanes, memory), (rows, actions, extras, endings) = jax.lax.scan(
            take_row, (first_lanes, first_memory), (jnp.arange(length), keys)
        )
        rows = jax.tree.map(lambda x, xs: jnp.concatenate([x[None], xs]), first_lanes.row, rows)
        steps += endings.is_step.sum()
        state, totals = self._program.learn_and_count(
            carry.state,
            carry.totals,
            Trajectory(rows, actions, extras, first_memory),
            traced_key_index(seed, Stream.LEARN, rollouts),
            steps,
        )
        return Carry(state, totals, Position(seed, steps, rollouts + 1, lanes, memory)), endings


def _set(tree: Tree, index: Array, part: Tree) -> Tree:
    return jax.tree.map(lambda x, new: x.at[index].set(new), tree, part)


def _read(endings: Endings, steps_before: int) -> tuple[int, list[tuple[int, Episode]]]:
    steps = steps_before + endings.is_step.sum(1).cumsum()
    places = endings.length.nonzero()
    episodes = map(Episode, endings.score[places].tolist(), endings.length[places].tolist())
    return int(steps[-1]), list(zip(steps[places[0]].tolist(), episodes, strict=True))
