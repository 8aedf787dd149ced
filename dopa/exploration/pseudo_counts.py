"""What the pseudo-count bonuses share: a density model that learns each frame as it comes."""

import abc
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dopa.envs.resizing import area_weights
from dopa.errors import DopaError
from dopa.networks.images import channels_last, is_image
from dopa.rl.statistics import masked_mean
from dopa.types import Array, EnvSpec, Metrics, Trajectory, Tree, bounded_dimensions, map_space

FEWEST_VISITS = 0.01  # keeps a bonus to at most 10 x its scale


class PseudoCountBonus(abc.ABC):
    """A step earns the bonus of the frame that it leads to, shrunk and in a few shades of grey."""

    label: str  # in its metric's name

    def __init__(self, spec: EnvSpec, scale: float, size: int, levels: int) -> None:
        fields = jax.tree.leaves(map_space(lambda space: space, spec.observation_space))
        images = [index for index, space in enumerate(fields) if _is_picture(space)]
        if len(images) != 1:
            raise DopaError(
                f"{type(self).__name__} models one image with bounded values, but "
                f"{spec.observation_space!s:.120} has {len(images)}. RNDBonus takes any space."
            )
        self._field, self._space = images[0], fields[images[0]]
        self._scale, self.levels = scale, levels
        sides = jax.eval_shape(self._grey, np.zeros((1, *self._space.shape), np.uint8)).shape[1:]
        self.shape = tuple(min(side, size) for side in sides)
        self._shrinking = [*map(area_weights, sides, self.shape)]

    @abc.abstractmethod
    def init(self, key: Array) -> Tree:
        """The model before its first frame."""

    @abc.abstractmethod
    def observe(self, model: Tree, frame: Array, counts: Array) -> tuple[Tree, Array]:
        """The model after the frame, or as it was unless `counts`; and the unscaled bonus."""

    def frames(self, images: Array) -> Array:
        """[n, height, width] of whole numbers below `levels`."""
        small = jnp.einsum(
            "ah,bw,nhw->nab", *self._shrinking, self._grey(images), precision="highest"
        )
        return jnp.clip(small * self.levels, 0, self.levels - 1).astype(jnp.int32)

    def __call__(
        self, model: Tree, trajectory: Trajectory, key: Array
    ) -> tuple[Tree, Array, Metrics]:
        images, counts = (
            jax.tree.leaves(trajectory.steps.observation)[self._field],
            trajectory.is_transition,
        )
        frames = self.frames(images[1:].reshape(-1, *self._space.shape)), counts.ravel()
        model, bonuses = jax.lax.scan(lambda model, each: self.observe(model, *each), model, frames)
        bonuses = jnp.where(counts, self._scale * bonuses.reshape(counts.shape), 0)
        metrics = {f"{self.label}_bonus": masked_mean(bonuses, counts)}
        return model, trajectory.steps.reward[1:] + bonuses, metrics

    def _grey(self, images: Array) -> Array:
        """From 0 to 1."""
        low, high = _bounds(self._space)
        return (channels_last(self._space, images.astype(jnp.float32)).mean(-1) - low) / (
            high - low
        )


def inverse_count(prediction_gain: Array) -> Array:
    """1 / N for the pseudo-count N of Bellemare et al. (2016), where a frame's density is tiny.

    The gain is how much learning a frame raised its own log-density. Past 20, N is as good as 0.
    """
    return jnp.expm1(jnp.clip(prediction_gain, 0, 20))


def neighbours(frame: Array, offsets: Sequence[tuple[int, int]]) -> Array:
    """[pixels, offsets]: the value at each (row, column) offset, and 0 outside the frame."""
    reach, (height, width) = int(np.abs(offsets).max()), frame.shape
    padded = jnp.pad(frame, reach)
    shifted = [
        padded[reach + down :, reach + right :][:height, :width].ravel() for down, right in offsets
    ]
    return jnp.stack(shifted, 1)


def _is_picture(space: Any) -> bool:
    return is_image(space) and (not hasattr(space, "low") or bool(bounded_dimensions(space).all()))


def _bounds(space: Any) -> tuple[float, float]:
    return (float(space.low.min()), float(space.high.max())) if hasattr(space, "low") else (0, 1)
