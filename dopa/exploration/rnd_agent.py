"""PPO with a second critic, for a bonus that outlasts the episode (Burda et al., 2019)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from dopa.agents import rollout_agent
from dopa.agents.ppo import PPOAgent
from dopa.agents.rollout_agent import Examples
from dopa.config.parameters import configurable
from dopa.exploration.rnd import RNDBonus
from dopa.rl.returns import generalized_advantages
from dopa.types import Array, EnvSpec, Metrics, Policy, Step, Trajectory, Tree


class State(NamedTuple):
    policy: Policy
    optimizer_state: Tree
    bonus: Tree


@configurable
class RNDAgent(PPOAgent):
    """Values the environment's reward and `RNDBonus` apart, and acts on their advantages' sum.

    The bonus's return goes on into the next episode, so a risk costs it no more than a restart.
    It is discounted by `RNDBonus.gamma`. `RNDBonus.reward_weight` multiplies the other advantage.
    """

    num_values = 2  # the reward's, then the bonus's

    def __init__(
        self, spec: EnvSpec, *, bonus: Callable[[EnvSpec], RNDBonus] = RNDBonus, **kwargs: Any
    ) -> None:
        super().__init__(spec, **kwargs)
        self.bonus = bonus(spec)

    def init(self, key: Array, start_from: Policy | None = None) -> Any:
        key, bonus_key = jax.random.split(key)
        return State(*super().init(key, start_from), self.bonus.init(bonus_key))

    def learn(self, state: Any, trajectory: Trajectory, key: Array) -> tuple[Any, Metrics]:
        key, bonus_key = jax.random.split(key)
        bonus, bonuses, paid = self.bonus.pay(state.bonus, trajectory, bonus_key, episodic=False)
        rewards = jnp.stack([trajectory.steps.reward, jnp.pad(bonuses, ((1, 0), (0, 0)))], -1)
        trajectory = trajectory._replace(steps=trajectory.steps._replace(reward=rewards))
        learned, metrics = super().learn(rollout_agent.State(*state[:2]), trajectory, key)
        return State(*learned, bonus), metrics | paid

    def loss(self, params: Tree, batch: Examples, key: Array) -> tuple[Array, Metrics]:
        distribution, values = self.predict_batch(params, batch)
        acted, is_step = batch.extras
        steps = batch._replace(
            extras=acted,
            value=batch.value[:, 0],
            advantage=batch.advantage[:, 0],
            is_transition=batch.is_transition & is_step,
        )
        advantage = self.bonus.reward_weight * steps.advantage + batch.advantage[:, 1]
        loss, metrics = self._clipped_loss(distribution, values[:, 0], steps, advantage)
        errors = (batch.value + batch.advantage - values)[:, 1]
        bonus_loss = 0.5 * batch.mean(errors**2)
        return loss + self.vf_coefficient * bonus_loss, metrics | {"bonus_critic_loss": bonus_loss}

    def estimates(self, policy: Policy, memory: Tree, step: Step, key: Array) -> dict[str, Array]:
        estimates = super().estimates(policy, memory, step, key)
        return estimates | {"value": estimates["value"][:, 0]}

    def _advantages(self, values: Array, trajectory: Trajectory) -> Array:
        steps, is_step = trajectory.steps, trajectory.is_transition
        game = trajectory._replace(steps=steps._replace(reward=steps.reward[..., 0]))
        # For the bonus, the jump to the next episode is a step that takes no time and pays nothing.
        for_bonus = generalized_advantages(
            values=values[..., 1],
            rewards=steps.reward[1:, :, 1],
            discounts=jnp.where(is_step, self.bonus.gamma, 1.0),
            is_transition=jnp.ones_like(is_step),
            lambda_=self.lambda_,
        )
        return jnp.stack([super()._advantages(values[..., 0], game), for_bonus], -1)

    def _examples(self, policy: Policy, trajectory: Trajectory, key: Array) -> Examples:
        """The bonus's critic learns at those jumps too, so all timesteps count until `loss`."""
        examples = super()._examples(policy, trajectory, key)
        is_step = examples.is_transition
        return examples._replace(
            extras=(examples.extras, is_step), is_transition=jnp.ones_like(is_step)
        )
