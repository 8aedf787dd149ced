"""From observations to a network's inputs: frame stacks and running normalisation."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from dopa.errors import DopaError
from dopa.networks.images import pixel_range
from dopa.rl.statistics import Moments
from dopa.types import Array, EnvSpec, Policy, Step, Trajectory, Tree, array_dtype, map_space

EXAMPLES = 2  # the size of the batch that networks are initialised with
_CLIP = 10.0  # standard deviations


class Inputs:
    """Acting, learning and loaded policies all prepare observations here, so they cannot differ."""

    def __init__(self, spec: EnvSpec, stack_size: int | None, normalize: bool) -> None:
        self._space = spec.observation_space
        self.stack_size = stack_size or spec.stack_size
        self._normalize = normalize
        if normalize and not jax.tree.leaves(self.initial_normalizer()):
            raise DopaError(
                "normalize_observations is on, but the observations are all pixels, bytes, flags "
                "or categories, which it leaves alone. Turn it off."
            )

    def example(self, batch_size: int) -> Tree:
        """Stacked observations of zeros."""
        stack = (self.stack_size,) if self.stack_size > 1 else ()
        return map_space(
            lambda space: jnp.zeros((batch_size, *space.shape, *stack), array_dtype(space)),
            self._space,
        )

    def network_example(self) -> Tree:
        return self.normalize(self.initial_normalizer(), self.example(EXAMPLES))

    def initial_memory(self, num_envs: int) -> Tree:
        return self.example(num_envs) if self.stack_size > 1 else None

    def first_policy(self, params: Tree, start_from: Policy | None) -> Policy:
        """At step 0, with `start_from`'s weights and statistics if there is one."""
        policy = start_from or Policy(params, self.initial_normalizer(), 0)
        return policy._replace(steps=jnp.int32(0))

    def next_policy(self, policy: Policy, params: Tree, trajectory: Trajectory) -> Policy:
        """With new weights, having seen the trajectory."""
        normalizer = self.update_normalizer(policy.normalizer, trajectory)
        return Policy(params, normalizer, policy.steps + trajectory.is_transition.sum())

    def prepare(self, policy: Policy, memory: Tree, step: Step) -> tuple[Tree, Tree]:
        """The next memory, and the network's inputs for this timestep."""
        memory, stacked = self.stack(memory, step)
        return memory, self.normalize(policy.normalizer, stacked)

    def stack(self, memory: Tree, step: Step) -> tuple[Tree, Tree]:
        """The next memory, and the stacked observations: newest last, zeros before a start."""
        if self.stack_size == 1:
            return None, step.observation

        def push(frames: Array, frame: Array) -> Array:
            is_first = step.is_first.reshape(-1, *(1,) * (frames.ndim - 1))
            earlier = jnp.where(is_first, jnp.zeros((), frames.dtype), frames[..., 1:])
            return jnp.concatenate([earlier, frame[..., None]], axis=-1)

        frames = jax.tree.map(push, memory, step.observation)
        return frames, frames

    def stack_trajectory(self, trajectory: Trajectory) -> Tree:
        """The stacked observations [T + 1, B, ...] as `act` saw them."""
        if self.stack_size == 1:
            return trajectory.steps.observation
        return jax.lax.scan(self.stack, trajectory.memory, trajectory.steps)[1]

    def initial_normalizer(self) -> Tree:
        return map_space(
            lambda space: Moments.empty(space.shape) if self._is_normalized(space) else None,
            self._space,
        )

    def update_normalizer(self, normalizer: Tree, trajectory: Trajectory) -> Tree:
        """Takes one sample for each step: the observation that was acted on."""

        def update(_: Any, moments: Moments | None, values: Array) -> Moments | None:
            return moments and moments.update(values[:-1], trajectory.is_transition)

        return map_space(update, self._space, normalizer, trajectory.steps.observation)

    def merge_normalizers(self, first: Tree, second: Tree) -> Tree:
        return map_space(lambda _, one, two: one and one.merge(two), self._space, first, second)

    def normalize(self, normalizer: Tree, stacked: Tree) -> Tree:
        def standardize(_: Any, moments: Moments | None, x: Array) -> Array:
            if moments is None:
                return x
            mean, scale = moments.mean, moments.scale
            if self.stack_size > 1:
                mean, scale = mean[..., None], scale[..., None]
            return jnp.clip((x - mean) / scale, -_CLIP, _CLIP)

        return map_space(standardize, self._space, normalizer, stacked)

    def _is_normalized(self, space: Any) -> bool:
        is_numeric = isinstance(space, spaces.Box) and space.dtype not in (np.bool_, np.uint8)
        return self._normalize and is_numeric and pixel_range(space) == 1
