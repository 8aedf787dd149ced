"""Several seeds in one process. Each has its own trainer, and they share one compiled call."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from dopa.envs.batch import Environments
from dopa.envs.observations import stack
from dopa.runtime.compiler import Threads
from dopa.runtime.keys import key_for
from dopa.trainers.acting import Acting
from dopa.trainers.collector import RolloutCollector
from dopa.types import Array, Step, Tree

Result = TypeVar("Result")


class SharedWork(Generic[Result]):
    """The first seed to ask does the work for all, and the others then take their results."""

    def __init__(self, work: Callable[[], Iterable[Result]]) -> None:
        self._work = work
        self._results: dict[int, Result] = {}

    def take(self, index: int) -> Result:
        if index not in self._results:
            self._results = dict(enumerate(self._work()))
        return self._results.pop(index)


class BatchedCollectors:
    """A collector for each seed's environments, with one `act` under `vmap` for all.

    Seeds that have finished stay in the batch, so that its rounding never changes.
    """

    def __init__(self, acting: Acting, envs: Sequence[Environments], seeds: Sequence[int]) -> None:
        self._acting, jit, work = acting, acting.compiler.jit, SharedWork(self._choose_all)
        self.collectors: list[RolloutCollector] = [
            _SeedCollector(acting, envs[index], seed, work, index)
            for index, seed in enumerate(seeds)
        ]
        self._stack = jit(_stacked, Threads.WITHIN_OPERATIONS)
        self._act = jit(self._trace_act, Threads.WITHIN_OPERATIONS, donate_argnums=2)
        self._policies: list[list[Array]] = []

    def _choose_all(self) -> Iterable[tuple[Array, Tree]]:
        collectors = self.collectors
        policies = [each.policy for each in collectors]
        if not (self._policies and all(map(operator.is_, policies, self._policies))):
            self._policies, self._stacked_policies = policies, self._stack(policies)
        actions, memories, extras = self._act(
            self._stacked_policies,
            [each.memory for each in collectors],
            [each.extras for each in collectors],
            stack([each.envs.timesteps() for each in collectors]),
            np.array([each.next_key_index() for each in collectors]),
        )
        for collector, own in zip(collectors, extras, strict=True):
            collector.extras = own  # the old ones were donated
        return zip(np.array(actions), memories, strict=True)

    def _trace_act(
        self,
        leaves: list[Array],
        memories: list[Tree],
        extras: list[Tree],
        timesteps: Step,
        key_indices: Array,
    ) -> tuple[Array, list[Tree], list[Tree]]:
        acting, keys = self._acting, jax.vmap(key_for)(key_indices)
        actions, *stacked = jax.vmap(acting.step)(
            acting.policy_from(leaves), _stacked(memories), timesteps, keys
        )
        memories, new = (
            [jax.tree.map(operator.itemgetter(index), tree) for index in range(len(extras))]
            for tree in stacked
        )
        return actions, memories, list(map(acting.record_extras, extras, new, key_indices))


class _SeedCollector(RolloutCollector):
    def __init__(
        self,
        acting: Acting,
        envs: Environments,
        seed: int,
        work: SharedWork[tuple[Array, Tree]],
        index: int,
    ) -> None:
        super().__init__(acting, envs, seed)
        self._work, self._index = work, index

    def _choose(self) -> tuple[Array, Tree]:
        return self._work.take(self._index)


def _stacked(trees: list[Tree]) -> Tree:
    return jax.tree.map(lambda *each: jnp.stack(each), *trees)
