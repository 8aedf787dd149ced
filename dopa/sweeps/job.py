"""One run of a sweep, in a process of its own. It imports JAX only once it has its devices."""

import contextlib
import dataclasses
import os
import sys
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dopa import files, remote
from dopa.config.statements import Binding, Statement
from dopa.errors import DopaError
from dopa.machine.gpus import MEMORY_FRACTION_NAMES

if TYPE_CHECKING:
    from dopa.runner.runner import Runner

_FINISHED = ".dopa.finished"


@dataclasses.dataclass(frozen=True)
class Job:
    name: str
    location: remote.Location
    config: list[Statement]
    device: str  # its Runner.device
    family: str = dataclasses.field(default="", kw_only=True)  # those that may train as one

    @property
    def log(self) -> Path:
        return remote.working_folder(self.location) / "train.log"

    @property
    def is_finished(self) -> bool:
        """Under this very config. Under another, the Runner decides what that means."""
        with contextlib.suppress(OSError):
            return (self.location / _FINISHED).read_bytes() == fingerprint(self.config)
        return False

    def run(self, gpus: float) -> Any:
        """Returns what went wrong as text, or else what `train` returns."""
        if not gpus:
            os.environ["JAX_PLATFORMS"] = "cpu"
        elif gpus < 1 and not any(map(os.environ.get, MEMORY_FRACTION_NAMES)):
            os.environ[MEMORY_FRACTION_NAMES[0]] = f"{0.75 * gpus:.3f}"
        try:
            self._write_output_to_log()
            return self.train()
        except DopaError as error:
            print(f"Error: {error.message}", flush=True)
            return error.message
        except Exception as error:
            traceback.print_exc()
            return traceback.format_exception_only(error)[-1].strip()

    def train(self) -> Any:
        self._drive(self.create_runner())
        self.mark_finished()

    def create_runner(self) -> "Runner":
        from dopa import registry
        from dopa.runner.runner import Runner

        registry.install(self.config)
        (self.location / _FINISHED).unlink(missing_ok=True)
        return Runner(self.location)

    def mark_finished(self) -> None:
        (self.location / _FINISHED).write_bytes(fingerprint(self.config))

    def _drive(self, runner: "Runner") -> None:
        runner.run_experiment()

    def _write_output_to_log(self) -> None:
        self.log.parent.mkdir(parents=True, exist_ok=True)
        sys.stdout = sys.stderr = log = self.log.open("a", buffering=1, encoding="utf-8")
        for descriptor in 1, 2:
            os.dup2(log.fileno(), descriptor)


def fingerprint(config: list[Statement]) -> bytes:
    bindings = [each[:4] for each in config if isinstance(each, Binding)]
    return files.checksum(repr(bindings).encode()).encode()
