"""Callbacks that keep earlier policies. They go by iterations, so never by the clock."""

from typing import Any, Literal

from dopa.config.parameters import configurable
from dopa.errors import did_you_mean
from dopa.runner.callback import Logger, Run


@configurable
class KeepBestPolicy(Logger):
    """Keeps the policy of the best iteration so far, as `policies/name` in the run's folder.

    Args:
        metric: A name in metrics.jsonl. Iterations in which it has no value are passed over.
        better: Which way is good.
    """

    def __init__(
        self,
        metric: str = "eval_average_return",
        better: Literal["higher", "lower"] = "higher",
        name: str = "best",
    ) -> None:
        self._metric, self._sign, self._name = metric, 1 if better == "higher" else -1, name

    def on_start(self, run: Run) -> None:
        if run.state.setdefault("watching", watching := [self._metric, self._sign]) != watching:
            run.state.clear()
            run.state["watching"] = watching

    def on_iteration(self, run: Run, metrics: dict[str, Any]) -> None:
        if self._metric not in metrics and "best" not in run.state:
            hint = did_you_mean(self._metric, metrics)
            run.notice(f"KeepBestPolicy has had no value of {self._metric!r} so far.{hint}")
        if (value := metrics.get(self._metric)) is not None and (
            "best" not in run.state or self._sign * value > run.state["best"]
        ):
            run.save_policy(self._name)
            run.state["best"] = self._sign * value


class KeepEveryPolicy(Logger):
    def __init__(self, period: int) -> None:
        self._period = period

    def on_iteration(self, run: Run, metrics: dict[str, Any]) -> None:
        if (metrics["iteration"] + 1) % self._period == 0:
            run.save_policy(f"iteration_{metrics['iteration']}")
