"""Continuous control from images, with the encoder of Yarats et al. (2021) and no decoder."""

from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

import dopa
from dopa import networks, rl
from dopa.config.parameters import Count, Fraction, Natural, configurable
from dopa.labs import Array, Tree

_ORTHOGONAL = nn.initializers.orthogonal()


@configurable
class PixelEncoder(networks.DefaultEncoder):
    """Four convolutions of 3 x 3 x 32. The first halves the image's sides."""

    needs_images: ClassVar[bool] = True

    def encode_image(self, x: Array) -> Array:
        style = self.layer_style
        for stride in 2, 1, 1, 1:
            x = style.activate(networks.Conv(32, 3, stride, style.kernel_init)(x))
        return x


class _Shared(nn.Module):
    spec: dopa.EnvSpec
    encoder: networks.ModuleFactory

    @nn.compact
    def __call__(self, observations: Tree) -> Array:
        style = networks.LayerStyle(_ORTHOGONAL)
        return networks.encode(self.encoder, self.spec, style, observations)


class _Projection(nn.Module):
    size: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        return nn.tanh(nn.LayerNorm()(networks.Dense(self.size, _ORTHOGONAL)(x)))


class _AlreadyEncoded(nn.Module):
    def __call__(self, features: Array) -> Array:
        return features


@configurable
class PixelSACAgent(dopa.SACAgent):
    """The actor and the critics read one encoder, which only the critics train.

    Args:
        feature_size: Of the two projections of the encoder's output, the actor's and the critics'.
            Their networks get these in place of observations.
        epsilon_train: The share of actions that are uniformly random.
        epsilon_decay_period: Steps after the warm-up over which that share falls from 1.
    """

    greedy_settings: ClassVar[dict[str, Any]] = {"epsilon_eval": 0.0}

    def __init__(
        self,
        spec: dopa.EnvSpec,
        *,
        encoder: networks.ModuleFactory = PixelEncoder,
        feature_size: Count = 50,
        epsilon_train: Fraction = 0.0,
        epsilon_eval: Fraction = 0.0,
        epsilon_decay_period: Natural = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(spec, encoder=_AlreadyEncoded, **kwargs)
        self.encoder, self.projection = _Shared(spec, encoder), _Projection(feature_size)
        self.epsilon_train, self.epsilon_eval = epsilon_train, epsilon_eval
        self.epsilon_decay_period = epsilon_decay_period

    def init_params(self, key: Array, observations: Tree) -> Tree:
        key, encoder_key, actor_key, critic_key = jax.random.split(key, 4)
        x, encoder = self.encoder.init_with_output(encoder_key, observations)
        features, projection = self.projection.init_with_output(critic_key, x)
        params = super().init_params(key, features)
        # Under "critics", the encoder has a target copy too.
        critics = {"encoder": encoder, "projection": projection, "heads": params["critics"]}
        return params | {"critics": critics, "actor_projection": self.projection.init(actor_key, x)}

    def distribution(self, params: Tree, observations: Tree) -> Any:
        encoder = jax.lax.stop_gradient(params["critics"]["encoder"])
        x = networks.apply(self.encoder, encoder, observations)
        return super().distribution(params, self.projection.apply(params["actor_projection"], x))

    def action_values(self, critics: Tree, observations: Tree, actions: Array) -> Array:
        x = networks.apply(self.encoder, critics["encoder"], observations)
        features = self.projection.apply(critics["projection"], x)
        return super().action_values(critics["heads"], features, actions)

    def choose(
        self,
        policy: dopa.Policy,
        observations: Tree,
        action_mask: Array,
        key: Array,
        *,
        training: bool,
    ) -> Array:
        key, coin_key, random_key = jax.random.split(key, 3)
        action = super().choose(policy, observations, action_mask, key, training=training)
        epsilon = self.epsilon_eval
        if training:
            since_warmup, period = policy.steps - self.min_replay_history, self.epsilon_decay_period
            epsilon = rl.decaying_epsilon(since_warmup, period, self.epsilon_train, 1.0)
        at_random = jax.random.uniform(random_key, action.shape, minval=-1, maxval=1)
        explores = jax.random.uniform(coin_key, (len(action), 1)) < epsilon
        return jnp.where(explores, at_random, action)


@configurable
class PixelActorCriticNetwork(nn.Module):
    """The same arrangement for PPO and its relatives, with tanh in the hidden layers."""

    spec: dopa.EnvSpec
    num_outputs: int
    encoder: networks.ModuleFactory = PixelEncoder
    feature_size: Count = 50
    hidden_units: tuple[Count, ...] = (64, 64)

    @nn.compact
    def __call__(self, observations: Tree) -> tuple[Array, Array]:
        def head(x: Array, outputs: int, gain: float) -> Array:
            x = _Projection(self.feature_size)(x)
            for units in self.hidden_units:
                x = nn.tanh(networks.Dense(units, nn.initializers.orthogonal(2**0.5))(x))
            return networks.Dense(outputs, nn.initializers.orthogonal(gain))(x)

        x = _Shared(self.spec, self.encoder)(observations)
        return head(jax.lax.stop_gradient(x), self.num_outputs, 0.01), head(x, 1, 1.0)[:, 0]
