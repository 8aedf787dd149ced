"""Playing one environment, episode after episode, in a way that can be rebuilt after a restart."""

import collections
import functools
import math
from collections.abc import Mapping
from concurrent import futures
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from dopa.envs import interface, stateful
from dopa.envs.actions import (
    action_converter,
    check_can_mask,
    checked_action,
    find_action_mask,
    read_action_mask,
)
from dopa.envs.info import read_info, stored_info
from dopa.envs.observations import ObservationReader, map_arrays
from dopa.envs.seeds import seed_from
from dopa.envs.text import with_text_as_words
from dopa.errors import DopaError
from dopa.types import Start, Step, make_step

_ZERO, _ONE = np.float32(0), np.float32(1)
_LARGEST_REWARD = float(np.finfo(np.float32).max)


class _ScoreAndLength(NamedTuple):
    score: float  # the sum of the environment's own rewards
    length: int


class Episode(_ScoreAndLength):
    """It unpacks, and is stored, as that pair."""

    info: Mapping[str, float] = {}  # what is logged from its last step's

    def with_info(self, info: Mapping[str, Any]) -> "Episode":
        if info:
            self.info = {key: float(value) for key, value in info.items()}
        return self


class EpisodeRunner:
    """Resets after each episode's last timestep. Episode n is seeded by (`seed_words`, n)."""

    def __init__(
        self,
        env: gymnasium.Env,
        seed_words: tuple[int, ...],
        max_steps_per_episode: int | None,
        use_action_mask: bool,
        max_words: int,
        info_keys: tuple[str, ...] = (),
        blank_info: dict[str, np.ndarray] | None = None,
    ) -> None:
        self.env = env
        self._info_keys, self._blank_info = info_keys, blank_info
        self._last_info: dict[str, Any] = {}
        self._seed_words = seed_words
        self._limit = self._max_steps = max_steps_per_episode or math.inf
        self.observation_space = with_text_as_words(env.observation_space, max_words)
        self._reader = ObservationReader(self.observation_space)
        self.convert = action_converter(env.action_space)
        self._stateful = stateful.find(env)
        self._is_masked = None if use_action_mask else False  # None until the first reset shows
        self._episodes_started = 0
        self._actions: list[np.ndarray] = []
        self._score, self._length = 0.0, 0
        self._start = Start()
        self._coming: list[Step] = []  # the rest of a lead-in, and the agent's first timestep
        self.timestep = self.start_episode()

    @property
    def episode(self) -> Episode:
        return Episode(self._score, self._length).with_info(self._last_info)

    @property
    def is_over(self) -> bool:
        return self.timestep.is_last and not self._coming

    def advance(self, action: np.ndarray) -> None:
        if self._coming:
            self.timestep = self._coming.pop(0)
        else:
            self.timestep = self.start_episode() if self.timestep.is_last else self._step(action)

    def take_own_actions(self) -> None:
        """From now on, actions come in the environment's own form, not in an agent's."""
        self.convert = functools.partial(checked_action, self.env.action_space)

    def set_start(self, start: Start) -> None:
        """For the episodes from now on, one that is at its first timestep included."""
        self._start, self._limit = start, min(self._max_steps, start.max_steps or math.inf)
        if self.timestep.is_first:
            self._start_again()

    def get_state(self) -> dict[str, Any]:
        return {
            "episodes_started": self._episodes_started,
            "episode": tuple(self.episode),
            "rows": [tuple(timestep) for timestep in (self.timestep, *self._coming)],
            "actions": np.array(self._actions),
            "environment": self._stateful.get_state() if self._stateful else None,
        }

    def set_state(self, state: dict[str, Any], restore_environment: bool) -> bool:
        """Returns False if the episode in progress had to be cut short."""
        timesteps, episode = (
            [make_step(*timestep) for timestep in state["rows"]],
            Episode(*state["episode"]),
        )
        is_restored = restore_environment and self._rebuild(state, timesteps[-1], episode)
        self._episodes_started, (self._score, self._length) = state["episodes_started"], episode
        if is_restored or timesteps[-1].is_last:
            self.timestep, *self._coming = timesteps
        elif timesteps[0].is_first:  # nothing has happened in it yet
            self._start_again()
        else:
            self.timestep, self._coming = timesteps[0]._replace(is_last=True), []
            return False
        return True

    def start_episode(self) -> Step:
        observation, info = self._reset(self._episodes_started)
        self._episodes_started += 1
        self._actions, self._score, self._length = [], 0.0, 0
        if self._is_masked is None:
            self._is_masked = find_action_mask(observation, info) is not None
            if self._is_masked:
                check_can_mask(self.env.action_space)
        seen = collections.deque([self._watch(observation, info)], self._start.lead_in + 1)
        for action in self._start.actions:
            observation, _, terminated, truncated, info = interface.step(self.env, action)
            if terminated or truncated:
                raise DopaError(
                    "The episode ended on the way to its start point. Make the environment repeat "
                    "itself, given the same seed and actions."
                )
            seen.append(self._watch(observation, info))
        seen[-1] = seen[-1]._replace(is_last=False)
        first, *self._coming = seen
        return first._replace(is_first=True)

    def close(self) -> None:
        self.env.close()

    def _start_again(self) -> None:
        self._episodes_started -= 1
        self.timestep = self.start_episode()

    def _reset(self, episode_number: int) -> tuple[Any, dict[str, Any]]:
        seed = self._start.seed
        seed = seed_from(*self._seed_words, episode_number) if seed is None else seed
        return interface.reset(self.env, seed, self._start.options)

    def _watch(self, observation: Any, info: dict[str, Any]) -> Step:
        """A timestep whose action is ignored."""
        mask = self._read_mask(observation, info, is_last=False) if self._is_masked else None
        return make_step(
            self._reader.read(observation), _ZERO, _ONE, False, True, mask, self._blank_info
        )

    def _step(self, action: np.ndarray) -> Step:
        result = interface.step(self.env, self.convert(action))
        observation, reward, terminated, truncated, info = result
        reward = read_reward(reward)
        if not self._stateful:
            self._actions.append(action)
        self._score += reward
        self._length += 1
        is_life_lost = "life_lost" in info and interface.read_flag(info["life_lost"], "life_lost")
        is_cut = self._length >= self._limit or (is_life_lost and self._start.one_life)
        is_last = bool(terminated or truncated or is_cut)
        if is_last:
            self._last_info = read_info(info, self._info_keys)
        return make_step(
            self._reader.read(observation),
            np.float32(reward),
            _ZERO if terminated or is_life_lost else _ONE,
            False,
            is_last,
            self._read_mask(observation, info, is_last) if self._is_masked else None,
            self._blank_info and stored_info(info, self._blank_info, np),
        )

    def _read_mask(self, observation: Any, info: dict[str, Any], is_last: bool) -> Any:
        return read_action_mask(find_action_mask(observation, info), self.env.action_space, is_last)

    def _rebuild(self, state: dict[str, Any], timestep: Step, episode: Episode) -> bool:
        if self._stateful and state["environment"] is not None:
            elapsed = len(self._start.actions) + episode.length
            return stateful.restore(self.env, state["environment"], elapsed)
        if timestep.is_last:
            return True
        self._episodes_started = state["episodes_started"] - 1
        rebuilt = [self.start_episode(), *self._coming][-1]
        for action in state["actions"]:
            if rebuilt.is_last:
                return False
            rebuilt = self._step(action)
        differences: list[bool] = [self.episode != episode]
        map_arrays(
            lambda new, old: differences.append(not np.array_equal(new, old)), rebuilt, timestep
        )
        return not any(differences)


class ResetAheadRunner(EpisodeRunner):
    """Two instances take turns: while one plays, a thread resets the other for the next episode."""

    def __init__(self, spare: gymnasium.Env, env: gymnasium.Env, *arguments: Any) -> None:
        if not env.metadata.get("thread_safe", True):
            raise DopaError(
                f"{interface.name_of(env)} cannot reset on another thread. Leave "
                "Runner.reset_ahead unbound."
            )
        self.spare, self._thread = spare, futures.ThreadPoolExecutor(1)
        self._ahead: tuple[int, futures.Future[tuple[Any, dict[str, Any]]]] | None = None
        super().__init__(env, *arguments)

    def close(self) -> None:
        self._thread.shutdown()
        self.spare.close()
        super().close()

    def _reset(self, episode_number: int) -> tuple[Any, dict[str, Any]]:
        if self._ahead and self._ahead[0] == episode_number:
            result = self._ahead[1].result()
            self.env, self.spare = self.spare, self.env
            self._stateful = stateful.find(self.env)
        else:
            result = super()._reset(episode_number)
        seed = seed_from(*self._seed_words, episode_number + 1)
        self._ahead = episode_number + 1, self._thread.submit(interface.reset, self.spare, seed)
        return result


def read_reward(reward: Any) -> float:
    try:
        value = float(reward.item() if isinstance(reward, np.ndarray) else reward)
    except (TypeError, ValueError):
        value = math.nan
    if not abs(value) <= _LARGEST_REWARD:
        raise DopaError(
            f"The reward is {reward!s:.80}. Make the environment return a finite number."
        )
    return value
