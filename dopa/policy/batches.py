"""A loaded policy in several environments at once, with what it makes of each observation."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from dopa.errors import DopaError
from dopa.networks.probing import probe
from dopa.types import Agent, Array, HasEstimates, Policy, Step, Tree, map_space


class Prediction(NamedTuple):
    """Each array has the batch as its first axis. What the agent does not have is None.

    Attributes:
        action: As the environments take them.
        value: The return that the agent expects, in the rewards that it learned from.
        q_values: The same for each action.
        probabilities: Of each choice. Where an action has several parts, [batch, parts, choices].
        features: What the encoder makes of the observations.
    """

    action: np.ndarray
    value: np.ndarray | None = None
    q_values: np.ndarray | None = None
    probabilities: np.ndarray | None = None
    features: np.ndarray | None = None


def predict_step(
    agent: Agent, policy: Policy, memory: Tree, step: Step, key: Array
) -> tuple[dict[str, Array], Tree]:
    """The fields of a `Prediction`, with the agent's own actions; and the next memory."""

    def forget(blank: Array, x: Array) -> Array:
        if x.shape[:1] != step.is_first.shape:
            return x
        return jnp.where(step.is_first.reshape(-1, *(1,) * (x.ndim - 1)), blank, x)

    memory = jax.tree.map(forget, agent.initial_memory(len(step.is_first)), memory)
    seen = probe(lambda: agent.act(policy, memory, step, key, training=False))
    outputs = {"action": seen.result[0], "features": seen.features}
    if isinstance(agent, HasEstimates):
        outputs |= agent.estimates(policy, memory, step, key)
    return {name: x for name, x in outputs.items() if x is not None}, seen.result[1]


def unbatch(space: spaces.Space, observations: Any) -> list[Any]:
    """From a list of observations, or from a batch as a vector environment gives it."""
    if isinstance(observations, list) and observations:
        return observations
    try:
        lengths = set(jax.tree.leaves(map_space(lambda _, x: len(x), space, observations)))
    except (IndexError, KeyError, TypeError, ValueError):
        lengths = set()
    if len(lengths) != 1 or lengths == {0}:
        raise DopaError(
            "predict takes a list of observations, or a batch as a vector environment gives it. "
            "For a single one, use act."
        )
    return [
        map_space(lambda _, x, at=index: x[at], space, observations)
        for index in range(lengths.pop())
    ]
