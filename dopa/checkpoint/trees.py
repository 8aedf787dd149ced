"""Trees of arrays as flat tables by name, such as 'learner/params/params/Dense_0/kernel'."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from dopa.errors import DopaError
from dopa.runtime.counts import LongCount, is_long
from dopa.types import Tree


def by_name(tree: Tree, is_leaf: Callable[[Any], bool] | None = None) -> dict[str, Any]:
    return {
        "/".join(_part_name(part) for part in path): leaf
        for path, leaf in jax.tree.leaves_with_path(tree, is_leaf)
    }


def to_numpy(tree: Tree) -> dict[str, np.ndarray]:
    """Copies: a view would stop JAX from updating the original in place."""
    return {name: np.array(_stored_form(leaf)) for name, leaf in by_name(tree, is_long).items()}


def from_numpy(template: Tree, arrays: Mapping[str, Any]) -> Tree:
    """The template's tree with the stored values, which must match it in every name and shape."""
    expected = by_name(template, is_long)
    for name in sorted(expected.keys() | arrays.keys()):
        wanted: Any = expected.get(name)
        stored: Any = arrays.get(name)
        if is_long(wanted):
            wanted = wanted.high
        elif _is_key(wanted):
            wanted = jax.eval_shape(jax.random.key_data, wanted)
        if _is_past_int32(stored) and getattr(wanted, "dtype", None) == np.int32:
            stored = stored.astype(np.int32)
        if _describe(wanted) != _describe(stored):
            raise DopaError(f"{name} is {_describe(stored)} there, but {_describe(wanted)} here")
    leaves = [_restored_form(leaf, arrays[name]) for name, leaf in expected.items()]
    return jax.tree.unflatten(jax.tree.structure(template, is_long), leaves)


def _part_name(part: Any) -> str:
    name = jax.tree_util.keystr((part,), simple=True)
    return name.replace("%", "%25").replace("/", "%2F")  # a user's key may hold the separator


def _is_key(leaf: Any) -> bool:
    return leaf is not None and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _is_past_int32(stored: Any) -> bool:
    return stored is not None and stored.dtype == np.int64 and stored.max(initial=0) >= 2**31


def _stored_form(leaf: Any) -> Any:
    """A count is an int32 for as long as it fits, so a run's length may change when it resumes."""
    if is_long(leaf):
        return np.array(leaf, np.int64 if _is_past_int32(np.array(leaf)) else np.int32)
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf


def _restored_form(leaf: Any, stored: Any) -> Any:
    if is_long(leaf) or (leaf.dtype == np.int32 and _is_past_int32(stored)):
        return LongCount.of(stored)
    return jax.random.wrap_key_data(stored) if _is_key(leaf) else stored


def _describe(leaf: Any) -> str:
    return "absent" if leaf is None else f"{leaf.dtype}{list(leaf.shape)}"
