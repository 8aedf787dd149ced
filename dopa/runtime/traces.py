"""Shapes, and what a traced program computes before it is compiled."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import jaxprs_in_params

from dopa.types import Tree


def shapes_of(tree: Tree, *leading: int) -> Tree:
    """Shapes and dtypes without devices, and with any `leading` axes added."""
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct((*leading, *x.shape), x.dtype), tree)


def strongly_typed(tree: Tree) -> Tree:
    """A weakly typed state would compile `learn` twice, and differ from a restored one."""
    arrays = jax.tree.map(jnp.asarray, tree)
    return jax.tree.map(
        lambda x: x.astype(x.dtype) if getattr(x, "weak_type", False) else x, arrays
    )


def equations(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner)


def arrays(jaxpr: Any) -> set[Any]:
    """The shapes and dtypes of all its intermediate results."""
    results = {result.aval for equation in equations(jaxpr) for result in equation.outvars}
    return {each for each in results if hasattr(each, "shape")}
