"""How long a run still needs, from the speed of its training and of its evaluations."""

import collections
import statistics
from typing import NamedTuple

from dopa.runner.experiment import Experiment
from dopa.trainers.settings import RunnerSettings

_MOST_MARKS = 1200  # ten minutes or more, so that they span checkpoints
_RECENT_EVALUATIONS = 3


class _Mark(NamedTuple):
    steps: int
    seconds: float  # outside evaluation


class TimeLeft:
    """Only time between updates counts: a warm-up is quicker, and the first update compiles."""

    def __init__(self, experiment: Experiment, settings: RunnerSettings) -> None:
        self._experiment, self._settings = experiment, settings
        self._marks: collections.deque[_Mark] = collections.deque(maxlen=_MOST_MARKS)
        self._seen = experiment.tally.iteration, experiment.training.count_updates()
        self._counts_updates = experiment.training.policy is not None  # a plain agent does not
        self._evaluated = self._current = self._compiling = 0.0
        self._evaluations: collections.deque[float] = collections.deque(maxlen=_RECENT_EVALUATIONS)
        self._iteration = experiment.tally.iteration

    def count_evaluation(self, seconds: float) -> None:
        """One call's, for all seeds."""
        self._evaluated += seconds
        self._current += seconds
        if not self._evaluations:
            self._compiling = max(self._compiling, seconds)
        if self._iteration != self._experiment.tally.iteration:
            self._evaluations.append(self._current - self._compiling)
            self._iteration, self._current = self._experiment.tally.iteration, 0.0
            self._compiling = 0.0

    def estimate(self, now: float, steps_left: int) -> float | None:
        """Call it every so often. None until two calls have seen updates."""
        experiment, training = self._experiment, self._experiment.training
        seen = experiment.tally.iteration, training.count_updates()
        if (seen[1] and seen != self._seen) or not self._counts_updates:
            self._marks.append(_Mark(training.steps, now - self._evaluated))
        self._seen = seen
        if not self._marks or (first := self._marks[0]).steps == (last := self._marks[-1]).steps:
            return None
        each_step = (last.seconds - first.seconds) / (last.steps - first.steps)
        # Steps since the last update have not yet been learned from.
        unlearned = (training.steps - last.steps) * each_step
        unlearned -= now - self._evaluated - last.seconds
        current = self._current - self._compiling
        each = self._seconds_per_evaluation(each_step)
        each = each if self._evaluations else max(each, current)
        evaluating = each * (self._settings.num_iterations - seen[0]) - min(current, each)
        return max(steps_left * each_step + unlearned, 0) + evaluating

    def _seconds_per_evaluation(self, each_training_step: float) -> float:
        experiment, settings = self._experiment, self._settings
        if self._evaluations or not experiment.evaluation:
            return statistics.fmean(self._evaluations or [0])
        length = statistics.fmean(experiment.recent_lengths or [0])
        under_way = settings.num_envs * length  # episodes that have begun are played to their end
        steps = max(settings.evaluation_steps + under_way / 2, under_way)
        if settings.evaluation_episodes:
            steps = settings.evaluation_episodes * length
        acting = experiment.training.seconds_per_acting_step
        return steps * (acting * settings.num_seeds if acting else each_training_step)
