"""Munchausen RL (Vieillard et al., 2020): adds the action's own log-probability to the reward."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from dopa.agents.dqn import DQNAgent
from dopa.agents.implicit_quantile import ImplicitQuantileAgent
from dopa.agents.replay_agent import Learner
from dopa.config.parameters import Fraction, NonPositive, Positive, configurable
from dopa.errors import DopaError
from dopa.replay.interface import Batch
from dopa.rl.distributions import select
from dopa.types import Array, EnvSpec


@configurable
@dataclasses.dataclass(frozen=True)
class Munchausen:
    """The target of the paper's equation 2, whose policy is softmax(target Q-values / tau).

    Attributes:
        alpha: The weight of the bonus. An n-step return gets that of its first step only.
        clip_value_min: The floor of tau * log-probability in the bonus.
    """

    tau: Positive = 0.03
    alpha: Fraction = 0.9
    clip_value_min: NonPositive = -1.0

    def target(self, batch: Batch, *, q_tm1: Array, q_t: Array, samples_t: Array) -> Array:
        """[batch, n], from samples [batch, actions, n] of the next state's returns."""
        log_prob = select(
            jax.nn.log_softmax(q_tm1 / self.tau, where=batch.action_mask), batch.action
        )
        bonus = self.alpha * jnp.clip(self.tau * log_prob, self.clip_value_min, 0)
        policy_t = jax.nn.softmax(q_t / self.tau, where=batch.next_action_mask)[..., None]
        value_t = (policy_t * samples_t + self.tau * jax.scipy.special.entr(policy_t)).sum(1)
        return bonus[:, None] + batch.backup(value_t)


@configurable
class MunchausenDQNAgent(DQNAgent):
    def __init__(self, spec: EnvSpec, **kwargs: Any) -> None:
        super().__init__(spec, **kwargs)
        self.munchausen = _munchausen_for(self)

    def target(self, learner: Learner, batch: Batch, key: Array) -> Array:
        q_tm1 = self.q_values(learner.target_params, batch.observation, key)
        q_t = self.q_values(learner.target_params, batch.next_observation, key)
        return self.munchausen.target(batch, q_tm1=q_tm1, q_t=q_t, samples_t=q_t[..., None])[:, 0]


@configurable
class MunchausenIQNAgent(ImplicitQuantileAgent):
    def __init__(self, spec: EnvSpec, **kwargs: Any) -> None:
        super().__init__(spec, **kwargs)
        self.munchausen = _munchausen_for(self)

    def target(self, learner: Learner, batch: Batch, key: Array) -> Array:
        keys = jax.random.split(key, 3)
        return self.munchausen.target(
            batch,
            q_tm1=self.q_values(learner.target_params, batch.observation, keys[0]),
            q_t=self.q_values(learner.target_params, batch.next_observation, keys[1]),
            samples_t=self.next_quantiles(learner, batch, keys[2]),
        )


def _munchausen_for(agent: DQNAgent) -> Munchausen:
    if agent.double_dqn:
        raise DopaError(
            f"{type(agent).__name__}'s target picks no best action, so double Q does not apply. "
            "Bind DQNAgent.double_dqn = False."
        )
    return Munchausen()
