"""A2C with a Kronecker-factored natural gradient and a trust region (Wu et al., 2017)."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from dopa.agents.a2c import A2CAgent
from dopa.agents.actor_critic import Seen
from dopa.agents.optimizers import gradient_step
from dopa.agents.rollout_agent import Examples, State
from dopa.config.parameters import Count, Fraction, Positive, configurable
from dopa.errors import DopaError
from dopa.networks import curvature
from dopa.types import Array, EnvSpec, Metrics, Policy, Tree


class _OptimizerState(NamedTuple):
    inner: Tree
    fisher: curvature.Curvature
    decomposed: Tree
    updates: Array


@configurable
class ACKTRAgent(A2CAgent):
    """The optimiser receives the natural gradient, already scaled to the trust region.

    The default one averages those steps with momentum 0.9, so they stay inside it.

    Args:
        trust_region: The most KL divergence that a step may cause, by the Fisher's estimate.
            The authors' code bounds twice the divergence, so their 0.001 is 0.0005 here.
        max_step_size: The factor on a natural gradient that is within the trust region.
        step_size_decay_period: Steps over which `max_step_size` falls linearly to 0. By default
            it stays.
        critic_std: The Fisher takes the critic for a Gaussian with this standard deviation. The
            authors' code has 0.5.
        damping: Added to the Fisher's diagonal.
        fisher_decay: The share of the Fisher's running mean that an update keeps.
        inversion_period: Updates between inversions of the Fisher, which is the costly part.
    """

    default_optimizer = optax.sgd(0.1, momentum=0.9)

    def __init__(
        self,
        spec: EnvSpec,
        *,
        trust_region: Positive = 0.001,
        max_step_size: Positive = 0.25,
        damping: Positive = 0.01,
        fisher_decay: Fraction = 0.99,
        inversion_period: Count = 10,
        step_size_decay_period: Count | None = None,
        critic_std: Positive = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(spec, **kwargs)
        if self.is_recurrent:
            raise DopaError(
                "ACKTR's Fisher treats timesteps as independent, so it takes no recurrent network. "
                "Leave `recurrent` unbound, or use @A2CAgent or @PPOAgent."
            )
        self.trust_region = trust_region
        self.max_step_size = max_step_size
        self.damping = damping
        self.fisher_decay = fisher_decay
        self.inversion_period = inversion_period
        self.step_size_decay_period = step_size_decay_period
        self.critic_std = critic_std

    def init(self, key: Array, start_from: Policy | None = None) -> State:
        policy, inner = super().init(key, start_from)
        example = Seen(self.inputs.network_example())
        shapes = jax.eval_shape(self.measure_fisher, policy.params, example, None, key)
        if not shapes.layers:
            raise DopaError(
                f"ACKTR finds no Linen Dense or Conv layer in {type(self.network).__name__}. "
                "Build the network from those, or use @A2CAgent."
            )
        fisher = curvature.identity_like(shapes)  # counts as one batch, so first steps are careful
        decomposed = jax.tree.map(lambda x: (jnp.ones(len(x)), x), fisher.layers)
        return State(policy, _OptimizerState(inner, fisher, decomposed, jnp.int32(0)))

    def measure_fisher(
        self, params: Tree, seen: Seen, action_mask: Array | None, key: Array
    ) -> curvature.Curvature:
        """Of the policy and the critic together; the critic is the mean of a Gaussian."""
        action_key, value_key = jax.random.split(key)

        def log_likelihoods(params: Tree) -> Array:
            distribution, value, _ = self.predict(params, seen, action_mask)
            action = jax.lax.stop_gradient(distribution.sample(action_key))
            value /= self.critic_std
            target = jax.lax.stop_gradient(value) + jax.random.normal(value_key, value.shape)
            return distribution.log_prob(action) - 0.5 * (target - value) ** 2

        return curvature.measure(log_likelihoods, params, root="network/params")

    def step_size_limit(self, updates: Array) -> Array:
        if self.step_size_decay_period is None:
            return self.max_step_size
        last_update = self.step_size_decay_period / (self.rollout_length * self.spec.num_envs)
        return self.max_step_size * jnp.maximum(1 - updates / last_update, 0)

    def update(
        self, params: Tree, optimizer_state: _OptimizerState, batch: Examples, key: Array
    ) -> tuple[Tree, _OptimizerState, Metrics]:
        inner, fisher, decomposed, updates = optimizer_state
        measured = self.measure_fisher(params, batch.observation, batch.action_mask, key)
        share = jnp.maximum(1 - self.fisher_decay, 1 / (updates + 2))
        fisher = optax.incremental_update(measured, fisher, share)
        is_due = (updates < self.inversion_period) | (updates % self.inversion_period == 0)
        decompose = functools.partial(curvature.decompose, damping=self.damping)
        decomposed = jax.lax.cond(is_due, decompose, lambda _: decomposed, fisher.layers)

        def natural_step(gradients: Tree, _: Tree) -> Tree:
            natural = curvature.precondition(gradients, decomposed, fisher.diagonal, self.damping)
            twice_kl = jnp.maximum(optax.tree.vdot(natural, gradients), 0)
            to_the_edge = jnp.sqrt(2 * self.trust_region / twice_kl)
            size = jnp.minimum(self.step_size_limit(updates), to_the_edge)
            return optax.tree.scale(size, natural)

        optimizer = optax.chain(optax.stateless(natural_step), self.optimizer)
        params, (_, inner), metrics = gradient_step(
            optimizer, lambda params: self.loss(params, batch, key), params, ((), inner), key
        )
        return params, _OptimizerState(inner, fisher, decomposed, updates + 1), metrics
