"""Putting an experiment into its run's checkpoints and policy folders, and getting it back."""

import contextlib
import dataclasses
import time
from pathlib import Path

from dopa.checkpoint import plain_data
from dopa.checkpoint.policy_folder import write_policy
from dopa.checkpoint.store import Checkpoint, CheckpointStore
from dopa.config.operative import OperativeConfig
from dopa.config.parameters import Count, NonNegative, configurable
from dopa.envs.spec_json import spec_to_json
from dopa.errors import DopaError, StateLostError
from dopa.metrics.run_log import RunLog
from dopa.runner.callback import Callback
from dopa.runner.experiment import Experiment
from dopa.runner.kept_policies import KeepBestPolicy, KeepEveryPolicy
from dopa.types import EnvSpec

_BEST = "Checkpointer.keep_best_policy"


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
        plain_data.pack(experiment.get_progress())  # what cannot be saved is refused at the start
        self.restart_timer()

    def restart_timer(self) -> None:
        self.due_at = time.monotonic() + self._rules.interval_seconds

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
            "best_score": experiment.callback_states.get(_BEST, {}).get("best"),
            **log.commit(),
            "spec": spec_to_json(self._spec),
            "config": dataclasses.asdict(self._config),
        }
        with self._store.writing(experiment.training.state, progress, summary):
            self.write_policy(Path("policy"))
        self._store.tidy(self._rules.keep_last)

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
        if (best := checkpoint.summary["best_score"]) is not None:  # the first kept it only there
            self._experiment.callback_states.setdefault(_BEST, {"best": best})
        return cut_short

    def policy_keepers(self) -> dict[str, Callback]:
        """The callbacks that the rules ask for. A plain Python agent has no policy to keep."""
        rules, keepers = self._rules, dict[str, Callback]()
        if rules.keep_policy_every:
            keepers["Checkpointer.keep_policy_every"] = KeepEveryPolicy(rules.keep_policy_every)
        if rules.keep_best_policy:
            metric = f"{'eval' if self._experiment.evaluation else 'train'}_average_return"
            keepers[_BEST] = KeepBestPolicy(metric, "higher", "best")
        return keepers if keepers and self._experiment.training.policy is not None else {}

    def write_policy(self, path: Path) -> None:
        """A relative path is in the run's folder. A plain Python agent has none."""
        if (policy := self._experiment.training.policy) is not None:
            write_policy(self._store.folder.parent / path, policy, self._spec, self._config)
