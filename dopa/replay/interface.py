"""What an agent asks of its replay, and the batches that it gets."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax

from dopa.types import Array, Trajectory, Tree


class SequenceBatch(NamedTuple):
    """The timesteps around each transition of a batch: [batch, burn_in + sequence_length + 1, ...].

    The transition itself starts at index `burn_in`.
    """

    observation: Tree
    action_mask: Array | None
    is_first: Array
    action: Array  # taken at that timestep
    extras: Tree  # what the agent's `act` returned with it, such as a recurrent state
    reward: Array  # received for that action
    discount: Array  # 0 if that action led to a terminal, and otherwise 1
    is_valid: Array  # whether the timestep is of the transition's episode, and stored
    is_transition: Array  # whether it is valid, and its action was a step whose outcome is stored


class Batch(NamedTuple):
    """Transitions of up to n steps."""

    observation: Tree
    action_mask: Array | None
    action: Array
    extras: Tree  # what the agent's `act` returned with the action
    reward: Array  # the discounted sum over the k <= n steps taken
    discount: Array  # gamma**k, or 0 after a terminal
    next_observation: Tree
    next_action_mask: Array | None
    weight: Array  # corrects for sampling that is not uniform
    slot: Array  # where the replay keeps it
    monte_carlo: Any = None  # a Batch of the same transitions, followed to their episodes' ends
    sequence: SequenceBatch | None = None  # for an agent with a `sequence_length` or a `burn_in`

    def map_observations(self, function: Callable[[Tree, int], Tree]) -> "Batch":
        """`function` also gets 0 for the start, 1 for the end, and 2 for the sequences."""
        sequence = self.sequence
        if sequence:
            flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), sequence.observation)
            axes, flat = sequence.is_valid.shape, function(flat, 2)
            observation = jax.tree.map(lambda x: x.reshape(*axes, *x.shape[1:]), flat)
            sequence = sequence._replace(observation=observation)
        return self._replace(
            observation=function(self.observation, 0),
            next_observation=function(self.next_observation, 1),
            monte_carlo=self.monte_carlo and self.monte_carlo.map_observations(function),
            sequence=sequence,
        )

    def backup(self, next_values: Array) -> Array:
        """The reward plus the discounted `next_values`, which are [batch] or [batch, n]."""
        return (self.reward + self.discount * next_values.T).T


class Replay(Protocol):
    """A store of experience. It holds settings only, and its methods are pure.

    It is created with those of `spec`, `num_envs`, `stack_size`, `update_horizon`, `gamma`,
    `sequence_length` and `burn_in` that it declares. Its state is any tree of arrays.
    """

    has_priorities: bool  # if not, `set_priorities` is never called

    def init(self, example: Trajectory) -> Tree:
        """The empty state, given a rollout of zeros."""

    def add(self, state: Tree, trajectory: Trajectory) -> Tree:
        """Stores a rollout, whose first timestep was the last of the one before."""

    def sample(self, state: Tree, key: Array, update: Array) -> Batch:
        """The batch for the run's update of that number, which counts from 0."""

    def set_priorities(self, state: Tree, batch: Batch, priorities: Array) -> Tree:
        """The next state, given one priority for each transition of a batch that it drew."""
