"""Turning an agent's action into one of the environment's space, and reading legal-action masks."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from dopa.errors import DopaError
from dopa.types import Array, bounded_dimensions


class NonFiniteActionError(DopaError):
    """The agent chose NaN or infinity."""


def action_converter(space: spaces.Space) -> Callable[[np.ndarray], Any]:
    """The result always lies inside `space`, in its shape and dtype."""
    if isinstance(space, spaces.Discrete):
        start, dtype = int(space.start), np.dtype(space.dtype).type
        return lambda action: dtype(int(action) + start)
    place = action_placer(space, np)

    def convert(action: np.ndarray) -> np.ndarray:
        if not np.isfinite(action).all():
            raise NonFiniteActionError(f"The agent chose the action {action}.")
        return np.asarray(place(action), space.dtype)

    return convert


def action_placer(space: spaces.Space, numpy: Any) -> Callable[[Array], Array]:
    """`action_converter`'s arithmetic, in NumPy or in jax.numpy."""
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        start = getattr(space, "start", 0)
        return lambda action: action.reshape(space.shape) + start
    if not isinstance(space, spaces.Box):
        raise DopaError(
            f"No agent acts in a {type(space).__name__} action space. Use a gymnasium "
            "ActionWrapper to make it Discrete, MultiDiscrete, MultiBinary or Box."
        )
    centre, radius = _centre_and_radius(space)
    is_whole = np.dtype(space.dtype).kind != "f"

    def place(action: Array) -> Array:
        scaled = action.reshape(space.shape) * radius + centre
        scaled = numpy.rint(scaled) if is_whole else scaled
        return numpy.minimum(numpy.maximum(scaled, space.low), space.high)

    return place


def action_reader(space: Any, numpy: Any) -> Callable[[Array], Array]:
    """The way back, for a batch: from the environment's own actions to an agent's."""

    def read(actions: Array) -> Array:
        if isinstance(space, spaces.Box):
            centre, radius = _centre_and_radius(space)
            actions = ((actions - centre) / np.where(radius > 0, radius, 1)).astype(numpy.float32)
        else:
            actions = (actions - getattr(space, "start", 0)).astype(numpy.int32)
        return actions if isinstance(space, spaces.Discrete) else actions.reshape(len(actions), -1)

    return read


def checked_action(space: Any, action: Any) -> Any:
    """For a player that speaks the environment's own actions."""
    array = np.asarray(action)
    is_number = array.dtype.kind in ("biuf" if isinstance(space, spaces.Box) else "biu")
    if not (is_number and array.shape == space.shape and array.astype(space.dtype)[()] in space):
        raise DopaError(f"The agent chose {action!r:.80}. Make it choose from {space}.")
    return array.astype(space.dtype)[()]


def _centre_and_radius(space: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    bounded = bounded_dimensions(space)
    low = np.where(bounded, space.low.astype(np.float64), -1)
    high = np.where(bounded, space.high.astype(np.float64), 1)
    return (high + low) / 2, (high - low) / 2


def find_action_mask(observation: Any, info: Mapping[str, Any]) -> Any:
    if isinstance(observation, dict) and "action_mask" in observation:
        return observation["action_mask"]
    return info.get("action_mask")


def check_can_mask(space: spaces.Space) -> None:
    if not isinstance(space, spaces.Discrete):
        raise DopaError(
            "The environment gives an action_mask, which dopa applies to Discrete actions only. "
            "Bind Runner.use_action_mask = False to train without it."
        )


def read_action_mask(mask: Any, space: spaces.Space, is_last: bool) -> np.ndarray:
    assert isinstance(space, spaces.Discrete)
    everything = np.ones(space.n, bool)
    if mask is None and is_last:
        return everything
    if mask is None:
        raise DopaError(
            "The action_mask is missing. An environment that gives one at reset must give one "
            "at every step."
        )
    legal = np.array(mask, bool)
    if legal.shape != everything.shape:
        raise DopaError(
            f"The action_mask has shape {legal.shape}. Give one entry for each of the "
            f"{space.n} actions."
        )
    if legal.any():
        return legal
    if is_last:
        return everything
    raise DopaError("The action_mask allows no action. End the episode there, or allow one.")
