"""Reward transforms: the one place where rewards change before an agent learns from them."""

import jax
import jax.numpy as jnp

from dopa.config.parameters import Fraction, NonNegative, NonPositive, Positive, configurable
from dopa.rl.statistics import ReturnScale
from dopa.trainers.settings import RunnerSettings
from dopa.types import Array, EnvSpec, Metrics, RewardTransform, Trajectory, Tree


def create_transforms(settings: RunnerSettings, spec: EnvSpec) -> list[RewardTransform]:
    creators = *[ClipRewards] * settings.clip_rewards, *settings.reward_transforms
    return [create(spec) for create in creators]


def apply_transforms(
    transforms: list[RewardTransform], states: tuple[Tree, ...], trajectory: Trajectory, keys: Array
) -> tuple[tuple[Tree, ...], Trajectory, list[Metrics]]:
    trajectory = jax.tree.map(jnp.asarray, trajectory)  # for debugging under jax.disable_jit
    next_states, reports = [], []
    for transform, before, key in zip(transforms, states, keys, strict=True):
        after, rewards, metrics = transform(before, trajectory, key)
        steps = trajectory.steps._replace(reward=trajectory.steps.reward.at[1:].set(rewards))
        trajectory = trajectory._replace(steps=steps)
        next_states.append(after)
        reports.append(metrics)
    return tuple(next_states), trajectory, reports


@configurable
class ClipRewards:
    """`Runner.clip_rewards` puts it before the other transforms."""

    def __init__(self, spec: EnvSpec, *, low: NonPositive = -1.0, high: NonNegative = 1.0) -> None:
        self.bounds = low, high

    def init(self, key: Array) -> None:
        return None

    def __call__(
        self, state: None, trajectory: Trajectory, key: Array
    ) -> tuple[None, Array, Metrics]:
        return None, jnp.clip(trajectory.steps.reward[1:], *self.bounds), {}


@configurable
class NormalizeRewards:
    """Divides rewards by the running standard deviation of the discounted return, and clips them.

    It suits on-policy agents; a replay would keep rewards of many different scales.
    """

    def __init__(self, spec: EnvSpec, *, gamma: Fraction = 0.99, limit: Positive = 10.0) -> None:
        self._num_envs, self._gamma, self._limit = spec.num_envs, gamma, limit

    def init(self, key: Array) -> ReturnScale:
        return ReturnScale.empty(self._num_envs)

    def __call__(
        self, state: ReturnScale, trajectory: Trajectory, key: Array
    ) -> tuple[ReturnScale, Array, Metrics]:
        rewards = trajectory.steps.reward[1:]
        state = state.update(rewards, trajectory.is_transition, self._gamma)
        return state, jnp.clip(rewards / state.moments.scale, -self._limit, self._limit), {}
