"""What `Runner.run_experiment` returns."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

from dopa import files
from dopa.metrics.json_lines import parse


@dataclasses.dataclass(frozen=True)
class RunResult:
    """Where a run stands.

    Attributes:
        folders: Each seed's.
        is_finished: False if a callback stopped it early.
    """

    folders: dict[int, Path]
    is_finished: bool

    @functools.cached_property
    def metrics(self) -> list[dict[str, Any]]:
        """All lines of metrics.jsonl, from before a resume too. Several seeds' have a `seed`."""
        found = []
        for seed, folder in self.folders.items():
            path, label = folder / "metrics.jsonl", {"seed": seed} if len(self.folders) > 1 else {}
            lines = enumerate(files.json_lines(path.read_bytes()), 1)
            found += [parse(path, line, number) | label for number, line in lines]
        return found
