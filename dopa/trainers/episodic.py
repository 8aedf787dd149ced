"""The loop for a `Player`, which keeps its state in Python and so is not compiled.

It plays whole episodes: an evaluation or a checkpoint in the middle of one would upset that state.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dopa.envs.actions import checked_action
from dopa.envs.batch import EnvBatch
from dopa.envs.episode_runner import Episode
from dopa.envs.seeds import seed_global_generators
from dopa.errors import DopaError
from dopa.runner.experiment import Experiment
from dopa.runtime.compiler import Compiler
from dopa.runtime.profiler import Profiler
from dopa.trainers.evaluation import Evaluation
from dopa.trainers.rewards import ClipRewards
from dopa.trainers.settings import RunnerSettings
from dopa.types import Player

_FOR_COMPILED_AGENTS = (
    "num_envs",
    "num_seeds",
    "num_workers",
    "num_devices",
    "compute_dtype",
    "replay_memory",
    "overlap_updates",
    "reward_transforms",
    "curriculum",
    "initial_policy",
)


class EpisodeLoop:
    def __init__(
        self,
        settings: RunnerSettings,
        compiler: Compiler,
        player: Player,
        envs: EnvBatch,
        eval_envs: EnvBatch | None,
    ) -> None:
        for name in _FOR_COMPILED_AGENTS:
            settings.refuse(name, unless="the agent is compiled, which a plain Python one is not")
        if type(envs) is not EnvBatch:
            raise DopaError(
                "A plain Python agent plays one environment, in Python. Return a gymnasium.Env "
                "that is neither a vector nor a JAX environment."
            )
        self._settings, self._player = settings, player
        self._envs, self._eval_envs = envs, eval_envs
        self._reward_range = ClipRewards(envs.spec).bounds if settings.clip_rewards else None
        lack = player.cannot_resume
        self.notices = [f"This run cannot be resumed if it is stopped. {lack}"] if lack else []
        for batch in filter(None, [envs, eval_envs]):
            batch.lanes[0].convert = functools.partial(checked_action, batch.spec.action_space)

    def create_experiments(
        self, is_resuming: bool, notice: Callable[[str], None], profiler: Profiler
    ) -> list[Experiment]:
        if is_resuming and self._player.cannot_resume:
            raise DopaError(
                "This run cannot be resumed, since its agent would start from nothing. "
                f"{self._player.cannot_resume} Then start again in another --base_dir."
            )
        play = functools.partial(_play, self._player, self._settings.seed, self._reward_range)
        evaluation = _EpisodeEvaluation(play, self._eval_envs) if self._eval_envs else None
        training: Any = _EpisodeTraining(profiler.timed("playing", play), self._player, self._envs)
        return [Experiment(self._settings, training, evaluation, profiler)]


class _EpisodeTraining:
    """Has what an `Experiment` uses of `Training`."""

    is_between_rollouts, policy, totals, seconds_shared = True, None, None, 0.0

    def __init__(self, play: Any, player: Player, envs: EnvBatch) -> None:
        self._play, self._player, self._envs = play, player, envs

    @property
    def steps(self) -> int:
        return self._envs.steps

    @property
    def state(self) -> dict[str, Any]:
        return {"steps": np.array(self.steps, np.int32)}

    def advance(self) -> list[tuple[int, Episode]]:
        (episode,) = self._play(self._envs, True).values()
        return [(self.steps, episode)]

    def longest_awaited_episode(self) -> int:
        return 0  # `advance` returns only at an episode's end

    def check_finite(self) -> None:
        """The environments check every reward and action, and there is no loss to see."""

    def take_metrics(self) -> dict[str, Any]:
        return {}

    def get_progress(self) -> dict[str, Any]:
        return {"player": self._player.get_state(), "envs": self._envs.get_state()}

    def restore(self, state: Any, progress: dict[str, Any], restore_environments: bool) -> int:
        self._player.set_state(progress["player"])
        return self._envs.set_state(progress["envs"], restore_environments)


class _EpisodeEvaluation(Evaluation):
    def __init__(self, play: Any, envs: EnvBatch) -> None:
        super().__init__(play, None, envs, seed=0)
        self._play = play

    def _move(self, policy: Any) -> dict[int, Episode]:
        return self._play(self._envs, training=False)


def _play(
    player: Player,
    seed: int,
    reward_range: tuple[float, float] | None,
    envs: EnvBatch,
    training: bool,
) -> dict[int, Episode]:
    # An agent that draws from np.random then repeats its episodes after a resume too.
    seed_global_generators(seed, 2 * envs.steps + training)
    (lane,) = envs.lanes
    if lane.row.is_last:
        envs.advance([None])
    while True:
        row = lane.row
        if reward_range:
            row = row._replace(reward=np.clip(row.reward, *reward_range))
        action = player.respond(row, training=training)
        if row.is_last:
            return {0: lane.episode}
        envs.advance([action])
