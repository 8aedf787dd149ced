"""Reward transforms: the one place where rewards change before an agent learns from them."""

import jax
import jax.numpy as jnp

from dopa.config.parameters import Fraction, NonNegative, NonPositive, Positive, configurable
from dopa.rl.statistics import Moments, ReturnScale
from dopa.runtime.keys import key_for
from dopa.trainers.settings import RunnerSettings
from dopa.types import Array, EnvSpec, Metrics, RewardTransform, Step, Trajectory, Tree


class RewardTransforms:
    """A run's, in order. One key index gives the agent's key and one for each of them."""

    def __init__(self, settings: RunnerSettings, spec: EnvSpec) -> None:
        clipping = [ClipRewards(spec)] if settings.clip_rewards else []
        self.reward_range = clipping[0].bounds if clipping else None
        others = [create(spec) for create in settings.reward_transforms]
        self._transforms: list[RewardTransform] = [*clipping, *others]

    def agent_key(self, key_index: Array) -> Array:
        return self._keys(key_index)[0]

    def init(self, key_index: Array) -> tuple[Tree, ...]:
        keys = self._keys(key_index)[1:]
        return tuple(each.init(key) for each, key in zip(self._transforms, keys, strict=True))

    def apply(
        self, states: tuple[Tree, ...], trajectory: Trajectory, key_index: Array
    ) -> tuple[tuple[Tree, ...], Trajectory, list[Metrics]]:
        trajectory = jax.tree.map(jnp.asarray, trajectory)  # for debugging under jax.disable_jit
        next_states, reports, keys = [], [], self._keys(key_index)[1:]
        for transform, before, key in zip(self._transforms, states, keys, strict=True):
            after, rewards, metrics = transform(before, trajectory, key)
            steps = trajectory.steps._replace(reward=trajectory.steps.reward.at[1:].set(rewards))
            trajectory = trajectory._replace(steps=steps)
            next_states.append(after)
            reports.append(metrics)
        return tuple(next_states), trajectory, reports

    def normalized_parts(self, states: tuple[Tree, ...], timesteps: Step) -> dict[str, Tree]:
        """Those that go into a running variance, which a huge value would overflow."""
        nodes = jax.tree.leaves(states, lambda node: isinstance(node, Moments))
        ranks = [node.mean.ndim for node in nodes if isinstance(node, Moments)]
        return {
            "reward": timesteps.reward if ranks and not self.reward_range else None,
            "observation": timesteps.observation if any(ranks) else None,
        }

    def _keys(self, key_index: Array) -> Array:
        return jax.random.split(key_for(key_index), 1 + len(self._transforms))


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
