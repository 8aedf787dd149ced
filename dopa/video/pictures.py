"""Pictures of an environment, large enough to look at."""

import contextlib
import functools
import math
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import cv2
import gymnasium
import numpy as np

from dopa.envs.interface import is_functional
from dopa.errors import DopaError

_LEAST_HEIGHT = 400
_DRIVER = "SDL_VIDEODRIVER"


def picture_taker(env: gymnasium.Env) -> Callable[[], np.ndarray]:
    if "rgb_array" not in env.metadata.get("render_modes", ()):
        raise DopaError(
            f"{type(env.unwrapped).__name__} cannot be filmed. Add 'rgb_array' to its "
            "metadata['render_modes'], and make its render return the picture."
        )
    inner: Any = env.unwrapped
    inner.render_mode = "rgb_array"  # it was created for training, without one
    if is_functional(env) and inner.render_state is None:
        inner.render_state = inner.func_env.render_init()
    return functools.partial(_take, env)


@contextlib.contextmanager
def _no_search_for_a_display() -> Iterator[None]:
    """On a Linux server, pygame's search prints an error, and then draws all the same."""
    if sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY", _DRIVER} & os.environ.keys():
        yield
        return
    os.environ[_DRIVER] = "dummy"
    try:
        yield
    finally:
        del os.environ[_DRIVER]


def _take(env: gymnasium.Env) -> np.ndarray:
    with _no_search_for_a_display():
        picture = np.asarray(env.render())
    if picture.ndim != 3 or picture.shape[2] != 3:
        raise DopaError(
            f"The environment's render returned shape {picture.shape}. For a video, create "
            "it with render_mode='rgb_array', and return [height, width, 3]."
        )
    if picture.dtype.kind == "f" and picture.max() <= 1:
        picture = 255 * picture
    zoom = math.ceil(_LEAST_HEIGHT / len(picture))
    size = [2 * math.ceil(zoom * side / 2) for side in picture.shape[1::-1]]
    return cv2.resize(picture.astype(np.uint8), size, interpolation=cv2.INTER_NEAREST)
