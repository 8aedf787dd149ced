"""The run's one loop: it trains or evaluates a little, and then looks at the clock."""

import contextlib
import time
from pathlib import Path
from typing import Any

from dopa.metrics.console import Console
from dopa.runner.interrupts import StopRequest
from dopa.runner.progress import ProgressMeter
from dopa.runner.seed_run import SeedRun
from dopa.runtime.profiler import Profiler
from dopa.trainers.settings import RunnerSettings


class RunLoop:
    def __init__(
        self,
        runs: list[SeedRun],
        base_dir: Path,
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
                if not (others := [x for x in self._unfinished if not x.experiment.is_training]):
                    _train(self._unfinished)
                for run in others:
                    self._beats += 1
                    if line := run.advance():
                        lines.append(line)
                    if run.experiment.is_finished:
                        self._save(run)
                        self._unfinished = [x for x in self._unfinished if x is not run]
                if not self.is_over:
                    self._look_at_clock()
        return lines

    def end(self) -> None:
        """Saves what is not finished, and says how the run ended."""
        console, left = self._console, self._unfinished
        for run in left:
            self._save(run)
        for run in self._runs:
            run.tell("on_end")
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
            self._runs[0].log.show_curve()
            console.say(f"Finished. The curve is {self._runs[0].folder.path / 'curve.png'}")

    def _look_at_clock(self) -> None:
        runs = self._unfinished
        if self._profiler.folder:
            self._profiler.watch(runs[0].experiment.training.count_updates)
        now = time.monotonic()
        if now >= self._meter.due_at:
            for run in runs:
                run.experiment.training.check_finite()
                run.log.flush()
            self._meter.refresh()
        for run in runs:
            if now >= run.saver.due_at:
                self._save(run)

    def _how_to_resume(self, run: SeedRun) -> str:
        path = run.folder.path.parent if self._settings.num_seeds > 1 else run.folder.path
        if run.has_moved:
            return f"To resume, run the same command with --base_dir={path}"
        if run.wants_to_stop:
            return "A callback asked for that."
        return "Run the same command again to resume."


def _train(runs: list[SeedRun]) -> None:
    """The seeds share their work, so each counts the time of all."""
    started = time.perf_counter()
    for run in runs:
        run.advance()
    seconds = time.perf_counter() - started
    for run in runs:
        run.experiment.tally.train_seconds += seconds
