"""IMPALA (Espeholt et al., 2018): an actor-critic that learns from older policies, by V-trace."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from dopa.agents.a2c import A2CAgent
from dopa.agents.actor_critic import Memory, Seen
from dopa.agents.optimizers import gradient_step
from dopa.agents.rollout_agent import State
from dopa.config.parameters import Positive, configurable
from dopa.rl.losses import actor_critic_loss
from dopa.rl.returns import vtrace
from dopa.rl.statistics import masked_mean
from dopa.runtime import counts
from dopa.runtime.sharding import split_batch
from dopa.types import Array, EnvSpec, Metrics, Policy, Step, Trajectory


class Behavior(NamedTuple):
    log_prob: Array
    steps: Array  # that the acting policy had been trained on


@configurable
class ImpalaAgent(A2CAgent):
    """A2C, with values and probabilities computed anew by the policy that learns.

    Args:
        rho_max: The ceiling on probability ratios in errors and advantages.
        c_max: The ceiling on those that carry an error back in time.
    """

    corrects_policy_lag = True  # so actors may play with older weights

    def __init__(
        self, spec: EnvSpec, *, rho_max: Positive = 1.0, c_max: Positive = 1.0, **kwargs: Any
    ) -> None:
        super().__init__(spec, **kwargs)
        self.rho_max = rho_max
        self.c_max = c_max

    def act(
        self, policy: Policy, memory: Memory, step: Step, key: Array, *, training: bool
    ) -> tuple[Array, Memory, Behavior]:
        action, memory, (value, acted) = super().act(policy, memory, step, key, training=training)
        steps = jnp.full(value.shape, counts.wrapped(policy.steps))
        return action, memory, Behavior(acted.log_prob, steps)

    def learn(self, state: State, trajectory: Trajectory, key: Array) -> tuple[State, Metrics]:
        """Takes any number of environments, so that several actors' rollouts can make one batch."""
        policy, is_step = state.policy, trajectory.is_transition
        params, optimizer_state, metrics = gradient_step(
            self.optimizer,
            lambda params: self.trajectory_loss(policy._replace(params=params), trajectory),
            policy.params,
            state.optimizer_state,
            key,
        )
        lag = masked_mean(
            jnp.float32(counts.wrapped(policy.steps) - trajectory.extras.steps), is_step
        )
        policy = self.inputs.next_policy(policy, params, trajectory)
        return State(policy, optimizer_state), metrics | {"policy_lag": lag}

    def trajectory_loss(self, policy: Policy, trajectory: Trajectory) -> tuple[Array, Metrics]:
        steps, is_step = trajectory.steps, trajectory.is_transition
        log_prob, entropy, values = self.unroll(policy, trajectory)
        targets, advantages = jax.lax.stop_gradient(
            vtrace(
                values=values,
                rewards=steps.reward[1:],
                discounts=self.gamma * steps.discount[1:],
                is_transition=is_step,
                ratios=jnp.exp(log_prob - trajectory.extras.log_prob),
                lambda_=self.lambda_,
                rho_max=self.rho_max,
                c_max=self.c_max,
            )
        )
        return actor_critic_loss(
            actor_losses=-log_prob * advantages,
            squared_errors=(targets - values[:-1]) ** 2,
            entropies=entropy,
            counts=is_step,
            vf_coefficient=self.vf_coefficient,
            entropy_coefficient=self.entropy_coefficient,
        )

    def unroll(self, policy: Policy, trajectory: Trajectory) -> tuple[Array, Array, Array]:
        """The actions' log-probabilities and the entropies [T, B], and the values [T + 1, B]."""
        steps, (frames, state) = trajectory.steps, trajectory.memory
        length = len(steps.is_first)
        stacked = self.inputs.stack_trajectory(trajectory._replace(memory=frames))
        actions = jnp.concatenate([trajectory.actions, trajectory.actions[-1:]])
        observations, is_first, masks, actions = jax.tree.map(  # one run for each environment
            lambda x: split_batch(x.swapaxes(0, 1).reshape(-1, *x.shape[2:])),
            (stacked, steps.is_first, steps.action_mask, actions),
        )
        states = jax.tree.map(lambda x: jnp.repeat(x, length, axis=0), state)
        seen = Seen(self.inputs.normalize(policy.normalizer, observations), is_first, states)
        distribution, values, _ = self.predict(policy.params, seen, masks, length)
        log_prob, entropy, values = (
            x.reshape(-1, length).T
            for x in (distribution.log_prob(actions), distribution.entropy(), values)
        )
        return log_prob[:-1], entropy[:-1], values
