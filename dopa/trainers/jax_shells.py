"""Between gymnasium's interfaces and `JaxEnv`, in both directions."""

import copy
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.envs.functional_jax_env import FunctionalJaxEnv

from dopa.envs.interface import inside_shell, is_functional
from dopa.envs.jax_env import JaxEnv, JaxStep
from dopa.envs.several_agents import as_one_environment
from dopa.errors import DopaError
from dopa.types import Array, Tree


def as_gym_environment(env: Any) -> Any:
    """Gives a bare JAX environment, or a game of several agents, `reset` and `step`."""
    if isinstance(env, JaxEnv):
        return JaxEnvShell(env)
    if isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv) or not is_functional(env):
        return as_one_environment(env)
    compiled = copy.copy(env)
    compiled.transform(jax.jit)
    return FunctionalJaxEnv(compiled, {"name": type(env).__name__, "render_modes": []})


def as_jax_environment(env: Any) -> JaxEnv:
    """What is inside any shell and wrappers."""
    inner = inside_shell(env)
    return inner if isinstance(inner, JaxEnv) else _FromFuncEnv(inner)


def checked(result: Any, method: str) -> JaxStep:
    if not isinstance(result, JaxStep):
        raise DopaError(
            f"The environment's {method} returned a {type(result).__name__}. Make it return a "
            "dopa.JaxStep."
        )
    return result


class JaxEnvShell(gymnasium.Env):
    """Steps a `JaxEnv` in Python."""

    def __init__(self, env: JaxEnv) -> None:
        self.jax_env = env
        for name in "observation_space", "action_space":
            if not isinstance(space := getattr(env, name, None), gymnasium.Space):
                raise DopaError(
                    f"The environment has no {name}. Set it to one of gymnasium.spaces."
                )
            setattr(self, name, space)
        self.metadata = {"name": type(env).__name__, "render_modes": [], **env.metadata}
        self._reset = jax.jit(lambda key: checked(env.reset(key, env.params), "reset"))
        self._step = jax.jit(
            lambda key, state, x: checked(env.step(key, state, x, env.params), "step")
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps, first = 0, self._take(self._reset(self._key()))
        return first.observation, dict(first.info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        after = self._take(self._step(self._key(), self._state, action))
        self._steps += 1
        is_late = bool(after.truncated) or self._steps == self.jax_env.max_episode_steps
        reward, terminated = after.reward.item(), bool(after.terminated)
        return after.observation, reward, terminated, is_late, dict(after.info)

    def render(self) -> Any:
        env: Any = self.jax_env
        return env.render(self._state, env.params)

    def _key(self) -> np.ndarray:
        return self.np_random.integers(2**32, size=2, dtype=np.uint32)

    def _take(self, result: JaxStep) -> JaxStep:
        self._state = result.state
        return jax.device_get(result._replace(state=None))


class _FromFuncEnv(JaxEnv):
    """It calls the environment as gymnasium's own shell does: without `params`."""

    def __init__(self, env: Any) -> None:
        self._env = env

    def reset(self, key: Array, params: Tree) -> JaxStep:
        state = self._env.initial(key)
        return JaxStep(state, self._env.observation(state, key), info=self._env.state_info(state))

    def step(self, key: Array, state: Tree, action: Array, params: Tree) -> JaxStep:
        env = self._env
        after = env.transition(state, action, key)
        return JaxStep(
            after,
            env.observation(after, key),
            env.reward(state, action, after, key),
            env.terminal(after, key),
            info=env.transition_info(state, action, after),
        )
