"""All that a run writes about its episodes and iterations."""

import contextlib
import time
from pathlib import Path
from typing import Any

from dopa.metrics.console import Console, number
from dopa.metrics.curve import draw_curve
from dopa.metrics.json_lines import JsonLines, Mark, lines_up_to, parse
from dopa.metrics.tensorboard import TensorBoardLog

_LOGS = "episodes", "metrics"
_CURVE_SECONDS = 60  # drawing is slow beside a short iteration


class RunLog:
    """Only `publish`, `draw` and `commit` can fail for the disk, and they can be called again."""

    def __init__(
        self, folder: Path, title: str, console: Console, summary: dict[str, Any], label: str = ""
    ) -> None:
        """`summary` is the checkpoint's, or empty for a new run. `label` leads its lines."""
        self._label = label
        self._folder, self._title, self._console = folder, title, console
        kept = {}
        for name in _LOGS:
            kept[name], is_short = lines_up_to(self._path(name), _mark(summary, name))
            if is_short:
                console.notice(
                    f"{label}{name}.jsonl has lost lines since the checkpoint, and keeps that gap."
                )
        numbered = enumerate(kept["metrics"], 1)
        self._records = [parse(self._path("metrics"), line, number) for number, line in numbered]
        self._logs = {name: JsonLines(self._path(name), kept[name]) for name in _LOGS}
        self._tensorboard = TensorBoardLog(folder / "tensorboard")
        self._tensorboard.catch_up(self._records)
        self._drawn_at = time.monotonic()

    def add_episode(self, record: dict[str, Any]) -> None:
        self._logs["episodes"].append(record)

    def add_iteration(self, record: dict[str, Any]) -> None:
        self._records.append(record)
        self._logs["metrics"].append(record)
        self.flush()
        self._console.say(
            f"{self._label}Iteration {record['iteration']}: {record['env_steps']:,} steps | "
            f"train return {number(record['train_average_return'])} | "
            f"eval return {number(record['eval_average_return'])} | "
            f"{number(record['train_steps_per_second'], ',.0f')} steps/s"
        )

    def keep_in(self, folder: Path) -> None:
        """Writes there from now on, beginning with all that is missing."""
        is_elsewhere, self._folder = folder != self._folder, folder
        for name, log in self._logs.items():
            log.keep_at(self._path(name))
        if is_elsewhere or self._tensorboard.is_lost:
            self._tensorboard.close()
            self._tensorboard = TensorBoardLog(folder / "tensorboard")
            self._tensorboard.catch_up(self._records)

    def publish(self) -> None:
        for log in self._logs.values():
            log.flush()
        self._tensorboard.catch_up(self._records)
        if time.monotonic() - self._drawn_at >= _CURVE_SECONDS:
            self.draw()

    def draw(self) -> None:
        draw_curve(self._folder / "curve.png", self._title, self._records)
        self._drawn_at = time.monotonic()

    def show_curve(self) -> None:
        for label, name in (
            ("Evaluation", "eval_average_return"),
            ("Training", "train_average_return"),
        ):
            if values := [record[name] for record in self._records if record[name] is not None]:
                self._console.show_curve(f"{label} return by iteration:", values)
                return

    def flush(self) -> None:
        with contextlib.suppress(OSError):  # the next `publish` or `commit` meets it again
            for log in self._logs.values():
                log.flush()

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
        self._tensorboard.close()

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.jsonl"


def _mark(summary: dict[str, Any], name: str) -> Mark:
    if not summary:
        return Mark()
    records = summary.get("log_records", {}).get(name)
    return Mark(summary["log_lengths"][name], records, summary["env_steps"])
