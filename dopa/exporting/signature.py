"""One timestep of a loaded policy, as a function from named arrays to named arrays."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dopa.envs.actions import action_placer
from dopa.policy.loaded import LoadedPolicy
from dopa.types import Array, Step, array_dtype, map_space

_TRIES = 8


class PolicyFunction:
    """It holds the weights. Its random draws are those of one key.

    Attributes:
        inputs: The shape of each array that it takes.
    """

    def __init__(self, policy: LoadedPolicy, batch_size: int) -> None:
        self._policy, self._spec, self._batch_size = policy, policy.spec, batch_size
        shapes = map_space(
            lambda space: jax.ShapeDtypeStruct((batch_size, *space.shape), array_dtype(space)),
            policy.spec.observation_space,
        )
        fields, self._observation = jax.tree.flatten_with_path(shapes)
        self._fields = [
            ".".join(["observation", *(jax.tree_util.keystr((x,), simple=True) for x in path)])
            for path, _ in fields
        ]
        self._blank, self._memory = jax.tree.flatten(policy.initial_memory(batch_size))
        self._memories = [f"memory_{index}" for index in range(len(self._blank))]
        arrays = dict(zip(self._fields, jax.tree.leaves(shapes), strict=True))
        if self._spec.has_action_mask:
            arrays["action_mask"] = np.ones((batch_size, self._spec.num_actions), bool)
        if self._blank:
            arrays["is_first"] = np.ones(batch_size, bool)
        arrays |= zip(self._memories, self._blank, strict=True)
        self.inputs = {name: jax.ShapeDtypeStruct(x.shape, x.dtype) for name, x in arrays.items()}

    def __call__(self, inputs: dict[str, Array], seed: Array = 0) -> dict[str, Array]:
        observation = jax.tree.unflatten(self._observation, map(inputs.get, self._fields))
        memory = jax.tree.unflatten(self._memory, map(inputs.get, self._memories))
        ones = np.ones(self._batch_size, np.float32)
        is_first = inputs.get("is_first", ones < 0)
        step = Step(observation, 0 * ones, ones, is_first, ones < 0, inputs.get("action_mask"))
        outputs, memory = self._policy.trace_step(memory, step, jax.random.key(seed))
        space: Any = self._spec.action_space
        actions = jax.vmap(action_placer(space, jnp))(outputs["action"])
        outputs["action"] = actions.astype(array_dtype(space))
        leaves = zip(self._memories, jax.tree.leaves(memory), strict=True)
        return outputs | {f"next_{name}": x for name, x in leaves}

    def draws_at_random(self) -> bool:
        """Whether another key changes what it gives."""
        inputs = {name: np.ones(x.shape, x.dtype) for name, x in self.inputs.items()}
        tries = jax.jit(jax.vmap(self, (None, 0)))(inputs, np.arange(_TRIES))
        return any(not np.allclose(x, x[0], atol=1e-5) for x in map(np.array, tries.values()))
