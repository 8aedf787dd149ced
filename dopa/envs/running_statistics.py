"""Finding gymnasium's wrappers that learn statistics, which dopa can neither share nor save."""

import gc
from collections.abc import Iterator
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, VectorEnv

_PROBLEMS = {  # by the attribute that holds them
    "obs_rms": (
        "The environment is wrapped in NormalizeObservation, whose statistics stay in each "
        "instance, so evaluation, a resumed run and the saved policy see other numbers than "
        "training did. Remove it, and bind the agent's normalize_observations = True."
    ),
    "return_rms": (
        "The environment is wrapped in NormalizeReward, whose statistics stay in each instance, "
        "and whose scaled rewards would be reported as scores. Remove it, and bind "
        "Runner.reward_transforms = [@NormalizeRewards]."
    ),
}


def find_problems(env: Any) -> list[str]:
    """A wrapper whose `update_running_mean` is off is a fixed function, and no problem."""
    found = {name for layer in _layers(env, set()) for name in _PROBLEMS if _learns(layer, name)}
    return [problem for name, problem in _PROBLEMS.items() if name in found]


def _layers(env: Any, seen: set[int]) -> Iterator[Any]:
    """Wrappers, a vector's instances, and any environment that another holds."""
    if isinstance(env, gymnasium.Env | VectorEnv) and id(env) not in seen:
        seen.add(id(env))
        yield env
        # Not `vars`, after which Python reads the environment's attributes more slowly.
        for held in gc.get_referents(env):
            for value in [*held.values()] if type(held) is dict else [held]:
                is_list = isinstance(value, list | tuple) and value and hasattr(value[0], "step")
                for inner in value if is_list else [value]:
                    yield from _layers(inner, seen)


def _learns(layer: Any, name: str) -> bool:
    if isinstance(layer, AsyncVectorEnv):  # its instances are in other processes
        is_in_all = all(has := layer.call("has_wrapper_attr", name))
        is_frozen = is_in_all and all(layer.call("has_wrapper_attr", "update_running_mean"))
        return any(has) and not (is_frozen and not any(layer.get_attr("update_running_mean")))
    return hasattr(layer, name) and getattr(layer, "update_running_mean", True)
