"""Ready-made callbacks, written as a user would."""

from typing import Any, Literal

from dopa.config.parameters import Count, configurable
from dopa.errors import DopaError, did_you_mean
from dopa.runner.callback import Callback, Run


@configurable
class EarlyStopping(Callback):
    """Stops once a metric is good enough, or no longer improves. The run then stays stopped.

    Args:
        metric: A name in metrics.jsonl. Iterations in which it has no value are passed over.
        target: Stops when the metric reaches this.
        patience: Stops after this many iterations without a new best.
        better: Which way is good.
    """

    def __init__(
        self,
        metric: str = "eval_average_return",
        target: float | None = None,
        patience: Count | None = None,
        better: Literal["higher", "lower"] = "higher",
    ) -> None:
        if target is None and patience is None:
            raise DopaError("EarlyStopping needs a rule. Bind its target, its patience, or both.")
        self._metric, self._target, self._patience = metric, target, patience
        self._sign = 1 if better == "higher" else -1

    def on_start(self, run: Run) -> None:
        if run.state.get("watching") != (watching := [self._metric, self._sign]):
            run.state.clear()
            run.state["watching"] = watching
        self._stop_if_due(run)

    def on_iteration(self, run: Run, metrics: dict[str, Any]) -> None:
        if (value := metrics.get(self._metric)) is None:
            if "best" not in run.state:
                hint = did_you_mean(self._metric, metrics.keys() - {self._metric})
                run.notice(f"EarlyStopping has had no value of {self._metric!r} so far.{hint}")
            return
        score, state = self._sign * value, run.state
        if "best" not in state or score > state["best"]:
            state.update(best=score, since=0)
        else:
            state["since"] += 1
        self._stop_if_due(run)

    def _stop_if_due(self, run: Run) -> None:
        if "best" not in (state := run.state):
            return
        if self._target is not None and state["best"] >= self._sign * self._target:
            run.notice(f"EarlyStopping: {self._metric} has reached {self._target:g}.")
            run.stop()
        elif self._patience is not None and state["since"] >= self._patience:
            run.notice(f"EarlyStopping: no better {self._metric} in {self._patience} iterations.")
            run.stop()


@configurable
class EvaluationVideos(Callback):
    """Films an episode of the policy, as `videos/iteration_N.mp4` in the run's folder.

    Args:
        period: Iterations between videos.
    """

    def __init__(self, period: Count = 1, suffix: Literal[".mp4", ".gif"] = ".mp4") -> None:
        self._period, self._suffix = period, suffix

    def on_start(self, run: Run) -> None:
        from dopa.video.pictures import picture_taker  # slow to import

        with run.policy().create_environment() as env:
            picture_taker(env)  # what cannot be filmed is refused now

    def on_iteration(self, run: Run, metrics: dict[str, Any]) -> None:
        if (metrics["iteration"] + 1) % self._period == 0:
            (folder := run.folder / "videos").mkdir(exist_ok=True)
            run.policy().evaluate(
                1, video=folder / f"iteration_{metrics['iteration']}{self._suffix}"
            )
