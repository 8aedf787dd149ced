"""An environment that is seen through what it renders."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

from dopa.config.parameters import Count, configurable
from dopa.envs.gym import create_gym_environment
from dopa.envs.resizing import Resizer

_DRIVER = "SDL_VIDEODRIVER"


@contextlib.contextmanager
def no_search_for_a_display() -> Iterator[None]:
    """On a Linux server, pygame's search prints an error, and then draws all the same."""
    if sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY", _DRIVER} & os.environ.keys():
        yield
        return
    os.environ[_DRIVER] = "dummy"
    try:
        yield
    finally:
        del os.environ[_DRIVER]


@configurable
def create_pixel_environment(
    screen_size: Count = 84, grayscale: bool = False, action_repeat: Count = 1
) -> gymnasium.Env:
    """The environment of `create_gym_environment`, seen only through what it renders.

    Args:
        action_repeat: Each step takes the action this many times, and sums the rewards.
    """
    env = create_gym_environment(render_mode="rgb_array")
    protocol = {"screen_size": screen_size, "grayscale": grayscale, "action_repeat": action_repeat}
    protocol = env.metadata.get("protocol", {}) | protocol
    metadata = env.metadata | {"stack_size": 3, "protocol": protocol}
    with no_search_for_a_display():  # this renders the first picture
        env = wrappers.AddRenderObservation(_Repeated(env, action_repeat))
    shape = env.observation_space.shape or ()
    space = spaces.Box(0, 255, (screen_size, screen_size, *shape[2:]), np.uint8)
    env = wrappers.TransformObservation(env, Resizer(shape, (screen_size, screen_size)), space)
    env = wrappers.GrayscaleObservation(env) if grayscale else env
    env.metadata = metadata
    return env


class _Repeated(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, times: int) -> None:
        super().__init__(env)
        self._times = times

    def step(self, action: Any) -> Any:
        total = 0.0
        for _ in range(self._times):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info
