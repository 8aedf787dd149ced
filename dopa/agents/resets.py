"""Choosing layers by name, to reset them, shrink and perturb them, or freeze them."""

import re
from typing import Any

import jax
import jax.numpy as jnp
import optax

from dopa.config.parameters import configurable
from dopa.errors import DopaError
from dopa.types import Array, Tree


def select_layers(params: Tree, pattern: str) -> Tree:
    """For each array, whether the regular expression occurs in its name.

    A name is a path such as 'params/DefaultEncoder_0/Conv_1/kernel'.
    """
    try:
        search = re.compile(pattern).search
    except re.error as error:
        raise DopaError(f"{pattern!r} is no regular expression for layers: {error}.") from None
    chosen = jax.tree.map_with_path(lambda path, _: bool(search(_name(path))), params)
    if not any(jax.tree.leaves(chosen)):
        layers = {_name(path[:-1] or path): None for path, _ in jax.tree.leaves_with_path(params)}
        raise DopaError(f"No layer matches {pattern!r}. There are: {', '.join(layers)}.")
    return chosen


def shrink_and_perturb(params: Tree, fresh: Tree, chosen: Tree, keep: float = 0.0) -> Tree:
    """Where `chosen`, the share `keep` of the old weights plus the rest of the fresh ones.

    That is Ash and Adams (2020), and with `keep` 0 a plain reset.

    Args:
        chosen: For each array, a flag as from `select_layers`, or flags that broadcast to it.
    """

    def mix(old: Array, new: Array, flags: Array) -> Array:
        return jnp.where(flags, keep * old + (1 - keep) * new, old)

    return jax.tree.map(mix, params, fresh, chosen)


def reset_optimizer(optimizer: Any, state: Tree, params: Tree, chosen: Tree) -> Tree:
    """Makes it forget the `chosen` weights. Counts go on, and with them any schedule."""
    flags = {_name(path): each for path, each in jax.tree.leaves_with_path(chosen)}
    shapes = {_name(path): x.shape for path, x in jax.tree.leaves_with_path(params)}

    def reset(path: Any, old: Array, new: Array) -> Array:
        names = (_name(path[start:]) for start in range(len(path)))
        if (name := next((each for each in names if each in flags), None)) is None:
            return old
        # A factored moment is about whole rows or columns, so only a whole array's reset counts.
        return jnp.where(
            flags[name] if old.shape == shapes[name] else jnp.all(flags[name]), new, old
        )

    return jax.tree.map_with_path(reset, state, optimizer.init(params))


@configurable
def freeze_layers(layers: str = "Encoder") -> optax.GradientTransformation:
    """Put it last in a chain of optimisers, and the layers whose names match never change."""

    def leave_out(updates: Tree, _: Tree) -> Tree:
        chosen = select_layers(updates, layers)
        return jax.tree.map(lambda x, is_frozen: jnp.where(is_frozen, 0, x), updates, chosen)

    return optax.stateless(leave_out)


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")
