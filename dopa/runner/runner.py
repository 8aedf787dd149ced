"""The Runner: builds a run from gin's bindings, then starts it or resumes it."""

import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from dopa import files
from dopa.config import names
from dopa.config.bindings import Bindings, Key
from dopa.config.operative import OperativeConfig, unused_bindings
from dopa.envs.spec_json import spec_to_json
from dopa.errors import DopaError
from dopa.metrics.console import Console
from dopa.runner import watchdog
from dopa.runner.assembly import Assembly
from dopa.runner.interrupts import StopRequest
from dopa.runner.progress import ProgressMeter
from dopa.runner.run_folder import RunFolder
from dopa.runner.saving import Checkpointer
from dopa.runner.seed_run import SeedRun
from dopa.runner.sizes import naming_the_setting
from dopa.runtime import devices
from dopa.runtime.compiler import Compiler, tune_process
from dopa.runtime.profiler import Profiler
from dopa.trainers.settings import RunnerSettings

_PROTOCOL = (
    "training_steps",
    "evaluation_steps",
    "evaluation_episodes",
    "max_steps_per_episode",
    "clip_rewards",
)


class Runner:
    """One run, in one folder. It keeps the gin bindings as they were when it was created.

    Args:
        base_dir: The run's folder. If it holds a checkpoint, the run resumes.
        allow_config_change: Resumes even though settings that affect the results have changed.
        profile: Prints where the time went, and writes a JAX trace in `base_dir`/profile.
        ray_address: The cluster for `Runner.num_actors`. Without one, they run on this machine.
        **settings: Any of gin's `Runner.*` settings, which these override.
    """

    def __init__(
        self,
        base_dir: str | os.PathLike[str],
        *,
        allow_config_change: bool = False,
        profile: bool = False,
        ray_address: str | None = None,
        **settings: Any,
    ) -> None:
        self._base_dir = Path(base_dir).expanduser().absolute()
        self._allow_config_change, self._profile = allow_config_change, profile
        self._bindings = Bindings.copy_of_global()
        for name, value in settings.items():
            value = os.fspath(value) if isinstance(value, os.PathLike) else value
            self._bindings.override(Key("", "dopa.Runner", name), value)
        self._bindings.pass_on_to_subclasses()
        with self._bindings.active():
            self._settings = RunnerSettings()
            self._rules = Checkpointer()
        self._ray_address = ray_address
        if ray_address is not None and not self._settings.num_actors:
            raise DopaError(
                "This run has no actors to put on the cluster at --ray_address. Bind "
                "Runner.num_actors, or leave the address out."
            )

    def run_experiment(self) -> None:
        """Trains to the end. Ctrl-C and other signals take effect once a checkpoint is written."""
        tune_process()
        settings, self._stop = self._settings, StopRequest()
        self._runs: list[SeedRun] = []
        self._beats = 0  # of progress that adds no training steps
        with contextlib.ExitStack() as cleanup:
            cleanup.enter_context(self._stop.on_lost_output())
            self._console = cleanup.enter_context(contextlib.closing(Console()))
            cleanup.enter_context(watchdog.watching(self._progress, self._console.notice))
            if os.name == "nt":
                self._console.notice(
                    "dopa supports Windows only through WSL2. Here, a file that another program "
                    "has open cannot be replaced, and that stops a checkpoint."
                )
            self._devices = devices.choose(
                settings.device, settings.num_devices, self._console.notice
            )
            self._console.say(f"Device: {devices.describe(self._devices)}")
            if self._devices[0].platform == "gpu" and not settings.deterministic:
                self._console.say("To repeat a run bit for bit, bind Runner.deterministic = True.")
            cleanup.enter_context(jax.default_device(self._devices[0]))
            cleanup.enter_context(self._bindings.active())
            compiler = Compiler(self._devices, settings.compute_dtype, settings.deterministic)
            cleanup.enter_context(naming_the_setting(self._bindings))
            earlier = RunFolder(self._folder_of(settings.seed)).earlier_spec()
            assembly = Assembly(
                settings, self._bindings, compiler, cleanup, self._ray_address, earlier
            )
            if settings.num_workers == "auto":
                self._console.say(f"Workers: {assembly.num_workers}")
            config = OperativeConfig.of(self._bindings)
            for notice in *self._bindings.notices, *sorted(assembly.notices):
                self._console.notice(notice)
            self._report_config(config)
            try:
                self._start_or_resume(assembly, config, cleanup)
            except OSError as error:
                if not files.is_out_of_space(error):
                    raise
                raise DopaError(
                    f"There is no space left to write in {self._base_dir}. The earlier "
                    "checkpoints are whole: free some space, and run the same command again."
                ) from None

    def _folder_of(self, seed: int) -> Path:
        return self._base_dir / f"seed_{seed}" if self._settings.num_seeds > 1 else self._base_dir

    def _progress(self) -> tuple[int, ...]:
        return self._beats, *(run.experiment.training.steps for run in self._runs)

    def _start_or_resume(
        self, assembly: Assembly, config: OperativeConfig, cleanup: contextlib.ExitStack
    ) -> None:
        settings, console, runs = self._settings, self._console, []
        for seed in settings.seeds:
            runs.append(run := SeedRun(self._folder_of(seed), seed, settings, self._rules, console))
            cleanup.enter_context(run.folder.locked())
            run.find_checkpoint(config, self._allow_config_change)
        for run in runs:
            if run.was_finished:
                run.leave_finished()
        if not (unfinished := [run for run in runs if not run.was_finished]):
            return
        profiler = Profiler(self._base_dir / "profile" if self._profile else None)
        cleanup.callback(profiler.end_trace)
        is_resuming = all(run.checkpoint for run in runs)
        experiments = assembly.create_experiments(is_resuming, console.notice, profiler)
        title = f"{assembly.agent_name} on {assembly.envs.name}"
        for run in unfinished:
            run.open(experiments[runs.index(run)], assembly.spec, config, title)
        for run in unfinished:
            self._describe_run(run, assembly, config)
            run.begin_logs(cleanup)
        self._runs = unfinished
        self._run(unfinished, profiler)

    def _run(self, runs: list[SeedRun], profiler: Profiler) -> None:
        console, save = self._console, profiler.timed("saving", SeedRun.save)
        with (stop := self._stop).on_signals():
            left = self._advance(runs, stop, profiler, save)
            for run in left:
                save(run)
        if profiler.folder:
            console.say(profiler.report())
        if left:
            console.say(
                f"Stopped at step {left[0].experiment.training.steps:,}, with a checkpoint "
                f"written. {self._how_to_resume(left[0])}"
            )
        elif self._settings.num_seeds > 1:
            console.say(f"Finished. To compare the seeds: python -m dopa.report {self._base_dir}")
        else:
            runs[0].log.show_curve()
            console.say(f"Finished. The curve is {runs[0].folder.path / 'curve.png'}")
        if stop.signal:
            stop.honour()

    def _how_to_resume(self, run: SeedRun) -> str:
        if run.folder.path == self._folder_of(run.seed):
            return "Run the same command again to resume."
        path = run.folder.path.parent if self._settings.num_seeds > 1 else run.folder.path
        return f"To resume, run the same command with --base_dir={path}"

    def _advance(
        self, runs: list[SeedRun], stop: StopRequest, profiler: Profiler, save: Callable[..., None]
    ) -> list[SeedRun]:
        """Goes on to the end or a stop. Returns the runs that are not finished."""
        meter = ProgressMeter(runs[0].experiment, self._settings, self._console)
        profiler.begin()
        with contextlib.closing(self._console):
            while True:
                # Seeds train together, so one that has other work holds the rest back.
                if not (others := [run for run in runs if not run.experiment.is_training]):
                    _train(runs)
                for run in others:
                    self._beats += 1
                    run.advance()
                    if run.experiment.is_finished:
                        save(run)
                        runs = [other for other in runs if other is not run]
                if not runs or stop.signal:
                    return runs
                if profiler.folder:
                    profiler.watch(runs[0].experiment.training.count_updates)
                now = time.monotonic()
                if now >= meter.due_at:
                    for run in runs:
                        run.experiment.training.check_finite()
                        run.log.flush()
                    meter.refresh()
                for run in runs:
                    if now >= run.saver.due_at:
                        save(run)

    def _report_config(self, config: OperativeConfig) -> None:
        if unused := unused_bindings(self._bindings):
            self._console.notice(
                "Nothing in this run uses:" + "".join(f"\n    {x}" for x in unused)
            )
        if config.python_objects:
            self._console.notice(
                f"gin has no name for the value of {', '.join(config.python_objects)}, so "
                "config.gin and the policy cannot record it, nor a resume compare it. Decorate it "
                "with @gin.configurable."
            )

    def _describe_run(self, run: SeedRun, assembly: Assembly, config: OperativeConfig) -> None:
        settings, envs, eval_envs = self._settings, assembly.envs, assembly.eval_envs
        curriculum: Any = settings.curriculum
        facts = {
            "seed": run.seed,
            "agent": assembly.agent_name,
            "environment": envs.name,
            "device": devices.describe(self._devices),
            "deterministic": settings.deterministic,
            "num_workers": assembly.num_workers,
            "protocol": {name: getattr(settings, name) for name in _PROTOCOL} | envs.protocol,
            "curriculum": curriculum and getattr(curriculum, "__name__", "unnamed"),
            "evaluation_protocol": eval_envs.protocol if eval_envs else {},
            "spec": spec_to_json(assembly.spec),
        }
        gin_text = OperativeConfig.of(self._bindings, names.short_name).to_gin()
        run.folder.describe_run(facts, config, gin_text)


def _train(runs: list[SeedRun]) -> None:
    """The seeds share their work, so each counts the time of all."""
    started = time.perf_counter()
    for run in runs:
        run.advance()
    seconds = time.perf_counter() - started
    for run in runs:
        run.experiment.tally.train_seconds += seconds
