"""What all trainers do alike: keep the totals of their metrics, and their curriculum's state."""

from typing import Any

from dopa.runtime.compiler import Compiler
from dopa.runtime.totals import MetricTotals, Totals
from dopa.trainers.curriculum import CurriculumState
from dopa.trainers.protocols import Progress


class TrainerBase:
    """A subclass sets `totals`, and adds the rest of the `Trainer` protocol."""

    totals: Totals

    def __init__(
        self, metrics: MetricTotals, compiler: Compiler, curriculum: CurriculumState | None
    ) -> None:
        self._metrics, self._compiler, self._curriculum = metrics, compiler, curriculum

    @property
    def is_between_rollouts(self) -> bool:
        return True

    def count_updates(self) -> int:
        return int(self.totals.updates)

    def longest_awaited_episode(self) -> int:
        return 0

    def check_finite(self) -> None:
        self._metrics.check_finite(self.totals)

    def take_metrics(self) -> dict[str, Any]:
        means = self._metrics.means(self.totals)
        self._reset_totals()
        return means | (self._curriculum.metrics() if self._curriculum else {})

    def get_progress(self) -> Progress:
        self.check_finite()
        course = self._curriculum and self._curriculum.get_state()
        return {"totals": self._metrics.to_plain(self.totals), "course": course}

    def _restore_progress(self, progress: Progress) -> None:
        """Call it before rebuilding the episodes that the curriculum started."""
        self._reset_totals(progress.get("totals"))
        if self._curriculum:
            self._curriculum.set_state(progress.get("course"))

    def _reset_totals(self, stored: dict[str, Any] | None = None) -> None:
        totals = self._metrics.from_plain(stored) if stored else self._metrics.empty()
        self.totals = self._compiler.put(totals)
