"""One seed's training, as its `Experiment` sees it."""

import math
from typing import Any

import numpy as np

from dopa.checkpoint import trees
from dopa.envs.episode_runner import Episode
from dopa.runtime.profiler import Profiler
from dopa.runtime.totals import Totals
from dopa.trainers.fused import Cohort
from dopa.trainers.program import Program, TrainState
from dopa.types import Policy


class FusedTraining:
    """Has what an `Experiment` uses of `Training`.

    One seed's `advance` moves the whole cohort on. Each of the others that is not finished must
    then `advance` too, to collect its share, before any does anything else.
    """

    is_between_rollouts = True

    def __init__(
        self, program: Program, cohort: Cohort, members: list["FusedTraining"], profiler: Profiler
    ) -> None:
        self._program, self._cohort, self._members = program, cohort, members
        self._advance_all = profiler.timed("acting and learning", cohort.advance)
        self._index = len(members)
        members.append(self)
        self.steps, self.seconds_shared = 0, 0.0
        self._share: tuple[int, list[tuple[int, Episode]]] | None = None

    @property
    def state(self) -> TrainState:
        return self._own(self._cohort.carry.state)

    @property
    def policy(self) -> Policy:
        return self._own(self._program.agent.policy(self._cohort.carry.state.agent))

    @property
    def totals(self) -> Totals:
        return self._own(self._cohort.carry.totals)

    def advance(self) -> list[tuple[int, Episode]]:
        self.seconds_shared = self._cohort.seconds if self._share else 0.0
        if not self._share:
            shares = self._advance_all([member.steps for member in self._members])
            for member, share in zip(self._members, shares, strict=True):
                member._share = share
        assert self._share
        (self.steps, episodes), self._share = self._share, None
        if not all(math.isfinite(episode.score) for _, episode in episodes):
            self.check_finite()
        return episodes

    def longest_awaited_episode(self) -> int:
        lengths = self._cohort.carry.position.lanes.length
        return int(np.array(lengths).max()) if self._program.has_population else 0

    def check_finite(self) -> None:
        self._own(self._cohort.carry.position.lanes).check_sound("train")
        self._program.totals.check_finite(self.totals)

    def take_metrics(self) -> dict[str, Any]:
        means = self._program.totals.means(self.totals)
        self._cohort.replace(self._index, totals=self._program.totals.empty())
        return means

    def get_progress(self) -> dict[str, Any]:
        self.check_finite()
        return {
            "totals": self._program.totals.to_plain(self.totals),
            "position": trees.to_numpy(self._own(self._cohort.carry.position)),
        }

    def restore(self, state: TrainState, progress: dict[str, Any], _: bool) -> int:
        position = trees.from_numpy(self._own(self._cohort.carry.position), progress["position"])
        totals = self._program.totals.from_plain(progress["totals"])
        self._cohort.replace(self._index, state=state, totals=totals, position=position)
        self.steps = int(position.steps)
        return 0

    def _own(self, tree: Any) -> Any:
        return self._cohort.take(tree, self._index)
