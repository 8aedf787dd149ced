"""A policy that plays one environment, on that environment's own observations and actions."""

from typing import Any

import numpy as np

from dopa.envs.actions import action_converter, find_action_mask, read_action_mask
from dopa.envs.observations import ObservationReader, stack
from dopa.errors import DopaError
from dopa.runtime.keys import Stream, key_index
from dopa.trainers.evaluation import EvaluationAct
from dopa.types import EnvSpec, Policy, Step, Tree


class StandalonePolicy:
    def __init__(
        self, spec: EnvSpec, act: EvaluationAct, policy: Policy, blank_memory: Tree, seed: int = 0
    ) -> None:
        self.spec = spec
        self._act, self._policy, self._blank_memory = act, policy, blank_memory
        self._reader = ObservationReader(spec.observation_space)
        self._convert = action_converter(spec.action_space)
        self.reset(seed)

    def reset(self, seed: int | None = None) -> None:
        """Forgets the episode so far. Call it whenever the environment is reset.

        Args:
            seed: Starts the policy's random choices anew.
        """
        self._memory, self._is_first = self._blank_memory, True
        if seed is not None:
            self._seed, self._timesteps = seed, 0

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """The action for one observation, both as the environment has them.

        A policy that was trained with `info["action_mask"]` needs that too.
        """
        timestep = self._timestep(observation, action_mask, self._is_first)
        key = key_index(self._seed, Stream.EVALUATE, self._timesteps)
        action, self._memory = self._act(self._policy, self._memory, stack([timestep]), key)
        self._timesteps, self._is_first = self._timesteps + 1, False
        return self._convert(np.array(action)[0])

    def _timestep(self, observation: Any, action_mask: Any, is_first: bool) -> Step:
        observed, mask = self._reader.read(observation), self._read_mask(observation, action_mask)
        return Step(observed, np.float32(0), np.float32(1), is_first, False, mask)

    def _read_mask(self, observation: Any, action_mask: Any) -> Any:
        if action_mask is None and self.spec.has_action_mask:
            action_mask = find_action_mask(observation, {})
            if action_mask is None:
                raise DopaError(
                    "This policy learned only about legal actions. Tell it which they are: "
                    "policy.act(observation, info['action_mask'])."
                )
        if action_mask is None:
            return None
        return read_action_mask(action_mask, self.spec.action_space, is_last=False)
