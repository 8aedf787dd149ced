"""Calling a network that may have dropout, or state that is not weights.

A network is *training* in a pass with the weights that `gradient_step` is differentiating. Only
such a pass has dropout and changes the state; acting and target networks read the state as it is.
"""

import contextlib
import contextvars
import dataclasses
import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import flax.linen as nn
import jax

from dopa.errors import DopaError
from dopa.types import Array, Tree


@dataclasses.dataclass
class _Differentiation:
    places: dict[int, int]  # of the differentiated arrays among their tree's leaves, by identity
    key: Array | None
    changed: dict[int, Array] = dataclasses.field(default_factory=dict)  # state, by place
    passes: int = 0


_DIFFERENTIATION = contextvars.ContextVar[_Differentiation | None]("differentiation", default=None)
_IS_TRAINING = contextvars.ContextVar("is_training", default=False)
MEMORY = "memory"  # the collection in which recurrent layers find and leave their state
_FIRST_KEY = 2**30  # apart from those that the agent splits off the same key


def apply(
    module: nn.Module,
    variables: Tree,
    *inputs: Any,
    rngs: dict[str, Array] | None = None,
    mutable: Sequence[str] = (),
    **options: Any,
) -> Any:
    """As `module.apply`, with its `training` argument, its dropout key and its state seen to."""
    current, rngs = _DIFFERENTIATION.get(), dict(rngs or {})
    variables = {name: tree for name, tree in variables.items() if name != "auxiliary"}
    weights = jax.tree.leaves(variables.get("params"))
    if not (current and weights and all(id(x) in current.places for x in weights)):
        options |= training_argument(module, len(inputs), options.get("method"))
        return module.apply(variables, *inputs, rngs=rngs, mutable=mutable or False, **options)
    current.passes += 1
    if current.key is not None:
        rngs["dropout"] = jax.random.fold_in(current.key, _FIRST_KEY + current.passes)
    state = [name for name in variables if name not in ("params", *mutable)]
    with _setting(_IS_TRAINING, True):
        options |= training_argument(module, len(inputs), options.get("method"))
        outputs, new = module.apply(
            variables, *inputs, rngs=rngs, mutable=[*state, *mutable], **options
        )
    for name in state:
        for old, value in zip(*map(jax.tree.leaves, (variables[name], new[name])), strict=True):
            if value is not old:  # the first pass to change it counts
                current.changed.setdefault(current.places[id(old)], value)
    return (outputs, {name: new[name] for name in mutable}) if mutable else outputs


def is_training() -> bool:
    """What a network's `training` argument is, for a module deep inside it."""
    return _IS_TRAINING.get()


def training_argument(module: nn.Module, inputs: int, method: str | None = None) -> dict[str, Any]:
    """For a parameter named `training`, or one that the module needs beyond that many inputs."""
    owner = getattr(module, "nnx_class", type(module))
    _, *declared = inspect.signature(getattr(owner, method or "__call__")).parameters.values()
    for each in declared[inputs:]:
        is_needed = each.default is each.empty and each.kind is each.POSITIONAL_OR_KEYWORD
        if each.name == "training" or is_needed:
            return {each.name: is_training()}
    return {}


def check_state(module: nn.Module, variables: Tree, *inputs: Any) -> None:
    """State that training never changes, or that acting must change, would be silently wrong."""
    state = {name: tree for name, tree in variables.items() if name not in ("params", MEMORY)}
    if not state or hasattr(module, "nnx_class"):  # its bridge writes all of it at every call
        return
    key = jax.random.key(0)
    for is_training in False, True:
        with _setting(_IS_TRAINING, is_training):
            flag = training_argument(module, len(inputs))
            _, new = module.apply(variables, *inputs, rngs={"dropout": key}, mutable=True, **flag)
        for name, tree in state.items():
            before, after = ([id(x) for x in jax.tree.leaves(each)] for each in (tree, new[name]))
            if (before == after) == is_training or len(before) != len(after):
                raise DopaError(
                    f"The network {type(module).__name__} must update its {name!r} variables in "
                    "training, and only then. Give it a last argument `training`, and pass that "
                    "on, as in nn.BatchNorm(use_running_average=not training)."
                )


@contextlib.contextmanager
def differentiating(params: Tree, key: Array | None) -> Iterator[dict[int, Array]]:
    """Gives the networks' new state, by its places among the leaves of `params`."""
    places = {id(leaf): place for place, leaf in enumerate(jax.tree.leaves(params))}
    with _setting(_DIFFERENTIATION, current := _Differentiation(places, key)):
        yield current.changed


@contextlib.contextmanager
def _setting(variable: contextvars.ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
