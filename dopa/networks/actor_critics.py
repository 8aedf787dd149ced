"""The actor-critics' default networks: an encoder, hidden layers, and outputs."""

import math
from typing import Literal

import flax.linen as nn
import jax.numpy as jnp

from dopa.config.parameters import Count, Fraction, Natural, configurable
from dopa.errors import DopaError
from dopa.networks.building import ModuleFactory, build
from dopa.networks.encoders import encode
from dopa.networks.images import has_images
from dopa.networks.layers import BatchRenorm, Dense, LayerStyle
from dopa.types import Array, EnvSpec, Tree

HiddenUnits = tuple[Count, ...] | None
_XAVIER = LayerStyle(nn.initializers.xavier_uniform())


@configurable
class ActorCriticNetwork(nn.Module):
    """Observations to logits or means [batch, num_outputs], and values [batch].

    By default, images get one torso for both, with (512,) and ReLU; other observations get two,
    with (64, 64) and tanh. With `recurrent`, each torso ends in one such layer, and the outputs
    read both the features and what it remembers.
    """

    spec: EnvSpec
    num_outputs: int
    encoder: ModuleFactory | None = None
    hidden_units: HiddenUnits = None
    activation: Literal["relu", "tanh", "gelu", "silu", "elu"] | None = None
    share_torso: bool | None = None
    recurrent: ModuleFactory | None = None

    @nn.compact
    def __call__(self, observations: Tree, is_first: Array = None) -> tuple[Array, Array]:
        if self.recurrent is not None and is_first is None:
            raise DopaError(
                "ActorCriticNetwork.recurrent is bound, but the agent carries no memory. Bind the "
                "agent's instead, as in PPOAgent.recurrent = @GRU."
            )
        orthogonal, images = nn.initializers.orthogonal, has_images(self.spec)
        activation = getattr(nn, self.activation or ("relu" if images else "tanh"))
        style = LayerStyle(orthogonal(math.sqrt(2)), activation)

        def torso() -> Array:
            x = encode(self.encoder, self.spec, style, observations)
            x = _hidden(x, hidden_sizes(self.hidden_units, self.spec, 64), style)
            if self.recurrent is None:
                return x
            # Weak features would leave the gates linear, and slow to compare past with present.
            remembered = build(self.recurrent)(nn.LayerNorm()(x), is_first)
            return jnp.concatenate([x, remembered], 1)

        for_actor = torso()
        is_shared = images if self.share_torso is None else self.share_torso
        for_critic = for_actor if is_shared else torso()
        outputs = Dense(self.num_outputs, orthogonal(0.01), name="actor")(for_actor)
        return outputs, Dense(1, orthogonal(1.0), name="critic")(for_critic)[:, 0]


@configurable
class GaussianActorNetwork(nn.Module):
    """Observations to means and log standard deviations, each [batch, num_outputs]."""

    spec: EnvSpec
    num_outputs: int
    encoder: ModuleFactory | None = None
    hidden_units: HiddenUnits = None

    @nn.compact
    def __call__(self, observations: Tree) -> tuple[Array, Array]:
        x = encode(self.encoder, self.spec, _XAVIER, observations)
        x = _hidden(x, hidden_sizes(self.hidden_units, self.spec, 256), _XAVIER)
        mean, log_std = jnp.split(Dense(2 * self.num_outputs, _XAVIER.kernel_init)(x), 2, axis=1)
        return mean, log_std


@configurable
class DeterministicActorNetwork(nn.Module):
    """Observations to actions in [-1, 1], [batch, num_outputs]."""

    spec: EnvSpec
    num_outputs: int
    encoder: ModuleFactory | None = None
    hidden_units: HiddenUnits = None

    @nn.compact
    def __call__(self, observations: Tree) -> Array:
        x = encode(self.encoder, self.spec, _XAVIER, observations)
        x = _hidden(x, hidden_sizes(self.hidden_units, self.spec, 256), _XAVIER)
        # Small, or tanh would start out saturated wherever observations are large.
        return nn.tanh(Dense(self.num_outputs, nn.initializers.orthogonal(0.01))(x))


@configurable
class CriticNetwork(nn.Module):
    """Observations and flat actions to values [batch], or to quantiles [batch, num_atoms]."""

    spec: EnvSpec
    encoder: ModuleFactory | None = None
    hidden_units: HiddenUnits = None
    num_atoms: int | None = None

    @nn.compact
    def __call__(self, observations: Tree, actions: Array) -> Array:
        x = jnp.concatenate([encode(self.encoder, self.spec, _XAVIER, observations), actions], 1)
        x = _hidden(x, hidden_sizes(self.hidden_units, self.spec, 256), _XAVIER)
        values = Dense(self.num_atoms or 1, _XAVIER.kernel_init)(x)
        return values if self.num_atoms else values[:, 0]


@configurable
class RenormCriticNetwork(nn.Module):
    """CrossQ's critic, with batch renormalisation before every dense layer.

    Attributes:
        momentum: The share of the running statistics that an update keeps.
        warmup_updates: Until this many, it is plain batch normalisation.
    """

    spec: EnvSpec
    encoder: ModuleFactory | None = None
    hidden_units: tuple[Count, ...] = (2048, 2048)
    momentum: Fraction = 0.99
    warmup_updates: Natural = 100_000

    @nn.compact
    def __call__(self, observations: Tree, actions: Array, training: bool) -> Array:
        def normalize(x: Array) -> Array:
            return BatchRenorm(self.momentum, self.warmup_updates)(x, training)

        x = jnp.concatenate([encode(self.encoder, self.spec, _XAVIER, observations), actions], 1)
        for units in self.hidden_units:
            x = nn.relu(Dense(units)(normalize(x)))
        return Dense(1)(normalize(x))[:, 0]


def hidden_sizes(hidden_units: HiddenUnits, spec: EnvSpec, width: int) -> tuple[int, ...]:
    if hidden_units is not None:
        return hidden_units
    return (512,) if has_images(spec) else (width, width)


def _hidden(x: Array, sizes: tuple[int, ...], style: LayerStyle) -> Array:
    for units in sizes:
        x = style.activate(Dense(units, style.kernel_init)(x))
    return x
