"""A goal environment's own `compute_reward` and `compute_terminated`, called from compiled code."""

import contextlib
import copy
import functools
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from dopa.errors import DopaError
from dopa.types import Array, EnvSpec, Tree, array_dtype

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
_TRIAL_STEPS = 11  # unlike any likely size of a goal, so that a wrong axis shows


class GoalFunctions:
    """They are those of one more instance of the environment, and a few steps there check them.

    Attributes:
        blank_info: Zeros for each entry of `info` that they read; None if they read none.
    """

    def __init__(self, spec: EnvSpec, info_keys: tuple[str, ...]) -> None:
        space = spec.observation_space
        if not (isinstance(space, spaces.Dict) and {ACHIEVED, DESIRED} <= space.keys()):
            raise DopaError(
                f"HindsightReplayBuffer needs observations with an {ACHIEVED!r} and a {DESIRED!r}, "
                f"but they are {space!s:.200}. Add those, or use another replay."
            )
        self.blank_info: dict[str, np.ndarray] | None = None
        self._functions: dict[str, Callable[..., Any]] = {}
        if spec.create_environment:  # a loaded policy draws no batches
            env = spec.create_environment()
            weakref.finalize(self, env.close).atexit = False
            self._try_out(getattr(env.unwrapped, "envs", [env])[0], info_keys)

    def judge(self, achieved: Tree, desired: Tree, info: Tree, *stored: Array) -> tuple[Array, ...]:
        """Rewards and discounts, [time, batch].

        Args:
            stored: Which steps to judge anew, and the rewards and discounts that the others keep.
        """
        return jax.pure_callback(
            self._judge, stored[1:], achieved, desired, info, *stored, vmap_method="sequential"
        )

    def _judge(self, *given: Tree) -> tuple[np.ndarray, np.ndarray]:
        *steps, asked, reward, discount = jax.tree.map(np.array, given)
        achieved, desired, info = jax.tree.map(lambda x: x[asked], steps)
        if count := int(asked.sum()):
            infos = np.empty(count, object)
            infos[:] = [_StoredInfo(info or {}, index) for index in range(count)]
            reward[asked] = self._functions["reward"](achieved, desired, infos)
            if "terminated" in self._functions:
                discount[asked] = 1 - self._functions["terminated"](achieved, desired, infos)
        return reward, discount

    def _try_out(self, env: Any, info_keys: tuple[str, ...]) -> None:
        steps, read = list(_trial_steps(env)), dict.fromkeys(info_keys)
        achieved, desired, rewards, endings, infos = zip(*steps, strict=True)
        goals = [jax.tree.map(lambda *x: np.array(x), *each) for each in (achieved, desired)]
        watched = np.empty(len(steps), object)
        watched[:] = [_WatchedInfo(info, read) for info in infos]
        owner = getattr(
            env.unwrapped, "func_env", getattr(env.unwrapped, "jax_env", None)
        )  # in JAX
        for name, given in ("reward", rewards), ("terminated", endings):
            method = f"compute_{name}"
            function = getattr(owner, method, None)
            function = env.get_wrapper_attr(method) if env.has_wrapper_attr(method) else function
            if function is None and name == "reward":
                raise DopaError(
                    "HindsightReplayBuffer needs the environment's compute_reward(achieved_goal, "
                    "desired_goal, info), and it has none. Add that, or use another replay."
                )
            if function is not None:
                self._functions[name] = _checked(function, method, (*goals, watched), given)
        if lacking := [key for key in read if not all(_is_array(x.get(key)) for x in infos)]:
            raise DopaError(
                f"The environment's compute_reward or compute_terminated reads info[{lacking[0]!r}]"
                ". Give that at every step, as a number or an array, so that it can be stored."
            )
        examples = {key: np.asarray(infos[0][key]) for key in read}
        self.blank_info = {
            k: np.zeros(x.shape, array_dtype(x)) for k, x in examples.items()
        } or None


def _trial_steps(env: Any) -> Iterator[tuple[Any, ...]]:
    actions, is_over = copy.deepcopy(env.action_space), True
    actions.seed(0)
    for number in range(_TRIAL_STEPS):
        if is_over:
            env.reset(seed=number)
        seen, reward, terminated, truncated, info = copy.deepcopy(env.step(actions.sample()))
        is_over = terminated or truncated
        yield seen[ACHIEVED], seen[DESIRED], reward, terminated, info


def _checked(function: Any, name: str, steps: tuple[Any, ...], given: Any) -> Callable[..., Any]:
    """It is called with whole batches if it gives the same answers so, which is far quicker."""
    one_by_one, at_once = (functools.partial(each, function) for each in (_one_by_one, _at_once))
    for found, wanted in zip(one_by_one(*steps), np.ravel(given), strict=True):
        if not np.isclose(found, wanted, rtol=1e-4, atol=1e-6):
            raise DopaError(
                f"In a trial step, the environment's {name} gave {found:g}, where its step gave "
                f"{wanted:g}. Make them agree; a wrapper that changes one must change the other."
            )
    # The steps' own goals may all be missed alike, so half are swapped for the achieved ones.
    is_even = np.arange(_TRIAL_STEPS) % 2 == 0
    mixed = jax.tree.map(lambda x, y: np.where(is_even, x.T, y.T).T, *steps[:2])
    steps = steps[0], mixed, steps[2]
    expected = one_by_one(*steps)
    with contextlib.suppress(Exception):
        if np.allclose(at_once(*steps), expected):
            return at_once
    return one_by_one


def _one_by_one(function: Any, achieved: Tree, desired: Tree, infos: np.ndarray) -> np.ndarray:
    def call(index: int) -> Any:
        return function(_row(achieved, index), _row(desired, index), infos[index])

    return np.array([*map(call, range(len(infos)))], np.float32).reshape(len(infos))


def _at_once(function: Any, achieved: Tree, desired: Tree, infos: np.ndarray) -> np.ndarray:
    return np.asarray(function(achieved, desired, infos), np.float32).reshape(len(infos))


def _row(goals: Tree, index: int) -> Tree:
    return goals[index] if type(goals) is np.ndarray else jax.tree.map(lambda x: x[index], goals)


def _is_array(value: Any) -> bool:
    return np.asarray(value).dtype.kind in "biuf"


class _WatchedInfo(Mapping[str, Any]):
    """Notes in `read` which keys are looked up."""

    def __init__(self, info: Mapping[str, Any], read: dict[str, None]) -> None:
        self._info, self._read = info, read

    def __getitem__(self, key: str) -> Any:
        self._read[key] = None
        return self._info[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._info)

    def __len__(self) -> int:
        return len(self._info)


class _StoredInfo(Mapping[str, Any]):
    """One step's. A key that was not stored is an error even in `get`, whose default would lie."""

    def __init__(self, columns: dict[str, np.ndarray], index: int) -> None:
        self._columns, self._index = columns, index

    def __getitem__(self, key: str) -> Any:
        if key not in self._columns:
            raise DopaError(
                f"The environment now reads info[{key!r}], which the replay has not stored. Add it "
                "to HindsightReplayBuffer.info_keys, and start a new run."
            )
        return self._columns[key][self._index]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)
