"""Beyond the Rainbow (Clark et al., 2025): Munchausen IQN with a spectrally normalised ResNet."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

import dopa
from dopa import networks, rl
from dopa.config.parameters import Count, Natural, NonNegative, configurable
from dopa.labs import Array, Tree

_STYLE = networks.LayerStyle(nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform"))


def adaptive_max_pool(x: Array, side: int) -> Array:
    """To at most `side` x `side`, over windows that overlap where the sizes do not divide."""
    for axis in 1, 2:
        size, count = x.shape[axis], min(side, x.shape[axis])
        edges = [(index * size // count, -(-(index + 1) * size // count)) for index in range(count)]
        x = jnp.stack([jax.lax.slice_in_dim(x, *each, axis=axis).max(axis) for each in edges], axis)
    return x


@configurable
class BTREncoder(networks.DefaultEncoder):
    """IMPALA's ResNet, with spectral norm on its residual convolutions, and a pool at its end.

    Attributes:
        channels: Of each stage, which halves the image's sides.
        pooled_side: Of the last feature map.
    """

    channels: tuple[Count, ...] = (32, 64, 64)
    pooled_side: Count = 6

    def encode_image(self, x: Array) -> Array:
        style = self.layer_style

        def normalized(features: int, x: Array) -> Array:
            layer = nn.SpectralNorm(networks.Conv(features, 3, 1, style.kernel_init))
            return layer(style.activate(x), update_stats=networks.is_training())

        for features in self.channels:
            x = networks.Conv(features, 3, 1, style.kernel_init)(x)
            x = nn.max_pool(x, (3, 3), strides=(2, 2), padding=((1, 1), (1, 1)))
            for _ in range(2):
                x = x + normalized(features, normalized(features, x))
        return adaptive_max_pool(style.activate(x), self.pooled_side)


@configurable
class BTRNetwork(nn.Module):
    """An IQN network whose value and advantages each have a noisy hidden layer of `width` units."""

    spec: dopa.EnvSpec
    num_actions: int
    encoder: networks.ModuleFactory = BTREncoder
    width: Count = 512
    quantile_embedding_dim: Count = 64
    initial_noise: NonNegative = 0.5

    @nn.compact
    def __call__(self, observations: Tree, taus: Array) -> Array:
        x = networks.encode(self.encoder, self.spec, _STYLE, observations)
        cosines = jnp.cos(jnp.pi * jnp.arange(self.quantile_embedding_dim) * taus[..., None])
        x = x[:, None] * nn.relu(networks.Dense(x.shape[-1], _STYLE.kernel_init)(cosines))

        def stream(outputs: int) -> Array:
            hidden = _STYLE.activate(networks.NoisyDense(self.width, self.initial_noise)(x))
            return networks.NoisyDense(outputs, self.initial_noise)(hidden)

        advantages = stream(self.num_actions)
        return (stream(1) + advantages - advantages.mean(-1, keepdims=True)).swapaxes(1, 2)


@configurable
class BTRAgent(dopa.MunchausenIQNAgent):
    """Its priorities are absolute errors. `btr.gin` has the paper's other settings.

    Args:
        epsilon_decay_period: The time constant, in steps, of epsilon's exponential fall.
        epsilon_last_step: After this step, the network's noise does all the exploring.
    """

    def __init__(
        self,
        spec: dopa.EnvSpec,
        *,
        network: networks.ModuleFactory = BTRNetwork,
        epsilon_decay_period: Count = 2_000_000,
        epsilon_last_step: Natural = 25_000_000,
        **kwargs: Any,
    ) -> None:
        super().__init__(spec, network=network, epsilon_decay_period=epsilon_decay_period, **kwargs)
        self.epsilon_last_step = epsilon_last_step

    def epsilon(self, steps: Array) -> Array:
        left = jnp.exp(-jnp.maximum(steps - self.min_replay_history, 0) / self.epsilon_decay_period)
        epsilon = self.epsilon_train + left * (self.epsilon_start - self.epsilon_train)
        return jnp.where(steps > self.epsilon_last_step, 0.0, epsilon)

    def target(self, learner: dopa.Learner, batch: dopa.Batch, key: Array) -> Array:
        """Unlike in Munchausen's own paper, the bonus comes from the online network."""
        bonus_key, sample_key = jax.random.split(key)
        samples_t = self.next_quantiles(learner, batch, sample_key)
        q_tm1 = self.q_values(learner.params, batch.observation, bonus_key)
        return self.munchausen.target(
            batch, q_tm1=q_tm1, q_t=samples_t.mean(-1), samples_t=samples_t
        )

    def loss(self, params: Tree, batch: dopa.Batch, target: Array, key: Array) -> Any:
        quantiles, taus = self.quantiles(params, batch.observation, key, self.num_tau_samples)
        quantiles = rl.select(quantiles, batch.action)
        losses = rl.quantile_huber_loss(
            quantiles=quantiles, taus=taus, targets=target, kappa=self.kappa
        )
        errors = jnp.abs(target[:, None, :] - quantiles[:, :, None]).mean(2).sum(1)
        return losses / (self.kappa or 1), errors + 1e-6
