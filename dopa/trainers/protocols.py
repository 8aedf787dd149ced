"""What the Runner asks of a way of training, and what a trainer asks of its parts."""

from collections.abc import Sequence
from typing import Any, Protocol

from dopa.envs.episode_runner import Episode
from dopa.runtime.totals import Window
from dopa.types import Array, Policy, Trajectory, Tree

Ended = list[tuple[int, Episode]]  # episodes, each with the run's step count at its end
Progress = dict[str, Any]  # plain data for a checkpoint; its keys are a stored format


class Trainer(Protocol):
    """Trains one seed. It can be saved between any two calls of `advance`."""

    @property
    def steps(self) -> int: ...

    @property
    def is_between_rollouts(self) -> bool:
        """Whether an iteration may end here."""

    @property
    def state(self) -> Tree:
        """The arrays to save: weights, optimiser and replay."""

    @property
    def policy(self) -> Policy | None:
        """None for a plain Python agent."""

    @property
    def seconds_per_acting_step(self) -> float | None:
        """What a step takes without learning, where the two can be told apart."""

    def advance(self) -> Ended:
        """Does a short piece of training."""

    def count_updates(self) -> int:
        """In this iteration."""

    def longest_awaited_episode(self) -> int:
        """The steps so far of an episode that learning has to wait for."""

    def check_finite(self) -> None: ...

    def take_metrics(self, windows: Sequence[Window] = tuple(Window)) -> dict[str, Any]:
        """Those of the first of these windows. All of them start anew."""

    def get_progress(self) -> Progress:
        """All but `state` that a resume needs."""

    def restore(self, state: Tree, progress: Progress, restore_environments: bool) -> int:
        """Returns how many episodes had to be cut short."""


class Evaluator(Protocol):
    """Scores one seed's policy on whole episodes. It too can be saved between any two calls."""

    @property
    def is_running(self) -> bool: ...

    def begin(self, *, steps: int | None = None, episodes: int | None = None) -> None: ...

    def advance(self, policy: Policy | None) -> list[Episode]:
        """Plays a little. Returns the episodes that ended."""

    def longest_episode(self) -> int: ...

    def get_progress(self) -> Progress: ...

    def restore(self, progress: Progress, restore_environments: bool) -> int:
        """Returns how many episodes had to be cut short. Each is replaced, and not scored."""


class Collector(Protocol):
    """Plays rollouts: call `act` and then `step` until `is_full`, and then `take_rollout`."""

    policy: list[Array]  # its leaves, which saves taking the same tree apart at every timestep
    rollouts: int  # taken so far

    @property
    def steps(self) -> int: ...

    @property
    def is_empty(self) -> bool: ...

    @property
    def is_full(self) -> bool: ...

    def start_at(self, steps: int) -> None:
        """Counts on from there."""

    def act(self) -> None:
        """The part that runs on the device."""

    def step(self) -> Ended:
        """The part that runs on the host."""

    def take_rollout(self) -> Trajectory:
        """The next `act` overwrites its extras."""

    def longest_episode(self) -> int: ...

    def get_progress(self) -> Progress: ...

    def restore(self, progress: Progress, restore_environments: bool) -> int: ...
