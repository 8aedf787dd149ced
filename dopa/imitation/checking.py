"""Loading a demonstration for a run, and proving that it belongs to the run's environment."""

import contextlib
import dataclasses
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from dopa.datasets.demonstration import Demonstration, RecordedEpisode, describe, read
from dopa.envs import interface
from dopa.envs.observations import ObservationReader, array_fields
from dopa.envs.spec_json import space_from_json
from dopa.errors import DopaError
from dopa.types import EnvSpec, Words, array_dtype

_TOLERANCE = 1e-4  # processors and maths libraries round differently
_REMEDY = "Record it in this environment, or use the environment that it was recorded in."


def load_demonstration(
    owner: object, source: str | None, spec: EnvSpec, *, replays: int
) -> Demonstration:
    """Its observations come in the shapes of `spec`.

    Args:
        owner: What has the `demonstration` parameter.
        replays: How often one instance of the environment must repeat each episode.
    """
    if source is None:
        raise DopaError(
            f"{type(owner).__name__}.demonstration is not bound. Name a file that "
            "python -m dopa.record wrote."
        )
    stored = read(source)
    assert spec.create_environment is not None
    with contextlib.closing(spec.create_environment()) as env:
        if isinstance(env, gymnasium.vector.VectorEnv):
            raise DopaError(
                "A demonstration is checked in one environment. Make "
                "Runner.create_environment_fn return a gymnasium.Env, not a vector of them."
            )
        _check_same(stored, describe(env))
        episodes = []
        for number, episode in enumerate(stored.episodes):
            try:
                episodes.append(_fit(episode, spec))
                for _ in range(replays):
                    _replay(episodes[-1], env, spec)
            except DopaError as error:
                raise DopaError(
                    f"The demonstration {stored.path} does not fit {interface.name_of(env)}. In "
                    f"episode {number}, {error.message}. {_REMEDY}"
                ) from None
    return dataclasses.replace(stored, episodes=episodes)


def _check_same(stored: Demonstration, here: dict[str, Any]) -> None:
    def facts(environment: dict[str, Any]) -> dict[str, Any]:
        named = {f"setting {name}": value for name, value in environment["settings"].items()}
        names = "observation_space", "action_space"
        spaces = {name: space_from_json(environment[name]) for name in names}
        return {"environment": environment["name"], **named, **spaces}

    try:
        then, now = facts(stored.environment), facts(here)
    except (AttributeError, KeyError, TypeError, ValueError):
        raise DopaError(f"The header of {stored.path} is damaged. Record it again.") from None
    for name in then | now:
        if then.get(name) != now.get(name):
            was, is_ = (f"{x[name]!s:.120}" if name in x else "unset" for x in (then, now))
            raise DopaError(
                f"In the demonstration {stored.path} the {name} is {was}, but here it is {is_}. "
                + _REMEDY
            )


def _fit(episode: RecordedEpisode, spec: EnvSpec) -> RecordedEpisode:
    fields, observations = array_fields(spec.observation_space), []
    if len(fields) != len(episode.observations):
        raise DopaError(f"an observation has {len(episode.observations)} arrays, not {len(fields)}")
    for space, rows in zip(fields, episode.observations, strict=True):
        room = space.shape[0] if space.shape else 0
        if isinstance(space, Words) and rows.ndim == 2 and not rows[:, room:].any():
            rows = np.pad(rows, ((0, 0), (0, room)))[:, :room]
        if rows.shape[1:] != space.shape:
            raise DopaError(f"observations have shape {rows.shape[1:]}, not {space.shape}")
        observations.append(rows.astype(array_dtype(space)))
    space = spec.action_space
    actions = episode.actions.astype(space.dtype)
    for step, (action, given) in enumerate(zip(actions, episode.actions, strict=True), 1):
        if action not in space or (not isinstance(space, spaces.Box) and np.any(action != given)):
            raise DopaError(f"step {step} takes the action {given}, which is not in {space}")
    return episode._replace(observations=observations, actions=actions)


def _replay(episode: RecordedEpisode, env: gymnasium.Env, spec: EnvSpec) -> None:
    reader = ObservationReader(spec.observation_space)

    def compare(observation: Any, step: int) -> None:
        for now, rows in zip(reader.read_arrays(observation), episode.observations, strict=True):
            if not _agree(now, rows[step]):
                where = f"step {step}" if step else "the reset"
                raise DopaError(f"{where} gives another observation than the recorded one")

    compare(interface.reset(env, episode.seed)[0], 0)
    for step, (action, recorded) in enumerate(
        zip(episode.actions, episode.rewards, strict=True), 1
    ):
        observation, reward, terminated, truncated, _ = interface.step(env, action.copy())
        if not _agree(np.float64(reward), recorded):
            raise DopaError(f"step {step} gives the reward {reward}, not the recorded {recorded}")
        compare(observation, step)
        is_last = step == len(episode.actions)
        if (terminated or truncated) and not is_last:
            raise DopaError(f"step {step} ends the episode, where the recording goes on")
        if is_last and bool(terminated) != episode.terminated:
            raise DopaError(
                f"step {step} gives terminated={bool(terminated)}, unlike the recording"
            )


def _agree(now: Any, recorded: Any) -> bool:
    if now.dtype.kind != "f":
        return np.array_equal(now, recorded)
    return np.allclose(now, recorded, rtol=_TOLERANCE, atol=_TOLERANCE)
