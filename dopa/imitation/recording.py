"""Playing episodes, and saving them as a demonstration."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from dopa.config.parameters import Count, Seed, check
from dopa.datasets import minari_datasets, recordings
from dopa.datasets.demonstration import Demonstration, RecordedEpisode, describe, write
from dopa.datasets.source import ROOM_FOR_WORDS
from dopa.envs import interface
from dopa.envs.actions import checked_action, find_action_mask
from dopa.envs.episode_runner import read_reward
from dopa.envs.observations import ObservationReader
from dopa.envs.seeds import seed_from
from dopa.envs.several_agents import JointEnv
from dopa.envs.text import with_text_as_words
from dopa.errors import DopaError


def record_episodes(
    path: str | os.PathLike[str],
    env: gymnasium.Env,
    player: Any,
    *,
    episodes: int = 1,
    seed: int = 0,
    max_steps: int | None = None,
) -> list[float]:
    """Saves a new demonstration, and returns its episodes' returns.

    Ctrl-C or an error ends the recording, and all whole steps up to there are still saved.

    Args:
        path: A new .npz file, or 'minari:ID' for a new Minari dataset.
        player: Has `reset(seed)` and `act(observation, action_mask)`, as a loaded policy does.
        max_steps: Cuts each episode short after this many.
    """
    episodes, seed = check("episodes", episodes, Count), check("seed", seed, Seed)
    max_steps = check("max_steps", max_steps, Count | None)
    description, name = describe(interface.check_environment(env)), os.fspath(path)
    if isinstance(env.unwrapped, JointEnv):
        raise DopaError(
            "A recording is of one player, and this game has several. Their experience is in the "
            "replay of an agent that has one, which Runner.dataset reads."
        )
    if is_for_minari := name.startswith(minari_datasets.PREFIX):
        minari_datasets.check_can_write(name, env.observation_space)
    path = Path(name) if is_for_minari else _prepare(name)
    takes: list[tuple[int, list[Any]]] = []
    try:
        for number in range(episodes):
            takes.append((seed_from(seed, number), []))
            for timestep in _play(env, player, takes[-1][0], max_steps):
                takes[-1][1].append(timestep)
    finally:
        recorded = [_to_episode(seed, timesteps) for seed, timesteps in takes if len(timesteps) > 1]
        stored = Demonstration(path, description, recorded)
        if recorded and is_for_minari:
            spec, logged = recordings.spec_of(stored), recordings.episodes_of(stored)
            minari_datasets.write_minari(name, spec, logged, env.spec)
        elif recorded:
            write(stored)
    return [float(episode.rewards.sum()) for episode in recorded]


def _prepare(given: str | os.PathLike[str]) -> Path:
    """Before anyone plays for an hour."""
    path = Path(given).expanduser()
    try:
        if path.exists():
            raise DopaError(f"{path} exists already. Name a new file, or delete that one.")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        path.unlink()
    except OSError as error:
        raise DopaError(f"{path} cannot be written: {error.strerror}. Name another.") from None
    return path


def _play(
    env: gymnasium.Env, player: Any, seed: int, max_steps: int | None
) -> Iterator[tuple[Any, ...]]:
    """Each observation's arrays, with the action, reward and termination that came with it."""
    reader = ObservationReader(with_text_as_words(env.observation_space, ROOM_FOR_WORDS))
    observation, info = interface.reset(env, seed)
    player.reset(seed)
    yield reader.read_arrays(observation), None, None, False
    steps, terminated, truncated = 0, False, False
    while not (terminated or truncated or steps == max_steps):
        chosen = player.act(observation, find_action_mask(observation, info))
        action = checked_action(env.action_space, chosen)
        observation, reward, terminated, truncated, info = interface.step(env, action.copy())
        yield reader.read_arrays(observation), action, read_reward(reward), bool(terminated)
        steps += 1


def _to_episode(seed: int, timesteps: list[tuple[Any, ...]]) -> RecordedEpisode:
    observations, actions, rewards, endings = zip(*timesteps, strict=True)
    fields = [np.array(field) for field in zip(*observations, strict=True)]
    return RecordedEpisode(seed, fields, np.array(actions[1:]), np.array(rewards[1:]), endings[-1])
