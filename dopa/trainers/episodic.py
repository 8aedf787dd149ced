"""Training a `Player`, which keeps its state in Python and so is not compiled.

It plays whole episodes: an evaluation or a checkpoint in the middle of one would upset that state.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dopa.envs.batch import EnvBatch
from dopa.envs.episode_runner import Episode
from dopa.envs.seeds import seed_global_generators
from dopa.runtime.compiler import Compiler
from dopa.runtime.keys import Stream, key_index
from dopa.runtime.profiler import Profiler
from dopa.runtime.totals import MetricTotals, Window
from dopa.trainers.base import TrainerBase
from dopa.trainers.curriculum import CurriculumState
from dopa.trainers.evaluation import SteppedEvaluator
from dopa.trainers.protocols import Ended, Progress
from dopa.trainers.step_rewards import StepRewards, Transition
from dopa.types import Array, Player, Policy, Tree


class EpisodePlayer:
    """A player and its one environment, of either phase."""

    def __init__(
        self, player: Player, envs: EnvBatch, seed: int, reward_range: tuple[float, float] | None
    ) -> None:
        self.player, self.envs, self.seed, self._reward_range = player, envs, seed, reward_range
        envs.runners[0].take_own_actions()

    def play(
        self, training: bool, transform: Callable[[Transition], Array] | None = None
    ) -> Episode:
        """`transform` gives the reward for a transition, clipping included."""
        # An agent that draws from np.random then repeats its episodes after a resume too.
        seed_global_generators(self.seed, 2 * self.envs.steps + training)
        (runner,) = self.envs.runners
        if (ending := runner.timestep).is_last:
            self.envs.advance([None])
            if transform:  # the jump to a new episode is how a transform learns that one ended
                transform((ending, None, runner.timestep))
        timestep, reward = runner.timestep, runner.timestep.reward
        while True:
            action = self.player.respond(timestep._replace(reward=reward), training=training)
            if timestep.is_last:
                return runner.episode
            self.envs.advance([action])
            before, timestep, reward = timestep, runner.timestep, runner.timestep.reward
            if transform:
                reward = transform((before, action, timestep))
            elif self._reward_range:
                reward = np.clip(reward, *self._reward_range)


class EpisodicTrainer(TrainerBase):
    policy = None

    def __init__(
        self,
        player: EpisodePlayer,
        rewards: StepRewards | None,
        compiler: Compiler,
        curriculum: CurriculumState | None,
        profiler: Profiler,
    ) -> None:
        super().__init__(rewards.metrics if rewards else MetricTotals(), compiler, curriculum)
        self._player, self._envs, self._seed = player.player, player.envs, player.seed
        self._rewards, self._play = rewards, profiler.timed("playing", player.play)
        self._reward_states = rewards and rewards.init(key_index(self._seed, Stream.INIT))
        self._reset_totals()

    @property
    def steps(self) -> int:
        return self._envs.steps

    @property
    def state(self) -> dict[str, Tree]:
        return {"steps": np.array(self.steps % 2**31, np.int32), "rewards": self._reward_states}

    def advance(self) -> Ended:
        episode = self._play(True, self._transform if self._rewards else None)
        if self._curriculum:
            self._curriculum.record_and_choose({0: episode})
        return [(self.steps, episode)]

    def take_metrics(self, windows: Sequence[Window] = tuple(Window)) -> dict[str, Any]:
        """Updates are the player's own affair."""
        return {name: x for name, x in super().take_metrics(windows).items() if name != "updates"}

    def get_progress(self) -> Progress:
        own = {"player": self._player.get_state(), "envs": self._envs.get_state()}
        return super().get_progress() | own

    def restore(self, state: Tree, progress: Progress, restore_environments: bool) -> int:
        self._player.set_state(progress["player"])
        self._reward_states = state["rewards"]
        self._restore_progress(progress)
        return self._envs.set_state(progress["envs"], restore_environments)

    def _transform(self, transition: Transition) -> Array:
        assert self._rewards
        self._reward_states, self.totals, reward = self._rewards.transform(
            self._reward_states, self.totals, transition, self._seed, self.steps
        )
        return reward


class EpisodicEvaluator(SteppedEvaluator):
    def __init__(self, player: EpisodePlayer) -> None:
        super().__init__(lambda *_: (None, None), None, player.envs, seed=0)
        self._player = player

    def _move(self, policy: Policy | None) -> dict[int, Episode]:
        return {0: self._player.play(training=False)}
