"""What all trainers do alike: keep the totals of their metrics, and their curriculum's state."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from dopa.runtime.compiler import Compiler
from dopa.runtime.totals import MetricTotals, Totals, Window
from dopa.trainers.curriculum import CurriculumState
from dopa.trainers.pace import Pace
from dopa.trainers.protocols import Progress

_KEYS = {Window.ITERATION: "totals", Window.LOG_PERIOD: "log_totals"}


class TrainerBase:
    """A subclass has `totals` and `steps`, and adds the rest of the `Trainer` protocol."""

    totals: Totals
    steps: Any

    def __init__(
        self, metrics: MetricTotals, compiler: Compiler, curriculum: CurriculumState | None
    ) -> None:
        self._metrics, self._compiler, self._curriculum = metrics, compiler, curriculum
        self._pace = Pace()

    @property
    def seconds_per_acting_step(self) -> float | None:
        return self._pace.seconds_per_step

    @property
    def is_between_rollouts(self) -> bool:
        return True

    def count_updates(self) -> int:
        return int(np.array(self.totals.updates)[Window.ITERATION])

    def longest_awaited_episode(self) -> int:
        return 0

    def check_finite(self) -> None:
        self._metrics.check_finite(self.totals, self.steps)

    def take_metrics(self, windows: Sequence[Window] = tuple(Window)) -> dict[str, Any]:
        self.check_finite()
        totals = jax.device_get(self.totals)
        plain = self._metrics.to_plain(totals)
        self._reset_totals({each: plain[each] for each in Window if each not in windows})
        own = self._metrics.read(totals, windows[0]) | self._diagnose()
        return own | (self._curriculum.metrics() if self._curriculum else {})

    def get_progress(self) -> Progress:
        self.check_finite()
        course = self._curriculum and self._curriculum.get_state()
        plain = self._metrics.to_plain(self.totals)
        return {key: plain[window] for window, key in _KEYS.items()} | {"course": course}

    def _diagnose(self) -> dict[str, Any]:
        return {}

    def _restore_progress(self, progress: Progress) -> None:
        """Call it before rebuilding the episodes that the curriculum started."""
        self._reset_totals({window: progress.get(key) for window, key in _KEYS.items()})
        if self._curriculum:
            self._curriculum.set_state(progress.get("course"))

    def _reset_totals(self, kept: dict[Window, Any] | None = None) -> None:
        self.totals = self._compiler.put(self._metrics.from_plain(kept or {}))
