"""Pictures of an environment, large enough to look at."""

import functools
import math
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from dopa.envs.pixels import no_search_for_a_display
from dopa.errors import DopaError

_LEAST_HEIGHT = 400


def picture_taker(env: gymnasium.Env) -> Callable[[], np.ndarray]:
    if "rgb_array" not in env.metadata.get("render_modes", ()):
        raise DopaError(
            f"{type(env.unwrapped).__name__} cannot be filmed. Add 'rgb_array' to its "
            "metadata['render_modes'], and make its render return the picture."
        )
    inner: Any = env.unwrapped
    inner.render_mode = "rgb_array"  # it was created for training, without one
    if hasattr(inner, "func_env") and inner.render_state is None:
        inner.render_state = inner.func_env.render_init()
    return functools.partial(_take, env)


def _take(env: gymnasium.Env) -> np.ndarray:
    with no_search_for_a_display():
        picture = np.asarray(env.render())
    if picture.ndim != 3 or picture.shape[2] != 3:
        raise DopaError(
            f"The environment's render returned shape {picture.shape}. For a video, create "
            "it with render_mode='rgb_array', and return [height, width, 3]."
        )
    if picture.dtype.kind == "f" and picture.max() <= 1:
        picture = 255 * picture
    zoom = math.ceil(_LEAST_HEIGHT / len(picture))
    picture = picture.astype(np.uint8).repeat(zoom, 1).repeat(zoom, 0)
    return np.pad(picture, [(0, side % 2) for side in picture.shape[:2]] + [(0, 0)], "edge")
