"""Iterations of training and evaluation, as a machine that can be saved after any timestep."""

import dataclasses
import math
import time
from collections.abc import Callable
from typing import Any

from dopa.errors import DopaError
from dopa.metrics.run_log import RunLog
from dopa.runtime.profiler import Profiler
from dopa.trainers.protocols import Ended, Evaluator, Progress, Trainer
from dopa.trainers.settings import RunnerSettings

_RECENT_EPISODES = 20


@dataclasses.dataclass
class Tally:
    """The current iteration so far."""

    iteration: int = 0
    first_step: int = 0
    train_seconds: float = 0.0
    score_sums: dict[str, float] = dataclasses.field(default_factory=dict)  # by phase
    episodes: dict[str, int] = dataclasses.field(default_factory=dict)
    recent_scores: list[float] = dataclasses.field(default_factory=list)

    def average(self, phase: str) -> float | None:
        return self.score_sums[phase] / self.episodes[phase] if phase in self.episodes else None


class Experiment:
    def __init__(
        self,
        settings: RunnerSettings,
        training: Trainer,
        evaluation: Evaluator | None,
        profiler: Profiler,
    ) -> None:
        self._settings = settings
        self.training, self.evaluation = training, evaluation
        self._evaluate = profiler.timed("evaluation", lambda each: each.advance(training.policy))
        self.tally = Tally()
        self._skipped = 0  # multiples of `training_steps` that end no iteration, since it changed

    @property
    def is_finished(self) -> bool:
        return self.tally.iteration >= self._settings.num_iterations

    @property
    def is_evaluating(self) -> bool:
        return self.evaluation is not None and self.evaluation.is_running

    @property
    def is_training(self) -> bool:
        budget = (self.tally.iteration + 1 + self._skipped) * self._settings.training_steps
        return self.training.steps < budget or not self.training.is_between_rollouts

    @property
    def skipped_steps(self) -> int:
        """What a change of `training_steps` has added to the run's length."""
        return self._skipped * self._settings.training_steps

    def advance(self, log: RunLog, on_iteration: Callable[[dict[str, Any]], None]) -> None:
        """Trains or evaluates a little, or ends a phase."""
        training, evaluation = self.training, self.evaluation
        if evaluation and evaluation.is_running:
            self._count(
                "eval", [(training.steps, each) for each in self._evaluate(evaluation)], log
            )
            if not evaluation.is_running:
                on_iteration(self._end_iteration(log))
        elif self.is_training:
            self._count("train", training.advance(), log)
        else:
            started = time.perf_counter()
            training.check_finite()  # waits for the last update, which is training time too
            self.tally.train_seconds += time.perf_counter() - started
            if evaluation and self._settings.evaluation_episodes:
                evaluation.begin(episodes=self._settings.evaluation_episodes)
            elif evaluation:
                evaluation.begin(steps=self._settings.evaluation_steps)
            else:
                on_iteration(self._end_iteration(log))

    def get_progress(self) -> Progress:
        return {
            "tally": dataclasses.asdict(self.tally),
            "skipped": self._skipped,
            "training": self.training.get_progress(),
            "evaluation": self.evaluation and self.evaluation.get_progress(),
        }

    def restore(self, state: Any, progress: Progress, earlier_training_steps: int) -> int:
        """Returns how many episodes had to be cut short."""
        restore_environments = self._settings.restore_environments
        if ("actors" in progress["training"]) != bool(self._settings.num_actors):
            raise DopaError("only one of the two has actors")
        self.tally = Tally(**progress["tally"])
        cut_short = self.training.restore(state, progress["training"], restore_environments)
        if self.evaluation and progress["evaluation"]:
            cut_short += self.evaluation.restore(progress["evaluation"], restore_environments)
        self._skipped = progress.get("skipped", 0)
        if (length := self._settings.training_steps) != earlier_training_steps:
            self._fit_iteration(length)
        return cut_short

    def _fit_iteration(self, length: int) -> None:
        """Ends the current one at the multiple of `length` that best gives it that length."""
        steps = self.training.steps
        end = max(round(self.tally.first_step / length) + 1, math.ceil(steps / length))
        if self.is_evaluating:  # its training is over
            end = round(steps / length)
        self._skipped = end - 1 - self.tally.iteration

    def _count(self, phase: str, ended: Ended, log: RunLog) -> None:
        tally = self.tally
        for steps, episode in ended:
            log.add_episode(phase, steps, episode)
            tally.score_sums[phase] = tally.score_sums.get(phase, 0.0) + episode.score
            tally.episodes[phase] = tally.episodes.get(phase, 0) + 1
            if phase == "train":
                tally.recent_scores = [*tally.recent_scores, episode.score][-_RECENT_EPISODES:]

    def _end_iteration(self, log: RunLog) -> dict[str, Any]:
        tally, steps = self.tally, self.training.steps
        taken = steps - tally.first_step
        record = {
            "iteration": tally.iteration,
            "env_steps": steps,
            "train_average_return": tally.average("train"),
            "eval_average_return": tally.average("eval"),
            "train_steps_per_second": taken / tally.train_seconds if taken else None,
            **self.training.take_metrics(),
        }
        log.add_iteration(record)
        self.tally = Tally(tally.iteration + 1, steps, recent_scores=tally.recent_scores)
        return record
