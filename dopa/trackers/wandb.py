"""Weights & Biases."""

import uuid
from typing import Any, Literal

import numpy as np

from dopa.config.parameters import configurable
from dopa.errors import DopaError, require_extra
from dopa.runner.callback import Run
from dopa.trackers.tracker import Connection, Outcome, Point, Tracker


@configurable
class WandbLogger(Tracker):
    """Sends the settings and the metrics to Weights & Biases, as one run for each seed.

    What is not bound here follows W&B's own variables and files, such as `WANDB_PROJECT`.

    Args:
        run_name: By default the agent, the environment and the seed.
    """

    name = "wandb"

    def __init__(
        self,
        project: str | None = None,
        entity: str | None = None,
        group: str | None = None,
        run_name: str | None = None,
        tags: tuple[str, ...] = (),
        mode: Literal["online", "offline"] | None = None,
    ) -> None:
        require_extra("wandb", "WandbLogger", "wandb", "wandb")
        super().__init__()
        self._run_name, self._mode = run_name, mode
        self._settings: Any = {"project": project, "entity": entity, "group": group, "tags": tags}

    def connect(self, run: Run, earlier_id: str | None) -> Connection:
        import wandb

        is_online = (self._mode or wandb.setup().settings.mode) in ("online", "shared")
        if is_online and not (wandb.run or wandb.login(prompt=False)):  # no thread may prompt
            raise DopaError("There is no API key. Run `wandb login`, or set WANDB_API_KEY.")
        started = wandb.init(
            id=earlier_id or uuid.uuid4().hex[:16],
            resume="allow" if is_online else None,
            name=self._run_name or f"{run.title}, seed {run.seed}",
            config=run.hyperparameters,
            allow_val_change=True,
            dir=run.folder,
            mode=self._mode,
            reinit="create_new",
            settings=wandb.Settings(console="off", silent=True, save_code=False),
            **self._settings,
        )
        started.define_metric("*", step_metric="env_steps")
        return _WandbRun(started)


class _WandbRun:
    def __init__(self, run: Any) -> None:
        self._run, self.id = run, run.id

    def send(self, points: list[Point]) -> None:
        for number, env_steps, metrics in points:
            row = {
                name: _histogram(**x) if isinstance(x, dict) else x for name, x in metrics.items()
            }
            # W&B's own step must rise with every row, and two may be at the same `env_steps`.
            self._run.log(row | {"env_steps": env_steps}, step=number, commit=True)

    def close(self, outcome: Outcome) -> None:
        self._run.finish(exit_code=int(outcome == "failed"))


def _histogram(low: float, high: float, counts: list[int]) -> Any:
    import wandb

    edges = np.linspace(low, high, len(counts) + 1)
    return wandb.Histogram(np_histogram=(np.array(counts), edges))
