"""Pseudo-counts from a slim PixelCNN, as in DQN-PixelCNN (Ostrovski et al., 2017)."""

from typing import Annotated, Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from dopa.agents.optimizers import as_optimizer, gradient_step
from dopa.config.parameters import Count, NonNegative, Positive, Range, configurable
from dopa.exploration.pseudo_counts import (
    FEWEST_VISITS,
    PseudoCountBonus,
    inverse_count,
    neighbours,
)
from dopa.networks.layers import Dense
from dopa.types import Array, EnvSpec, Tree

# The part of a 7 x 7 window that comes before its centre, in reading order.
_EARLIER = [
    (down, right) for down in range(-3, 1) for right in range(-3, 4) if (down, right) < (0, 0)
]


class SlimPixelCNN(nn.Module):
    """One frame to its log-probability. After the masked convolution, all layers are 1 x 1."""

    levels: int

    @nn.compact
    def __call__(self, frame: Array) -> Array:
        x = Dense(16)(neighbours(frame / (self.levels - 1), _EARLIER))
        for _ in range(2):
            signal, gate = jnp.split(Dense(32)(x), 2, axis=-1)
            x += Dense(16)(jnp.tanh(signal) * nn.sigmoid(gate))
        logits = Dense(self.levels)(nn.relu(Dense(64)(nn.relu(x))))
        return (nn.log_softmax(logits) * jax.nn.one_hot(frame.ravel(), self.levels)).sum()


class Model(NamedTuple):
    params: Tree
    optimizer_state: Tree
    frames: Array


@configurable
class PixelCNNBonus(PseudoCountBonus):
    """Adds scale / sqrt(N) to the reward. The network takes one gradient step on each frame.

    Args:
        size: Frames are shrunk to at most this many pixels a side.
        levels: Shades of grey.
        gain_scale: The nth frame's prediction gain is multiplied by this over sqrt(n).
        optimizer: By default RMSProp at 1e-3, with momentum 0.9, decay 0.95 and eps 1e-4.
    """

    label = "pixelcnn"

    def __init__(
        self,
        spec: EnvSpec,
        *,
        scale: NonNegative = 1.0,
        size: Count = 42,
        levels: Annotated[int, Range("of at least 2", lambda value: value >= 2)] = 8,
        gain_scale: Positive = 0.1,
        optimizer: Any = None,
    ) -> None:
        super().__init__(spec, scale, size, levels)
        self.network, self._gain_scale = SlimPixelCNN(levels), gain_scale
        default = optax.rmsprop(1e-3, decay=0.95, eps=1e-4, momentum=0.9)
        self._optimizer = as_optimizer(optimizer, default)

    def init(self, key: Array) -> Model:
        params = self.network.init(key, jnp.zeros(self.shape, jnp.int32))
        return Model(params, self._optimizer.init(params), jnp.int32(0))

    def observe(self, model: Model, frame: Array, counts: Array) -> tuple[Model, Array]:
        def surprise(params: Tree) -> tuple[Array, Array]:
            log_prob: Array = self.network.apply(params, frame)
            return -log_prob / frame.size, log_prob

        params, optimizer_state, before = gradient_step(
            self._optimizer, surprise, model.params, model.optimizer_state
        )
        learned = Model(params, optimizer_state, optax.safe_increment(model.frames))
        gain = surprise(params)[1] - before
        inverse = inverse_count(self._gain_scale * gain / jnp.sqrt(learned.frames))
        model = jax.tree.map(lambda new, old: jnp.where(counts, new, old), learned, model)
        return model, jnp.sqrt(jnp.minimum(inverse, 1 / FEWEST_VISITS))
