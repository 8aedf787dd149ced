"""Code of the user's that watches a run, and what it may do with that run."""

import math
import numbers
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import dopa
from dopa.errors import DopaError
from dopa.metrics.run_log import LogName

if TYPE_CHECKING:
    from dopa.runner.seed_run import SeedRun


class Callback:
    """Override any of these. With several seeds, one callback hears from all of them."""

    def on_start(self, run: "Run") -> None:
        """The run starts or resumes."""

    def on_episode(self, run: "Run", episode: dict[str, Any]) -> None:
        """`episode` is the line of episodes.jsonl."""

    def on_log(self, run: "Run", metrics: dict[str, Any]) -> None:
        """`metrics` is the line of fine_metrics.jsonl. What is logged now is added to it."""

    def on_iteration(self, run: "Run", metrics: dict[str, Any]) -> None:
        """`metrics` is the line of metrics.jsonl. What is logged now is added to it."""

    def on_checkpoint(self, run: "Run") -> None:
        """A checkpoint is whole."""

    def on_end(self, run: "Run") -> None:
        """The run has finished or stopped, and written its checkpoint."""

    def on_error(self, run: "Run") -> None:
        """The run is ending with an error. Release what `on_start` took."""


class Logger(Callback):
    """A callback that comes after all others, and so gets each line with all that they logged."""


class Run:
    """One seed's run, as a callback sees it."""

    def __init__(self, run: "SeedRun", name: str) -> None:
        self._run, self._name = run, name

    @property
    def seed(self) -> int:
        return self._run.seed

    @property
    def steps(self) -> int:
        """Training steps so far."""
        return self._run.experiment.training.steps

    @property
    def folder(self) -> Path:
        return self._run.folder.path

    @property
    def is_finished(self) -> bool:
        return self._run.experiment.is_finished

    @property
    def title(self) -> str:
        """The agent and the environment."""
        return self._run.title

    @property
    def hyperparameters(self) -> dict[str, Any]:
        """Every setting that the run uses, defaults included."""
        return self._run.config.to_values() | {"Runner.seed": self.seed}

    @property
    def state(self) -> dict[str, Any]:
        """This callback's own, for this seed. Checkpoints keep it, so it must be plain data."""
        return self._run.experiment.callback_states.setdefault(self._name, {})

    def log(self, metrics: Mapping[str, Any]) -> None:
        """Adds numbers to the current lines of metrics. A name logged again gets the mean."""
        for name, value in metrics.items():
            number = np.asarray(value)[()]
            if not (isinstance(name, str) and isinstance(number, numbers.Real | np.bool_)):
                raise DopaError(
                    f"{self._name} logged {name!r}: {value!r:.80}. Give each name one number."
                )
            self._run.experiment.log(name, float(number) if math.isfinite(number) else None)

    def history(self, log: LogName = "metrics") -> list[dict[str, Any]]:
        """The lines of that .jsonl file so far, from before a resume too."""
        return self._run.log.read(log)

    def notice(self, text: str) -> None:
        """Prints a note above the progress bar, even in a quiet run."""
        self._run.console.notice(f"{self._run.label}{text}")

    def stop(self) -> None:
        """Writes a checkpoint, and ends training. With several seeds, once each has been asked."""
        self._run.wants_to_stop = True

    def policy(self, name: str | None = None) -> Any:
        """As `dopa.load_policy` would give it: the policy as it is now, or one that was saved."""
        with tempfile.TemporaryDirectory() as scratch:
            self._check_has_policy()
            folder = self.folder / "policies" / name if name else Path(scratch)
            if not name:
                self._run.saver.write_policy(folder)
            create_agent = self._run.settings.create_agent_fn
            return dopa.load_policy(folder, seed=self.seed, create_agent_fn=create_agent)

    def save_policy(self, name: str) -> None:
        """Writes the policy as it is now to `policies/name` in the run's folder."""
        self._check_has_policy()
        self._run.write(lambda: self._run.saver.write_policy(Path("policies", name)))

    def _check_has_policy(self) -> None:
        if self._run.experiment.training.policy is None:
            raise DopaError(
                f"{self._name} asked for the policy, and a plain Python agent has none that "
                "dopa can read. Leave it out of Runner.callbacks."
            )


def create_callbacks(bound: Any) -> dict[str, Callback]:
    """By the names under which checkpoints keep their states."""
    callbacks: dict[str, Callback] = {}
    for each in bound if isinstance(bound, list | tuple) else [bound]:
        callback = each() if isinstance(each, type) and issubclass(each, Callback) else each
        if not isinstance(callback, Callback):
            raise DopaError(
                f"Runner.callbacks holds {each!r:.80}. Make each a subclass of dopa.Callback."
            )
        name = type(callback).__name__
        same = sum(type(other).__name__ == name for other in callbacks.values())
        callbacks[f"{name} {same}" if same else name] = callback
    return callbacks
