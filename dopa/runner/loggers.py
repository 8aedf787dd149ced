"""The loggers that a run has without asking. Each serves one seed."""

import time
from collections.abc import Callable
from typing import Any

from dopa.metrics.console import Console, number
from dopa.metrics.curve import draw_curve
from dopa.metrics.run_log import LogName, RunLog
from dopa.metrics.tensorboard import EventFile
from dopa.runner.callback import Logger, Run

_CURVE_SECONDS = 60  # drawing is slow beside a short iteration

Write = Callable[[Callable[[], None]], None]  # does it in the run's folder, wherever that now is


class JsonLinesLogger(Logger):
    def __init__(self, log: RunLog, write: Write) -> None:
        self._log, self._write = log, write

    def on_episode(self, run: Run, episode: dict[str, Any]) -> None:
        self._log.append("episodes", episode)

    def on_log(self, run: Run, metrics: dict[str, Any]) -> None:
        self._log.append("fine_metrics", metrics)

    def on_iteration(self, run: Run, metrics: dict[str, Any]) -> None:
        self._log.append("metrics", metrics)
        self._write(self._log.publish)


class ConsoleLogger(Logger):
    """`label` leads its lines, where there are several seeds."""

    def __init__(self, console: Console, label: str) -> None:
        self._console, self._label = console, label

    def on_iteration(self, run: Run, metrics: dict[str, Any]) -> None:
        self._console.say(
            f"{self._label}Iteration {metrics['iteration']}: {metrics['env_steps']:,} steps | "
            f"train return {number(metrics['train_average_return'])} | "
            f"eval return {number(metrics['eval_average_return'])} | "
            f"{number(metrics['train_steps_per_second'], ',.0f')} steps/s"
        )

    def on_end(self, run: Run) -> None:
        lines = run.history() if run.is_finished and not self._label else []
        for title, name in ("Evaluation", "eval"), ("Training", "train"):
            values = [line[f"{name}_average_return"] for line in lines]
            if values := [value for value in values if value is not None]:
                return self._console.show_curve(f"{title} return by iteration:", values)


class TensorBoardLogger(Logger):
    """Whenever its file is missing or in doubt, it writes all the run's lines anew."""

    def __init__(self) -> None:
        self._file: EventFile | None = None

    def on_start(self, run: Run) -> None:
        if run.steps:  # the file may be ahead of the checkpoint
            self._add(run)

    def on_log(self, run: Run, metrics: dict[str, Any]) -> None:
        self._add(run, metrics, "fine/")

    def on_iteration(self, run: Run, metrics: dict[str, Any]) -> None:
        self._add(run, metrics)

    def on_checkpoint(self, run: Run) -> None:
        self._add(run)

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None

    def _add(self, run: Run, line: dict[str, Any] | None = None, prefix: str = "") -> None:
        try:
            if not (self._file and self._file.is_in(run.folder / "tensorboard")):
                self._rewrite(run)
            elif line:
                self._file.append(line, prefix)
        except OSError:  # the JSON Lines files meet the same trouble, and report it
            self.close()

    def _rewrite(self, run: Run) -> None:
        self.close()
        self._file = EventFile(run.folder / "tensorboard")
        logs: dict[LogName, str] = {"metrics": "", "fine_metrics": "fine/"}
        lines = [(line, prefix) for log, prefix in logs.items() for line in run.history(log)]
        for line, prefix in sorted(lines, key=lambda each: each[0]["env_steps"]):
            self._file.append(line, prefix)


class CurveLogger(Logger):
    """Draws curve.png."""

    def __init__(self, write: Write) -> None:
        self._write, self._drawn_at = write, time.monotonic()

    def on_iteration(self, run: Run, metrics: dict[str, Any]) -> None:
        if run.is_finished or time.monotonic() - self._drawn_at >= _CURVE_SECONDS:
            self._write(lambda: draw_curve(run.folder / "curve.png", run.title, run.history()))
            self._drawn_at = time.monotonic()
