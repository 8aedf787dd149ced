"""From a network's outputs to a distribution over any action space."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from dopa.rl.distributions import Categorical, Gaussian, MultiCategorical, mask_illegal
from dopa.types import Array, EnvSpec, Tree, action_unit


class ActionHead:
    """Reads outputs as logits, one for each choice; for a Box, as means."""

    def __init__(self, spec: EnvSpec, initial_std: float) -> None:
        space: Any = spec.action_space
        self._space, self._centre = space, spec.action_centre
        self._initial_std = initial_std
        size = math.prod(space.shape)
        if isinstance(space, spaces.Discrete):
            self._choices = [int(space.n)]
        elif isinstance(space, spaces.MultiDiscrete):
            self._choices = space.nvec.ravel().tolist()
        else:
            self._choices = [2] * size if isinstance(space, spaces.MultiBinary) else []
        self.num_outputs = sum(self._choices) or size

    def init(self) -> Tree:
        if self._choices:
            return {}
        return {"log_std": jnp.full(self.num_outputs, math.log(self._initial_std), jnp.float32)}

    def distribution(self, params: Tree, outputs: Array, action_mask: Array | None) -> Any:
        if isinstance(self._space, spaces.Discrete):
            return Categorical(mask_illegal(outputs, action_mask))
        if self._choices:
            return MultiCategorical.from_flat(outputs, self._choices)
        if self._centre is None:
            return Gaussian(outputs, params["log_std"])
        unit = action_unit(centre := np.array(self._centre))
        return Gaussian(centre + unit * outputs, params["log_std"] + np.log(unit))


def probabilities(distribution: Any) -> Array | None:
    """Of each choice. A Box has none."""
    choices = getattr(distribution, "parts", distribution)
    return jax.nn.softmax(choices.logits) if isinstance(choices, Categorical) else None
