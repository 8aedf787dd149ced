"""Checking that an environment speaks today's gymnasium interface."""

import contextlib
import inspect
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.experimental.functional import FuncEnv

from dopa.envs.jax_env import JaxEnv
from dopa.errors import DopaError

# What gymnasium.make adds. Of these, only the time limit changes what an environment does.
DEFAULT_WRAPPERS = wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker
_FLAGS = bool, np.bool_
_HOW_TO_UPDATE = (
    "That is the old gym interface. Subclass gymnasium.Env with gymnasium.spaces; make "
    "reset(self, *, seed=None, options=None) call super().reset(seed=seed) and return "
    "(observation, info); and make step return (observation, reward, terminated, truncated, info)."
)


def check_environment(env: Any) -> gymnasium.Env:
    if isinstance(env, gymnasium.vector.VectorEnv):
        raise DopaError(
            "Runner.create_environment_fn returned a vector environment where a single one is "
            "needed. Return a gymnasium.Env."
        )
    if not isinstance(env, gymnasium.Env):
        looks_old = hasattr(env, "step") and hasattr(env, "reset") and not inspect.isclass(env)
        raise DopaError(
            f"Runner.create_environment_fn returned {env!r:.80}, which is not a gymnasium.Env. "
            + (_HOW_TO_UPDATE if looks_old else "Make it return a new environment.")
        )
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(env, name, None), gymnasium.Space):
            raise DopaError(f"The environment has no {name}. Set it to one of gymnasium.spaces.")
    accepted = inspect.signature(env.unwrapped.reset).parameters.values()
    if not any(each.name == "seed" or each.kind is each.VAR_KEYWORD for each in accepted):
        raise DopaError(f"The environment's reset takes no seed. {_HOW_TO_UPDATE}")
    return env


def is_functional(env: Any) -> bool:
    """Whether it is a `JaxEnv` or a `FuncEnv`, or a shell around one."""
    return isinstance(inside_shell(env), JaxEnv | FuncEnv)


def inside_shell(env: Any) -> Any:
    inner = getattr(env, "unwrapped", env)
    return getattr(inner, "func_env", getattr(inner, "jax_env", inner))


def can_compile(env: Any) -> bool:
    is_vector = isinstance(env, gymnasium.vector.VectorEnv)
    return is_functional(env) and not is_vector and not foreign_wrapper(env)


def foreign_wrapper(env: Any) -> str | None:
    """The name of a wrapper whose work compiled training would leave out."""
    foreign = (each for each in wrappers_of(env) if type(each) not in DEFAULT_WRAPPERS)
    return next((type(each).__name__ for each in foreign), None)


def wrappers_of(env: Any) -> list[gymnasium.Wrapper]:
    return [env, *wrappers_of(env.env)] if isinstance(env, gymnasium.Wrapper) else []


def name_of(env: Any) -> str:
    return env.spec.id if env.spec else env.metadata.get("name", type(env.unwrapped).__name__)


def reset(
    env: gymnasium.Env, seed: int, options: dict[str, Any] | None = None
) -> tuple[Any, dict[str, Any]]:
    result = env.reset(seed=seed, options=options) if options else env.reset(seed=seed)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict | None)):
        raise DopaError(f"The environment's reset returned no info. {_HOW_TO_UPDATE}")
    check_info(result[1], "reset")
    return result


def step(env: gymnasium.Env, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
    result: Any = None
    try:
        result = env.step(action)
    except ValueError as error:
        if "(expected 5, got 4)" not in str(error):  # a wrapper met the old result first
            raise
    try:
        observation, reward, terminated, truncated, info = result
    except (TypeError, ValueError):
        raise DopaError(
            f"The environment's step did not return 5 values. {_HOW_TO_UPDATE}"
        ) from None
    # The usual types pass at once: a cheap environment takes only microseconds over a step.
    if type(terminated) in _FLAGS and type(truncated) in _FLAGS and type(info) is dict:
        return result
    check_info(info, "step")
    terminated, truncated = read_flag(terminated, "terminated"), read_flag(truncated, "truncated")
    return observation, reward, terminated, truncated, info


def check_info(info: Any, method: str) -> None:
    if not isinstance(info, Mapping):
        raise DopaError(
            f"The info from the environment's {method} is {info!r:.80}. Return a dictionary, "
            "such as {}."
        )


def read_flag(flag: Any, name: str) -> bool:
    """Python would take any list or dictionary that is not empty for True."""
    if flag is None or type(flag) in _FLAGS:
        return bool(flag)
    with contextlib.suppress(ValueError):  # a ragged list
        if (array := np.asarray(flag)).size == 1 and array.dtype.kind in "biuf" and array == array:
            return bool(array.item())
    raise DopaError(f"The environment's {name} is {flag!r:.80}. Return one True or False.")
