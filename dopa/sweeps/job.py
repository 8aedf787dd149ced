"""One run of a sweep, in a process of its own. It imports JAX only once it has its devices."""

import contextlib
import dataclasses
import os
import sys
import traceback
from pathlib import Path

from dopa import files
from dopa.config.statements import Binding, Statement
from dopa.errors import DopaError
from dopa.machine.gpus import MEMORY_FRACTION_NAMES


@dataclasses.dataclass(frozen=True)
class Job:
    name: str
    folder: Path
    config: list[Statement]
    device: str  # its Runner.device

    @property
    def log(self) -> Path:
        return self.folder / "train.log"

    @property
    def is_finished(self) -> bool:
        """Under this very config. Under another, the Runner decides what that means."""
        with contextlib.suppress(OSError):
            return (self.folder / ".dopa.finished").read_bytes() == self._fingerprint()
        return False

    def run(self, gpus: float) -> str | None:
        """Returns what went wrong, if anything did."""
        if not gpus:
            os.environ["JAX_PLATFORMS"] = "cpu"
        elif gpus < 1 and not any(map(os.environ.get, MEMORY_FRACTION_NAMES)):
            os.environ[MEMORY_FRACTION_NAMES[0]] = f"{0.75 * gpus:.3f}"
        try:
            self._write_output_to_log()
            self._train()
        except DopaError as error:
            print(f"Error: {error.message}", flush=True)
            return error.message
        except Exception as error:
            traceback.print_exc()
            return traceback.format_exception_only(error)[-1].strip()
        return None

    def _train(self) -> None:
        from dopa import registry
        from dopa.runner.runner import Runner

        registry.install(self.config)
        (self.folder / ".dopa.finished").unlink(missing_ok=True)
        Runner(self.folder).run_experiment()
        files.write_atomically(self.folder / ".dopa.finished", self._fingerprint())

    def _write_output_to_log(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        sys.stdout = sys.stderr = log = self.log.open("a", buffering=1, encoding="utf-8")
        for descriptor in 1, 2:
            os.dup2(log.fileno(), descriptor)

    def _fingerprint(self) -> bytes:
        bindings = [each[:4] for each in self.config if isinstance(each, Binding)]
        return files.checksum(repr(bindings).encode()).encode()
