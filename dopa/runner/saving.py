"""Putting an experiment into its run's checkpoints and policy folders, and getting it back."""

import contextlib
import dataclasses
import time
from pathlib import Path
from typing import Any

from dopa.checkpoint import plain_data
from dopa.checkpoint.policy_folder import write_policy
from dopa.checkpoint.store import Checkpoint, CheckpointStore
from dopa.config.operative import OperativeConfig
from dopa.config.parameters import Count, NonNegative, configurable
from dopa.envs.spec_json import spec_to_json
from dopa.errors import DopaError, StateLostError
from dopa.metrics.run_log import RunLog
from dopa.runner.experiment import Experiment
from dopa.types import EnvSpec


@configurable
@dataclasses.dataclass(frozen=True, kw_only=True)
class Checkpointer:
    """When to save, and what to keep.

    Attributes:
        interval_seconds: The time from the end of one checkpoint to the start of the next.
        keep_last: How many checkpoints to keep.
        keep_policy_every: Keeps the policy of every Kth iteration, in `policies/iteration_N`.
        keep_best_policy: Keeps the policy of the best iteration in `policies/best`, judged by the
            evaluation return, or by the training return where there is no evaluation.
    """

    interval_seconds: NonNegative = 300.0
    keep_last: Count = 3
    keep_policy_every: Count | None = None
    keep_best_policy: bool = False


class Saver:
    def __init__(
        self,
        experiment: Experiment,
        store: CheckpointStore,
        rules: Checkpointer,
        spec: EnvSpec,
        config: OperativeConfig,
    ) -> None:
        self._experiment, self._store, self._rules = experiment, store, rules
        self._spec, self._config = spec, config
        self._best_score: float | None = None
        plain_data.pack(experiment.get_progress())  # what cannot be saved is refused at the start
        self.due_at = time.monotonic() + rules.interval_seconds

    def save(self, log: RunLog) -> None:
        while True:
            with contextlib.suppress(StateLostError):  # the next attempt finds its replacement
                return self._save(log)

    def _save(self, log: RunLog) -> None:
        experiment = self._experiment
        progress = experiment.get_progress()
        summary = {
            "iterations": experiment.tally.iteration,
            "env_steps": experiment.training.steps,
            "best_score": self._best_score,
            **log.commit(),
            "spec": spec_to_json(self._spec),
            "config": dataclasses.asdict(self._config),
        }
        with self._store.writing(experiment.training.state, progress, summary):
            self.write_policy(Path("policy"))
        self._store.tidy(self._rules.keep_last)
        self.due_at = time.monotonic() + self._rules.interval_seconds

    def restore(self, checkpoint: Checkpoint) -> int:
        """Returns how many episodes had to be cut short."""
        try:
            for name, value in spec_to_json(self._spec).items():
                if (stored := checkpoint.summary["spec"].get(name)) != value:
                    raise DopaError(f"{name} is {stored!s:.150} there, but {value!s:.150} here")
            state, progress = self._store.restore(checkpoint, self._experiment.training.state)
            earlier = OperativeConfig(**checkpoint.summary["config"]).value_of(
                "Runner.training_steps"
            )
            cut_short = self._experiment.restore(state, progress, int(earlier or 0))
        except StateLostError:
            raise
        except DopaError as error:
            raise DopaError(
                f"Checkpoint {checkpoint.number} does not fit this run: {error.message}. Go back "
                "to the earlier settings and code, or choose another --base_dir; "
                "Runner.initial_policy can carry the weights over."
            ) from None
        self._best_score = checkpoint.summary["best_score"]
        return cut_short

    def keep_policies(self, record: dict[str, Any]) -> None:
        """After each iteration, so that what is kept does not depend on the clock."""
        period, iteration = self._rules.keep_policy_every, record["iteration"]
        if period and (iteration + 1) % period == 0:
            self.write_policy(Path("policies", f"iteration_{iteration}"))
        score = record[
            "eval_average_return" if self._experiment.evaluation else "train_average_return"
        ]
        is_best = score is not None and (self._best_score is None or score > self._best_score)
        if self._rules.keep_best_policy and is_best:
            self.write_policy(Path("policies", "best"))
            self._best_score = score

    def write_policy(self, path: Path) -> bool:
        """A relative path is in the run's folder. False for a plain agent, which has none."""
        if (policy := self._experiment.training.policy) is not None:
            write_policy(self._store.folder.parent / path, policy, self._spec, self._config)
        return policy is not None
