"""An agent's costly metrics: a program of their own, which runs only when they are logged."""

from typing import Any

import jax

from dopa.runtime.compiler import Compiler
from dopa.runtime.keys import Stream, key_for, key_index
from dopa.runtime.reductions import to_logged
from dopa.types import Array, LearnsFromReplay, Metrics, Tree


class Diagnostics:
    """Creating it traces them.

    Attributes:
        shapes: Of the metrics.
    """

    def __init__(self, agent: Any, compiler: Compiler, state: Tree) -> None:
        self._agent = agent
        self._has_replay = isinstance(agent, LearnsFromReplay)
        self._compute = compiler.jit(self._trace)
        self._draw = jax.jit(self._trace_draw)  # it runs wherever the replay is
        key = key_index(0, Stream.DIAGNOSE)
        batch = None
        if self._has_replay:
            batch = self._draw.eval_shape(state.replay, key, state.updates)
        self.shapes = self._compute.eval_shape(self._without_replay(state), batch, key)

    def compute(self, state: Tree, seed: int, steps: int, batch: Tree = None) -> dict[str, Any]:
        """`batch` stands in for a replay that is in other processes."""
        key = key_index(seed, Stream.DIAGNOSE, steps)
        if self._has_replay and batch is None:
            if state.replay is None or not state.updates:  # there may be nothing to draw yet
                return dict.fromkeys(self.shapes)
            batch = jax.device_get(self._draw(state.replay, key, jax.device_get(state.updates)))
        metrics = self._compute(self._without_replay(state), batch, key)
        return {name: to_logged(x, jax.tree.leaves(x)) for name, x in metrics.items()}

    def _without_replay(self, state: Tree) -> Tree:
        return state._replace(replay=None) if self._has_replay else state

    def _trace_draw(self, replay: Tree, key_index: Array, update: Array) -> Tree:
        return self._agent.draw(replay, key_for(key_index), update)

    def _trace(self, state: Tree, batch: Tree, key_index: Array) -> Metrics:
        batch = self._agent.prepare_batch(state, batch) if self._has_replay else None
        return self._agent.diagnostic_metrics(state, batch, key_for(key_index))
