"""The value-based agents' default networks. On Atari they have Dopamine's layouts."""

import math
from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
from flax.linen.initializers import Initializer

from dopa.config.parameters import Count, NonNegative, configurable
from dopa.networks.actor_critics import HiddenUnits, hidden_sizes
from dopa.networks.building import ModuleFactory
from dopa.networks.encoders import encode
from dopa.networks.layers import Dense, LayerStyle, NoisyDense
from dopa.types import Array, EnvSpec, Tree

_INITIALIZERS = {
    "xavier_uniform": nn.initializers.xavier_uniform(),
    "variance_scaling": nn.initializers.variance_scaling(1 / math.sqrt(3), "fan_in", "uniform"),
    "fan_in_uniform": nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform"),
    "he_normal": nn.initializers.he_normal(),
}
# He's factor of 2 makes up for a ReLU, and none follows the outputs.
_OUTPUT_INITIALIZERS = _INITIALIZERS | {"he_normal": nn.initializers.lecun_normal()}
InitializerName = Literal["xavier_uniform", "variance_scaling", "fan_in_uniform", "he_normal"]


@configurable
class QNetwork(nn.Module):
    """Observations to [batch, num_actions], or to [batch, num_actions, num_atoms].

    Attributes:
        hidden_units: By default (512,) after convolutions, and otherwise (256, 256).
        initializer: Dopamine uses 'xavier_uniform' and 'variance_scaling'. 'fan_in_uniform' is
            DeepMind's, within 1 / sqrt(inputs). 'he_normal' is PQN's, with LeCun's for the outputs.
        dueling: Adds a state's value to advantages with mean zero (Wang et al., 2016).
        noisy: The dense layers learn their own noise (Fortunato et al., 2018), for training only.
        initial_noise: Its starting scale: 0.1 in Dopamine, 0.5 in the paper.
        layer_norm: Normalises before every activation.
    """

    spec: EnvSpec
    num_actions: int
    num_atoms: int | None = None
    encoder: ModuleFactory | None = None
    hidden_units: HiddenUnits = None
    initializer: InitializerName = "xavier_uniform"
    dueling: bool = False
    noisy: bool = False
    initial_noise: NonNegative = 0.1
    layer_norm: bool = False

    @nn.compact
    def __call__(self, observations: Tree) -> Array:
        x = encode(self.encoder, self.spec, self._style(), observations)
        x = self._hidden(x, hidden_sizes(self.hidden_units, self.spec, 256))
        outputs = self._head(x, self.num_atoms or 1)
        return outputs if self.num_atoms else outputs[..., 0]

    def _style(self) -> LayerStyle:
        return LayerStyle(_INITIALIZERS[self.initializer], layer_norm=self.layer_norm)

    def _dense(self, x: Array, features: int, kernel_init: Initializer | None = None) -> Array:
        if self.noisy:
            return NoisyDense(features, self.initial_noise)(x)
        return Dense(features, kernel_init or self._style().kernel_init)(x)

    def _hidden(self, x: Array, sizes: tuple[int, ...]) -> Array:
        for units in sizes:
            x = self._style().activate(self._dense(x, units))
        return x

    def _head(self, x: Array, num_atoms: int) -> Array:
        kernel_init = _OUTPUT_INITIALIZERS[self.initializer]
        outputs = self._dense(x, self.num_actions * num_atoms, kernel_init)
        outputs = outputs.reshape(*x.shape[:-1], -1, num_atoms)
        if not self.dueling:
            return outputs
        value = self._dense(x, num_atoms, kernel_init)
        return value[..., None, :] + outputs - outputs.mean(-2, keepdims=True)


@configurable
class ImplicitQuantileNetwork(QNetwork):
    """Observations and fractions [batch, n] to quantiles [batch, num_actions, n].

    The fractions enter before the last hidden layer.
    """

    quantile_embedding_dim: Count = 64

    @nn.compact
    def __call__(self, observations: Tree, taus: Array) -> Array:  # type: ignore[override]
        sizes, style = hidden_sizes(self.hidden_units, self.spec, 256), self._style()
        x = self._hidden(encode(self.encoder, self.spec, style, observations), sizes[:-1])
        cosines = jnp.cos(jnp.pi * jnp.arange(1, self.quantile_embedding_dim + 1) * taus[..., None])
        x = x[:, None] * nn.relu(Dense(x.shape[-1], style.kernel_init)(cosines))
        return self._head(self._hidden(x, sizes[-1:]), 1)[..., 0].swapaxes(1, 2)
