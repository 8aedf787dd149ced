"""gymnax, before and after version 1.0 gave its `step` a flag for time limits."""

import dataclasses
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from dopa.adapters.settings import NO_LIMIT, check_keywords, check_name, describe, parameters_of
from dopa.config.parameters import configurable
from dopa.envs.jax_env import JaxEnv, JaxStep
from dopa.errors import DopaError, require_extra
from dopa.types import Array, Tree


@configurable
def create_gymnax_environment(environment_name: str | None = None, **kwargs: Any) -> JaxEnv:
    """Other keywords are the environment's parameters, or go to its constructor."""
    require_extra("gymnax", "This environment", "gymnax", "gymnax")
    import gymnax

    creator = "create_gymnax_environment"
    name = check_name(creator, environment_name, gymnax.registered_envs)
    env, params = gymnax.make(name)
    fields = [each.name for each in dataclasses.fields(params)]
    check_keywords(creator, kwargs, [*fields, *parameters_of(type(env))])
    if for_constructor := {key: value for key, value in kwargs.items() if key not in fields}:
        env, params = gymnax.make(name, **for_constructor)
    adapter = GymnaxEnv(env, params.replace(**{key: kwargs[key] for key in kwargs.keys() & fields}))
    adapter.metadata = describe("gymnax", name, kwargs)
    return adapter


class GymnaxEnv(JaxEnv):
    """Any environment of gymnax's kind. It goes past `step`, which would reset by itself."""

    def __init__(self, env: Any, params: Tree = None) -> None:
        if not hasattr(type(env), "step_env"):
            raise DopaError(
                f"{type(env).__name__} has no step_env of its own, so its work would be passed "
                "over. Give GymnaxEnv the environment without wrappers."
            )
        self._env, self.params = env, env.default_params if params is None else params
        self.observation_space = _to_gymnasium(env.observation_space(self.params))
        self.action_space = _to_gymnasium(env.action_space(self.params))
        self.metadata = {"name": env.name}

    def reset(self, key: Array, params: Tree) -> JaxStep:
        observation, state = self._env.reset_env(key, params)
        return JaxStep(state, self._in_shape(observation))

    def step(self, key: Array, state: Tree, action: Array, params: Tree) -> JaxStep:
        env = self._env
        observation, after, reward, is_over, info = env.step_env(key, state, action, params)
        if hasattr(env, "is_truncated"):
            terminated, truncated = is_over, env.is_truncated(after, params)
        else:  # one flag stands for both, so ask whether it would have ended without the limit
            endless = params.replace(max_steps_in_episode=NO_LIMIT)
            terminated, truncated = is_over & env.step_env(key, state, action, endless)[3], is_over
        return JaxStep(after, self._in_shape(observation), reward, terminated, truncated, info)

    def _in_shape(self, observation: Tree) -> Tree:
        """Some give a number where their space has a vector of one, or the other way round."""
        shape = self.observation_space.shape
        return observation if shape is None else jax.numpy.reshape(observation, shape)


def _to_gymnasium(space: Any) -> spaces.Space:
    """gymnax's own conversion fails on nested spaces."""
    kind = type(space).__name__
    if kind == "Dict":
        return spaces.Dict({key: _to_gymnasium(part) for key, part in space.spaces.items()})
    if kind == "Tuple":
        return spaces.Tuple(map(_to_gymnasium, space.spaces))
    if kind == "Discrete":
        return spaces.Discrete(int(space.n))
    dtype = np.dtype(jax.dtypes.canonicalize_dtype(space.dtype)).type
    low, high = (np.broadcast_to(x, space.shape).astype(dtype) for x in (space.low, space.high))
    return spaces.Box(low, high, dtype=dtype)
