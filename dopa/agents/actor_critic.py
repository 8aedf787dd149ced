"""What the on-policy actor-critics share: one network for actions and values, perhaps recurrent."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dopa.agents.action_head import ActionHead, probabilities
from dopa.agents.inputs import EXAMPLES, Inputs
from dopa.agents.rollout_agent import Examples, RolloutAgent
from dopa.errors import DopaError
from dopa.networks.applying import MEMORY, apply
from dopa.networks.building import ModuleFactory, build, initialize
from dopa.types import Array, EnvSpec, Policy, Step, Trajectory, Tree


class Memory(NamedTuple):
    frames: Tree
    state: Tree  # of the recurrent layers; None without any


class Seen(NamedTuple):
    """A timestep's observation, and what the network remembered on arriving there."""

    observation: Tree
    is_first: Array = None
    state: Tree = None


class Acted(NamedTuple):
    log_prob: Array
    state: Tree = None  # after the timestep


class ActorCriticAgent(RolloutAgent):
    """A subclass supplies `loss`.

    A recurrent network learns from sequences, each starting in the state that it had when acting.
    """

    greedy_settings: ClassVar[dict[str, Any]] = {"greedy_eval": True}
    num_values = 1  # any more are outputs after the actor's, and give values a last axis

    def __init__(
        self,
        spec: EnvSpec,
        inputs: Inputs,
        optimizer: Any,
        *,
        network: ModuleFactory,
        encoder: ModuleFactory | None,
        recurrent: ModuleFactory | None,
        sequence_length: int,
        initial_std: float,
        greedy_eval: bool,
        **kwargs: Any,
    ) -> None:
        super().__init__(spec, inputs, optimizer, **kwargs)
        self.head = ActionHead(spec, initial_std)
        self._num_outputs = self.head.num_outputs + self.num_values - 1
        self.network = build(
            network, spec=spec, num_outputs=self._num_outputs, encoder=encoder, recurrent=recurrent
        )
        self.greedy_eval = greedy_eval
        self.is_recurrent = recurrent is not None
        self._state_shapes = self._find_state() if self.is_recurrent else None
        if self.is_recurrent:
            self.sequence_length = min(sequence_length, self.rollout_length)

    def init_params(self, key: Array, observations: Tree) -> Tree:
        variables = self._initialize(key, observations)
        variables.pop(MEMORY, None)
        return {"network": variables, "head": self.head.init()}

    def initial_memory(self, num_envs: int) -> Memory:
        state = jax.tree.map(
            lambda x: jnp.zeros((num_envs, *x.shape[1:]), x.dtype), self._state_shapes
        )
        return Memory(super().initial_memory(num_envs), state)

    def predict(
        self, params: Tree, seen: Seen, action_mask: Array | None, length: int = 1
    ) -> tuple[Any, Array, Tree]:
        """Distributions over actions, values, and the state after each `length` timesteps."""
        if self.is_recurrent:
            starts = jax.tree.map(lambda x: x[::length], seen.state)
            (outputs, value), changed = apply(
                self.network,
                params["network"] | {MEMORY: starts},
                seen.observation,
                seen.is_first.reshape(-1, length),
                mutable=[MEMORY],
            )
        else:
            (outputs, value), changed = apply(self.network, params["network"], seen.observation), {}
        if self.num_values > 1:
            outputs, more_values = jnp.split(outputs, [self.head.num_outputs], axis=1)
            value = jnp.column_stack([value, more_values])
        distribution = self.head.distribution(params["head"], outputs, action_mask)
        return distribution, value, changed.get(MEMORY)

    def predict_batch(self, params: Tree, batch: Examples) -> tuple[Any, Array]:
        return self.predict(params, batch.observation, batch.action_mask, self.sequence_length)[:2]

    def choose(
        self, policy: Policy, observations: Seen, action_mask: Array, key: Array, *, training: bool
    ) -> tuple[Array, Array, Acted]:
        distribution, value, state = self.predict(policy.params, observations, action_mask)
        is_greedy = self.greedy_eval and not training
        action = distribution.mode() if is_greedy else distribution.sample(key)
        return action, value, Acted(distribution.log_prob(action), state)

    def act(
        self, policy: Policy, memory: Memory, step: Step, key: Array, *, training: bool
    ) -> tuple[Array, Memory, Tree]:
        frames, observations = self.inputs.prepare(policy, memory.frames, step)
        seen = Seen(observations, step.is_first, memory.state)
        action, value, acted = self.choose(policy, seen, step.action_mask, key, training=training)
        return action, Memory(frames, acted.state), (value, acted)

    def estimates(self, policy: Policy, memory: Tree, step: Step, key: Array) -> dict[str, Array]:
        _, observations = self.inputs.prepare(policy, memory.frames, step)
        seen = Seen(observations, step.is_first, memory.state)
        distribution, value, _ = self.predict(policy.params, seen, step.action_mask)
        return {"value": value, "probabilities": probabilities(distribution)}

    def seen(self, policy: Policy, trajectory: Trajectory) -> Seen:
        (frames, first_state), (_, acted) = trajectory.memory, trajectory.extras
        observations = super().seen(policy, trajectory._replace(memory=frames))
        states = jax.tree.map(
            lambda x, xs: jnp.concatenate([x[None], xs]), first_state, acted.state
        )
        return Seen(observations, trajectory.steps.is_first, states)

    def _initialize(self, key: Array, observations: Tree) -> Tree:
        shapes = (EXAMPLES, self._num_outputs), (EXAMPLES,)
        if not self.is_recurrent:
            return initialize(self.network, key, observations, output_shapes=shapes)
        is_first = np.ones((EXAMPLES, 1), bool)
        return initialize(self.network, key, observations, is_first, output_shapes=shapes)

    def _find_state(self) -> Tree:
        state = jax.eval_shape(
            lambda: self._initialize(jax.random.key(0), self.inputs.network_example())
        ).get(MEMORY)
        if not state or any(x.shape[:1] != (EXAMPLES,) for x in jax.tree.leaves(state)):
            raise DopaError(
                f"The agent is recurrent, but the network {type(self.network).__name__} keeps no "
                f"state for each sequence in the collection {MEMORY!r}. Make it call "
                "self.recurrent()(features, is_first)."
            )
        return state
