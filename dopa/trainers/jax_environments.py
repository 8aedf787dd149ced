"""A gymnasium `FuncEnv` as lanes of rows, in pure functions."""

import copy
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.envs.functional_jax_env import FunctionalJaxEnv

from dopa.envs.actions import action_placer, check_can_mask, find_action_mask
from dopa.envs.batch import EnvRules
from dopa.envs.interface import DEFAULT_WRAPPERS, is_functional, name_of
from dopa.errors import DopaError
from dopa.types import Array, EnvSpec, Step, Tree, array_dtype, map_space

_NO_LIMIT = np.iinfo(np.int32).max


class Lanes(NamedTuple):
    state: Tree
    row: Step
    score: Array  # this and `length` are of the episode so far
    length: Array
    is_sound: Array  # False for good once a row was not finite, or had no legal action

    def check_sound(self, phase: str) -> None:
        if not (is_sound := np.array(self.is_sound)).all():
            raise DopaError(
                f"In {phase} environment {is_sound.argmin()}: an observation or reward is NaN or "
                "infinite, or the action_mask allows no action. Correct the environment; or, if "
                "the agent has diverged and chose NaN, lower its learning rate."
            )


class Endings(NamedTuple):
    """For each of some rows, [..., B]."""

    is_step: Array  # whether a step led to it
    score: Array
    length: Array  # 0 unless it is an episode's last


class JaxEnvironments:
    """It calls the environment as gymnasium's own shell does: without `params`."""

    def __init__(self, env: Any, num_envs: int, rules: EnvRules) -> None:
        limits = [vars(each).get("_max_episode_steps") for each in _wrappers_of(env)]
        self._limit = min(filter(None, [*limits, rules.max_steps_per_episode, _NO_LIMIT]))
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

    def start(self, key: Array) -> Lanes:
        return jax.vmap(self._start)(self._keys(key))

    def advance(
        self, lanes: Lanes, actions: Array, key: Array, moving: Array | None = None
    ) -> tuple[Lanes, Endings]:
        """Moves every lane one row on: a step, or after a last row a new episode.

        Args:
            moving: False for lanes that stay at their last row.
        """
        moved = jax.vmap(self._advance)(lanes, actions, self._keys(key))
        if moving is not None:
            moved = jax.vmap(_either)(moving, moved, lanes)
        is_step = ~lanes.row.is_last
        return moved, Endings(is_step, moved.score, moved.length * (is_step & moved.row.is_last))

    def _keys(self, key: Array) -> Array:
        return jax.random.key_data(jax.random.split(key, self.spec.num_envs))

    def _advance(self, lane: Lanes, action: Array, key: Array) -> Lanes:
        moved = _either(lane.row.is_last, self._start(key), self._step(lane, action, key))
        return moved._replace(is_sound=moved.is_sound & lane.is_sound)

    def _start(self, key: Array) -> Lanes:
        state = self._env.initial(key)
        zero, no = jnp.float32(0), jnp.bool(False)
        return self._lane(state, key, self._env.state_info(state), zero, no, zero, jnp.int32(0))

    def _step(self, lane: Lanes, action: Array, key: Array) -> Lanes:
        env, action = self._env, self._place(action).astype(self._action_dtype)
        state = env.transition(lane.state, action, key)
        reward = jnp.float32(env.reward(lane.state, action, state, key)).reshape(())
        terminated = jnp.bool(env.terminal(state, key)).reshape(())
        info = env.transition_info(lane.state, action, state)
        return self._lane(
            state, key, info, reward, terminated, lane.score + reward, lane.length + 1
        )

    def _lane(
        self,
        state: Tree,
        key: Array,
        info: dict[str, Any],
        reward: Array,
        terminated: Array,
        score: Array,
        length: Array,
    ) -> Lanes:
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
        row = Step(observation, reward, discount, length == 0, is_last, mask)
        state = jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), state, self._state_shapes)
        return Lanes(state, row, score, length, jnp.array(checks).all())

    def _first_mask(self, key: Array) -> Any:
        state = self._env.initial(key)
        return find_action_mask(self._env.observation(state, key), self._env.state_info(state))


def can_compile(env: Any) -> bool:
    is_vector = isinstance(env, gymnasium.vector.VectorEnv)
    return is_functional(env) and not is_vector and not foreign_wrapper(env)


def foreign_wrapper(env: Any) -> str | None:
    """The name of a wrapper whose work compiled training would leave out."""
    foreign = (each for each in _wrappers_of(env) if type(each) not in DEFAULT_WRAPPERS)
    return next((type(each).__name__ for each in foreign), None)


def as_gym_environment(env: Any) -> Any:
    """Gives a bare `FuncEnv` the shell with `reset` and `step`. Anything else stays as it is."""
    if isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv) or not is_functional(env):
        return env
    compiled = copy.copy(env)
    compiled.transform(jax.jit)
    return FunctionalJaxEnv(compiled, {"name": type(env).__name__, "render_modes": []})


def _either(condition: Array, lane: Lanes, otherwise: Lanes) -> Lanes:
    return jax.tree.map(lambda x, y: jnp.where(condition, x, y), lane, otherwise)


def _wrappers_of(env: Any) -> list[gymnasium.Wrapper]:
    return [env, *_wrappers_of(env.env)] if isinstance(env, gymnasium.Wrapper) else []


def _read_field(space: Any, value: Array) -> Array:
    if jnp.shape(value) != space.shape:
        raise DopaError(
            f"The observation has shape {jnp.shape(value)}, but its space is {space!s:.120}. "
            "Correct the environment or its observation_space."
        )
    return jnp.asarray(value, array_dtype(space))
