"""Noticing that an accelerator mostly waits for environments that step one at a time."""

import math
from collections.abc import Callable

from dopa.trainers.settings import RunnerSettings

_PERIOD_SECONDS = 2.0


class IdleWatch:
    """Judges the time since the first update, as a warm-up is all waiting. It speaks once."""

    _round_trip: float
    _due_at: float

    def __init__(self, num_envs: int, advice: str, notice: Callable[[str], None]) -> None:
        self._is_alone, self._advice, self._notice = num_envs == 1, advice, notice
        self._has_updated = False
        self._begin()

    def count(
        self, *, acting: float, stepping: float, learning: float, updates: Callable[[], int]
    ) -> None:
        """The seconds of one timestep. `updates` waits for the device, so it is seldom called."""
        # A lone environment also waits for each action's round trip. The quickest is only that;
        # the others may have queued behind an update.
        self._round_trip = min(self._round_trip, acting)
        self._waiting += stepping + self._is_alone * self._round_trip
        self._total += acting + stepping + learning
        if self._total < self._due_at:
            return
        self._due_at = self._total + _PERIOD_SECONDS
        if not self._has_updated:
            self._has_updated = updates() > 0
            self._begin()
        elif self._waiting > self._total / 2:
            self._due_at = math.inf
            self._notice(
                f"The device waits for the environment{'' if self._is_alone else 's'} "
                f"{self._waiting / self._total:.0%} of the time. {self._advice}"
            )

    def _begin(self) -> None:
        self._waiting, self._total = 0.0, 0.0
        self._round_trip, self._due_at = math.inf, _PERIOD_SECONDS


def advice_for(settings: RunnerSettings) -> str | None:
    """None where the environments already use the cores as well as they can."""
    if settings.num_envs == 1:
        return (
            "To play several at once, start a new run with Runner.num_envs = 32 and "
            "Runner.num_workers = 'auto', as dqn_gpu.gin has."
        )
    if settings.num_workers != "auto" and settings.num_workers < settings.automatic_workers:
        return "To step them on all cores, bind Runner.num_workers = 'auto'. The run resumes."
    return None
