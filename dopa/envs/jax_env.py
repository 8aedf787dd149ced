"""What dopa asks of an environment that is written in JAX."""

import abc
from collections.abc import Mapping
from typing import Any, NamedTuple

from gymnasium import spaces

from dopa.types import Array, Tree


class JaxStep(NamedTuple):
    """What a reset or a step leads to. At an episode's end, it is that episode's own last state."""

    state: Tree
    observation: Tree
    reward: Array = 0.0
    terminated: Array = False  # nothing can follow
    truncated: Array = False  # a time limit, from which agents bootstrap
    info: Mapping[str, Any] = {}


class JaxEnv(abc.ABC):
    """One instance, as pure functions. dopa batches them, and resets when an episode is over.

    Attributes:
        params: The environment's parameters, which `reset` and `step` are given.
        max_episode_steps: A time limit that dopa applies.
        has_costly_reset: Resets are then computed only where an episode is over. Otherwise all are
            computed at each step and most dropped, which is quicker if they are cheap.
        metadata: As gymnasium's, with the `name`, and any `protocol` and `stack_size`. With
            'rgb_array' among its `render_modes`, `render(state, params)` must return a picture.
    """

    observation_space: spaces.Space
    action_space: spaces.Space
    params: Tree = None
    max_episode_steps: int | None = None
    has_costly_reset = False
    metadata: Mapping[str, Any] = {}

    @abc.abstractmethod
    def reset(self, key: Array, params: Tree) -> JaxStep: ...

    @abc.abstractmethod
    def step(self, key: Array, state: Tree, action: Array, params: Tree) -> JaxStep: ...
