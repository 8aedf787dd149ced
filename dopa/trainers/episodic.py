"""Training a `Player`, which keeps its state in Python and so is not compiled.

It plays whole episodes: an evaluation or a checkpoint in the middle of one would upset that state.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from dopa.envs.batch import EnvBatch
from dopa.envs.episode_runner import Episode
from dopa.envs.seeds import seed_global_generators
from dopa.runtime.profiler import Profiler
from dopa.trainers.curriculum import CurriculumState
from dopa.trainers.evaluation import SteppedEvaluator
from dopa.trainers.protocols import Ended, Progress
from dopa.trainers.step_rewards import StepRewards
from dopa.types import Array, Player, Policy, Step, Tree


class EpisodePlayer:
    """A player and its one environment, of either phase."""

    def __init__(
        self, player: Player, envs: EnvBatch, seed: int, reward_range: tuple[float, float] | None
    ) -> None:
        self.player, self.envs, self._seed, self._reward_range = player, envs, seed, reward_range
        envs.runners[0].take_own_actions()

    def play(
        self, training: bool, transform: Callable[[Step, Any, Step], Array] | None = None
    ) -> Episode:
        """`transform` gives the reward for a transition, clipping included."""
        # An agent that draws from np.random then repeats its episodes after a resume too.
        seed_global_generators(self._seed, 2 * self.envs.steps + training)
        (runner,) = self.envs.runners
        if runner.timestep.is_last:
            self.envs.advance([None])
        timestep, reward = runner.timestep, runner.timestep.reward
        while True:
            action = self.player.respond(timestep._replace(reward=reward), training=training)
            if timestep.is_last:
                return runner.episode
            self.envs.advance([action])
            before, timestep, reward = timestep, runner.timestep, runner.timestep.reward
            if transform:
                reward = transform(before, action, timestep)
            elif self._reward_range:
                reward = np.clip(reward, *self._reward_range)


class EpisodicTrainer:
    """A `Trainer`."""

    is_between_rollouts, policy = True, None

    def __init__(
        self,
        player: EpisodePlayer,
        rewards: StepRewards | None,
        curriculum: CurriculumState | None,
        profiler: Profiler,
    ) -> None:
        self._player, self._envs = player.player, player.envs
        self._rewards, self._curriculum = rewards, curriculum
        self._play = profiler.timed("playing", player.play)

    @property
    def steps(self) -> int:
        return self._envs.steps

    @property
    def state(self) -> dict[str, Tree]:
        rewards = {"rewards": self._rewards.states} if self._rewards else {}
        return {"steps": np.array(self.steps, np.int32)} | rewards

    def advance(self) -> Ended:
        episode = self._play(True, self._transform if self._rewards else None)
        if self._curriculum:
            self._curriculum.record_and_choose({0: episode})
        return [(self.steps, episode)]

    def count_updates(self) -> int:
        return 0  # they are the player's own affair

    def longest_awaited_episode(self) -> int:
        return 0  # `advance` returns only at an episode's end

    def check_finite(self) -> None:
        """The environments check every reward and action, and there is no loss to see."""
        if self._rewards:
            self._rewards.check_finite()

    def take_metrics(self) -> dict[str, Any]:
        rewards = self._rewards.take_metrics() if self._rewards else {}
        return rewards | (self._curriculum.metrics() if self._curriculum else {})

    def get_progress(self) -> Progress:
        return {
            "player": self._player.get_state(),
            "envs": self._envs.get_state(),
            "totals": self._rewards and self._rewards.get_totals(),
            "course": self._curriculum and self._curriculum.get_state(),
        }

    def restore(self, state: Tree, progress: Progress, restore_environments: bool) -> int:
        self._player.set_state(progress["player"])
        if self._rewards:
            self._rewards.restore(state["rewards"], progress.get("totals"))
        if self._curriculum:
            self._curriculum.set_state(progress.get("course"))
        return self._envs.set_state(progress["envs"], restore_environments)

    def _transform(self, before: Step, action: Any, after: Step) -> Array:
        assert self._rewards
        return self._rewards.transform(before, action, after, self.steps)


class EpisodicEvaluator(SteppedEvaluator):
    def __init__(self, player: EpisodePlayer) -> None:
        super().__init__(lambda *_: (None, None), None, player.envs, seed=0)
        self._player = player

    def _move(self, policy: Policy | None) -> dict[int, Episode]:
        return {0: self._player.play(training=False)}
