"""The Runner: builds a run from gin's bindings, then starts it or resumes it."""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any

import jax

from dopa import files, remote
from dopa.config import names
from dopa.config.bindings import Bindings, Key
from dopa.config.operative import OperativeConfig, unused_bindings
from dopa.envs.spec_json import spec_to_json
from dopa.errors import DopaError
from dopa.metrics.console import Console
from dopa.runner import watchdog
from dopa.runner.assembly import Assembly
from dopa.runner.callback import create_callbacks
from dopa.runner.interrupts import StopRequest
from dopa.runner.loop import RunLoop
from dopa.runner.mirror import Mirror
from dopa.runner.result import RunResult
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
        base_dir: The run's folder, here or in gs:// or s3://. If it has a checkpoint, it resumes.
        allow_config_change: Resumes even though settings that affect the results have changed.
        profile: Prints where the time went, and writes a JAX trace in `base_dir`/profile.
        ray_address: The cluster for `Runner.num_actors`. Without one, they run on this machine.
        quiet: Prints nothing but notes.
        **settings: Any of gin's `Runner.*` settings, which these override.
    """

    def __init__(
        self,
        base_dir: str | os.PathLike[str] | remote.Address,
        *,
        allow_config_change: bool = False,
        profile: bool = False,
        ray_address: str | None = None,
        quiet: bool = False,
        **settings: Any,
    ) -> None:
        self._location = remote.locate(base_dir, writing=True)
        self._base_dir = remote.working_folder(self._location)
        self._allow_config_change, self._profile = allow_config_change, profile
        self._bindings, self._quiet = Bindings.copy_of_global(), quiet
        if (callbacks := settings.get("callbacks")) is not None:
            settings["callbacks"] = ()  # gin would hand back copies
        for name, value in settings.items():
            value = os.fspath(value) if isinstance(value, os.PathLike) else value
            self._bindings.override(Key("", "dopa.Runner", name), value)
        self._bindings.pass_on_to_subclasses()
        with self._bindings.active():
            self._settings = RunnerSettings()
            self._rules = Checkpointer()
            self._callbacks = create_callbacks(callbacks or self._settings.callbacks)
        self._ray_address = ray_address
        if ray_address is not None and not self._settings.num_actors:
            raise DopaError(
                "This run has no actors to put on the cluster at --ray_address. Bind "
                "Runner.num_actors, or leave the address out."
            )

    def run_experiment(self) -> RunResult:
        """Trains to the end. Ctrl-C and other signals take effect once a checkpoint is written."""
        for _ in self._run(pauses=False):
            pass
        folders = {run.seed: run.folder.path for run in self._runs}
        is_finished = all(run.was_finished or run.experiment.is_finished for run in self._runs)
        return RunResult(folders, is_finished)

    def iterations(self) -> Iterator[dict[str, Any]]:
        """Trains, and yields each new line of metrics.jsonl. Leaving the loop saves a checkpoint.

        With several seeds, each line has its `seed`.
        """
        return self._run(pauses=True)

    def _run(self, pauses: bool) -> Iterator[dict[str, Any]]:
        self._loop: RunLoop | None = None
        self._prepare_process()
        with contextlib.ExitStack() as around_cleanup, contextlib.ExitStack() as cleanup:
            try:
                with self._in_charge():
                    self._loop = self._start_or_resume(cleanup)
                is_over = False
                while self._loop and not is_over:
                    lines, is_over = self._advance(self._loop, pauses)
                    try:
                        yield from lines
                    except GeneratorExit:  # the user left their loop: `cleanup` must see no error
                        return self._end(is_over)
            finally:
                around_cleanup.enter_context(self._in_charge())

    def _prepare_process(self) -> None:
        tune_process()
        self._stop = StopRequest()
        with self._stop.on_lost_output():
            self._console = Console(self._quiet)
            with watchdog.watching(tuple, self._console.notice):
                self._choose_devices()

    def _advance(self, loop: RunLoop, pauses: bool) -> tuple[list[dict[str, Any]], bool]:
        """The new lines of metrics.jsonl, and whether the run is over."""
        with self._in_charge(), self._stop.on_signals():
            lines = loop.advance(until_iteration=pauses)
            if is_over := loop.is_over:
                loop.end()
        if self._stop.signal:
            self._end(is_over)
        return lines, is_over

    def _end(self, is_over: bool) -> None:
        if self._loop and not is_over:
            with self._in_charge(), self._stop.on_signals():
                self._loop.end()
        if self._stop.signal:
            self._stop.honour()

    @contextlib.contextmanager
    def _in_charge(self) -> Iterator[None]:
        """All that the run changes in its process. The body of a user's loop runs outside it."""
        with (
            self._stop.on_lost_output(),
            contextlib.closing(self._console),
            watchdog.watching(lambda: self._loop and self._loop.progress(), self._console.notice),
            jax.default_device(self._devices[0]),
            self._bindings.active(),
            naming_the_setting(self._bindings),
        ):
            try:
                yield
            except OSError as error:
                if not files.is_out_of_space(error):
                    raise
                raise DopaError(
                    f"There is no space left to write in {self._base_dir}. The earlier "
                    "checkpoints are whole: free some space, and run the same command again."
                ) from None

    def _choose_devices(self) -> None:
        settings, console = self._settings, self._console
        if os.name == "nt":
            console.notice(
                "dopa supports Windows only through WSL2. Here, a file that another program "
                "has open cannot be replaced, and that stops a checkpoint."
            )
        self._devices = devices.choose(settings.device, settings.num_devices, console.notice)
        console.say(f"Device: {devices.describe(self._devices)}")
        if self._devices[0].platform == "gpu" and not settings.deterministic:
            console.say("To repeat a run bit for bit, bind Runner.deterministic = True.")

    def _location_of(self, seed: int) -> remote.Location:
        return self._location / f"seed_{seed}" if self._settings.num_seeds > 1 else self._location

    def _create_runs(self) -> list[SeedRun]:
        return [self._create_run(seed) for seed in self._settings.seeds]

    def _bindings_of(self, run: SeedRun) -> Bindings:
        return self._bindings

    def _create_loop(self, runs: list[SeedRun], profiler: Profiler) -> RunLoop:
        return RunLoop(runs, self._location, self._settings, self._console, profiler, self._stop)

    def _create_run(self, seed: int) -> SeedRun:
        """It first fetches one that is in object storage."""
        location, mirror, console = self._location_of(seed), None, self._console
        folder = remote.working_folder(location)
        if isinstance(location, remote.Address):
            with RunFolder(folder).locked():
                (mirror := Mirror(location, console.notice)).pull(folder)
        return SeedRun(folder, seed, self._settings, self._rules, console, self._callbacks, mirror)

    def _assemble(self, cleanup: contextlib.ExitStack) -> Assembly:
        settings = self._settings
        compiler = Compiler(self._devices, settings.compute_dtype, settings.deterministic)
        earlier = self._runs[0].folder.earlier_spec()
        assembly = Assembly(settings, self._bindings, compiler, cleanup, self._ray_address, earlier)
        if settings.num_workers == "auto":
            self._console.say(f"Workers: {assembly.num_workers}")
        for notice in *self._bindings.notices, *sorted(assembly.notices):
            self._console.notice(notice)
        self._report_config(OperativeConfig.of(self._bindings))
        return assembly

    def _start_or_resume(self, cleanup: contextlib.ExitStack) -> RunLoop | None:
        """None if there is nothing left to do."""
        console = self._console
        self._runs = runs = self._create_runs()
        assembly = self._assemble(cleanup)
        config_of = functools.cache(OperativeConfig.of)
        configs = {run: config_of(self._bindings_of(run)) for run in runs}
        for run in runs:
            cleanup.enter_context(run.folder.locked())
            run.find_checkpoint(configs[run], self._allow_config_change)
        for run in runs:
            if run.was_finished:
                run.leave_finished()
        if not (unfinished := [run for run in runs if not run.was_finished]):
            return None
        profiler = Profiler(self._base_dir / "profile" if self._profile else None)
        cleanup.callback(profiler.end_trace)
        is_resuming = all(run.checkpoint for run in runs)
        experiments = assembly.create_experiments(is_resuming, console.notice, profiler)
        title = f"{assembly.agent_name} on {assembly.envs.name}"
        for run in unfinished:
            run.open(experiments[runs.index(run)], assembly.spec, configs[run], title)
        for run in unfinished:
            self._describe_run(run, assembly, configs[run])
            run.begin_logs(cleanup)
            run.upload()
        for run in unfinished:
            run.start_callbacks(cleanup)
        return self._create_loop(unfinished, profiler)

    def _report_config(self, config: OperativeConfig) -> None:
        self.unused_bindings = unused = unused_bindings(self._bindings)
        if unused:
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
        gin_text = OperativeConfig.of(self._bindings_of(run), names.short_name).to_gin()
        run.folder.describe_run(facts, config, gin_text)
