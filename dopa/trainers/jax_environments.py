"""A batch of gymnasium `FuncEnv`s, stepped by pure functions."""

import copy
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.envs.functional_jax_env import FunctionalJaxEnv

from dopa.envs.actions import action_placer, check_can_mask, find_action_mask
from dopa.envs.batch import EnvRules
from dopa.envs.episode_runner import Episode
from dopa.envs.info import read_info
from dopa.envs.interface import is_functional, name_of, wrappers_of
from dopa.errors import DopaError
from dopa.types import Array, EnvSpec, Step, Tree, array_dtype, map_space

_NO_LIMIT = np.iinfo(np.int32).max


class EnvStates(NamedTuple):
    state: Tree
    row: Step  # the current timestep; checkpoints know it by this name
    score: Array  # this and `length` are of the episode so far
    length: Array
    is_sound: Array  # False for good once a timestep was not finite, or had no legal action

    def check_sound(self, phase: str) -> None:
        if not (is_sound := np.array(self.is_sound)).all():
            raise DopaError(
                f"In {phase} environment {is_sound.argmin()}: an observation or reward is NaN or "
                "infinite, or the action_mask allows no action. Correct the environment; or, if "
                "the agent has diverged and chose NaN, lower its learning rate."
            )


class Endings(NamedTuple):
    """For each of some timesteps, [..., B]."""

    is_step: Array  # whether a step led to it
    score: Array
    length: Array  # 0 unless it is an episode's last
    info: dict[str, Array]  # what is logged, if it is

    def episodes(self, places: Any) -> list[Episode]:
        """Those at these indices. The arrays are on the host."""
        columns = (x[places].tolist() for x in (self.score, self.length, *self.info.values()))
        return [
            Episode(score, length).with_info(dict(zip(self.info, values, strict=True)))
            for score, length, *values in zip(*columns, strict=True)
        ]


class JaxEnvironments:
    """It calls the environment as gymnasium's own shell does: without `params`."""

    num_workers = 0

    def __init__(self, env: Any, num_envs: int, rules: EnvRules) -> None:
        limits = [vars(each).get("_max_episode_steps") for each in wrappers_of(env)]
        self._limit = min(filter(None, [*limits, rules.max_steps_per_episode, _NO_LIMIT]))
        self._info_keys = rules.info_keys
        self._env = getattr(getattr(env, "unwrapped", env), "func_env", env)
        shell = as_gym_environment(env)
        self.name, self.close = name_of(shell), shell.close
        self.protocol = shell.metadata.get("protocol", {})
        self.statistics_problems: list[str] = []  # no such wrapper can be compiled
        space = shell.action_space
        self._place = action_placer(space, jnp)
        self._action_dtype = array_dtype(space)
        key = jax.ShapeDtypeStruct((2,), np.uint32)
        self._is_masked = (
            rules.use_action_mask and jax.eval_shape(self._first_mask, key) is not None
        )
        if self._is_masked:
            check_can_mask(space)
        stack_size = shell.metadata.get("stack_size", 1)
        self.spec = EnvSpec(shell.observation_space, space, num_envs, stack_size, self._is_masked)
        # A state often starts as whole numbers, and turns into floats at the first step.
        action = jax.ShapeDtypeStruct(space.shape, self._action_dtype)
        first = jax.eval_shape(self._env.initial, key)
        self._state_shapes = jax.eval_shape(self._env.transition, first, action, key)

    def start(self, key: Array) -> EnvStates:
        return jax.vmap(self._start)(self._keys(key))

    def advance(
        self, states: EnvStates, actions: Array, key: Array, moving: Array | None = None
    ) -> tuple[EnvStates, Endings]:
        """Moves each one timestep on: a step, or a reset where an episode is over.

        Args:
            moving: False for environments that wait at their episode's end.
        """
        moved, info = jax.vmap(self._advance)(states, actions, self._keys(key))
        if moving is not None:
            moved = jax.vmap(_either)(moving, moved, states)
        is_step = ~states.row.is_last
        length = moved.length * (is_step & moved.row.is_last)
        return moved, Endings(is_step, moved.score, length, info)

    def _keys(self, key: Array) -> Array:
        return jax.random.key_data(jax.random.split(key, self.spec.num_envs))

    def _advance(self, before: EnvStates, action: Array, key: Array) -> tuple[EnvStates, Tree]:
        started, (stepped, info) = self._start(key), self._step(before, action, key)
        moved = _either(before.row.is_last, started, stepped)
        return moved._replace(is_sound=moved.is_sound & before.is_sound), info

    def _start(self, key: Array) -> EnvStates:
        state = self._env.initial(key)
        zero, no = jnp.float32(0), jnp.bool(False)
        return self._arrive(state, key, self._env.state_info(state), zero, no, zero, jnp.int32(0))

    def _step(self, before: EnvStates, action: Array, key: Array) -> tuple[EnvStates, Tree]:
        env, action = self._env, self._place(action).astype(self._action_dtype)
        state = env.transition(before.state, action, key)
        reward = jnp.float32(env.reward(before.state, action, state, key)).reshape(())
        terminated = jnp.bool(env.terminal(state, key)).reshape(())
        info = env.transition_info(before.state, action, state)
        after = self._arrive(
            state, key, info, reward, terminated, before.score + reward, before.length + 1
        )
        return after, jax.tree.map(jnp.float32, read_info(info, self._info_keys))

    def _arrive(
        self,
        state: Tree,
        key: Array,
        info: dict[str, Any],
        reward: Array,
        terminated: Array,
        score: Array,
        length: Array,
    ) -> EnvStates:
        seen = self._env.observation(state, key)
        observation = map_space(_read_field, self.spec.observation_space, seen)
        is_last = terminated | (length >= self._limit)
        checks = [jnp.isfinite(x).all() for x in jax.tree.leaves((observation, score))]
        mask = None
        if self._is_masked:
            mask = jnp.bool(find_action_mask(seen, info)).reshape(self.spec.num_actions)
            checks.append(mask.any() | is_last)
            mask |= ~mask.any()
        discount = jnp.float32(~(terminated | info.get("life_lost", False)))
        timestep = Step(observation, reward, discount, length == 0, is_last, mask)
        state = jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), state, self._state_shapes)
        return EnvStates(state, timestep, score, length, jnp.array(checks).all())

    def _first_mask(self, key: Array) -> Any:
        state = self._env.initial(key)
        return find_action_mask(self._env.observation(state, key), self._env.state_info(state))


def as_gym_environment(env: Any) -> Any:
    """Gives a bare `FuncEnv` the shell with `reset` and `step`. Anything else stays as it is."""
    if isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv) or not is_functional(env):
        return env
    compiled = copy.copy(env)
    compiled.transform(jax.jit)
    return FunctionalJaxEnv(compiled, {"name": type(env).__name__, "render_modes": []})


def _either(condition: Array, chosen: EnvStates, otherwise: EnvStates) -> EnvStates:
    return jax.tree.map(lambda x, y: jnp.where(condition, x, y), chosen, otherwise)


def _read_field(space: Any, value: Array) -> Array:
    if jnp.shape(value) != space.shape:
        raise DopaError(
            f"The observation has shape {jnp.shape(value)}, but its space is {space!s:.120}. "
            "Correct the environment or its observation_space."
        )
    return jnp.asarray(value, array_dtype(space))
