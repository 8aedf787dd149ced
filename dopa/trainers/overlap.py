"""Training in which the environments go on while the agent learns."""

from concurrent import futures
from typing import Any

import jax

from dopa.checkpoint import trees
from dopa.runtime.counts import is_long
from dopa.runtime.totals import Totals
from dopa.trainers.program import TrainState
from dopa.trainers.protocols import Progress
from dopa.trainers.stepped import SteppedTrainer
from dopa.types import Trajectory


class OverlappedTrainer(SteppedTrainer):
    """A rollout is played with the policy from before the `learn` that runs beside it.

    The lag is always that one call, however long anything takes, so runs repeat.
    """

    _waiting: tuple[Any, ...] | None = None
    _running: futures.Future[None] | None = None

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._copy = self._compiler.jit(lambda tree: jax.tree.map(jax.numpy.copy, tree))
        self._collector.policy = self._copy(self._collector.policy)  # `learn` takes the state's own
        self._thread = futures.ThreadPoolExecutor(1)  # on a GPU, a compiled loop holds its caller

    @property
    def state(self) -> TrainState:
        self._settle()
        return self._state

    @property
    def totals(self) -> Totals:
        self._settle()
        return self._totals

    @totals.setter
    def totals(self, totals: Totals) -> None:
        self._totals = totals

    def get_progress(self) -> Progress:
        return super().get_progress() | {"acting_policy": trees.to_numpy(self._acting_arrays())}

    def restore(self, state: TrainState, progress: Progress, restore_environments: bool) -> int:
        cut_short = super().restore(state, progress, restore_environments)
        policy = self._collector.policy
        if "acting_policy" in progress:  # not if the run began without overlap
            stored = trees.from_numpy(self._acting_arrays(), progress["acting_policy"])
            policy = jax.tree.leaves(stored)
        self._collector.policy = self._copy(policy)
        return cut_short

    def take_over(self, state: TrainState, totals: Totals, steps: int) -> None:
        super().take_over(state, totals, steps)
        self._collector.policy = self._copy(self._collector.policy)

    def _learn(self, rollout: Trajectory, *arguments: Any) -> None:
        self._collector.policy = self._copy(jax.tree.leaves(self.policy))
        self._waiting = rollout._replace(extras=self._copy(rollout.extras)), *arguments

    def _acting_arrays(self) -> list[Any]:
        """A long count is one of them, as a short one is."""
        return jax.tree.leaves(self._program.acting.policy_from(self._collector.policy), is_long)

    def _after_acting(self) -> None:
        """Only now, or the device would make that action wait for the whole update."""
        if self._waiting:
            self._running, self._waiting = self._thread.submit(self._run, *self._waiting), None

    def _settle(self) -> None:
        self._after_acting()
        if self._running:
            self._running.result()

    def _run(self, *arguments: Any) -> None:
        with jax.default_device(self._compiler.devices[0]):  # each thread has its own
            self._state, self._totals = self._update(self._state, self._totals, *arguments)
