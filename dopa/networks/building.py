"""Creating a module that gin names, be it dopa's or the user's."""

import inspect
from collections.abc import Callable
from typing import Any, cast

import flax.linen as nn
import jax
import jax.numpy as jnp

from dopa.config import names
from dopa.errors import DopaError
from dopa.networks.applying import check_state, training_argument
from dopa.types import Array, Tree

ModuleFactory = Callable[..., Any]
# The user's choices, which a network may not ignore, and how each is turned off.
_CHOICES = {
    "encoder": None,
    "recurrent": None,
    "noisy": False,
    "dueling": False,
    "layer_norm": False,
}


def build(factory: ModuleFactory, **offered: Any) -> Any:
    """Calls `factory` with those of `offered` that it declares and that are not None."""
    label = getattr(factory, "__name__", repr(factory))
    if isinstance(factory, nn.Module):
        raise DopaError(f"Bind the class, not an instance: @{type(factory).__name__}, without ().")
    declared = names.parameters(factory)[0]
    for name, off in _CHOICES.items():
        if offered.get(name) and name not in declared:
            raise DopaError(
                f"The agent's {name} is set, but the network {label} has no `{name}` field to "
                f"take it. Add that field, or bind {name} to {off}."
            )
    arguments = {
        name: value for name, value in offered.items() if name in declared and value is not None
    }
    if inspect.isclass(factory) and "rngs" in declared:
        from flax import nnx  # slow to import, and only NNX modules take `rngs`

        return nnx.bridge.ToLinen(cast(Any, factory), kwargs=arguments)
    module = factory(**arguments)
    if not isinstance(module, nn.Module):
        raise DopaError(f"{label} gave {module!r:.80}. A network or encoder must be a Flax module.")
    return module


def initialize(module: nn.Module, key: Array, *inputs: Tree, output_shapes: Tree) -> Tree:
    """The module's variables, after checking what it returns for a batch of examples."""
    label, rngs = type(module).__name__, {"params": key, "noise": key}
    flag = training_argument(module, len(inputs))
    outputs, variables = module.init_with_output(rngs, *inputs, **flag)
    shapes = jax.tree.map(lambda output: output.shape, outputs)
    if shapes != output_shapes:
        raise DopaError(
            f"For a batch of {len(jax.tree.leaves(inputs)[0])} observations, the network {label} "
            f"must return shape {output_shapes}, but it returned {shapes}. "
            "The batch axis comes first."
        )
    for path, x in jax.tree.leaves_with_path(variables):
        if not jnp.issubdtype(x.dtype, jnp.floating):
            raise DopaError(
                f"The network {label} keeps {jax.tree_util.keystr(path)} as {x.dtype}. Its state "
                "is stored among its weights, so make that a float."
            )
    check_state(module, variables, *inputs)
    return variables
