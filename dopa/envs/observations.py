"""Checking observations and copying them into the arrays that JAX will read."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from dopa.envs.text import number_words
from dopa.errors import DopaError
from dopa.types import Tree, Words, array_dtype, map_space

_ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary, Words)
_SHORT = 32  # numbers, which Python checks in less time than a call of NumPy takes


class ObservationReader:
    """Reads observations of one space, casting 64-bit numbers but refusing overflow."""

    def __init__(self, space: spaces.Space) -> None:
        self._space = space
        self._fields = list(_fields(space, ()))
        self._is_one_array = isinstance(space, _ARRAY_SPACES)
        if not self._fields:
            raise DopaError("The observation space is empty. Give it at least one field.")

    def read(self, observation: Any) -> Tree:
        """A copy, since an environment may reuse its array."""
        if self._is_one_array:
            return self._fields[0].read(observation)
        arrays = iter(self.read_arrays(observation))
        return map_space(lambda _: next(arrays), self._space)

    def read_arrays(self, observation: Any) -> list[np.ndarray]:
        """In the order of `array_fields`."""
        return [field.read(observation) for field in self._fields]


def array_fields(space: spaces.Space) -> list[Any]:
    return [field.space for field in _fields(space, ())]


def map_arrays(function: Callable[..., Any], *trees: Tree) -> Tree:
    """`jax.tree.map` for dicts, tuples and None, without JAX."""
    return _map_columns(lambda column: function(*column), trees)


def stack(trees: Sequence[Tree]) -> Tree:
    return _map_columns(np.array, trees)


def _map_columns(function: Callable[[Sequence[Any]], Any], trees: Sequence[Tree]) -> Tree:
    first = trees[0]
    if isinstance(first, dict):
        return {key: _map_columns(function, [tree[key] for tree in trees]) for key in first}
    if isinstance(first, tuple):
        items = [_map_columns(function, column) for column in zip(*trees, strict=True)]
        return type(first)(*items) if hasattr(first, "_fields") else tuple(items)
    return None if first is None else function(trees)


@dataclasses.dataclass
class _Field:
    path: tuple[Any, ...]
    space: Any

    def __post_init__(self) -> None:
        self.name = "observation" + "".join(f"[{part!r}]" for part in self.path)
        self.dtype, self.shape = array_dtype(self.space), self.space.shape
        self.categories, self.is_text = None, isinstance(self.space, Words)
        if isinstance(self.space, spaces.Discrete | spaces.MultiDiscrete):
            sizes = self.space.n if isinstance(self.space, spaces.Discrete) else self.space.nvec
            self.categories = self.space.start, np.int64(self.space.start) + sizes

    def read(self, observation: Any) -> np.ndarray:
        try:
            for part in self.path:
                observation = observation[part]
            given = np.asarray(observation)
        except (KeyError, IndexError, TypeError, ValueError):
            raise self._refuse("is missing or is not an array") from None
        if self.is_text:
            if not isinstance(observation, str):
                raise self._refuse(f"is not text: {observation!r:.80}")
            return number_words(observation, *self.shape)
        kind = given.dtype.kind
        if kind not in "biuf":
            raise self._refuse(f"is not an array of numbers: {observation!r:.80}")
        if given.shape != self.shape:
            raise self._refuse(f"has shape {given.shape}, not {self.shape}")
        if kind == "f" and not _is_finite(given):
            raise self._refuse("holds NaN or infinity")
        array = given.copy() if given.dtype == self.dtype else self._cast(given)
        if self.categories and ((array < self.categories[0]) | (array >= self.categories[1])).any():
            raise self._refuse(f"is {observation}, which is outside its space")
        return array

    def _cast(self, given: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            array = given.astype(self.dtype)
        if self.dtype.kind == "f" and not np.isfinite(array).all():
            raise self._refuse(f"is too large for {self.dtype}")
        if self.dtype.kind != "f" and (array != given).any():
            value = given[array != given].flat[0]
            raise self._refuse(f"holds {value}, which does not fit {self.dtype}")
        return array

    def _refuse(self, problem: str) -> DopaError:
        return DopaError(
            f"The {self.name} {problem}. Its space is {self.space!s:.120}; "
            "correct the environment or its observation_space."
        )


def _is_finite(array: np.ndarray) -> bool:
    if array.ndim == 1 and len(array) <= _SHORT:
        return all(map(math.isfinite, array.tolist()))
    return bool(np.isfinite(array).all())


def _fields(space: spaces.Space, path: tuple[Any, ...]) -> Iterator[_Field]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for key, part in parts:
            yield from _fields(part, (*path, key))
    elif isinstance(space, _ARRAY_SPACES):
        yield _Field(path, space)
    else:
        where = "".join(f"[{part!r}]" for part in path)
        raise DopaError(
            f"observation_space{where} is a {type(space).__name__}. dopa reads Box, Discrete, "
            "MultiDiscrete, MultiBinary and Text, nested in Dict and Tuple; convert or drop this "
            "one with a gymnasium ObservationWrapper."
        )


def sees_the_same(space: spaces.Space, other: spaces.Space) -> bool:
    """Whether they are equal, apart from bounds that one of them leaves open.

    Two versions of an environment often differ so, such as one in JAX and one in Python.
    """
    if not (isinstance(space, spaces.Box) and isinstance(other, spaces.Box)):
        return space == other
    if (space.shape, space.dtype) != (other.shape, other.dtype):
        return False
    ours, theirs = np.array([space.low, space.high]), np.array([other.low, other.high])
    return bool((np.isclose(ours, theirs) | np.isinf(ours) | np.isinf(theirs)).all())
