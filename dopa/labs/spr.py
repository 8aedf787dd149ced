"""Self-predictive representations (Schwarzer et al., 2021): Rainbow that predicts its latents."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

import dopa
from dopa import networks
from dopa.config.parameters import Count, NonNegative, configurable
from dopa.labs import Array, Metrics, Tree

_XAVIER = nn.initializers.xavier_uniform()
_STYLE = networks.LayerStyle(_XAVIER)


def rescale(latent: Array) -> Array:
    """Each example's values, as a whole, to [0, 1]."""
    low, high = latent.min((1, 2, 3), keepdims=True), latent.max((1, 2, 3), keepdims=True)
    return (latent - low) / (high - low + 1e-5)


class _Latent(nn.Module):
    spec: dopa.EnvSpec
    encoder: networks.ModuleFactory | None
    width: int

    @nn.compact
    def __call__(self, observations: Tree) -> Array:
        x = networks.encode(self.encoder, self.spec, _STYLE, observations, flatten=False)
        if x.shape[1:3] == (1, 1):  # rescaling a raw vector would lose two of its numbers
            x = _STYLE.activate(networks.Dense(self.width, _XAVIER)(x))
        return rescale(x)


@configurable
class SPRNetwork(nn.Module):
    """A Rainbow network whose latent and first dense layer, the projection, can be called alone.

    Attributes:
        width: Of the projection.
        initial_noise: The starting scale of noisy layers.
    """

    spec: dopa.EnvSpec
    num_actions: int
    num_atoms: int
    encoder: networks.ModuleFactory | None = None
    noisy: bool = False
    dueling: bool = False
    width: Count = 512
    initial_noise: NonNegative = 0.5

    def setup(self) -> None:
        def dense(features: int) -> nn.Module:
            if self.noisy:
                return networks.NoisyDense(features, self.initial_noise)
            return networks.Dense(features, _XAVIER)

        self.latent = _Latent(self.spec, self.encoder, self.width)
        self.projection = dense(self.width)
        self.advantage, self.value = dense(self.num_actions * self.num_atoms), dense(self.num_atoms)

    def encode(self, observations: Tree) -> Array:
        """[batch, height, width, channels]"""
        return self.latent(observations)

    def project(self, latent: Array) -> Array:
        return self.projection(latent.reshape(len(latent), -1))

    def __call__(self, observations: Tree) -> Array:
        x = _STYLE.activate(self.project(self.encode(observations)))
        logits = self.advantage(x).reshape(len(x), self.num_actions, self.num_atoms)
        if not self.dueling:
            return logits
        return self.value(x)[:, None] + logits - logits.mean(1, keepdims=True)


class _TransitionModel(nn.Module):
    batch_norm: bool

    @nn.compact
    def __call__(self, latent: Array, one_hot_action: Array) -> Array:
        shape = (*latent.shape[:3], one_hot_action.shape[-1])
        x = jnp.concatenate([latent, jnp.broadcast_to(one_hot_action[:, None, None], shape)], -1)

        def convolve(x: Array) -> Array:
            return nn.relu(networks.Conv(latent.shape[-1], min(3, max(shape[1:3])), 1, _XAVIER)(x))

        x = convolve(x)
        if self.batch_norm:  # only updates call the model, so it needs no running statistics
            x = nn.LayerNorm(1e-5, reduction_axes=(0, 1, 2))(x)
        return rescale(convolve(x))


@configurable
class SPRAgent(dopa.FullRainbowAgent):
    """`spr.gin` has the paper's other settings.

    Args:
        network: A module with the methods `encode` and `project`, as `SPRNetwork` has.
        jumps: How many steps ahead it predicts.
        spr_weight: Of the mean squared distance between predicted and true unit vectors.
        batch_norm: Between the transition model's convolutions. The paper has it, Dopamine not.
    """

    def __init__(
        self,
        spec: dopa.EnvSpec,
        *,
        network: networks.ModuleFactory = SPRNetwork,
        jumps: Count = 5,
        spr_weight: NonNegative = 5.0,
        batch_norm: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(spec, network=network, sequence_length=jumps, **kwargs)
        self.jumps, self.spr_weight = jumps, spr_weight
        self._model = _TransitionModel(batch_norm)
        if not (hasattr(self.network, "encode") and hasattr(self.network, "project")):
            raise dopa.DopaError(
                f"SPR calls its network's `encode` and `project`, and {type(self.network).__name__}"
                " lacks one. Add them, or bind SPRAgent.network = @SPRNetwork."
            )

    def init_auxiliary(self, params: Tree, key: Array, observations: Tree) -> Tree:
        model_key, predictor_key = jax.random.split(key)
        latent = self._call(params, "encode", observations)
        projected = self._call(params, "project", latent)
        action = jnp.zeros((len(latent), self.spec.num_actions))
        return {
            "model": self._model.init(model_key, latent, action),
            "predictor": networks.Dense(projected.shape[-1]).init(predictor_key, projected),
        }

    def auxiliary_loss(
        self, params: Tree, learner: dopa.Learner, batch: dopa.Batch, key: Array
    ) -> tuple[Array, Metrics]:
        assert batch.sequence
        own, sequence = params["auxiliary"], batch.sequence
        latents = [self._call(params, "encode", batch.observation)]
        for action in jax.nn.one_hot(
            sequence.action[:, -self.jumps - 1 : -1].T, self.spec.num_actions
        ):
            latents.append(self._model.apply(own["model"], latents[-1], action))
        projected = self._call(params, "project", _merge(jnp.stack(latents[1:], 1)))
        predicted = networks.Dense(projected.shape[-1]).apply(own["predictor"], projected)

        later = jax.tree.map(lambda x: _merge(x[:, -self.jumps :]), sequence.observation)
        target = learner.target_params
        true = self._call(target, "project", self._call(target, "encode", later))
        counts = sequence.is_valid[:, -self.jumps :]
        distances = ((_unit(predicted) - _unit(true)) ** 2).sum(-1).reshape(counts.shape)
        losses = jnp.where(counts, distances, 0).mean(1)
        return self.spr_weight * losses, {"spr_loss": losses.mean()}

    def _call(self, params: Tree, method: str, inputs: Tree) -> Array:
        """Without noise."""
        return networks.apply(self.network, params, inputs, method=method)


def _merge(x: Array) -> Array:
    return x.reshape(-1, *x.shape[2:])


def _unit(x: Any) -> Array:
    return x * jax.lax.rsqrt((x**2).sum(-1, keepdims=True) + 1e-12)
