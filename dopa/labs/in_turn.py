"""Updates in which an agent's networks take their gradient steps one after another."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

import dopa
from dopa.labs import Array, Tree

_WITH = {"auxiliary": "critics", "log_temperature_gain": "actor"}  # weights that join a group


class Optimizers:
    """One for each group of weights, which goes by its key in the agent's `params`."""

    def __init__(self, **by_group: Any) -> None:
        self._by_group = by_group

    def init(self, params: Tree) -> Tree:
        return {name: each.init(_group(params, name)) for name, each in self._by_group.items()}

    def step(
        self, group: str, loss: Callable[[Tree], Any], learner: dopa.Learner, key: Array
    ) -> tuple[dopa.Learner, Any]:
        """As `dopa.gradient_step`. `loss` gets all the weights, and only the group's change."""
        params, states = learner.params, learner.optimizer_state
        own, state, details = dopa.gradient_step(
            self._by_group[group],
            lambda own: loss(params | own),
            _group(params, group),
            states[group],
            key,
        )
        stepped = learner._replace(params=params | own, optimizer_state=states | {group: state})
        return stepped, details


def delayed(
    delay: int, step: Callable[[dopa.Learner], tuple[dopa.Learner, Array]], learner: dopa.Learner
) -> tuple[dopa.Learner, Array]:
    """Takes the step in the last of each `delay` updates.

    The loss that comes back is scaled so that its mean over all updates is that over the steps.
    """
    if delay == 1:
        return step(learner)
    is_due = (learner.updates + 1) % delay == 0
    learner, loss = dopa.when(is_due, lambda both: step(both[0]), (learner, jnp.float32(0)))
    return learner, delay * loss


def _group(params: Tree, name: str) -> Tree:
    return {key: part for key, part in params.items() if _WITH.get(key, key) == name}
