"""A demonstration as an agent would have met it: the timesteps of one environment."""

import jax
import jax.numpy as jnp
import numpy as np

from dopa.agents.inputs import Inputs
from dopa.datasets.demonstration import Demonstration
from dopa.envs.actions import action_reader
from dopa.types import EnvSpec, Step, Trajectory, Tree, map_space


def as_trajectory(demonstration: Demonstration, spec: EnvSpec) -> Trajectory:
    """Without rewards, which imitation must not see."""
    episodes = demonstration.episodes
    fields = map(np.concatenate, zip(*(each.observations for each in episodes), strict=True))
    observations = map_space(lambda _: next(fields), spec.observation_space)
    ends = np.cumsum([len(each.actions) + 1 for each in episodes]) - 1
    is_last, discount = np.isin(np.arange(ends[-1] + 1), ends), np.ones(ends[-1] + 1, np.float32)
    discount[ends] = [not each.terminated for each in episodes]
    steps = Step(observations, np.zeros_like(discount), discount, np.roll(is_last, 1), is_last)
    # A last timestep's action is ignored, so any will do.
    actions = np.concatenate([[*each.actions, each.actions[-1]] for each in episodes])[:-1]
    trajectory = Trajectory(steps, action_reader(spec.action_space, np)(actions), (), None)
    return jax.tree.map(lambda x: x[:, None], trajectory)


def stacked(inputs: Inputs, expert: Trajectory) -> Tree:
    """The observations that were acted on, [T, ...]."""
    expert = jax.tree.map(jnp.asarray, expert._replace(memory=inputs.initial_memory(1)))
    return jax.tree.map(lambda x: x[:-1, 0], inputs.stack_trajectory(expert))
