"""Mixtures of experts in place of a Q-network's hidden layer (Obando-Ceron et al., 2024)."""

import math
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

import dopa
from dopa import networks
from dopa.config.parameters import Count, NonNegative, configurable
from dopa.labs import Array, Tree

_XAVIER = nn.initializers.xavier_uniform()
_STYLE = networks.LayerStyle(_XAVIER)


def soft_routing(logits: Array) -> tuple[Array, Array]:
    """Puigcerver et al. (2024): each slot takes a mean of the tokens, and each token of the slots.

    `logits` and both results, the weights to dispatch and to combine, are
    [batch, tokens, experts, slots].
    """
    return jax.nn.softmax(logits, 1), jax.nn.softmax(logits, (2, 3))


def top_1_routing(logits: Array, slots: int) -> tuple[Array, Array]:
    """Each token takes the next slot of its likeliest expert, or is dropped if there is none left.

    `logits` is [batch, tokens, experts], and the results are as for `soft_routing`.
    """
    chosen = jax.nn.one_hot(logits.argmax(-1), logits.shape[-1], dtype=jnp.int32)
    dispatch = jax.nn.one_hot(chosen * chosen.cumsum(1) - 1, slots)
    return dispatch, dispatch * jax.nn.softmax(logits)[..., None]


@configurable
class ExpertsNetwork(nn.Module):
    """A token is one position of the encoder's last feature map. A flat encoding is one token.

    Attributes:
        routing: 'soft' mixes all tokens into each expert's slots; 'top_1' gives each token to one.
        width: Of each expert's hidden layer.
        initial_noise: The starting scale of noisy layers: that one, and the outputs.
    """

    spec: dopa.EnvSpec
    num_actions: int
    num_atoms: int | None = None
    encoder: networks.ModuleFactory | None = None
    noisy: bool = False
    dueling: bool = False
    routing: Literal["soft", "top_1"] = "soft"
    num_experts: Count = 8
    width: Count = 512
    initial_noise: NonNegative = 0.1

    @nn.compact
    def __call__(self, observations: Tree) -> Array:
        x = networks.encode(self.encoder, self.spec, _STYLE, observations, flatten=False)
        x = self._mix(x.reshape(len(x), -1, x.shape[-1])).reshape(len(x), -1)
        atoms = self.num_atoms or 1
        outputs = self._dense(self.num_actions * atoms, "advantage")(x).reshape(len(x), -1, atoms)
        if self.dueling:
            outputs += self._dense(atoms, "value")(x)[:, None] - outputs.mean(1, keepdims=True)
        return outputs if self.num_atoms else outputs[..., 0]

    def _mix(self, tokens: Array) -> Array:
        _, count, size = tokens.shape
        slots, lecun = math.ceil(count / self.num_experts), nn.initializers.lecun_normal()
        if self.routing == "soft":
            router = self.param("router", lecun, (size, self.num_experts, slots))
            dispatch, combine = soft_routing(jnp.einsum("btd,des->btes", tokens, router))
        else:
            router = self.param("router", lecun, (size, self.num_experts))
            dispatch, combine = top_1_routing(tokens @ router, slots)
        outputs = []
        for index, inputs in enumerate(jnp.einsum("btd,btes->ebsd", tokens, dispatch)):
            hidden = _STYLE.activate(self._dense(self.width, f"expert_{index}_hidden")(inputs))
            outputs.append(networks.Dense(size, _XAVIER, name=f"expert_{index}_output")(hidden))
        return jnp.einsum("ebsd,btes->btd", jnp.stack(outputs), combine)

    def _dense(self, features: int, name: str) -> nn.Module:
        if self.noisy:
            return networks.NoisyDense(features, self.initial_noise, name=name)
        return networks.Dense(features, _XAVIER, name=name)
