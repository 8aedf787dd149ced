"""Iterations of training and evaluation, as a machine that can be saved after any timestep."""

import collections
import dataclasses
import math
import time
from typing import Any, Protocol

from dopa.errors import DopaError
from dopa.runtime.profiler import Profiler
from dopa.runtime.totals import Window
from dopa.trainers.protocols import Ended, Evaluator, Progress, Trainer
from dopa.trainers.settings import RunnerSettings

_RECENT_EPISODES = 20

Line = dict[str, Any]  # of a log


class Listener(Protocol):
    """An event is the name of a callback's method."""

    def hear(self, event: str, line: Line) -> None:
        """Whatever it logs still joins an iteration's line, or a fine one."""

    def record(self, event: str, line: Line) -> None:
        """The line is now complete."""


@dataclasses.dataclass
class Tally:
    """The current iteration so far, or the current `Runner.log_period`."""

    iteration: int = 0
    first_step: int = 0
    train_seconds: float = 0.0
    score_sums: dict[str, float] = dataclasses.field(default_factory=dict)  # by phase
    episodes: dict[str, int] = dataclasses.field(default_factory=dict)
    recent_scores: list[float] = dataclasses.field(default_factory=list)
    # From `info` and from callbacks: a sum and a count by name.
    logged: dict[str, tuple[float, int]] = dataclasses.field(default_factory=dict)

    def add(self, name: str, value: float | None) -> None:
        total, count = self.logged.get(name, (0.0, 0))
        self.logged[name] = (total, count) if value is None else (total + value, count + 1)

    def add_episode(self, phase: str, score: float, info: dict[str, float | None]) -> None:
        self.score_sums[phase] = self.score_sums.get(phase, 0.0) + score
        self.episodes[phase] = self.episodes.get(phase, 0) + 1
        if phase == "train":
            self.recent_scores = [*self.recent_scores, score][-_RECENT_EPISODES:]
        for key, value in info.items():
            self.add(f"{phase}_{key}", value)

    def joined_with(self, line: Line) -> Line:
        if taken := line.keys() & self.logged.keys():
            raise DopaError(f"The run already has a metric named {min(taken)!r}. Log another name.")
        return line | {
            name: total / count if count and math.isfinite(total) else None
            for name, (total, count) in self.logged.items()
        }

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
        self.tally, self.period = Tally(), Tally()
        self.recent_lengths: collections.deque[int] = collections.deque(maxlen=_RECENT_EPISODES)
        self.callback_states: dict[str, dict[str, Any]] = {}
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
        if not self.training.is_between_rollouts:
            return True
        return self.training.steps < budget and not self._is_log_due

    @property
    def _is_log_due(self) -> bool:
        if not (length := self._settings.log_period):
            return False
        return self.training.steps // length > self.period.first_step // length

    @property
    def skipped_steps(self) -> int:
        """What a change of `training_steps` has added to the run's length."""
        return self._skipped * self._settings.training_steps

    def advance(self, listener: Listener) -> Line | None:
        """Trains or evaluates a little, or ends a phase. Returns the line of an ended iteration."""
        training, evaluation = self.training, self.evaluation
        if evaluation and evaluation.is_running:
            ended = [(training.steps, each) for each in self._evaluate(evaluation)]
            self._count("eval", ended, listener)
            if not evaluation.is_running:
                return self._end_iteration(listener)
        elif self.is_training:
            self._count("train", training.advance(), listener)
        else:
            started = time.perf_counter()
            training.check_finite()  # waits for the last update, which is training time too
            self.count_training_time(time.perf_counter() - started)
            if self._is_log_due:
                self._end_period(listener)
            elif evaluation and self._settings.evaluation_episodes:
                evaluation.begin(episodes=self._settings.evaluation_episodes)
            elif evaluation:
                evaluation.begin(steps=self._settings.evaluation_steps)
            else:
                return self._end_iteration(listener)
        return None

    def log(self, name: str, value: float | None) -> None:
        for tally in self.tally, self.period:
            tally.add(name, value)

    def count_training_time(self, seconds: float) -> None:
        self.tally.train_seconds += seconds
        self.period.train_seconds += seconds

    def get_progress(self) -> Progress:
        return {
            "tally": dataclasses.asdict(self.tally),
            "period": dataclasses.asdict(self.period),
            "skipped": self._skipped,
            "callbacks": self.callback_states,
            "training": self.training.get_progress(),
            "evaluation": self.evaluation and self.evaluation.get_progress(),
        }

    def restore(self, state: Any, progress: Progress, earlier_training_steps: int) -> int:
        """Returns how many episodes had to be cut short."""
        restore_environments = self._settings.restore_environments
        if ("actors" in progress["training"]) != bool(self._settings.num_actors):
            raise DopaError("only one of the two has actors")
        self.tally = Tally(**progress["tally"])
        self.callback_states = progress.get("callbacks", {})
        cut_short = self.training.restore(state, progress["training"], restore_environments)
        self.period = Tally(**progress.get("period", {"first_step": self.training.steps}))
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

    def _count(self, phase: str, ended: Ended, listener: Listener) -> None:
        for steps, episode in ended:
            info = {key: x if math.isfinite(x) else None for key, x in episode.info.items()}
            for tally in (self.tally, self.period) if phase == "train" else (self.tally,):
                tally.add_episode(phase, episode.score, info)
            self.recent_lengths.append(episode.length)
            line = {"phase": phase, "env_steps": steps}
            line |= {"return": episode.score, "length": episode.length} | info
            listener.hear("on_episode", line)
            listener.record("on_episode", line)

    def _end_period(self, listener: Listener) -> None:
        record = self._record_of(self.period) | self.training.take_metrics([Window.LOG_PERIOD])
        del record["eval_average_return"]
        listener.hear("on_log", self.period.joined_with(record))
        line, self.period = self.period.joined_with(record), Tally(first_step=self.training.steps)
        listener.record("on_log", line)

    def _end_iteration(self, listener: Listener) -> Line:
        tally, period, steps = self.tally, self.period, self.training.steps
        windows = [Window.ITERATION] if self._settings.log_period else list(Window)
        record = self._record_of(tally) | self.training.take_metrics(windows)
        self.period = Tally(first_step=steps)  # what is logged now is about the iteration alone
        listener.hear("on_iteration", tally.joined_with(record))
        self.period = period if self._settings.log_period else Tally(first_step=steps)
        line = tally.joined_with(record)
        self.tally = Tally(tally.iteration + 1, steps, recent_scores=tally.recent_scores)
        listener.record("on_iteration", line)
        return line

    def _record_of(self, tally: Tally) -> Line:
        taken = self.training.steps - tally.first_step
        return {
            "iteration": self.tally.iteration,
            "env_steps": self.training.steps,
            "train_average_return": tally.average("train"),
            "eval_average_return": tally.average("eval"),
            "train_steps_per_second": taken / tally.train_seconds if taken else None,
        }
