"""Ready-made callbacks, written as a user would."""

import tempfile
from typing import Any, Literal

import dopa
from dopa.config.parameters import Count, configurable
from dopa.datasets.dataset import copy_to_minari
from dopa.datasets.minari_datasets import check_can_write
from dopa.envs.seeds import seed_from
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


@configurable
class WriteMinariDataset(Callback):
    """When the run has finished, writes the experience in its replay as a Minari dataset.

    Args:
        name: Such as 'minari:my/data-v0'. With several seeds, it needs a `{seed}` in it.
        episodes: Writes this many of each iteration's policy instead. That needs no replay.
    """

    def __init__(self, name: str | None = None, episodes: Count | None = None) -> None:
        if name is None:
            raise DopaError(
                "WriteMinariDataset needs a name. Bind one such as 'minari:my/data-v0'."
            )
        self._name, self._episodes = name, episodes

    def on_start(self, run: Run) -> None:
        settings = run.hyperparameters
        if settings["Runner.num_seeds"] > 1 and "{seed}" not in self._name:
            raise DopaError("Each seed writes a dataset, so put {seed} in WriteMinariDataset.name.")
        has_replay = any(name.endswith("ReplayBuffer.max_capacity") for name in settings)
        if not (self._episodes or (has_replay and not settings["Runner.num_actors"])):
            raise DopaError(
                "This run keeps no replay of whole episodes for WriteMinariDataset to write. Bind "
                "WriteMinariDataset.episodes to record its policies instead."
            )
        check_can_write(self._name_for(run), run.policy().spec.observation_space)

    def on_iteration(self, run: Run, metrics: dict[str, Any]) -> None:
        if self._episodes:
            run.save_policy(f"iteration_{metrics['iteration']}")
            run.state.setdefault("iterations", []).append(metrics["iteration"])

    def on_end(self, run: Run) -> None:
        if not run.is_finished:
            return
        with tempfile.TemporaryDirectory() as scratch:
            names = [f"{scratch}/{number}.npz" for number in run.state.get("iterations", ())]
            for name, number in zip(names, run.state.get("iterations", ()), strict=True):
                policy = run.policy(f"iteration_{number}")
                with policy.create_environment() as env:
                    seed = seed_from(run.seed, number)
                    dopa.record_episodes(name, env, policy, episodes=self._episodes or 1, seed=seed)
            copy_to_minari(names or [str(run.folder)], self._name_for(run))

    def _name_for(self, run: Run) -> str:
        return self._name.replace("{seed}", str(run.seed))
