"""One share of Ape-X's replay, in a process of its own."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from dopa.replay import sum_tree
from dopa.replay.buffer import ReplayState, StoredTimestep
from dopa.replay.interface import Batch
from dopa.replay.segments import SegmentReplay
from dopa.runtime.compiler import Compiler, Threads, tune_process
from dopa.runtime.keys import key_for
from dopa.trainers.placement import check_state_fits
from dopa.types import Array, Tree


class RolloutSegment(NamedTuple):
    """An actor's rollout. It goes from that node's object store straight to the shard's."""

    stream: tuple[int, int]  # the actor's serial number, and the rollout's
    reference: Any  # to the timesteps and their priorities


class Drawn(NamedTuple):
    batches: Batch  # with a first axis for the updates
    cursor: Array


class Shard:
    def __init__(
        self, replay: SegmentReplay, example: StoredTimestep, position: int, updates: int
    ) -> None:
        tune_process()
        self._replay, self._updates = replay, updates
        self._compiler = compiler = Compiler(jax.devices()[:1])
        init = compiler.jit(lambda: replay.init(example, position))
        check_state_fits(init.eval_shape(), compiler.devices)
        self._state: ReplayState = init()
        self._endings: dict[int, tuple[tuple[int, int], StoredTimestep]] = {}  # by actor
        self._add = compiler.jit(replay.add, Threads.NEVER, donate_argnums=0)
        self._set_priorities = compiler.jit(replay.set_priorities, Threads.NEVER, donate_argnums=0)
        self._draw = compiler.jit(self._trace_draw, Threads.NEVER)
        self._total = compiler.jit(sum_tree.total, Threads.NEVER)

    def add(self, actor: int, rollout: RolloutSegment) -> float | None:
        """Returns the total priority, or None if the rollout was lost with its actor."""
        import ray

        try:
            timesteps, priorities = ray.get(rollout.reference)
        except ray.exceptions.RayError:
            return None
        serial, number = rollout.stream
        last, earlier = self._endings.get(actor, (None, None))
        follows = last == (serial, number - 1)
        segment = self._replay.join(earlier if follows else None, timesteps)
        self._endings[actor] = rollout.stream, self._replay.ending(segment)
        self._state = self._add(self._state, segment, priorities, number > 0 and not follows)
        return self.total()

    def draw(self, key_index: Array, first: Array) -> Drawn | None:
        """Batches for the updates from number `first` on."""
        return jax.device_get(self._draw(self._state, key_index, first)) if self.total() else None

    def set_priorities(self, slots: Array, priorities: Array, drawn_at: Array) -> float:
        self._state = self._set_priorities(self._state, slots, priorities, drawn_at)
        return self.total()

    def total(self) -> float:
        return float(self._total(self._state.priorities.tree))

    def describe(self) -> tuple[int, int, int, Tree]:
        ring, priorities = self._state
        return ring.position, ring.length, ring.num_bytes, jax.tree.map(np.array, priorities)

    def replace_priorities(self, priorities: Tree) -> float:
        self._state = self._state._replace(priorities=self._compiler.put(priorities))
        return self.total()

    def on_ring(self, function: Callable[..., Any], *arguments: Any) -> Any:
        ring, result = function(self._state.ring, *arguments)
        self._state = self._state._replace(ring=ring)
        return result

    def close(self) -> None:
        pass

    def _trace_draw(self, state: ReplayState, key_index: Array, first: Array) -> Drawn:
        keys = jax.random.split(key_for(key_index), self._updates)
        updates = first + np.arange(self._updates)
        batches = jax.vmap(self._replay.sample, (None, 0, 0))(state, keys, updates)
        return Drawn(batches, state.ring.cursor)
