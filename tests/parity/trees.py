"""dopa's trees of weights, by the names that the records use."""

import functools

import jax
import numpy as np

from dopa.types import Tree
from tests.parity import weights
from tests.parity.weights import Arrays

_name = functools.partial(jax.tree_util.keystr, simple=True, separator="/")


def initial(shapes: Tree) -> Tree:
    return jax.tree.map_with_path(lambda path, x: weights.initial(_name(path), x.shape), shapes)


def named(tree: Tree) -> Arrays:
    return {f"weights/{_name(path)}": np.asarray(x) for path, x in jax.tree.leaves_with_path(tree)}
