"""Who may use a run's folder, and its record of the run's settings."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from dopa import files, installation
from dopa.config.operative import OperativeConfig, may_change_on_resume
from dopa.errors import DopaError

FORMAT, VERSION = files.RUN_FORMAT
_RESULTS = "episodes.jsonl", "metrics.jsonl", "policy", "policies"
_OWN_NAMES = *_RESULTS, "checkpoints", "config.gin", "curve.png", "run.json", "tensorboard"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The system drops the lock when the process ends, however it ends."""
        lock = filelock.FileLock(self.path / ".dopa.lock", timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise DopaError(
                f"Another process is already training in {self.path}. Stop it, or choose another "
                "--base_dir."
            ) from None
        except OSError as error:
            raise DopaError(
                f"Cannot use {self.path} as the run's folder: {error.strerror}. Choose another "
                "--base_dir."
            ) from None
        try:
            yield
        finally:
            lock.release()

    def check_may_start(self, awaits_first_checkpoint: bool) -> OperativeConfig | None:
        """Where there is no checkpoint. Returns the settings of an attempt that left logs."""
        taken = [name for name in _OWN_NAMES if (self.path / name).exists()]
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
        files.write_atomically(self.path / "run.json", files.to_json(record))
        files.write_atomically(self.path / "config.gin", gin_text.encode())


def describe_changes(config: OperativeConfig, earlier: OperativeConfig) -> str:
    """A line for each change that would alter the run's results; '' if there is none."""
    return "".join(
        f"\n    {name}: {old} -> {new}"
        for name, (old, new) in config.changes_since(earlier).items()
        if not may_change_on_resume(name)
    )
