"""Filming one episode, one timestep at a time."""

import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dopa.envs.episode_runner import EpisodeRunner
from dopa.envs.observations import stack
from dopa.envs.several_agents import JointEnv
from dopa.types import Policy, Step, Tree
from dopa.video.pictures import picture_taker
from dopa.video.value_panel import ValuePanel
from dopa.video.writer import VideoWriter


class Camera:
    def __init__(
        self,
        path: str | os.PathLike[str],
        runner: EpisodeRunner,
        agent: Any,
        compile_function: Callable[..., Any],
    ) -> None:
        env = runner.env
        self._take_picture = picture_taker(env)
        self._runner, self._agent, self._has_ended = runner, agent, False
        self._values = compile_function(self._trace_values)
        self._panel = None
        if hasattr(agent, "q_values") and not isinstance(env.unwrapped, JointEnv):
            space: Any = env.action_space
            numbers = [f"Action {space.start + index}" for index in range(space.n)]
            names = getattr(env.unwrapped, "get_action_meanings", lambda: numbers)()
            self._panel = ValuePanel(names if len(names) == space.n else numbers)
            self._memory = agent.inputs.initial_memory(1)
        self._writer = VideoWriter(path, env.metadata.get("render_fps") or 30)

    def film(self, policy: Policy) -> None:
        """Adds the current timestep. The episode's last one finishes the video."""
        if self._has_ended:
            return
        timestep, picture = self._runner.timestep, self._take_picture()
        if self._panel:
            self._memory, values = self._values(policy, self._memory, stack([timestep]))
            q_values, distribution = jax.tree.map(lambda x: np.array(x)[0], values)
            mask = timestep.action_mask
            legal = np.ones(len(q_values), bool) if mask is None else mask
            panel = self._panel.draw(len(picture), q_values, legal, distribution)
            picture = np.concatenate([picture, panel], axis=1)
        self._writer.write(picture)
        if timestep.is_last:
            self._has_ended = True
            self._writer.finish()

    def close(self) -> None:
        self._writer.close()

    def _trace_values(self, policy: Policy, memory: Tree, timestep: Step) -> tuple[Tree, Tree]:
        agent, key, distribution = self._agent, jax.random.key(0), None
        memory, observations = agent.inputs.prepare(policy, memory, timestep)
        if hasattr(agent, "return_distribution"):
            parts = agent.return_distribution(policy.params, observations, key)
            distribution = tuple(jnp.broadcast_arrays(*parts))
        return memory, (agent.q_values(policy.params, observations, key, False), distribution)
