"""Jumanji's environments for one agent."""

import dataclasses
from typing import Any

import numpy as np
from gymnasium import spaces

from dopa.adapters.settings import NO_LIMIT, check_keywords, check_name, describe, parameters_of
from dopa.config.parameters import configurable
from dopa.envs.jax_env import JaxEnv, JaxStep
from dopa.errors import DopaError, require_extra
from dopa.types import Array, Tree


@configurable
def create_jumanji_environment(environment_name: str | None = None, **kwargs: Any) -> JaxEnv:
    """Other keywords go to the environment: `create_jumanji_environment.time_limit = 200`."""
    require_extra("jumanji", "This environment", "jumanji", "jumanji")
    from jumanji import registration

    creator = "create_jumanji_environment"
    name = check_name(creator, environment_name, sorted(registration.registered_environments()))
    kind = registration.load(registration._REGISTRY[name].entry_point)
    check_keywords(creator, kwargs, parameters_of(kind))
    adapter = JumanjiEnv(registration.make(name, **kwargs))
    adapter.metadata = describe("jumanji", name, kwargs)
    return adapter


class JumanjiEnv(JaxEnv):
    """Where a mask is over all combinations of several choices, those become one choice."""

    has_costly_reset = True  # most generate a problem

    def __init__(self, env: Any) -> None:
        if env.reward_spec.shape not in ((), (1,)):
            raise DopaError(
                f"{type(env).__name__} gives a reward to each of several agents. Sum them with "
                "jumanji.wrappers.MultiToSingleWrapper, and give that to dopa.JumanjiEnv."
            )
        self._env, self._endless = env, _without_limit(env)
        observations: Any = _to_gymnasium(env.observation_spec)
        self.observation_space, self.action_space = observations, _to_gymnasium(env.action_spec)
        self._choices: tuple[int, ...] = ()
        mask = observations.get("action_mask") if isinstance(observations, spaces.Dict) else None
        sizes = tuple(np.ravel(getattr(self.action_space, "nvec", ())).tolist())
        if mask is not None and len(sizes) > 1 and mask.shape == sizes:
            self._choices, self.action_space = sizes, spaces.Discrete(int(np.prod(sizes)))
        self.metadata = {"name": type(env).__name__}

    def reset(self, key: Array, params: Tree) -> JaxStep:
        state, timestep = self._env.reset(key)
        return JaxStep(state, _as_dicts(timestep.observation))

    def step(self, key: Array, state: Tree, action: Array, params: Tree) -> JaxStep:
        if self._choices:
            strides = np.cumprod([1, *self._choices[:0:-1]])[::-1]
            action = action // strides % np.array(self._choices)
        after, timestep = self._env.step(state, action)
        # Most call their time limit a terminal, so ask whether it would have ended without that.
        unlimited = self._endless.step(state, action)[1]
        terminated = timestep.last() & unlimited.last() & (unlimited.discount == 0).all()
        observation, info = _as_dicts(timestep.observation), timestep.extras or {}
        if isinstance(observation, dict) and (mask := observation.get("action_mask")) is not None:
            observation["action_mask"] = mask | ~mask.any()  # a trapped player still has to move
        return JaxStep(after, observation, timestep.reward, terminated, timestep.last(), info)


def _without_limit(env: Any) -> Any:
    endless = object.__new__(type(env))  # a wrapper would pass on what `copy` asks it for
    vars(endless).update(vars(env))
    if "_env" in vars(env):
        endless._env = _without_limit(env._env)
    elif "time_limit" in vars(env):
        endless.time_limit = NO_LIMIT
    return endless


def _to_gymnasium(spec: Any) -> spaces.Space:
    """Jumanji's own conversion fails on flags. Here they are numbers, as all its arrays are."""
    from jumanji import specs

    if not isinstance(spec, specs.Array):
        parts = {key: x for key, x in vars(spec).items() if isinstance(x, specs.Spec)}
        return spaces.Dict({key: _to_gymnasium(part) for key, part in parts.items()})
    if isinstance(spec, specs.DiscreteArray):
        return spaces.Discrete(int(spec.num_values))
    if isinstance(spec, specs.MultiDiscreteArray):
        return spaces.MultiDiscrete(np.array(spec.num_values))
    bounds = getattr(spec, "minimum", -np.inf), getattr(spec, "maximum", np.inf)
    low, high = (np.broadcast_to(x, spec.shape).astype(np.float32) for x in bounds)
    return spaces.Box(low, high)


def _as_dicts(observation: Any) -> Tree:
    if dataclasses.is_dataclass(observation) or hasattr(observation, "_asdict"):
        fields = getattr(observation, "_asdict", lambda: vars(observation))()
        return {key: _as_dicts(value) for key, value in fields.items()}
    return observation
