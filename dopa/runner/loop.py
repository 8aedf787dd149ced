"""The run's one loop: it trains or evaluates a little, and then looks at the clock."""

import contextlib
import time
from collections.abc import Callable
from typing import Any

from dopa.metrics.console import Console
from dopa.remote import Location
from dopa.runner.interrupts import StopRequest
from dopa.runner.progress import ProgressMeter
from dopa.runner.seed_run import SeedRun
from dopa.runtime.profiler import Profiler
from dopa.trainers.settings import RunnerSettings


class RunLoop:
    def __init__(
        self,
        runs: list[SeedRun],
        base_dir: Location,
        settings: RunnerSettings,
        console: Console,
        profiler: Profiler,
        stop: StopRequest,
    ) -> None:
        self._runs, self._unfinished, self._base_dir = runs, runs, base_dir
        self._settings, self._console, self._profiler = settings, console, profiler
        self._stop, self._save = stop, profiler.timed("saving", SeedRun.save)
        self._meter = ProgressMeter(runs[0].experiment, settings, console)
        self._beats = 0  # of progress that adds no training steps
        profiler.begin()

    @property
    def is_over(self) -> bool:
        return bool(self._stop.signal) or all(run.wants_to_stop for run in self._unfinished)

    def progress(self) -> tuple[int, ...]:
        return self._beats, *(run.experiment.training.steps for run in self._runs)

    def advance(self, until_iteration: bool) -> list[dict[str, Any]]:
        """Goes on until it is over, or if asked until an iteration ends. Returns the new lines."""
        lines: list[dict[str, Any]] = []
        with contextlib.closing(self._console):
            while not (self.is_over or (lines and until_iteration)):
                # Seeds train together, so one that has other work holds the rest back.
                if others := [x for x in self._unfinished if not x.experiment.is_training]:
                    lines += self._do_other_work(others)
                elif self._settings.dataset and (offline := self._offline_runs()):
                    self._beats += 1  # reading the data adds no steps
                    self._train(offline)
                else:
                    self._train(self._unfinished)
                if not self.is_over:
                    self._look_at_clock()
        return lines

    def end(self) -> None:
        """Saves what is not finished, and says how the run ended."""
        console, left = self._console, self._unfinished
        for run in left:
            self._attempt(self._save, run)
        for run in self._runs:
            run.end()
        for run in self._runs:
            run.upload(f" The run is safe in {run.folder.path}: the same command uploads it.")
        if self._profiler.folder:
            console.say(self._profiler.report())
        if left:
            console.say(
                f"Stopped at step {left[0].experiment.training.steps:,}, with a checkpoint "
                f"written. {self._how_to_resume(left[0])}"
            )
        elif self._settings.num_seeds > 1:
            console.say(f"Finished. To compare the seeds: python -m dopa.report {self._base_dir}")
        else:
            console.say(f"Finished. The curve is {self._runs[0].location / 'curve.png'}")

    def _attempt(self, work: Callable[[SeedRun], Any], run: SeedRun) -> Any:
        """For a subclass that outlives a run's failure."""
        return work(run)

    def _leave(self, runs: list[SeedRun]) -> None:
        self._unfinished = [each for each in self._unfinished if each not in runs]

    def _train(self, runs: list[SeedRun]) -> None:
        """The seeds share their work, so each counts the time of all."""
        started = time.perf_counter()
        for run in runs:
            self._attempt(SeedRun.advance, run)
        seconds = time.perf_counter() - started
        for run in runs:
            run.experiment.count_training_time(seconds)

    def _offline_runs(self) -> list[SeedRun]:
        return [x for x in self._unfinished if getattr(x.experiment.training, "is_offline", False)]

    def _do_other_work(self, runs: list[SeedRun]) -> list[dict[str, Any]]:
        """Evaluating, and ending a line of a log."""
        self._beats += 1
        started, was_evaluating = time.monotonic(), any(x.experiment.is_evaluating for x in runs)
        lines = [line for run in runs if (line := self._attempt(SeedRun.advance, run))]
        if was_evaluating:
            self._meter.count_evaluation(time.monotonic() - started)
        for run in runs:
            if run.experiment.is_finished:
                self._attempt(self._save, run)
                self._leave([run])
        return lines

    def _look_at_clock(self) -> None:
        runs = self._unfinished
        if self._profiler.folder:
            self._profiler.watch(runs[0].experiment.training.count_updates)
        now = time.monotonic()
        if now >= self._meter.due_at:
            for run in runs:
                self._attempt(lambda each: each.experiment.training.check_finite(), run)
                run.log.flush()
            self._meter.refresh()
        for run in (due := [run for run in runs if now >= run.saver.due_at]):
            self._attempt(self._save, run)
        for run in due:  # only now, or slow uploads would leave no time to train
            run.saver.restart_timer()

    def _how_to_resume(self, run: SeedRun) -> str:
        path = run.folder.path.parent if self._settings.num_seeds > 1 else run.folder.path
        if run.has_moved:
            return f"To resume, run the same command with --base_dir={path}"
        if run.wants_to_stop:
            return "A callback asked for that."
        return "Run the same command again to resume."
