"""Brax's environments, without its wrappers, which would reset to one stored state."""

import contextlib
import io
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from dopa.adapters.settings import check_keywords, check_name, describe, parameters_of
from dopa.config.parameters import Count, configurable
from dopa.envs.jax_env import JaxEnv, JaxStep
from dopa.envs.packages import require_older_mujoco
from dopa.errors import require_extra
from dopa.types import Array, Tree


@configurable
def create_brax_environment(
    environment_name: str | None = None, *, max_episode_steps: Count = 1000, **kwargs: Any
) -> JaxEnv:
    """Other keywords go to the environment: `create_brax_environment.backend = 'spring'`."""
    require_extra("brax", "This environment", "brax", "brax")
    require_older_mujoco("brax", "0.14.2", "4", '"mujoco<3.12" "mujoco-mjx<3.12"')
    with contextlib.redirect_stdout(io.StringIO()):  # it lists the GPU libraries that it lacks
        from brax import envs

    creator = "create_brax_environment"
    name = check_name(creator, environment_name, envs._envs)
    check_keywords(creator, kwargs, [*parameters_of(envs._envs[name]), "n_frames"])
    adapter = BraxEnv(envs.get_environment(name, **kwargs), max_episode_steps)
    adapter.metadata = describe("brax", name, kwargs | {"max_episode_steps": max_episode_steps})
    return adapter


class BraxEnv(JaxEnv):
    """Any environment of Brax's kind that has no time limit of its own. Actions are in [-1, 1]."""

    has_costly_reset = True

    def __init__(self, env: Any, max_episode_steps: int = 1000) -> None:
        self._env, self.max_episode_steps = env, max_episode_steps
        seen = jax.eval_shape(env.reset, jax.random.PRNGKey(0)).obs
        fields = jax.tree.map(lambda x: spaces.Box(-np.inf, np.inf, x.shape), seen)
        self.observation_space = spaces.Dict(fields) if isinstance(fields, dict) else fields
        self.action_space = spaces.Box(-1, 1, (env.action_size,))
        self.metadata = {"name": type(env).__name__}

    def reset(self, key: Array, params: Tree) -> JaxStep:
        state = self._env.reset(key)
        return JaxStep(state, state.obs)

    def step(self, key: Array, state: Tree, action: Array, params: Tree) -> JaxStep:
        after = self._env.step(jax.tree.map(lambda x: x, state), action)  # it changes its dicts
        return JaxStep(after, after.obs, after.reward, after.done > 0, info=after.metrics)
