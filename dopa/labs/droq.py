"""DroQ (Hiraoka et al., 2022): SAC with many updates a step, which dropout keeps in check."""

from typing import Annotated, Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

import dopa
from dopa import networks, rl
from dopa.config.parameters import Count, Range, configurable
from dopa.labs import Array, Metrics, Tree
from dopa.labs.in_turn import Optimizers, delayed

_Rate = Annotated[float, Range("from 0 to below 1", lambda value: 0 <= value < 1)]
_STYLE = networks.LayerStyle(nn.initializers.xavier_uniform(), layer_norm=True)


@configurable
class DropoutCriticNetwork(nn.Module):
    """Each hidden layer is dense, dropout, LayerNorm and ReLU. It drops if given a 'noise' key."""

    spec: dopa.EnvSpec
    encoder: networks.ModuleFactory | None = None
    hidden_units: tuple[Count, ...] = (256, 256)
    rate: _Rate = 0.01

    @nn.compact
    def __call__(self, observations: Tree, actions: Array) -> Array:
        x = networks.encode(self.encoder, self.spec, _STYLE, observations)
        x = jnp.concatenate([x, actions], 1)
        for units in self.hidden_units:
            dropout = nn.Dropout(self.rate, (), not self.has_rng("noise"), rng_collection="noise")
            x = _STYLE.activate(dropout(networks.Dense(units, _STYLE.kernel_init)(x)))
        return networks.Dense(1, _STYLE.kernel_init)(x)[:, 0]


@configurable
class DroQAgent(dopa.SACAgent):
    """Dropout stays on in the target and in the actor's loss. gin's `SACAgent.*` settings apply.

    Args:
        policy_delay: The actor and the temperature take a step in one of this many updates. By
            default, that is once in each period.
        actor_follows: Of the critics' values. The paper has the mean.
    """

    def __init__(
        self,
        spec: dopa.EnvSpec,
        *,
        critic_network: networks.ModuleFactory = DropoutCriticNetwork,
        updates_per_period: Count = 20,
        policy_delay: Count | None = None,
        actor_follows: Literal["mean", "minimum"] = "mean",
        **kwargs: Any,
    ) -> None:
        super().__init__(
            spec, critic_network=critic_network, updates_per_period=updates_per_period, **kwargs
        )
        self.optimizer = Optimizers(actor=self.optimizer, critics=self.optimizer)
        self.policy_delay = policy_delay or updates_per_period
        self._combine = jnp.mean if actor_follows == "mean" else jnp.min

    def noisy_values(self, critics: Tree, observations: Tree, actions: Array, key: Array) -> Array:
        """[critic, batch], each critic with its own dropout."""
        keys = jax.random.split(key, len(critics))
        return jnp.stack(
            [
                networks.apply(self.critic, each, observations, actions, rngs={"noise": key})
                for each, key in zip(critics, keys, strict=True)
            ]
        )

    def update(
        self, learner: dopa.Learner, batch: dopa.Batch, key: Array
    ) -> tuple[dopa.Learner, Array, Metrics]:
        next_key, target_key, critic_key, action_key, actor_key = jax.random.split(key, 5)
        batch = batch._replace(reward=self.reward_scale_factor * batch.reward)
        temperature, seen = self.temperature(learner.params), batch.observation
        action_t, bonus_t = self.next_action(learner, batch, next_key)
        q_t = self.noisy_values(learner.target_params, batch.next_observation, action_t, target_key)
        target = batch.backup(q_t.min(0) + bonus_t)

        def critic_loss(params: Tree) -> tuple[Array, tuple[Array, Metrics]]:
            q_tm1 = self.noisy_values(params["critics"], seen, batch.action, critic_key)
            losses = 0.5 * ((target - q_tm1) ** 2).sum(0)
            added, metrics = self.auxiliary_loss(params, learner, batch, key)
            metrics = metrics | {"critic_loss": (batch.weight * losses).mean()}
            return (batch.weight * (losses + added)).mean(), (losses, metrics)

        def actor_loss(params: Tree) -> tuple[Array, Array]:
            action, log_prob = rl.sample_squashed(action_key, self.distribution(params, seen))
            q_values = self.noisy_values(params["critics"], seen, action, actor_key)
            loss = (temperature * log_prob - self._combine(q_values, 0)).mean()
            surplus = -jax.lax.stop_gradient(log_prob).mean() - self.target_entropy
            return loss + self.learn_temperature * params["log_temperature_gain"] * surplus, loss

        stepped, (losses, metrics) = self.optimizer.step("critics", critic_loss, learner, key)
        stepped, loss = delayed(
            self.policy_delay,
            lambda each: self.optimizer.step("actor", actor_loss, each, key),
            self.update_targets(stepped, None),
        )
        metrics |= {"actor_loss": loss, "temperature": temperature}
        return stepped, dopa.priorities_from(losses), metrics
