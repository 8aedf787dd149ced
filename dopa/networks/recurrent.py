"""Layers that remember: features [batch, n] in, and [batch, size] out.

The batch is sequences laid end to end, as `is_first` [sequences, length] describes them. A layer
finds each sequence's starting state in the collection 'memory', and leaves its final state there.
These compute what Flax's cells do, but read all inputs in one product, outside the loop.
"""

from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from dopa.config.parameters import Count, Positive, configurable
from dopa.networks.applying import MEMORY
from dopa.networks.layers import Dense
from dopa.networks.products import multiply
from dopa.types import Array


class _Recurrent(nn.Module):
    size: Count = 128
    input_gain: Positive = 1.0
    gates: ClassVar[int]
    state_parts: ClassVar[int]  # the first is the output

    def advance(self, state: Array, from_input: Array, from_output: Array) -> Array:
        raise NotImplementedError

    @nn.compact
    def __call__(self, features: Array, is_first: Array) -> Array:
        width = self.gates * self.size
        state = self.variable(
            MEMORY, "state", jnp.zeros, (len(is_first), self.state_parts * self.size)
        )
        kernel = self.param("kernel", nn.initializers.orthogonal(), (self.size, width))
        bias = self.param("bias", nn.initializers.zeros, (width,))

        def step(state: Array, timestep: tuple[Array, Array]) -> tuple[Array, Array]:
            starts, inputs = timestep
            state = jnp.where(starts[:, None], 0, state)
            state = self.advance(state, inputs, multiply(state[:, : self.size], kernel) + bias)
            return state, state[:, : self.size]

        from_inputs = Dense(width)(self.input_gain * features).reshape(*is_first.shape, width)
        timesteps = is_first.T, from_inputs.swapaxes(0, 1)
        state.value, outputs = jax.lax.scan(step, state.value, timesteps)
        return outputs.swapaxes(0, 1).reshape(len(features), self.size)


@configurable
class GRU(_Recurrent):
    """The gated recurrent unit of Cho et al. (2014)."""

    gates: ClassVar[int] = 3
    state_parts: ClassVar[int] = 1

    @nn.nowrap
    def advance(self, state: Array, from_input: Array, from_output: Array) -> Array:
        gates = 2 * self.size
        reset, keep = jnp.split(nn.sigmoid(from_input[:, :gates] + from_output[:, :gates]), 2, 1)
        candidate = jnp.tanh(from_input[:, gates:] + reset * from_output[:, gates:])
        return keep * state + (1 - keep) * candidate


@configurable
class LSTM(_Recurrent):
    """Long short-term memory (Hochreiter and Schmidhuber, 1997), with a forget gate.

    Attributes:
        forget_bias: Added to that gate, so that the untrained layer remembers.
    """

    forget_bias: float = 1.0
    gates: ClassVar[int] = 4
    state_parts: ClassVar[int] = 2

    @nn.nowrap
    def advance(self, state: Array, from_input: Array, from_output: Array) -> Array:
        write, keep, candidate, show = jnp.split(from_input + from_output, 4, 1)
        kept = nn.sigmoid(keep + self.forget_bias) * state[:, self.size :]
        cell = kept + nn.sigmoid(write) * jnp.tanh(candidate)
        return jnp.concatenate([nn.sigmoid(show) * jnp.tanh(cell), cell], 1)
