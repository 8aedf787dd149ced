"""Encoders: a batch of observations in, [batch, features] out."""

from typing import Any, ClassVar, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from dopa.config.parameters import Count, Natural, configurable
from dopa.errors import DopaError
from dopa.networks.applying import training_argument
from dopa.networks.building import ModuleFactory, build
from dopa.networks.images import channels_last, has_images, is_image, pixel_range
from dopa.networks.layers import Conv, Dense, LayerStyle, to_bits
from dopa.networks.probing import note_features
from dopa.networks.text import TextEncoder
from dopa.types import Array, EnvSpec, Tree, Words, map_space

_SMALLEST_SCREEN = 36  # below this, the Nature CNN's strides leave too little
_WIDEST_EMBEDDING = 64
_SPRITE_GAIN = 8.0  # a ball that is smaller than a pixel is faint


@configurable
class DefaultEncoder(nn.Module):
    """Encodes each field as suits its space, and joins the results.

    Vectors pass through, since the network's hidden layers follow. Each of the other encoders
    changes the treatment of one kind of field.
    """

    spec: EnvSpec
    layer_style: LayerStyle
    needs_images: ClassVar[bool] = False

    @nn.compact
    def __call__(self, observations: Tree, flatten: bool = True) -> Array:
        if self.needs_images and not has_images(self.spec):
            raise DopaError(
                f"{type(self).__name__} reads images or grids, and there are none in "
                f"{self.spec.observation_space!s:.120}. Leave the encoder unbound."
            )
        fields = map_space(self._encode_field, self.spec.observation_space, observations)
        first, *others = jax.tree.leaves(fields)
        features = self.combine(jnp.concatenate([_flatten(x) for x in (first, *others)], axis=1))
        is_map = not others and first.ndim == 4 and features.size == first.size
        return features.reshape(first.shape) if is_map and not flatten else features

    def to_channels(self, space: Any, x: Array) -> Array:
        return channels_last(space, x.astype(jnp.float32) / pixel_range(space))

    def encode_image(self, x: Array) -> Array:
        if min(x.shape[1:3]) >= _SMALLEST_SCREEN:
            return _nature_convolutions(x, self.layer_style)
        for features in 16, 32:
            stride = 2 if max(x.shape[1:3]) > 16 else 1
            x = self.layer_style.activate(
                Conv(features, 3, stride, self.layer_style.kernel_init)(x)
            )
        return x

    def encode_vector(self, space: Any, x: Array) -> Array:
        return x / pixel_range(space)

    def combine(self, features: Array) -> Array:
        return features

    def _encode_field(self, space: Any, x: Array) -> Array:
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            return _embed(space, x)
        if isinstance(space, Words):
            return TextEncoder()(x)
        if is_image(space):
            return self.encode_image(self.to_channels(space, x))
        return self.encode_vector(space, x.astype(jnp.float32))


@configurable
class NatureCNN(DefaultEncoder):
    """The three convolutions of Mnih et al. (2015). Dopamine pads them; the paper does not.

    Attributes:
        last_filters: Of the third convolution, which sets the number of features.
    """

    padding: Literal["SAME", "VALID"] = "SAME"
    last_filters: Count = 64
    needs_images: ClassVar[bool] = True

    def encode_image(self, x: Array) -> Array:
        if self.padding == "VALID" and min(x.shape[1:3]) < _SMALLEST_SCREEN:
            raise DopaError(
                f"Without padding, NatureCNN needs images of {_SMALLEST_SCREEN} pixels a side, not "
                f"{x.shape[1]} x {x.shape[2]}. Leave NatureCNN.padding unbound."
            )
        return _nature_convolutions(x, self.layer_style, self.padding, self.last_filters)


@configurable
class UnpaddedEncoder(DefaultEncoder):
    """The default encoder, with the Nature CNN unpadded as in most papers' code.

    Unlike `NatureCNN` it reads any space, so a config that binds it still runs on Atari's RAM.
    """

    def encode_image(self, x: Array) -> Array:
        if min(x.shape[1:3]) < _SMALLEST_SCREEN:
            return super().encode_image(x)
        return _nature_convolutions(x, self.layer_style, "VALID")


@configurable
class ImpalaResNet(DefaultEncoder):
    """The 15 convolutions of Espeholt et al. (2018), with `width` times their channels."""

    width: Count = 1
    needs_images: ClassVar[bool] = True

    def encode_image(self, x: Array) -> Array:
        style = self.layer_style
        for features in 16 * self.width, 32 * self.width, 32 * self.width:
            x = Conv(features, 3, 1, style.kernel_init)(x)
            x = nn.max_pool(x, (3, 3), strides=(2, 2), padding="SAME")
            for _ in range(2):
                inner = Conv(features, 3)(style.activate(x))
                x = x + Conv(features, 3)(style.activate(inner))
        return style.activate(x)


@configurable
class MinAtarCNN(DefaultEncoder):
    """The one convolution of Young and Tian (2019). Dopamine pads it; the paper does not."""

    padding: Literal["SAME", "VALID"] = "VALID"
    needs_images: ClassVar[bool] = True

    def encode_image(self, x: Array) -> Array:
        style = self.layer_style
        return style.activate(Conv(16, 3, 1, style.kernel_init, self.padding)(x))


@configurable
class SpriteCNN(DefaultEncoder):
    """Two light convolutions for small things on a plain ground, which it subtracts row by row.

    Attributes:
        skip_top: Rows of pixels to leave out, such as a score's.
        shrink: It then averages squares of this many pixels a side.
    """

    skip_top: Natural = 0
    shrink: Count = 1
    needs_images: ClassVar[bool] = True

    def encode_image(self, x: Array) -> Array:
        style, shape, x = self.layer_style, x.shape[1:3], x[:, self.skip_top :]
        rows, columns, side = x.shape[1] // self.shrink, x.shape[2] // self.shrink, self.shrink
        if min(rows, columns) < 10:
            raise DopaError(
                f"SpriteCNN needs 10 pixels a side, and leaves {rows} x {columns} of {shape[0]} x "
                f"{shape[1]}. Lower SpriteCNN.skip_top or shrink, or use another encoder."
            )
        if side > 1:
            squares = x[:, : rows * side, : columns * side]
            x = squares.reshape(len(x), rows, side, columns, side, -1).mean((2, 4))
        x = _SPRITE_GAIN * (x - x.mean(2, keepdims=True))
        for features in 16, 32:
            x = style.activate(Conv(features, 4, 2, style.kernel_init, "VALID")(x))
        return x


@configurable
class SymbolGridEncoder(DefaultEncoder):
    """For grids whose numbers name things, as MiniGrid's do: 5 is not a brighter 4.

    The hidden layers get every cell's bits.
    """

    needs_images: ClassVar[bool] = True

    def to_channels(self, space: Any, x: Array) -> Array:
        if x.dtype.kind == "f":
            raise DopaError(
                f"SymbolGridEncoder reads whole numbers, not {space!s:.120}. Use another encoder."
            )
        return to_bits(channels_last(space, x), 8 * x.dtype.itemsize)

    def encode_image(self, x: Array) -> Array:
        return x


@configurable
class MLPEncoder(DefaultEncoder):
    """Dense layers over all fields, images too."""

    hidden_units: tuple[Count, ...] = (256,)

    def encode_image(self, x: Array) -> Array:
        return x

    def combine(self, features: Array) -> Array:
        for units in self.hidden_units:
            features = self.layer_style.activate(
                Dense(units, self.layer_style.kernel_init)(features)
            )
        return features


def encode(
    encoder: ModuleFactory | None,
    spec: EnvSpec,
    style: LayerStyle,
    observations: Tree,
    *,
    flatten: bool = True,
) -> Array:
    """Creates and applies the bound or default encoder, inside another module's `__call__`.

    Args:
        flatten: Turn it off to get [batch, height, width, channels]: the last feature map of a
            single image, or else the features at a single position.
    """
    module = build(encoder or DefaultEncoder, spec=spec, layer_style=style)
    options = training_argument(module, 1)
    options |= {"flatten": False} if isinstance(module, DefaultEncoder) and not flatten else {}
    features = module(observations, **options)
    batch_size = len(jax.tree.leaves(observations)[0])
    if getattr(features, "shape", ())[:1] != (batch_size,):
        raise DopaError(
            f"The encoder {type(module).__name__} must return one array with the batch axis first, "
            f"but for {batch_size} observations it returned {jax.tree.map(jnp.shape, features)}."
        )
    flat = note_features(_flatten(features))
    return flat if flatten else features if features.ndim == 4 else flat[:, None, None]


def _nature_convolutions(
    x: Array, style: LayerStyle, padding: str = "SAME", last_filters: int = 64
) -> Array:
    for features, size, stride in (32, 8, 4), (64, 4, 2), (last_filters, 3, 1):
        x = style.activate(Conv(features, size, stride, style.kernel_init, padding)(x))
    return x


def _embed(space: Any, x: Array) -> Array:
    """One table for all columns, each with its own range of rows."""
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(np.int32)
    index = x.reshape(len(x), len(sizes), -1) - np.ravel(space.start)[:, None]
    index = jnp.clip(index, 0, sizes[:, None] - 1)  # a stack's padding may be no category
    width = min(_WIDEST_EMBEDDING, int(sizes.max()))
    table = nn.Embed(int(sizes.sum()), width, embedding_init=nn.initializers.normal(1.0))
    return table(index + (np.cumsum(sizes) - sizes)[:, None])


def _flatten(x: Array) -> Array:
    return x.reshape(len(x), -1)
