"""A run's JSON Lines files, from which every other view of its metrics can be rebuilt."""

import contextlib
from pathlib import Path
from typing import Any, Literal, get_args

from dopa.errors import DopaError
from dopa.metrics.json_lines import JsonLines, Mark, lines_up_to, parse

LogName = Literal["episodes", "metrics", "fine_metrics"]


class RunLog:
    """Only `keep_in`, `publish` and `commit` can fail for the disk. They can be called again.

    Args:
        summary: The checkpoint's, or empty for a new run.

    Attributes:
        short: The files that have lost lines since that checkpoint.
    """

    def __init__(self, folder: Path, summary: dict[str, Any], has_fine_metrics: bool) -> None:
        self._folder = folder
        names = list(get_args(LogName))
        if not (has_fine_metrics or self._path("fine_metrics").exists()):
            names.remove("fine_metrics")
        kept = {name: lines_up_to(self._path(name), _mark(summary, name)) for name in names}
        for name in kept.keys() - {"episodes"}:  # damage is refused before anything is changed
            self._parse(name, kept[name][0])
        self.short = [self._path(name).name for name, (_, is_short) in kept.items() if is_short]
        self._logs = {name: JsonLines(self._path(name), kept[name][0]) for name in names}

    def append(self, name: LogName, record: dict[str, Any]) -> None:
        self._logs[name].append(record)

    def read(self, name: LogName) -> list[dict[str, Any]]:
        if name not in get_args(LogName):
            raise DopaError(f"A run has no log {name!r}. Choose from {get_args(LogName)}.")
        return self._parse(name, self._logs[name].lines()) if name in self._logs else []

    def keep_in(self, folder: Path) -> None:
        """Writes there from now on, beginning with all that is missing."""
        self._folder = folder
        for name, log in self._logs.items():
            log.keep_at(self._path(name))

    def publish(self) -> None:
        for log in self._logs.values():
            log.flush()

    def flush(self) -> None:
        with contextlib.suppress(OSError):  # the next `publish` or `commit` meets it again
            self.publish()

    def commit(self) -> dict[str, Any]:
        """For the checkpoint's summary."""
        return {
            "log_lengths": {name: log.commit() for name, log in self._logs.items()},
            "log_records": {name: log.records for name, log in self._logs.items()},
        }

    def close(self) -> None:
        self.flush()
        for log in self._logs.values():
            log.close()

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.jsonl"

    def _parse(self, name: str, lines: list[bytes]) -> list[dict[str, Any]]:
        return [parse(self._path(name), line, number) for number, line in enumerate(lines, 1)]


def _mark(summary: dict[str, Any], name: str) -> Mark:
    if name not in summary.get("log_lengths", {}):
        return Mark()
    records = summary.get("log_records", {}).get(name)
    return Mark(summary["log_lengths"][name], records, summary["env_steps"])
