"""Who may use a run's folder, and its record of the run's settings."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from dopa import files
from dopa.config import names
from dopa.config.operative import OperativeConfig, may_change_on_resume
from dopa.envs.spec_json import spec_from_json
from dopa.errors import DopaError
from dopa.machine import installation
from dopa.runner.callback import Callback
from dopa.runner.folder_lock import FolderLock
from dopa.types import EnvSpec

FORMAT, VERSION = files.RUN_FORMAT
_RESULTS = "episodes.jsonl", "metrics.jsonl", "fine_metrics.jsonl", "policy", "policies"
OWN_NAMES = *_RESULTS, "checkpoints", "config.gin", "curve.png", "run.json", "tensorboard"


class RunFolder:
    """`path` is for messages, and `handle` for writing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._description: dict[str, bytes] = {}

    @property
    def handle(self) -> Path:
        return self._lock.handle

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        with contextlib.ExitStack() as self._locks:
            try:
                self.take(self.path)
            except filelock.Timeout:
                raise DopaError(
                    f"Another process is already training in {self.path}. Stop it, or choose "
                    "another --base_dir."
                ) from None
            except OSError as error:
                raise DopaError(
                    f"Cannot use {self.path} as the run's folder: {error.strerror}. Choose another "
                    "--base_dir."
                ) from None
            yield

    def take(self, path: Path) -> None:
        """Makes that the run's folder."""
        self._lock = self._locks.enter_context(contextlib.closing(FolderLock(path)))
        self.path, self._place = path, self._lock.locate()

    def follow(self) -> bool:
        """Returns whether it has moved, and writes again any of its description that is gone."""
        place = self._lock.locate()
        if has_moved := place != self._place:
            self.path = self._place = place
        for name, content in self._description.items():
            if not (self.handle / name).exists():
                files.write_atomically(self.handle / name, content)
        return has_moved

    def earlier_spec(self) -> EnvSpec | None:
        """Of a run that has a checkpoint here. What is damaged is refused later."""
        for manifest in self.path.glob("checkpoints/ckpt.*/manifest.json"):
            with contextlib.suppress(KeyError, OSError, TypeError, ValueError):
                return spec_from_json(json.loads(manifest.read_bytes())["summary"]["spec"])
        return None

    def check_may_start(self, awaits_first_checkpoint: bool) -> OperativeConfig | None:
        """Where there is no checkpoint. Returns the settings of an attempt that left logs."""
        taken = [name for name in OWN_NAMES if (self.path / name).exists()]
        if not taken:
            return None
        try:
            record = files.read_versioned(self.path / "run.json", FORMAT, VERSION)
        except files.DamagedFileError:
            raise DopaError(
                f"{self.path} is not a dopa run, and a run would overwrite its "
                f"{', '.join(taken)}. Nothing was changed. Choose another --base_dir."
            ) from None
        results = [self.path / name for name in _RESULTS if name in taken]
        if not any(path.is_dir() or path.stat().st_size for path in results):
            return None
        if not awaits_first_checkpoint:
            raise DopaError(
                f"{self.path} holds a run's results, but its checkpoints are gone, so nothing was "
                "changed. Restore them, or start again in another --base_dir."
            )
        return OperativeConfig(**record["config"])

    def describe_run(self, facts: dict[str, Any], config: OperativeConfig, gin_text: str) -> None:
        record = {
            "format": FORMAT,
            "version": VERSION,
            **facts,
            "versions": installation.versions(),
            "config": dataclasses.asdict(config),
        }
        self._description = {"run.json": files.to_json(record), "config.gin": gin_text.encode()}
        for name, content in self._description.items():
            files.write_atomically(self.handle / name, content)


def describe_changes(config: OperativeConfig, earlier: OperativeConfig) -> str:
    """A line for each change that would alter the run's results; '' if there is none."""
    return "".join(
        f"\n    {name}: {old} -> {new}"
        for name, (old, new) in config.changes_since(earlier).items()
        if not (may_change_on_resume(name) or _is_of_a_callback(name))
    )


def _is_of_a_callback(setting: str) -> bool:
    try:
        owner = names.find(setting.rpartition("/")[2].rpartition(".")[0]).wrapped
    except DopaError:
        return False
    return isinstance(owner, type) and issubclass(owner, Callback)
