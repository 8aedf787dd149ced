"""Optax optimisers as gin delivers them, and the gradient step that all agents take."""

from collections.abc import Callable
from typing import Any

import jax
import optax

from dopa.errors import DopaError
from dopa.networks.applying import differentiating
from dopa.types import Array, Tree


def as_optimizer(bound: Any, default: optax.GradientTransformation) -> Any:
    """Takes `@optax.adam()`, `@optax.adam`, or a list of such to apply in turn."""
    if bound is None:
        bound = default
    if callable(bound):
        bound = bound()
    if isinstance(bound, optax.GradientTransformation):
        return optax.with_extra_args_support(bound)
    if isinstance(bound, list | tuple) and bound:
        return optax.chain(*(as_optimizer(part, default) for part in bound))
    raise DopaError(
        f"The optimizer must be one of optax's, such as @optax.adam(), not {bound!r:.80}."
    )


def gradient_step(
    optimizer: Any,
    loss_fn: Callable[[Tree], tuple[Array, Any]],
    params: Tree,
    state: Tree,
    key: Array | None = None,
) -> tuple[Tree, Tree, Any]:
    """Returns new parameters, the optimiser's next state, and `loss_fn`'s second result.

    The networks' other state, such as BatchNorm's, is updated too. `key` is for their dropout.
    """

    def loss_and_state(params: Tree) -> tuple[Array, Any]:
        with differentiating(params, key) as changed:
            loss, details = loss_fn(params)
        return loss, (details, changed)

    (loss, (details, changed)), gradients = jax.value_and_grad(loss_and_state, has_aux=True)(params)
    # Line searches and Polyak steps ask for more than the gradient; the others ignore it.
    updates, state = optimizer.update(
        gradients,
        state,
        params,
        value=loss,
        grad=gradients,
        value_fn=lambda p: loss_and_state(p)[0],
    )
    leaves, structure = jax.tree.flatten(optax.apply_updates(params, updates))
    leaves = [changed.get(place, leaf) for place, leaf in enumerate(leaves)]
    return jax.tree.unflatten(structure, leaves), state, details
