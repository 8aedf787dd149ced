"""Short runs of `python -m dopa.train`, and what can be learned from watching them."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from dopa import files
from dopa.checkpoint.policy_folder import read_policy
from dopa.diagnosis.sight import SHARING_THE_CARD
from dopa.errors import DopaError

# Of an update's length. Rounding moves a few of a ReLU network's units across 0, which comes to a
# fraction of this; a wrong kernel comes to about 1.
UPDATE_TOLERANCE = 0.05
_LAST_LINES = 15


class Trial:
    """It starts at once, and is killed at the end of its `with` block or past its deadline.

    Args:
        deadline: By `time.monotonic`.
        variables: For its environment.
    """

    def __init__(
        self,
        folder: Path,
        gin_file: str,
        bindings: Sequence[str],
        deadline: float,
        **variables: str,
    ) -> None:
        self.folder, self._gin_file, self._deadline = folder, gin_file, deadline
        self.log = folder.with_name(f"{folder.name}.log")
        flags = f"--base_dir={folder}", f"--gin_files={gin_file}", "--gin_bindings", *bindings
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "dopa.train", *flags],
                stdout=log,
                stderr=log,
                env=os.environ | SHARING_THE_CARD | variables,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self._process.kill()
        self._process.wait()

    def iterations(self) -> list[dict[str, Any]]:
        path = self.folder / "metrics.jsonl"
        whole_lines = files.json_lines(path.read_bytes()) if path.exists() else []
        return [json.loads(line) for line in whole_lines]

    def is_running(self) -> bool:
        """Waits a moment. Raises if the run has failed or is late."""
        time.sleep(0.05)
        status = self._process.poll()
        if status or (status is None and time.monotonic() > self._deadline):
            ending = f"ended with status {status}" if status else "took too long"
            said = self.log.read_text(errors="replace").splitlines()[-_LAST_LINES:]
            raise DopaError("\n    ".join([f"A trial of {self._gin_file} {ending}:", *said]))
        return status is None

    def finish(self) -> Path:
        while self.is_running():
            pass
        return self.folder

    def steps_per_second(self, seconds: float) -> float:
        """Over iterations that begin from now on, and after the first update has compiled."""
        while self.is_running() and not any(each["updates"] for each in self.iterations()):
            pass
        first, until = len(self.iterations()), time.monotonic() + seconds
        while self.is_running() and (
            time.monotonic() < until or len(self.iterations()) < first + 2
        ):
            pass
        timed = self.iterations()[first:]
        steps = np.diff([each["env_steps"] for each in timed])
        speeds = [each["train_steps_per_second"] for each in timed[1:]]
        return float(steps.sum() / (steps / speeds).sum())


def update_trial(
    folder: Path,
    gin_file: str,
    agent: str,
    bindings: Sequence[str],
    deadline: float,
    **variables: str,
) -> Trial:
    """Two iterations without TF32, by plain gradient descent: Adam would hide a gradient's size."""
    bindings = [
        *bindings,
        f"{agent}.optimizer = @optax.sgd()",
        "optax.sgd.learning_rate = 0.01",
        "Runner.num_iterations = 2",
        "Runner.evaluation_steps = 0",
        "Checkpointer.keep_policy_every = 1",
    ]
    variables["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"
    return Trial(folder, gin_file, bindings, deadline, **variables)


def update_difference(trial: Trial, reference: Trial) -> float:
    """Between their second iterations' updates, as a share of the reference's, at its worst."""
    found, expected = (_second_update(each.finish()) for each in (trial, reference))
    return max(
        float(np.linalg.norm(found[name] - update) / (np.linalg.norm(update) or 1))
        for name, update in expected.items()
    )


def _second_update(run: Path) -> dict[str, np.ndarray]:
    before, after = (read_policy(run / "policies" / f"iteration_{n}").weights for n in (0, 1))
    update = {name: after[name] - before[name] for name in after if name.startswith("params")}
    if not any(each.any() for each in update.values()):
        raise DopaError(f"The update in {run.name} changed no weight.")
    return update
