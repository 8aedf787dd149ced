"""A batch of JAX environments, stepped by pure functions."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dopa.envs.actions import action_placer, check_can_mask, find_action_mask
from dopa.envs.batch import EnvRules
from dopa.envs.episode_runner import Episode
from dopa.envs.info import read_info, stored_info
from dopa.envs.interface import name_of, wrappers_of
from dopa.envs.jax_env import JaxStep
from dopa.errors import DopaError
from dopa.trainers.jax_shells import as_gym_environment, as_jax_environment, checked
from dopa.types import Array, EnvSpec, Step, Tree, array_dtype, make_step, map_space

_NO_LIMIT = np.iinfo(np.int32).max
_RESET_GROUPS = 16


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
    num_workers = 0

    def __init__(self, env: Any, num_envs: int, rules: EnvRules) -> None:
        self._env = inner = as_jax_environment(env)
        limits = [vars(each).get("_max_episode_steps") for each in wrappers_of(env)]
        limits += inner.max_episode_steps, rules.max_steps_per_episode, _NO_LIMIT
        self._limit, self._rules = min(filter(None, limits)), rules
        shell = as_gym_environment(env)
        self.name, self.close = name_of(shell), shell.close
        self.protocol = shell.metadata.get("protocol", {})
        self.statistics_problems: list[str] = []  # no such wrapper can be compiled
        space = shell.action_space
        self._place = action_placer(space, jnp)
        self._action_dtype = array_dtype(space)
        # Tracing a simulator takes seconds, so each function is traced once.
        self._reset = jax.jit(lambda key: checked(inner.reset(key, inner.params), "reset"))
        self._take = jax.jit(
            lambda key, state, x: checked(inner.step(key, state, x, inner.params), "step")
        )
        key = jax.ShapeDtypeStruct((2,), np.uint32)
        first = self._reset.eval_shape(key)
        mask = find_action_mask(first.observation, first.info)
        self._is_masked = rules.use_action_mask and mask is not None
        if self._is_masked:
            check_can_mask(space)
        stack_size = shell.metadata.get("stack_size", 1)
        self.spec = EnvSpec(shell.observation_space, space, num_envs, stack_size, self._is_masked)
        # A state often starts as whole numbers, and turns into floats at the first step.
        action = jax.ShapeDtypeStruct(space.shape, self._action_dtype)
        self._state_shapes = self._take.eval_shape(key, first.state, action).state

    def start(self, key: Array) -> EnvStates:
        return jax.vmap(self._start)(self._keys(key))

    def advance(
        self, states: EnvStates, actions: Array, key: Array, moving: Array | None = None
    ) -> tuple[EnvStates, Endings]:
        """Moves each one timestep on: a step, or a reset where an episode is over.

        Args:
            moving: False for environments that wait at their episode's end.
        """
        keys, is_step = self._keys(key), ~states.row.is_last
        moved, info = jax.vmap(self._step)(states, actions, keys)
        if self._env.has_costly_reset:
            moved = self._restart_few(
                moved, keys, ~is_step if moving is None else ~is_step & moving
            )
        else:
            moved = jax.vmap(_either)(is_step, moved, jax.vmap(self._start)(keys))
        moved = moved._replace(is_sound=moved.is_sound & states.is_sound)
        if moving is not None:
            moved = jax.vmap(_either)(moving, moved, states)
        length = moved.length * (is_step & moved.row.is_last)
        return moved, Endings(is_step, moved.score, length, info)

    def _keys(self, key: Array) -> Array:
        return jax.random.key_data(jax.random.split(key, self.spec.num_envs))

    def _restart_few(self, states: EnvStates, keys: Array, is_over: Array) -> EnvStates:
        """In small groups, while any is left. A `cond` would compute them all under `vmap`."""
        count = len(is_over)

        def restart(carry: tuple[EnvStates, Array]) -> tuple[EnvStates, Array]:
            (chosen,) = carry[1].nonzero(size=math.ceil(count / _RESET_GROUPS), fill_value=count)
            started = jax.vmap(self._start)(keys[chosen]), jnp.zeros_like(chosen, bool)
            return jax.tree.map(lambda x, new: x.at[chosen].set(new, mode="drop"), carry, started)

        return jax.lax.while_loop(lambda carry: carry[1].any(), restart, (states, is_over))[0]

    def _start(self, key: Array) -> EnvStates:
        first = self._reset(key)._replace(reward=0, terminated=False, truncated=False)
        return self._arrive(first, jnp.float32(0), jnp.int32(0), self._rules.blank_info)

    def _step(self, before: EnvStates, action: Array, key: Array) -> tuple[EnvStates, Tree]:
        after = self._take(key, before.state, self._place(action).astype(self._action_dtype))
        kept = stored_info(after.info, self._rules.blank_info, jnp)
        logged = jax.tree.map(jnp.float32, read_info(after.info, self._rules.info_keys))
        return self._arrive(after, before.score, before.length + 1, kept), logged

    def _arrive(self, given: JaxStep, score: Array, length: Array, info: Tree) -> EnvStates:
        reward, seen = jnp.float32(given.reward).reshape(()), given.observation
        terminated, truncated = (jnp.bool(x).reshape(()) for x in given[3:5])
        observation = map_space(_read_field, self.spec.observation_space, seen)
        score, is_last = score + reward, terminated | truncated | (length >= self._limit)
        checks = [jnp.isfinite(x).all() for x in jax.tree.leaves((observation, score))]
        mask = None
        if self._is_masked:
            mask = jnp.bool(find_action_mask(seen, given.info)).reshape(self.spec.num_actions)
            checks.append(mask.any() | is_last)
            mask |= ~mask.any()
        discount = jnp.float32(~(terminated | given.info.get("life_lost", False)))
        timestep = make_step(observation, reward, discount, length == 0, is_last, mask, info)
        state = jax.tree.map(lambda x, like: x.astype(like.dtype), given.state, self._state_shapes)
        return EnvStates(state, timestep, score, length, jnp.array(checks).all())


def _either(condition: Array, chosen: EnvStates, otherwise: EnvStates) -> EnvStates:
    return jax.tree.map(lambda x, y: jnp.where(condition, x, y), chosen, otherwise)


def _read_field(space: Any, value: Array) -> Array:
    if jnp.shape(value) != space.shape:
        raise DopaError(
            f"The observation has shape {jnp.shape(value)}, but its space is {space!s:.120}. "
            "Correct the environment or its observation_space."
        )
    return jnp.asarray(value, array_dtype(space))
