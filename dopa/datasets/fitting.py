"""Logged episodes as a run's agent would have met them, or the reason why they do not fit."""

import math
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from dopa.datasets.source import LoggedEpisode, Source
from dopa.envs.actions import action_reader, find_action_mask
from dopa.envs.observations import sees_the_same
from dopa.errors import DopaError
from dopa.types import EnvSpec, Step, Words, array_dtype, map_space

_REMEDY = "Use the environment that it was logged in."


class Timesteps(NamedTuple):
    """All are [N, ...]."""

    steps: Step
    actions: np.ndarray  # as an agent gives them
    previous_actions: np.ndarray


def check_spaces(source: Source, spec: EnvSpec) -> None:
    for name in ("observation_space", "action_space") if source.declares_spaces else ():
        theirs, ours = getattr(source.spec, name), getattr(spec, name)
        if not (_are_alike(theirs, ours) if name == "observation_space" else theirs == ours):
            raise DopaError(
                f"The {name} of the dataset {source.name} is {theirs!s:.200}, but this run's is "
                f"{ours!s:.200}. {_REMEDY}"
            )


def to_timesteps(episode: LoggedEpisode, source: Source, spec: EnvSpec) -> Timesteps:
    def refuse(problem: str) -> DopaError:
        return DopaError(f"The dataset {source.name} {problem}")

    def checked(what: str, values: Any, shape: tuple[int, ...], count: int) -> np.ndarray:
        values = np.asarray(values)
        if not source.declares_spaces and values.shape[1:] == (*shape, 1):
            values = values[..., 0]
        if values.shape[1:] != shape:
            raise refuse(f"has {what} of shape {values.shape[1:]}, not {shape}. {_REMEDY}")
        if len(values) != count:
            raise ValueError(f"an episode has {len(values)} {what}, and needs {count}")
        if values.dtype.kind not in "biu" and not (np.abs(values) < np.finfo("f4").max).all():
            raise refuse(f"has {what} that are NaN or infinite. Take those episodes out.")
        return values

    def read(space: Any, values: Any) -> np.ndarray:
        if isinstance(space, Words):
            if values[:, (room := math.prod(space.shape or ())) :].any():
                raise refuse(f"has a text of more than {room} words. Raise Runner.max_words.")
            values = np.pad(values, ((0, 0), (0, room)))[:, :room]
        values = checked("observations", values, space.shape, count + 1)
        if values.dtype.kind == "f" and array_dtype(space).kind != "f":
            raise refuse(f"has observations of {values.dtype}, not {space.dtype}. {_REMEDY}")
        return values.astype(array_dtype(space), copy=False)

    count, space = len(episode.actions), spec.action_space
    if not source.declares_spaces and isinstance(
        spec.observation_space, spaces.Dict | spaces.Tuple
    ):
        raise refuse(f"has one array for an observation, not {spec.observation_space}. {_REMEDY}")
    observations = map_space(read, spec.observation_space, episode.observations)
    given = checked("actions", episode.actions, space.shape or (), count)
    if not _are_inside(given[episode.lead_in :], space):
        raise refuse(f"has actions from {given.min()} to {given.max()}, not in {space}. {_REMEDY}")
    masks = None
    if spec.has_action_mask:
        masks = find_action_mask(observations, {"action_mask": episode.action_masks})
        if masks is None:
            raise refuse(
                "does not say which actions were legal. Bind Runner.use_action_mask = False."
            )
        masks = checked("action masks", masks, (spec.num_actions,), count + 1).astype(bool)
        masks |= ~masks.any(1, keepdims=True)
    rewards, discounts = (
        np.append(first, checked("rewards", x, (), count)).astype(np.float32)
        for first, x in ((0, episode.rewards), (1, episode.discounts))
    )
    time, actions = np.arange(count + 1), action_reader(space, np)(given)
    is_last, blank = (time < episode.lead_in) | (time == count), np.zeros_like(actions[:1])
    return Timesteps(
        Step(observations, rewards, discounts, time == 0, is_last, masks),
        np.concatenate([actions, blank]),
        np.concatenate([blank, actions]),
    )


def _are_alike(one: Any, other: Any) -> bool:
    if isinstance(one, spaces.Dict) and isinstance(other, spaces.Dict):
        return one.keys() == other.keys() and all(_are_alike(one[key], other[key]) for key in one)
    if isinstance(one, spaces.Tuple) and isinstance(other, spaces.Tuple):
        return len(one) == len(other) and all(map(_are_alike, one, other))
    return (isinstance(one, Words) and isinstance(other, Words)) or sees_the_same(one, other)


def _are_inside(actions: np.ndarray, space: Any) -> bool:
    if isinstance(space, spaces.Box):
        slack = 1e-5 * np.maximum(np.abs(actions), 1)
        return bool(((actions >= space.low - slack) & (actions <= space.high + slack)).all())
    sizes = 2 if isinstance(space, spaces.MultiBinary) else getattr(space, "nvec", None)
    numbers = actions - getattr(space, "start", 0)
    is_below = numbers < (space.n if sizes is None else sizes)
    return bool(((numbers >= 0) & is_below & (numbers % 1 == 0)).all())
