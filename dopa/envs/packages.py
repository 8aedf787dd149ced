"""Environment packages that dopa knows: importing them by id, and mending what they leak.

An episode must depend on its seed and actions alone, or runs would neither repeat nor resume.
"""

import contextlib
import importlib
import importlib.metadata
import io
import os
import sys
from typing import Any

import gymnasium
from gymnasium.envs import registration
from packaging.version import Version

from dopa.envs import control_suite
from dopa.envs.control_suite import OPENGL_PACKAGES
from dopa.errors import DopaError, missing_extra, require_extra

_ROBOTS = "fetch", "hand", "adroit", "franka", "pointmaze", "antmaze"


def register_package_of(environment_id: str) -> None:
    name = environment_id.lower()
    if name.startswith("minatar"):
        minatar = _import_extra("minatar.gym", "MinAtar")
        if "MinAtar/Breakout-v1" not in gymnasium.registry:
            minatar.register_envs()
    elif name.startswith(("minigrid", "babyai")):
        _import_extra("minigrid", "MiniGrid")
    elif name.startswith("miniworld"):
        _import_miniworld()
    elif name.startswith(f"{control_suite.NAMESPACE}/"):
        control_suite.register_tasks()
    elif name.startswith(_ROBOTS) and environment_id not in gymnasium.registry:
        require_extra("gymnasium_robotics", environment_id, "robotics", "gymnasium-robotics")
        require_older_mujoco("gymnasium-robotics", "1.4.2", "3.12", '"mujoco<3.12"')
        with contextlib.redirect_stderr(io.StringIO()):  # news about one task's past versions
            importlib.import_module("gymnasium_robotics")


def require_older_mujoco(package: str, last_broken: str, below: str, fix: str) -> None:
    """These packages set no bound themselves, and would fail deep inside."""
    own, mujoco = (Version(importlib.metadata.version(name)) for name in (package, "mujoco"))
    if own <= Version(last_broken) and mujoco >= Version(below):
        raise DopaError(
            f"{package} {own} does not work with mujoco {mujoco}. Install an earlier one with: pip "
            f"install {package} {fix}"
        )


def make(spec: registration.EnvSpec, **kwargs: Any) -> gymnasium.Env:
    with contextlib.ExitStack() as quiet:
        if spec.name.startswith("MiniWorld"):  # each instance reports its antialiasing, twice
            quiet.enter_context(contextlib.redirect_stdout(io.StringIO()))
        env = gymnasium.make(spec, **kwargs)
    if any(each.__name__ == "MiniWorldEnv" for each in type(env.unwrapped).__mro__):
        return _OwnScenery(env)
    if spec.name.startswith("BipedalWalker"):
        return _FreshWorld(env)
    return _ForgetLastAction(env) if spec.namespace == "MinAtar" else env


def _import_extra(module: str, title: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        raise missing_extra(title, title.lower(), title.lower()) from None


def _import_miniworld() -> None:
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("PYGLET_HEADLESS", "1")
    try:
        _import_extra("miniworld", "MiniWorld")
        importlib.import_module("pyglet.font")  # which its first instance would otherwise fail in
    except Exception as error:  # pyglet has many kinds for a missing library or driver
        if isinstance(error, DopaError):
            raise
        raise DopaError(
            f"MiniWorld could not start OpenGL ({error!r:.120}). On Debian or Ubuntu, install it "
            f"with: sudo apt-get install {OPENGL_PACKAGES}"
        ) from None


class _FreshWorld(gymnasium.Wrapper):
    """BipedalWalker's Box2D world remembers earlier episodes, so a seed alone does not fix one."""

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        walker: Any = self.unwrapped
        walker._destroy()
        walker.terrain, walker.world = [], type(walker.world)()
        return super().reset(**kwargs)


class _ForgetLastAction(gymnasium.Wrapper):
    """MinAtar's sticky actions would otherwise repeat the last one of the episode before."""

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        minatar: Any = self.unwrapped
        minatar.game.last_action = 0
        return super().reset(**kwargs)


class _OwnScenery(gymnasium.Wrapper):
    """A process's MiniWorlds share one display list, so all would show the last reset's walls."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.metadata = env.metadata | {"thread_safe": False}

    def step(self, action: Any) -> Any:
        self._redraw()
        return super().step(action)

    def render(self) -> Any:
        self._redraw()
        return super().render()

    def _redraw(self) -> None:
        world: Any = self.unwrapped
        world.shadow_window.switch_to()
        world._render_static()
