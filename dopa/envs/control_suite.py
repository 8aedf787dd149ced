"""The DeepMind Control Suite as gymnasium environments, such as 'dm_control/cheetah-run-v0'."""

import os
import sys
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from dopa.errors import DopaError, require_extra

NAMESPACE = "dm_control"
OPENGL_PACKAGES = "libegl1 libegl-mesa0 libgl1 libgl1-mesa-dri libglu1-mesa libfontconfig1"


def register_tasks() -> None:
    require_extra("dm_control", "DeepMind Control", "dm_control", "dm_control")
    for domain, task in _suite().ALL_TASKS:
        if (name := f"{NAMESPACE}/{domain}-{task}-v0") not in gymnasium.registry:
            entry_point = f"{__name__}:{ControlSuiteEnv.__name__}"
            gymnasium.register(name, entry_point, kwargs={"domain": domain, "task": task})


def _suite() -> Any:
    """Its import chooses how to draw. On a server it would try a window first, and warn."""
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        from ctypes.util import find_library

        os.environ.setdefault("MUJOCO_GL", "egl" if find_library("EGL") else "off")
    from dm_control import suite

    return suite


class ControlSuiteEnv(gymnasium.Env):
    """Observations are the task's own, joined into one vector.

    Args:
        action_repeat: Each step takes the action this many times, and sums the rewards.
        render_size: The side of a picture, in pixels.
    """

    metadata = {"render_modes": ["rgb_array"], "thread_safe": False}  # noqa: RUF012

    def __init__(
        self,
        domain: str,
        task: str,
        action_repeat: int = 1,
        render_size: int = 240,
        camera_id: int = 0,
        render_mode: str | None = None,
    ) -> None:
        for name, value in ("action_repeat", action_repeat), ("render_size", render_size):
            if type(value) is not int or value < 1:
                raise DopaError(f"create_gym_environment.{name} must be a whole number above 0.")
        # A few tasks draw their model as they are loaded, and all instances need the same one.
        self._env = _suite().load(domain, task, {"random": 0}, {"flat_observation": True})
        self._action_repeat, self._picture = action_repeat, (render_size, render_size, camera_id)
        self.render_mode, actions = render_mode, self._env.action_spec()
        self.action_space = spaces.Box(actions.minimum.astype("f4"), actions.maximum.astype("f4"))
        shape = self._env.observation_spec()["observations"].shape
        self.observation_space = spaces.Box(-np.inf, np.inf, shape)
        self.metadata = self.metadata | {
            "render_fps": round(1 / (self._env.control_timestep() * action_repeat)),
            "protocol": {"action_repeat": action_repeat},
        }

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._env.task.random.seed(self.np_random.integers(2**32))
        return np.float32(self._env.reset().observation["observations"]), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward = 0.0
        for _ in range(self._action_repeat):
            timestep = self._env.step(action)
            reward += timestep.reward
            if timestep.last():
                break
        terminated = timestep.last() and timestep.discount == 0
        observation = np.float32(timestep.observation["observations"])
        return observation, reward, terminated, timestep.last() and not terminated, {}

    def render(self) -> Any:
        if os.environ.get("MUJOCO_GL") == "off":
            raise DopaError(
                "DeepMind Control needs OpenGL to draw. On Debian or Ubuntu, install it with: sudo "
                f"apt-get install {OPENGL_PACKAGES}"
            )
        return self._env.physics.render(*self._picture)

    def close(self) -> None:
        self._env.physics.free()
