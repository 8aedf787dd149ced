"""Keeping the console up to date with an experiment's speed and time left."""

import collections
import statistics
import time

from dopa.metrics.console import Console
from dopa.runner.experiment import Experiment
from dopa.runner.time_left import TimeLeft
from dopa.trainers.settings import RunnerSettings

_REFRESH_SECONDS = 0.5
_SPEED_WINDOW = 40  # refreshes: the speed changes when the warm-up ends
_VERY_LONG_EPISODE = 100_000


class ProgressMeter:
    def __init__(self, experiment: Experiment, settings: RunnerSettings, console: Console) -> None:
        self._experiment, self._settings, self._console = experiment, settings, console
        self.due_at = time.monotonic() + _REFRESH_SECONDS
        self._last_time, self._last_steps = time.monotonic(), experiment.training.steps
        self._training: collections.deque[tuple[int, float]] = collections.deque(
            maxlen=_SPEED_WINDOW
        )
        self._time_left = TimeLeft(experiment, settings)
        self._has_refreshed = self._has_warned = False

    def count_evaluation(self, seconds: float) -> None:
        self._time_left.count_evaluation(seconds)
        self._last_time += seconds

    def refresh(self) -> None:
        experiment, now = self._experiment, time.monotonic()
        steps = experiment.training.steps
        total = self._settings.total_steps + experiment.skipped_steps
        # The time before the first refresh is mostly compiling.
        if self._has_refreshed and (steps > self._last_steps or not experiment.is_evaluating):
            self._training.append((steps - self._last_steps, now - self._last_time))
        self._warn_of_endless_episode()
        self._last_time, self._last_steps, self.due_at = now, steps, now + _REFRESH_SECONDS
        self._has_refreshed = True

        taken, seconds = (sum(each[column] for each in self._training) for column in (0, 1))
        speed = taken / seconds if taken else None
        left, scores = self._time_left.estimate(now, total - steps), experiment.tally.recent_scores
        self._console.show_progress(
            "Evaluating" if experiment.is_evaluating else "Training",
            steps,
            total,
            steps_per_second=speed,
            recent_return=statistics.fmean(scores) if scores else None,
            seconds_left=left,
        )

    def _warn_of_endless_episode(self) -> None:
        if not self._has_warned and (waiting := self._kept_waiting()):
            self._has_warned = True
            self._console.notice(
                f"An episode has passed {_VERY_LONG_EPISODE:,} steps, and {waiting} waits for its "
                "end. If it has none, bind Runner.max_steps_per_episode."
            )

    def _kept_waiting(self) -> str | None:
        experiment = self._experiment
        if experiment.is_evaluating:
            assert experiment.evaluation
            is_long = experiment.evaluation.longest_episode() > _VERY_LONG_EPISODE
            return "evaluation" if is_long else None
        is_long = experiment.training.longest_awaited_episode() > _VERY_LONG_EPISODE
        return "the next generation" if is_long else None
