"""Tiny JAX environments whose true values are known."""

import gin
import jax
import jax.numpy as jnp
from gymnasium import spaces
from gymnasium.experimental.functional import FuncEnv

from tests.support.environments import KnownValues


@gin.configurable
class JaxKnownValues(FuncEnv):
    """`KnownValues`, given a time limit of 3. An illegal action pays NaN."""

    observation_space = spaces.Box(0, 1, (len(KnownValues.VALUES),))
    action_space = spaces.Discrete(4)

    def initial(self, rng):
        path = jax.random.randint(rng, (), 0, len(KnownValues.PATHS))
        return {"path": path, "time": 0, "illegal": 1 + path % 3}

    def transition(self, state, action, rng):
        return state | {"time": state["time"] + 1, "illegal": jax.random.randint(rng, (), 1, 4)}

    def observation(self, state, rng):
        return jnp.eye(len(KnownValues.VALUES))[self._of_path(state, 0)[state["time"]]]

    def reward(self, state, action, next_state, rng):
        is_legal = self.state_info(state)["action_mask"][action]
        return jnp.where(is_legal, self._of_path(state, 1)[state["time"]], jnp.nan)

    def terminal(self, state, rng):
        return self._of_path(state, 2) & (state["time"] == 3)

    def state_info(self, state):
        return {"action_mask": (jnp.arange(4) > 0) & (jnp.arange(4) != state["illegal"])}

    def transition_info(self, state, action, next_state):
        return self.state_info(next_state)

    def _of_path(self, state, column):
        return jnp.array([path[column] for path in KnownValues.PATHS])[state["path"]]


@gin.configurable
class JaxReporting(FuncEnv):
    """`Reporting`."""

    observation_space = spaces.Box(0, 5, (1,))
    action_space = spaces.Discrete(2)

    def initial(self, rng):
        return {"time": 0, "length": jax.random.randint(rng, (), 2, 6)}

    def transition(self, state, action, rng):
        return state | {"time": state["time"] + 1}

    def observation(self, state, rng):
        return jnp.float32([state["time"]])

    def reward(self, state, action, next_state, rng):
        return 1.0

    def terminal(self, state, rng):
        return state["time"] >= state["length"]

    def state_info(self, state):
        return {}

    def transition_info(self, state, action, next_state):
        return {"time": next_state["time"], "is_success": next_state["time"] % 2 == 0}
