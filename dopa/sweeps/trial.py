"""One trial of a study, as a job. It prunes itself, so only one process writes the study."""

import contextlib
import dataclasses
import statistics
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import optuna

from dopa import files, remote
from dopa.errors import DopaError, did_you_mean
from dopa.metrics.json_lines import parse
from dopa.sweeps.job import Job

if TYPE_CHECKING:
    from dopa.runner.runner import Runner

_PRUNED = ".dopa.pruned"
_FEWEST_RIVALS = 3


class Goal(NamedTuple):
    metric: str | None
    better: Literal["higher", "lower"]
    prune_after: float  # a share of the iterations

    @property
    def direction(self) -> Literal["maximize", "minimize"]:
        return "maximize" if self.better == "higher" else "minimize"


@dataclasses.dataclass(frozen=True)
class TrialJob(Job):
    number: int
    goal: Goal  # with its metric
    seeds: Sequence[int]
    num_iterations: int
    rivals: list[optuna.trial.FrozenTrial]  # that were complete when it started
    must_use: list[str]  # lines of gin

    @property
    def was_pruned(self) -> bool:
        return (self.location / _PRUNED).is_file()

    def read_curve(self, location: remote.Location) -> dict[int, float]:
        """The mean over the seeds, at each iteration where all have a value."""
        logs = [self._read_log(location, seed) for seed in self.seeds]
        metric, curve = str(self.goal.metric), {}
        for iteration, lines in enumerate(zip(*logs, strict=False)):
            values: list[Any] = [line.get(metric) for line in lines]
            if all(isinstance(value, int | float) for value in values):
                curve[iteration] = statistics.fmean(values)
        return curve

    def _read_log(self, location: remote.Location, seed: int) -> list[dict[str, Any]]:
        path: Any = (
            location / f"seed_{seed}" if len(self.seeds) > 1 else location
        ) / "metrics.jsonl"
        lines = files.json_lines(path.read_bytes())
        return [parse(path, line, number) for number, line in enumerate(lines, 1)]

    def _drive(self, runner: "Runner") -> None:
        if self.was_pruned:
            return
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        with contextlib.closing(runner.iterations()) as lines:  # type: ignore[type-var]
            for line in lines:
                self._check(line, runner.unused_bindings)
                if self._is_behind(self.read_curve(remote.working_folder(self.location))):
                    (self.location / _PRUNED).write_bytes(b"")
                    break

    def _check(self, line: dict[str, Any], unused: list[str]) -> None:
        if (metric := str(self.goal.metric)) not in line:
            raise DopaError(f"The run has no metric {metric!r}.{did_you_mean(metric, line)}")
        for binding in self.must_use:
            if any(f"={binding})" in each for each in unused):
                raise DopaError(f"Nothing in the run uses {binding}. Take it out of the search.")

    def _is_behind(self, curve: dict[int, float]) -> bool:
        done = max(curve, default=-1) + 1
        if not (curve and self.goal.prune_after <= done / self.num_iterations < 1):
            return False
        pruner = optuna.pruners.MedianPruner(n_startup_trials=_FEWEST_RIVALS)
        study = optuna.create_study(direction=self.goal.direction, pruner=pruner)
        study.add_trials(self.rivals)
        trial = study.ask()
        for iteration, value in curve.items():
            trial.report(value, iteration)
        return trial.should_prune()
