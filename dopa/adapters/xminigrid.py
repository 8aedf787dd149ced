"""XLand-MiniGrid, and its JAX versions of MiniGrid's tasks."""

import dataclasses
from typing import Any

import numpy as np
from gymnasium import spaces

from dopa.adapters.settings import check_keywords, check_name, describe
from dopa.config.parameters import configurable
from dopa.envs.jax_env import JaxEnv, JaxStep
from dopa.errors import require_extra
from dopa.types import Array, Tree


@configurable
def create_xminigrid_environment(environment_name: str | None = None, **kwargs: Any) -> JaxEnv:
    """Other keywords are the environment's parameters, such as `view_size` or a `ruleset`."""
    require_extra("xminigrid", "This environment", "xminigrid", "xminigrid")
    import xminigrid

    creator = "create_xminigrid_environment"
    name = check_name(creator, environment_name, xminigrid.registered_environments())
    env, params = xminigrid.make(name)
    check_keywords(creator, kwargs, [each.name for each in dataclasses.fields(params)])
    return _XMiniGridEnv(env, params.replace(**kwargs), describe("xminigrid", name, kwargs))


class _XMiniGridEnv(JaxEnv):
    """Its state is the library's whole timestep."""

    has_costly_reset = True

    def __init__(self, env: Any, params: Tree, metadata: dict[str, Any]) -> None:
        self._env, self.params = env, params
        self.observation_space = spaces.Box(0, 255, env.observation_shape(params), np.uint8)
        self.action_space = spaces.Discrete(env.num_actions(params))
        self.metadata = metadata | {"render_modes": ["rgb_array"], "render_fps": 8}

    def reset(self, key: Array, params: Tree) -> JaxStep:
        first = self._env.reset(params, key)
        return JaxStep(first, first.observation)

    def step(self, key: Array, state: Tree, action: Array, params: Tree) -> JaxStep:
        after = self._env.step(params, state, action)
        return JaxStep(after, after.observation, after.reward, after.discount == 0, after.last())

    def render(self, state: Tree, params: Tree) -> np.ndarray:
        return self._env.render(params, state)
