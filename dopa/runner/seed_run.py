"""One seed's folder: starting or resuming what is in it, and keeping it up to date."""

import contextlib
import errno
import itertools
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from dopa import files
from dopa.checkpoint import plain_data
from dopa.checkpoint.store import Checkpoint, CheckpointStore
from dopa.config.operative import OperativeConfig
from dopa.downloads import cache_folder
from dopa.envs.seeds import seed_global_generators
from dopa.errors import DopaError
from dopa.metrics.console import Console
from dopa.metrics.run_log import RunLog
from dopa.remote import Location, StorageError
from dopa.runner.callback import Callback, Logger, Run
from dopa.runner.experiment import Experiment, Line
from dopa.runner.loggers import ConsoleLogger, CurveLogger, JsonLinesLogger, TensorBoardLogger
from dopa.runner.mirror import Mirror
from dopa.runner.run_folder import RunFolder, describe_changes
from dopa.runner.saving import Checkpointer, Saver
from dopa.trainers.settings import RunnerSettings
from dopa.types import EnvSpec

_FOLDER_TROUBLES = {None, errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOENT}  # None is Orbax's
_FOLDER_TROUBLES |= {errno.ENOTDIR, errno.EEXIST, errno.EIO, errno.ESTALE, errno.ENOTCONN}


class SeedRun:
    def __init__(
        self,
        path: Path,
        seed: int,
        settings: RunnerSettings,
        rules: Checkpointer,
        console: Console,
        callbacks: dict[str, Callback],
        mirror: Mirror | None,
    ) -> None:
        self._mirror = mirror
        self.folder, self.seed, self._first_path = RunFolder(path), seed, path
        self._store = CheckpointStore(path / "checkpoints")
        self.settings, self._rules, self.console = settings, rules, console
        self.checkpoint: Checkpoint | None = None
        self.label = f"Seed {seed} | " if settings.num_seeds > 1 else ""
        self._given = callbacks
        self.wants_to_stop = self.has_ended = False
        self._unseen_info = set(settings.info_keys)

    @property
    def has_moved(self) -> bool:
        return self.folder.path != self._first_path

    @property
    def location(self) -> Location:
        return self._mirror.address if self._mirror else self.folder.path

    @property
    def was_finished(self) -> bool:
        done = self.checkpoint.summary["iterations"] if self.checkpoint else 0
        return done >= self.settings.num_iterations

    def find_checkpoint(self, config: OperativeConfig, allow_config_change: bool) -> None:
        """Refuses where work would be lost or mixed."""
        self.checkpoint = self._store.find_latest(self.console.notice)
        self._store.folder = self.folder.handle / "checkpoints"
        if self.checkpoint:
            earlier: OperativeConfig | None = OperativeConfig(**self.checkpoint.summary["config"])
        else:
            earlier = self.folder.check_may_start(self._store.awaits_first)
        changes = earlier and describe_changes(config, earlier)
        if changes and not allow_config_change:
            raise DopaError(
                f"The run in {self.location} has other settings:{changes}\nChoose another "
                "--base_dir, pass --allow_config_change to go on with the new ones, or keep its "
                f"own with --gin_files={self.folder.path / 'config.gin'}"
            )
        if changes:
            self.console.notice(f"Going on with changed settings:{changes}")
        if earlier and not self.checkpoint:
            self.console.notice("The last attempt ended before its first checkpoint; repeating it.")

    def leave_finished(self) -> None:
        assert self.checkpoint
        self._store.tidy(self._rules.keep_last)
        self.upload()
        self.console.say(
            f"The run in {self.location} has already finished, with "
            f"{self.checkpoint.summary['iterations']} iterations. To extend it, raise "
            "Runner.num_iterations."
        )

    def open(
        self, experiment: Experiment, spec: EnvSpec, config: OperativeConfig, title: str
    ) -> None:
        """Restores the checkpoint, if there is one."""
        self.experiment, self.config, self.title = experiment, config, title
        self.saver = Saver(experiment, self._store, self._rules, spec, config)
        self.console.say(f"{title}, seed {self.seed}, in {self.location}")
        if self._mirror:
            self.console.say(f"It trains in {self.folder.path}, and uploads each checkpoint.")
        if self.checkpoint:
            self._resume(self.checkpoint)

    def begin_logs(self, cleanup: contextlib.ExitStack) -> None:
        if not self.checkpoint:
            self._store.begin()
        summary = self.checkpoint.summary if self.checkpoint else {}
        self.log = RunLog(self.folder.handle, summary, bool(self.settings.log_period))
        cleanup.callback(self.log.close)
        for name in self.log.short:
            self.console.notice(
                f"{self.label}{name} has lost lines since the checkpoint, and keeps that gap."
            )
        own: dict[str, Callback] = {"JSON Lines": JsonLinesLogger(self.log, self.write)}
        if "console" in self.settings.loggers:
            own["console"] = ConsoleLogger(self.console, self.label)
        if "tensorboard" in self.settings.loggers:
            own["tensorboard"] = cleanup.enter_context(contextlib.closing(TensorBoardLogger()))
        own |= {"curve.png": CurveLogger(self.write)} | self.saver.policy_keepers()
        callbacks = [(each, Run(self, name)) for name, each in (own | self._given).items()]
        self._callbacks = [each for each in callbacks if not isinstance(each[0], Logger)]
        self._loggers = [each for each in callbacks if isinstance(each[0], Logger)]

    def start_callbacks(self, cleanup: contextlib.ExitStack) -> None:
        cleanup.push(
            lambda kind, *_: self.tell("on_error") if kind and not self.has_ended else None
        )
        self.tell("on_start")
        plain_data.pack(self.experiment.callback_states)  # what cannot be saved is refused now

    def advance(self) -> Line | None:
        """Returns the line of an iteration that has ended."""
        line = self.experiment.advance(self)
        return line and line | ({"seed": self.seed} if self.label else {})

    def hear(self, event: str, *lines: Line) -> None:
        if self._unseen_info:
            self._look_for_info(event, *lines)
        for callback, run in self._callbacks:
            getattr(callback, event)(run, *map(dict, lines))

    def record(self, event: str, *lines: Line) -> None:
        for logger, run in self._loggers:
            getattr(logger, event)(run, *map(dict, lines))

    def tell(self, event: str) -> None:
        self.hear(event)
        self.record(event)

    def end(self) -> None:
        self.tell("on_end")
        self.has_ended = True

    def save(self) -> None:
        self.write(lambda: self.saver.save(self.log))
        self.tell("on_checkpoint")
        if self._mirror:
            self._mirror.try_to_push(self.folder.handle)

    def upload(self, advice: str = "") -> None:
        """Where a run begins or ends, the copy must be whole."""
        try:
            if self._mirror:
                self._mirror.push(self.folder.handle)
        except StorageError as error:
            raise DopaError(f"{error.message}{advice}") from None

    def write(self, work: Callable[[], None]) -> None:
        """Does it in the run's folder, wherever that now is, or else in a new one."""
        lost = self.folder.path
        for place in itertools.chain([None], self._other_places()):
            try:
                if place:
                    self.folder.take(place)
                    self.saver.due_at = 0
                self._furnish()
                work()
                self._furnish()  # it may have moved meanwhile, and callbacks write by its path
            except OSError as error:
                if files.is_out_of_space(error) or error.errno not in _FOLDER_TROUBLES:
                    raise
                if not place:
                    reason = error.strerror or str(error)
                continue
            if place:
                self.console.notice(
                    f"The run can no longer write in {lost} ({reason}), so it goes on in {place}. "
                    "To resume it, pass that as --base_dir, or move it back."
                )
            return
        raise DopaError(f"The run can write neither in {lost} ({reason}) nor anywhere else.")

    def _look_for_info(self, event: str, *lines: Line) -> None:
        if event == "on_episode":
            self._unseen_info.difference_update(*lines)
        elif event == "on_iteration" and self.experiment.tally.episodes:
            self.console.notice(
                f"{self.label}No episode has ended with {', '.join(sorted(self._unseen_info))} in "
                "its info so far. Check Runner.info_keys."
            )
            self._unseen_info.clear()

    def _furnish(self) -> None:
        if self.folder.follow():
            self.console.notice(f"The run's folder is now {self.folder.path}. It goes on there.")
        self._store.folder = self.folder.handle / "checkpoints"
        self.log.keep_in(self.folder.handle)

    def _other_places(self) -> Iterator[Path]:
        """Beside the folder, in the home folder's cache, or among temporary files."""
        base, name = self._first_path, ""
        if self.settings.num_seeds > 1:
            base, name = base.parent, base.name
        for parent in base.parent, cache_folder() / "rescued", Path(tempfile.gettempdir()):
            if not (place := parent / f"{base.name}.rescued-{os.getpid()}" / name).exists():
                yield place

    def _resume(self, checkpoint: Checkpoint) -> None:
        steps = checkpoint.summary["env_steps"]
        self.console.say(f"Resuming from checkpoint {checkpoint.number}, at step {steps:,}.")
        seed_global_generators(self.seed, steps)
        if cut_short := self.saver.restore(checkpoint):
            reason = "Runner.restore_environments is off"
            if self.settings.restore_environments:
                reason = "the environment could not be rebuilt from its seed and actions"
            self.console.notice(
                f"{cut_short} episode(s) in progress were truncated, because {reason}. All else "
                "is restored, but the run will differ from an unbroken one."
            )
        self._store.tidy(self._rules.keep_last)
