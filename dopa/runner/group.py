"""Several runs of a sweep as one fused program. Each keeps an ordinary folder of its own."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import gin

from dopa.config.bindings import Bindings
from dopa.errors import DopaError
from dopa.runner.assembly import Assembly
from dopa.runner.loop import RunLoop
from dopa.runner.plans import CompiledPlan
from dopa.runner.runner import Runner
from dopa.runner.saving import Checkpointer
from dopa.runner.seed_run import SeedRun
from dopa.runtime.profiler import Profiler
from dopa.trainers.creation import EnvironmentCreator, create_agent
from dopa.trainers.jax_environments import JaxEnvironments
from dopa.trainers.rewards import RewardTransforms
from dopa.trainers.settings import RunnerSettings
from dopa.trainers.variants import Variants


class NotFusedError(DopaError):
    """These runs would not be fused, even one at a time."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class _GroupSettings(RunnerSettings):
    all_seeds: tuple[int, ...]

    @property
    def seeds(self) -> Sequence[int]:
        return self.all_seeds


class RunnerGroup(Runner):
    """Its members, by name, differ only in numbers. One that fails or stops leaves the others.

    Attributes:
        problems: What went wrong, by a member's name.
        has_started: Until then, an error means only that they cannot train together.
    """

    def __init__(self, members: dict[str, Runner]) -> None:
        vars(self).update(vars(next(iter(members.values()))))
        self._members, self.has_started = members, False
        self.problems: dict[str, str] = {}
        self._names: dict[SeedRun, str] = {}
        seeds = tuple(seed for each in members.values() for seed in each._settings.seeds)
        own: dict[str, Any] = {
            "num_seeds": len(seeds),
            "all_seeds": seeds,
            "replay_memory": "device",
        }
        if not self._settings.may_be_fused:
            raise NotFusedError("")
        self._settings = _GroupSettings(**vars(self._settings) | own)

    def _create_runs(self) -> list[SeedRun]:
        self._outside = self._create_all_but_the_agent()
        for name, member in self._members.items():
            member._console = self._console
            member._bindings.consumed = self._bindings.consumed  # they read the same settings
            for run in member._create_runs():
                run.label, self._names[run] = f"{name} | {run.label}", name
        self._variants = Variants([*map(self._bindings_of, self._names)])
        return list(self._names)

    def _create_all_but_the_agent(self) -> Bindings:
        """To learn which bindings that reads, and whether the environment can be compiled."""
        bindings = self._bindings.with_values({})
        with bindings.active(), contextlib.ExitStack() as cleanup:
            settings, _ = RunnerSettings(), Checkpointer()
            creator = EnvironmentCreator(settings, bindings, cleanup, lambda _: None)
            for phase in ["train", "eval"] if settings.evaluation_steps else ["train"]:
                with gin.config_scope("eval" if phase == "eval" else None):
                    rules = settings.env_rules(phase, settings.seed)
                    envs = creator.create(rules, may_use_workers=False)
                if not isinstance(envs, JaxEnvironments):
                    raise NotFusedError("")
        return bindings

    def _bindings_of(self, run: SeedRun) -> Bindings:
        return self._members[self._names[run]]._bindings

    def _assemble(self, cleanup: contextlib.ExitStack) -> Assembly:
        assembly = super()._assemble(cleanup)
        for member in self._members.values():  # a tracer passes any check of its range
            with member._bindings.active():
                create_agent(self._settings.create_agent_fn, assembly.spec)
                RewardTransforms(self._settings, assembly.spec)
        if not isinstance(assembly.plan, CompiledPlan):
            raise NotFusedError("")
        assembly.plan.vary(self._variants)
        self._variants.check_read_in_traces_only(self._outside)
        return assembly

    def _create_loop(self, runs: list[SeedRun], profiler: Profiler) -> RunLoop:
        self.has_started = True
        others = self._location, runs[0].settings, self._console, profiler, self._stop
        return _GroupLoop(self._names, self.problems, runs, *others)


class _GroupLoop(RunLoop):
    def __init__(self, names: dict[SeedRun, str], problems: dict[str, str], *others: Any) -> None:
        super().__init__(*others)
        self._names, self._problems = names, problems

    def _attempt(self, work: Callable[[SeedRun], Any], run: SeedRun) -> Any:
        if self._names[run] in self._problems:
            return None
        try:
            return work(run)
        except DopaError as error:
            self._problems[self._names[run]] = error.message
            self._console.say(f"{run.label}Error: {error.message}")
        failed = self._seeds_with(run)
        for each in failed:
            each.tell("on_error")
            each.has_ended = True
        self._leave(failed)
        self._runs = [each for each in self._runs if each not in failed]
        return None

    def _look_at_clock(self) -> None:
        for run in self._unfinished:
            if run.wants_to_stop and all(x.wants_to_stop for x in self._seeds_with(run)):
                self._attempt(self._save, run)
                self._leave([run])
        super()._look_at_clock()

    def _seeds_with(self, run: SeedRun) -> list[SeedRun]:
        return [each for each in self._unfinished if self._names[each] == self._names[run]]
