"""Looking inside a network as it runs: its encoder's features, and each layer's values."""

import contextvars
import dataclasses
from collections.abc import Callable
from typing import Any

import flax.linen as nn

from dopa.types import Array

Edit = Callable[[str, Array], Array]


def _unchanged(name: str, x: Array) -> Array:
    return x


@dataclasses.dataclass
class Probe:
    """Layers go by their paths, such as 'DefaultEncoder_0/Conv_1', in the order of their calls.

    Attributes:
        result: What the function returned.
        features: The output of the first encoder that was called, [batch, features].
        inputs: Of each dense or convolutional layer, dopa's or Flax's.
        outputs: Of the same layers, before any normalisation or activation.
        activations: Of those whose output goes straight into `LayerStyle.activate`.
    """

    result: Any = None
    features: Array | None = None
    inputs: dict[str, Array] = dataclasses.field(default_factory=dict)
    outputs: dict[str, Array] = dataclasses.field(default_factory=dict)
    activations: dict[str, Array] = dataclasses.field(default_factory=dict)


class Layer(nn.Module):
    """A base for a layer of your own that `probe` should see, as it does `Dense` and `Conv`."""


_ACTIVE = contextvars.ContextVar[tuple[Probe, Edit] | None]("probe", default=None)


def probe(
    function: Callable[[], Any], *, on_input: Edit = _unchanged, on_activation: Edit = _unchanged
) -> Probe:
    """Calls `function`, which applies a network once. Compiling drops the values that go unused.

    Args:
        on_input: From a layer's path and its input, to what the layer gets instead.
        on_activation: Likewise, for what later layers get in place of its activation.
    """
    seen = Probe()

    def watch(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        layer = context.module
        if context.method_name != "__call__" or not isinstance(layer, Layer | nn.Dense | nn.Conv):
            return call(*args, **kwargs)
        name = "/".join(layer.path)
        seen.inputs[name] = args[0]
        seen.outputs[name] = call(on_input(name, args[0]), *args[1:], **kwargs)
        return seen.outputs[name]

    token = _ACTIVE.set((seen, on_activation))
    try:
        with nn.intercept_methods(watch):
            seen.result = function()
    finally:
        _ACTIVE.reset(token)
    return seen


def note_features(features: Array) -> Array:
    if (active := _ACTIVE.get()) and active[0].features is None:
        active[0].features = features
    return features


def note_activation(output: Array, activation: Array) -> Array:
    seen, edit = _ACTIVE.get() or (Probe(), _unchanged)
    for name, each in seen.outputs.items():
        if each is output:
            seen.activations[name] = activation
            return edit(name, activation)
    return activation
