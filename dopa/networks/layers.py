"""The layers of dopa's networks. Dense and Conv have the same parameters as Flax's."""

import dataclasses
import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.linen.initializers import Initializer

from dopa.networks.probing import Layer, note_activation
from dopa.networks.products import convolve, multiply
from dopa.types import Array

_VARIANCE_FLOOR = 1e-3


@dataclasses.dataclass(frozen=True)
class LayerStyle:
    """What a network asks of its encoder's layers, so that they match its own."""

    kernel_init: Initializer
    activation: Callable[[Array], Array] = nn.relu
    layer_norm: bool = False

    def activate(self, x: Array) -> Array:
        return note_activation(x, self.activation(nn.LayerNorm()(x) if self.layer_norm else x))


class Dense(Layer):
    features: int
    kernel_init: Initializer = nn.initializers.lecun_normal()
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: Array) -> Array:
        kernel = self.param("kernel", self.kernel_init, (x.shape[-1], self.features))
        if not self.use_bias:
            return multiply(x, kernel)
        return multiply(x, kernel) + self.param("bias", nn.initializers.zeros, (self.features,))


class Conv(Layer):
    features: int
    size: int
    stride: int = 1
    kernel_init: Initializer = nn.initializers.lecun_normal()
    padding: str = "SAME"

    @nn.compact
    def __call__(self, images: Array) -> Array:
        shape = self.size, self.size, images.shape[-1], self.features
        kernel = self.param("kernel", self.kernel_init, shape)
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        return convolve(images, kernel, self.stride, self.padding) + bias


class BatchRenorm(nn.Module):
    """Ioffe (2017), algorithm 1, with its final limits: r within a factor of 3, and d within 5."""

    momentum: float
    warmup_updates: int  # until then, r is 1 and d is 0

    @nn.compact
    def __call__(self, x: Array, training: bool) -> Array:
        shape = x.shape[1:]
        mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        variance = self.variable("batch_stats", "variance", jnp.ones, shape)
        updates = self.variable("batch_stats", "updates", jnp.zeros, ())
        deviation = jnp.sqrt(variance.value + _VARIANCE_FLOOR)
        if training:
            own_mean, own_variance = x.mean(0), x.var(0)
            own_deviation = jnp.sqrt(own_variance + _VARIANCE_FLOOR)
            is_warm = updates.value >= self.warmup_updates
            r = jnp.where(is_warm, jnp.clip(own_deviation / deviation, 1 / 3, 3), 1)
            d = jnp.where(is_warm, jnp.clip((own_mean - mean.value) / deviation, -5, 5), 0)
            r, d = jax.lax.stop_gradient((r, d))
            x = (x - own_mean) * (r / own_deviation) + d
            mean.value += (1 - self.momentum) * (own_mean - mean.value)
            variance.value += (1 - self.momentum) * (own_variance - variance.value)
            updates.value += 1
        else:
            x = (x - mean.value) / deviation
        scale = self.param("scale", nn.initializers.ones, shape)
        return x * scale + self.param("bias", nn.initializers.zeros, shape)


class NoisyDense(Layer):
    """Factorised noise (Fortunato et al., 2018, equations 10 and 11), if given a 'noise' key."""

    features: int
    initial_noise: float

    @nn.compact
    def __call__(self, x: Array) -> Array:
        inputs, scale = x.shape[-1], 1 / math.sqrt(x.shape[-1])

        def mean_and_spread(name: str, shape: tuple[int, ...]) -> tuple[Array, Array]:
            return (
                self.param(f"{name}_mu", jax.random.uniform, shape, float, -scale, scale),
                self.param(
                    f"{name}_sigma", nn.initializers.constant(self.initial_noise * scale), shape
                ),
            )

        kernel, kernel_spread = mean_and_spread("kernel", (inputs, self.features))
        bias, bias_spread = mean_and_spread("bias", (self.features,))
        outputs = multiply(x, kernel) + bias
        if not self.has_rng("noise"):
            return outputs
        noise = jax.random.normal(self.make_rng("noise"), (inputs + self.features,))
        noise = jnp.sign(noise) * jnp.sqrt(jnp.abs(noise))
        return (
            outputs + (multiply(x * noise[:inputs], kernel_spread) + bias_spread) * noise[inputs:]
        )


def to_bits(x: Array, count: int) -> Array:
    """Each whole number on the last axis as that many zeros and ones."""
    bits = x.astype(jnp.int32)[..., None] >> jnp.arange(count) & 1
    return bits.reshape(*x.shape[:-1], -1).astype(jnp.float32)
